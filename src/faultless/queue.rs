//! A bounded queue from one thread to another, which takes no lock and cannot fault.
//!
//! One thread pushes, and one at a time pops. Two counts only grow: the entries written, and those read.
//! The entries between them belong to the reader and the rest to the writer, and each side moves its
//! count only when it has finished with an entry. The one exception is `push_over_oldest`, which moves the
//! reader's count. So the reader looks at that count again after it has copied an entry.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bytemuck::Pod;

use super::sync::{AtomicU64, fence};
use super::wiped::Wiped;
use crate::sys::SysResult;

const COUNT_WORDS: usize = 2;

struct Counts<'a> {
    written: &'a AtomicU64,
    read: &'a AtomicU64,
}

/// An entry is a `T` made of whole words, and a tail of further words whose length `new` fixes.
pub struct Queue<T> {
    /// The counts, and then the entries.
    words: Wiped<AtomicU64>,
    capacity: usize,
    entry_words: usize,
    item: PhantomData<T>,
}

impl<T: Pod> Queue<T> {
    const ITEM_WORDS: usize = size_of::<T>() / size_of::<u64>();

    pub fn new(capacity: usize, tail_words: usize) -> SysResult<Self> {
        let entry_words = Self::ITEM_WORDS + tail_words;
        let words = Wiped::new(COUNT_WORDS + capacity * entry_words)?;
        Ok(Self { words, capacity, entry_words, item: PhantomData })
    }

    fn counts(&self) -> Counts<'_> {
        Counts { written: &self.words[0], read: &self.words[1] }
    }

    fn entry(&self, number: u64) -> &[AtomicU64] {
        let entries = &self.words[COUNT_WORDS..];
        &entries[number as usize % self.capacity * self.entry_words..][..self.entry_words]
    }

    /// How many more entries fit. For the writer.
    pub fn room(&self) -> u64 {
        let counts = self.counts();
        self.capacity as u64 + counts.read.load(Acquire) - counts.written.load(Relaxed)
    }

    /// Does nothing if the queue is full. The tail is cut to its length, or padded with zeros.
    pub fn push(&self, item: &T, tail: impl Iterator<Item = u64>) {
        if self.room() == 0 {
            return;
        }
        let written = self.counts().written;
        let number = written.load(Relaxed);
        let item: &[u64] = bytemuck::cast_slice(std::slice::from_ref(item));
        let content = item.iter().copied().chain(tail).chain(std::iter::repeat(0));
        for (cell, word) in self.entry(number).iter().zip(content) {
            cell.store(word, Relaxed);
        }
        written.store(number + 1, Release);
    }

    /// Drops the oldest entry if the queue is full.
    pub fn push_over_oldest(&self, item: &T, tail: impl Iterator<Item = u64>) {
        let Counts { written, read } = self.counts();
        let oldest_to_keep = (written.load(Relaxed) + 1).saturating_sub(self.capacity as u64);
        read.fetch_max(oldest_to_keep, Acquire);
        fence(Release);
        self.push(item, tail);
    }

    /// Takes entries from the front for as long as `accept` returns true.
    pub fn pop_while(&self, mut accept: impl FnMut(&T, &[u64]) -> bool) {
        let counts = self.counts();
        let mut words = Vec::new();
        for number in counts.read.load(Relaxed)..counts.written.load(Acquire) {
            words.clear();
            words.extend(self.entry(number).iter().map(|cell| cell.load(Relaxed)));
            fence(Acquire);
            if counts.read.load(Relaxed) > number {
                continue;
            }
            let (item, tail) = words.split_at(Self::ITEM_WORDS);
            if !accept(&bytemuck::cast_slice(item)[0], tail) {
                break;
            }
            counts.read.fetch_max(number + 1, Release);
        }
    }

    /// Only before another thread has it.
    pub fn clear(&self) {
        let counts = self.counts();
        counts.written.store(0, Relaxed);
        counts.read.store(0, Relaxed);
    }
}
