//! Which threads keep their events open between measurements.
//!
//! Opening counters costs far more than a measurement, but each idle one takes a descriptor. So the process
//! has a fixed number of *shares*, of four descriptors each. A thread's first share holds its two samplers and
//! one slot's counters. Each further share holds two more slots, for measurements that nest.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

pub const IDLE_DESCRIPTORS: usize = 64;
const SHARES: usize = IDLE_DESCRIPTORS / 4;
pub const MOST_SHARES_EACH: usize = 4;
const MOST_IDLE_SLOTS: usize = 2 * MOST_SHARES_EACH - 1;

/// Threads are named by the index of their state.
#[derive(Default)]
pub struct Shares {
    /// Each is a thread plus one, or zero if it is free.
    holders: [AtomicU32; SHARES],
}

impl Shares {
    #[inline]
    pub fn held_by(&self, thread: u32) -> usize {
        self.holders.iter().filter(|holder| holder.load(SeqCst) == thread + 1).count()
    }

    /// How many slots the thread may keep.
    #[inline]
    pub fn room_of(&self, thread: u32) -> usize {
        (2 * self.held_by(thread)).saturating_sub(1)
    }

    pub fn has_free(&self) -> bool {
        self.holders().count() < SHARES
    }

    /// A thread comes once for each of its shares.
    pub fn holders(&self) -> impl Iterator<Item = u32> + Clone {
        self.holders.iter().filter_map(|holder| holder.load(SeqCst).checked_sub(1))
    }

    /// Passes one share on, and returns whether there was one. `None` is nobody.
    pub fn transfer(&self, from: Option<u32>, to: Option<u32>) -> bool {
        let [from, to] = [from, to].map(|thread| thread.map_or(0, |thread| thread + 1));
        let mut candidates = self.holders.iter().filter(|holder| holder.load(Relaxed) == from);
        candidates.any(|holder| holder.compare_exchange(from, to, SeqCst, Relaxed).is_ok())
    }

    pub fn release_all(&self, thread: u32) {
        while self.transfer(Some(thread), None) {}
    }
}

/// The slots whose counters a thread keeps. Only that thread adds one, but any may take one.
#[derive(Default)]
pub struct IdleSlots {
    /// Each is a slot plus one, or zero.
    cells: [AtomicU32; MOST_IDLE_SLOTS],
}

impl IdleSlots {
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.cells.iter().filter_map(|cell| cell.load(SeqCst).checked_sub(1))
    }

    #[inline]
    pub fn take(&self, is_wanted: impl Fn(u32) -> bool) -> Option<u32> {
        self.cells.iter().find_map(|cell| {
            let slot = cell.load(SeqCst).checked_sub(1).filter(|&slot| is_wanted(slot))?;
            cell.compare_exchange(slot + 1, 0, SeqCst, Relaxed).ok().map(|_| slot)
        })
    }

    /// Returns the slot that it had to displace, if any. `room` must be at least 1.
    #[inline]
    pub fn put(&self, slot: u32, room: usize) -> Option<u32> {
        let empty = self.cells.iter().take(room).find(|cell| cell.load(Relaxed) == 0);
        empty.unwrap_or(&self.cells[0]).swap(slot + 1, SeqCst).checked_sub(1)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_slot_is_kept_or_handed_back_and_never_lost(room in 1..=MOST_IDLE_SLOTS, steps in vec(prop::option::of(0..3u32), 0..40)) {
            let idle = IdleSlots::default();
            let mut kept = Vec::new();
            for (slot, step) in (0..).zip(steps) {
                let gone = match step {
                    Some(rest) => idle.take(|slot| slot % 3 == rest),
                    None => {
                        let displaced = idle.put(slot, room);
                        prop_assert_eq!(displaced.is_some(), kept.len() == room);
                        kept.push(slot);
                        displaced
                    }
                };
                kept.retain(|&slot| Some(slot) != gone);
                let mut listed: Vec<u32> = idle.iter().collect();
                listed.sort_unstable();
                prop_assert_eq!(&listed, &kept);
            }
        }
    }
}
