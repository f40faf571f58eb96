//! Did this block fault, and where? This file opens a guard's two sides.

mod channel;
mod log;
mod record;
mod sentry;

use std::sync::Arc;

use perf_event_open_sys::bindings as abi;

use self::channel::Channel;
use self::log::Collected;
pub use self::log::{Log, Total};
pub use self::sentry::Sentry;
use crate::error::{Context, Result};
use crate::sys::clock::EventClock;
use crate::sys::event::{Link, Target, report_mappings, set_clock};
use crate::sys::kept::Held;
use crate::sys::lock::Mutex;
use crate::sys::process::{self, Epoch};
use crate::sys::procfs::PROC;
use crate::sys::record::{GroupReading, Layout};
use crate::sys::ring::Ring;
use crate::sys::thread;
use crate::sys::wiped::Wiped;
use crate::{attach, diagnosis, event, session};

pub const DEEPEST_CHAIN: usize = 32;
/// A ring holds about half as many faults as can wait. A smaller one than the least is always crowded.
const RING_BYTES_PER_FAULT: usize = 64;
const LEAST_RING_BYTES: usize = 32 << 10;
const NAME: &str = "a page-fault sampler";

#[derive(Clone, Copy)]
pub struct Options {
    pub tid: i32,
    pub callchains: bool,
    pub capacity: usize,
}

#[derive(Clone, Copy)]
pub struct Capabilities {
    /// It then also makes no system call.
    pub has_ring: bool,
    pub sees_kernel: bool,
}

/// Opens them disabled, with the ring if there is locked memory for one.
fn open_events(
    tid: i32,
    layout: Layout,
    capacity: usize,
) -> Result<(Vec<Held>, Option<Ring>, bool)> {
    let mut part =
        event::plain_part(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_PAGE_FAULTS_MIN.into());
    let user_only = event::permit(NAME, &mut part, Target::CALLER)?;
    let mut attr = part.attr;
    (attr.sample_period, attr.read_format, attr.sample_max_stack) =
        (1, GroupReading::FORMAT, DEEPEST_CHAIN as u16);
    layout.apply(&mut attr);
    set_clock(&mut attr, Some(libc::CLOCK_MONOTONIC));
    let mut events: Vec<Held> = Vec::new();
    for config in [abi::PERF_COUNT_SW_PAGE_FAULTS_MIN, abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ] {
        attr.config = config.into();
        attr.set_disabled(events.is_empty().into());
        report_mappings(&mut attr, events.is_empty());
        let link = Link::to_leader(events.first().map(Held::event));
        let held = attach::open(NAME, &attr, Target { tid, cpu: -1 }, link, None)?
            .ok_or_else(|| attach::no_such_thread(process::id(), tid))?;
        session::remember(held.id, &attr);
        events.push(held);
    }
    let bytes = (capacity * RING_BYTES_PER_FAULT).next_power_of_two().max(LEAST_RING_BYTES);
    let ring = Ring::map_at_most(events[0].event(), bytes)
        .ok()
        .filter(|ring| ring.bytes() >= LEAST_RING_BYTES);
    if ring.is_some() {
        events[1].event().redirect_to(events[0].event()).to("share a ring")?;
    }
    events[0].event().enable().to("enable a page-fault sampler")?;
    Ok((events, ring, !user_only))
}

pub fn open(options: Options) -> Result<(Sentry, Log)> {
    if options.tid != thread::id() && PROC.process_of(options.tid) != Some(process::id()) {
        return Err(attach::no_such_thread(process::id(), options.tid));
    }
    let layout = if options.callchains { Layout::BASIC.with_callchain() } else { Layout::BASIC }
        .with_user_frame();
    let (events, ring, sees_kernel) = match open_events(options.tid, layout, options.capacity) {
        Err(error) if diagnosis::may_fall_back(error.errno) => (Vec::new(), None, true),
        opened => opened?,
    };
    let (capacity, depth) = (
        if ring.is_some() { options.capacity } else { 1 },
        if options.callchains { DEEPEST_CHAIN } else { 0 },
    );
    let channel = Arc::new(Channel::new(capacity, depth).to("map memory")?);
    let (epoch, progress) = (Epoch::current().to("map memory")?, Wiped::new(1).to("map memory")?);
    let log = Log {
        capabilities: Capabilities { has_ring: ring.is_some(), sees_kernel },
        channel: channel.clone(),
        ring: ring.as_ref().map(Ring::onlooker),
        layout,
        collected: Mutex::new(Collected::new(ring.is_some())),
        options,
        major_id: events.get(1).map_or(0, |major| major.id),
        clock: EventClock::new(),
        epoch,
    };
    Ok((Sentry { events, ring, layout, channel, progress, epoch }, log))
}
