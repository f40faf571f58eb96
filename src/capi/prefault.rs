//! Taking faults in advance.

use std::ffi::{c_int, c_void};

use super::arguments::known_flags;
use super::error::{silence_panics, status};
use crate::api::prefault::prefault_addresses;
use crate::{PrefaultFlags, Result, prefault_heap, prefault_program, prefault_stack};

/// For perfcore_prefault: so that writes do not fault either. The other three always do that.
pub const PERFCORE_PREFAULT_WRITE: u32 = 1;
/// Also keep it in memory.
pub const PERFCORE_PREFAULT_LOCK: u32 = 2;

fn with_flags(flags: u32, call: impl FnOnce(PrefaultFlags) -> Result<()>) -> c_int {
    silence_panics();
    status(|| {
        known_flags(flags, PERFCORE_PREFAULT_WRITE | PERFCORE_PREFAULT_LOCK, "flags")?;
        call(PrefaultFlags::from_bits_truncate(flags))
    })
}

/// Takes now the faults that using a range would. It may have any alignment. Like the next three, this never
/// changes what memory holds. -ENOMEM for a range with a hole, or at the limit on locked memory.
#[unsafe(no_mangle)]
pub extern "C" fn perfcore_prefault(addr: *mut c_void, len: usize, flags: u32) -> c_int {
    with_flags(flags, |flags| prefault_addresses(addr.addr(), len, flags))
}

/// The same for that much of this thread's stack, below the caller. -ERANGE if it has less left.
#[unsafe(no_mangle)]
pub extern "C" fn perfcore_prefault_stack(bytes: usize, flags: u32) -> c_int {
    with_flags(flags, |flags| prefault_stack(bytes, flags))
}

/// The same for this thread's heap, with room for that much more. malloc keeps all its memory from then on, but
/// for a block of 64 MiB or more outside the main thread.
/// -ENOTSUP if malloc is not glibc's.
#[unsafe(no_mangle)]
pub extern "C" fn perfcore_prefault_heap(bytes: usize, flags: u32) -> c_int {
    with_flags(flags, |flags| prefault_heap(bytes, flags))
}

/// The same for all loaded code, and for writing all static data and this thread's thread-local data.
#[unsafe(no_mangle)]
pub extern "C" fn perfcore_prefault_program(flags: u32) -> c_int {
    with_flags(flags, prefault_program)
}
