//! The columns that come from rusage: events that perf may not give, and times that no event counts.

use perf_event_open_sys::bindings as abi;

use super::plan::Subject;
use crate::count::rusage::{Usage, Who};
use crate::error::{Error, Result};
use crate::event::{self, Event, Time};
use crate::sys::os::{clock, process};
use crate::sys::perf::rdpmc::Reading;
use crate::sys::proc::cpus::CpuSet;
use crate::sys::proc::procfs::{ModeTimes, PROC};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Account {
    Minor,
    Major,
    Faults,
    Switches,
    CpuTime,
    Time(Time),
}

impl Account {
    pub fn of(event: &Event, subject: &Subject) -> Option<Self> {
        let attr = &event.parts.first()?.attr;
        let is = |config: u32| event::is_software(attr, config);
        match subject {
            Subject::Cpus(_) => None,
            _ if event::is_clock(attr) => Some(Self::CpuTime),
            // The kernel sums these over a process only for that process itself.
            Subject::Process(pid)
                if *pid != process::id() && is(abi::PERF_COUNT_SW_CONTEXT_SWITCHES) =>
            {
                None
            }
            _ if is(abi::PERF_COUNT_SW_CONTEXT_SWITCHES) => Some(Self::Switches),
            _ if attr.exclude_user() == 1 => None,
            _ if is(abi::PERF_COUNT_SW_PAGE_FAULTS_MIN) => Some(Self::Minor),
            _ if is(abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ) => Some(Self::Major),
            _ => is(abi::PERF_COUNT_SW_PAGE_FAULTS).then_some(Self::Faults),
        }
    }
}

/// A column, and where its value comes from.
pub struct RusageColumn {
    pub index: usize,
    pub account: Account,
}

enum AccountHolder {
    Task(Who),
    Cpus(CpuSet),
}

pub struct RusageColumns {
    subject: AccountHolder,
    pub columns: Vec<RusageColumn>,
}

fn gone() -> Error {
    let message = "the thread or process does not exist, and its rusage accounts end with it. Stop its counters before it exits";
    Error::new(libc::ESRCH, message)
}

impl RusageColumns {
    pub fn new(subject: &Subject) -> Self {
        let subject = match subject {
            Subject::Thread(tid) => AccountHolder::Task(Who::Thread(*tid)),
            Subject::Process(pid) => AccountHolder::Task(Who::process(*pid)),
            Subject::Cpus(cpus) => AccountHolder::Cpus(cpus.clone()),
        };
        Self { subject, columns: Vec::new() }
    }

    fn task(&self) -> Result<Who> {
        match self.subject {
            AccountHolder::Task(task) => Ok(task),
            AccountHolder::Cpus(_) => Err(Error::bug()),
        }
    }

    fn mode_times(&self) -> Option<ModeTimes> {
        match &self.subject {
            AccountHolder::Task(task) => task.mode_times(),
            AccountHolder::Cpus(cpus) => PROC.mode_times_of_cpus(cpus),
        }
    }

    #[inline(never)]
    pub fn read(&self, readings: &mut [Reading]) -> Result<()> {
        let accounts = || self.columns.iter().map(|column| column.account);
        let needs_modes =
            accounts().any(|account| matches!(account, Account::Time(Time::User | Time::System)));
        let modes =
            if needs_modes { self.mode_times().ok_or_else(gone)? } else { ModeTimes::default() };
        let needs_usage =
            accounts().any(|account| !matches!(account, Account::CpuTime | Account::Time(_)));
        let usage =
            if needs_usage { self.task()?.usage().map_err(|_| gone())? } else { Usage::default() };
        for column in &self.columns {
            readings[column.index].raw = match column.account {
                Account::Minor => usage.faults.soft,
                Account::Major => usage.faults.hard,
                Account::Faults => usage.faults.total(),
                Account::Switches => usage.context_switches,
                Account::Time(Time::Wall) => clock::now_ns(libc::CLOCK_MONOTONIC),
                Account::Time(Time::User) => modes.user_ns,
                Account::Time(Time::System) => modes.system_ns,
                Account::CpuTime => self.task()?.cpu_time_ns().ok_or_else(gone)?,
            };
        }
        Ok(())
    }
}
