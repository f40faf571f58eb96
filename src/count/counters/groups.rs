//! All the kernel groups of a set of counters, for any scope.

use super::group::{Group, descriptors_per_thread, open_groups};
use super::plan::{GroupPlan, Subject};
use super::process;
use crate::attach::{Budget, BudgetRules};
use crate::error::{Context, Result};
use crate::sys::perf::event::PerfFd;

pub struct Groups {
    pub all: Vec<Group>,
    should_rest: bool,
}

impl Groups {
    /// `budget` is for one thread's. The other scopes make their own.
    pub fn open(
        plans: &[GroupPlan],
        subject: &Subject,
        budget: Option<&mut Budget>,
    ) -> Result<Self> {
        let mut all = Vec::new();
        match *subject {
            _ if plans.is_empty() => {}
            Subject::Thread(tid) => open_groups(plans, tid, budget, &mut all)?,
            Subject::Process(pid, reach) => all = process::open(plans, pid, reach)?,
            Subject::Cpus(_) => {
                let mut budget = Budget::new(BudgetRules::default())?;
                budget.reserve(descriptors_per_thread(plans))?;
                open_groups(plans, -1, Some(&mut budget), &mut all)?;
            }
        }
        // Enabling an inherited event can miss a new thread, so those run on.
        let should_rest =
            !matches!(subject, Subject::Process(..)) && all.iter().any(|group| group.is_hardware);
        Ok(Self { all, should_rest })
    }

    /// Makes the checks before each read cheap. They must have just been opened.
    pub fn prepare_for_reading(&mut self) {
        let is_only_group = self.all.len() == 1;
        for group in &mut self.all {
            // For one event, moving it would cost more at the open than it saves in many reads.
            match &mut group.events[..] {
                [alone] if is_only_group => alone.tagged().mark_for_reading(),
                events => events[0].prepare_for_reading(),
            }
        }
    }

    #[inline(always)]
    pub fn enable(&mut self) -> Result<()> {
        for group in self.all.iter_mut().filter(|group| !group.is_enabled) {
            group
                .leader()
                .checked_cheaply()
                .and_then(PerfFd::enable)
                .context("enable a counter")?;
            group.is_enabled = true;
        }
        Ok(())
    }

    /// Gives the hardware counters back. Software events run on, which makes the next start cheap.
    #[inline(always)]
    pub fn rest(&mut self) -> Result<()> {
        if self.should_rest {
            for group in self.all.iter_mut().filter(|group| group.is_hardware && group.is_enabled) {
                group
                    .leader()
                    .checked_cheaply()
                    .and_then(PerfFd::disable)
                    .context("disable a counter")?;
                group.is_enabled = false;
            }
        }
        Ok(())
    }
}
