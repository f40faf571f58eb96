//! Memory mappings.

use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::atomic::AtomicU8;

use crate::sys::{Errno, SysResult, syscall};

pub fn page_size() -> usize {
    // SAFETY: takes no pointer.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// A mapping, removed on drop.
pub struct Mmap {
    pub(in crate::sys) base: *mut u8,
    pub(in crate::sys) len: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Mmap {}
// SAFETY: by itself it gives no access to the memory.
unsafe impl Sync for Mmap {}

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

const LARGEST_PAGE: usize = if cfg!(target_arch = "x86_64") { 4 << 10 } else { 64 << 10 };
/// Holds a whole page of anonymous memory, which nothing reads or writes.
static SPARE_PAGE: [AtomicU8; 2 * LARGEST_PAGE] = [const { AtomicU8::new(0) }; 2 * LARGEST_PAGE];

impl Mmap {
    pub(in crate::sys) fn new(len: usize, protection: i32, flags: i32, fd: i32) -> SysResult<Self> {
        // SAFETY: the kernel picks the address, so no existing memory is affected.
        let base = unsafe { syscall!(SYS_mmap, 0, len, protection, flags, fd, 0) }?;
        Ok(Self { base: ptr::with_exposed_provenance_mut(base), len })
    }

    /// Memory that never faults once it has been written: a fork gives the child zeros instead of
    /// making the parent's pages copy-on-write.
    pub fn wiped_on_fork(len: usize) -> SysResult<Self> {
        let mapping = Self::private(len, libc::MAP_POPULATE)?;
        mapping.advise(libc::MADV_WIPEONFORK)?;
        Ok(mapping)
    }

    /// It takes nothing from the host's limit on locked memory.
    pub(in crate::sys) fn populated(len: usize) -> SysResult<Self> {
        Self::private(len, libc::MAP_POPULATE).inspect(Self::unlock)
    }

    pub(in crate::sys) fn anonymous(len: usize) -> SysResult<Self> {
        Self::private(len, 0)
    }

    /// Under `mlockall(MCL_FUTURE)` it is locked if the limit allows.
    fn private(len: usize, flags: i32) -> SysResult<Self> {
        match Self::new(len, READ_WRITE, ANONYMOUS | flags, -1) {
            Err(errno @ Errno(libc::EAGAIN)) => Self::beyond_lock_limit(len).map_err(|_| errno),
            outcome => outcome,
        }
    }

    /// Memory that takes nothing from the host's limit on locked memory.
    pub(in crate::sys) fn unlocked(len: usize) -> SysResult<Self> {
        Self::anonymous(len).inspect(Self::unlock)
    }

    /// Under `mlockall` a new mapping is read in whole, and counts against the host's limit. One that has
    /// been unlocked grows without either.
    pub(in crate::sys) fn of_file(descriptor: i32, len: usize) -> SysResult<Self> {
        let mut mapping =
            Self::new(len.min(page_size()), libc::PROT_READ, libc::MAP_PRIVATE, descriptor)?;
        mapping.unlock();
        mapping.resize(len)?;
        Ok(mapping)
    }

    /// Every new mapping is locked, and `mmap` refuses one that exceeds the limit. But `mremap`
    /// copies and grows an unlocked mapping without locking it.
    #[cold]
    fn beyond_lock_limit(len: usize) -> SysResult<Self> {
        let page = page_size();
        let spare = SPARE_PAGE.as_ptr().addr().next_multiple_of(page);
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_DONTUNMAP;
        // SAFETY: the spare page holds nothing, and stays mapped.
        let copy = unsafe {
            syscall!(SYS_munlock, spare, page)?;
            syscall!(SYS_mremap, spare, page, page, flags, 0)?
        };
        let base = ptr::with_exposed_provenance_mut(copy);
        let mut mapping = Self { base, len: page };
        mapping.resize(len)?;
        Ok(mapping)
    }

    /// Keeps the content, and may move it. Nothing may borrow from it.
    pub(in crate::sys) fn resize(&mut self, len: usize) -> SysResult<()> {
        // SAFETY: the range is this mapping's.
        let base = unsafe { syscall!(SYS_mremap, self.base, self.len, len, libc::MREMAP_MAYMOVE) }?;
        self.base = ptr::with_exposed_provenance_mut(base);
        self.len = len;
        Ok(())
    }

    fn unlock(&self) {
        // SAFETY: the range is this mapping's. Where the call is refused, the memory still works.
        let _ = unsafe { syscall!(SYS_munlock, self.base, self.len) };
    }

    pub(in crate::sys) fn forbid_first_page(&self) -> SysResult<()> {
        // SAFETY: the page is this mapping's, and nothing borrows from it yet.
        unsafe { syscall!(SYS_mprotect, self.base, page_size(), libc::PROT_NONE) }.map(drop)
    }

    /// A file's memory, which a forked child does not get.
    pub(in crate::sys) fn shared(descriptor: i32, len: usize) -> SysResult<Self> {
        let mapping =
            Self::new(len, READ_WRITE, libc::MAP_SHARED | libc::MAP_POPULATE, descriptor)?;
        mapping.advise(libc::MADV_DONTFORK)?;
        Ok(mapping)
    }

    fn advise(&self, advice: i32) -> SysResult<()> {
        // SAFETY: the range is this mapping's, and nothing borrows from it yet.
        unsafe { syscall!(SYS_madvise, self.base, self.len, advice) }.map(drop)
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.base
    }

    pub(in crate::sys) fn leak(self) -> *mut u8 {
        ManuallyDrop::new(self).base
    }
}

impl Drop for Mmap {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping's, and borrows of it have ended.
        let _ = unsafe { syscall!(SYS_munmap, self.base, self.len) };
    }
}

/// Gives the kernel back the pages that lie wholly in the range, unless they are locked.
///
/// # Safety
///
/// The range must be private anonymous memory whose content nobody needs.
pub(super) unsafe fn discard_whole_pages(start: *mut u8, bytes: usize) {
    let page = page_size();
    let first = start.addr().next_multiple_of(page);
    let end = (start.addr() + bytes) / page * page;
    // SAFETY: by the caller's promise.
    let _ = unsafe { syscall!(SYS_madvise, first, end.saturating_sub(first), libc::MADV_DONTNEED) };
}

/// Pages that each take a fault of the cheapest kind when they are read.
pub struct ScratchPages(Mmap);

impl ScratchPages {
    pub fn new(pages: usize) -> SysResult<Self> {
        Mmap::unlocked(pages * page_size()).map(Self)
    }

    /// Makes them fault again.
    pub fn discard(&self) -> SysResult<()> {
        self.0.advise(libc::MADV_DONTNEED)
    }

    pub fn read_each(&self) {
        for offset in (0..self.0.len).step_by(page_size()) {
            // SAFETY: the page is mapped readable.
            unsafe { self.0.base.add(offset).read_volatile() };
        }
    }
}

/// A page for taking page faults on purpose.
pub struct ScratchPage(Mmap);

impl ScratchPage {
    pub fn new() -> SysResult<Self> {
        Mmap::anonymous(page_size()).map(Self)
    }

    /// Takes a fault, also if the page is in memory.
    pub fn fault(&self) {
        // Under `mlockall` the page is locked, and the kernel would refuse to drop it.
        self.0.unlock();
        let _ = self.0.advise(libc::MADV_DONTNEED);
        self.touch();
    }

    #[inline(always)]
    pub fn touch(&self) {
        // SAFETY: the page is mapped writable and holds nothing.
        unsafe { self.0.base.write_volatile(1) }
    }
}
