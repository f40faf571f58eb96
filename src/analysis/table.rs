//! The sums of a profile, in a table of bounded size.
//!
//! A run may have any number of different keys, and memory must not grow with its length. So a full
//! table gives up detail, the least useful first: time buckets widen, and then the rarest rows merge
//! under a label that says so. The invariant is that each event's totals never change.

use rustc_hash::FxHashMap;

use super::cause::Cause;
use super::reserved::{MORE_MAPPINGS, MORE_PROCESSES, MORE_THREADS, TOO_MANY};

/// This many fit in a hash table of 2^18 slots.
const MOST_ROWS: usize = 200_000;
const MOST_BUCKETS: u64 = 512;

/// What a sample is of. The numbers are places in the lists of `ProfileData`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub event: u32,
    pub process: u32,
    pub thread: u32,
    pub stack: u32,
    /// What a fault or a load touched.
    pub mapping: Option<u32>,
    pub cause: Cause,
}

/// A key in one time bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RowKey {
    pub key: Key,
    pub bucket: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sums {
    pub samples: u64,
    /// How many events those stand for: the sum of their periods. For a clock, that is nanoseconds.
    pub weight: u64,
    /// How long they took, if they are faults that were timed.
    pub fault_ns: u64,
    /// How many of them were faults on the page next to one of their thread's last few.
    pub in_order: u64,
}

impl Sums {
    pub fn of(samples: u64, weight: u64) -> Self {
        Self { samples, weight, ..Self::default() }
    }
}

impl std::ops::AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.weight = self.weight.saturating_add(other.weight);
        self.fault_ns = self.fault_ns.saturating_add(other.fault_ns);
        self.in_order = self.in_order.saturating_add(other.in_order);
    }
}

/// A way to make rows fewer.
enum Step {
    /// Widens the buckets, while there are more than this many.
    WidenTo(u32),
    MergeRare(fn(Key) -> Key),
    MergeAll(fn(Key) -> Key),
}

fn without_thread(key: Key) -> Key {
    Key { thread: MORE_THREADS, ..key }
}

fn without_process(key: Key) -> Key {
    Key { process: MORE_PROCESSES, ..key }
}

fn without_mapping(key: Key) -> Key {
    Key { mapping: key.mapping.map(|_| MORE_MAPPINGS), ..key }
}

fn without_stack(key: Key) -> Key {
    Key { stack: TOO_MANY, ..without_mapping(key) }
}

/// Which line, and on what, is what a profile is for. So those go last.
const STEPS: [Step; 8] = [
    Step::WidenTo(32),
    Step::MergeRare(without_thread),
    Step::WidenTo(1),
    Step::MergeAll(without_thread),
    Step::MergeRare(without_process),
    Step::MergeAll(without_process),
    Step::MergeRare(without_mapping),
    Step::MergeRare(without_stack),
];

#[derive(Clone)]
pub struct Table {
    rows: FxHashMap<RowKey, Sums>,
    /// A bucket is this power of two nanoseconds wide.
    bucket_shift: u32,
    last_bucket: u32,
    most_rows: usize,
}

impl Default for Table {
    fn default() -> Self {
        Self::with_limit(MOST_ROWS)
    }
}

impl Table {
    fn with_limit(most_rows: usize) -> Self {
        Self { rows: FxHashMap::default(), bucket_shift: 0, last_bucket: 0, most_rows }
    }

    pub fn from_rows(bucket_shift: u32, rows: impl IntoIterator<Item = (RowKey, Sums)>) -> Self {
        let mut summed = FxHashMap::<RowKey, Sums>::default();
        rows.into_iter().for_each(|(row, sums)| *summed.entry(row).or_default() += sums);
        let rows = summed;
        let last_bucket = rows.keys().map(|row| row.bucket).max().unwrap_or(0);
        Self { rows, bucket_shift, last_bucket, most_rows: MOST_ROWS }
    }

    /// A bucket is this power of two nanoseconds wide.
    pub fn bucket_shift(&self) -> u32 {
        self.bucket_shift
    }

    /// In no order.
    pub fn rows(&self) -> impl Iterator<Item = (&RowKey, &Sums)> {
        self.rows.iter()
    }

    /// When a bucket begins, in nanoseconds from the start of the profile.
    pub fn time_of(&self, bucket: u32) -> u64 {
        u64::from(bucket).unbounded_shl(self.bucket_shift)
    }

    /// `time_ns` counts from the start of the profile.
    pub fn add(&mut self, key: Key, time_ns: u64, sums: Sums) {
        if self.is_full() {
            self.make_room();
        }
        let needed_shift = (time_ns / MOST_BUCKETS).bit_width();
        if needed_shift > self.bucket_shift {
            self.widen_by(needed_shift - self.bucket_shift);
        }
        let bucket = time_ns.unbounded_shr(self.bucket_shift) as u32;
        self.last_bucket = self.last_bucket.max(bucket);
        *self.rows.entry(RowKey { key, bucket }).or_default() += sums;
    }

    pub fn is_full(&self) -> bool {
        self.rows.len() >= self.most_rows
    }

