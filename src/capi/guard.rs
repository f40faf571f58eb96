use std::ffi::{c_char, c_int};
use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::arguments::{
    self, array_mut, close_box, flags_from, known_flags, nonzero, output, reference, task_id,
    write_text,
};
use super::error::{count, silence_panics, status};
use crate::error::{Context, Error, Result};
use crate::guard::{self, BlockId, Blocks, Log, Options, Unknown};
use crate::report;
use crate::sys::os::mapping::ScratchPage;
use crate::sys::os::stack::on_large_stack;
use crate::sys::os::thread;

/// Record each fault's call chain, up to 32 deep. That needs frame pointers.
pub const PERFCORE_GUARD_CALLCHAINS: u32 = 1;

/// It records where each fault happened.
pub const PERFCORE_GUARD_HAS_LOCATIONS: u32 = 1;
/// It includes the faults that the kernel takes for the thread, as in a read() into fresh memory.
pub const PERFCORE_GUARD_SEES_KERNEL: u32 = 2;
/// Entering and leaving make no system call, unless its ring has filled up or its thread has
/// itself mapped memory.
pub const PERFCORE_GUARD_NO_SYSCALLS: u32 = 4;

const DEFAULT_CAPACITY: usize = 4096;
const LARGEST_CAPACITY: usize = 1 << 20;
/// Leaves room in the last error for the line and for what was touched.
const LONGEST_PLACE_IN_ERROR: usize = 300;

/// Watches blocks of one thread for page faults. That thread enters and leaves; any thread may make
/// the other calls meanwhile.
pub struct perfcore_guard {
    blocks: Blocks,
    log: Log,
}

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

/// # Safety
///
/// `guard` must be NULL or an open handle.
#[inline(always)]
unsafe fn with_blocks<T>(guard: *mut perfcore_guard, work: impl FnOnce(&Blocks) -> T) -> Option<T> {
    // SAFETY: the caller passes an open handle or NULL.
    let blocks = &unsafe { guard.as_ref() }?.blocks;
    catch_unwind(AssertUnwindSafe(|| work(blocks))).ok()
}

/// # Safety
///
/// `guard` must be NULL or an open handle.
unsafe fn log<'a>(guard: *mut perfcore_guard) -> Result<&'a Log> {
    // SAFETY: the caller passes an open handle or NULL.
    unsafe { reference(guard, "guard").map(|guard| &guard.log) }
}

fn open(options: Options) -> Result<Box<perfcore_guard>> {
    let open =
        || guard::open(options).map(|(blocks, log)| Box::new(perfcore_guard { blocks, log }));
    on_large_stack(open).context("map a stack")?
}

/// Runs the calls once, so that none of them faults on its own code inside a block.
///
/// # Safety
///
/// The handle must be open, and no other thread may have it.
unsafe fn rehearse(guard: *mut perfcore_guard) {
    let enter: unsafe extern "C" fn(_) = black_box(perfcore_guard_enter);
    let leave: unsafe extern "C" fn(_) -> _ = black_box(perfcore_guard_leave);
    let leave_clean: unsafe extern "C" fn(_) -> _ = black_box(perfcore_guard_leave_clean);
    let enter_scope: unsafe extern "C" fn(_) -> _ = black_box(perfcore_guard_enter_scope);
    let leave_scope: unsafe extern "C" fn(_, _) -> _ = black_box(perfcore_guard_leave_scope);
    let leave_scope_clean: unsafe extern "C" fn(_, _) -> _ =
        black_box(perfcore_guard_leave_scope_clean);
    thread::touch_stack::<1024>();
    // SAFETY: the handle is open, and no other thread has it yet.
    unsafe {
        enter(guard);
        ScratchPage::new().iter().for_each(ScratchPage::touch);
        leave_scope(guard, enter_scope(guard));
        let untouched = ScratchPage::new();
        leave(guard);
        drop(untouched);
        (*guard).blocks.rehearse_interruption();
        super::error::keeping_last_error(|| {
            leave_clean(guard);
            leave_scope_clean(guard, 0);
        });
        (*guard).blocks.begin_on((*guard).log.options.tid);
    }
}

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
        if opts.capacity > LARGEST_CAPACITY {
            return Err(Error::invalid(format!(
                "opts->capacity may be at most {LARGEST_CAPACITY}"
            )));
        }
        let tid = task_id(opts.tid, thread::id, "opts->tid")?;
        let capacity = nonzero(opts.capacity).unwrap_or(DEFAULT_CAPACITY);
        let guard = Box::into_raw(open(Options { tid, callchains: opts.flags != 0, capacity })?);
        rehearse(guard);
        write(guard);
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
    unsafe { enter(guard) };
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
    unsafe { leave(guard, None) }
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
    unsafe { leave_clean(guard, None) }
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
    unsafe { enter(guard) }.0
}

