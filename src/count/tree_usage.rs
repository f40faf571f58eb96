//! The kernel's own accounts of a tree of processes.
//!
//! A process that has been waited for is in its parent's accounts of children, and any other is still in
//! `/proc`. An orphan is in neither. For the caller's own children the kernel sums context switches too. For
//! another tree they are known only by thread, up to the last look at it.

use rustc_hash::FxHashMap;

use super::fault_counts::Faults;
use super::rusage::{self, Accounts, Usage};
use crate::sys::os::{process, thread};
use crate::sys::proc::procfs::{ModeTimes, PROC};

#[derive(Default)]
pub struct TreeAccounts {
    /// `None` is the caller's descendants, without the caller.
    root: Option<i32>,
    /// The highest sums so far, which stand in for what `/proc` no longer has.
    highest: Option<Accounts>,
    /// By tid, as of the last look.
    switches: FxHashMap<i32, u64>,
    switches_of_exited: u64,
}

/// `None` if it is gone.
fn add_process(sum: &mut Accounts, switches: &mut FxHashMap<i32, u64>, pid: i32) -> Option<()> {
    let (faults, modes) = PROC.accounts_with_children(pid)?;
    sum.usage.faults.soft += faults.minor;
    sum.usage.faults.hard += faults.major;
    sum.modes.user_ns += modes.user_ns;
    sum.modes.system_ns += modes.system_ns;
    let threads = PROC.threads(pid).ok()?.threads;
    switches.extend(threads.into_iter().filter_map(|tid| Some((tid, PROC.context_switches(tid)?))));
    Some(())
}

fn higher(one: Accounts, other: Accounts) -> Accounts {
    let faults = Faults {
        soft: one.usage.faults.soft.max(other.usage.faults.soft),
        hard: one.usage.faults.hard.max(other.usage.faults.hard),
    };
    let context_switches = one.usage.context_switches.max(other.usage.context_switches);
    let modes = ModeTimes {
        user_ns: one.modes.user_ns.max(other.modes.user_ns),
        system_ns: one.modes.system_ns.max(other.modes.system_ns),
    };
    let cpu_time_ns = one.cpu_time_ns.max(other.cpu_time_ns);
    Accounts { usage: Usage { faults, context_switches }, modes, cpu_time_ns }
}

impl TreeAccounts {
    pub fn of(pid: i32) -> Self {
        Self { root: Some(pid), ..Self::default() }
    }

    pub fn of_own_children() -> Self {
        Self::default()
    }

    fn sum(&mut self) -> Option<Accounts> {
        let mut sum = Accounts::default();
        let mut switches = FxHashMap::default();
        let parent = match self.root {
            Some(pid) => add_process(&mut sum, &mut switches, pid).map(|()| Some(pid))?,
            None => {
                let waited_for = thread::usage(libc::RUSAGE_CHILDREN).ok()?;
                sum.usage = rusage::usage_in(&waited_for);
                sum.modes = rusage::mode_times_in(&waited_for);
                process::has_children().then(process::id)
            }
        };
        // Parents come first, so one that is waited for meanwhile is missed this time, and never counted twice.
        for descendant in parent.into_iter().flat_map(|parent| PROC.descendants(parent)) {
            add_process(&mut sum, &mut switches, descendant);
        }
        if self.root.is_some() {
            let exited = self.switches.iter().filter(|(tid, _)| !switches.contains_key(tid));
            self.switches_of_exited += exited.map(|(_, count)| count).sum::<u64>();
        }
        sum.usage.context_switches += self.switches_of_exited + switches.values().sum::<u64>();
        self.switches = switches;
        sum.cpu_time_ns = sum.modes.user_ns + sum.modes.system_ns;
        Some(sum)
    }

    /// `None` if the process has never been seen.
    pub fn read(&mut self) -> Option<Accounts> {
        self.highest = self.sum().into_iter().chain(self.highest).reduce(higher);
        self.highest
    }
}
