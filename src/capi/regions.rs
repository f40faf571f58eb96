//! Regions.

use std::ffi::{CStr, c_char, c_int};
use std::hint::black_box;
use std::ptr;

use super::arguments::{close_box, output, reference, text, write_sized, write_text};
use super::error::{count, keeping_last_error, quick_status, silence_panics, status};
use crate::api::Rehearsal;
use crate::api::regions::{RegionCall, RegionCalls};
use crate::{Error, RegionFormat, RegionStats, Regions, Result};

pub const PERFCORE_FORMAT_TABLE: u32 = 0;
pub const PERFCORE_FORMAT_CSV: u32 = 1;
pub const PERFCORE_FORMAT_JSON: u32 = 2;
pub const PERFCORE_FORMAT_PROMETHEUS: u32 = 3;

/// Totals for named blocks of code. Any number of threads may use it at once.
pub struct perfcore_regions(Regions);

/// One event in one region, over all threads.
#[repr(C)]
pub struct perfcore_region_stats {
    /// Set this before the call.
    pub size: usize,
    pub calls: u64,
    pub total: f64,
    pub mean: f64,
    pub min: f64,
    pub max: f64,
    /// PERFCORE_VALUE_*.
    pub flags: u32,
    pub reserved: u32,
}

/// Names one call of a region. Its fields are the library's.
#[repr(C)]
pub struct perfcore_region_scope {
    pub region: u64,
    pub call: u64,
}

/// # Safety
///
/// `name` must be NULL or a terminated string.
#[inline(always)]
unsafe fn name_bytes<'a>(name: *const c_char) -> Result<&'a [u8]> {
    // SAFETY: the caller passes a string or NULL.
    unsafe { reference(name, "name").map(|_| CStr::from_ptr(name).to_bytes()) }
}

static CALLS: RegionCalls =
    RegionCalls { rehearsal: Rehearsal::run_by(keeping_last_error), enter_and_leave };

fn enter_and_leave(regions: &Regions, name: &CStr) {
    const { assert!(size_of::<perfcore_regions>() == size_of::<Regions>()) };
    let regions: *mut perfcore_regions = ptr::from_ref(regions).cast_mut().cast();
    // Through opaque pointers, or the compiler would rehearse inlined copies.
    let enter: unsafe extern "C" fn(_, _) -> _ = black_box(perfcore_region_enter);
    let leave: unsafe extern "C" fn(_) -> _ = black_box(perfcore_region_leave);
    let enter_scope: unsafe extern "C" fn(_, _, _) -> _ = black_box(perfcore_region_enter_scope);
    let leave_scope: unsafe extern "C" fn(_, _) -> _ = black_box(perfcore_region_leave_scope);
    let mut scope = perfcore_region_scope { region: 0, call: 0 };
    // SAFETY: the handle is open and is only read, and the name is terminated.
    unsafe {
        enter(regions, name.as_ptr());
        leave(regions);
        enter_scope(regions, name.as_ptr(), &raw mut scope);
        leave_scope(regions, &raw const scope);
    }
}

/// `events` is written as for `perf stat -e`. Each thread opens them at its first region.
///
/// # Safety
///
/// `events` must be NULL or a terminated string. `out` must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_regions_open(
    events: *const c_char,
    out: *mut *mut perfcore_regions,
) -> c_int {
    silence_panics();
    // SAFETY: the caller passes valid pointers or NULL.
    status(|| unsafe {
        let write = output(out, "out")?;
        let regions = Regions::open_for(&CALLS, text(events, "events")?)?;
        write(Box::into_raw(Box::new(perfcore_regions(regions))));
        Ok(())
    })
}

/// Begins a region on this thread. Regions nest, and an outer one includes those inside it.
///
/// # Safety
///
/// `regions` must be NULL or an open handle. `name` must be NULL or a terminated string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_region_enter(
    regions: *mut perfcore_regions,
    name: *const c_char,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL.
    quick_status(|| unsafe {
        reference(regions, "regions")?.0.begin_call(name_bytes(name)?).map(drop)
    })
}

/// Ends this thread's innermost region.
///
/// # Safety
///
/// `regions` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_region_leave(regions: *mut perfcore_regions) -> c_int {
    // SAFETY: the caller passes an open handle or NULL.
    quick_status(|| unsafe { reference(regions, "regions") }?.0.end_call(None))
}

/// As perfcore_region_enter, for a region that might not end in order, as on a fiber.
///
/// # Safety
///
/// `regions` must be NULL or an open handle. `name` must be NULL or a terminated string. `scope`
/// must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_region_enter_scope(
    regions: *mut perfcore_regions,
    name: *const c_char,
    scope: *mut perfcore_region_scope,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL.
    quick_status(|| unsafe {
        let write = output(scope, "scope")?;
        let call = reference(regions, "regions")?.0.begin_call(name_bytes(name)?)?;
        write(perfcore_region_scope { region: call.row, call: call.number });
        Ok(())
    })
}

