//! A thread's fault totals from the kernel's rusage accounts, for when perf events are denied.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};

use super::kind::{Counts, Kind};
use crate::sys::SysResult;
use crate::sys::os::thread;
use crate::sys::proc::procfs::PROC;

#[derive(Default)]
pub struct Accounts {
    tid: AtomicI32,
    /// Soft faults that the library caused. These accounts include prefaulting; events do not.
    own_faults: AtomicU64,
    exited: AtomicBool,
    at_exit: [AtomicU64; 2],
}

fn caller_totals() -> SysResult<Counts> {
    thread::usage(libc::RUSAGE_THREAD).map(|usage| [usage.ru_minflt as u64, usage.ru_majflt as u64])
}

impl Accounts {
    pub fn adopt_caller(&self) {
        self.tid.store(thread::id(), Relaxed);
        self.exited.store(false, Release);
    }

    /// Saves the totals of the exiting caller, which the kernel is about to forget.
    pub fn settle(&self) {
        if let Ok(totals) = caller_totals() {
            self.at_exit.iter().zip(totals).for_each(|(saved, total)| saved.store(total, Relaxed));
            self.exited.store(true, Release);
        }
    }

    /// Runs `work` on the accounted thread, and leaves its faults out of the totals.
    pub fn excluding<T>(&self, work: impl FnOnce() -> T) -> T {
        let before = caller_totals();
        let result = work();
        if let (Ok([before, _]), Ok([after, _])) = (before, caller_totals()) {
            self.own_faults.fetch_add(after - before, Relaxed);
        }
        result
    }

    pub fn totals(&self, of_caller: bool) -> SysResult<Counts> {
        let mut totals = if of_caller { caller_totals() } else { self.totals_from_outside() }?;
        let soft = &mut totals[Kind::Soft as usize];
        *soft = soft.wrapping_sub(self.own_faults.load(Relaxed));
        Ok(totals)
    }

    fn totals_from_outside(&self) -> SysResult<Counts> {
        let settled = || {
            self.exited
                .load(Acquire)
                .then(|| self.at_exit.each_ref().map(|total| total.load(Relaxed)))
        };
        if let Some(totals) = settled() {
            return Ok(totals);
        }
        let live = PROC.faults(format_args!("self/task/{}", self.tid.load(Relaxed)));
        // The thread may have exited meanwhile, and its id may even be another's.
        settled().map_or(live, Ok)
    }
}
