//! A stack of our own, for work that needs more than the caller's thread or fiber may have.

use corosensei::stack::valgrind::ValgrindStackRegistration;
use corosensei::stack::{Stack, StackPointer};

use super::mapping::{Mmap, page_size};
use super::signals::with_signals_blocked;
use crate::sys::SysResult;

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
