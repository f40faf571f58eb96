//! Sums a profile's table by any key, largest first.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::data::{Process, ProfileData, SampledEvent, Thread};
use super::table::{Cause, Key, Sums};

/// A row of the table, over all threads and times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Site {
    pub stack: u32,
    pub mapping: Option<u32>,
    pub event: u32,
    pub process: u32,
    pub cause: Cause,
}

/// One row of a ranking.
#[derive(Debug, PartialEq, Eq)]
pub struct Ranked<K> {
    pub key: K,
    /// For each event: how many of it the samples stand for.
    pub weights: Vec<u64>,
}

impl<K> Ranked<K> {
    pub fn total(&self) -> u64 {
        self.weights.iter().sum()
    }
}

impl ProfileData {
    /// In a fixed order, so that equal counts always rank alike.
    pub fn sites(&self) -> Vec<(Site, Sums)> {
        let mut sites = FxHashMap::<Site, Sums>::default();
        for (row, &sums) in self.table.rows() {
            let Key { stack, mapping, event, process, cause, .. } = row.key;
            let site = Site { stack, mapping, event, process, cause };
            *sites.entry(site).or_default() += sums;
        }
        let mut sites: Vec<(Site, Sums)> = sites.into_iter().collect();
        sites.sort_unstable_by_key(|&(site, _)| site);
        sites
    }

    /// A site for which `key_of` gives `None` is left out.
    pub fn ranked<K: Eq + Hash>(&self, key_of: impl Fn(Site) -> Option<K>) -> Vec<Ranked<K>> {
        let mut weights: Vec<Vec<u64>> = Vec::new();
        let mut positions = FxHashMap::<K, usize>::default();
        for (site, sums) in self.sites() {
            let Some(key) = key_of(site) else { continue };
            let position = *positions.entry(key).or_insert_with(|| {
                weights.push(vec![0; self.events.len()]);
                weights.len() - 1
            });
            weights[position][site.event as usize] += sums.weight;
        }
        let mut keys: Vec<(K, usize)> = positions.into_iter().collect();
        keys.sort_unstable_by_key(|&(_, position)| position);
        let row = |((key, _), weights)| Ranked { key, weights };
        let mut rows: Vec<Ranked<K>> = keys.into_iter().zip(weights).map(row).collect();
        self.sort_largest_first(&mut rows);
        rows
    }

    /// The weight of each event.
    pub fn totals(&self) -> Vec<u64> {
        self.events.iter().map(SampledEvent::weight).collect()
    }

    /// The processes that have samples.
    pub fn ranked_processes(&self) -> Vec<Ranked<&Process>> {
        let known = self.processes.iter().filter(|_| self.first_process().is_some());
        let rows = known.map(|key| Ranked { key, weights: key.weights.clone() });
        let mut rows: Vec<Ranked<&Process>> = rows.filter(|row| row.total() > 0).collect();
        self.sort_largest_first(&mut rows);
        rows
    }

    /// The threads that have samples.
    pub fn ranked_threads(&self) -> Vec<Ranked<&Thread>> {
        let known = self.threads.iter().filter(|_| self.first_process().is_some());
        let mut threads: Vec<&Thread> = known.collect();
        threads.sort_by_key(|thread| thread.tid);
        let rows = threads.into_iter().map(|key| Ranked { key, weights: key.weights.clone() });
        let mut rows: Vec<Ranked<&Thread>> = rows.filter(|row| row.total() > 0).collect();
        self.sort_largest_first(&mut rows);
        rows
    }

    /// A millisecond ranks as one event does, or a clock would drown every other event.
    fn sort_largest_first<K>(&self, rows: &mut [Ranked<K>]) {
        let size = |row: &Ranked<K>| -> f64 {
            self.events.iter().zip(&row.weights).map(|(event, &weight)| event.amount(weight)).sum()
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
        let rows = data.ranked(|site| Some(&*data.blame(site.stack).line.function));
        let rows: Vec<_> = rows.iter().map(|row| (row.key, &row.weights[..])).collect();
        assert_eq!(rows, [("memset", &[60, 0][..]), ("mix", &[30, 0]), ("load", &[0, 5])]);
        assert_eq!(data.totals(), [90, 5]);
    }

    #[test]
    fn threads_without_samples_are_left_out() {
        let data = made_up::profile();
        let threads = data.ranked_threads();
        let threads: Vec<_> =
            threads.iter().map(|row| (row.key.name.as_str(), row.total())).collect();
        assert_eq!(threads, [("audio", 70), ("player", 25)]);
    }
}
