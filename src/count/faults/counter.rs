//! One counting event, and its last known value.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, compiler_fence};

use bytemuck::Zeroable;

use super::watch::Watch;
use crate::sys::perf::event::PerfFd;
use crate::sys::perf::tagged_fd::TaggedFdCell;
use crate::sys::{Errno, SysResult};

const NO_HEAD: u64 = u64::MAX;

#[derive(Default, Zeroable)]
pub struct Counter {
    pub descriptor: TaggedFdCell,
    /// `count` is current for as long as the watch's head equals this.
    quiet_head: AtomicU64,
    count: AtomicU64,
    /// Keeps a signal handler from remembering a value in the middle of an older one.
    remembering: AtomicBool,
}

impl Counter {
    /// For the call that opened it, or that has just checked it.
    pub fn perf_fd(&self) -> SysResult<PerfFd> {
        self.descriptor.get().map(|tagged| tagged.unchecked()).ok_or(Errno(libc::EBADF))
    }

    pub fn is_ours(&self) -> bool {
        self.descriptor.get().is_some_and(|tagged| tagged.checked_cheaply().is_ok())
    }

    pub fn close(&self) {
        self.descriptor.close();
    }

    pub fn forget_count(&self) {
        self.quiet_head.store(NO_HEAD, Relaxed);
    }

    /// The count, if no fault has happened since it was read.
    #[inline(always)]
    pub fn quiet_count(&self, watch: &Watch) -> Option<u64> {
        let quiet_head = self.quiet_head.load(Acquire);
        let count = self.count.load(Acquire);
        (watch.head() == Some(quiet_head)).then_some(count)
    }

    /// Only the watched thread may call this. Another could see a fault in the ring that has not
    /// reached the counter yet.
    pub fn read_and_remember(&self, watch: &Watch) -> SysResult<u64> {
        let nested = self.remembering.load(Relaxed);
        self.remembering.store(true, Relaxed);
        compiler_fence(SeqCst);
        let head = watch.armed_head();
        let read = self.read();
        if !nested && let Ok(count) = read {
            if count == self.count.load(Relaxed) {
                watch.note_quiet_read();
            }
            self.remember(head, count);
        }
        self.remembering.store(nested, Release);
        read
    }

    pub fn read(&self) -> SysResult<u64> {
        let mut count = [0];
        self.descriptor.get().ok_or(Errno(libc::EBADF))?.read(&mut count)?;
        Ok(count[0])
    }

    /// Counts from zero, so that a caller who reads the descriptor directly sees what we report.
    pub fn restart(&self, watch: &Watch) -> SysResult<()> {
        let head = watch.armed_head();
        if head.is_none() || self.quiet_count(watch) != Some(0) {
            self.perf_fd()?.reset()?;
        }
        self.remembering.store(false, Relaxed);
        self.remember(head, 0);
        Ok(())
    }

    /// `head` must be from before the moment at which `count` was true.
    fn remember(&self, head: Option<u64>, count: u64) {
        self.count.store(count, Release);
        self.quiet_head.store(head.unwrap_or(NO_HEAD), Release);
    }
}
