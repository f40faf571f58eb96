//! The kernel's own accounts of a thread or a process, which need no perf event and no permission.
//!
//! `getrusage` gives them for the caller, and `/proc` for anyone else. Unlike perf events, they include
//! the faults that the kernel took or resolved for the task, as in a `read` or with `MAP_POPULATE`.

use super::fault_counts::Faults;
use crate::sys::os::{clock, process, thread};
use crate::sys::proc::procfs::{ModeTimes, PROC};
use crate::sys::{Errno, SysResult};

/// Whose accounts to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Who {
    /// Whichever thread asks.
    Caller,
    Thread(i32),
    OwnProcess,
    OtherProcess(i32),
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub faults: Faults,
    /// Zero for another process, as the kernel sums these only for the caller's.
    pub context_switches: u64,
}

/// All of them together.
#[derive(Clone, Copy, Default)]
pub struct Accounts {
    pub usage: Usage,
    pub modes: ModeTimes,
    pub cpu_time_ns: u64,
}

pub fn usage_in(usage: &libc::rusage) -> Usage {
    Usage { faults: faults_in(usage), context_switches: (usage.ru_nvcsw + usage.ru_nivcsw) as u64 }
}

pub fn mode_times_in(usage: &libc::rusage) -> ModeTimes {
    let nanoseconds =
        |time: libc::timeval| time.tv_sec as u64 * 1_000_000_000 + time.tv_usec as u64 * 1000;
    ModeTimes { user_ns: nanoseconds(usage.ru_utime), system_ns: nanoseconds(usage.ru_stime) }
}

fn faults_in(usage: &libc::rusage) -> Faults {
    Faults { soft: usage.ru_minflt as u64, hard: usage.ru_majflt as u64 }
}

impl Who {
    pub fn process(pid: i32) -> Self {
        if pid == process::id() { Self::OwnProcess } else { Self::OtherProcess(pid) }
    }

    /// `None` if `getrusage` cannot be asked about it.
    #[inline]
    fn getrusage(self) -> Option<SysResult<libc::rusage>> {
        match self {
            Self::Caller => Some(thread::usage(libc::RUSAGE_THREAD)),
            Self::Thread(tid) => (tid == thread::id()).then(|| thread::usage(libc::RUSAGE_THREAD)),
            Self::OwnProcess => Some(thread::usage(libc::RUSAGE_SELF)),
            Self::OtherProcess(_) => None,
        }
    }

    fn id(self) -> i32 {
        match self {
            Self::Caller => thread::id(),
            Self::OwnProcess => process::id(),
            Self::Thread(id) | Self::OtherProcess(id) => id,
        }
    }

    fn is_thread(self) -> bool {
        matches!(self, Self::Caller | Self::Thread(_))
    }

    /// Calls `read` with its directory in `/proc`.
    fn in_proc<T>(self, read: impl FnOnce(std::fmt::Arguments<'_>) -> T) -> T {
        let id = self.id();
        if self.is_thread() {
            read(format_args!("{id}/task/{id}"))
        } else {
            read(format_args!("{id}"))
        }
    }

    /// Allocates nothing, and is safe in a signal handler.
    pub fn faults(self) -> SysResult<Faults> {
        match self.getrusage() {
            Some(usage) => Ok(faults_in(&usage?)),
            None => {
                let faults = self.in_proc(|directory| PROC.faults(directory))?;
                Ok(Faults { soft: faults.minor, hard: faults.major })
            }
        }
    }

    pub fn usage(self) -> SysResult<Usage> {
        if let Some(usage) = self.getrusage().transpose()? {
            return Ok(usage_in(&usage));
        }
        let context_switches = match self {
            Self::Thread(tid) => PROC.context_switches(tid).ok_or(Errno(libc::ESRCH))?,
            _ => 0,
        };
        Ok(Usage { faults: self.faults()?, context_switches })
    }

    pub fn cpu_time_ns(self) -> Option<u64> {
        let id = self.id();
        let from_clock = clock::cpu_time_ns(id, self.is_thread()).ok();
        // A thread of another process has no clock that we may read.
        from_clock.or_else(|| PROC.cpu_time_ns(id).filter(|_| self.is_thread()))
    }

    pub fn mode_times(self) -> Option<ModeTimes> {
        // This brings the kernel's account up to date, which is otherwise as old as the last tick.
        let _ = clock::cpu_time_ns(self.id(), self.is_thread());
        let Some(usage) = self.getrusage() else {
            return self.in_proc(|directory| PROC.mode_times(&directory.to_string()));
        };
        Some(mode_times_in(&usage.ok()?))
    }
}
