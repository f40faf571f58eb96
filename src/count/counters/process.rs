//! Opens counters on every thread of a process, so that each thread is counted once.
//!
//! Sums cannot be deduplicated, and nothing says whether a new thread inherited its parent's
//! events. Closing an event takes its inherited copies with it. So when a new thread turns up,
//! every thread that has run is closed and opened again. The idle ones cannot be its parent.

use std::time::{Duration, Instant};

use super::group::{self, Group};
use super::plan::GroupPlan;
use crate::attach::{self, Birth, Budget, BudgetRules, Opener, Reach};
use crate::error::{Error, Result};
use crate::sys::perf::event::Target;

const PATIENCE: Duration = Duration::from_secs(2);

struct OpenThread {
    tid: i32,
    groups: Vec<Group>,
}

struct Opening<'a> {
    plans: &'a [GroupPlan],
    threads: Vec<OpenThread>,
    deadline: Instant,
}

impl Opener for Opening<'_> {
    fn descriptors_per_thread(&self) -> usize {
        group::descriptors_per_thread(self.plans)
    }

    fn open_thread(&mut self, tid: i32, _late: bool, budget: &mut Budget) -> Result<bool> {
        let mut groups = Vec::new();
        match attach::unless_exited(group::open_groups(self.plans, tid, Some(budget), &mut groups))
        {
            Ok(Some(())) => {
                self.threads.push(OpenThread { tid, groups });
                Ok(true)
            }
            Ok(None) => {
                close(groups, budget);
                Ok(false)
            }
            // A group cannot be completed on a thread that has just exited or started another.
            Err(error)
                if matches!(error.errno.0, libc::EINVAL | libc::ENODEV)
                    && self.plans.iter().all(|plan| plan.open(Target::CALLER, None).is_ok()) =>
            {
                Err(churn())
            }
            Err(error) => Err(error),
        }
    }

    fn prune(&mut self, budget: &mut Budget) -> Result<Vec<i32>> {
        if Instant::now() > self.deadline {
            return Err(churn());
        }
        let has_run = |thread: &mut OpenThread| thread.groups.iter().any(Group::may_have_run);
        let mut closed = Vec::new();
        for thread in self.threads.extract_if(.., has_run) {
            close(thread.groups, budget);
            closed.push(thread.tid);
        }
        Ok(closed)
    }

    fn births(&mut self) -> Vec<Birth> {
        Vec::new()
    }
}

fn close(groups: Vec<Group>, budget: &mut Budget) {
    for event in groups.into_iter().flat_map(|group| group.events) {
        budget.release(event);
    }
}

fn churn() -> Error {
    let message = "threads kept being created, so it is not certain that each would be counted once. Open the counters earlier, or try again";
    Error::new(libc::EAGAIN, message)
}

pub fn open(plans: &[GroupPlan], pid: i32, reach: Reach) -> Result<Vec<Group>> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let mut opening = Opening { plans, threads: Vec::new(), deadline };
        let mut budget = Budget::new(BudgetRules::default())?;
        match attach::follow_threads(pid, reach, u32::MAX, &mut budget, &mut opening) {
            Ok(true) if opening.threads.is_empty() => return Err(attach::no_such_thread(pid, pid)),
            Ok(true) => {
                return Ok(opening.threads.into_iter().flat_map(|thread| thread.groups).collect());
            }
            Err(error) if error.errno.0 != libc::EAGAIN => return Err(error),
            _ if Instant::now() > deadline => return Err(churn()),
            _ => {}
        }
    }
}
