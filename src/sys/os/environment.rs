//! The process's environment variables.
//!
//! As for any C library, the host must not change them while another thread is in a call of ours.

use std::ffi::{CStr, CString, c_char};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::process;
use crate::sys::proc::procfs::PROC;

/// For a constructor that runs before libc's, which would do the same.
///
/// # Safety
///
/// `entries` must be what the dynamic linker passed to that constructor.
pub unsafe fn adopt(entries: *mut *mut c_char) {
    // SAFETY: until libc has set it, there is only one thread. After a `clearenv`, `entries` is null too.
    unsafe {
        if libc::environ.is_null() && !entries.is_null() {
            libc::environ = entries;
        }
    }
}

/// `None` if the variable is not set. Allocates nothing.
pub fn with_value<T>(name: &CStr, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
    // SAFETY: `name` is terminated, and so is the value, which does not outlive this call.
    let value = unsafe { libc::getenv(name.as_ptr()).as_ref().map(|value| CStr::from_ptr(value)) };
    value.map(|value| read(value.to_bytes()))
}

/// Whether a variable is set to anything but a way of saying no. Allocates nothing.
pub fn flag(name: &CStr) -> bool {
    let is_yes = |value: &[u8]| {
        let value = value.trim_ascii();
        !["", "0", "no", "off", "false"].iter().any(|no| value.eq_ignore_ascii_case(no.as_bytes()))
    };
    with_value(name, is_yes).unwrap_or(false)
}

/// Gives a variable that is set a new "NAME=value", or with `None` removes it. This edits the array
/// itself, since shells define a `setenv` and an `unsetenv` of their own.
///
/// After a `dlopen` other threads may be reading the array, and moving its entries could hide one
/// from them. So then the variable is emptied instead of removed, with one store.
pub fn replace(name: &CStr, assignment: Option<CString>) {
    if with_value(name, |_| ()).is_none() {
        return;
    }
    let prefix = [name.to_bytes(), b"="].concat();
    let assignment = match assignment {
        None if PROC.thread_count(process::id()) != 1 => CString::new(prefix.clone()).ok(),
        assignment => assignment,
    };
    let assignment = assignment.map(CString::into_raw);
    // SAFETY: the array exists, as the variable is set, and is terminated. An atomic pointer has the
    // layout of a plain one.
    let entries: &[AtomicPtr<c_char>] = unsafe {
        let count = (0..).take_while(|&index| !libc::environ.add(index).read().is_null()).count();
        std::slice::from_raw_parts(libc::environ.cast(), count)
    };
    let mut kept = 0;
    for (index, entry) in entries.iter().enumerate() {
        let old = entry.load(Relaxed);
        // SAFETY: each entry is a terminated string.
        let is_ours = unsafe { CStr::from_ptr(old) }.to_bytes().starts_with(&prefix);
        let Some(new) = (if is_ours { assignment } else { Some(old) }) else { continue };
        if is_ours || kept != index {
            entries[kept].store(new, Release);
        }
        kept += 1;
    }
    if let Some(end) = entries.get(kept) {
        end.store(std::ptr::null_mut(), Release);
    }
}
