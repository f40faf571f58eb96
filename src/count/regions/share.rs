//! One thread's share of a region's totals.
//!
//! Only that thread writes its share, and a report must neither make it wait nor see part of a call. So
//! a share has a sequence lock: twice the number of calls, plus one while a call is being added. A reader
//! tries again if that was odd, or has changed.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::totals::{Row, Summary};
use crate::count::flags::ValueFlags;
use crate::faultless::sync::{AtomicU32, AtomicU64, Zeroable, back_off, fence};
use crate::faultless::wiped::Wiped;
use crate::sys::SysResult;

/// About a second's worth. A writer that a signal handler has interrupted may never go on.
const MOST_ATTEMPTS: u32 = 10_000;
/// The first memory for a thread's shares. Each further piece is twice the one before.
const FIRST_SUMMARIES: usize = 20;

/// A `Summary` that another thread can read. The three numbers are the bits of floats.
#[derive(Default, Zeroable)]
struct AtomicSummary {
    /// That of a share's first event locks the whole share.
    sequence: AtomicU64,
    counted: AtomicU64,
    total: AtomicU64,
    minimum: AtomicU64,
    maximum: AtomicU64,
    flags: AtomicU32,
}

impl AtomicSummary {
    #[inline(always)]
    fn load(&self) -> Summary {
        Summary {
            counted: self.counted.load(Relaxed),
            total: f64::from_bits(self.total.load(Relaxed)),
            minimum: f64::from_bits(self.minimum.load(Relaxed)),
            maximum: f64::from_bits(self.maximum.load(Relaxed)),
            flags: ValueFlags::from_bits_retain(self.flags.load(Relaxed)),
        }
    }

    #[inline(always)]
    fn store(&self, summary: Summary) {
        self.counted.store(summary.counted, Relaxed);
        self.total.store(summary.total.to_bits(), Relaxed);
        self.minimum.store(summary.minimum.to_bits(), Relaxed);
        self.maximum.store(summary.maximum.to_bits(), Relaxed);
        self.flags.store(summary.flags.bits(), Relaxed);
    }
}

#[derive(Clone)]
pub struct Share {
    memory: Arc<Wiped<AtomicSummary>>,
    /// A summary for each event.
    range: Range<usize>,
}

/// Memory for one thread's shares.
#[derive(Default)]
pub struct ShareAllocator {
    memory: Option<Arc<Wiped<AtomicSummary>>>,
    used: usize,
}

impl ShareAllocator {
    pub fn new_share(&mut self, events: usize) -> SysResult<Share> {
        let memory = match self.memory.clone() {
            Some(memory) if self.used + events <= memory.len() => memory,
            full => {
                let count = full.map_or(FIRST_SUMMARIES.max(events), |full| 2 * full.len());
                let memory = Arc::new(Wiped::new(count)?);
                self.used = 0;
                self.memory.insert(memory).clone()
            }
        };
        let share = Share { memory, range: self.used..self.used + events };
        self.used += events;
        Ok(share)
    }
}

impl Share {
    /// Takes what each event counted in one call.
    #[inline(always)]
    pub fn add_call(&self, call: impl Iterator<Item = Summary>) {
        let summaries = &self.memory[self.range.clone()];
        let sequence = &summaries[0].sequence;
        let before = sequence.load(Relaxed) & !1;
        sequence.store(before + 1, Relaxed);
        fence(Release);
        for (shared, added) in summaries.iter().zip(call) {
            let mut summary = shared.load();
            summary.merge(added);
            shared.store(summary);
        }
        sequence.store(before + 2, Release);
    }

    /// Only while nobody reads it.
    pub fn clear(&self) {
        for summary in &self.memory[self.range.clone()] {
            summary.sequence.store(0, Relaxed);
            summary.store(Summary::default());
        }
    }

    pub fn add_to(&self, row: &mut Row) {
        let shared = &self.memory[self.range.clone()];
        let sequence = &shared[0].sequence;
        let mut calls = 0;
        let mut summaries = Vec::with_capacity(shared.len());
        for attempt in 0..MOST_ATTEMPTS {
            let before = sequence.load(Acquire);
            calls = before / 2;
            summaries.clear();
            summaries.extend(shared.iter().map(AtomicSummary::load));
            fence(Acquire);
            if before.is_multiple_of(2) && sequence.load(Relaxed) == before {
                break;
            }
            back_off(attempt);
        }
        row.calls += calls;
        for (total, summary) in row.summaries.iter_mut().zip(summaries) {
            total.merge(summary);
        }
    }
}
