//! The open kernel groups of a set of counters.

use std::time::Duration;

use super::plan::{GroupPlan, Scope};
use super::{process, value};
use crate::attach::{self, Budget, BudgetRules};
use crate::error::{Context, Error, Result};
use crate::sys::cancellation::Uncancellable;
use crate::sys::perf::event::{PerfFd, Target};
use crate::sys::perf::rdpmc::Reading;
use crate::sys::perf::record::GroupReading;
use crate::sys::perf::tagged_fd::{OwnedEvent, TaggedFd};
use crate::sys::{Errno, SysResult};

/// A group cannot be read while a thread that inherits it is half set up or half torn down.
const READ_ATTEMPTS: u32 = 10_000;

pub struct Group {
    pub events: Vec<OwnedEvent>,
    pub columns: Vec<usize>,
    pub is_hardware: bool,
    is_enabled: bool,
}

impl Group {
    #[inline(always)]
    fn leader(&self) -> TaggedFd {
        self.events[0].tagged()
    }

    /// Adds its counts to `readings`.
    #[inline(always)]
    pub fn read(&self, scratch: &mut [u64], readings: &mut [Reading]) -> Result<()> {
        let group = self.reading(scratch).map_err(unreadable)?;
        for (&column, &count) in self.columns.iter().zip(group.counts) {
            if let Some(reading) = readings.get_mut(column) {
                value::add(reading, count, group.enabled, group.running);
            }
        }
        Ok(())
    }

    /// A thread's events are enabled only while it is on a CPU. True if that cannot be read.
    pub fn may_have_run(&self) -> bool {
        let mut scratch = vec![0; GroupReading::words_for(self.columns.len())];
        self.reading(&mut scratch).map_or(true, |group| group.enabled > 0)
    }

    #[inline(always)]
    fn reading<'a>(&self, scratch: &'a mut [u64]) -> SysResult<GroupReading<'a>> {
        let words = &mut scratch[..GroupReading::words_for(self.columns.len())];
        match self.leader().read(words) {
            Err(Errno(libc::ECHILD)) => self.read_patiently(words)?,
            outcome => outcome?,
        }
        // The kernel allocates memory to read a group, so a lone event is read as such.
        let is_alone = self.columns.len() == 1;
        let take = if is_alone { GroupReading::of_lone_event } else { GroupReading::take };
        take(&mut &*words).ok_or(Errno(libc::EIO))
    }

    #[cold]
    fn read_patiently(&self, words: &mut [u64]) -> SysResult<()> {
        let _held_off = Uncancellable::begin();
        let mut attempts = (0..READ_ATTEMPTS).map(|_| {
            std::thread::sleep(Duration::from_micros(10));
            self.leader().read(words)
        });
        attempts
            .find(|outcome| *outcome != Err(Errno(libc::ECHILD)))
            .unwrap_or(Err(Errno(libc::ECHILD)))
    }
}

#[cold]
fn unreadable(errno: Errno) -> Error {
    match errno.0 {
        libc::EIO => Error::new(
            errno.0,
            "cannot read a counter: a pinned event found no room on the PMU, or the program closed a descriptor of its group",
        ),
        _ => Error::system("read a counter", errno),
    }
}

/// Appends the groups of one thread, or of every thread with `tid` -1. False if it has exited.
pub fn open_groups(
    plans: &[GroupPlan],
    tid: i32,
    mut budget: Option<&mut Budget>,
    groups: &mut Vec<Group>,
) -> Result<bool> {
    for plan in plans {
        for &cpu in &plan.key.cpus {
            let Some(events) = plan.open(Target { tid, cpu }, budget.as_deref_mut())? else {
                return Ok(false);
            };
            groups.push(Group {
                events,
                columns: plan.members.iter().map(|member| member.column).collect(),
                is_hardware: plan.key.hardware.is_some(),
                is_enabled: plan.members[0].attr.disabled() == 0,
            });
        }
    }
    Ok(true)
}

pub fn descriptors_per_thread(plans: &[GroupPlan]) -> usize {
    plans.iter().map(|plan| plan.members.len() * plan.key.cpus.len()).sum()
}

pub struct Groups {
    pub all: Vec<Group>,
    should_rest: bool,
}

impl Groups {
    /// `budget` is for one thread's. The other scopes make their own.
    pub fn open(plans: &[GroupPlan], scope: &Scope, budget: Option<&mut Budget>) -> Result<Self> {
        let mut all = Vec::new();
        match *scope {
            _ if plans.is_empty() => {}
            Scope::Thread(tid) => open_groups(plans, tid, budget, &mut all)?
                .then_some(())
                .ok_or_else(|| attach::no_such_thread(tid, tid))?,
            Scope::Process(pid) => all = process::open(plans, pid)?,
            Scope::Cpus(_) => {
                let mut budget = Budget::new(BudgetRules::default())?;
                budget.reserve(descriptors_per_thread(plans))?;
                open_groups(plans, -1, Some(&mut budget), &mut all)?;
            }
        }
        // Enabling an inherited event can miss a new thread, so those run on.
        let should_rest =
            !matches!(scope, Scope::Process(_)) && all.iter().any(|group| group.is_hardware);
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
