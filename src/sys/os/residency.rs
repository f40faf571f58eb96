//! Which of this process's pages are in memory. Nothing here allocates.

use std::ops::Range;

use super::mapping::page_size;
use crate::sys::{Errno, Fd, SysResult, syscall};

const PAGE_IS_PRESENT: u64 = 1 << 63;

/// Whether all of the range is mapped.
pub fn is_mapped(range: Range<u64>) -> bool {
    // SAFETY: with MS_ASYNC this only looks at the mappings.
    unsafe { syscall!(SYS_msync, range.start, range.end - range.start, libc::MS_ASYNC).is_ok() }
}

/// How many pages of a range the page tables hold.
#[inline(never)]
pub fn present_pages(range: Range<u64>) -> SysResult<u64> {
    let flags = libc::O_RDONLY | libc::O_CLOEXEC;
    let path = c"/proc/thread-self/pagemap";
    // SAFETY: the path is terminated.
    let pagemap = Fd(unsafe { syscall!(SYS_openat, libc::AT_FDCWD, path.as_ptr(), flags) }? as i32);
    let page = page_size() as u64;
    let mut entries = [0u64; 64];
    let mut present = 0;
    for first in (range.start / page..range.end / page).step_by(entries.len()) {
        let count = entries.len().min((range.end / page - first) as usize);
        // SAFETY: `entries` is writable for that length.
        let bytes = unsafe {
            syscall!(SYS_pread64, pagemap.raw(), entries.as_mut_ptr(), count * 8, first * 8)
        }?;
        let entries = entries.iter().take(bytes / 8);
        present += entries.filter(|&entry| entry & PAGE_IS_PRESENT != 0).count() as u64;
    }
    Ok(present)
}

/// Whether any mapping is locked.
pub fn has_locked_memory() -> bool {
    const ALL_OF_USER_SPACE: usize = 1 << 56;
    // SAFETY: without MS_SYNC this only looks at the mappings, and refuses a locked one.
    unsafe {
        syscall!(SYS_msync, 0, ALL_OF_USER_SPACE, libc::MS_INVALIDATE) == Err(Errno(libc::EBUSY))
    }
}
