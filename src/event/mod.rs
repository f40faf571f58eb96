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
pub use self::names::usual_spelling;
pub use self::pmu::Pmu;
pub use self::resolve::plain_part;
use crate::error::{Error, Result};
use crate::sys::perf::event::Attr;
use crate::sys::proc::cpus::CpuSet;
use crate::sys::proc::sysfs::{SYS, SysFs};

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
    /// For a generic event on one kind of core, the config of the same event in that PMU's own type.
    pub native_config: Option<u64>,
    pub topdown: Option<Topdown>,
}

/// Intel's top-down metrics are fractions of `slots`, which must lead their group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topdown {
    Slots,
    Metric { slots_config: u64 },
}

/// The times that `perf stat` reads itself, as no perf event counts them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Time {
    Wall,
    User,
    System,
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
    /// If it cannot be counted here, the other events of its set go on without it.
    pub is_optional: bool,
    pub is_retirement_latency: bool,
    /// Its one part is then a dummy event, which only holds the modifiers.
    pub time: Option<Time>,
}

impl Event {
    /// Whether the kernel would count as if one of its modifiers were not there.
    pub fn has_ignored_modifier(&self, follows_threads: bool) -> bool {
        let is_ignored = |part: &Part| {
            let lacks_user = part.attr.exclude_user() == 1;
            let lacks_kernel = part.attr.exclude_kernel() == 1;
            let ignores_mode = match self.time {
                Some(Time::User) => lacks_user,
                Some(Time::System) => lacks_kernel,
                Some(Time::Wall) => lacks_user || lacks_kernel,
                None if is_clock(&part.attr) => lacks_user || lacks_kernel,
                // It then comes from rusage, or is refused.
                None => lacks_kernel && is_kernel_only(&part.attr),
            };
            // A thread is never idle, and on a whole CPU idle time is counted all the same.
            let ignores_idle = part.attr.exclude_idle() == 1 && !follows_threads;
            ignores_mode || ignores_idle || part.ignores_guests_only()
        };
        self.parts.iter().any(is_ignored)
    }
}

impl Part {
    /// Only a hardware PMU can tell a guest from its host.
    pub fn ignores_guests_only(&self) -> bool {
        self.hardware.is_none() && self.attr.exclude_host() == 1
    }

    /// Whether an open that failed so shows only that this kind of core lacks the event.
    pub fn is_absent_from_its_cores(&self, error: &Error) -> bool {
        let is_cache_event = self.attr.type_ == abi::PERF_TYPE_HW_CACHE;
        matches!(self.coverage, Coverage::Cores(_))
            && (error.errno.0 == libc::ENOENT || (error.errno.0 == libc::EINVAL && is_cache_event))
    }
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
