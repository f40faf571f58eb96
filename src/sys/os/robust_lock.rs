//! A lock that a forked child can take even if a thread of its parent held it at the fork.
//!
//! A `pthread_atfork` handler could not serve. It would hold this lock while it waits for the host
//! allocator's, whose holder may be inside a region and waiting for this one.

use std::cell::UnsafeCell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::thread;
use crate::sys::syscall;

const FREE: u32 = 0;
const HAS_WAITERS: u32 = 1 << 31;

pub struct RobustLock<T> {
    /// `FREE`, or the id of the thread that holds it, perhaps with `HAS_WAITERS`.
    holder: AtomicU32,
    value: UnsafeCell<T>,
    /// Mends a value that was left half changed.
    recover: fn(&mut T),
}

// SAFETY: one thread at a time has the value.
unsafe impl<T: Send> Sync for RobustLock<T> {}

impl<T> RobustLock<T> {
    pub const fn new(value: T, recover: fn(&mut T)) -> Self {
        Self { holder: AtomicU32::new(FREE), value: UnsafeCell::new(value), recover }
    }

    /// `work` must not panic.
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let caller = thread::cached_id() as u32;
        if self.holder.compare_exchange(FREE, caller, Acquire, Relaxed).is_err() {
            self.wait_and_take(caller);
        }
        // SAFETY: this thread holds the lock.
        let result = work(unsafe { &mut *self.value.get() });
        if self.holder.swap(FREE, Release) & HAS_WAITERS != 0 {
            self.futex(libc::FUTEX_WAKE, 1);
        }
        result
    }

    #[cold]
    fn wait_and_take(&self, caller: u32) {
        let change = |from: u32, to: u32| {
            self.holder.compare_exchange(from, to | HAS_WAITERS, Acquire, Relaxed).is_ok()
        };
        loop {
            let holder = self.holder.load(Relaxed);
            if holder == FREE {
                if change(FREE, caller) {
                    return;
                }
            } else if !thread::exists((holder & !HAS_WAITERS) as i32) {
                if change(holder, caller) {
                    // SAFETY: this thread holds the lock.
                    return (self.recover)(unsafe { &mut *self.value.get() });
                }
            } else if change(holder, holder) {
                self.futex(libc::FUTEX_WAIT, holder | HAS_WAITERS);
            }
        }
    }

    fn futex(&self, operation: i32, value: u32) {
        let operation = operation | libc::FUTEX_PRIVATE_FLAG;
        // SAFETY: the word is live, and there is no timeout.
        let _ = unsafe { syscall!(SYS_futex, self.holder.as_ptr(), operation, value, 0) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn racing_threads_take_turns() {
        let lock = RobustLock::new(0, |_| panic!("every holder is alive"));
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| (0..50_000).for_each(|_| lock.with(|count| *count += 1)));
            }
        });
        assert_eq!(lock.with(|count| *count), 400_000);
    }

    #[test]
    fn a_holder_of_another_process_is_replaced() {
        let lock = RobustLock::new("half changed", |value| *value = "mended");
        lock.holder.store(std::os::unix::process::parent_id(), Relaxed);
        assert_eq!(lock.with(|value| *value), "mended");
    }
}
