//! `measure_pagefault.h`.

mod context;

use std::arch::naked_asm;
use std::ffi::{c_int, c_uint};
use std::hint::black_box;
use std::mem::MaybeUninit;

use perf_event_open_sys::bindings::perf_event_attr;

use self::context::ContextFields;
use super::error::{catch_errors, keeping_last_error, report};
use crate::api::Rehearsal;
use crate::api::faults::{Call, FaultCalls, Kind, KindSet, Outcome, start_unrehearsed};
use crate::{Error, FaultSource, Faults};

/// The context has failed, or was never started.
pub const PERFCORE_SOURCE_NONE: c_int = 0;
/// Perf events: the faults that the thread took in user mode.
pub const PERFCORE_SOURCE_PERF_EVENTS: c_int = 1;
/// The rusage accounts, because perf events are denied. They also include the faults that the
/// kernel took or resolved for the thread, as in read() or MAP_POPULATE.
pub const PERFCORE_SOURCE_RUSAGE: c_int = 2;

/// Passed as a context, makes a call do nothing. See `PERFCORE_BIND_CALLS_` in the header.
const BIND_ONLY: usize = 8;
const HARD: u32 = page_fault_measure_flags::MEASURE_HARD_FAULTS as u32;
const SOFT: u32 = page_fault_measure_flags::MEASURE_SOFT_FAULTS as u32;

#[repr(C)]
pub enum page_fault_measure_flags {
    /// Faults that had to wait, usually for a disk.
    MEASURE_HARD_FAULTS = 0x1,
    /// Faults that were served from memory.
    MEASURE_SOFT_FAULTS = 0x2,
}

/// A measurement. It may be copied or moved, and read or ended from any thread.
#[repr(C)]
pub struct page_fault_ctx {
    /// This context's own counter while it runs; -1 when unused, failed or ended.
    pub soft_fd: c_int,
    /// The same for hard faults.
    pub hard_fd: c_int,
    /// 1 after any failure. errno and perfcore_last_error() say why.
    pub failed: c_int,
    pub flags: page_fault_measure_flags,
    /// Also holds the library's state: do not change it.
    pub soft_attr: perf_event_attr,
    pub hard_attr: perf_event_attr,
}

/// A kind that was not asked for reads 0, and so do both after a failure.
#[repr(C)]
pub struct page_fault_result {
    pub soft_fault_count: usize,
    pub hard_fault_count: usize,
}

impl From<Faults> for page_fault_result {
    #[inline(always)]
    fn from(Faults { soft, hard }: Faults) -> Self {
        Self { soft_fault_count: soft as usize, hard_fault_count: hard as usize }
    }
}

fn kinds_in(flags: u32) -> KindSet {
    KindSet::new(flags & SOFT != 0, flags & HARD != 0)
}

type ReadingCall = unsafe extern "C" fn(*mut page_fault_ctx) -> page_fault_result;

/// Through an opaque pointer, or the compiler would rehearse an inlined copy.
fn rehearse(call: ReadingCall, ctx: &mut MaybeUninit<page_fault_ctx>) {
    // SAFETY: it is a context that a start returned.
    unsafe { black_box(call)(ctx.as_mut_ptr()) };
}

static CALLS: FaultCalls<MaybeUninit<page_fault_ctx>> = FaultCalls {
    rehearsal: Rehearsal::run_by(keeping_last_error),
    start: |kinds| {
        let mut ctx = MaybeUninit::uninit();
        let flags = if kinds.contains(Kind::Hard) { SOFT | HARD } else { SOFT };
        // SAFETY: it is writable, and has attributes of this size.
        unsafe { start_rehearsed(ctx.as_mut_ptr(), flags, size_of::<perf_event_attr>()) };
        ctx
    },
    read: |ctx| rehearse(get_pagefault_counter, ctx),
    discard: |mut ctx| rehearse(end_pagefault_counter, &mut ctx),
    end: |mut ctx| {
        rehearse(end_pagefault_counter, &mut ctx);
        rehearse(get_pagefault_counter, &mut ctx);
        let source: unsafe extern "C" fn(_) -> _ = black_box(perfcore_pagefault_source);
        // SAFETY: it is a context that a start returned.
        unsafe { source(ctx.as_ptr()) != PERFCORE_SOURCE_NONE }
    },
};

// The caller's struct is not the size of ours, so Rust must never write the return value. These
// two pass on its hidden address as an ordinary first argument.

/// What an object compiled against the original header calls. Its attributes' size is unknown.
///
/// # Safety
///
/// The caller must pass room for a `page_fault_ctx` where the C ABI returns a struct.
#[unsafe(no_mangle)]
#[unsafe(naked)]
pub unsafe extern "C" fn start_pagefault_counter(
    flags: page_fault_measure_flags,
) -> page_fault_ctx {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("xor edx, edx", "jmp {}", sym start_into);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x2, xzr", "mov w1, w0", "mov x0, x8", "b {}", sym start_into);
}

/// What start_pagefault_counter() expands to. `attr_size` is sizeof(struct perf_event_attr).
///
/// # Safety
///
/// The caller must pass room for a `page_fault_ctx`, with attributes of the size that it states,
/// where the C ABI returns a struct.
#[unsafe(no_mangle)]
#[unsafe(naked)]
pub unsafe extern "C" fn perfcore_pagefault_start(
    flags: c_uint,
    attr_size: usize,
) -> page_fault_ctx {
    #[cfg(target_arch = "x86_64")]
    naked_asm!("jmp {}", sym start_into);
    #[cfg(target_arch = "aarch64")]
    naked_asm!("mov x2, x1", "mov w1, w0", "mov x0, x8", "b {}", sym start_into);
}

