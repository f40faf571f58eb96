//! A lock that is only ever tried, and whose taking cannot fault.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::wiped::Wiped;
use crate::sys::SysResult;

pub struct TryLock<T> {
    is_taken: Wiped<AtomicBool>,
    value: UnsafeCell<T>,
}

// SAFETY: one thread at a time has the value.
unsafe impl<T: Send> Sync for TryLock<T> {}

struct Taken<'a>(&'a AtomicBool);

impl Drop for Taken<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

impl<T> TryLock<T> {
    pub fn new(value: T) -> SysResult<Self> {
        Ok(Self { is_taken: Wiped::new(1)?, value: value.into() })
    }

    /// `None` if it is taken. A forked child finds it free.
    #[inline(always)]
    pub fn try_with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let _taken = (!self.is_taken[0].swap(true, Acquire)).then(|| Taken(&self.is_taken[0]))?;
        // SAFETY: it is ours until `_taken` is dropped.
        Some(work(unsafe { &mut *self.value.get() }))
    }
}
