//! Joins the ticks of several groups, whose timers run side by side.

use std::collections::VecDeque;

/// One group's ticks that have not been delivered: each a time, two more times, then its counts.
pub struct TickQueue {
    pub words: VecDeque<u64>,
    /// The words of the last tick that was delivered.
    pub latest: Vec<u64>,
}

impl TickQueue {
    pub const HEADER_WORDS: usize = 3;

    pub fn new(counts: usize) -> Self {
        Self { words: VecDeque::new(), latest: vec![0; Self::HEADER_WORDS + counts] }
    }

    fn next_time(&self) -> Option<u64> {
        self.words.front().copied()
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    Tick(u64),
    /// Some groups have ticked. The others have until this time.
    Incomplete(u64),
    Idle,
}

/// Takes one tick from each group that has one within `window` of the earliest. A group that has
/// none keeps its last counts, which the next tick makes good.
pub fn advance(queues: &mut [TickQueue], window: u64, now: impl FnOnce() -> u64) -> Progress {
    let Some(earliest) = queues.iter().filter_map(TickQueue::next_time).min() else {
        return Progress::Idle;
    };
    let deadline = earliest.saturating_add(window);
    if queues.iter().any(|queue| queue.words.is_empty()) && now() < deadline {
        return Progress::Incomplete(deadline);
    }
    for TickQueue { words, latest } in
        queues.iter_mut().filter(|queue| queue.next_time().is_some_and(|time| time < deadline))
    {
        let count = latest.len();
        latest.iter_mut().zip(words.drain(..count)).for_each(|(latest, word)| *latest = word);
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
                    queue.words.extend(delay.iter().flat_map(|delay| [period * 100 + delay, 0, 0, period]));
                }
            }
            for (period, delays) in (1..).zip(&periods) {
                let Some(delay) = delays.iter().flatten().min() else { continue };
                prop_assert_eq!(advance(&mut queues, 50, || u64::MAX), Progress::Tick(period * 100 + delay));
                for (queue, delay) in queues.iter().zip(delays) {
                    prop_assert_eq!(queue.latest[3] == period, delay.is_some());
                }
            }
            prop_assert_eq!(advance(&mut queues, 50, || u64::MAX), Progress::Idle);
        }
    }

    #[test]
    fn a_late_group_is_waited_for() {
        let mut queues = [0, 0].map(TickQueue::new);
        queues[0].words.extend([100, 0, 0]);
        assert_eq!(advance(&mut queues, 50, || 120), Progress::Incomplete(150));
        assert_eq!(advance(&mut queues, 50, || 150), Progress::Tick(100));
    }
}