/// As perfcore_guard_leave. If a later block is still open, it ends this one, as unknown.
///
/// # Safety
///
/// `guard` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_guard_leave_scope(guard: *mut perfcore_guard, scope: u64) -> u64 {
    // SAFETY: the caller passes an open handle or NULL.
    unsafe { leave(guard, Some(BlockId(scope))) }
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
    unsafe { leave_clean(guard, Some(BlockId(scope))) }
}

type Faults = std::result::Result<u64, Unknown>;

// Each of the next three tries the quick way inline. The rest is a call that cannot unwind, so that
// the quick way needs no stack frame.

/// # Safety
///
/// `guard` must be NULL or an open handle.
#[inline(always)]
unsafe fn enter(guard: *mut perfcore_guard) -> BlockId {
    /// # Safety
    ///
    /// `guard` must be NULL or an open handle.
    #[inline(never)]
    unsafe extern "C" fn slowly(guard: *mut perfcore_guard) -> u64 {
        // SAFETY: as below.
        unsafe { with_blocks(guard, Blocks::enter) }.unwrap_or_default().0
    }
    // SAFETY: the caller passes an open handle or NULL.
    unsafe {
        let quickly = guard.as_ref().and_then(|guard| guard.blocks.enter_quickly());
        quickly.unwrap_or_else(|| BlockId(slowly(guard)))
    }
}

/// # Safety
///
/// `guard` must be NULL or an open handle.
#[inline(always)]
unsafe fn leave(guard: *mut perfcore_guard, scope: Option<BlockId>) -> u64 {
    /// # Safety
    ///
    /// `guard` must be NULL or an open handle.
    #[inline(never)]
    #[allow(improper_ctypes_definitions)]
    unsafe extern "C" fn slowly(guard: *mut perfcore_guard, scope: Option<BlockId>) -> u64 {
        // SAFETY: as below.
        unsafe { faults_at_leave(guard, scope) }.unwrap_or(u64::MAX)
    }
    // SAFETY: the caller passes an open handle or NULL.
    unsafe { if left_quickly(guard, scope) { 0 } else { slowly(guard, scope) } }
}

/// # Safety
///
/// `guard` must be NULL or an open handle.
#[inline(always)]
unsafe fn leave_clean(guard: *mut perfcore_guard, scope: Option<BlockId>) -> c_int {
    /// # Safety
    ///
    /// `guard` must be NULL or an open handle.
    #[inline(never)]
    #[allow(improper_ctypes_definitions)]
    unsafe extern "C" fn slowly(guard: *mut perfcore_guard, scope: Option<BlockId>) -> c_int {
        // SAFETY: as below.
        unsafe {
            match faults_at_leave(guard, scope) {
                Ok(0) => 0,
                faults => fail(guard, faults),
            }
        }
    }
    // SAFETY: the caller passes an open handle or NULL.
    unsafe { if left_quickly(guard, scope) { 0 } else { slowly(guard, scope) } }
}

/// # Safety
///
/// `guard` must be NULL or an open handle.
#[inline(always)]
unsafe fn left_quickly(guard: *mut perfcore_guard, scope: Option<BlockId>) -> bool {
    // SAFETY: the caller passes an open handle or NULL.
    unsafe { guard.as_ref() }.and_then(|guard| guard.blocks.leave_quickly(scope)).is_some()
}

