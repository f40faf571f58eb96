//! Hands records from the guarded thread to any other, with no lock and no allocation.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::record::{FAULT_WORDS, Happening, Record, fault_words};
use crate::sys::SysResult;
use crate::sys::record::{Layout, Origin, Raw, Sample};
use crate::sys::ring::Records;
use crate::sys::wiped::Wiped;

// The words before the queues.
const TOTAL: usize = 0;
const OPEN_BLOCK: usize = 1;
const QUEUES: usize = 2;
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

    fn push(self, words: &[AtomicU64], content: impl Iterator<Item = u64>) {
        let written = words[self.start + WRITTEN].load(Relaxed);
        if written - words[self.start + READ].load(Acquire) < self.capacity as u64 {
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
        decode: impl Fn(&[u64]) -> Option<Happening>,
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
            records.extend(decode(&entry[LABEL_WORDS..]).map(|what| Record {
                position,
                block,
                what,
            }));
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
            capacity: MOST_MAPPINGS,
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

    pub fn push_fault(&self, label: [u64; LABEL_WORDS], origin: Origin, sample: &Sample<'_>) {
        self.faults.push(&self.words, label.into_iter().chain(fault_words(origin, sample)));
    }

    pub fn push_mapping(&self, label: [u64; LABEL_WORDS], raw: Raw<'_>) {
        self.mappings.push(&self.words, label.iter().chain(raw.0).copied());
    }

    /// Those from before a position in the ring, in their order.
    pub fn pop_before(&self, end: u64, layout: Layout) -> Vec<Record> {
        let mut records = Vec::new();
        let fault = |words: &[u64]| Some(Happening::fault(words.iter().copied()));
        let mapping = |words: &[u64]| Happening::parse(layout, Records(words).next()?);
        self.faults.pop_before(&self.words, end, fault, &mut records);
        self.mappings.pop_before(&self.words, end, mapping, &mut records);
        records.sort_by_key(|record| record.position);
        records
    }
}
