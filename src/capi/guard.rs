//! The guard.

use std::ffi::{c_char, c_int};
use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use super::arguments::{
    self, array_mut, close_box, flag_if, known_flags, nonzero, output, reference, task_id,
    write_text,
};
use super::error::{count, in_terms_of_c, keeping_last_error, silence_panics, status};
use super::session::types::chain_flags;
use crate::api::Rehearsal;
use crate::api::guard::{BlockFaults, BlockId, GuardCalls, LARGEST_CAPACITY, Unknown};
use crate::{Error, Guard, GuardOptions, Result};

/// Record each fault's call chain, up to 32 deep.
pub const PERFCORE_GUARD_CALLCHAINS: u32 = 1;

/// It records where each fault happened.
pub const PERFCORE_GUARD_HAS_LOCATIONS: u32 = 1;
/// It includes the faults that the kernel takes for the thread, as in a read() into fresh memory.
pub const PERFCORE_GUARD_SEES_KERNEL: u32 = 2;
/// Entering and leaving make no system call, unless its ring has filled up or its thread has
/// itself mapped memory.
pub const PERFCORE_GUARD_NO_SYSCALLS: u32 = 4;

/// Watches blocks of one thread for page faults. That thread enters and leaves; any thread may make
/// the other calls meanwhile.
pub struct perfcore_guard(Guard);

#[repr(C)]
pub struct perfcore_guard_opts {
    pub size: usize,
    /// The thread to guard, so that another can do the opening; 0 is the caller.
    pub tid: i32,
    /// PERFCORE_GUARD_CALLCHAINS.
    pub flags: u32,
    /// How many faults can wait to be taken or reported. Default 4096, at most 2^20.
    pub capacity: usize,
}

#[repr(C)]
pub struct perfcore_fault {
    /// CLOCK_MONOTONIC.
    pub time_ns: u64,
    /// In user mode. For a fault in the kernel, that of the system call.
    pub ip: u64,
    pub addr: u64,
    /// Which outermost enter and leave, counted from 0.
    pub block: u64,
    pub major: u32,
    pub in_kernel: u32,
}

#[repr(C)]
pub struct perfcore_fault_details {
    /// UINT64_MAX if it is unknown.
    pub duration_ns: u64,
    /// Such as "first-touch", as in a report. The string is never freed.
    pub cause: *const c_char,
    /// PERFCORE_CHAIN_*
    pub callchain_flags: u32,
    pub reserved: u32,
}

/// # Safety
///
/// `guard` must be NULL or an open handle.
unsafe fn opened<'a>(guard: *mut perfcore_guard) -> Result<&'a Guard> {
    // SAFETY: the caller passes an open handle or NULL.
    unsafe { reference(guard, "guard").map(|guard| &guard.0) }
}

/// `None` for NULL, and after a panic.
#[inline(always)]
fn catching<T>(guard: Option<&perfcore_guard>, work: impl FnOnce(&Guard) -> T) -> Option<T> {
    let guard = &guard?.0;
    catch_unwind(AssertUnwindSafe(|| work(guard))).ok()
}

fn as_handle(guard: *const Guard) -> *mut perfcore_guard {
    const { assert!(size_of::<perfcore_guard>() == size_of::<Guard>()) };
    guard.cast_mut().cast()
}

// The calls go through opaque pointers, or the compiler would rehearse inlined copies.
static CALLS: GuardCalls = GuardCalls {
    rehearsal: Rehearsal::run_by(keeping_last_error),
    in_block: [
        |guard, body| {
            let enter: unsafe extern "C" fn(_) = black_box(perfcore_guard_enter);
            let leave: unsafe extern "C" fn(_) -> _ = black_box(perfcore_guard_leave);
            // SAFETY: the handle is open.
            unsafe {
                enter(as_handle(guard));
                body();
                leave(as_handle(guard));
            }
        },
        |guard, body| {
            let enter: unsafe extern "C" fn(_) -> _ = black_box(perfcore_guard_enter_scope);
            let leave: unsafe extern "C" fn(_, _) -> _ = black_box(perfcore_guard_leave_scope);
            // SAFETY: the handle is open.
            unsafe {
                let scope = enter(as_handle(guard));
                body();
                leave(as_handle(guard), scope);
            }
        },
    ],
    assert_unentered: |guard| {
        let leave: unsafe extern "C" fn(_) -> _ = black_box(perfcore_guard_leave_clean);
        let leave_scope: unsafe extern "C" fn(_, _) -> _ =
            black_box(perfcore_guard_leave_scope_clean);
        // SAFETY: the handle is open.
        unsafe {
            leave(as_handle(guard));
            leave_scope(as_handle(guard), 0);
        }
    },
};

