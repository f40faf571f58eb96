//! Which threads and CPUs to open events on, and the descriptors that takes.

mod budget;
mod reach;
mod threads;

pub use self::budget::{Budget, BudgetRules};
pub use self::reach::Reach;
pub use self::threads::{Birth, Opener, follow_threads, no_such_thread};
use crate::error::{Context, Error, Result};
use crate::sys::Errno;
use crate::sys::perf::event::{self, Attr, Link, Target};
use crate::sys::perf::tagged_fd::OwnedEvent;
use crate::sys::proc::cpus::{self, CpuSet};
use crate::sys::proc::procfs::PROC;
use crate::sys::proc::sysfs::SYS;

/// The CPUs in `list`, or else all that are in `state`, such as "online".
pub fn choose_cpus(list: Option<&str>, state: &str) -> Result<CpuSet> {
    let available = SYS.cpus(state).context("read /sys/devices/system/cpu")?;
    let Some(list) = list else { return Ok(available) };
    let chosen = cpus::parse(list).filter(|chosen| !chosen.is_empty()).ok_or_else(|| {
        Error::invalid(format!("\"{list:.80}\" is not a list of CPUs, such as \"0-3,8\""))
    })?;
    match chosen.difference(&available).next() {
        Some(cpu) => Err(Error::new(libc::ENODEV, format!("CPU {cpu} is not {state}"))),
        None => Ok(chosen),
    }
}

/// Opens an event that `event::permit` has accepted. Fails with ESRCH if its thread has exited.
pub fn open(
    name: &str,
    attr: &Attr,
    target: Target,
    link: Link,
    budget: Option<&mut Budget>,
) -> Result<OwnedEvent> {
    let is_gone = || target.tid > 0 && !PROC.has_thread(target.tid, target.tid);
    match event::open(attr, target, link) {
        Ok(fd) => match budget {
            Some(budget) => budget.place(fd),
            None => OwnedEvent::new(fd).context("get an event's id"),
        },
        Err(errno) if errno == Errno(libc::ESRCH) || is_gone() => {
            Err(no_such_thread(target.tid, target.tid))
        }
        Err(errno @ Errno(libc::EACCES)) if target.tid > 0 => Err(Error::new(
            errno.0,
            format!(
                "cannot open {name} on thread {}: this process may not inspect it. Run as its \
                 user, or grant CAP_PERFMON",
                target.tid
            ),
        )),
        Err(errno @ Errno(libc::EINVAL | libc::E2BIG)) if matches!(link, Link::InGroupOf(_)) => {
            Err(Error::new(
                errno.0,
                format!(
                    "cannot add {name} to its group: the PMU cannot count them all at once. Use smaller groups"
                ),
            ))
        }
        Err(errno) => Err(crate::event::open_failed(name, attr, target, errno)),
    }
}

/// Turns the failure for a thread that has exited into `None`.
pub fn unless_exited<T>(opened: Result<T>) -> Result<Option<T>> {
    match opened {
        Err(error) if error.errno.0 == libc::ESRCH => Ok(None),
        opened => opened.map(Some),
    }
}
