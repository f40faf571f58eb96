//! What a measured thread keeps for all its measurements.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use super::fallback::RusageFallback;
use super::idle::IdleSlots;
use super::kind::{Kind, KindSet};
use super::watch::Watch;
use crate::sys::os::thread;

/// About as many quiet reads as it takes to win back the cost of opening and closing watches.
const READS_WORTH_A_WATCH: u32 = 64;

#[derive(Default)]
pub struct ThreadState {
    /// The thread's pointer, or zero once it has exited.
    owner: AtomicUsize,
    pub watches: [Watch; 2],
    reads: AtomicU32,
    /// The last measurements were read too seldom to pay for watches that cannot be cached.
    seldom_read: AtomicBool,
    pub idle: IdleSlots,
    /// How often it has had to open counters, and since which of the registry's rounds.
    pub opens: AtomicU32,
    pub opening_since: AtomicU32,
    /// The round of its last measurement.
    pub started_in: AtomicU32,
    running: AtomicU32,
    /// The thread itself and its running measurements. At zero this record is free.
    holders: AtomicU32,
    index: AtomicU32,
    /// Its exit has been put off once, to come after the host's own thread destructors.
    pub exit_deferred: AtomicBool,
    pub fallback: RusageFallback,
}

impl ThreadState {
    pub fn assign_to_caller(&self, index: u32) {
        self.index.store(index, Relaxed);
        self.holders.store(1, Relaxed);
        self.reads.store(0, Relaxed);
        self.opens.store(0, Relaxed);
        for flag in [&self.seldom_read, &self.exit_deferred] {
            flag.store(false, Relaxed);
        }
        self.fallback.assign_to_caller();
        self.owner.store(thread::pointer(), Release);
    }

    pub fn note_exit(&self) {
        if self.is_measuring() {
            self.fallback.save_at_exit();
        }
        self.owner.store(0, Release);
        self.close_watches();
    }

    #[inline(always)]
    pub fn is_caller(&self) -> bool {
        self.owner.load(Relaxed) == thread::pointer()
    }

    #[inline(always)]
    pub fn watch(&self, kind: Kind) -> &Watch {
        &self.watches[kind as usize]
    }

    #[inline(always)]
    pub fn count_read(&self) {
        self.reads.store(self.reads.load(Relaxed).wrapping_add(1), Relaxed);
    }

    pub fn is_measuring(&self) -> bool {
        self.depth() != 0
    }

    /// How many of its measurements are running.
    pub fn depth(&self) -> usize {
        self.running.load(Acquire) as usize
    }

    #[inline(always)]
    pub fn index(&self) -> u32 {
        self.index.load(Relaxed)
    }

    /// Any thread may ask.
    pub fn has_rings(&self) -> bool {
        self.watches.iter().any(Watch::has_ring)
    }

    /// A counter compares its watch's head with an earlier one, so a watch is replaced only between measurements.
    pub fn should_replace_watches(&self) -> bool {
        !self.is_measuring() && self.watches.iter().any(Watch::is_orphaned)
    }

    #[inline(never)]
    pub fn open_watches(&self, kinds: KindSet, keeps_events: bool) {
        if keeps_events || !self.seldom_read.load(Relaxed) {
            for kind in kinds.iter().filter(|&kind| self.watch(kind).head().is_none()) {
                let _ = self.watch(kind).open(kind.attr());
            }
        }
    }

    /// What kept a watch from opening may have passed.
    pub fn retry_watches(&self, kinds: KindSet) {
        if self.reads.load(Relaxed) >= READS_WORTH_A_WATCH {
            self.reads.store(0, Relaxed);
            self.open_watches(kinds, true);
        }
    }

    pub fn close_watches(&self) {
        self.watches.iter().for_each(Watch::close);
    }

    pub fn enter(&self) {
        self.holders.fetch_add(1, AcqRel);
        self.running.fetch_add(1, AcqRel);
    }

    /// Ends a measurement, on any thread. `may_unmap` says that the caller is the measured thread, outside a
    /// signal handler. Anyone else could unmap a ring in the middle of that thread's read.
    pub fn leave(&self, may_unmap: bool, keeps_events: bool) {
        if self.running.fetch_sub(1, AcqRel) == 1 && !keeps_events {
            self.seldom_read.store(self.reads.swap(0, Relaxed) < READS_WORTH_A_WATCH, Relaxed);
            self.watches.iter().for_each(if may_unmap {
                Watch::close
            } else {
                Watch::close_descriptor
            });
        }
    }

    /// Returns whether that was the last hold.
    pub fn drop_hold(&self) -> bool {
        self.holders.fetch_sub(1, AcqRel) == 1
    }
}
