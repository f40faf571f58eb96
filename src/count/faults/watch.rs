//! Tells a thread, with no system call, that it has not faulted.
//!
//! A sampler writes an empty record for each fault, so a ring head that stands still means a count
//! that stands still. The head is never used as a count: on some kernels another sampler of the
//! same fault inflates our records.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::Zeroable;

use crate::sys::os::process;
use crate::sys::perf::event::{self, Attr, Link, PerfFd, Target};
use crate::sys::perf::tagged_fd::{TaggedFd, TaggedFdCell};
use crate::sys::perf::thread_ring::ThreadRing;
use crate::sys::{Errno, SysResult};

/// The kernel switches the sampler off after this many faults, which bounds its cost in a storm.
const BUDGET: u32 = 64;
const SMALLEST_RECORD: u64 = 8;
/// How many reads must find no new fault before the sampler is worth arming again.
const QUIET_READS_TO_ARM: u32 = 4;
/// Samplers only save time, so they take descriptors only from the lowest quarter of the range.
const DESCRIPTOR_SHARE: u64 = 4;

#[derive(Default, Zeroable)]
pub struct Watch {
    ring: ThreadRing,
    sampler: TaggedFdCell,
    /// From this head on the budget may be spent, and a still head proves nothing.
    spent_at: AtomicU64,
    quiet_reads: AtomicU32,
}

impl Watch {
    /// `None` where there is no ring, and on every thread but the watched one.
    #[inline(always)]
    pub fn head(&self) -> Option<u64> {
        self.ring.head()
    }

    /// The head, if the next fault is certain to move it.
    pub fn armed_head(&self) -> Option<u64> {
        self.head().filter(|&head| head < self.spent_at.load(Relaxed))
    }

    pub fn has_ring(&self) -> bool {
        self.ring.is_mapped()
    }

    pub fn sequence(&self) -> Option<u32> {
        self.ring.sequence()
    }

    pub fn descriptor(&self) -> Option<TaggedFd> {
        self.sampler.get()
    }

    /// The ring is there, but its sampler can never be armed again.
    pub fn is_orphaned(&self) -> bool {
        self.head().is_some() && self.sampler.get().is_none()
    }

    /// Watches the calling thread. Without a watch, plain reads give the same numbers.
    pub fn open(&self, mut attr: Attr) -> SysResult<()> {
        attr.set_disabled(1);
        attr.sample_period = 1;
        let sampler = event::open(&attr, Target::CALLER, Link::Alone)?;
        if sampler.raw() as u64 >= process::descriptor_limit()?.soft / DESCRIPTOR_SHARE {
            return Err(Errno(libc::EMFILE));
        }
        self.spent_at.store(0, Relaxed);
        self.ring.map(sampler.perf_fd())?;
        self.sampler.set(Some(TaggedFd::new(sampler)?));
        self.arm();
        Ok(())
    }

    /// Any thread may close the descriptor. The ring keeps the sampler itself alive.
    pub fn close_descriptor(&self) {
        self.sampler.close();
    }

    pub fn close(&self) {
        self.ring.unmap();
        self.sampler.close();
    }

    pub fn close_from_anywhere(&mut self) {
        self.ring.unmap_from_anywhere();
        self.sampler.close();
    }

    /// Takes the descriptor out meanwhile, so that no other thread or signal handler uses it.
    fn with_sampler(&self, action: impl FnOnce(PerfFd) -> SysResult<()>) -> SysResult<()> {
        let sampler = self.sampler.take().ok_or(Errno(libc::EBADF))?;
        let result = action(sampler.checked()?);
        self.sampler.set(Some(sampler));
        result
    }

    #[inline(never)]
    fn arm(&self) {
        let _ = self.with_sampler(|sampler| {
            let head = self.head().ok_or(Errno(libc::EBADF))?;
            sampler.refresh(BUDGET)?;
            self.spent_at.store(head + u64::from(BUDGET) * SMALLEST_RECORD, Relaxed);
            Ok(())
        });
    }

    /// Notes that a `read` found no new fault. After a few of those, a sampler that has spent its budget is
    /// armed again.
    pub fn note_quiet_read(&self) {
        if self.head().is_some() && self.armed_head().is_none() {
            let quiet_reads = self.quiet_reads.load(Relaxed) + 1;
            self.quiet_reads.store(quiet_reads % QUIET_READS_TO_ARM, Relaxed);
            if quiet_reads == QUIET_READS_TO_ARM {
                self.arm();
            }
        }
    }

    /// Undoes a `prctl` by which the host disabled all its events, or else stops trusting the head.
    pub fn revive(&self) {
        if self.armed_head().is_some() && self.with_sampler(PerfFd::enable).is_err() {
            self.spent_at.store(0, Relaxed);
        }
    }

    /// Makes `sequence` show when `counter` goes from disabled to enabled.
    pub fn observe(&self, counter: PerfFd) -> bool {
        self.with_sampler(|sampler| counter.redirect_to(sampler)).is_ok()
    }
}
