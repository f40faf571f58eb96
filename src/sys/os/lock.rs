//! A mutex and a condition variable that are each one futex, and do not poison.
//!
//! `parking_lot` queues its waiters in a global table. A forked child inherits the entries of threads
//! that it does not have, and hangs once new threads reuse their stacks.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync;
use std::sync::{PoisonError, TryLockError};
use std::time::Duration;

use super::sanitizer;

#[derive(Default)]
pub struct Mutex<T>(ManuallyDrop<sync::Mutex<T>>);

impl<T> Drop for Mutex<T> {
    fn drop(&mut self) {
        // It is locked only in a forked child, where the value may be half changed.
        if self.try_lock().is_some() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}

pub struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    /// `None` only while this is borrowed to wait, or to run unlocked.
    held: Option<sync::MutexGuard<'a, T>>,
}

impl<T> Mutex<T> {
    pub fn new(value: T) -> Self {
        Self(ManuallyDrop::new(sync::Mutex::new(value)))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard::new(self, self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    #[inline(always)]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        let held = match self.0.try_lock() {
            Ok(held) => held,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(MutexGuard::new(self, held))
    }
}

impl<'a, T> MutexGuard<'a, T> {
    #[inline(always)]
    fn new(mutex: &'a Mutex<T>, held: sync::MutexGuard<'a, T>) -> Self {
        sanitizer::note_locked(mutex);
        Self { mutex, held: Some(held) }
    }

    #[inline(always)]
    fn take(&mut self) -> Option<sync::MutexGuard<'a, T>> {
        self.held.take().inspect(|_| sanitizer::note_unlocking(self.mutex))
    }

    pub fn unlocked<R>(guard: &mut Self, work: impl FnOnce() -> R) -> R {
        drop(guard.take());
        let result = work();
        *guard = guard.mutex.lock();
        result
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        drop(self.take());
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.held.as_ref().expect("it is locked whenever it can be used")
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.held.as_mut().expect("it is locked whenever it can be used")
    }
}

#[derive(Default)]
pub struct Condvar(sync::Condvar);

impl Condvar {
    pub fn notify_all(&self) {
        self.0.notify_all();
    }

    pub fn wait_while<T>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        condition: impl FnMut(&mut T) -> bool,
    ) {
        self.wait_while_for(guard, condition, Duration::MAX);
    }

    /// Returns whether the condition still holds.
    pub fn wait_while_for<T>(
        &self,
        guard: &mut MutexGuard<'_, T>,
        mut condition: impl FnMut(&mut T) -> bool,
        timeout: Duration,
    ) -> bool {
        let wait = |held| {
            self.0
                .wait_timeout_while(held, timeout, &mut condition)
                .unwrap_or_else(PoisonError::into_inner)
                .0
        };
        guard.held = guard.take().map(wait);
        sanitizer::note_locked(guard.mutex);
        condition(guard)
    }
}
