//! A session's specs and options, from C's form.

use std::time::Duration;

use super::types::*;
use crate::api::session::check_spec_count;
use crate::capi::arguments::{array, known_flags, nonzero, optional_text, rate, task_id, text};
use crate::{Clock, Error, EventSpec, Result, SessionOptions, Threads};

/// # Safety
///
/// Its `event` must be NULL or a terminated string.
unsafe fn spec(spec: &perfcore_event_spec) -> Result<EventSpec> {
    // SAFETY: the caller passes a string or NULL.
    let event = unsafe { text(spec.event, "a spec's event") }?.into();
    let rate = rate(spec.frequency, spec.period)?;
    known_flags((spec.reserved != 0).into(), 0, "a spec's reserved field")?;
    let threads = match spec.tid {
        PERFCORE_ALL_THREADS => Threads::All,
        tid => task_id(tid, "a spec's tid")?.map_or(Threads::Opener, Threads::One),
    };
    Ok(EventSpec { event, threads, rate })
}

/// # Safety
///
/// `specs` must be NULL or point to `count` of them, with terminated strings.
pub unsafe fn specs(specs: *const perfcore_event_spec, count: usize) -> Result<Vec<EventSpec>> {
    check_spec_count(count)?;
    // SAFETY: by the caller's promise.
    unsafe { array(specs, count, "specs")?.iter().map(|given| spec(given)).collect() }
}

fn stamping_clock(opts: &perfcore_session_opts) -> Result<Option<Clock>> {
    match (opts.flags & (PERFCORE_SESSION_PERF_CLOCK | PERFCORE_SESSION_REALTIME_CLOCK), opts.clock)
    {
        (0, 0) => Ok(Some(Clock::Monotonic)),
        (0, clock) => clock.try_into().map(Some),
        (PERFCORE_SESSION_PERF_CLOCK, 0) => Ok(None),
        (PERFCORE_SESSION_REALTIME_CLOCK, 0) => Ok(Some(Clock::Realtime)),
        _ => Err(Error::invalid("opts asks for more than one clock")),
    }
}

/// # Safety
///
/// `opts.cpus` must be NULL or a terminated string.
pub unsafe fn options(
    opts: &perfcore_session_opts,
    listener: &perfcore_listener,
) -> Result<SessionOptions> {
    let has = |flag: u32| opts.flags & flag != 0;
    known_flags(opts.flags, 2 * PERFCORE_SESSION_MEMORY_SOURCE - 1, "opts->flags")?;
    known_flags(
        opts.fallbacks,
        PERFCORE_FALLBACK_RAISE_RLIMIT | PERFCORE_FALLBACK_NONE,
        "opts->fallbacks",
    )?;
    known_flags(opts.reserved, 0, "opts->reserved")?;
    let defaults = SessionOptions::default();
    Ok(SessionOptions {
        pid: task_id(opts.pid, "opts->pid")?,
        children: has(PERFCORE_SESSION_CHILDREN),
        // SAFETY: by the caller's promise.
        cpus: unsafe { optional_text(opts.cpus, "opts->cpus") }?.map(String::from),
        clock: stamping_clock(opts)?,
        callchains: has(PERFCORE_SESSION_CALLCHAINS),
        frame_pointers: has(PERFCORE_SESSION_FRAME_POINTERS),
        latencies: has(PERFCORE_SESSION_WEIGHTS),
        registers: has(PERFCORE_SESSION_REGISTERS),
        page_sizes: has(PERFCORE_SESSION_PAGE_SIZES),
        group_values: has(PERFCORE_SESSION_GROUP_VALUES),
        branches: has(PERFCORE_SESSION_BRANCHES),
        memory_source: has(PERFCORE_SESSION_MEMORY_SOURCE),
        mappings: listener.on_mmap.is_some(),
        time_ordered: has(PERFCORE_SESSION_TIME_ORDERED),
        ring_bytes: nonzero(opts.ring_bytes),
        latency: nonzero(Duration::from_millis(opts.latency_ms.into())).unwrap_or(defaults.latency),
        max_attach_iterations: nonzero(opts.max_attach_iterations)
            .unwrap_or(defaults.max_attach_iterations),
        max_attached_fds_ratio: nonzero(opts.max_attached_fds_ratio)
            .unwrap_or(defaults.max_attached_fds_ratio),
        may_exceed_soft_limit: opts.fallbacks & PERFCORE_FALLBACK_NONE == 0,
    })
}
