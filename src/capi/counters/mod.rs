//! Counters.

pub mod types;

use std::ffi::{c_char, c_int};
use std::hint::black_box;
use std::ptr;

use self::types::{perfcore_counters_opts, perfcore_value};
use super::arguments::{array_mut, close_box, handle, output, text};
use super::error::{keeping_last_error, quick_count, quick_status, silence_panics, status};
use crate::api::Rehearsal;
use crate::api::counters::CounterCalls;
use crate::{Counters, Error, EventLabel, Result};

/// A set of counters. Any thread may use it, one call at a time.
pub struct perfcore_counters(Counters);

fn as_handle(counters: &mut Counters) -> *mut perfcore_counters {
    const { assert!(size_of::<perfcore_counters>() == size_of::<Counters>()) };
    ptr::from_mut(counters).cast()
}

type PlainCall = unsafe extern "C" fn(*mut perfcore_counters) -> c_int;

// The calls go through opaque pointers, or the compiler would rehearse inlined copies.
static CALLS: CounterCalls = CounterCalls {
    rehearsal: Rehearsal::run_by(keeping_last_error),
    needs_buffer: false,
    // SAFETY: the handle is open.
    start: |counters| unsafe { black_box::<PlainCall>(perfcore_counters_start)(as_handle(counters)) } == 0,
    // SAFETY: the same.
    stop: |counters| _ = unsafe { black_box::<PlainCall>(perfcore_counters_stop)(as_handle(counters)) },
    read: |counters| {
        let count = counters.events().len();
        let mut values = Vec::with_capacity(count);
        let read: unsafe extern "C" fn(_, _, _) -> _ = black_box(perfcore_counters_read);
        // SAFETY: the handle is open, and `values` has room for each event.
        unsafe { read(as_handle(counters), values.as_mut_ptr(), count) };
    },
};

/// `events` is written as for `perf stat -e`. The counters open stopped.
///
/// # Safety
///
/// `events` must be NULL or a terminated string. `opts` must be NULL or as large as it states, with
/// terminated strings. `out` must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_counters_open(
    events: *const c_char,
    opts: *const perfcore_counters_opts,
    out: *mut *mut perfcore_counters,
) -> c_int {
    silence_panics();
    // SAFETY: the caller passes valid pointers or NULL.
    status(|| unsafe {
        let write = output(out, "out")?;
        let options = types::options(opts)?;
        let counters = Counters::open_for(&CALLS, text(events, "events")?, &options)?;
        write(Box::into_raw(Box::new(perfcore_counters(counters))));
        Ok(())
    })
}

/// Counts from zero, whether or not they were running.
///
/// # Safety
///
/// `counters` must be NULL or an open handle that no other call is using.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_counters_start(counters: *mut perfcore_counters) -> c_int {
    // SAFETY: the caller passes an open handle or NULL.
    quick_status(|| unsafe { handle(counters, "counters") }?.0.start())
}

/// # Safety
///
/// `counters` must be NULL or an open handle that no other call is using.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_counters_stop(counters: *mut perfcore_counters) -> c_int {
    // SAFETY: the caller passes an open handle or NULL.
    quick_status(|| unsafe { handle(counters, "counters") }?.0.stop())
}

/// Fills one value for each event, in the order written, and returns how many. They may be running
/// or stopped. Fails with -ERANGE if `capacity` is too small.
///
/// # Safety
///
/// `counters` must be NULL or an open handle that no other call is using. `values` must be NULL or
/// have room for `capacity` values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_counters_read(
    counters: *mut perfcore_counters,
    values: *mut perfcore_value,
    capacity: usize,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL.
    unsafe {
        if let Some(handle) = counters.as_ref()
            && !values.is_null()
            && let Ok(values) = array_mut(values, capacity, "values")
            && let Some(count) = handle.0.read_directly_into(values)
        {
            return count as c_int;
        }
        read_through_kernel(counters, values, capacity)
    }
}

/// # Safety
///
/// `counters` must be NULL or an open handle that no other call is using. `values` must be NULL or
/// have room for `capacity` values.
#[inline(never)]
unsafe extern "C" fn read_through_kernel(
    counters: *mut perfcore_counters,
    values: *mut perfcore_value,
    capacity: usize,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL.
    quick_count(|| unsafe {
        handle(counters, "counters")?.0.read_into(array_mut(values, capacity, "values")?)
    })
}

/// Writes whichever of `name` and `unit` is not NULL, and returns how many events there are.
///
/// # Safety
///
/// `name` must be NULL or writable. `unit` must be NULL or writable.
pub(super) unsafe fn describe<'a>(
    mut events: impl ExactSizeIterator<Item = EventLabel<'a>>,
    index: usize,
    name: *mut *const c_char,
    unit: *mut *const c_char,
) -> Result<usize> {
    let total = events.len();
    let event = events
        .nth(index)
        .ok_or_else(|| Error::new(libc::ERANGE, format!("there are only {total} events")))?;
    for (out, text) in
        [(name, &event.0.name), (unit, &event.0.unit)].into_iter().filter(|(out, _)| !out.is_null())
    {
        // SAFETY: the caller passes writable pointers or NULL.
        unsafe { out.write(text.as_ptr()) }
    }
    Ok(total)
}

/// Gives the name and the unit ("" for a plain count) of one event, and returns how many events
/// there are. Either pointer may be NULL. The strings last until the close.
///
/// # Safety
///
/// `counters` must be NULL or an open handle that no other call is using. `name` must be NULL or
/// writable. `unit` must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_counters_describe(
    counters: *mut perfcore_counters,
    index: usize,
    name: *mut *const c_char,
    unit: *mut *const c_char,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL.
    quick_count(|| unsafe { describe(handle(counters, "counters")?.0.events(), index, name, unit) })
}

/// # Safety
///
/// `counters` must be NULL or an open handle, and must not be used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_counters_close(counters: *mut perfcore_counters) {
    // SAFETY: the caller gives up an open handle, or passes NULL.
    unsafe { close_box(counters) }
}
