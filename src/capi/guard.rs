//! The guard.

use std::ffi::{c_char, c_int};
use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::time::Duration;

use super::arguments::{
    self, array_mut, close_box, flag_if, known_flags, nonzero, output, reference, task_id,
    write_sized, write_text,
};
use super::error::{
    count, in_terms_of_c, keeping_last_error, quick_status, silence_panics, status,
};
use super::session::types::chain_flags;
use crate::api::Rehearsal;
use crate::api::guard::{Allowed, BlockId, GuardCalls, LARGEST_CAPACITY, Outcome, Unknown};
use crate::{Error, Guard, GuardOptions, Result};

/// Record each fault's call chain, up to 32 deep.
pub const PERFCORE_GUARD_CALLCHAINS: u32 = 1;
/// Also time each block, and watch for blocking, preemption and system calls.
pub const PERFCORE_GUARD_REALTIME: u32 = 2;

/// It records where each fault happened.
pub const PERFCORE_GUARD_HAS_LOCATIONS: u32 = 1;
/// It includes the faults that the kernel takes for the thread, as in a read() into fresh memory.
pub const PERFCORE_GUARD_SEES_KERNEL: u32 = 2;
/// Entering and leaving make no system call, unless its ring has filled up or its thread has
/// itself mapped memory.
pub const PERFCORE_GUARD_NO_SYSCALLS: u32 = 4;
/// It is a real-time guard that knows for how long a block was off the CPU, and not only how often.
pub const PERFCORE_GUARD_TIMES_SWITCHES: u32 = 8;
/// It also knows where a block waited.
pub const PERFCORE_GUARD_HAS_BLOCKING_STACKS: u32 = 16;
/// It counts and names a block's system calls.
pub const PERFCORE_GUARD_SEES_SYSCALLS: u32 = 32;

/// Watches blocks of one thread for page faults. That thread enters and leaves; any thread may make
/// the other calls meanwhile.
pub struct perfcore_guard(Guard);

#[repr(C)]
pub struct perfcore_guard_opts {
    pub size: usize,
    /// The thread to guard, so that another can do the opening; 0 is the caller.
    pub tid: i32,
    /// PERFCORE_GUARD_CALLCHAINS and PERFCORE_GUARD_REALTIME.
    pub flags: u32,
    /// How many faults can wait to be taken or reported. Default 4096, at most 2^20.
    pub capacity: usize,
    /// How long a block may take, with PERFCORE_GUARD_REALTIME; 0 is any time.
    pub deadline_ns: u64,
}