    /// Rows that get the same key are added up.
    pub fn change_keys(&mut self, mut change: impl FnMut(Key) -> Key) {
        let rows: Vec<(RowKey, Sums)> = self.rows.drain().collect();
        for (row, sums) in rows {
            *self.rows.entry(RowKey { key: change(row.key), ..row }).or_default() += sums;
        }
    }

    /// Sees that a quarter of the rows is free, so that the cost for each sample stays constant.
    #[cold]
    pub fn make_room(&mut self) {
        let goal = self.most_rows / 4 * 3;
        for step in STEPS {
            match step {
                _ if self.rows.len() <= goal => return,
                Step::WidenTo(buckets) => {
                    while self.rows.len() > goal && self.last_bucket >= buckets {
                        self.widen_by(1);
                    }
                }
                Step::MergeRare(merged) => self.merge_rarest(self.rows.len() / 2, merged),
                Step::MergeAll(merged) => self.change_keys(merged),
            }
        }
    }

    fn widen_by(&mut self, shift: u32) {
        self.bucket_shift += shift;
        self.last_bucket = self.last_bucket.unbounded_shr(shift);
        let rows: Vec<(RowKey, Sums)> = self.rows.drain().collect();
        for (row, sums) in rows {
            let bucket = row.bucket.unbounded_shr(shift);
            *self.rows.entry(RowKey { bucket, ..row }).or_default() += sums;
        }
    }

    fn merge_rarest(&mut self, count: usize, merged: fn(Key) -> Key) {
        let mut rows: Vec<(RowKey, Sums)> = self.rows.drain().collect();
        if count < rows.len() {
            rows.select_nth_unstable_by_key(count, |&(row, sums)| (sums.samples, row));
        }
        for (rank, (row, sums)) in rows.into_iter().enumerate() {
            let key = if rank < count { merged(row.key) } else { row.key };
            *self.rows.entry(RowKey { key, ..row }).or_default() += sums;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const ONE: Sums = Sums { samples: 1, weight: 1, fault_ns: 0, in_order: 0 };

    fn key(thread: u32, stack: u32) -> Key {
        Key { event: 0, process: 0, thread, stack, mapping: Some(7), cause: Cause::Unknown }
    }

    fn sum_by<K: Ord>(table: &Table, part: impl Fn(&RowKey) -> K) -> BTreeMap<K, Sums> {
        let mut sums = BTreeMap::<K, Sums>::new();
        table.rows().for_each(|(row, &added)| *sums.entry(part(row)).or_default() += added);
        sums
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn it_stays_bounded_and_keeps_each_events_totals_in_each_bucket(
            samples in vec((0..2u32, 0..9u32, 0..200u32, 0..9u32, any::<u64>(), 0..64u32, 1..99u64), 0..600),
        ) {
            let mut table = Table::with_limit(32);
            for &(event, thread, stack, mapping, time, shift, weight) in &samples {
                let key = Key { event, process: thread / 2, mapping: Some(mapping), ..key(thread, stack) };
                table.add(key, time >> shift, Sums::of(1, weight));
                prop_assert!(table.rows.len() <= 32);
            }
            let mut expected = BTreeMap::<(u32, u32), Sums>::new();
            for &(event, _, _, _, time, shift, weight) in &samples {
                let bucket = (time >> shift).unbounded_shr(table.bucket_shift) as u32;
                *expected.entry((event, bucket)).or_default() += Sums::of(1, weight);
            }
            prop_assert_eq!(sum_by(&table, |row| (row.key.event, row.bucket)), expected);
        }
    }

    #[test]
    fn with_room_every_part_of_the_key_is_kept_apart() {
        let base = key(1, 2);
        let keys = [
            base,
            Key { event: 1, ..base },
            Key { process: 1, ..base },
            Key { thread: 2, ..base },
            Key { stack: 3, ..base },
            Key { mapping: None, ..base },
            Key { cause: Cause::Disk, ..base },
        ];
        let mut table = Table::default();
        for time in [0, 1_000_000] {
            keys.iter().for_each(|&key| table.add(key, time, ONE));
        }
        assert_eq!(table.rows().count(), 2 * keys.len());
    }

    #[test]
    fn time_and_threads_go_before_any_stack_does() {
        let mut table = Table::with_limit(100);
        for round in 0..60 {
            (2..70).for_each(|stack| table.add(key(1 + round % 5, stack), round.into(), ONE));
        }
        let by_stack = sum_by(&table, |row| (row.key.stack, row.key.mapping));
        assert!(by_stack.keys().copied().eq((2..70).map(|stack| (stack, Some(7)))));
        assert!(by_stack.values().all(|sums| sums.samples == 60));
    }

    #[test]
    fn a_frequent_stack_outlasts_any_number_of_rare_ones() {
        let mut table = Table::with_limit(100);
        for stack in 3..5000 {
            table.add(key(1, 2), 0, ONE);
            table.add(key(1, stack), 0, ONE);
        }
        let by_stack = sum_by(&table, |row| row.key.stack);
        assert_eq!(by_stack[&2].samples, 4997);
        assert!(by_stack[&TOO_MANY].samples > 4800);
    }
}
