//! The events of a guard, and what anyone may ask of them.

use std::sync::Arc;

use perf_event_open_sys::bindings as abi;

use super::entries::Entries;
use super::remaps::Remaps;
use super::stack_copies::StackCopies;
use super::{DEEPEST_CHAIN, Settings};
use crate::count::fault_counts::Faults;
use crate::count::rusage::Who;
use crate::error::{Context, Result};
use crate::sys::perf::event::{self as sys_event, Attr, Link, Target, report_mappings, set_clock};
use crate::sys::perf::group::GroupOpener;
use crate::sys::perf::record::{GroupReading, Layout};
use crate::sys::perf::ring::{Heads, OverwriteRing, Ring, RingObserver};
use crate::sys::perf::tagged_fd::OwnedEvent;
use crate::{attach, event, session};

/// A ring holds about half as many faults as can wait. A smaller one than the least is always crowded.
const RING_BYTES_PER_FAULT: usize = 64;
const LEAST_RING_BYTES: usize = 32 << 10;
const NAME: &str = "a page-fault sampler";

/// A group of the minor and the major faults, which share one ring.
pub struct Events {
    minor: OwnedEvent,
    major: OwnedEvent,
    pub ring: RingObserver,
    /// A ring keeps its own event alive, but `major` ends if the host closes its descriptor. This
    /// second sampler of major faults then shows that they go unrecorded.
    major_backup: OverwriteRing,
    remaps: Option<Arc<OverwriteRing>>,
    pub stack_copies: Option<StackCopies>,
    pub entries: Option<Entries>,
    pub layout: Layout,
    pub sees_kernel: bool,
}

/// What only the guarded thread uses.
pub struct Readers {
    pub ring: Ring,
    pub remaps: Option<Remaps>,
    pub stack_copies: Option<Ring>,
    pub entries: Option<Ring>,
}

pub struct Sampling {
    pub events: Arc<Events>,
    pub readers: Readers,
}

impl Events {
    /// `None` if there is no locked memory for the rings.
    pub fn open(settings: Settings, layout: Layout) -> Result<Option<Sampling>> {
        let Settings { tid, callchains, capacity, .. } = settings;
        let mut part =
            event::plain_part(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ.into());
        let user_only = event::permit(NAME, &mut part, Target::CALLER)?;
        let mut backup_attr = part.attr;
        backup_attr.sample_period = 1;
        backup_attr.set_disabled(0);

        let mut major_attr = backup_attr;
        major_attr.read_format = GroupReading::FORMAT;
        major_attr.sample_max_stack = DEEPEST_CHAIN as u16;
        layout.apply(&mut major_attr);
        major_attr.set_exclude_callchain_kernel(1);
        set_clock(&mut major_attr, Some(libc::CLOCK_MONOTONIC));

        let mut minor_attr = major_attr;
        minor_attr.config = abi::PERF_COUNT_SW_PAGE_FAULTS_MIN.into();
        minor_attr.set_disabled(1);
        report_mappings(&mut minor_attr, true);

        let open = |attr: &Attr, link: Link| {
            let event = attach::open(NAME, attr, Target { tid, cpu: -1 }, link, None)?;
            session::remember(event.id, attr);
            Result::Ok(event)
        };
        let mut group = GroupOpener::default();
        let minor = group.add(minor_attr, open)?;
        let major = group.add(major_attr, open)?;
        let backup = sys_event::open(&backup_attr, Target { tid, cpu: -1 }, Link::Alone)
            .context("open a page-fault sampler")?;
        let Ok(major_backup) = OverwriteRing::map(backup) else { return Ok(None) };
        let remaps = Remaps::watch(tid);
        let bytes = (capacity * RING_BYTES_PER_FAULT).next_power_of_two().max(LEAST_RING_BYTES);
        let ring = Ring::map_at_most(minor.perf_fd(), bytes).ok();
        let Some(mut ring) = ring.filter(|ring| ring.bytes() >= LEAST_RING_BYTES) else {
            return Ok(None);
        };
        ring.reserve_for_any_record().context("map memory")?;
        major.perf_fd().redirect_to(minor.perf_fd()).context("share a ring")?;
        let (entries, entries_ring) =
            Entries::open(major_attr, tid, capacity, ring.bytes() / 2).unzip();
        let copies_bytes = ring.bytes() * if callchains { 4 } else { 2 };
        let (stack_copies, copies_ring) =
            StackCopies::open(major_attr, tid, callchains, copies_bytes).unzip();
        minor.perf_fd().enable().context("enable a page-fault sampler")?;
        let events = Self {
            minor,
            major,
            ring: ring.observer(),
            major_backup,
            remaps: remaps.as_ref().map(Remaps::ring),
            stack_copies,
            entries,
            layout,
            sees_kernel: !user_only,
        };
        let readers = Readers { ring, remaps, stack_copies: copies_ring, entries: entries_ring };
        Ok(Some(Sampling { events: Arc::new(events), readers }))
    }

    /// Grows whenever an event writes a record to a ring of its own.
    #[inline(always)]
    pub fn activity_outside_ring(&self) -> u64 {
        self.major_backup.head() + self.remaps.as_ref().map_or(0, |remaps| remaps.head())
    }

    pub fn heads(&self) -> Heads {
        Heads::of(&self.ring, [Some(&self.major_backup), self.remaps.as_deref()])
    }

    pub fn major_backup_head(&self) -> u64 {
        self.major_backup.head()
    }

    pub fn records_major_faults(&self) -> bool {
        self.major.tagged().checked().is_ok()
    }

    pub fn is_major(&self, event_id: u64) -> bool {
        event_id == self.major.id
            || session::config_of(event_id) == Some(abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ.into())
    }

    /// The faults so far, from the kernel.
    pub fn read_total(&self) -> Option<u64> {
        let mut words = [0; GroupReading::HEADER_WORDS + 2];
        self.minor.tagged().read(&mut words).ok()?;
        Some(GroupReading::take(&mut &words[..])?.counts.iter().sum())
    }
}

/// The calling thread's faults so far, as rusage counts them.
pub fn rusage_total() -> Option<u64> {
    Who::Caller.faults().ok().map(Faults::total)
}