/// Ends that call. Unless it is this thread's innermost, this fails with -EINVAL: the call is left
/// out, and its region gets PERFCORE_VALUE_OUT_OF_ORDER.
///
/// # Safety
///
/// `regions` must be NULL or an open handle. `scope` must be NULL or readable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_region_leave_scope(
    regions: *mut perfcore_regions,
    scope: *const perfcore_region_scope,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL.
    quick_status(|| unsafe {
        let scope = reference(scope, "scope")?;
        reference(regions, "regions")?
            .0
            .end_call(Some(RegionCall { row: scope.region, number: scope.call }))
    })
}

/// The totals of the event at `index` in one region. -ENOENT if no call of it has ended in order.
///
/// # Safety
///
/// `regions` must be NULL or an open handle. `name` must be NULL or a terminated string. `stats`
/// must be NULL, or writable and as large as it states.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_regions_get(
    regions: *mut perfcore_regions,
    name: *const c_char,
    index: usize,
    stats: *mut perfcore_region_stats,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL.
    status(|| unsafe {
        let name = name_bytes(name)?;
        let regions = &reference(regions, "regions")?.0;
        let mut all = regions.stats_by_bytes(name)?;
        regions.check_index(index)?;
        let RegionStats { calls, total, mean, min, max, flags } =
            all.nth(index).ok_or_else(Error::bug)?;
        let flags = flags.bits();
        let value =
            perfcore_region_stats { size: 0, calls, total, mean, min, max, flags, reserved: 0 };
        write_sized(stats, "stats", value)
    })
}

/// The value of the event at `index` that a share `q` of the region's calls, from 0 to 1, does not exceed. It is
/// right within 2%. For the wall time, have duration_time among the events.
///
/// # Safety
///
/// `regions` must be NULL or an open handle. `name` must be NULL or a terminated string. `value` must be NULL or
/// writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_regions_quantile(
    regions: *mut perfcore_regions,
    name: *const c_char,
    index: usize,
    q: f64,
    value: *mut f64,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL.
    status(|| unsafe {
        let write = output(value, "value")?;
        write(reference(regions, "regions")?.0.quantile_by_bytes(name_bytes(name)?, index, q)?);
        Ok(())
    })
}

/// Forgets the calls that have ended. One that is open will count, whole, when it ends.
///
/// # Safety
///
/// `regions` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_regions_reset(regions: *mut perfcore_regions) -> c_int {
    // SAFETY: the caller passes an open handle or NULL.
    status(|| unsafe { reference(regions, "regions") }?.0.reset())
}

/// Adds a figure to the reports, such as "instructions / cycles", or replaces the one of that name. A formula has
/// numbers, the four operators and brackets, and the totals of the events, of duration_time and of calls.
///
/// # Safety
///
/// `regions` must be NULL or an open handle. `name` and `formula` must be NULL or terminated strings.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_regions_add_metric(
    regions: *mut perfcore_regions,
    name: *const c_char,
    formula: *const c_char,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL.
    status(|| unsafe {
        reference(regions, "regions")?.0.add_metric(text(name, "name")?, text(formula, "formula")?)
    })
}

/// Every region so far, in one of PERFCORE_FORMAT_*. Like snprintf.
///
/// # Safety
///
/// `regions` must be NULL or an open handle. `text` must be NULL or have room for `capacity` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_regions_report(
    regions: *mut perfcore_regions,
    format: u32,
    text: *mut c_char,
    capacity: usize,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL.
    count(|| unsafe {
        let regions = &reference(regions, "regions")?.0;
        let format = match format {
            PERFCORE_FORMAT_TABLE => RegionFormat::Table,
            PERFCORE_FORMAT_CSV => RegionFormat::Csv,
            PERFCORE_FORMAT_JSON => RegionFormat::Json,
            PERFCORE_FORMAT_PROMETHEUS => RegionFormat::Prometheus,
            _ => return Err(Error::invalid("format is not one of PERFCORE_FORMAT_*")),
        };
        write_text(text, capacity, &regions.report(format)?)
    })
}

/// Releases every thread's events. No thread may be in a call on it.
///
/// # Safety
///
/// `regions` must be NULL or an open handle, and must not be used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_regions_close(regions: *mut perfcore_regions) {
    // SAFETY: the caller gives up an open handle, or passes NULL.
    unsafe { close_box(regions) }
}