/// # Safety
///
/// As for `ContextFields::init`.
unsafe extern "C" fn start_into(
    out: *mut page_fault_ctx,
    flags: u32,
    attr_size: usize,
) -> *mut page_fault_ctx {
    if flags & (SOFT | HARD) != 0 {
        CALLS.prepare(kinds_in(flags));
    }
    // SAFETY: the caller's compiler provided `out` for the return value.
    unsafe { start_rehearsed(out, flags, attr_size) }
}

/// # Safety
///
/// As for `ContextFields::init`.
#[inline(never)]
unsafe extern "C" fn start_rehearsed(
    out: *mut page_fault_ctx,
    flags: u32,
    attr_size: usize,
) -> *mut page_fault_ctx {
    let kinds = kinds_in(flags);
    // SAFETY: `out` is a context with attributes of that size.
    let context = unsafe { ContextFields::init(out, attr_size, flags, kinds) };
    let no_kind =
        "the flags name no kind of fault. Pass MEASURE_SOFT_FAULTS, MEASURE_HARD_FAULTS or both";
    let start = || match flags & (SOFT | HARD) {
        0 => Err(Error::new(libc::EINVAL, no_kind)),
        _ => start_unrehearsed(kinds),
    };
    match catch_errors(start) {
        Ok(started) => context.set_running(&started),
        Err(errno) => context.set_failed(errno),
    }
    // Hidden from the optimiser, so that the caller can return it by a jump to here.
    black_box(out)
}

/// # Safety
///
/// `ctx` must be NULL or a context that a start returned.
#[inline(always)]
unsafe fn context<'a>(ctx: *const page_fault_ctx) -> Option<&'a ContextFields> {
    // SAFETY: any other address is a context, by the caller's promise.
    (ctx.addr() > BIND_ONLY).then(|| unsafe { &*ctx.cast::<ContextFields>() })
}

/// The faults since the start, or the final counts once it has ended. Allocates nothing, takes no
/// lock and is safe in a signal handler.
///
/// # Safety
///
/// `ctx` must be NULL or a context that a start returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn get_pagefault_counter(ctx: *mut page_fault_ctx) -> page_fault_result {
    // SAFETY: the caller passes a context or NULL.
    unsafe {
        match context(ctx).and_then(|context| context.running()?.quiet_counts()) {
            Some(counts) => counts.into(),
            None => read(ctx, Call::Get),
        }
    }
}

/// Stops counting, gives up the descriptors and returns the final counts. May be repeated.
///
/// # Safety
///
/// `ctx` must be NULL or a context that a start returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn end_pagefault_counter(ctx: *mut page_fault_ctx) -> page_fault_result {
    // SAFETY: the caller passes a context or NULL.
    unsafe { read(ctx, Call::End) }
}

// `extern "C"` cannot unwind, so callers jump here. A return just after a system call is slow.
/// # Safety
///
/// `ctx` must be NULL or a context that a start returned.
#[inline(never)]
unsafe extern "C" fn read(ctx: *mut page_fault_ctx, call: Call) -> page_fault_result {
    // SAFETY: the caller passes a context or NULL.
    let Some(context) = (unsafe { context(ctx) }) else {
        if ctx.is_null() {
            report(Error::new(libc::EINVAL, "the page-fault context is NULL"));
        }
        return Faults::default().into();
    };
    if let Some(measurement) = context.running() {
        match catch_errors(|| match measurement.read(call) {
            // Another thread ended it meanwhile, and left the result in the context.
            Err(_) if context.running() != Some(measurement) => Ok(None),
            outcome => outcome.map(Some),
        }) {
            Ok(Some(Outcome::Running(counts))) => return counts.into(),
            Ok(Some(Outcome::Ended(counts))) => context.set_ended(counts),
            // SAFETY: it is the same context.
            Ok(None) => return unsafe { read_again(ctx, call) },
            Err(errno) => {
                if measurement.is_inherited() {
                    context.close_descriptors();
                }
                context.set_failed(errno);
            }
        }
    }
    // After a failure its message stays, as the more useful one.
    context.outcome().inspect_err(|errno| errno.set()).unwrap_or_default().into()
}

/// Out of a loop in `read`, the compiler would hoist the look-up of thread-local data that catching a panic
/// needs. After a `dlopen` that allocates.
///
/// # Safety
///
/// As for `read`.
#[cold]
#[inline(never)]
unsafe extern "C" fn read_again(ctx: *mut page_fault_ctx, call: Call) -> page_fault_result {
    // SAFETY: by the caller's promise.
    unsafe { read(ctx, call) }
}

/// Where a running or ended context's counts come from: one of PERFCORE_SOURCE_*.
///
/// # Safety
///
/// `ctx` must be NULL or a context that a start returned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_pagefault_source(ctx: *const page_fault_ctx) -> c_int {
    // SAFETY: the caller passes a context or NULL.
    match unsafe { context(ctx) }.and_then(ContextFields::source) {
        Some(FaultSource::PerfEvents) => PERFCORE_SOURCE_PERF_EVENTS,
        Some(FaultSource::Rusage) => PERFCORE_SOURCE_RUSAGE,
        None => PERFCORE_SOURCE_NONE,
    }
}