/// # Safety
///
/// `opts` must be NULL or as large as it states. `out` must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_guard_open(
    opts: *const perfcore_guard_opts,
    out: *mut *mut perfcore_guard,
) -> c_int {
    silence_panics();
    // SAFETY: the caller passes valid pointers or NULL.
    status(|| unsafe {
        let write = output(out, "out")?;
        let opts = arguments::options(opts, "opts")?;
        known_flags(opts.flags, PERFCORE_GUARD_CALLCHAINS, "opts->flags")?;
        let options = GuardOptions {
            tid: task_id(opts.tid, "opts->tid")?,
            callchains: opts.flags != 0,
            capacity: nonzero(opts.capacity).unwrap_or(GuardOptions::default().capacity),
        };
        write(as_handle(Box::into_raw(Guard::open_for(&CALLS, &options)?)));
        Ok(())
    })
}

/// Begins a block. Takes no lock and allocates nothing. Blocks nest up to 32 deep, and a signal
/// handler may have blocks of its own.
///
/// # Safety
///
/// `guard` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_guard_enter(guard: *mut perfcore_guard) {
    // SAFETY: the caller passes an open handle or NULL.
    enter(unsafe { guard.as_ref() });
}

/// The faults since the matching enter, or UINT64_MAX if that is unknown, as it is on any other
/// thread than the guard's.
///
/// # Safety
///
/// `guard` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_guard_leave(guard: *mut perfcore_guard) -> u64 {
    // SAFETY: the caller passes an open handle or NULL.
    leave(unsafe { guard.as_ref() }, None)
}

/// Leaves, and fails with -EFAULT if the block faulted, or with -EINVAL if that is unknown.
/// perfcore_last_error() then says where or why, which is not safe in a signal handler.
///
/// # Safety
///
/// `guard` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_guard_leave_clean(guard: *mut perfcore_guard) -> c_int {
    // SAFETY: the caller passes an open handle or NULL.
    leave_clean(unsafe { guard.as_ref() }, None)
}

/// As perfcore_guard_enter, for a block that might not end in order, as on a fiber. Returns a number
/// for one of the next two calls.
///
/// # Safety
///
/// `guard` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_guard_enter_scope(guard: *mut perfcore_guard) -> u64 {
    // SAFETY: the caller passes an open handle or NULL.
    enter(unsafe { guard.as_ref() }).0
}

/// As perfcore_guard_leave. If a later block is still open, it ends this one, as unknown.
///
/// # Safety
///
/// `guard` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_guard_leave_scope(guard: *mut perfcore_guard, scope: u64) -> u64 {
    // SAFETY: the caller passes an open handle or NULL.
    leave(unsafe { guard.as_ref() }, Some(BlockId(scope)))
}

/// The same for perfcore_guard_leave_clean.
///
/// # Safety
///
/// `guard` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_guard_leave_scope_clean(
    guard: *mut perfcore_guard,
    scope: u64,
) -> c_int {
    // SAFETY: the caller passes an open handle or NULL.
    leave_clean(unsafe { guard.as_ref() }, Some(BlockId(scope)))
}

// Each of the next three tries the quick way inline. The rest is a call that cannot unwind, so that
// the quick way needs no stack frame.

#[inline(always)]
fn enter(guard: Option<&perfcore_guard>) -> BlockId {
    #[inline(never)]
    extern "C" fn slowly(guard: Option<&perfcore_guard>) -> u64 {
        catching(guard, Guard::enter_slowly).unwrap_or_default().0
    }
    guard.and_then(|guard| guard.0.enter_quickly()).unwrap_or_else(|| BlockId(slowly(guard)))
}

#[inline(always)]
fn leave(guard: Option<&perfcore_guard>, id: Option<BlockId>) -> u64 {
    #[inline(never)]
    #[allow(improper_ctypes_definitions)]
    extern "C" fn slowly(guard: Option<&perfcore_guard>, id: Option<BlockId>) -> u64 {
        faults_at_leave(guard, id).unwrap_or(u64::MAX)
    }
    if guard.is_some_and(|guard| guard.0.leave_quickly(id)) { 0 } else { slowly(guard, id) }
}

#[inline(always)]
fn leave_clean(guard: Option<&perfcore_guard>, id: Option<BlockId>) -> c_int {
    #[inline(never)]
    #[allow(improper_ctypes_definitions)]
    extern "C" fn slowly(guard: Option<&perfcore_guard>, id: Option<BlockId>) -> c_int {
        match faults_at_leave(guard, id) {
            Ok(0) => 0,
            faults => fail(guard, faults),
        }
    }
    if guard.is_some_and(|guard| guard.0.leave_quickly(id)) { 0 } else { slowly(guard, id) }
}

fn faults_at_leave(guard: Option<&perfcore_guard>, id: Option<BlockId>) -> BlockFaults {
    catching(guard, |guard| guard.leave_slowly(id)).unwrap_or(Err(Unknown::NotEnteredOrUnreadable))
}

