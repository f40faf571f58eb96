//! Hands records from the guarded thread to any other, with no lock and no allocation.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustc_hash::FxBuildHasher;

use super::record::{FAULT_WORDS, Happening, Record, fault_words};
use crate::sys::SysResult;
use crate::sys::record::{Layout, Origin, Raw, Sample};
use crate::sys::ring::Records;
use crate::sys::wiped::Wiped;

// The words before the queues.
const TOTAL: usize = 0;
const OPEN_BLOCK: usize = 1;
const SEEN_TO: usize = 2;
const LAST_MAPPING: usize = 3;
const QUEUES: usize = 4;
// The words of a queue before its entries.
const WRITTEN: usize = 0;
const READ: usize = 1;
const ENTRIES: usize = 2;
/// An entry starts with its position and its block.
const LABEL_WORDS: usize = 2;
const MOST_MAPPINGS: usize = 64;
/// Enough for a path of 255 bytes.
const MAPPING_WORDS: usize = 44;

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

    fn push(self, words: &[AtomicU64], content: impl Iterator<Item = u64>) {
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
        decode: impl Fn(&[u64]) -> Happening,
        records: &mut Vec<Record>,
    ) {
        let (read, written) = (&words[self.start + READ], &words[self.start + WRITTEN]);
        for number in read.load(Relaxed)..written.load(Acquire) {
            let entry: Vec<u64> =
                self.entry(words, number).iter().map(|cell| cell.load(Relaxed)).collect();
            let (position, block) = (entry[0], entry[1]);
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
    words: Wiped<AtomicU64>,
    faults: Queue,
    mappings: Queue,
}

impl Channel {
    pub fn new(capacity: usize, depth: usize) -> SysResult<Self> {
        let faults =
            Queue { start: QUEUES, capacity, entry_words: LABEL_WORDS + FAULT_WORDS + depth };
        let mappings = Queue {
            start: faults.end(),
            capacity: MOST_MAPPINGS + 1,
            entry_words: LABEL_WORDS + MAPPING_WORDS,
        };
        Ok(Self { words: Wiped::new(mappings.end())?, faults, mappings })
    }

    /// The guarded faults that have left the ring, whether or not there was room for them.
    pub fn total(&self) -> u64 {
        self.words[TOTAL].load(Acquire)
    }

    pub fn set_total(&self, total: u64) {
        self.words[TOTAL].store(total, Release);
    }

    /// The block that what is in the ring belongs to.
    pub fn open_block(&self) -> Option<u64> {
        self.words[OPEN_BLOCK].load(Acquire).checked_sub(1)
    }

    #[inline(always)]
    pub fn set_open_block(&self, block: Option<u64>) {
        self.words[OPEN_BLOCK].store(block.map_or(0, |block| block + 1), Release);
    }

    /// Records from before this position in the ring have been collected, and need no handing over.
    pub fn seen_to(&self) -> u64 {
        self.words[SEEN_TO].load(Relaxed)
    }

    pub fn set_seen_to(&self, position: u64) {
        self.words[SEEN_TO].store(position, Relaxed);
    }

    /// Only before another thread has it.
    pub fn clear(&self) {
        let positions =
            [self.faults, self.mappings].map(|queue| queue.start..queue.start + ENTRIES);
        (0..QUEUES)
            .chain(positions.into_iter().flatten())
            .for_each(|word| self.words[word].store(0, Relaxed));
    }

    pub fn push_fault(&self, label: [u64; LABEL_WORDS], origin: Origin, sample: &Sample<'_>) {
        self.faults.push(&self.words, label.into_iter().chain(fault_words(origin, sample)));
    }

    /// A loop that maps the same again takes no more room. The last place is for saying that it is full.
    pub fn push_mapping(&self, label @ [_, block]: [u64; LABEL_WORDS], raw: Raw<'_>) {
        let mapping = FxBuildHasher.hash_one((block, self.seen_to(), raw.without_origin()));
        if self.words[LAST_MAPPING].swap(mapping, Relaxed) != mapping {
            let content = if self.mappings.room(&self.words) > 1 { raw.0 } else { &[0] };
            self.mappings.push(&self.words, label.iter().chain(content).copied());
        }
    }

    /// Those from before a position in the ring, in their order.
    pub fn pop_before(&self, end: u64, layout: Layout) -> Vec<Record> {
        let mut records = Vec::new();
        let fault = |words: &[u64]| Happening::fault(words.iter().copied());
        let mapping = |words: &[u64]| {
            let whole = Records(words).next().and_then(|raw| Happening::parse(layout, raw));
            whole.unwrap_or(Happening::MappingsMissed)
        };
        self.faults.pop_before(&self.words, end, fault, &mut records);
        self.mappings.pop_before(&self.words, end, mapping, &mut records);
        records.sort_by_key(|record| record.position);
        records
    }
}
