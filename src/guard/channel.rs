//! Hands records from the guarded thread to any other, with no lock and no allocation.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxBuildHasher;

use super::record::{Fault, Fill, Label, Record, RecordBody};
use crate::faultless::queue::Queue;
use crate::faultless::wiped::Wiped;
use crate::sys::SysResult;
use crate::sys::perf::record::{self, ChainGaps, Layout, Origin, Raw, SampleRecord};
use crate::sys::perf::ring::Records;

/// What the two sides tell each other beside the records.
#[derive(Default, Zeroable)]
struct Status {
    faults: AtomicU64,
    /// The number of the open block plus one, or zero.
    open_block: AtomicU64,
    seen_to: AtomicU64,
    /// A hash of the last mapping that was pushed.
    last_mapping: AtomicU64,
    blocks_on_other_threads: AtomicU64,
}

const MOST_MAPPINGS: usize = 64;
/// Enough for a record with a path of 255 bytes.
const MAPPING_WORDS: usize = 44;
const MOST_FILLS: usize = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct QueuedFault {
    label: Label,
    fault: Fault,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct QueuedFill {
    label: Label,
    /// Zero if it is not known.
    address: u64,
    faults: u64,
}

/// One thread pushes, and one at a time pops.
pub struct Channel {
    status: Wiped<Status>,
    /// Each with its call chain as the tail.
    faults: Queue<QueuedFault>,
    /// Each with the kernel's record as the tail.
    mappings: Queue<Label>,
    fills: Queue<QueuedFill>,
}

impl Channel {
    pub fn new(capacity: usize, depth: usize) -> SysResult<Self> {
        Ok(Self {
            status: Wiped::new(1)?,
            faults: Queue::new(capacity, depth)?,
            mappings: Queue::new(MOST_MAPPINGS + 1, MAPPING_WORDS)?,
            fills: Queue::new(MOST_FILLS, 0)?,
        })
    }

    /// The guarded faults that have left the ring, whether or not there was room for them.
    pub fn faults(&self) -> u64 {
        self.status.only().faults.load(Acquire)
    }

    pub fn add_faults(&self, faults: u64) {
        self.status.only().faults.fetch_add(faults, Release);
    }

    pub fn blocks_on_other_threads(&self) -> u64 {
        self.status.only().blocks_on_other_threads.load(Relaxed)
    }

    /// Any thread may call this.
    pub fn add_block_on_other_thread(&self) {
        self.status.only().blocks_on_other_threads.fetch_add(1, Relaxed);
    }

    /// The block that what is in the ring belongs to.
    pub fn open_block(&self) -> Option<u64> {
        self.status.only().open_block.load(Acquire).checked_sub(1)
    }

    #[inline(always)]
    pub fn set_open_block(&self, block: Option<u64>) {
        self.status.only().open_block.store(block.map_or(0, |block| block + 1), Release);
    }

    /// Records from before this position in the ring have been collected, and need no handing over.
    pub fn seen_to(&self) -> u64 {
        self.status.only().seen_to.load(Relaxed)
    }

    pub fn advance_seen_to(&self, position: u64) {
        self.status.only().seen_to.fetch_max(position, Relaxed);
    }

    /// Only before another thread has it.
    pub fn clear(&self) {
        let Status { faults, open_block, seen_to, last_mapping, blocks_on_other_threads } =
            self.status.only();
        for word in [faults, open_block, seen_to, last_mapping, blocks_on_other_threads] {
            word.store(0, Relaxed);
        }
        self.faults.clear();
        self.mappings.clear();
        self.fills.clear();
    }

    pub fn push_fault(&self, label: Label, origin: Origin, sample: &SampleRecord<'_>) {
        let queued = QueuedFault { label, fault: Fault::new(origin, sample) };
        self.faults.push(&queued, record::frames(sample.callchain));
    }

    pub fn push_fill(&self, label: Label, fill: Fill) {
        let queued = QueuedFill { label, address: fill.address.unwrap_or(0), faults: fill.faults };
        self.fills.push(&queued, std::iter::empty());
    }

    /// A loop that maps the same range again and again takes only one entry. The queue's last entry is
    /// left without a record, which tells the reader that some were missed.
    pub fn push_mapping(&self, label: Label, raw: Raw<'_>) {
        let mapping = FxBuildHasher.hash_one((label.block, self.seen_to(), raw.without_origin()));
        if self.status.only().last_mapping.swap(mapping, Relaxed) != mapping {
            let words = if self.mappings.room() > 1 { raw.0 } else { &[] };
            self.mappings.push(&label, words.iter().copied());
        }
    }

    /// Those from before a position in the ring, in their order.
    pub fn pop_before(&self, end: u64, layout: Layout) -> Vec<Record> {
        let mut records = Vec::new();
        let mut accept = |label: Label, body: RecordBody| {
            let is_before = label.position < end;
            if is_before {
                records.push(Record { label, body });
            }
            is_before
        };
        self.faults.pop_while(|queued, tail| {
            let callchain = tail.iter().copied().take_while(|&address| address != 0).collect();
            accept(
                queued.label,
                RecordBody::Fault {
                    fault: queued.fault,
                    callchain,
                    gaps: ChainGaps::default(),
                    entry: None,
                    cost: None,
                },
            )
        });
        self.mappings.pop_while(|&label, tail| {
            let whole = Records(tail).next().and_then(|raw| RecordBody::parse(layout, raw));
            accept(label, whole.unwrap_or(RecordBody::MappingsMissed))
        });
        self.fills.pop_while(|queued, _| {
            let address = Some(queued.address).filter(|&address| address != 0);
            accept(queued.label, RecordBody::Fill(Fill { address, faults: queued.faults }))
        });
        records.sort_by_key(|record| record.label.position);
        records
    }
}
