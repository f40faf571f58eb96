//! Threads of the library's own, which must stay out of the host's way.

use std::os::unix::thread::JoinHandleExt;
use std::thread::{Builder, JoinHandle};

use super::cpus::MAX_CPUS;
use super::sysfs::SYS;
use super::{SysResult, loader, sanitizer};

/// What is left for our code and for callbacks.
const STACK_BYTES: usize = 1 << 20;

pub(super) fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: an empty signal set is all zeros, and both sets are live throughout.
    unsafe {
        let (mut all, mut previous) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut previous);
        let outcome = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &previous, std::ptr::null_mut());
        outcome
    }
}

/// The thread blocks all signals, and has neither the caller's real-time priority nor its pinning.
pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> SysResult<JoinHandle<()>> {
    // libc carves the thread-local data out of the stack.
    let stack_bytes = STACK_BYTES + loader::thread_local_bytes();
    let builder = Builder::new().name(name.into()).stack_size(stack_bytes);
    let thread = with_signals_blocked(|| builder.spawn(|| sanitizer::unchecked(body)))?;
    // Set from outside: behind a pinned real-time caller, the thread might never get to run.
    let mut mask = [u64::MAX; MAX_CPUS as usize / 64];
    for cpu in SYS.cpus("isolated").unwrap_or_default() {
        mask[cpu as usize / 64] &= !(1 << (cpu % 64));
    }
    let (id, ordinary) = (thread.as_pthread_t(), libc::sched_param { sched_priority: 0 });
    // SAFETY: the thread has not been joined, and `mask` is as long as stated. Where the system
    // refuses either change, the thread still works.
    unsafe {
        libc::pthread_setschedparam(id, libc::SCHED_OTHER, &ordinary);
        libc::pthread_setaffinity_np(id, size_of_val(&mask), mask.as_ptr().cast());
    }
    Ok(thread)
}
