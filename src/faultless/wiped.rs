//! A wiped slice. Small ones share mappings, as a mapping costs more than a perf event.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::{ptr, slice};

use bytemuck::Zeroable;

use super::pool::{Lent, Pool};
use crate::sys::SysResult;
use crate::sys::os::mapping::Mmap;
use crate::sys::os::process_local::ProcessLocal;

/// With the pool's own word, that makes 1 KiB.
const BLOCK_WORDS: usize = 127;

struct SmallBlock(UnsafeCell<[u64; BLOCK_WORDS]>);

// SAFETY: only the slice that it is lent to looks inside.
unsafe impl Sync for SmallBlock {}

impl Default for SmallBlock {
    fn default() -> Self {
        Self(UnsafeCell::new([0; BLOCK_WORDS]))
    }
}

static BLOCKS: ProcessLocal<Pool<SmallBlock>> = ProcessLocal::new();

enum Storage {
    Lent { pool: &'static Pool<SmallBlock>, block: Lent<SmallBlock> },
    Own(Mmap),
}

/// A boxed slice. A forked child finds zeros, so only a `Zeroable` can be put in it.
pub struct Wiped<T> {
    first: *mut T,
    count: usize,
    storage: Storage,
}

// SAFETY: it owns its values, as a box does.
unsafe impl<T: Send> Send for Wiped<T> {}
// SAFETY: the same.
unsafe impl<T: Sync> Sync for Wiped<T> {}

impl<T: Zeroable> Wiped<T> {
    /// The values start as zeros.
    pub fn new(count: usize) -> SysResult<Self> {
        const { assert!(!std::mem::needs_drop::<T>() && align_of::<T>() <= align_of::<SmallBlock>()) };
        let bytes = count.max(1) * size_of::<T>();
        let storage = if bytes <= size_of::<SmallBlock>() {
            let pool = BLOCKS.get_or_init(Pool::default)?;
            Storage::Lent { pool, block: pool.take()? }
        } else {
            Storage::Own(Mmap::wiped_on_fork(bytes)?)
        };
        let first: *mut T = match &storage {
            Storage::Lent { block, .. } => block.value.0.get().cast(),
            Storage::Own(mapping) => mapping.as_ptr().cast(),
        };
        for index in 0..count.max(1) {
            // SAFETY: the storage is aligned, and holds `count` values.
            unsafe { first.add(index).write(T::zeroed()) }
        }
        Ok(Self { first, count, storage })
    }
}

impl<T: Zeroable + Copy> Wiped<T> {
    /// Keeps the values.
    pub fn grow_to(&mut self, count: usize) -> SysResult<()> {
        if count > self.count {
            let mut larger = Self::new(count)?;
            larger[..self.count].copy_from_slice(self);
            *self = larger;
        }
        Ok(())
    }
}

/// For a slice of one. Its storage always has room for a value, so these need no check.
impl<T> Wiped<T> {
    #[inline(always)]
    pub fn only(&self) -> &T {
        // SAFETY: `new` initialises at least one.
        unsafe { &*self.first }
    }

    #[inline(always)]
    pub fn only_mut(&mut self) -> &mut T {
        // SAFETY: as in `only`.
        unsafe { &mut *self.first }
    }
}

impl<T> Deref for Wiped<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the storage holds `count` values.
        unsafe { slice::from_raw_parts(self.first, self.count) }
    }
}

impl<T> DerefMut for Wiped<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { slice::from_raw_parts_mut(self.first, self.count) }
    }
}

impl<T> Drop for Wiped<T> {
    fn drop(&mut self) {
        // A forked child has a pool of its own.
        if let Storage::Lent { pool, ref block } = self.storage
            && BLOCKS.get().is_some_and(|current| ptr::eq(current, pool))
        {
            pool.give_back(block.index);
        }
    }
}
