//! What this process can measure, found out by trying.

use crate::count::counters::plan::Subject;
use crate::count::counters::value::Value;
use crate::count::counters::{CounterSet, LatencyOptions};
use crate::count::flags::ValueFlags;
use crate::diagnose::map_failed;
use crate::diagnose::report::{self, Trial};
use crate::error::{Context, Error, Remedy, Result, Wording};
use crate::event;
use crate::sys::os::mapping::page_size;
use crate::sys::os::{stack, thread};
use crate::sys::perf::event::{self as sys_event, Link, Target};
use crate::sys::perf::libpfm;
use crate::sys::perf::ring::Ring;
use crate::sys::proc::cpus::CpuSet;
use crate::sys::proc::sysfs::SYS;

/// What this process may measure here, why not more, and what to change.
///
/// ```
/// print!("{}", perfcore::diagnose()?);
/// # Ok::<(), perfcore::Error>(())
/// ```
pub fn diagnose() -> Result<String> {
    diagnose_in(Remedy::in_plain_words)
}

/// The names of this machine's events.
pub fn list_events() -> Result<Vec<String>> {
    event::list()
}

pub(crate) fn diagnose_in(wording: Wording) -> Result<String> {
    stack::on_large_stack(|| report::text(try_everything(), wording)).context("map a stack")
}

/// Says how it would be counted.
fn count(name: &str, subject: &Subject) -> Result<String> {
    let mut counters = CounterSet::open(&event::parse(name)?, subject, LatencyOptions::default())?;
    counters.start()?;
    let mut values = [Value::default()];
    let _ = counters.read(&mut values);
    let flags: ValueFlags = counters.columns().map(|column| column.flags).collect();
    let mut text = "yes".to_owned();
    if flags.contains(ValueFlags::FROM_RUSAGE) {
        text += ", from rusage";
    }
    if flags.contains(ValueFlags::USER_ONLY) {
        text += ", in user mode only";
    }
    if counters.read_directly(&mut values).is_some() {
        text += ", read without a system call";
    }
    Ok(text)
}

fn sample() -> Result<String> {
    let attr = sys_event::dummy_attr();
    let fd = sys_event::open(&attr, Target::CALLER, Link::Alone)
        .map_err(|errno| event::open_failed("any perf event", &attr, Target::CALLER, errno))?;
    Ring::map(fd.perf_fd(), page_size()).map_err(map_failed)?;
    Ok("yes".into())
}

fn count_energy(cpus: &Subject) -> Result<String> {
    count("power/energy-pkg/", cpus).map_err(|error| match error.errno() {
        libc::ENOENT => {
            Error::new(libc::ENOENT, "the kernel offers no RAPL counters on this machine")
        }
        _ => error,
    })
}

fn load_vendor_names() -> Result<String> {
    let message = "libpfm.so.4 cannot be loaded. Install libpfm4, and link libc dynamically";
    libpfm::is_available().then(|| "yes".into()).ok_or(Error::new(libc::ENOENT, message))
}

fn try_everything() -> Vec<Trial> {
    let caller = Subject::Thread(thread::id());
    let cpus = Subject::Cpus(SYS.cpus("online").unwrap_or_else(|_| CpuSet::from([0])));
    let trial = |subject: &'static str, outcome: Result<String>| Trial { subject, outcome };
    vec![
        trial("Page faults", count("minor-faults", &caller)),
        trial("Context switches", count("context-switches", &caller)),
        trial("CPU time", count("task-clock", &caller)),
        trial("Sampling", sample()),
        trial("Kernel mode", count("minor-faults:k", &caller).map(|_| "yes".into())),
        trial("Hardware counters", count("cycles", &caller)),
        trial("Whole CPUs", count("cpu-clock", &cpus)),
        trial("Tracepoints", count("sched:sched_switch", &caller)),
        trial("Energy", count_energy(&cpus)),
        trial("Vendor event names", load_vendor_names()),
    ]
}
