//! What can make a fault's first sample misleading: a gap in the records, or another thread on the same page.

use std::collections::VecDeque;

const MOST_GAPS: usize = 64;
/// Some kernels stamp the record of a loss just after the sample that follows it.
const GAP_SLACK_NS: u64 = 20_000;
/// A thread that has trapped takes up to this long to get its first stamp.
const TRAP_NS: u64 = 20_000;
const SLOTS: usize = 256;

/// When rings had room again after a loss. A start before that and an end after it may be of two faults.
#[derive(Default)]
pub struct Gaps {
    ends: VecDeque<u64>,
    latest: u64,
}

impl Gaps {
    pub fn add(&mut self, time: u64) {
        self.ends.truncate(MOST_GAPS - 1);
        self.ends.push_front(time);
        self.latest = self.latest.max(time);
    }

    #[inline]
    pub fn is_any_between(&self, began: u64, ended: u64) -> bool {
        let span = began + 1..ended.saturating_add(GAP_SLACK_NS);
        self.latest > began && self.ends.iter().any(|end| span.contains(end))
    }
}

#[derive(Clone, Copy, Default)]
struct Handling {
    pid: i32,
    tid: i32,
    page: u64,
    until: u64,
}

/// The pages whose faults are being handled. A second thread that touches one faults too, and may then find
/// the page that the first has just got.
pub struct Races(Vec<Handling>);

impl Default for Races {
    fn default() -> Self {
        Self(vec![Handling::default(); SLOTS])
    }
}

impl Races {
    /// Returns whether another thread came first.
    #[inline]
    pub fn begin(&mut self, pid: i32, tid: i32, page: u64, time: u64) -> bool {
        let slot = &mut self.0[page as usize % SLOTS];
        let is_second =
            (slot.pid, slot.page) == (pid, page) && slot.tid != tid && time <= slot.until;
        if !is_second {
            *slot = Handling { pid, tid, page, until: u64::MAX };
        }
        is_second
    }

    #[inline]
    pub fn end(&mut self, tid: i32, page: u64, time: u64) {
        let slot = &mut self.0[page as usize % SLOTS];
        if (slot.tid, slot.page) == (tid, page) {
            slot.until = time.saturating_add(TRAP_NS);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_pair_that_spans_a_gap_is_refused() {
        let mut gaps = Gaps::default();
        gaps.add(5_000_000);
        gaps.add(1_000_000);
        assert!(gaps.is_any_between(900_000, 1_000_000));
        assert!(gaps.is_any_between(2_000_000, 4_999_000));
        assert!(!gaps.is_any_between(1_000_000, 1_002_000));
        assert!(!gaps.is_any_between(2_000_000, 3_000_000));
    }

    #[test]
    fn a_thread_is_second_until_just_after_the_first_is_done() {
        let mut races = Races::default();
        assert!(!races.begin(1, 10, 7, 1000));
        assert!(races.begin(1, 11, 7, 900_000));
        races.end(10, 7, 1_000_000);
        assert!(races.begin(1, 12, 7, 1_001_000));
        assert!(!races.begin(1, 11, 7, 2_000_000));
        assert!(!races.begin(2, 20, 7, 2_000_001));
    }
}