#[cold]
#[inline(never)]
fn fail(guard: Option<&perfcore_guard>, faults: BlockFaults) -> c_int {
    let explain =
        |guard: &Guard| guard.explain(faults, in_terms_of_c, |error| status(|| Err(error())));
    let otherwise = || if guard.is_some() { Error::bug() } else { arguments::is_null("guard") };
    catching(guard, explain).unwrap_or_else(|| status(|| Err(otherwise())))
}

/// Takes the guarded faults not yet taken, earliest first. Returns how many were written.
///
/// # Safety
///
/// `guard` must be NULL or an open handle. `faults` must be NULL or have room for `capacity`
/// values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_guard_faults(
    guard: *mut perfcore_guard,
    faults: *mut perfcore_fault,
    capacity: usize,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL.
    unsafe { perfcore_guard_faults_with_callchains(guard, faults, capacity, ptr::null_mut(), 0) }
}

/// The same, and fills `depth` addresses of `callchains` for each: innermost first, then zeros.
///
/// # Safety
///
/// `guard` must be NULL or an open handle. `faults` must be NULL or have room for `capacity`
/// values. `callchains` must be NULL or have room for `capacity` times `depth` addresses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_guard_faults_with_callchains(
    guard: *mut perfcore_guard,
    faults: *mut perfcore_fault,
    capacity: usize,
    callchains: *mut u64,
    depth: usize,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL.
    unsafe {
        perfcore_guard_faults_with_details(
            guard,
            faults,
            capacity,
            callchains,
            depth,
            ptr::null_mut(),
        )
    }
}

/// The same, and fills `details` for each, unless it is NULL.
///
/// # Safety
///
/// `guard` must be NULL or an open handle. `faults` and `details` must be NULL or have room for `capacity`
/// values. `callchains` must be NULL or have room for `capacity` times `depth` addresses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_guard_faults_with_details(
    guard: *mut perfcore_guard,
    faults: *mut perfcore_fault,
    capacity: usize,
    callchains: *mut u64,
    depth: usize,
    details: *mut perfcore_fault_details,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL, with that much room.
    count(|| unsafe {
        let guard = opened(guard)?;
        let capacity = capacity.min(2 * LARGEST_CAPACITY);
        let out = array_mut(faults, capacity, "faults")?;
        let chains = array_mut(callchains, capacity.saturating_mul(depth), "callchains")?;
        let details = array_mut(details, if details.is_null() { 0 } else { capacity }, "details")?;
        let mut taken = 0;
        for mut fault in guard.take_at_most(capacity)? {
            out[taken].write(perfcore_fault {
                time_ns: fault.time_ns,
                ip: fault.ip,
                addr: fault.addr,
                block: fault.block,
                major: fault.is_major.into(),
                in_kernel: fault.in_kernel.into(),
            });
            fault.callchain_gaps.is_cut |= fault.callchain.len() > depth;
            if let Some(place) = details.get_mut(taken) {
                place.write(perfcore_fault_details {
                    duration_ns: fault
                        .duration
                        .map_or(u64::MAX, |duration| duration.as_nanos() as u64),
                    cause: fault.cause.c_name().as_ptr(),
                    callchain_flags: chain_flags(fault.callchain_gaps),
                    reserved: 0,
                });
            }
            let addresses = fault.callchain.into_iter().chain(std::iter::repeat(0));
            for (place, address) in chains[taken * depth..][..depth].iter_mut().zip(addresses) {
                place.write(address);
            }
            taken += 1;
        }
        Ok(taken)
    })
}

/// All guarded faults since the open, by function, source line and what was touched. Like snprintf.
///
/// # Safety
///
/// `guard` must be NULL or an open handle. `text` must be NULL or have room for `capacity` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_guard_report(
    guard: *mut perfcore_guard,
    text: *mut c_char,
    capacity: usize,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL.
    count(|| unsafe { write_text(text, capacity, &opened(guard)?.report_in(in_terms_of_c)?) })
}

/// Which of PERFCORE_GUARD_HAS_LOCATIONS, _SEES_KERNEL and _NO_SYSCALLS hold for it.
///
/// # Safety
///
/// `guard` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_guard_capabilities(guard: *mut perfcore_guard) -> c_int {
    count(|| {
        // SAFETY: the caller passes an open handle or NULL.
        let can = unsafe { opened(guard) }?.capabilities();
        let flags =
            flag_if(can.has_locations, PERFCORE_GUARD_HAS_LOCATIONS | PERFCORE_GUARD_NO_SYSCALLS)
                | flag_if(can.sees_kernel, PERFCORE_GUARD_SEES_KERNEL);
        Ok(flags as usize)
    })
}

/// # Safety
///
/// `guard` must be NULL or an open handle, and must not be used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_guard_close(guard: *mut perfcore_guard) {
    // SAFETY: the caller gives up an open handle, or passes NULL.
    unsafe { close_box(guard) }
}
