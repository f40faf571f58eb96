//! The kernel's own accounts of a tree of processes.
//!
//! A process that has been waited for is in its parent's accounts of children, and any other is still in
//! `/proc`. An orphan is in neither. Nor does `/proc` have the context switches of threads that have exited.

use super::rusage::{self, Accounts};
use crate::sys::os::{process, thread};
use crate::sys::proc::procfs::PROC;

#[derive(Clone, Copy)]
pub enum Tree {
    /// The caller's descendants, without the caller.
    OwnChildren,
    Of(i32),
}

/// `None` if it is gone.
fn add_process(sum: &mut Accounts, pid: i32) -> Option<()> {
    let (faults, modes) = PROC.accounts_with_children(pid)?;
    sum.usage.faults.soft += faults.minor;
    sum.usage.faults.hard += faults.major;
    sum.modes.user_ns += modes.user_ns;
    sum.modes.system_ns += modes.system_ns;
    let threads = PROC.threads(pid).ok()?.threads;
    sum.usage.context_switches +=
        threads.into_iter().filter_map(|tid| PROC.context_switches(tid)).sum::<u64>();
    Some(())
}

impl Tree {
    pub fn accounts(self) -> Option<Accounts> {
        let mut sum = Accounts::default();
        let root = match self {
            Self::OwnChildren => {
                let waited_for = thread::usage(libc::RUSAGE_CHILDREN).ok()?;
                sum.usage = rusage::usage_in(&waited_for);
                sum.modes = rusage::mode_times_in(&waited_for);
                process::has_children().then(process::id)
            }
            Self::Of(pid) => add_process(&mut sum, pid).map(|()| Some(pid))?,
        };
        // Parents come first, so one that is waited for meanwhile is missed this time, and never counted twice.
        for descendant in root.into_iter().flat_map(|root| PROC.descendants(root)) {
            add_process(&mut sum, descendant);
        }
        sum.cpu_time_ns = sum.modes.user_ns + sum.modes.system_ns;
        Some(sum)
    }
}
