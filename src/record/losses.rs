//! Estimates where the samples were that did not fit in a ring.
//!
//! The kernel's counts say exactly how many each event lost, but not where. A ring overflows because of the
//! samples that filled it, so those that came next were most likely of the same kind. Each loss is therefore
//! shared out like the samples before it. That gives a shape, which is scaled to the exact totals at the end.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::analysis::cause::Cause;
use crate::analysis::data::ProfileData;
use crate::analysis::reserved::{LOST, MORE_PROCESSES, MORE_THREADS};
use crate::analysis::table::{Key, RowKey, Sums, Table};

/// On average one sample in this many is remembered.
const MEAN_STRIDE: u64 = 8;
/// A loss is shared out among as many samples as it has records, within these bounds.
const FEWEST_REMEMBERED: usize = 128;
const MOST_REMEMBERED: usize = 4096;
/// Shares are in these fractions of a record.
const SHARES_PER_RECORD: u64 = 1 << 16;

/// Records that were lost at some time before `elapsed`.
#[derive(Clone, Copy)]
struct Loss {
    elapsed: u64,
    records: u64,
}

#[derive(Clone, Default)]
pub struct LossEstimate {
    /// With their durations. The latest first.
    recent: VecDeque<(Key, u64)>,
    to_skip: u64,
    /// A fixed stride could keep step with a loop of the program.
    random: u64,
    /// Losses are reported ahead of the samples before them, which wait to be sorted.
    pending: VecDeque<Loss>,
    shape: Table,
    /// By event.
    lost_samples: FxHashMap<u32, u64>,
    /// The part of those that the library caused.
    own_samples: FxHashMap<u32, u64>,
}

impl LossEstimate {
    #[inline]
    pub fn add_sample(&mut self, key: Key, elapsed: u64, fault_ns: u64) {
        if self.to_skip > 0 {
            self.to_skip -= 1;
            return;
        }
        self.advance_to(elapsed);
        self.random = self.random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        self.to_skip = (self.random >> 33) % (2 * MEAN_STRIDE - 1);
        self.recent.truncate(MOST_REMEMBERED - 1);
        self.recent.push_front((key, fault_ns));
    }

    pub fn add_loss(&mut self, elapsed: u64, records: u64) {
        self.pending.push_back(Loss { elapsed, records });
    }

    pub fn set_lost_samples(&mut self, event: u32, total: u64) {
        self.lost_samples.insert(event, total);
    }

    pub fn lost_samples(&self) -> FxHashMap<u32, u64> {
        self.lost_samples.clone()
    }

    /// Leaves out that share of the samples that were lost since an earlier `lost_samples`.
    pub fn disown_since(&mut self, before: &FxHashMap<u32, u64>, share: f64) {
        for (event, total) in &self.lost_samples {
            let since = total - before.get(event).unwrap_or(&0);
            *self.own_samples.entry(*event).or_default() += (since as f64 * share).round() as u64;
        }
    }

    /// Says that the samples up to then have all been added.
    pub fn advance_to(&mut self, elapsed: u64) {
        while let Some(&loss) = self.pending.front().filter(|loss| loss.elapsed <= elapsed) {
            self.pending.pop_front();
            let wanted = (loss.records / MEAN_STRIDE) as usize;
            let count = wanted.max(FEWEST_REMEMBERED).min(self.recent.len());
            for &(key, fault_ns) in self.recent.iter().take(count) {
                let weight = loss.records.saturating_mul(SHARES_PER_RECORD) / count as u64;
                self.shape.add(key, loss.elapsed, Sums { fault_ns, ..Sums::of(1, weight) });
            }
        }
    }

    /// Adds the weight of the lost samples, under stacks that end in `LOST`.
    pub fn add_to(&self, data: &mut ProfileData) {
        let mut marked_stacks = FxHashMap::<u32, u32>::default();
        let events = data.sampled_events().len() as u32;
        // The spec after the last event samples the entries of faults.
        for (&event, &all_lost) in self.lost_samples.iter().filter(|&(&event, _)| event < events) {
            let samples = all_lost - self.own_samples.get(&event).unwrap_or(&0);
            let sampled = &data.events[event as usize];
            let mean = sampled.weight().checked_div(sampled.samples).unwrap_or(1);
            let total = samples.saturating_mul(mean);
            let mut rows: Vec<(&RowKey, &Sums)> =
                self.shape.rows().filter(|(row, _)| row.key.event == event).collect();
            rows.sort_unstable_by_key(|&(row, _)| row);
            let all_shares: u128 = rows.iter().map(|(_, sums)| u128::from(sums.weight)).sum();
            let mut shares = 0;
            let mut given = 0;
            for (row, sums) in rows {
                // Rounding the running sum keeps the total exact.
                shares += u128::from(sums.weight);
                let weight = (u128::from(total) * shares / all_shares.max(1)) as u64 - given;
                given += weight;
                if weight > 0 {
                    let stack = *marked_stacks.entry(row.key.stack).or_insert_with(|| {
                        data.stacks
                            .push([&data.stacks[row.key.stack as usize][..], &[LOST]].concat());
                        data.stacks.len() as u32 - 1
                    });
                    let fault_ns = (sums.fault_ns / sums.samples).saturating_mul(weight);
                    let sums = Sums { fault_ns, ..Sums::of(0, weight) };
                    data.add(Key { stack, ..row.key }, self.shape.time_of(row.bucket), sums);
                }
            }
            if given < total {
                let key = Key {
                    event,
                    process: MORE_PROCESSES,
                    thread: MORE_THREADS,
                    stack: LOST,
                    mapping: None,
                    cause: Cause::Unknown,
                };
                data.add(key, 0, Sums::of(0, total - given));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::made_up::{self, IN_LIBC, IN_OWN_CODE};

    fn key(stack: u32) -> Key {
        Key { event: 0, process: 0, thread: 1, stack, mapping: None, cause: Cause::Unknown }
    }

    #[test]
    fn a_loss_goes_to_the_samples_before_it_and_the_total_is_exact() {
        let mut estimate = LossEstimate::default();
        estimate.add_loss(50_000, 100_000);
        for time in 0..50_000 {
            estimate.add_sample(key(if time % 8 == 0 { IN_LIBC } else { IN_OWN_CODE }), time, 0);
        }
        (50_001..90_000).for_each(|time| estimate.add_sample(key(IN_LIBC), time, 0));
        estimate.set_lost_samples(0, 99_999);
        estimate.set_lost_samples(1, 7);
        let mut data = made_up::profile();
        estimate.add_to(&mut data);
        assert_eq!(data.totals(), [90 + 99_999, 5 + 7]);
        let is_lost = |stack: u32| data.stacks[stack as usize].last() == Some(&LOST);
        let rows = data.ranked(
            |key| key,
            |key| {
                (key.event == 0 && is_lost(key.stack))
                    .then(|| &data.blame(key.stack).line.function[..])
            },
        );
        assert_eq!(rows.iter().map(|row| row.key).collect::<Vec<_>>(), ["mix", "memset"]);
        let unplaced = data.ranked(|key| key.stack, |stack| (stack == LOST).then_some(()));
        assert_eq!(unplaced[0].weights, [0, 7]);
        assert!((11_000..14_000).contains(&rows[1].weights[0]), "{rows:?}");
    }
}
