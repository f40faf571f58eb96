//! Threads of the library's own, which must stay out of the host's way.

use std::ffi::{CStr, c_void};
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;

use super::signals::with_signals_blocked;
use super::thread::pthread_result;
use super::{loader, process, sanitizer};
use crate::sys::SysResult;
use crate::sys::proc::cpus::MAX_CPUS;
use crate::sys::proc::sysfs::SYS;

/// What is left for our code and for callbacks.
const STACK_BYTES: usize = 1 << 20;

/// Dropping it lets the thread run on.
pub struct JoinHandle(libc::pthread_t);

impl JoinHandle {
    pub fn join(self) {
        // SAFETY: the thread has been neither joined nor detached.
        unsafe { libc::pthread_join(ManuallyDrop::new(self).0, null_mut()) };
    }
}

impl Drop for JoinHandle {
    fn drop(&mut self) {
        // SAFETY: as in `join`.
        unsafe { libc::pthread_detach(self.0) };
    }
}

type ThreadBody = Box<dyn FnOnce() + Send>;

extern "C" fn run_body(body: *mut c_void) -> *mut c_void {
    // SAFETY: `create` has given it up.
    let run = || unsafe { Box::from_raw(body.cast::<ThreadBody>())() };
    let _ = catch_unwind(AssertUnwindSafe(|| sanitizer::unchecked(run)));
    null_mut()
}

/// A thread of `std` calls the host's `malloc` as it starts, and aborts the process if that fails.
fn create(body: ThreadBody) -> SysResult<JoinHandle> {
    // libc carves the thread-local data out of the stack.
    let stack_bytes = STACK_BYTES + loader::thread_local_bytes();
    let body = Box::into_raw(Box::new(body));
    let mut thread: libc::pthread_t = 0;
    // SAFETY: the attributes are initialised before use, and `body` has one owner either way.
    unsafe {
        let mut attributes = std::mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, stack_bytes);
        let code = libc::pthread_create(&mut thread, &attributes, run_body, body.cast());
        libc::pthread_attr_destroy(&mut attributes);
        pthread_result(code).inspect_err(|_| drop(Box::from_raw(body)))?;
    }
    Ok(JoinHandle(thread))
}

/// The thread blocks all signals, and has neither the caller's real-time priority nor its pinning.
pub fn spawn(name: &'static CStr, body: impl FnOnce() + Send + 'static) -> SysResult<JoinHandle> {
    let named = Box::new(move || {
        process::set_name(name);
        body();
    });
    let thread = with_signals_blocked(|| create(named))?;
    // Set from outside: behind a pinned real-time caller, the thread might never get to run.
    let mut mask = vec![u64::MAX; MAX_CPUS as usize / 64];
    for cpu in SYS.cpus("isolated").unwrap_or_default() {
        mask[cpu as usize / 64] &= !(1 << (cpu % 64));
    }
    let ordinary = libc::sched_param { sched_priority: 0 };
    // SAFETY: the thread has not been joined, and `mask` is as long as stated. Where the system
    // refuses either change, the thread still works.
    unsafe {
        libc::pthread_setschedparam(thread.0, libc::SCHED_OTHER, &ordinary);
        libc::pthread_setaffinity_np(thread.0, size_of_val(&mask[..]), mask.as_ptr().cast());
    }
    Ok(thread)
}
