//! The quiet path for counters and regions, which own their events.

use bytemuck::Zeroable;

use super::counter::Counter;
use super::watch::Watch;
use crate::faultless::wiped::Wiped;
use crate::sys::SysResult;
use crate::sys::perf::event::Attr;
use crate::sys::perf::tagged_fd::{OwnedEvent, TaggedFd};

#[derive(Default, Zeroable)]
struct WatchedCounter {
    counter: Counter,
    watch: Watch,
}

/// A fault counter on the thread that made it.
pub struct QuietEvent {
    state: Wiped<WatchedCounter>,
    _counter: OwnedEvent,
    /// For a forked child, which finds the state wiped.
    sampler: Option<TaggedFd>,
}

impl QuietEvent {
    /// `counter` was opened on the calling thread with `attr`, whose read format is the plain count.
    pub fn new(mut counter: OwnedEvent, attr: Attr) -> SysResult<Self> {
        counter.prepare_for_reading();
        let state = Wiped::<WatchedCounter>::new(1)?;
        let WatchedCounter { counter: count, watch } = &state[0];
        count.forget_count();
        count.descriptor.set(Some(counter.tagged()));
        let sampler = watch.open(attr).ok().and_then(|()| watch.descriptor());
        Ok(Self { state, _counter: counter, sampler })
    }

    #[inline(always)]
    pub fn quiet_count(&self) -> Option<u64> {
        let WatchedCounter { counter, watch } = self.state.first()?;
        counter.quiet_count(watch)
    }

    #[inline(always)]
    pub fn count(&self) -> SysResult<u64> {
        let WatchedCounter { counter, watch } = &self.state[0];
        if let Some(count) = counter.quiet_count(watch) {
            return Ok(count);
        }
        if watch.head().is_some() { counter.read_and_remember(watch) } else { counter.read() }
    }
}

impl Drop for QuietEvent {
    fn drop(&mut self) {
        self.state[0].watch.close_from_anywhere();
        self.sampler.into_iter().for_each(TaggedFd::close);
    }
}
