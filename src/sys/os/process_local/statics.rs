//! Wiped memory for values that last as long as the process. They share one mapping, as a mapping
//! for each would make a process's first call twice as slow.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::AtomicRef;
use crate::sys::SysResult;
use crate::sys::os::mapping::Mmap;

/// Each value starts a cache line, so that neighbours share none.
const LINE_BYTES: usize = 64;
const LINES: usize = 64;

#[repr(align(64))]
struct CacheLine {
    _bytes: UnsafeCell<MaybeUninit<[u8; LINE_BYTES]>>,
}

static MEMORY: AtomicRef<CacheLine> = AtomicRef::empty();
/// A forked child goes on from here, as its parent's `ProcessLocal`s still point into these lines.
static LINES_USED: AtomicUsize = AtomicUsize::new(0);

// SAFETY: each line is handed out once.
unsafe impl Sync for CacheLine {}

pub fn place<T>(value: T) -> SysResult<&'static T> {
    const { assert!(align_of::<T>() <= LINE_BYTES) };
    let needed = size_of::<T>().div_ceil(LINE_BYTES).max(1);
    let first = LINES_USED.fetch_add(needed, Relaxed);
    let memory = if first + needed <= LINES {
        MEMORY.get_or_map(LINES, || CacheLine { _bytes: MaybeUninit::zeroed().into() })?;
        MEMORY.0.load(Relaxed).wrapping_add(first).cast::<T>()
    } else {
        Mmap::wiped_on_fork(needed * LINE_BYTES)?.leak().cast::<T>()
    };
    // SAFETY: the memory is aligned, large enough, never unmapped, and handed to nobody else.
    unsafe {
        memory.write(value);
        Ok(&*memory)
    }
}
