//! The clock offset.

use std::ffi::c_int;

use super::arguments::output;
use super::error::{catch_errors, silence_panics, status};
use crate::clock_offset;

/// `clock` minus the kernel's perf clock in nanoseconds, or INT64_MIN on failure. `clock` is
/// CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_BOOTTIME, CLOCK_REALTIME or CLOCK_TAI.
#[unsafe(no_mangle)]
pub extern "C" fn perfcore_clock_offset(clock: c_int) -> i64 {
    silence_panics();
    catch_errors(|| clock_offset(clock.try_into()?)).map_or(i64::MIN, |offset| offset.nanoseconds)
}

/// The same, with a bound that the true offset lies within when the call returns.
///
/// # Safety
///
/// `offset_ns` must be NULL or writable. `bound_ns` must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_clock_offset_bounded(
    clock: c_int,
    offset_ns: *mut i64,
    bound_ns: *mut u64,
) -> c_int {
    silence_panics();
    status(|| {
        // SAFETY: the caller passes a writable pointer or NULL.
        let write_offset = unsafe { output(offset_ns, "offset_ns") }?;
        // SAFETY: the same.
        let write_bound = unsafe { output(bound_ns, "bound_ns") }?;
        let offset = clock_offset(clock.try_into()?)?;
        write_offset(offset.nanoseconds);
        write_bound(offset.bound_ns);
        Ok(())
    })
}
