//! Starting a measurement: on the thread's idle counters, on new ones, or on the rusage accounts.

use super::kind::KindSet;
use super::registry::Registry;
use super::slot::Slot;
use super::thread_state::ThreadState;
use super::{FaultSource, Measurement, Started};
use crate::diagnose::{self, USER_MODE_LEVEL};
use crate::error::{Context, Result};
use crate::faultless::pool::Lent;
use crate::sys::SysResult;
use crate::sys::os::thread;

const MAP_MEMORY: &str = "map memory for the page-fault counters";
/// More stack than a nested start uses, and more than a read or an end does.
const STACK_FOR_STARTS: usize = 1024;
const STACK_FOR_READS: usize = 128;

/// Starts counting the calling thread's faults.
pub fn start(kinds: KindSet) -> Result<Started> {
    let registry = Registry::get_or_init().context(MAP_MEMORY)?;
    let thread_state = registry.caller_state().context("register the thread")?;
    // What a nested start touches counts in the measurements around it.
    if thread_state.is_measuring() {
        thread::touch_stack::<STACK_FOR_READS>();
    } else {
        thread::touch_stack::<STACK_FOR_STARTS>();
        registry.note_start(thread_state);
    }
    // Kept counters that the host has only just closed pass their check, and fail here.
    if let Some(idle) = reuse_idle(registry, thread_state, kinds)
        && let Ok(started) = begin(registry, thread_state, idle)
    {
        return Ok(started);
    }
    let opened = open(registry, thread_state, kinds)?;
    begin(registry, thread_state, opened).context("start the page-fault counters")
}

#[inline(never)]
fn begin(registry: &Registry, thread_state: &ThreadState, lent: Lent<Slot>) -> SysResult<Started> {
    let Lent { index, value: slot } = lent;
    thread_state.enter();
    let restarted = match slot.source() {
        FaultSource::PerfEvents => slot.restart_counters(thread_state),
        FaultSource::Rusage => slot.restart_from_rusage(thread_state),
    };
    if let Err(errno) = restarted {
        registry.free_slot(index);
        thread_state.leave(true, false);
        registry.drop_hold(thread_state);
        registry.close_idle_events(thread_state);
        return Err(errno);
    }
    Ok(Started {
        measurement: Measurement {
            epoch: registry.epoch,
            slot: index,
            serial: slot.lifetime.begin(),
        },
        source: slot.source(),
        descriptors: slot.counters.each_ref().map(|counter| counter.descriptor.get()),
    })
}

fn reuse_idle(
    registry: &Registry,
    thread_state: &ThreadState,
    kinds: KindSet,
) -> Option<Lent<Slot>> {
    if thread_state.should_replace_watches() {
        registry.close_idle_events(thread_state);
    }
    let counts_them =
        |index: u32| registry.slots.get(index).is_some_and(|slot| slot.kinds() == kinds);
    let index = thread_state.idle.take(counts_them)?;
    let slot = registry.slots.get(index)?;
    if !slot.counters_are_ours() {
        registry.free_slot(index);
        // Whoever closed these has probably closed the rest too.
        registry.close_idle_events(thread_state);
        return None;
    }
    thread_state.retry_watches(kinds);
    slot.observe_leader(thread_state);
    Some(Lent { index, value: slot })
}

#[inline(never)]
fn open(
    registry: &Registry,
    thread_state: &'static ThreadState,
    kinds: KindSet,
) -> Result<Lent<Slot>> {
    let room = || registry.shares.room_of(thread_state.index());
    // Those of other kinds would be displaced at the end, and descriptors may be short.
    if thread_state.idle.iter().count() >= room() {
        registry.free_idle_slots(thread_state);
    }
    let take = || registry.slots.take();
    let taken =
        if thread_state.is_measuring() { thread_state.fallback.excluding(take) } else { take() };
    let Lent { index, value: slot } = taken.context(MAP_MEMORY)?;
    slot.assign(thread_state, kinds);
    let may_get_share = || !thread_state.is_measuring() && registry.shares.has_free();
    let will_be_cached = thread_state.depth() < room() || may_get_share();
    match slot.open_counters(will_be_cached) {
        Ok(()) => {
            registry.note_open(thread_state);
            thread_state.open_watches(kinds, room() > 0);
        }
        Err(errno) if diagnose::may_fall_back(errno) => {
            slot.fall_back_to_rusage();
        }
        Err(errno) => {
            registry.free_slot(index);
            return Err(diagnose::open_failed("a page-fault counter", errno, USER_MODE_LEVEL));
        }
    }
    Ok(Lent { index, value: slot })
}