/// # Safety
///
/// `guard` must be NULL or an open handle.
unsafe fn faults_at_leave(guard: *mut perfcore_guard, scope: Option<BlockId>) -> Faults {
    // SAFETY: the caller passes an open handle or NULL.
    unsafe { with_blocks(guard, |blocks| blocks.leave(scope)) }
        .unwrap_or(Err(Unknown::NotEnteredOrUnreadable))
}

/// # Safety
///
/// `guard` must be NULL or an open handle.
#[cold]
#[inline(never)]
unsafe fn fail(guard: *mut perfcore_guard, faults: Faults) -> c_int {
    // SAFETY: the caller passes an open handle or NULL.
    unsafe {
        let fail = |block: Option<u64>| status(|| Err(explain(log(guard)?, block, faults)?));
        let apart = with_blocks(guard, |blocks| blocks.after_leave(|block| fail(Some(block))));
        apart.flatten().unwrap_or_else(|| fail(None))
    }
}

fn explain(log: &Log, block: Option<u64>, faults: Faults) -> Result<Error> {
    Error::unless_inherited(log.epoch)?;
    let faults = faults.map_err(|unknown| match unknown {
        Unknown::OtherThread => Error::invalid(format!(
            "this guard watches thread {}, so the faults of a block on thread {} are unknown. {}",
            log.options.tid,
            thread::id(),
            report::guard::OTHER_THREAD_REMEDY
        )),
        Unknown::OutOfOrder => Error::invalid("the block ended out of order, before one that began inside it. End each block before switching fibers"),
        Unknown::NotEnteredOrUnreadable => Error::invalid("no block was entered, or its faults could not be read"),
    })?;
    let Some(block) = block else {
        return Ok(Error::new(
            libc::EFAULT,
            "the block faulted, in a signal handler that had interrupted the guard",
        ));
    };
    let text = log.examine_block(block, faults, |findings, total| {
        report::guard::text(findings, total, log.capabilities().has_ring, LONGEST_PLACE_IN_ERROR)
    })?;
    Ok(Error::new(libc::EFAULT, text.trim_end().to_owned()))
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
    unsafe {
        perfcore_guard_faults_with_callchains(guard, faults, capacity, std::ptr::null_mut(), 0)
    }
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
    // SAFETY: the caller passes valid pointers or NULL, with that much room.
    count(|| unsafe {
        let log = log(guard)?;
        let capacity = capacity.min(2 * LARGEST_CAPACITY);
        let out = array_mut(faults, capacity, "faults")?;
        let chains = array_mut(callchains, capacity.saturating_mul(depth), "callchains")?;
        let taken = log.take(capacity)?;
        for (index, record) in taken.iter().enumerate() {
            let guard::RecordBody::Fault { fault, callchain } = &record.body else { continue };
            let major = log.is_major(fault).into();
            let in_kernel = fault.in_kernel().into();
            out[index].write(perfcore_fault {
                time_ns: fault.time,
                ip: fault.ip,
                addr: fault.addr,
                block: record.label.block,
                major,
                in_kernel,
            });
            let addresses = callchain.iter().copied().chain(std::iter::repeat(0));
            chains[index * depth..][..depth]
                .iter_mut()
                .zip(addresses)
                .for_each(|(out, address)| _ = out.write(address));
        }
        Ok(taken.len())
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
    count(|| unsafe {
        let log = log(guard)?;
        write_text(
            text,
            capacity,
            &log.examine(|findings, total| {
                report::guard::text(findings, total, log.capabilities().has_ring, usize::MAX)
            })?,
        )
    })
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
        let can = unsafe { log(guard) }?.capabilities();
        Ok(flags_from([
            (can.has_ring, PERFCORE_GUARD_HAS_LOCATIONS | PERFCORE_GUARD_NO_SYSCALLS),
            (can.sees_kernel, PERFCORE_GUARD_SEES_KERNEL),
        ]) as usize)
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
