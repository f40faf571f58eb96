//! Wiped memory for values that last as long as the process. They share one mapping, as a mapping
//! for each would make a process's first call twice as slow.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::AtomicRef;
use crate::sys::SysResult;
use crate::sys::os::mapping::Mapping;

/// A cache line, so that neighbours share none.
const SLOT_BYTES: usize = 64;
const SLOTS: usize = 64;

#[repr(align(64))]
struct Slot {
    _bytes: UnsafeCell<MaybeUninit<[u8; SLOT_BYTES]>>,
}

static SLOTS_MEMORY: AtomicRef<Slot> = AtomicRef::empty();
/// A forked child goes on from here, as its parent's `ProcessLocal`s still point into the slots.
static SLOTS_USED: AtomicUsize = AtomicUsize::new(0);

// SAFETY: each slot is handed out once.
unsafe impl Sync for Slot {}

pub fn place<T>(value: T) -> SysResult<&'static T> {
    const { assert!(align_of::<T>() <= SLOT_BYTES) };
    let needed = size_of::<T>().div_ceil(SLOT_BYTES).max(1);
    let first = SLOTS_USED.fetch_add(needed, Relaxed);
    let memory = if first + needed <= SLOTS {
        SLOTS_MEMORY.get_or_map(SLOTS, || Slot { _bytes: MaybeUninit::zeroed().into() })?;
        SLOTS_MEMORY.0.load(Relaxed).wrapping_add(first).cast::<T>()
    } else {
        Mapping::wiped_on_fork(needed * SLOT_BYTES)?.leak().cast::<T>()
    };
    // SAFETY: the memory is aligned, large enough, never unmapped, and handed to nobody else.
    unsafe {
        memory.write(value);
        Ok(&*memory)
    }
}
