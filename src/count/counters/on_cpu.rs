//! Counts that follow from the clock for as long as their thread stays on its CPU.
//!
//! The kernel rewrites a mapped event's header page each time it puts the thread on a CPU. While that page is
//! unchanged there has been no context switch and no migration, and the CPU clocks have run as fast as any other.
//! So their totals are those of the last `read`, plus for a clock the time since.

use bytemuck::Zeroable;
use perf_event_open_sys::bindings as abi;

use crate::event::{self, Event};
use crate::faultless::wiped::Wiped;
use crate::sys::os::clock;
use crate::sys::os::thread::IdReader;
use crate::sys::perf::event::{self as sys_event, Link, Target};
use crate::sys::perf::rdpmc::{Reading, UserPage};

/// The kernel takes its time somewhere inside a `read`. One that took longer than this, and than twice the one before,
/// was interrupted, and leaves too much doubt.
const QUICK_READ_NS: u64 = 1800;
/// No error of ours puts a clock so far ahead of the kernel's.
const MOST_LEAD_NS: u64 = 1_000_000;

/// It is not steered, as the scheduler's clock is not.
#[inline(always)]
pub fn now_ns() -> u64 {
    clock::now_ns(libc::CLOCK_MONOTONIC_RAW)
}

#[derive(Clone, Copy, Default, Zeroable)]
struct KnownColumn {
    index: usize,
    is_clock: bool,
    /// As of the last `read`.
    count: u64,
    /// The last that was given out. A later `read` may be a little behind it.
    latest: u64,
    /// The time that was counted on while the host had its events disabled.
    surplus: u64,
}

#[derive(Clone, Copy, Default, Zeroable)]
struct LastRead {
    is_usable: bool,
    sequence: u32,
    time_ns: u64,
    took_ns: u64,
}

/// How things stood before a `read`.
pub struct Before {
    sequence: u32,
    time_ns: u64,
}

pub struct OnCpu {
    /// It keeps its event alive.
    page: UserPage,
    tid: i32,
    id_reader: IdReader,
    columns: Wiped<KnownColumn>,
    last_read: Wiped<LastRead>,
}

/// `None` if the event can change in any other way.
fn is_clock(event: &Event) -> Option<bool> {
    let attr = &event.parts.first()?.attr;
    let is_of_scheduler = [abi::PERF_COUNT_SW_CONTEXT_SWITCHES, abi::PERF_COUNT_SW_CPU_MIGRATIONS]
        .into_iter()
        .any(|config| event::is_software(attr, config));
    (event::is_clock(attr) || is_of_scheduler).then(|| event::is_clock(attr))
}

impl OnCpu {
    /// For the calling thread, and the events at those places. `None` if they need a `read` each time anyway.
    pub fn open(events: &[Event], places: &[usize]) -> Option<Self> {
        let column = |&index: &usize| {
            Some(KnownColumn {
                index,
                is_clock: is_clock(&events[index])?,
                count: 0,
                latest: 0,
                surplus: 0,
            })
        };
        let known: Vec<KnownColumn> = places.iter().map(column).collect::<Option<_>>()?;
        known.first()?;
        let mut attr = sys_event::dummy_attr();
        attr.set_disabled(0);
        let page =
            UserPage::map_any(sys_event::open(&attr, Target::CALLER, Link::Alone).ok()?.perf_fd())
                .ok()?;
        let mut columns = Wiped::new(known.len()).ok()?;
        columns.copy_from_slice(&known);
        let id_reader = IdReader::new();
        Some(Self { page, tid: id_reader.id(), id_reader, columns, last_read: Wiped::new(1).ok()? })
    }

    /// Whether the caller is the thread, and has been on its CPU since the last `read`.
    #[inline(always)]
    pub fn is_up_to_date(&self) -> bool {
        let last_read = self.last_read.only();
        last_read.is_usable
            && self.id_reader.id() == self.tid
            && self.page.sequence() == last_read.sequence
    }

    /// Returns false, and fills nothing, unless it is up to date. `time_ns` is from just before.
    #[inline(always)]
    pub fn fill(&mut self, time_ns: u64, readings: &mut [Reading]) -> bool {
        if !self.is_up_to_date() {
            return false;
        }
        let since = time_ns.saturating_sub(self.last_read.only().time_ns);
        for column in self.columns.iter_mut() {
            column.latest =
                column.latest.max(column.count + if column.is_clock { since } else { 0 });
            readings[column.index].raw = column.latest;
        }
        true
    }

    #[inline(always)]
    pub fn before_read(&self) -> Before {
        Before { sequence: self.page.sequence(), time_ns: now_ns() }
    }

    /// `read_by` is when the clocks had been read.
    #[inline(always)]
    pub fn remember(&mut self, before: Before, read_by: u64, readings: &mut [Reading]) {
        for column in self.columns.iter_mut() {
            column.count = readings[column.index].raw + column.surplus;
            // Otherwise the clock would stand still until the kernel's had caught up.
            if column.latest > column.count + MOST_LEAD_NS {
                column.surplus += column.latest - column.count;
                column.count = column.latest;
            }
            column.latest = column.latest.max(column.count);
            readings[column.index].raw = column.latest;
        }
        let last_read = self.last_read.only_mut();
        let took_ns = read_by - before.time_ns;
        let is_quick = took_ns <= QUICK_READ_NS.max(2 * last_read.took_ns);
        *last_read = LastRead {
            is_usable: is_quick && self.id_reader.id() == self.tid,
            sequence: before.sequence,
            time_ns: before.time_ns + took_ns / 2,
            took_ns,
        };
    }
}
