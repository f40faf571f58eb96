//! Hands records from the guarded thread to any other, with no lock and no allocation.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::Zeroable;
use rustc_hash::FxBuildHasher;

use super::record::{FAULT_WORDS, Fill, Record, RecordBody, fault_words};
use crate::faultless::wiped::Wiped;
use crate::sys::SysResult;
use crate::sys::perf::record::{Layout, Origin, Raw, Sample};
use crate::sys::perf::ring::Records;

/// What the two sides tell each other beside the records.
#[derive(Default, Zeroable)]
struct Status {
    faults: AtomicU64,
    /// Plus one.
    open_block: AtomicU64,
    seen_to: AtomicU64,
    /// A hash of it.
    last_mapping: AtomicU64,
    blocks_on_other_threads: AtomicU64,
}

/// Where a record was in the ring, and the block that it belongs to.
#[derive(Clone, Copy)]
pub struct Label {
    pub position: u64,
    pub block: u64,
}

// The words of a queue before its entries.
const WRITTEN: usize = 0;
const READ: usize = 1;
const ENTRIES: usize = 2;
/// An entry starts with its position and its block.
const LABEL_WORDS: usize = 2;
const MOST_MAPPINGS: usize = 64;
/// Enough for a path of 255 bytes.
const MAPPING_WORDS: usize = 44;
const MOST_FILLS: usize = 64;
/// Its address or zero, and its faults.
const FILL_WORDS: usize = 2;

/// Where a queue lies among the words.
#[derive(Clone, Copy)]
struct Queue {
    start: usize,
    capacity: usize,
    entry_words: usize,
}

impl Queue {
    fn end(self) -> usize {
        self.start + ENTRIES + self.capacity * self.entry_words
    }

    fn entry(self, words: &[AtomicU64], number: u64) -> &[AtomicU64] {
        let first = self.start + ENTRIES + number as usize % self.capacity * self.entry_words;
        &words[first..][..self.entry_words]
    }

    fn room(self, words: &[AtomicU64]) -> u64 {
        self.capacity as u64 + words[self.start + READ].load(Acquire)
            - words[self.start + WRITTEN].load(Relaxed)
    }

    fn push(self, words: &[AtomicU64], label: Label, content: impl Iterator<Item = u64>) {
        let content = [label.position, label.block].into_iter().chain(content);
        if self.room(words) > 0 {
            let written = words[self.start + WRITTEN].load(Relaxed);
            let cells = self.entry(words, written).iter();
            cells.zip(content).for_each(|(cell, word)| cell.store(word, Relaxed));
            words[self.start + WRITTEN].store(written + 1, Release);
        }
    }

    /// Takes those from before a position in the ring.
    fn pop_before(
        self,
        words: &[AtomicU64],
        end: u64,
        decode: impl Fn(&[u64]) -> RecordBody,
        records: &mut Vec<Record>,
    ) {
        let read = &words[self.start + READ];
        let written = &words[self.start + WRITTEN];
        for number in read.load(Relaxed)..written.load(Acquire) {
            let entry: Vec<u64> =
                self.entry(words, number).iter().map(|cell| cell.load(Relaxed)).collect();
            let position = entry[0];
            let block = entry[1];
            if position >= end {
                break;
            }
            records.push(Record { position, block, what: decode(&entry[LABEL_WORDS..]) });
            read.store(number + 1, Release);
        }
    }
}

/// One thread pushes, and one at a time pops.
pub struct Channel {
    status: Wiped<Status>,
    words: Wiped<AtomicU64>,
    faults: Queue,
    mappings: Queue,
    fills: Queue,
}

impl Channel {
    pub fn new(capacity: usize, depth: usize) -> SysResult<Self> {
        let faults = Queue { start: 0, capacity, entry_words: LABEL_WORDS + FAULT_WORDS + depth };
        let mappings = Queue {
            start: faults.end(),
            capacity: MOST_MAPPINGS + 1,
            entry_words: LABEL_WORDS + MAPPING_WORDS,
        };
        let fills = Queue {
            start: mappings.end(),
            capacity: MOST_FILLS,
            entry_words: LABEL_WORDS + FILL_WORDS,
        };
        Ok(Self {
            status: Wiped::new(1)?,
            words: Wiped::new(fills.end())?,
            faults,
            mappings,
            fills,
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
        for queue in [self.faults, self.mappings, self.fills] {
            self.words[queue.start..][..ENTRIES].iter().for_each(|word| word.store(0, Relaxed));
        }
    }

    pub fn push_fault(&self, label: Label, origin: Origin, sample: &Sample<'_>) {
        self.faults.push(&self.words, label, fault_words(origin, sample));
    }

    pub fn push_fill(&self, label: Label, fill: Fill) {
        self.fills.push(&self.words, label, [fill.address.unwrap_or(0), fill.faults].into_iter());
    }

    /// A loop that maps the same again takes no more room. The last place is for saying that it is full.
    pub fn push_mapping(&self, label: Label, raw: Raw<'_>) {
        let mapping = FxBuildHasher.hash_one((label.block, self.seen_to(), raw.without_origin()));
        if self.status.only().last_mapping.swap(mapping, Relaxed) != mapping {
            let content = if self.mappings.room(&self.words) > 1 { raw.0 } else { &[0] };
            self.mappings.push(&self.words, label, content.iter().copied());
        }
    }

    /// Those from before a position in the ring, in their order.
    pub fn pop_before(&self, end: u64, layout: Layout) -> Vec<Record> {
        let mut records = Vec::new();
        let fault = |words: &[u64]| RecordBody::fault(words.iter().copied());
        let mapping = |words: &[u64]| {
            let whole = Records(words).next().and_then(|raw| RecordBody::parse(layout, raw));
            whole.unwrap_or(RecordBody::MappingsMissed)
        };
        let fill = |words: &[u64]| {
            RecordBody::Fill(Fill {
                address: Some(words[0]).filter(|&address| address != 0),
                faults: words[1],
            })
        };
        self.faults.pop_before(&self.words, end, fault, &mut records);
        self.mappings.pop_before(&self.words, end, mapping, &mut records);
        self.fills.pop_before(&self.words, end, fill, &mut records);
        records.sort_by_key(|record| record.position);
        records
    }
}
