//! A session's specs and options, checked.

use std::time::Duration;

use super::types::*;
use crate::capi::arguments::{array, known_flags, nonzero, optional_text, task_id, text};
use crate::error::{Error, Result};
use crate::session::{Config, Rate, Spec};
use crate::sys::os::{process, thread};
use crate::sys::proc::procfs::PROC;
use crate::{attach, clock, event};

const MOST_SPECS: usize = 65_536;
const LARGEST_RING: usize = 1 << 30;

pub fn rate(frequency: u32, period: u64) -> Result<Rate> {
    match (frequency, period) {
        (0, 0) => Ok(Rate::Default),
        (hz, 0) => Ok(Rate::Frequency(hz)),
        (0, period) if period >> 63 == 0 => Ok(Rate::Period(period)),
        _ => Err(Error::invalid("give a frequency or a period below 2^63, but not both")),
    }
}

pub fn ring_bytes(bytes: usize) -> Result<Option<usize>> {
    if bytes > LARGEST_RING {
        Err(Error::invalid("opts->ring_bytes may be at most 1 GiB"))
    } else {
        Ok(nonzero(bytes))
    }
}

/// # Safety
///
/// Its `event` must be NULL or a terminated string.
unsafe fn spec(spec: &perfcore_event_spec, pid: i32) -> Result<Spec> {
    // SAFETY: the caller passes a string or NULL.
    let name = unsafe { text(spec.event, "a spec's event") }?;
    let events = event::parse(name)?;
    let rate = rate(spec.frequency, spec.period)?;
    known_flags((spec.reserved != 0).into(), 0, "a spec's reserved field")?;
    let first_thread = || if pid == process::id() { thread::id() } else { pid };
    let thread =
        (spec.tid != PERFCORE_ALL_THREADS).then(|| task_id(spec.tid, first_thread, "a spec's tid"));
    Ok(Spec { events, thread: thread.transpose()?, rate })
}

fn stamping_clock(opts: &perfcore_session_opts) -> Result<Option<i32>> {
    match (opts.flags & (PERFCORE_SESSION_PERF_CLOCK | PERFCORE_SESSION_REALTIME_CLOCK), opts.clock)
    {
        (0, 0) => Ok(Some(libc::CLOCK_MONOTONIC)),
        (0, clock) => clock::check(clock).map(Some),
        (PERFCORE_SESSION_PERF_CLOCK, 0) => Ok(None),
        (PERFCORE_SESSION_REALTIME_CLOCK, 0) => Ok(Some(libc::CLOCK_REALTIME)),
        _ => Err(Error::invalid("opts asks for more than one clock")),
    }
}

/// # Safety
///
/// `specs` must be NULL or point to `count` of them, with terminated strings.
pub unsafe fn config(
    specs: *const perfcore_event_spec,
    count: usize,
    opts: &perfcore_session_opts,
) -> Result<Config> {
    let has = |flag: u32| opts.flags & flag != 0;
    known_flags(opts.flags, 2 * PERFCORE_SESSION_WEIGHTS - 1, "opts->flags")?;
    known_flags(
        opts.fallbacks,
        PERFCORE_FALLBACK_RAISE_RLIMIT | PERFCORE_FALLBACK_NONE,
        "opts->fallbacks",
    )?;
    known_flags(opts.reserved, 0, "opts->reserved")?;
    if !(1..=MOST_SPECS).contains(&count) {
        return Err(Error::invalid(format!(
            "a session takes 1 to {MOST_SPECS} specs, not {count}"
        )));
    }
    if !(0.0..=1.0).contains(&opts.max_attached_fds_ratio) {
        return Err(Error::invalid("opts->max_attached_fds_ratio must be between 0 and 1"));
    }

    let pid = task_id(opts.pid, process::id, "opts->pid")?;
    let pid = PROC.process_of(pid).unwrap_or(pid);
    // SAFETY: by the caller's promise.
    let (specs, cpus) = unsafe {
        let specs = array(specs, count, "specs")?.iter().map(|given| spec(given, pid));
        (specs.collect::<Result<_>>()?, optional_text(opts.cpus, "opts->cpus")?)
    };

    let mut config = Config::new(specs, pid);
    config.cpus = cpus.map(|list| attach::choose_cpus(Some(list), "present")).transpose()?;
    config.clock = stamping_clock(opts)?;
    if has(PERFCORE_SESSION_CALLCHAINS) {
        config.layout = config.layout.with_callchain();
    }
    let mut parts =
        config.specs.iter().flat_map(|spec| &spec.events).flat_map(|event| &event.parts);
    if has(PERFCORE_SESSION_WEIGHTS)
        || parts.any(|part| part.most_precise || part.attr.precise_ip() > 0)
    {
        config.layout = config.layout.with_weights();
    }
    config.time_ordered = has(PERFCORE_SESSION_TIME_ORDERED);
    config.children = has(PERFCORE_SESSION_CHILDREN);
    config.ask_for_ring_bytes(ring_bytes(opts.ring_bytes)?);
    config.latency =
        nonzero(Duration::from_millis(opts.latency_ms.into())).unwrap_or(config.latency);
    config.max_rounds = nonzero(opts.max_attach_iterations).unwrap_or(config.max_rounds);
    config.budget.ratio = nonzero(opts.max_attached_fds_ratio).unwrap_or(config.budget.ratio);
    config.budget.may_borrow = opts.fallbacks & PERFCORE_FALLBACK_NONE == 0;
    Ok(config)
}
