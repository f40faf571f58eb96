//! The sanitizer that the host may have been built with.
//!
//! This library is not instrumented. ThreadSanitizer still sees its calls of `memcpy` and `free`,
//! but not its locks, and so would report races that are not there.

use std::arch::global_asm;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;

type Annotate = unsafe extern "C" fn(file: *const c_char, line: c_int);
type Synchronise = unsafe extern "C" fn(address: *const c_void);

/// Each is `None` unless a sanitizer's runtime defines it.
#[repr(C)]
struct Runtime {
    allocated_size: Option<unsafe extern "C" fn()>,
    acquire: Option<Synchronise>,
    release: Option<Synchronise>,
    begin_ignoring: Option<Annotate>,
    end_ignoring: Option<Annotate>,
}

// Stable Rust has no weak symbols, and `dlsym` may call `malloc`.
global_asm!(
    ".pushsection .data.rel.ro.perfcore_sanitizer,\"aw\",%progbits",
    ".balign 8",
    ".globl perfcore_sanitizer",
    ".hidden perfcore_sanitizer",
    "perfcore_sanitizer:",
    ".irp name,__sanitizer_get_allocated_size,__tsan_acquire,__tsan_release,AnnotateIgnoreReadsBegin,AnnotateIgnoreReadsEnd",
    ".weak \\name",
    ".quad \\name",
    ".endr",
    ".popsection",
);

// SAFETY: it is defined above with this layout, and never changes.
unsafe extern "C" {
    #[link_name = "perfcore_sanitizer"]
    safe static RUNTIME: Runtime;
}

/// Whether a sanitizer has replaced `malloc`.
#[inline(always)]
pub fn has_allocator() -> bool {
    RUNTIME.allocated_size.is_some()
}

/// Tells ThreadSanitizer that this thread has taken a lock.
#[inline(always)]
pub fn note_locked<T>(lock: &T) {
    if let Some(acquire) = RUNTIME.acquire {
        // SAFETY: the address is only a name for the lock.
        unsafe { acquire(ptr::from_ref(lock).cast()) }
    }
}

/// Tells ThreadSanitizer that this thread is about to release a lock.
#[inline(always)]
pub fn note_unlocking<T>(lock: &T) {
    if let Some(release) = RUNTIME.release {
        // SAFETY: as in `note_locked`.
        unsafe { release(ptr::from_ref(lock).cast()) }
    }
}

/// Runs `work` between two annotations, also if it panics.
#[inline(always)]
fn annotated<T>(before: Option<Annotate>, after: Option<Annotate>, work: impl FnOnce() -> T) -> T {
    struct OnDrop(Option<Annotate>);
    impl Drop for OnDrop {
        #[inline(always)]
        fn drop(&mut self) {
            if let Some(annotate) = self.0 {
                // SAFETY: the file's name is terminated.
                unsafe { annotate(c"perfcore".as_ptr(), 0) }
            }
        }
    }
    drop(OnDrop(before));
    let _after = OnDrop(after);
    work()
}

/// Runs the library's own work, whose memory accesses ThreadSanitizer then ignores.
#[inline(always)]
pub fn unchecked<T>(work: impl FnOnce() -> T) -> T {
    annotated(RUNTIME.begin_ignoring, RUNTIME.end_ignoring, work)
}

/// From inside `unchecked`, runs a callback of the host's, whose races are still reported.
#[inline(always)]
pub fn checked<T>(callback: impl FnOnce() -> T) -> T {
    annotated(RUNTIME.end_ignoring, RUNTIME.begin_ignoring, callback)
}
