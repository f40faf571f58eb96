//! What the shared library runs when it is loaded, and when it is run as a program. `build.rs` names
//! both to the linker.

use std::arch::global_asm;
use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::HAS_OUTPUT;
use crate::capi::error::silence_panics;
use crate::error::Context;
use crate::sys::os::detached_process::EXTRA_DESCRIPTOR;
use crate::sys::os::mailbox::Mailbox;
use crate::sys::os::{environment, process};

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
    let has_output = std::env::var_os(HAS_OUTPUT).is_some();
    // SAFETY: this is the helper's entry point, so nothing owns a descriptor yet. The program passes
    // its mailbox as the standard input, and starts one helper for it.
    let mailbox = unsafe {
        process::close_descriptors_from(EXTRA_DESCRIPTOR as u64 + u64::from(has_output));
        Mailbox::open(0)
            .context("map shared memory")
            .and_then(|mailbox| Ok((mailbox, mailbox.serve().context("lock a robust mutex")?)))
    };
    if let Err(error) =
        mailbox.and_then(|(mailbox, serving)| super::helper::serve(mailbox, serving))
    {
        eprint!("{error}");
    }
    process::exit_at_once()
}

/// It runs before the constructor of libc.
extern "C" fn on_load(_count: c_int, _arguments: *const *const c_char, entries: *mut *mut c_char) {
    // SAFETY: glibc passes every constructor the environment.
    #[cfg(target_env = "gnu")]
    unsafe {
        environment::adopt(entries);
    }
    let value = environment::with_value(VARIABLE, |value| value.trim_ascii().to_vec());
    let Some(pattern) =
        value.filter(|value| !value.is_empty() && !process::is_privileged_by_exec())
    else {
        return;
    };
    // The program may change its directory, before it writes or before it starts another.
    let pattern = super::pattern::absolute(Path::new(OsStr::from_bytes(&pattern)));
    // Without a name of their own, children and programs that this one becomes are in this profile.
    let inherited = super::pattern::is_per_process(&pattern)
        .then(|| super::assignment(OsStr::from_bytes(VARIABLE.to_bytes()), &pattern));
    if inherited.is_none() {
        super::leave_ld_preload();
    }
    environment::replace(VARIABLE, inherited);
    silence_panics();
    let _ = std::panic::catch_unwind(|| super::begin(&pattern));
}
