//! Sums a profile's table by any key, largest first.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::blame::SourceLine;
use super::cause::Cause;
use super::data::{Process, ProfileData, SampledEvent, Thread};
use super::table::Key;

/// One row of a ranking.
#[derive(Debug, PartialEq, Eq)]
pub struct Ranked<K> {
    pub key: K,
    /// For each event: how many of it the samples stand for.
    pub weights: Vec<u64>,
}

impl<K> Ranked<K> {
    pub fn is_empty(&self) -> bool {
        self.weights.iter().all(|&weight| weight == 0)
    }
}

/// Sums of weights by key, in the order in which the keys first came.
struct Totals<K> {
    events: usize,
    weights: Vec<u64>,
    positions: FxHashMap<K, usize>,
}

impl<K: Eq + Hash> Totals<K> {
    fn new(events: usize) -> Self {
        Self { events, weights: Vec::new(), positions: FxHashMap::default() }
    }

    /// One for each event.
    fn weights_of(&mut self, key: K) -> &mut [u64] {
        let start = *self.positions.entry(key).or_insert(self.weights.len());
        self.weights.resize(self.weights.len().max(start + self.events), 0);
        &mut self.weights[start..start + self.events]
    }

    fn into_rows(self) -> Vec<Ranked<K>> {
        let mut keys: Vec<(K, usize)> = self.positions.into_iter().collect();
        keys.sort_unstable_by_key(|&(_, start)| start);
        let row = |(key, start): (K, usize)| Ranked {
            key,
            weights: self.weights[start..start + self.events].to_vec(),
        };
        keys.into_iter().map(row).collect()
    }
}

impl ProfileData {
    /// Sums the table by a `part` of its keys, and then those sums by `key_of`, which may be slow. A part for
    /// which that gives `None` is left out.
    pub fn ranked<P: Copy + Ord + Hash, K: Eq + Hash>(
        &self,
        part: impl Fn(Key) -> P,
        key_of: impl Fn(P) -> Option<K>,
    ) -> Vec<Ranked<K>> {
        let mut by_part = Totals::new(self.events.len());
        for (row, sums) in self.table.rows() {
            let weights = by_part.weights_of(part(row.key));
            self.weights_of(row.key.event, *sums)
                .for_each(|(column, weight)| weights[column] += weight);
        }
        // A fixed order makes equal sums always rank alike.
        let mut parts: Vec<(P, usize)> = by_part.positions.into_iter().collect();
        parts.sort_unstable();
        let mut by_key = Totals::new(self.events.len());
        for (part, start) in parts {
            let Some(key) = key_of(part) else { continue };
            for (total, weight) in by_key.weights_of(key).iter_mut().zip(&by_part.weights[start..])
            {
                *total += weight;
            }
        }
        let mut rows = by_key.into_rows();
        self.sort_largest_first(&mut rows);
        rows
    }

    pub fn ranked_lines(&self) -> Vec<Ranked<SourceLine<'_>>> {
        self.ranked(|key| key.stack, |stack| Some(self.blame(stack).source_line()))
    }

    /// By their general causes.
    pub fn ranked_causes(&self) -> Vec<Ranked<Cause>> {
        self.ranked(|key| key.mapping.map(|_| key.cause.general()), |cause| cause)
    }

    pub fn ranked_mappings(&self) -> Vec<Ranked<u32>> {
        self.ranked(|key| key.mapping, |mapping| mapping)
    }

    /// The weight of each event.
    pub fn totals(&self) -> Vec<u64> {
        self.events.iter().map(SampledEvent::weight).collect()
    }

    /// The processes that have samples.
    pub fn ranked_processes(&self) -> Vec<Ranked<&Process>> {
        let known = self.processes.iter().filter(|_| self.first_process().is_some());
        let rows = known.map(|key| Ranked { key, weights: key.weights.clone() });
        let mut rows: Vec<Ranked<&Process>> = rows.filter(|row| !row.is_empty()).collect();
        self.sort_largest_first(&mut rows);
        rows
    }

    /// The threads that have samples.
    pub fn ranked_threads(&self) -> Vec<Ranked<&Thread>> {
        let known = self.threads.iter().filter(|_| self.first_process().is_some());
        let mut threads: Vec<&Thread> = known.collect();
        threads.sort_by_key(|thread| thread.tid);
        let rows = threads.into_iter().map(|key| Ranked { key, weights: key.weights.clone() });
        let mut rows: Vec<Ranked<&Thread>> = rows.filter(|row| !row.is_empty()).collect();
        self.sort_largest_first(&mut rows);
        rows
    }

    /// By time, if faults were timed. Otherwise a millisecond ranks as one event does, or a clock would drown
    /// every other event.
    fn sort_largest_first<K>(&self, rows: &mut [Ranked<K>]) {
        let by_time = self.fault_time().is_some();
        let size = |row: &Ranked<K>| -> f64 {
            let columns =
                self.events.iter().zip(&row.weights).filter(|(event, _)| event.is_time || !by_time);
            columns.map(|(event, &weight)| event.amount(weight)).sum()
        };
        rows.sort_by(|left, right| size(right).total_cmp(&size(left)));
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::made_up;

    #[test]
    fn rows_add_up_over_threads_and_times_and_come_largest_first() {
        let data = made_up::profile();
        let rows = data.ranked(|key| key.stack, |stack| Some(&*data.blame(stack).line.function));
        let rows: Vec<_> = rows.iter().map(|row| (row.key, &row.weights[..])).collect();
        assert_eq!(rows, [("memset", &[60, 0][..]), ("mix", &[30, 0]), ("load", &[0, 5])]);
        assert_eq!(data.totals(), [90, 5]);
    }

    #[test]
    fn threads_without_samples_are_left_out() {
        let data = made_up::profile();
        let threads = data.ranked_threads();
        let threads: Vec<_> = threads
            .iter()
            .map(|row| (row.key.name.as_str(), row.weights.iter().sum::<u64>()))
            .collect();
        assert_eq!(threads, [("audio", 70), ("player", 25)]);
    }
}
