//! What the shared library runs when it is loaded, and when it is run as a program. `build.rs` names
//! both to the linker.

use std::arch::global_asm;
use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::capi::error::silence_panics;
use crate::sys::process;
use crate::sys::procfs::PROC;

const VARIABLE: &CStr = c"PERFCORE_PROFILE";
const EMPTY_ASSIGNMENT: &CStr = c"PERFCORE_PROFILE=";

// Rust cannot keep a symbol for the linker without exporting it.
macro_rules! define_entry {
    ($name:literal, $code:literal, $target:ident) => {
        global_asm!(
            concat!(".pushsection .text.", $name, ",\"ax\",%progbits"), concat!(".globl ", $name),
            concat!(".hidden ", $name), ".balign 4", concat!($name, ":"), $code, ".popsection",
            sym $target,
        );
    };
}
#[cfg(target_arch = "x86_64")]
define_entry!("perfcore_on_load", "jmp {}", on_load);
#[cfg(target_arch = "x86_64")]
define_entry!("perfcore_on_run", "xor ebp, ebp; and rsp, -16; call {}", on_run);
#[cfg(target_arch = "aarch64")]
define_entry!("perfcore_on_load", "b {}", on_load);
#[cfg(target_arch = "aarch64")]
define_entry!("perfcore_on_run", "mov x29, xzr; bl {}", on_run);

extern "C" fn on_run() -> ! {
    silence_panics();
    // SAFETY: this is the entry point, and the library is run only as a helper.
    unsafe { super::helper::run() }
}

/// The entries of `environ`, without its terminator.
///
/// # Safety
///
/// No other thread may call `setenv` or the like while the result is in use.
unsafe fn environment<'a>() -> &'a [AtomicPtr<c_char>] {
    // SAFETY: the array is terminated, and an atomic pointer has the layout of a plain one.
    unsafe {
        let count = (0..).take_while(|&index| !libc::environ.add(index).read().is_null()).count();
        std::slice::from_raw_parts(libc::environ.cast(), count)
    }
}

/// Sets the variable, or with `None` removes it. This edits the array itself, since shells define
/// a `setenv` and an `unsetenv` of their own.
///
/// After a `dlopen` other threads may be reading the array, and moving its entries could hide one
/// from them. So then the variable is emptied instead, with one store.
///
/// # Safety
///
/// As for `environment`. The variable must be set.
unsafe fn replace_variable(assignment: Option<CString>) {
    let is_alone = PROC.thread_count(process::id()) == 1;
    let assignment = match assignment {
        None if is_alone => None,
        None => Some(EMPTY_ASSIGNMENT.to_owned().into_raw()),
        Some(assignment) => Some(assignment.into_raw()),
    };
    // SAFETY: by the caller's promise.
    let entries = unsafe { environment() };
    let mut kept = 0;
    for (index, entry) in entries.iter().enumerate() {
        let old = entry.load(Relaxed);
        // SAFETY: each entry is a terminated string.
        let is_ours =
            unsafe { CStr::from_ptr(old) }.to_bytes().starts_with(EMPTY_ASSIGNMENT.to_bytes());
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

extern "C" fn on_load() {
    // SAFETY: the name is terminated, and the value is copied before the environment changes.
    let value = unsafe {
        libc::getenv(VARIABLE.as_ptr())
            .as_ref()
            .map(|value| CStr::from_ptr(value).to_bytes().trim_ascii())
    };
    let Some(pattern) =
        value.filter(|value| !value.is_empty() && !process::is_privileged_by_exec())
    else {
        return;
    };
    // The program may change its directory, before it writes or before it starts another.
    let pattern = super::pattern::absolute(Path::new(OsStr::from_bytes(pattern)));
    // Without a name of their own, children and programs that this one becomes would overwrite the file.
    let inherited = super::pattern::is_per_process(&pattern)
        .then(|| super::assignment(OsStr::from_bytes(VARIABLE.to_bytes()), &pattern));
    // SAFETY: as for any C library, the host must not change the environment while it loads this.
    unsafe { replace_variable(inherited) };
    silence_panics();
    let _ = std::panic::catch_unwind(|| super::begin(&pattern));
}
