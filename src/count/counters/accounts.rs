//! Counts from the kernel's other accounts, for the events that perf may not give.

use perf_event_open_sys::bindings as abi;

use super::plan::Scope;
use crate::error::{Error, Result};
use crate::event::{self, Event, Time};
use crate::sys::os::{clock, process, thread};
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
    pub fn of(event: &Event, scope: &Scope) -> Option<Self> {
        let attr = &event.parts.first()?.attr;
        let is = |config: u32| event::is_software(attr, config);
        match scope {
            Scope::Cpus(_) => None,
            _ if event::is_clock(attr) => Some(Self::CpuTime),
            // The kernel sums these over a process only for that process itself.
            Scope::Process(pid)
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

pub struct Accounts {
    id: i32,
    is_thread: bool,
    is_own_process: bool,
    cpus: Option<CpuSet>,
    pub columns: Vec<(usize, Account)>,
}

impl Accounts {
    pub fn new(scope: &Scope) -> Self {
        let (id, is_thread) = match *scope {
            Scope::Thread(tid) => (tid, true),
            Scope::Process(pid) => (pid, false),
            Scope::Cpus(_) => (0, false),
        };
        let cpus = if let Scope::Cpus(cpus) = scope { Some(cpus.clone()) } else { None };
        Self {
            id,
            is_thread,
            is_own_process: !is_thread && id == process::id(),
            cpus,
            columns: Vec::new(),
        }
    }

    /// What `getrusage` calls the scope, if it can be asked about it.
    fn rusage_target(&self) -> Option<i32> {
        match self.is_thread {
            true => (self.id == thread::id()).then_some(libc::RUSAGE_THREAD),
            false => self.is_own_process.then_some(libc::RUSAGE_SELF),
        }
    }

    fn mode_times(&self) -> Option<ModeTimes> {
        if let Some(cpus) = &self.cpus {
            return PROC.mode_times_of_cpus(cpus);
        }
        let Some(who) = self.rusage_target() else {
            let id = self.id;
            return PROC.mode_times(&if self.is_thread {
                format!("{id}/task/{id}")
            } else {
                id.to_string()
            });
        };
        // This brings the kernel's account up to date, which is otherwise as old as the last tick.
        self.cpu_time();
        let usage = thread::usage(who).ok()?;
        let nanoseconds =
            |time: libc::timeval| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000;
        Some(ModeTimes {
            user_ns: nanoseconds(usage.ru_utime),
            system_ns: nanoseconds(usage.ru_stime),
        })
    }

    /// Minor faults, major faults and context switches.
    fn totals(&self) -> Option<[u64; 3]> {
        let id = self.id;
        if let Some(who) = self.rusage_target() {
            let usage = thread::usage(who).ok()?;
            return Some(
                [usage.ru_minflt, usage.ru_majflt, usage.ru_nvcsw + usage.ru_nivcsw]
                    .map(|total| total as u64),
            );
        }
        let faults = if self.is_thread {
            PROC.faults(format_args!("{id}/task/{id}"))
        } else {
            PROC.faults(format_args!("{id}"))
        };
        let [minor, major] = faults.ok()?;
        Some([minor, major, if self.is_thread { PROC.context_switches(id)? } else { 0 }])
    }

    fn cpu_time(&self) -> Option<u64> {
        clock::cpu_time_ns(self.id, self.is_thread)
            .ok()
            .or_else(|| PROC.cpu_time_ns(self.id, self.id).filter(|_| self.is_thread))
    }

    #[inline(never)]
    pub fn read(&self, readings: &mut [Reading]) -> Result<()> {
        let gone = || {
            Error::new(
                libc::ESRCH,
                "the thread or process does not exist, and its rusage accounts end with it. Stop its counters before it exits",
            )
        };
        let accounts = || self.columns.iter().map(|&(_, account)| account);
        let needs_modes =
            accounts().any(|account| matches!(account, Account::Time(Time::User | Time::System)));
        let modes =
            if needs_modes { self.mode_times().ok_or_else(gone)? } else { ModeTimes::default() };
        let needs_totals =
            accounts().any(|account| !matches!(account, Account::CpuTime | Account::Time(_)));
        let [minor, major, switches] =
            if needs_totals { self.totals().ok_or_else(gone)? } else { [0; 3] };
        for &(column, account) in &self.columns {
            readings[column].raw = match account {
                Account::Minor => minor,
                Account::Major => major,
                Account::Faults => minor + major,
                Account::Switches => switches,
                Account::Time(Time::Wall) => clock::now_ns(libc::CLOCK_MONOTONIC),
                Account::Time(Time::User) => modes.user_ns,
                Account::Time(Time::System) => modes.system_ns,
                Account::CpuTime => self.cpu_time().ok_or_else(gone)?,
            };
        }
        Ok(())
    }
}
