//! A one-page ring that only the thread that mapped it looks at.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

use bytemuck::Zeroable;
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::event::PerfFd;
use super::ring_mapping::RingMapping;
use crate::sys::SysResult;
use crate::sys::os::mapping::{Mmap, page_size};
use crate::sys::os::thread;

/// To any other thread it appears unmapped. So the owner can read it with no lock, and nobody
/// can unmap it in the middle of that read. The owner must unmap it before it exits.
#[derive(Default, Zeroable)]
pub struct ThreadRing {
    owner: AtomicUsize,
    page: AtomicPtr<perf_event_mmap_page>,
}

impl ThreadRing {
    pub fn map(&self, event: PerfFd) -> SysResult<()> {
        let mapping = RingMapping::new(event, page_size(), libc::PROT_READ)?;
        self.page.store(mapping.leak().cast(), SeqCst);
        self.owner.store(thread::pointer(), SeqCst);
        Ok(())
    }

    pub fn unmap(&self) {
        if let Some(page) = self.page() {
            self.owner.store(0, SeqCst);
            self.page.store(ptr::null_mut(), SeqCst);
            drop(Mmap { base: page.cast(), len: 2 * page_size() });
        }
    }

    /// With exclusive access, any thread can be sure that nobody is reading.
    pub fn unmap_from_anywhere(&mut self) {
        if *self.owner.get_mut() != 0 {
            *self.owner.get_mut() = thread::pointer();
            self.unmap();
        }
    }

    /// By any thread.
    pub fn is_mapped(&self) -> bool {
        self.owner.load(Relaxed) != 0
    }

    #[inline(always)]
    fn page(&self) -> Option<*mut perf_event_mmap_page> {
        (self.owner.load(Acquire) == thread::pointer()).then(|| self.page.load(Relaxed))
    }

    /// How many bytes the kernel has written in all.
    #[inline(always)]
    pub fn head(&self) -> Option<u64> {
        // SAFETY: the page is mapped while this thread owns it. A relaxed load may be made from
        // read-only memory.
        self.page()
            .map(|page| unsafe { AtomicU64::from_ptr(&raw mut (*page).data_head) }.load(Relaxed))
    }

    /// Changes whenever an event that uses this ring is put on the CPU.
    pub fn sequence(&self) -> Option<u32> {
        // SAFETY: as in `head`.
        self.page().map(|page| unsafe { AtomicU32::from_ptr(&raw mut (*page).lock) }.load(Relaxed))
    }
}
