//! The quiet path for counters and regions, which own their events.

use super::counter::Counter;
use super::watch::Watch;
use crate::sys::SysResult;
use crate::sys::event::Attr;
use crate::sys::kept::{Held, Kept};
use crate::sys::wiped::Wiped;

/// A fault counter on the thread that made it.
pub struct QuietEvent {
    state: Wiped<(Counter, Watch)>,
    pub counter: Held,
    /// For a forked child, which finds the state wiped.
    sampler: Option<Kept>,
}

impl QuietEvent {
    /// `counter` was opened on the calling thread with `attr`, whose read format is the plain count.
    pub fn new(counter: Held, attr: Attr) -> SysResult<Self> {
        let state = Wiped::<(Counter, Watch)>::new(1)?;
        let (count, watch) = &state[0];
        count.forget_count();
        count.descriptor.set(Some(counter.kept()));
        let sampler = watch.open(attr).ok().and_then(|()| watch.descriptor());
        Ok(Self { state, counter, sampler })
    }

    #[inline(always)]
    pub fn quiet_count(&self) -> Option<u64> {
        let (counter, watch) = self.state.first()?;
        counter.quiet_count(watch)
    }

    #[inline(always)]
    pub fn count(&self) -> SysResult<u64> {
        let (counter, watch) = &self.state[0];
        match counter.quiet_count(watch) {
            Some(count) => Ok(count),
            None if watch.head().is_some() => counter.read_and_remember(watch),
            None => counter.read(),
        }
    }
}

impl Drop for QuietEvent {
    fn drop(&mut self) {
        self.state[0].1.close_from_anywhere();
        self.sampler.into_iter().for_each(Kept::close);
    }
}
