//! How one thread's calls of each region are spread over each event's values.
//!
//! All cells of a distribution would take 15 KiB, and most stay empty. So it gets a block of cells for each doubling
//! that it meets, from memory that its thread has touched in advance. Only that thread writes, and nobody waits.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, OnceLock};

use super::totals::Row;
use crate::analysis::quantiles::{CELL_BITS, MOST_CELLS, cell_of};
use crate::faultless::wiped::Wiped;
use crate::sys::{Errno, SysResult};

const BLOCK_WORDS: usize = 1 << CELL_BITS;
const BLOCKS: usize = MOST_CELLS / BLOCK_WORDS;
/// Each further chunk is twice the one before.
const FIRST_CHUNK_WORDS: usize = 1 << 12;
/// A new name leaves room for so many blocks, and for each event of each name so many more. So a call seldom needs memory.
const SPARE_BLOCKS: usize = 64;
const SPARE_BLOCKS_EACH: usize = 4;
const MOST_CHUNKS: usize = 20;
/// An address is a chunk's number above these bits, and a word in it. No block has the address 0.
const WORD_BITS: u32 = 32;

/// Its first word is the address of the first word that is free.
#[derive(Default)]
pub struct Arena {
    chunks: [OnceLock<Wiped<AtomicU64>>; MOST_CHUNKS],
}

impl Arena {
    #[inline(always)]
    fn words(&self, address: u64) -> &[AtomicU64] {
        let chunk = self.chunks.get((address >> WORD_BITS) as usize).and_then(OnceLock::get);
        chunk.and_then(|chunk| chunk.get(address as u32 as usize..)).unwrap_or_default()
    }

    /// Whether so many words can be taken without a system call or a fault.
    #[inline(always)]
    fn has_room(&self, words: usize) -> bool {
        self.words(0).first().is_some_and(|free| self.words(free.load(Relaxed)).len() >= words)
    }

    #[inline(always)]
    pub fn has_room_for_call(&self, events: usize) -> bool {
        self.has_room(events * BLOCK_WORDS)
    }

    fn make_room(&self, words: usize) -> SysResult<()> {
        if self.has_room(words) {
            return Ok(());
        }
        let number = self
            .chunks
            .iter()
            .position(|chunk| chunk.get().is_none())
            .ok_or(Errno(libc::ENOMEM))?;
        let chunk = Wiped::new((FIRST_CHUNK_WORDS << number).max(words + words / 2))?;
        self.chunks[number].get_or_init(|| chunk);
        self.words(0)[0].store((number as u64) << WORD_BITS | 1, Relaxed);
        Ok(())
    }

    pub fn make_room_for_call(&self, events: usize) -> SysResult<()> {
        self.make_room(events * BLOCK_WORDS)
    }

    /// There must be room.
    #[inline(always)]
    fn take(&self, words: usize) -> u64 {
        let free = &self.words(0)[0];
        let address = free.load(Relaxed);
        free.store(address + words as u64, Relaxed);
        address
    }
}

pub struct Writer<'a> {
    arena: &'a Arena,
    pub period: u64,
    block_addresses: &'a [AtomicU64],
    /// It has taken some of the arena's room.
    pub has_grown: bool,
}

impl Writer<'_> {
    /// Returns false if there was no memory for it.
    #[inline(always)]
    pub fn add(&mut self, event: usize, value: u64) -> bool {
        let cell = cell_of(value);
        let block = &self.block_addresses[event * BLOCKS + cell / BLOCK_WORDS];
        if block.load(Relaxed) == 0 {
            self.has_grown = true;
            if !self.arena.has_room(BLOCK_WORDS) {
                return false;
            }
            block.store(self.arena.take(BLOCK_WORDS), Release);
        }
        let count = &self.arena.words(block.load(Relaxed))[cell % BLOCK_WORDS];
        count.store(count.load(Relaxed) + 1, Relaxed);
        true
    }
}

/// Those of one region on one thread.
#[derive(Clone)]
pub struct Distributions {
    arena: Arc<Arena>,
    /// There is its period, and then for each event the addresses of its blocks.
    address: u64,
    events: usize,
}

impl Distributions {
    /// `names` includes this one.
    pub fn new(arena: &Arc<Arena>, events: usize, names: usize) -> SysResult<Self> {
        let words = 1 + events * BLOCKS;
        arena
            .make_room(words + (SPARE_BLOCKS + SPARE_BLOCKS_EACH * events * names) * BLOCK_WORDS)?;
        Ok(Self { arena: arena.clone(), address: arena.take(words), events })
    }

    /// The number of resets before its calls.
    #[inline(always)]
    pub fn period(&self) -> u64 {
        self.arena.words(self.address)[0].load(Acquire)
    }

    #[inline(always)]
    fn block_addresses(&self) -> &[AtomicU64] {
        &self.arena.words(self.address)[1..][..self.events * BLOCKS]
    }

    /// With the place of each one's address.
    fn blocks(&self) -> impl Iterator<Item = (usize, &[AtomicU64])> {
        let addresses =
            self.block_addresses().iter().map(|address| address.load(Acquire)).enumerate();
        let taken = addresses.filter(|&(_, address)| address != 0);
        taken.map(|(place, address)| (place, &self.arena.words(address)[..BLOCK_WORDS]))
    }

    /// Nobody reads it until it has the new period.
    pub fn begin_period(&self, period: u64) {
        self.blocks().flat_map(|(_, block)| block).for_each(|cell| cell.store(0, Relaxed));
        self.arena.words(self.address)[0].store(period, Release);
    }

    /// For one call.
    #[inline(always)]
    pub fn writer(&self) -> Writer<'_> {
        let (period, block_addresses) = self.arena.words(self.address).split_at(1);
        Writer {
            arena: &self.arena,
            period: period[0].load(Relaxed),
            block_addresses,
            has_grown: false,
        }
    }

    pub fn add_to(&self, row: &mut Row) {
        row.distributions.resize_with(self.events, Default::default);
        for (place, block) in self.blocks() {
            let counts = block.iter().map(|count| count.load(Relaxed));
            for (cell, count) in
                (place % BLOCKS * BLOCK_WORDS..).zip(counts).filter(|&(_, count)| count > 0)
            {
                *row.distributions[place / BLOCKS].entry(cell).or_default() += count;
            }
        }
    }
}
