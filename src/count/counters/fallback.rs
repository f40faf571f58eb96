//! The columns that come from rusage: events that perf may not give, and times that no event counts.

use perf_event_open_sys::bindings as abi;

use super::plan::Subject;
use crate::attach::Reach;
use crate::count::rusage::{Accounts, Who};
use crate::count::tree_usage::TreeAccounts;
use crate::error::{Error, Result};
use crate::event::{self, Event};
use crate::sys::os::process;
use crate::sys::perf::rdpmc::Reading;
use crate::sys::proc::cpus::CpuSet;
use crate::sys::proc::procfs::PROC;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Account {
    Minor,
    Major,
    Faults,
    Switches,
    CpuTime,
    Migrations,
    UserTime,
    SystemTime,
}

impl Account {
    pub fn of(event: &Event, subject: &Subject) -> Option<Self> {
        let attr = &event.parts.first()?.attr;
        let is = |config: u32| event::is_software(attr, config);
        match subject {
            Subject::Cpus(_) => None,
            _ if event::is_clock(attr) => Some(Self::CpuTime),
            // The kernel sums these over a process only for that process itself.
            Subject::Process(pid, Reach::Process)
                if *pid != process::id() && is(abi::PERF_COUNT_SW_CONTEXT_SWITCHES) =>
            {
                None
            }
            _ if is(abi::PERF_COUNT_SW_CONTEXT_SWITCHES) => Some(Self::Switches),
            Subject::Thread(tid) if is(abi::PERF_COUNT_SW_CPU_MIGRATIONS) => {
                PROC.migrations(*tid).map(|_| Self::Migrations)
            }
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
    Tree(TreeAccounts),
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
            Subject::Process(pid, Reach::Process) => AccountHolder::Task(Who::process(*pid)),
            Subject::Process(_, Reach::NextCommand) => {
                AccountHolder::Tree(TreeAccounts::of_own_children())
            }
            Subject::Process(pid, _) => AccountHolder::Tree(TreeAccounts::of(*pid)),
            Subject::Cpus(cpus) => AccountHolder::Cpus(cpus.clone()),
        };
        Self { subject, columns: Vec::new() }
    }

    /// Asks only for what the columns need.
    fn accounts(&mut self) -> Option<Accounts> {
        let needs = |is_meant: fn(Account) -> bool| {
            self.columns.iter().any(|column| is_meant(column.account))
        };
        let needs_modes =
            needs(|account| matches!(account, Account::UserTime | Account::SystemTime));
        let needs_cpu_time = needs(|account| account == Account::CpuTime);
        let needs_usage = needs(|account| {
            matches!(account, Account::Minor | Account::Major | Account::Faults | Account::Switches)
        });
        let mut accounts = Accounts::default();
        match &mut self.subject {
            _ if !(needs_modes || needs_cpu_time || needs_usage) => {}
            AccountHolder::Tree(tree) => accounts = tree.read()?,
            AccountHolder::Cpus(cpus) => accounts.modes = PROC.mode_times_of_cpus(cpus)?,
            AccountHolder::Task(task) => {
                if needs_modes {
                    accounts.modes = task.mode_times()?;
                }
                if needs_usage {
                    accounts.usage = task.usage().ok()?;
                }
                if needs_cpu_time {
                    accounts.cpu_time_ns = task.cpu_time_ns()?;
                }
            }
        }
        Some(accounts)
    }

    fn migrations(&self) -> Option<u64> {
        let AccountHolder::Task(Who::Thread(tid)) = self.subject else { return None };
        PROC.migrations(tid)
    }

    #[inline(never)]
    pub fn read(&mut self, readings: &mut [Reading]) -> Result<()> {
        let Accounts { usage, modes, cpu_time_ns } = self.accounts().ok_or_else(gone)?;
        for column in &self.columns {
            readings[column.index].raw = match column.account {
                Account::Minor => usage.faults.soft,
                Account::Major => usage.faults.hard,
                Account::Faults => usage.faults.total(),
                Account::Switches => usage.context_switches,
                Account::Migrations => self.migrations().ok_or_else(gone)?,
                Account::UserTime => modes.user_ns,
                Account::SystemTime => modes.system_ns,
                Account::CpuTime => cpu_time_ns,
            };
        }
        Ok(())
    }
}
