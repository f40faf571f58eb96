//! Which pages of one mapping faulted, for whom and when, in a bounded number of rows.
//!
//! A row has a bit for each of 64 neighbouring cells, so a range that is filled in order takes few. A cell is one
//! page until there are too many rows. Then detail goes, the least useful first. The sums never change.

use rustc_hash::{FxHashMap, FxHashSet};

use super::cause::Cause;
use super::table::{Key, Sums};

/// In the place of a process, a thread or a stack that is no longer kept.
pub const ANY: u32 = u32::MAX;
pub const CHUNK_CELLS: u64 = 64;
pub const MOST_BUCKETS: u32 = 512;
/// A filter by time is of little use with fewer.
const FEW_BUCKETS: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PageKey {
    pub event: u32,
    pub cause: Cause,
    pub process: u32,
    pub thread: u32,
    pub stack: u32,
    pub chunk: u64,
    pub bucket: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PageSums {
    /// One bit for each cell of the chunk.
    pub cells: u64,
    pub weight: u64,
    pub fault_ns: u64,
}

impl PageSums {
    fn merge(&mut self, other: Self) {
        self.cells |= other.cells;
        self.weight += other.weight;
        self.fault_ns += other.fault_ns;
    }
}

/// The main thread's stack grows down, so its pages count from the top.
#[derive(Clone, Debug, Default)]
pub struct Pages {
    pub rows: FxHashMap<PageKey, PageSums>,
    /// A cell is this power of two pages wide.
    pub cell_shift: u32,
    /// A bucket is this power of two nanoseconds wide.
    pub bucket_shift: u32,
    /// By `PARTS`.
    is_dropped: [bool; 3],
}

/// In the order in which they are given up.
const PARTS: [fn(&mut PageKey) -> &mut u32; 3] =
    [|key| &mut key.stack, |key| &mut key.thread, |key| &mut key.process];

/// Each pair of bits becomes one, in the lower half.
fn halved(cells: u64) -> u64 {
    (0..32).filter(|pair| cells >> (2 * pair) & 3 != 0).map(|pair| 1 << pair).sum()
}

impl Pages {
    pub fn from_rows(
        rows: FxHashMap<PageKey, PageSums>,
        cell_shift: u32,
        bucket_shift: u32,
    ) -> Self {
        Self { rows, cell_shift, bucket_shift, is_dropped: [false; 3] }
    }

    pub fn sorted_rows(&self) -> Vec<(PageKey, PageSums)> {
        let mut rows: Vec<(PageKey, PageSums)> =
            self.rows.iter().map(|(&key, &sums)| (key, sums)).collect();
        rows.sort_unstable_by_key(|&(key, _)| key);
        rows
    }

    /// `time_ns` counts from the start of the profile.
    #[inline]
    pub fn add(&mut self, key: Key, page: u64, time_ns: u64, sums: Sums) {
        let needed_shift = (time_ns / u64::from(MOST_BUCKETS)).bit_width();
        if needed_shift > self.bucket_shift {
            self.widen_buckets(needed_shift - self.bucket_shift);
        }
        let cell = page >> self.cell_shift;
        let Key { event, process, thread, stack, cause, .. } = key;
        let bucket = time_ns.unbounded_shr(self.bucket_shift) as u32;
        let mut key =
            PageKey { event, cause, process, thread, stack, chunk: cell / CHUNK_CELLS, bucket };
        for (part, _) in PARTS.iter().zip(self.is_dropped).filter(|&(_, is_dropped)| is_dropped) {
            *part(&mut key) = ANY;
        }
        let Sums { weight, fault_ns, .. } = sums;
        self.rows.entry(key).or_default().merge(PageSums {
            cells: 1 << (cell % CHUNK_CELLS),
            weight,
            fault_ns,
        });
    }

    fn change_rows(&mut self, change: impl Fn(&mut PageKey, &mut PageSums)) {
        for (mut key, mut sums) in std::mem::take(&mut self.rows) {
            change(&mut key, &mut sums);
            self.rows.entry(key).or_default().merge(sums);
        }
    }

    #[cold]
    fn widen_buckets(&mut self, shift: u32) {
        self.bucket_shift += shift;
        self.change_rows(|key, _| key.bucket = key.bucket.unbounded_shr(shift));
    }

    fn widen_cells(&mut self) {
        self.cell_shift += 1;
        self.change_rows(|key, sums| {
            sums.cells = halved(sums.cells) << (key.chunk % 2 * 32);
            key.chunk /= 2;
        });
    }

    fn different<T: Eq + std::hash::Hash>(&self, part: impl Fn(PageKey) -> T) -> usize {
        self.rows.keys().copied().map(part).collect::<FxHashSet<T>>().len()
    }

    /// Returns false if there is nothing left to give up.
    fn give_up_detail(&mut self, goal: usize) -> bool {
        let last_bucket = self.rows.keys().map(|key| key.bucket).max().unwrap_or(0);
        let has_chunks = self.rows.keys().any(|key| key.chunk > 0);
        let varies = |&index: &usize| self.different(|mut key| *PARTS[index](&mut key)) > 1;
        // With so many chunks, nothing else would be enough.
        if has_chunks && self.different(|key| (key.event, key.cause, key.chunk)) > goal / 4 * 3 {
            self.widen_cells();
        } else if last_bucket >= FEW_BUCKETS {
            self.widen_buckets(1);
        } else if let Some(index) = (0..PARTS.len()).find(varies) {
            self.is_dropped[index] = true;
            self.change_rows(|key, _| *PARTS[index](key) = ANY);
        } else if last_bucket > 0 {
            self.widen_buckets(1);
        } else {
            return false;
        }
        true
    }

    /// Frees a quarter of `most_rows`, if it has more than that. Each event keeps a row for each of its causes.
    #[inline]
    pub fn fit_in(&mut self, most_rows: usize) {
        if self.rows.len() > most_rows {
            let goal = most_rows / 4 * 3;
            while self.rows.len() > goal && self.give_up_detail(goal) {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn key(thread: u32, stack: u32) -> Key {
        Key {
            event: 0,
            process: thread / 2,
            thread,
            stack,
            mapping: Some(0),
            cause: Cause::Unknown,
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn it_stays_bounded_and_marks_just_the_cells_that_faulted(
            faults in vec((0..5u32, 0..20u32, any::<u64>(), 12..64u32, any::<u64>(), 2..64u32), 0..150),
        ) {
            let mut pages = Pages::default();
            for &(thread, stack, page, page_shift, time, time_shift) in &faults {
                pages.add(key(thread, stack), page >> page_shift, time >> time_shift, Sums::of(1, 3));
                pages.fit_in(16);
                prop_assert!(pages.rows.len() <= 16);
            }
            let expected: BTreeSet<u64> = faults.iter().map(|fault| fault.2 >> fault.3 >> pages.cell_shift).collect();
            let mut marked = BTreeSet::new();
            for (key, sums) in &pages.rows {
                marked.extend((0..64).filter(|bit| sums.cells >> bit & 1 != 0).map(|bit| key.chunk * 64 + bit));
            }
            prop_assert_eq!(marked, expected);
            prop_assert_eq!(pages.rows.values().map(|sums| sums.weight).sum::<u64>(), 3 * faults.len() as u64);
        }
    }

    #[test]
    fn a_long_fill_keeps_its_stacks_and_its_times() {
        let mut pages = Pages::default();
        for page in 0..200_000 {
            pages.add(key(1, page as u32 / 100_000), page, page, Sums::of(1, 1));
            pages.fit_in(2000);
        }
        assert_eq!(pages.different(|key| key.stack), 2);
        assert!(pages.different(|key| key.bucket) > 100);
    }
}
