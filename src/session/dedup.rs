//! Drops the second report of an occurrence.
//!
//! A thread born during the attach may hold both an inherited event and one opened for it. When one
//! thread reports under two ids, the newer event is redundant everywhere: whoever inherits it
//! inherits the older one too. Some kernels hide that by making both samples identical (see `foreign`).

use crate::sys::perf::record::Origin;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Deliver,
    Drop,
    /// Drop the record, and retire the event with this id.
    Retire(u64),
}

/// What two reports of one occurrence have in common, on the kernels that make them identical.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Occurrence {
    pub origin: Origin,
    pub address: u64,
}

#[derive(Clone, Copy)]
struct Reporter {
    tid: i32,
    event_id: u64,
}

/// The state for one event on one CPU.
#[derive(Clone, Copy, Default)]
pub struct Dedup {
    /// Who wrote the last record, among the events that are not retired.
    reporter: Option<Reporter>,
    last: Occurrence,
    /// Whether any copy of `last` has been delivered.
    last_was_delivered: bool,
}

impl Dedup {
    /// For a record whose id says nothing.
    pub fn is_repeat(&mut self, occurrence: Occurrence) -> bool {
        self.last_was_delivered = true;
        std::mem::replace(&mut self.last, occurrence) == occurrence
    }

    pub fn judge(&mut self, occurrence: Occurrence, is_retired: bool) -> Verdict {
        let Origin { tid, id, .. } = occurrence.origin;
        if self.last == occurrence {
            let was_delivered = std::mem::replace(&mut self.last_was_delivered, true);
            return if was_delivered { Verdict::Drop } else { Verdict::Deliver };
        }
        let verdict = match self.reporter {
            _ if is_retired => Verdict::Drop,
            Some(last) if last.tid == tid && last.event_id != id => {
                self.reporter = Some(Reporter { tid, event_id: last.event_id.min(id) });
                Verdict::Retire(last.event_id.max(id))
            }
            _ => {
                self.reporter = Some(Reporter { tid, event_id: id });
                Verdict::Deliver
            }
        };
        self.last = occurrence;
        self.last_was_delivered = verdict == Verdict::Deliver;
        verdict
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn each_occurrence_is_delivered_once(occurrences in vec((0..5usize, 0..6usize), 0..60), kernel_shares_ids: bool) {
            let held_by_thread: [&[u64]; 5] = [&[1], &[1, 3], &[1, 3, 5], &[2], &[2, 4]];
            let mut dedup = Dedup::default();
            let mut retired = HashSet::new();
            for (time, (thread, order)) in occurrences.into_iter().enumerate() {
                let mut ids = held_by_thread[thread].to_vec();
                let turn = order % ids.len();
                ids.rotate_left(turn);
                if order >= 3 {
                    ids.reverse();
                }
                let mut delivered = 0;
                for &own_id in &ids {
                    let id = if kernel_shares_ids { ids[0] } else { own_id };
                    let origin = Origin { id, pid: 1, tid: thread as i32, time: time as u64 };
                    match dedup.judge(Occurrence { origin, address: 0 }, retired.contains(&id)) {
                        Verdict::Deliver => delivered += 1,
                        Verdict::Drop => {}
                        Verdict::Retire(id) => prop_assert!(id > 2 && retired.insert(id)),
                    }
                }
                prop_assert_eq!(delivered, 1);
            }
        }
    }
}
