//! Holds records back until no CPU can still produce an earlier one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use crate::sys::perf::record::Raw;

/// Where a record came from: its spec and its CPU.
pub type Tag = (u32, u32);

/// Records of one CPU that are in order, each after its time and a word with its spec and length.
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
    pub fn push(&mut self, time: u64, spec: u32, record: Raw<'_>) -> bool {
        let fits = time >= self.newest || self.words.is_empty();
        if fits {
            self.words.extend([time, u64::from(spec) << 32 | record.0.len() as u64]);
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
            visit(((label >> 32) as u32, self.cpu), Raw(record));
            self.released += 2 + record.len();
        }
    }
}

/// Its memory grows with the rate of records and not with their number.
pub struct Order {
    latest_runs: FxHashMap<u32, Run>,
    /// An interrupt's record can overtake another in a ring, which ends a run.
    ended_runs: Vec<Run>,
    /// The newest stamp seen as of an instant. Once `hold` has passed, all before it have arrived.
    mark: (u64, Instant),
    hold: Duration,
}

impl Order {
    pub fn new(hold: Duration) -> Self {
        let mark = (0, Instant::now());
        Self { latest_runs: FxHashMap::default(), ended_runs: Vec::new(), mark, hold }
    }

    pub fn latest_run(&mut self, cpu: u32) -> &mut Run {
        self.latest_runs.entry(cpu).or_insert_with(|| Run { cpu, ..Run::default() })
    }

    pub fn push(&mut self, time: u64, (spec, cpu): Tag, record: Raw<'_>) {
        let run = self.latest_run(cpu);
        if !run.push(time, spec, record) {
            let ended = std::mem::replace(run, Run { cpu, ..Run::default() });
            run.push(time, spec, record);
            self.ended_runs.push(ended);
        }
    }

    /// Gives out what is certain, after a pass over all rings that began at `pass_began`.
    pub fn release(&mut self, pass_began: Instant, visit: impl FnMut(Tag, Raw<'_>)) {
        if pass_began >= self.mark.1 + self.hold {
            let now = Instant::now();
            self.release_to(self.mark.0, visit);
            // Of those that wait, as the clock may have been set back.
            let runs = self.ended_runs.iter().chain(self.latest_runs.values());
            let waiting = runs.filter(|run| !run.words.is_empty());
            self.mark = (waiting.map(|run| run.newest).max().unwrap_or(0), now);
        }
    }

    pub fn release_to(&mut self, limit: u64, mut visit: impl FnMut(Tag, Raw<'_>)) {
        let mut runs: Vec<&mut Run> =
            self.ended_runs.iter_mut().chain(self.latest_runs.values_mut()).collect();
        let firsts =
            runs.iter().zip(0..).filter_map(|(run, index)| Some((*run.words.first()?, index)));
        let mut next: BinaryHeap<Reverse<(u64, usize)>> = firsts.map(Reverse).collect();
        while let Some(Reverse((_, index))) = next.pop().filter(|first| first.0.0 <= limit) {
            // At equal times the earlier run goes first.
            let others = next.peek().map(|&Reverse((time, other))| time - u64::from(other < index));
            let time = runs[index].release_to(others.unwrap_or(limit).min(limit), &mut visit);
            next.extend(time.map(|time| Reverse((time, index))));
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
                pass.iter().for_each(|record| order.push(record[0], (0, record.len() as u32 % 3), Raw(record)));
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
