//! Has the kernel fault memory in. No call here changes what memory holds, or raises a signal.

use std::ops::Range;

use super::mapping::page_size;
use crate::sys::{Errno, SysResult, syscall};

const MADV_POPULATE_READ: i32 = 22;
const MADV_POPULATE_WRITE: i32 = 23;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// Has the kernel read a word, or add zero to it atomically, as a futex call does. Where we would get a signal,
/// this fails with EFAULT. A read also grows the main thread's stack.
pub fn touch(address: u64, access: Access) -> SysResult<()> {
    let word = address & !3;
    let private = libc::FUTEX_PRIVATE_FLAG;
    let no_wait = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // It would wake a waiter on that word only if it held this unlikely value, and waiters allow for that.
    let add_zero = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 0x7a5);
    // SAFETY: neither call changes a word, and the kernel checks the addresses.
    let outcome = unsafe {
        match access {
            Access::Read => syscall!(
                SYS_futex,
                word,
                libc::FUTEX_WAIT | private,
                0x5eed_f00d_u32,
                &raw const no_wait
            ),
            Access::Write => syscall!(
                SYS_futex,
                &raw const no_wait,
                libc::FUTEX_WAKE_OP | private,
                0,
                0,
                word,
                add_zero
            ),
        }
    };
    match outcome {
        Err(Errno(libc::EAGAIN | libc::ETIMEDOUT | libc::EINTR)) => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// The range must be whole pages.
pub fn populate(range: Range<u64>, access: Access) -> SysResult<()> {
    let advice = if access == Access::Write { MADV_POPULATE_WRITE } else { MADV_POPULATE_READ };
    // SAFETY: this advice changes no content.
    match unsafe { syscall!(SYS_madvise, range.start, range.end - range.start, advice) } {
        // Before Linux 5.14, or for a special mapping such as the vDSO.
        Err(Errno(libc::EINVAL)) => {
            range.step_by(page_size()).try_for_each(|page| touch(page, access))
        }
        outcome => outcome.map(drop),
    }
}

pub fn lock(range: Range<u64>) -> SysResult<()> {
    // SAFETY: this changes no content.
    unsafe { syscall!(SYS_mlock, range.start, range.end - range.start) }.map(drop)
}

pub fn unlock(range: Range<u64>) {
    // SAFETY: the same.
    let _ = unsafe { syscall!(SYS_munlock, range.start, range.end - range.start) };
}

/// With swap.
pub fn machine_memory_bytes() -> SysResult<u64> {
    // SAFETY: the struct is valid as zeros, and writable.
    let machine = unsafe {
        let mut machine: libc::sysinfo = std::mem::zeroed();
        syscall!(SYS_sysinfo, &raw mut machine)?;
        machine
    };
    Ok((machine.totalram + machine.totalswap) * u64::from(machine.mem_unit))
}
