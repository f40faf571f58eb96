//! The boundary that no error or panic crosses.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::panic;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::error::{Error, Remedy, Result};
use crate::sys::Errno;
use crate::sys::cancellation::Uncancellable;
use crate::sys::os::sanitizer;

const MESSAGE_BYTES: usize = 512;

thread_local! {
    /// A plain array, so that a signal handler can report an error.
    static LAST_ERROR: [Cell<u8>; MESSAGE_BYTES] = const { [const { Cell::new(0) }; MESSAGE_BYTES] };
}

/// The cause of this thread's last failure in perfcore, and the remedy. Never NULL, and empty
/// before the first failure. The next failure on this thread overwrites it.
#[unsafe(no_mangle)]
pub extern "C" fn perfcore_last_error() -> *const c_char {
    LAST_ERROR.with(|text| text.as_ptr().cast())
}

pub(super) fn in_terms_of_c(remedy: Remedy) -> &'static str {
    match remedy {
        Remedy::AllowRaisingTheLimit => {
            "Allow PERFCORE_FALLBACK_RAISE_RLIMIT, raise the limit (`ulimit -n`), or measure fewer events, threads or CPUs"
        }
        Remedy::AttachFirst => "Call perfcore_session_attach first",
        Remedy::Diagnose => "perfcore_diagnose says why",
        Remedy::LeaveDescriptorsOpen => {
            "Leave soft_fd and hard_fd open until end_pagefault_counter"
        }
        Remedy::ListEvents => "perfcore_list_events names those that it has",
        Remedy::OpenOnTheGuardedThread => {
            "Open the guard on the thread that runs the blocks, or pass that thread's gettid() as opts.tid"
        }
        Remedy::ReadTheEndedOne => {
            "Read the final counts from the copy that was passed to end_pagefault_counter"
        }
        Remedy::UseCpuScope => "Use PERFCORE_SCOPE_CPUS",
    }
}

/// Keeps the whole letters that fit.
fn set_last_error(letters: impl Iterator<Item = char>) {
    LAST_ERROR.with(|text| {
        let mut length = 0;
        for letter in letters {
            if length + letter.len_utf8() >= MESSAGE_BYTES {
                break;
            }
            for byte in letter.encode_utf8(&mut [0; 4]).bytes() {
                text[length].set(byte);
                length += 1;
            }
        }
        text[length].set(0);
    });
}

#[cold]
pub(super) fn report(error: Error) -> Errno {
    let prefix = error.starts_with_option.then_some("opts->");
    set_last_error(prefix.into_iter().chain(error.pieces(in_terms_of_c)).flat_map(str::chars));
    let errno = error.errno;
    drop(error);
    errno.set();
    errno
}

/// Runs the body of a call. A failure sets errno and the last error.
#[inline(always)]
pub(super) fn catch_errors<T>(body: impl FnOnce() -> Result<T>) -> std::result::Result<T, Errno> {
    let outcome = panic::catch_unwind(AssertUnwindSafe(|| sanitizer::unchecked(body)));
    outcome.unwrap_or_else(|_| Err(Error::bug())).map_err(report)
}

/// Runs the body of a call that returns a count or a negative errno. It must reach no cancellation
/// point but through an `Uncancellable`.
#[inline(always)]
pub(super) fn quick_count(body: impl FnOnce() -> Result<usize>) -> c_int {
    catch_errors(body)
        .map_or_else(|errno| -errno.0, |count| count.min(c_int::MAX as usize) as c_int)
}

/// The same for a call that returns 0 or a negative errno.
#[inline(always)]
pub(super) fn quick_status(body: impl FnOnce() -> Result<()>) -> c_int {
    quick_count(|| body().map(|()| 0))
}

/// These two are for calls that may do anything.
pub(super) fn count(body: impl FnOnce() -> Result<usize>) -> c_int {
    let _held_off = Uncancellable::begin();
    quick_count(body)
}

pub(super) fn status(body: impl FnOnce() -> Result<()>) -> c_int {
    count(|| body().map(|()| 0))
}

/// Keeps a panic from printing. Calls that create something do this; it is not signal-safe.
pub fn silence_panics() {
    static SILENT: AtomicBool = AtomicBool::new(cfg!(test));
    if !SILENT.load(Ordering::Relaxed) && !SILENT.swap(true, Ordering::Relaxed) {
        panic::set_hook(Box::new(|_| ()));
    }
}

/// Runs calls whose failures are no concern of the caller's.
#[cold]
#[inline(never)]
pub(super) fn keeping_last_error(body: &mut dyn FnMut()) {
    silence_panics();
    let errno = Errno::last();
    let saved = LAST_ERROR.with(Clone::clone);
    body();
    LAST_ERROR.with(|text| text.iter().zip(&saved).for_each(|(cell, saved)| cell.swap(saved)));
    errno.set();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_code() {
        assert_eq!(status(|| panic::resume_unwind(Box::new(()))), -libc::ENOTRECOVERABLE);
        // SAFETY: the text is terminated.
        let text = unsafe { std::ffi::CStr::from_ptr(perfcore_last_error()) };
        assert!(text.to_string_lossy().contains("internal error"));
    }
}
