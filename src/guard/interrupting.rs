//! Blocks of a signal handler that has interrupted an `enter` or a `leave`.
//!
//! The interrupted call may be in the middle of the ring, so these take nothing out of it. They count
//! the samples between two heads. Those stay intact, since the interrupted call frees no room until
//! the handler has returned.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use bytemuck::Zeroable;

use super::events::{Events, rusage_total};
use crate::sys::perf::ring::RecordCounts;

const DEEPEST: usize = 8;
const UNKNOWN: u64 = u64::MAX;

#[derive(Default, Zeroable)]
struct Start {
    /// The ring's head or, if `is_total`, the faults so far.
    mark: AtomicU64,
    is_total: AtomicBool,
    activity_outside_ring: AtomicU64,
}

/// Handlers nest, so each takes its place before it writes there, and reads before it gives it up.
#[derive(Default, Zeroable)]
pub struct InterruptingBlocks {
    depth: AtomicUsize,
    starts: [Start; DEEPEST],
}

fn read_total(events: Option<&Events>) -> Option<u64> {
    events.map_or_else(rusage_total, Events::read_total)
}

impl Start {
    fn faults_since(&self, events: Option<&Events>) -> Option<u64> {
        let mark = Some(self.mark.load(SeqCst)).filter(|&mark| mark != UNKNOWN)?;
        let since = match events {
            Some(events) if !self.is_total.load(SeqCst) => events.ring.count_since(mark)?,
            _ => RecordCounts { samples: read_total(events)?.checked_sub(mark)?, others: 0 },
        };
        let faults = since.samples;
        let has_mapped = since.others > 0;
        let activity = events.map_or(0, Events::activity_outside_ring);
        let may_have_filled = has_mapped || activity != self.activity_outside_ring.load(SeqCst);
        (faults > 0 || !may_have_filled).then_some(faults)
    }
}

impl InterruptingBlocks {
    pub fn enter(&self, events: Option<&Events>) {
        let Some(start) = self.starts.get(self.depth.fetch_add(1, SeqCst)) else { return };
        let activity = events.map_or(0, Events::activity_outside_ring);
        start.activity_outside_ring.store(activity, SeqCst);
        let head = events.filter(|events| events.ring.has_room()).map(|events| events.ring.head());
        start.is_total.store(head.is_none(), SeqCst);
        start.mark.store(head.or_else(|| read_total(events)).unwrap_or(UNKNOWN), SeqCst);
    }

    pub fn leave(&self, events: Option<&Events>) -> Option<u64> {
        let depth = self.depth.load(SeqCst).checked_sub(1)?;
        let faults = self.starts.get(depth).and_then(|start| start.faults_since(events));
        self.depth.store(depth, SeqCst);
        faults
    }
}
