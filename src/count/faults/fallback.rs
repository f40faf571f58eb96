//! A measured thread's fault totals from rusage, for when perf events are denied.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};

use crate::count::fault_counts::{AtomicFaults, Faults};
use crate::count::rusage::Who;
use crate::sys::SysResult;
use crate::sys::os::thread;

#[derive(Default)]
pub struct RusageFallback {
    tid: AtomicI32,
    /// Soft faults that the library caused. Rusage includes prefaulting; events do not.
    own_faults: AtomicU64,
    has_exited: AtomicBool,
    at_exit: AtomicFaults,
}

impl RusageFallback {
    pub fn assign_to_caller(&self) {
        self.tid.store(thread::id(), Relaxed);
        self.has_exited.store(false, Release);
    }

    /// Saves the totals of the exiting caller, which the kernel is about to forget.
    pub fn save_at_exit(&self) {
        if let Ok(totals) = Who::Caller.faults() {
            self.at_exit.store(totals);
            self.has_exited.store(true, Release);
        }
    }

    /// Runs `work` on the measured thread, and leaves its faults out of the totals.
    pub fn excluding<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = Who::Caller.faults();
        let result = work();
        if let (Ok(before), Ok(after)) = (before, Who::Caller.faults()) {
            self.own_faults.fetch_add(after.soft - before.soft, Relaxed);
        }
        result
    }

    pub fn totals(&self, of_caller: bool) -> SysResult<Faults> {
        let totals = if of_caller { Who::Caller.faults() } else { self.totals_from_outside() }?;
        Ok(Faults { soft: totals.soft.wrapping_sub(self.own_faults.load(Relaxed)), ..totals })
    }

    fn totals_from_outside(&self) -> SysResult<Faults> {
        let saved = || self.has_exited.load(Acquire).then(|| self.at_exit.load());
        if let Some(totals) = saved() {
            return Ok(totals);
        }
        let live = Who::Thread(self.tid.load(Relaxed)).faults();
        // The thread may have exited meanwhile, and its id may even be another's.
        saved().map_or(live, Ok)
    }
}
