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

/// The state for one event on one CPU.
#[derive(Clone, Copy, Default)]
pub struct Dedup {
    /// The thread and the id of the last record from an event in good standing.
    reporter: Option<(i32, u64)>,
    /// The last record with its address, and whether a copy of it has been delivered.
    last: (Origin, u64),
    last_was_delivered: bool,
}

impl Dedup {
    /// For a record whose id says nothing.
    pub fn is_repeat(&mut self, origin: Origin, addr: u64) -> bool {
        self.last_was_delivered = true;
        std::mem::replace(&mut self.last, (origin, addr)) == (origin, addr)
    }

    pub fn judge(&mut self, origin: Origin, addr: u64, is_retired: bool) -> Verdict {
        let verdict = match self.reporter {
            _ if self.last == (origin, addr) => {
                let was_delivered = std::mem::replace(&mut self.last_was_delivered, true);
                return if was_delivered { Verdict::Drop } else { Verdict::Deliver };
            }
            _ if is_retired => Verdict::Drop,
            Some((tid, id)) if tid == origin.tid && id != origin.id => {
                self.reporter = Some((tid, id.min(origin.id)));
                Verdict::Retire(id.max(origin.id))
            }
            _ => {
                self.reporter = Some((origin.tid, origin.id));
                Verdict::Deliver
            }
        };
        self.last = (origin, addr);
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
                    match dedup.judge(origin, 0, retired.contains(&id)) {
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
