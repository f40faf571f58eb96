//! The calling thread's signal mask, changed for a moment.

use std::ptr::null_mut;

fn set_of(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: an empty set is all zeros.
    let mut set = unsafe { std::mem::zeroed() };
    for &signal in signals {
        // SAFETY: the set is initialised.
        unsafe { libc::sigaddset(&mut set, signal) };
    }
    set
}

/// Puts the mask back when it is dropped.
struct Blocked {
    previous: libc::sigset_t,
}

impl Blocked {
    fn begin(signals: &libc::sigset_t) -> Self {
        let mut previous = set_of(&[]);
        // SAFETY: both sets are initialised.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, signals, &mut previous) };
        Self { previous }
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        // SAFETY: the set is initialised.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.previous, null_mut()) };
    }
}

pub(super) fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let mut all = set_of(&[]);
    // SAFETY: the set is writable.
    unsafe { libc::sigfillset(&mut all) };
    let _blocked = Blocked::begin(&all);
    work()
}
