//! Sorts the records of all CPUs by time.
//!
//! Each ring is nearly in order, but the rings are read one after another, and the kernel stamps a record
//! a moment before it publishes it. So a record is held back until no CPU can still produce an earlier
//! one. The invariant: once `hold` has passed since a stamp was seen, and all rings have been read again,
//! every earlier record has arrived. Those are then merged from the runs that are in order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::sys::perf::record::Raw;

/// Where a record came from.
#[derive(Clone, Copy)]
pub struct Tag {
    /// The index of its event in the plan.
    pub planned: u32,
    pub cpu: u32,
}

/// The newest stamp that had been seen at an instant.
struct Watermark {
    stamp: u64,
    seen_at: Instant,
}

/// A run's next record. At equal times the earlier run goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Front {
    time: u64,
    run: usize,
}

/// Records of one CPU that are in order, each after its time and a word with its event and length.
#[derive(Default)]
pub struct Run {
    cpu: u32,
    words: Vec<u64>,
    released: usize,
    newest: u64,
}

impl Run {
    /// Refuses a record that is out of order.
    #[inline(always)]
    pub fn push(&mut self, time: u64, planned: u32, record: Raw<'_>) -> bool {
        let fits = time >= self.newest || self.words.is_empty();
        if fits {
            self.words.extend([time, u64::from(planned) << 32 | record.0.len() as u64]);
            self.words.extend_from_slice(record.0);
            self.newest = time;
        }
        fits
    }

    /// Returns the time of the next record.
    fn release_to(&mut self, limit: u64, visit: &mut impl FnMut(Tag, Raw<'_>)) -> Option<u64> {
        loop {
            let (&[time, label], rest) = self.words[self.released..].split_first_chunk()?;
            if time > limit {
                return Some(time);
            }
            let record = &rest[..label as u32 as usize];
            visit(Tag { planned: (label >> 32) as u32, cpu: self.cpu }, Raw(record));
            self.released += 2 + record.len();
        }
    }
}

/// Its memory grows with the rate of records and not with their number.
pub struct Order {
    latest_runs: FxHashMap<u32, Run>,
    /// An interrupt's record can overtake another in a ring, which ends a run.
    ended_runs: Vec<Run>,
    mark: Watermark,
    hold: Duration,
}

impl Order {
    pub fn new(hold: Duration) -> Self {
        let mark = Watermark { stamp: 0, seen_at: Instant::now() };
        Self { latest_runs: FxHashMap::default(), ended_runs: Vec::new(), mark, hold }
    }

    pub fn latest_run(&mut self, cpu: u32) -> &mut Run {
        self.latest_runs.entry(cpu).or_insert_with(|| Run { cpu, ..Run::default() })
    }

    pub fn push(&mut self, time: u64, Tag { planned, cpu }: Tag, record: Raw<'_>) {
        let run = self.latest_run(cpu);
        if !run.push(time, planned, record) {
            let ended = std::mem::replace(run, Run { cpu, ..Run::default() });
            run.push(time, planned, record);
            self.ended_runs.push(ended);
        }
    }

    /// Gives out what is certain, after a pass over all rings that began at `pass_began`.
    pub fn release(&mut self, pass_began: Instant, visit: impl FnMut(Tag, Raw<'_>)) {
        if pass_began >= self.mark.seen_at + self.hold {
            let now = Instant::now();
            self.release_to(self.mark.stamp, visit);
            // Only records that still wait count, as the clock may have been set back.
            let runs = self.ended_runs.iter().chain(self.latest_runs.values());
            let waiting = runs.filter(|run| !run.words.is_empty());
            let stamp = waiting.map(|run| run.newest).max().unwrap_or(0);
            self.mark = Watermark { stamp, seen_at: now };
        }
    }

    pub fn release_to(&mut self, limit: u64, mut visit: impl FnMut(Tag, Raw<'_>)) {
        let mut runs: Vec<&mut Run> =
            self.ended_runs.iter_mut().chain(self.latest_runs.values_mut()).collect();
        let front_of = |(index, run): (usize, &&mut Run)| {
            Some(Reverse(Front { time: *run.words.first()?, run: index }))
        };
        let mut fronts: BinaryHeap<Reverse<Front>> =
            runs.iter().enumerate().filter_map(front_of).collect();
        while let Some(Reverse(first)) = fronts.pop()
            && first.time <= limit
        {
            // The run may go on until another has an earlier record.
            let until = fronts
                .peek()
                .map_or(limit, |Reverse(second)| second.time - u64::from(second.run < first.run));
            let next_time = runs[first.run].release_to(until.min(limit), &mut visit);
            fronts.extend(next_time.map(|time| Reverse(Front { time, ..first })));
        }
        for run in runs {
            run.words.drain(..std::mem::take(&mut run.released));
        }
        self.ended_runs.retain(|run| !run.words.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        /// A record may show up one pass after its time.
        #[test]
        fn stragglers_are_sorted_in(passes in vec(vec((0..100u64, any::<bool>(), 1..5usize), 0..9), 0..9)) {
            let mut arrivals = vec![Vec::new(); passes.len() + 1];
            for (pass, records) in passes.iter().enumerate() {
                for &(time, late, len) in records {
                    arrivals[pass + usize::from(late)].push(vec![pass as u64 * 100 + time + 1; len]);
                }
            }
            let mut order = Order::new(Duration::ZERO);
            let mut out = Vec::new();
            for pass in &arrivals {
                pass.iter().for_each(|record| order.push(record[0], Tag { planned: 0, cpu: record.len() as u32 % 3 }, Raw(record)));
                order.release(Instant::now(), |_, record| out.push(record.0.to_vec()));
            }
            order.release_to(u64::MAX, |_, record| out.push(record.0.to_vec()));
            let mut expected = arrivals.concat();
            expected.sort_by_key(|record| (record[0], record.len() % 3));
            prop_assert!(out.is_sorted_by_key(|record| record[0]));
            out.sort_by_key(|record| (record[0], record.len() % 3));
            prop_assert_eq!(out, expected);
        }
    }
}
