//! Starting a measurement: on the thread's idle counters, on new ones, or on the rusage accounts.

use super::kind::KindSet;
use super::registry::Registry;
use super::slot::Slot;
use super::thread_state::ThreadState;
use super::{FaultSource, Measurement, Started};
use crate::diagnose::{self, USER_MODE_LEVEL};
use crate::error::{Context, Error, Result};
use crate::faultless::pool::Lent;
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
    }
    let Lent { index, value: slot } = match reuse_idle(registry, thread_state, kinds) {
        Some(idle) => idle,
        None => open(registry, thread_state, kinds)?,
    };
    thread_state.enter();
    let restarted = match slot.source() {
        FaultSource::PerfEvents => slot.restart_counters(thread_state),
        FaultSource::Rusage => slot.restart_from_rusage(thread_state),
    };
    if let Err(errno) = restarted {
        registry.free_slot(index);
        thread_state.leave(true);
        registry.drop_hold(thread_state);
        if !thread_state.is_measuring() {
            thread_state.close_watches();
        }
        return Err(Error::system("start the page-fault counters", errno));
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
    let index = thread_state.idle()?;
    let slot = registry.slots.get(index)?;
    let intact = slot.counters_are_ours();
    if intact && slot.kinds() == kinds && !thread_state.should_replace_watches() {
        thread_state.set_idle(None);
        thread_state.retry_watches(kinds);
        slot.observe_leader(thread_state);
        return Some(Lent { index, value: slot });
    }
    registry.free_idle_slot(thread_state);
    if !intact && !thread_state.is_measuring() {
        // Whoever closed the counters has probably closed the samplers too.
        thread_state.close_watches();
    }
    None
}

#[inline(never)]
fn open(
    registry: &Registry,
    thread_state: &'static ThreadState,
    kinds: KindSet,
) -> Result<Lent<Slot>> {
    let take = || registry.slots.take();
    let taken =
        if thread_state.is_measuring() { thread_state.fallback.excluding(take) } else { take() };
    let Lent { index, value: slot } = taken.context(MAP_MEMORY)?;
    if thread_state.should_replace_watches() {
        thread_state.close_watches();
    }
    slot.assign(thread_state, kinds);
    let will_be_cached = !thread_state.is_measuring() && registry.has_room_to_cache(thread_state);
    match slot.open_counters(will_be_cached) {
        Ok(()) => {
            registry.let_cache_events(thread_state);
            thread_state.open_watches(kinds);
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
