pub mod types;

use std::ffi::{c_char, c_int};
use std::hint::black_box;

use self::types::{perfcore_counters_opts, perfcore_value};
use super::arguments::{array_mut, close_box, handle, output, text};
use super::error::{quick_count, quick_status, silence_panics, status};
use super::rehearsal::{self, Piece};
use crate::count::counters::Counters;
use crate::count::counters::value::{Column, Value};
use crate::error::{Error, Result};
use crate::event;
use crate::sys::os::mapping::ScratchPage;

/// A set of counters. Any thread may use it, one call at a time.
pub struct perfcore_counters(Counters);

/// # Safety
///
/// The handle must be open, and no other thread may have it.
unsafe fn rehearse(counters: *mut perfcore_counters, columns: usize) -> bool {
    let mut values: Vec<perfcore_value> = (0..columns).map(|_| Value::default().into()).collect();
    // Through pointers, or the compiler would rehearse inlined copies.
    let [start, stop]: [unsafe extern "C" fn(_) -> _; 2] =
        black_box([perfcore_counters_start, perfcore_counters_stop]);
    let read: unsafe extern "C" fn(_, _, _) -> _ = black_box(perfcore_counters_read);
    // SAFETY: the handle is open, and `values` has a place for each column.
    unsafe {
        let has_started = start(counters) == 0;
        ScratchPage::new().iter().for_each(ScratchPage::touch);
        read(counters, values.as_mut_ptr(), columns);
        read(counters, values.as_mut_ptr(), columns);
        stop(counters);
        read(counters, values.as_mut_ptr(), columns);
        (*counters).0.forget();
        has_started
    }
}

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
        let (scope, latency) = types::options(opts)?;
        let events = event::parse(text(events, "events")?)?;
        let counters =
            Box::into_raw(Box::new(perfcore_counters(Counters::open(&events, &scope, latency)?)));
        rehearsal::once(Piece::Counters((*counters).0.shape()), || {
            rehearse(counters, events.len())
        });
        write(counters);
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
        if let (Some(handle), false) = (counters.as_ref(), values.is_null())
            && let Some(count) =
                handle.0.read_directly(std::slice::from_raw_parts_mut(values, capacity))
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
        handle(counters, "counters")?.0.read(array_mut(values, capacity, "values")?)
    })
}

/// Writes whichever of `name` and `unit` is not NULL, and returns how many columns there are.
///
/// # Safety
///
/// `name` must be NULL or writable. `unit` must be NULL or writable.
pub(super) unsafe fn describe<'a>(
    mut columns: impl ExactSizeIterator<Item = &'a Column>,
    index: usize,
    name: *mut *const c_char,
    unit: *mut *const c_char,
) -> Result<usize> {
    let total = columns.len();
    let column = columns
        .nth(index)
        .ok_or_else(|| Error::new(libc::ERANGE, format!("there are only {total} events")))?;
    for (out, text) in
        [(name, &column.name), (unit, &column.unit)].into_iter().filter(|(out, _)| !out.is_null())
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
    quick_count(|| unsafe {
        describe(handle(counters, "counters")?.0.columns(), index, name, unit)
    })
}

/// # Safety
///
/// `counters` must be NULL or an open handle, and must not be used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_counters_close(counters: *mut perfcore_counters) {
    // SAFETY: the caller gives up an open handle, or passes NULL.
    unsafe { close_box(counters) }
}
