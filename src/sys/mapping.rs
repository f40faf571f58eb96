//! Memory mappings.

use std::mem::ManuallyDrop;
use std::ptr;

use super::event::Event;
use super::process::Epoch;
use super::{SysResult, syscall};

pub fn page_size() -> usize {
    // SAFETY: takes no pointer.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// A mapping, removed on drop.
pub struct Mapping {
    pub(super) base: *mut u8,
    pub(super) len: usize,
    /// A forked child does not get a ring, and must not unmap what took its place.
    pub(super) only_in: Option<Epoch>,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for Mapping {}
// SAFETY: by itself it gives no access to the memory.
unsafe impl Sync for Mapping {}

const READ_WRITE: i32 = libc::PROT_READ | libc::PROT_WRITE;
const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;

impl Mapping {
    fn new(len: usize, protection: i32, flags: i32, fd: i32) -> SysResult<Self> {
        // SAFETY: the kernel picks the address, so no existing memory is affected.
        let base = unsafe { syscall!(SYS_mmap, 0, len, protection, flags, fd, 0) }?;
        Ok(Self { base: ptr::with_exposed_provenance_mut(base), len, only_in: None })
    }

    /// Memory that never faults: it is present from the start, and a fork gives the child zeros
    /// instead of making the parent's pages copy-on-write.
    pub(super) fn wiped_on_fork(len: usize) -> SysResult<Self> {
        let mapping = Self::new(len, READ_WRITE, ANONYMOUS | libc::MAP_POPULATE, -1)?;
        mapping.advise(libc::MADV_WIPEONFORK)?;
        Ok(mapping)
    }

    pub(super) fn anonymous(len: usize) -> SysResult<Self> {
        Self::new(len, READ_WRITE, ANONYMOUS, -1)
    }

    /// A file's memory, which a forked child does not get.
    pub(super) fn shared(descriptor: i32, len: usize) -> SysResult<Self> {
        let mapping =
            Self::new(len, READ_WRITE, libc::MAP_SHARED | libc::MAP_POPULATE, descriptor)?;
        mapping.advise(libc::MADV_DONTFORK)?;
        Ok(mapping)
    }

    /// An event's header page and `data_bytes` of ring. The kernel overwrites a read-only ring.
    pub(super) fn ring(event: Event, data_bytes: usize, protection: i32) -> SysResult<Self> {
        let flags = libc::MAP_SHARED | libc::MAP_POPULATE;
        let epoch = Epoch::current()?;
        let mut mapping = Self::new(page_size() + data_bytes, protection, flags, event.raw())?;
        mapping.only_in = Some(epoch);
        Ok(mapping)
    }

    fn advise(&self, advice: i32) -> SysResult<()> {
        // SAFETY: the range is this mapping's, and nothing borrows from it yet.
        unsafe { syscall!(SYS_madvise, self.base, self.len, advice) }.map(drop)
    }

    pub(super) fn leak(self) -> *mut u8 {
        ManuallyDrop::new(self).base
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.only_in.is_none_or(Epoch::is_current) {
            // SAFETY: the range is this mapping's, and borrows of it have ended.
            let _ = unsafe { syscall!(SYS_munmap, self.base, self.len) };
        }
    }
}

/// A page for taking page faults on purpose.
pub struct ScratchPage(Mapping);

impl ScratchPage {
    pub fn new() -> SysResult<Self> {
        Mapping::anonymous(page_size()).map(Self)
    }

    /// Makes the next `touch` fault.
    pub fn discard(&self) -> SysResult<()> {
        // Under `mlockall` the page is locked, and the kernel would refuse to drop it.
        // SAFETY: the range is this mapping's.
        let _ = unsafe { syscall!(SYS_munlock, self.0.base, self.0.len) };
        self.0.advise(libc::MADV_DONTNEED)
    }

    #[inline(always)]
    pub fn touch(&self) {
        // SAFETY: the page is mapped writable and holds nothing.
        unsafe { self.0.base.write_volatile(1) }
    }
}
