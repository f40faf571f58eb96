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

pub(in crate::sys) fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    let mut all = set_of(&[]);
    // SAFETY: the set is writable.
    unsafe { libc::sigfillset(&mut all) };
    let _blocked = Blocked::begin(&all);
    work()
}

fn is_pending(signal: i32) -> bool {
    let mut pending = set_of(&[]);
    // SAFETY: the set is initialised and writable.
    unsafe { libc::sigpending(&mut pending) == 0 && libc::sigismember(&pending, signal) == 1 }
}

/// Runs `work`, and if it fails, discards those of `signals` that it raised.
pub(in crate::sys) fn discarding<T, E>(
    signals: &[i32],
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    let _blocked = Blocked::begin(&set_of(signals));
    let not_yet_pending: Vec<i32> =
        signals.iter().copied().filter(|&signal| !is_pending(signal)).collect();
    work().inspect_err(|_| {
        let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the set and the timeout are initialised, and nothing is written.
        unsafe { libc::sigtimedwait(&set_of(&not_yet_pending), null_mut(), &at_once) };
    })
}
