//! Joins the ticks of several groups, whose timers run side by side.
//!
//! Each CPU and each PMU has a timer of its own, and any of them may be late or skip a period. The counts
//! are totals since the open, so a group without a tick can keep its last ones, and its next makes that good.

use std::collections::VecDeque;

/// How many ticks are taken from a ring at once. A queue has room for them from the start.
pub const BATCH_TICKS: usize = 16;

#[derive(Clone, Copy, Default)]
pub struct TickTimes {
    pub time: u64,
    pub enabled: u64,
    pub running: u64,
}

/// Ticks of one group, earliest first.
#[derive(Default)]
pub struct WaitingTicks {
    times: VecDeque<TickTimes>,
    /// The group's counts for each of them, after `taken` that are no longer needed.
    counts: Vec<u64>,
    taken: usize,
}

impl WaitingTicks {
    pub fn len(&self) -> usize {
        self.times.len()
    }

    pub fn is_empty(&self) -> bool {
        self.times.is_empty()
    }

    pub fn push(&mut self, times: TickTimes, counts: &[u64]) {
        if self.times.is_empty() {
            self.counts.clear();
            self.taken = 0;
        }
        self.times.push_back(times);
        self.counts.extend_from_slice(counts);
    }
}

pub struct TickQueue {
    pub waiting: WaitingTicks,
    /// Of the last tick that was delivered.
    pub latest_times: Option<TickTimes>,
    pub latest_counts: Vec<u64>,
}

impl TickQueue {
    pub fn new(counts: usize) -> Self {
        // Its memory is written now, or the series would count the faults of doing that later.
        let filler = TickTimes { time: u64::MAX, ..TickTimes::default() };
        let mut waiting = WaitingTicks {
            times: vec![filler; BATCH_TICKS].into(),
            counts: vec![u64::MAX; BATCH_TICKS * counts],
            taken: 0,
        };
        waiting.times.clear();
        Self { waiting, latest_times: None, latest_counts: vec![0; counts] }
    }

    fn next_time(&self) -> Option<u64> {
        self.waiting.times.front().map(|times| times.time)
    }

    fn take_next(&mut self) {
        self.latest_times = self.waiting.times.pop_front();
        let start = self.waiting.taken;
        self.waiting.taken += self.latest_counts.len();
        self.latest_counts.copy_from_slice(&self.waiting.counts[start..self.waiting.taken]);
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    Tick(u64),
    /// Some groups have ticked. The others have until this time.
    Incomplete(u64),
    Idle,
}

/// Takes one tick from each group that has one within `window` of the earliest.
pub fn advance(queues: &mut [TickQueue], window: u64, now: impl FnOnce() -> u64) -> Progress {
    let Some(earliest) = queues.iter().filter_map(TickQueue::next_time).min() else {
        return Progress::Idle;
    };
    let deadline = earliest.saturating_add(window);
    if queues.iter().any(|queue| queue.waiting.is_empty()) && now() < deadline {
        return Progress::Incomplete(deadline);
    }
    for queue in queues {
        if queue.next_time().is_some_and(|time| time < deadline) {
            queue.take_next();
        }
    }
    Progress::Tick(earliest)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        /// Each group ticks every 100, a little late or not at all, and counts its periods.
        #[test]
        fn a_period_gives_one_tick_with_every_group_up_to_date(periods in vec(vec(prop::option::of(0..40u64), 3), 0..20)) {
            let mut queues = [1, 1, 1].map(TickQueue::new);
            for (period, delays) in (1..).zip(&periods) {
                for (queue, delay) in queues.iter_mut().zip(delays) {
                    if let Some(delay) = delay {
                        queue.waiting.push(TickTimes { time: period * 100 + delay, ..TickTimes::default() }, &[period]);
                    }
                }
            }
            for (period, delays) in (1..).zip(&periods) {
                let Some(delay) = delays.iter().flatten().min() else { continue };
                prop_assert_eq!(advance(&mut queues, 50, || u64::MAX), Progress::Tick(period * 100 + delay));
                for (queue, delay) in queues.iter().zip(delays) {
                    prop_assert_eq!(queue.latest_counts[0] == period, delay.is_some());
                }
            }
            prop_assert_eq!(advance(&mut queues, 50, || u64::MAX), Progress::Idle);
        }
    }

    #[test]
    fn a_late_group_is_waited_for() {
        let mut queues = [0, 0].map(TickQueue::new);
        queues[0].waiting.push(TickTimes { time: 100, ..TickTimes::default() }, &[]);
        assert_eq!(advance(&mut queues, 50, || 120), Progress::Incomplete(150));
        assert_eq!(advance(&mut queues, 50, || 150), Progress::Tick(100));
    }
}
