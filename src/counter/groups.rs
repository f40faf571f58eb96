//! The open kernel groups of a set of counters.

use std::time::{Duration, Instant};

use super::plan::{GroupPlan, Scope};
use super::value;
use crate::attach::{self, Birth, Budget, BudgetRules, Opener};
use crate::error::{Context, Error, Result};
use crate::sys::event::{Event, Target};
use crate::sys::kept::{Held, Kept};
use crate::sys::rdpmc::Reading;
use crate::sys::record::GroupReading;
use crate::sys::thread::Uncancellable;
use crate::sys::{Errno, SysResult};

const ATTACH_PATIENCE: Duration = Duration::from_secs(1);
/// A group cannot be read while a thread that inherits it is half set up or half torn down.
const READ_ATTEMPTS: u32 = 10_000;

pub struct Group {
    pub events: Vec<Held>,
    pub columns: Vec<usize>,
    pub is_hardware: bool,
    is_enabled: bool,
}

impl Group {
    #[inline(always)]
    fn leader(&self) -> Kept {
        self.events[0].kept()
    }

    /// Adds its counts to `readings`.
    #[inline(always)]
    pub fn read(&self, scratch: &mut [u64], readings: &mut [Reading]) -> Result<()> {
        // The kernel allocates memory to read a group, so a lone event is read as such.
        let is_alone = self.columns.len() == 1;
        let words = &mut scratch[..GroupReading::words_for(self.columns.len())];
        let mut outcome = self.leader().read(words);
        if outcome == Err(Errno(libc::ECHILD)) {
            outcome = self.read_patiently(words);
        }
        let take = if is_alone { GroupReading::of_lone_event } else { GroupReading::take };
        let group = outcome
            .and_then(|()| take(&mut &*words).ok_or(Errno(libc::EIO)))
            .map_err(unreadable)?;
        for (&column, &count) in self.columns.iter().zip(group.counts) {
            if let Some(reading) = readings.get_mut(column) {
                value::add(reading, count, group.enabled, group.running);
            }
        }
        Ok(())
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

struct Opening<'a> {
    plans: &'a [GroupPlan],
    groups: Vec<Group>,
}

impl Opening<'_> {
    /// Returns false if the thread has exited.
    fn open(&mut self, tid: i32, mut budget: Option<&mut Budget>) -> Result<bool> {
        for plan in self.plans {
            for &cpu in &plan.key.cpus {
                let Some(mut events) = plan.open(Target { tid, cpu }, budget.as_deref_mut())?
                else {
                    return Ok(false);
                };
                events[0].prepare_for_reading();
                let columns = plan.members.iter().map(|member| member.column).collect();
                let is_enabled = plan.members[0].attr.disabled() == 0;
                self.groups.push(Group {
                    events,
                    columns,
                    is_hardware: plan.key.hardware.is_some(),
                    is_enabled,
                });
            }
        }
        Ok(true)
    }
}

impl Opener for Opening<'_> {
    fn descriptors_per_thread(&self) -> usize {
        self.plans.iter().map(|plan| plan.members.len() * plan.key.cpus.len()).sum()
    }

    fn open_thread(&mut self, tid: i32, _late: bool, budget: &mut Budget) -> Result<bool> {
        match self.open(tid, Some(budget)) {
            // A group cannot be completed on a thread that has just exited or started another.
            Err(error)
                if matches!(error.errno.0, libc::EINVAL | libc::ENODEV)
                    && self.plans.iter().all(|plan| plan.open(Target::CALLER, None).is_ok()) =>
            {
                Err(churn())
            }
            outcome => outcome,
        }
    }

    fn prune(&mut self, _budget: &mut Budget) {}

    fn births(&mut self) -> Vec<Birth> {
        Vec::new()
    }
}

fn churn() -> Error {
    let message = "threads kept being created, so it is not certain that each would be counted once. Open the counters earlier, or try again";
    Error::new(libc::EAGAIN, message)
}

/// Sums cannot be deduplicated, so this starts afresh whenever a new thread turns up.
fn open_process(opening: &mut Opening<'_>, pid: i32) -> Result<()> {
    let began = Instant::now();
    loop {
        let outcome =
            attach::follow_threads(pid, 1, &mut Budget::new(BudgetRules::default())?, opening);
        match outcome.and_then(|is_complete| is_complete.then_some(()).ok_or_else(churn)) {
            Err(error) if error.errno.0 == libc::EAGAIN && began.elapsed() < ATTACH_PATIENCE => {
                opening.groups.clear()
            }
            outcome => return outcome,
        }
    }
}

pub struct Groups {
    pub all: Vec<Group>,
    should_rest: bool,
}

impl Groups {
    /// `budget` is for one thread's. The other scopes make their own.
    pub fn open(plans: &[GroupPlan], scope: &Scope, budget: Option<&mut Budget>) -> Result<Self> {
        let mut opening = Opening { plans, groups: Vec::new() };
        match *scope {
            _ if plans.is_empty() => {}
            Scope::Thread(tid) => opening
                .open(tid, budget)?
                .then_some(())
                .ok_or_else(|| attach::no_such_thread(tid, tid))?,
            Scope::Process(pid) => open_process(&mut opening, pid)?,
            Scope::Cpus(_) => {
                let mut budget = Budget::new(BudgetRules::default())?;
                budget.reserve(opening.descriptors_per_thread())?;
                opening.open(-1, Some(&mut budget))?;
            }
        }
        // Enabling an inherited event can miss a new thread, so those run on.
        let should_rest = !matches!(scope, Scope::Process(_))
            && opening.groups.iter().any(|group| group.is_hardware);
        Ok(Self { all: opening.groups, should_rest })
    }

    #[inline(always)]
    pub fn enable(&mut self) -> Result<()> {
        for group in self.all.iter_mut().filter(|group| !group.is_enabled) {
            group.leader().checked_cheaply().and_then(Event::enable).to("enable a counter")?;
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
                    .and_then(Event::disable)
                    .to("disable a counter")?;
                group.is_enabled = false;
            }
        }
        Ok(())
    }
}
