//! Event strings, as `perf stat -e` takes them, to attributes.

mod access;
mod catalogue;
mod modifiers;
mod names;
#[cfg(test)]
mod perf_comparison;
mod pmu;
mod resolve;
mod syntax;
#[cfg(test)]
mod tests;
mod tracepoint;

use perf_event_open_sys::bindings as abi;

pub use self::access::{never_happens, open_failed, permit};
pub use self::catalogue::list;
pub use self::pmu::Pmu;
pub use self::resolve::plain_part;
use crate::error::{Error, Result};
use crate::sys::cpus::CpuSet;
use crate::sys::event::Attr;
use crate::sys::sysfs::{SYS, SysFs};

const MOST_EVENTS: usize = 1024;

/// Which CPUs a PMU works on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Coverage {
    All,
    /// One kind of core of a hybrid CPU.
    Cores(CpuSet),
    /// Each of these CPUs stands for a package or a die. It cannot follow a thread.
    Packages(CpuSet),
}

/// An event on one PMU.
#[derive(Clone)]
pub struct Part {
    pub attr: Attr,
    pub coverage: Coverage,
    /// The type of its PMU, if that has a limited number of counters.
    pub hardware: Option<u32>,
    /// The `P` modifier: as precise as the PMU allows.
    pub most_precise: bool,
}

#[derive(Clone)]
pub struct Event {
    pub name: String,
    /// The name that sysfs has for it, in lower case.
    pub alias: Option<String>,
    /// Their counts add up.
    pub parts: Vec<Part>,
    /// Events that were written in the same braces share this.
    pub group: Option<usize>,
    pub scale: f64,
    pub unit: String,
    /// It is a level, such as a temperature, and not a count.
    pub is_level: bool,
    pub is_weak: bool,
    pub is_retirement_latency: bool,
}

pub fn parse(text: &str) -> Result<Vec<Event>> {
    parse_with(SYS, text)
}

pub fn parse_with(sysfs: SysFs<'_>, text: &str) -> Result<Vec<Event>> {
    let resolver = resolve::Resolver::new(sysfs);
    let mut events = Vec::new();
    for written in syntax::parse(text)? {
        events.extend(resolver.resolve(&written)?);
        if events.len() > MOST_EVENTS {
            return Err(Error::new(
                libc::E2BIG,
                format!("the string names more than {MOST_EVENTS} events"),
            ));
        }
    }
    Ok(events)
}

pub fn is_software(attr: &Attr, config: u32) -> bool {
    attr.type_ == abi::PERF_TYPE_SOFTWARE && attr.config == u64::from(config)
}

pub fn is_clock(attr: &Attr) -> bool {
    is_software(attr, abi::PERF_COUNT_SW_CPU_CLOCK)
        || is_software(attr, abi::PERF_COUNT_SW_TASK_CLOCK)
}

pub fn is_fault(attr: &Attr) -> bool {
    let faults = [
        abi::PERF_COUNT_SW_PAGE_FAULTS,
        abi::PERF_COUNT_SW_PAGE_FAULTS_MIN,
        abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ,
    ];
    faults.into_iter().any(|config| is_software(attr, config))
}

/// Whether it happens only in kernel mode, so that a user-mode event would stay at zero.
pub fn is_kernel_only(attr: &Attr) -> bool {
    let scheduling = [
        abi::PERF_COUNT_SW_CONTEXT_SWITCHES,
        abi::PERF_COUNT_SW_CPU_MIGRATIONS,
        abi::PERF_COUNT_SW_CGROUP_SWITCHES,
    ];
    attr.type_ == abi::PERF_TYPE_TRACEPOINT
        || scheduling.into_iter().any(|config| is_software(attr, config))
}
