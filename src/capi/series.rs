//! Series.

use std::ffi::{c_char, c_int};
use std::time::Duration;

use super::arguments::{array_mut, close_box, handle, output, text};
use super::counters::types::{self, perfcore_counters_opts, perfcore_value};
use super::error::{quick_count, silence_panics, status};
use crate::Series;

/// Counters that a kernel timer reads. Any thread may use it, one call at a time.
pub struct perfcore_series(Series);

/// Opens running. For a thread, the interval is of its CPU time; for CPUs, of real time.
///
/// # Safety
///
/// `events` must be NULL or a terminated string. `opts` must be NULL or as large as it states, with
/// terminated strings. `out` must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_series_open(
    events: *const c_char,
    interval_ns: u64,
    opts: *const perfcore_counters_opts,
    out: *mut *mut perfcore_series,
) -> c_int {
    silence_panics();
    // SAFETY: the caller passes valid pointers or NULL.
    status(|| unsafe {
        let write = output(out, "out")?;
        let scope = types::options(opts)?.scope;
        let series =
            Series::open(text(events, "events")?, Duration::from_nanos(interval_ns), &scope)?;
        write(Box::into_raw(Box::new(perfcore_series(series))));
        Ok(())
    })
}

/// The next tick: its CLOCK_MONOTONIC time and the totals since the open. Returns the number of
/// values, or 0 when `timeout_ms` passed without a tick. A negative timeout has no limit.
///
/// # Safety
///
/// `series` must be NULL or an open handle that no other call is using. `time_ns` must be NULL or
/// writable. `values` must be NULL or have room for `capacity` values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_series_next(
    series: *mut perfcore_series,
    timeout_ms: c_int,
    time_ns: *mut u64,
    values: *mut perfcore_value,
    capacity: usize,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL.
    quick_count(|| unsafe {
        let series = &mut handle(series, "series")?.0;
        let write = output(time_ns, "time_ns")?;
        let timeout = timeout_ms.try_into().ok().map(Duration::from_millis);
        let time = series.next_into(timeout, array_mut(values, capacity, "values")?)?;
        Ok(time.map(write).map_or(0, |()| series.events().len()))
    })
}

/// As perfcore_counters_describe.
///
/// # Safety
///
/// `series` must be NULL or an open handle that no other call is using. `name` must be NULL or
/// writable. `unit` must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_series_describe(
    series: *mut perfcore_series,
    index: usize,
    name: *mut *const c_char,
    unit: *mut *const c_char,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL.
    quick_count(|| unsafe {
        super::counters::describe(handle(series, "series")?.0.events(), index, name, unit)
    })
}

/// # Safety
///
/// `series` must be NULL or an open handle, and must not be used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_series_close(series: *mut perfcore_series) {
    // SAFETY: the caller gives up an open handle, or passes NULL.
    unsafe { close_box(series) }
}
