//! What this process can measure, found out by trying, and what to change for the rest.

use std::fmt::Write;

use crate::count::counters::plan::Scope;
use crate::count::counters::value::Value;
use crate::count::counters::{Counters, LatencyOptions};
use crate::count::flags::ValueFlags;
use crate::error::{Context, Error, Result};
use crate::sys::Errno;
use crate::sys::os::mapping::page_size;
use crate::sys::os::{process, stack, thread};
use crate::sys::perf::event::{self as sys_event, Link, Target};
use crate::sys::perf::libpfm;
use crate::sys::perf::ring::Ring;
use crate::sys::proc::cpus::CpuSet;
use crate::sys::proc::procfs::PROC;
use crate::sys::proc::sysfs::SYS;
use crate::{diagnose, event};

/// Says how it would be counted.
fn count(name: &str, scope: &Scope) -> Result<String> {
    let mut counters = Counters::open(&event::parse(name)?, scope, LatencyOptions::default())?;
    counters.start()?;
    let mut values = [Value::default()];
    let _ = counters.read(&mut values);
    let flags = counters.columns().fold(ValueFlags::empty(), |flags, column| flags | column.flags);
    let remarks = [
        (flags.contains(ValueFlags::FROM_RUSAGE), ", from rusage"),
        (flags.contains(ValueFlags::USER_ONLY), ", in user mode only"),
        (counters.read_directly(&mut values).is_some(), ", read without a system call"),
    ];
    Ok(remarks
        .iter()
        .filter(|(applies, _)| *applies)
        .fold("yes".to_owned(), |text, (_, remark)| text + remark))
}

fn sample() -> Result<String> {
    let attr = sys_event::dummy_attr();
    let fd = sys_event::open(&attr, Target::CALLER, Link::Alone)
        .map_err(|errno| event::open_failed("any perf event", &attr, Target::CALLER, errno))?;
    Ring::map(fd.perf_fd(), page_size()).map_err(diagnose::map_failed)?;
    Ok("yes".into())
}

fn descriptors() -> Result<String> {
    let full = |errno: Errno| diagnose::open_failed("a descriptor", errno, 0);
    let limit = process::descriptor_limit().map_err(full)?;
    let open = PROC.descriptors().map_err(full)?.len() - 1;
    Ok(format!(
        "{open} open. RLIMIT_NOFILE is {} (hard limit {}); a session takes threads x CPUs x events",
        limit.soft, limit.hard
    ))
}

fn locked_memory() -> String {
    match diagnose::RingAllowance::find().map(diagnose::RingAllowance::total_bytes) {
        Some(bytes) => format!(
            "{} KiB for all rings, from kernel.perf_event_mlock_kb and RLIMIT_MEMLOCK. CAP_IPC_LOCK lifts the limit",
            bytes / 1024
        ),
        None => "no limit on rings".into(),
    }
}

pub fn text() -> Result<String> {
    stack::on_large_stack(try_everything).context("map a stack")
}

fn try_everything() -> String {
    let caller = Scope::Thread(thread::id());
    let cpus = Scope::Cpus(SYS.cpus("online").unwrap_or_else(|_| CpuSet::from([0])));
    let no_rapl = |error: Error| {
        if error.errno.0 == libc::ENOENT {
            Error::new(libc::ENOENT, "the kernel offers no RAPL counters on this machine")
        } else {
            error
        }
    };
    let no_libpfm = Error::new(
        libc::ENOENT,
        "libpfm.so.4 cannot be loaded. Install libpfm4, and link libc dynamically",
    );
    let findings = [
        ("Page faults", count("minor-faults", &caller)),
        ("Context switches", count("context-switches", &caller)),
        ("CPU time", count("task-clock", &caller)),
        ("Sampling", sample()),
        ("Kernel mode", count("minor-faults:k", &caller).map(|_| "yes".into())),
        ("Hardware counters", count("cycles", &caller)),
        ("Whole CPUs", count("cpu-clock", &cpus)),
        ("Tracepoints", count("sched:sched_switch", &caller)),
        ("Energy", count("power/energy-pkg/", &cpus).map_err(no_rapl)),
        ("Vendor event names", libpfm::is_available().then(|| "yes".into()).ok_or(no_libpfm)),
        ("Descriptors", descriptors()),
        ("Locked memory", Ok(locked_memory())),
    ];
    let level = PROC
        .kernel_setting("perf_event_paranoid")
        .map_or("not readable".into(), |level| level.to_string());
    let mut text =
        format!("perfcore {}; kernel.perf_event_paranoid is {level}\n", env!("CARGO_PKG_VERSION"));
    for (subject, finding) in findings {
        let _ = writeln!(
            text,
            "{:20}{}",
            format!("{subject}:"),
            finding.unwrap_or_else(|error| format!("no: {}", error.message))
        );
    }
    text
}