/// One block. What is unknown is UINT64_MAX, as all but the faults are without PERFCORE_GUARD_REALTIME.
#[repr(C)]
pub struct perfcore_block {
    /// Set this before the call.
    pub size: usize,
    pub faults: u64,
    /// How often the thread gave up its CPU to wait.
    pub blocked: u64,
    /// How often it lost its CPU though it could have run on.
    pub preempted: u64,
    pub syscalls: u64,
    pub wall_ns: u64,
    /// Until it ran again.
    pub blocked_ns: u64,
    pub preempted_ns: u64,
    pub missed_deadline: u32,
    pub reserved: u32,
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
    other_calls: |guard| {
        let leave: unsafe extern "C" fn(_) -> _ = black_box(perfcore_guard_leave_clean);
        let leave_within: unsafe extern "C" fn(_, _, _, _) -> _ =
            black_box(perfcore_guard_leave_within);
        let leave_block: unsafe extern "C" fn(_, _) -> _ = black_box(perfcore_guard_leave_block);
        let mut size_alone = size_of::<usize>();
        // SAFETY: the handle is open, and the block is as large as it states.
        unsafe {
            leave(as_handle(guard));
            leave_within(as_handle(guard), 0, 0, 0);
            perfcore_guard_enter(as_handle(guard));
            leave_within(as_handle(guard), 0, u64::MAX, 0);
            perfcore_guard_enter(as_handle(guard));
            leave_block(as_handle(guard), (&raw mut size_alone).cast());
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
        known_flags(
            opts.flags,
            PERFCORE_GUARD_CALLCHAINS | PERFCORE_GUARD_REALTIME,
            "opts->flags",
        )?;
        let options = GuardOptions {
            tid: task_id(opts.tid, "opts->tid")?,
            callchains: opts.flags & PERFCORE_GUARD_CALLCHAINS != 0,
            realtime: opts.flags & PERFCORE_GUARD_REALTIME != 0,
            deadline: nonzero(opts.deadline_ns).map(Duration::from_nanos),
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
    unsafe { perfcore_guard_leave_within(guard, 0, 0, 0) }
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

/// As perfcore_guard_leave_clean, for a scope or with 0 the innermost block, and with a budget of faults. With PERFCORE_GUARD_REALTIME in `flags`
/// it also fails, with -EWOULDBLOCK, if the block blocked, made a system call that the guard can see, or missed the
/// deadline.
///
/// # Safety
///
/// `guard` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_guard_leave_within(
    guard: *mut perfcore_guard,
    scope: u64,
    most_faults: u64,
    flags: u32,
) -> c_int {
    #[inline(never)]
    extern "C" fn slowly(
        guard: Option<&perfcore_guard>,
        scope: u64,
        most_faults: u64,
        flags: u32,
    ) -> c_int {
        if flags & !PERFCORE_GUARD_REALTIME != 0 {
            let _ = outcome_at_leave(guard, nonzero(scope).map(BlockId));
            return status(|| known_flags(flags, PERFCORE_GUARD_REALTIME, "flags"));
        }
        leave_if(
            guard,
            nonzero(scope).map(BlockId),
            Allowed { faults: most_faults, must_be_realtime: flags != 0 },
        )
    }
    // SAFETY: the caller passes an open handle or NULL.
    let guard = unsafe { guard.as_ref() };
    let is_clean =
        flags == 0 && guard.is_some_and(|guard| guard.0.leave_quickly(nonzero(scope).map(BlockId)));
    if is_clean { 0 } else { slowly(guard, scope, most_faults, flags) }
}

/// As perfcore_guard_leave, with all that is known of the block. -EINVAL if even its faults are unknown.
///
/// # Safety
///
/// `guard` must be NULL or an open handle. `block` must be NULL, or writable and as large as it states.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_guard_leave_block(
    guard: *mut perfcore_guard,
    block: *mut perfcore_block,
) -> c_int {
    // SAFETY: the caller passes an open handle or NULL.
    let guard = unsafe { guard.as_ref() };
    let outcome = outcome_at_leave(guard, None);
    let Ok(costs) = outcome else {
        return if block.is_null() && guard.is_some() {
            status(|| Err(arguments::is_null("block")))
        } else {
            fail(guard, outcome, Allowed::default())
        };
    };
    let value = perfcore_block {
        size: 0,
        faults: costs.faults,
        blocked: costs.blocked,
        preempted: costs.preempted,
        syscalls: costs.syscalls,
        wall_ns: costs.wall_ns,
        blocked_ns: costs.blocked_ns,
        preempted_ns: costs.preempted_ns,
        missed_deadline: guard.is_some_and(|guard| guard.0.misses_deadline(costs)).into(),
        reserved: 0,
    };
    // SAFETY: the caller passes a struct that is as large as it states, or NULL.
    quick_status(|| unsafe { write_sized(block, "block", value) })
}

// Each of the next two tries the quick way inline. The rest is a call that cannot unwind, so that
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
        outcome_at_leave(guard, id).map_or(u64::MAX, |costs| costs.faults)
    }
    if guard.is_some_and(|guard| guard.0.leave_quickly(id)) { 0 } else { slowly(guard, id) }
}

#[inline(always)]
fn leave_if(guard: Option<&perfcore_guard>, id: Option<BlockId>, allowed: Allowed) -> c_int {
    let outcome = outcome_at_leave(guard, id);
    if guard.is_some_and(|guard| guard.0.passes(outcome, allowed)) {
        0
    } else {
        fail(guard, outcome, allowed)
    }
}

#[inline(always)]
fn outcome_at_leave(guard: Option<&perfcore_guard>, id: Option<BlockId>) -> Outcome {
    catching(guard, |guard| guard.leave_slowly(id)).unwrap_or(Err(Unknown::NotEnteredOrUnreadable))
}

#[cold]
#[inline(never)]
fn fail(guard: Option<&perfcore_guard>, outcome: Outcome, allowed: Allowed) -> c_int {
    let explain = |guard: &Guard| {
        guard.explain(outcome, allowed, in_terms_of_c, |error| status(|| Err(error())))
    };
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

/// Which of PERFCORE_GUARD_HAS_LOCATIONS and the five flags after it hold for it.
///
/// # Safety
///
/// `guard` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_guard_capabilities(guard: *mut perfcore_guard) -> c_int {
    count(|| {
        // SAFETY: the caller passes an open handle or NULL.
        let can = unsafe { opened(guard) }?.capabilities();
        let flags = flag_if(can.has_locations, PERFCORE_GUARD_HAS_LOCATIONS)
            | flag_if(can.sees_kernel, PERFCORE_GUARD_SEES_KERNEL)
            | flag_if(can.makes_no_syscalls, PERFCORE_GUARD_NO_SYSCALLS)
            | flag_if(can.times_switches, PERFCORE_GUARD_TIMES_SWITCHES)
            | flag_if(can.has_blocking_stacks, PERFCORE_GUARD_HAS_BLOCKING_STACKS)
            | flag_if(can.sees_syscalls, PERFCORE_GUARD_SEES_SYSCALLS);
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
