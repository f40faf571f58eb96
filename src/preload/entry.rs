//! What the shared library runs when it is loaded, and when it is run as a program. `build.rs` names
//! both to the linker.

use std::arch::global_asm;
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::capi::error::silence_panics;
use crate::sys::process;

const VARIABLE: &CStr = c"PERFCORE_PROFILE";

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
    super::helper::run()
}

/// Edits the array itself, since shells define a `setenv` and an `unsetenv` of their own.
unsafe fn replace_variable(assignment: Option<CString>) {
    let assignment = assignment.map(CString::into_raw);
    // SAFETY: the array is terminated and holds strings, and nothing is written beyond its end.
    unsafe {
        let (mut from, mut to) = (libc::environ, libc::environ);
        while !(*from).is_null() {
            let is_ours = CStr::from_ptr(*from).to_bytes().split(|&byte| byte == b'=').next()
                == Some(VARIABLE.to_bytes());
            if let Some(kept) = if is_ours { assignment } else { Some(*from) } {
                *to = kept;
                to = to.add(1);
            }
            from = from.add(1);
        }
        *to = std::ptr::null_mut();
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
    // SAFETY: before `main`, no other thread reads the environment.
    unsafe { replace_variable(inherited) };
    silence_panics();
    let _ = std::panic::catch_unwind(|| super::begin(&pattern));
}
