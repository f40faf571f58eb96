//! The samples from the starts of a guard's faults, which give their durations and causes.
//!
//! They have a ring and a queue of their own, so that no count can take one for a fault. A guard that cannot
//! have them works without.

use bytemuck::{Pod, Zeroable};
use perf_event_open_sys::bindings as abi;

use crate::faultless::queue::Queue;
use crate::session;
use crate::sys::perf::event::{self, Attr, Link, Target};
use crate::sys::perf::record::{Layout, Raw};
use crate::sys::perf::ring::{Records, Ring, RingObserver};

pub(super) const NO_PAGE_SIZE: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub time: u64,
    pub addr: u64,
    page_bytes: u64,
}

impl Entry {
    pub fn page_bytes(&self) -> Option<u64> {
        Some(self.page_bytes).filter(|&bytes| bytes != NO_PAGE_SIZE)
    }
}

pub struct Entries {
    /// It keeps the sampler alive.
    ring: RingObserver,
    layout: Layout,
    queue: Queue<Entry>,
}

impl Entries {
    /// `attr` is that of the guard's sampler. The ring is for the guarded thread.
    pub fn open(
        mut attr: Attr,
        tid: i32,
        capacity: usize,
        ring_bytes: usize,
    ) -> Option<(Self, Ring)> {
        let layout = Layout::of_fault_entries();
        layout.apply(&mut attr);
        attr.config = abi::PERF_COUNT_SW_PAGE_FAULTS.into();
        // It then fires last, so that it changes no other sampler's records.
        attr.set_pinned(1);
        let sampler = event::open(&attr, Target { tid, cpu: -1 }, Link::Alone).ok()?;
        session::remember(sampler.perf_fd().id().ok()?, &attr);
        let mut ring = Ring::map_at_most(sampler.perf_fd(), ring_bytes).ok()?;
        ring.reserve_for_any_record().ok()?;
        Some((Self { ring: ring.observer(), layout, queue: Queue::new(capacity, 0).ok()? }, ring))
    }

    fn parse(&self, raw: Raw<'_>) -> Option<Entry> {
        let (origin, sample) =
            self.layout.parse_sample(Some(raw).filter(|raw| raw.is_sample())?)?;
        Some(Entry {
            time: origin.time,
            addr: sample.addr,
            page_bytes: sample.page_bytes.unwrap_or(NO_PAGE_SIZE),
        })
    }

    /// For the guarded thread. Those from outside a block are dropped.
    pub fn hand_over(&self, ring: &mut Ring, is_in_block: bool) {
        if !is_in_block {
            return ring.skip();
        }
        ring.drain(|raw| {
            self.parse(raw).iter().for_each(|entry| self.queue.push(entry, std::iter::empty()))
        });
    }

    /// Only before another thread has it.
    pub fn clear(&self) {
        self.queue.clear();
    }

    /// Shows those that were handed over, and then those in the ring. The latter may come again.
    pub fn collect(&self, is_in_block: bool, mut visit: impl FnMut(Entry)) {
        let in_ring = if is_in_block { self.ring.snapshot().words } else { Vec::new() };
        self.queue.pop_while(|&entry, _| {
            visit(entry);
            true
        });
        Records(&in_ring).filter_map(|raw| self.parse(raw)).for_each(visit);
    }
}
