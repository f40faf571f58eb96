//! The memory that an event shares with the kernel: a header page, and then its ring.

use std::mem::ManuallyDrop;
use std::ops::Deref;

use super::event::PerfFd;
use crate::sys::SysResult;
use crate::sys::os::epoch::Epoch;
use crate::sys::os::mapping::{Mmap, page_size};

/// Unmapped on drop, except in a forked child. That does not get the mapping, and must not unmap
/// what took its place.
pub struct RingMapping {
    mapping: ManuallyDrop<Mmap>,
    epoch: Epoch,
}

impl RingMapping {
    /// The kernel overwrites a ring that is mapped read-only.
    pub(super) fn new(event: PerfFd, data_bytes: usize, protection: i32) -> SysResult<Self> {
        let flags = libc::MAP_SHARED | libc::MAP_POPULATE;
        Self::own(Mmap::new(page_size() + data_bytes, protection, flags, event.raw())?)
    }

    pub(super) fn own(mapping: Mmap) -> SysResult<Self> {
        let epoch = Epoch::current()?;
        Ok(Self { mapping: ManuallyDrop::new(mapping), epoch })
    }

    pub(super) fn leak(self) -> *mut u8 {
        ManuallyDrop::new(self).mapping.as_ptr()
    }
}

impl Deref for RingMapping {
    type Target = Mmap;

    #[inline(always)]
    fn deref(&self) -> &Mmap {
        &self.mapping
    }
}

impl Drop for RingMapping {
    fn drop(&mut self) {
        if self.epoch.is_current() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.mapping) }
        }
    }
}
