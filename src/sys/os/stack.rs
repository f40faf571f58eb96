//! A stack of our own, for work that needs more than the caller's thread or fiber may have.

use std::ops::Range;

use corosensei::stack::valgrind::ValgrindStackRegistration;
use corosensei::stack::{Stack, StackPointer};

use super::mapping::{Mmap, page_size};
use super::signals::with_signals_blocked;
use super::thread::pthread_result;
use crate::sys::SysResult;
use crate::sys::cancellation::Uncancellable;

/// Compressing takes some 300 KB, and demangling recurses.
const STACK_BYTES: usize = 2 << 20;

struct OwnStack {
    _registration: ValgrindStackRegistration,
    mapping: Mmap,
}

// SAFETY: the range is mapped for as long as this lives, and starts with a guard page.
unsafe impl Stack for OwnStack {
    fn base(&self) -> StackPointer {
        self.limit().saturating_add(self.mapping.len)
    }

    fn limit(&self) -> StackPointer {
        StackPointer::new(self.mapping.base.expose_provenance()).expect("no mapping is at zero")
    }
}

/// Signals wait meanwhile. A handler that scans its thread's stack, as a garbage collector's does,
/// would run off this one.
pub fn on_large_stack<T>(work: impl FnOnce() -> T) -> SysResult<T> {
    let mapping = Mmap::unlocked(page_size() + STACK_BYTES)?;
    mapping.forbid_first_page()?;
    let registration = ValgrindStackRegistration::new(mapping.base, mapping.len);
    let stack = OwnStack { _registration: registration, mapping };
    Ok(with_signals_blocked(|| corosensei::on_stack(stack, work)))
}

/// The addresses that the calling thread's own stack may take, without its guard.
pub fn of_this_thread() -> SysResult<Range<u64>> {
    let _held_off = Uncancellable::begin();
    let mut lowest = std::ptr::null_mut();
    let mut bytes = 0;
    // SAFETY: the attributes are initialised by the first call, and the outputs are writable.
    unsafe {
        let mut attributes = std::mem::zeroed();
        pthread_result(libc::pthread_getattr_np(libc::pthread_self(), &mut attributes))?;
        libc::pthread_attr_getstack(&attributes, &mut lowest, &mut bytes);
        libc::pthread_attr_destroy(&mut attributes);
    }
    Ok(lowest.addr() as u64..(lowest.addr() + bytes) as u64)
}

/// A return address without the signature that arm64's pointer authentication puts in its upper bits.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
pub fn without_signature(mut address: u64) -> u64 {
    // SAFETY: `xpaclri` changes only that register. A CPU without the feature does nothing.
    unsafe { std::arch::asm!("hint #7", inout("x30") address, options(nomem, nostack, pure)) };
    address
}

/// Only arm64 signs return addresses.
#[cfg(not(target_arch = "aarch64"))]
#[inline(always)]
pub fn without_signature(address: u64) -> u64 {
    address
}
