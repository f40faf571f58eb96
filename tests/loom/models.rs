//! For each structure, what its threads do and what must hold however they interleave.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use loom::sync::atomic::AtomicU64;
use loom::thread;

use crate::count::fault_counts::Faults;
use crate::count::faults::lifetime::Lifetime;
use crate::count::flags::ValueFlags;
use crate::count::regions::share::{Share, ShareAllocator};
use crate::count::regions::totals::{Row, Summary};
use crate::faultless::free_list::{FreeLink, FreeList};
use crate::faultless::queue::Queue;

#[derive(Default)]
struct Pool {
    free: FreeList,
    links: [FreeLink; 3],
    values: [AtomicU64; 3],
}

impl Pool {
    fn take(&self) -> Option<u32> {
        self.free.pop(|number| self.links.get(number as usize))
    }

    fn give_back(&self, number: u32) {
        self.free.push(number, &self.links[number as usize]);
    }
}

/// One thread takes two and puts the first back, which makes the top the same with another link.
#[test]
fn the_pool_never_lends_a_value_twice_or_loses_one() {
    loom::model(|| {
        let pool = Arc::new(Pool::default());
        (0..3).for_each(|number| pool.give_back(number));
        let shared = pool.clone();
        let other = thread::spawn(move || {
            let first = shared.take().unwrap();
            let second = shared.take().unwrap();
            shared.give_back(first);
            second
        });
        let mut numbers = vec![pool.take().unwrap(), other.join().unwrap()];
        numbers.extend(std::iter::from_fn(|| pool.take()).take(3));
        numbers.sort();
        assert_eq!(numbers, [0, 1, 2]);
    });
}

#[test]
fn a_value_comes_out_of_the_pool_as_it_was_left() {
    loom::model(|| {
        let pool = Arc::new(Pool::default());
        let shared = pool.clone();
        let other = thread::spawn(move || {
            shared.values[1].store(7, Relaxed);
            shared.give_back(1);
        });
        if let Some(number) = pool.take() {
            assert_eq!(pool.values[number as usize].load(Relaxed), 7);
        }
        other.join().unwrap();
    });
}

/// Runs two sides at once, each of them once as the first thread. Loom does not find every order from
/// one start, when a thread loads a word before it stores it.
fn model_both_ways<S: Send + Sync + 'static>(
    set_up: fn() -> S,
    sides: [fn(&S); 2],
    afterwards: fn(&S),
) {
    for [first, second] in [sides, [sides[1], sides[0]]] {
        let mut model = loom::model::Builder::new();
        // A torn read takes two switches. Without a bound there are too many interleavings.
        model.preemption_bound = Some(2);
        model.check(move || {
            let state = Arc::new(set_up());
            let shared = state.clone();
            let other = thread::spawn(move || second(&shared));
            first(&state);
            other.join().unwrap();
            afterwards(&state);
        });
    }
}

/// The queue of the guard's channel. It holds one entry, so each push reuses what was just read.
#[test]
fn the_queue_gives_whole_entries_in_order() {
    struct State {
        queue: Queue<u64>,
        pushed: Mutex<Vec<u64>>,
        popped: Mutex<Vec<u64>>,
    }
    fn push(state: &State) {
        for item in 1..=3 {
            if state.queue.room() > 0 {
                state.queue.push(&item, [10 * item].into_iter());
                state.pushed.lock().unwrap().push(item);
            }
        }
    }
    fn pop(state: &State) {
        state.queue.pop_while(|&item, tail| {
            assert_eq!(tail, [10 * item]);
            state.popped.lock().unwrap().push(item);
            true
        });
    }
    let set_up = || State {
        queue: Queue::new(1, 1).unwrap(),
        pushed: Mutex::default(),
        popped: Mutex::default(),
    };
    model_both_ways(set_up, [push, |state| (0..2).for_each(|_| pop(state))], |state| {
        pop(state);
        assert_eq!(*state.popped.lock().unwrap(), *state.pushed.lock().unwrap());
    });
}

#[test]
fn the_queue_gives_no_entry_that_is_being_overwritten() {
    loom::model(|| {
        let queue = Arc::new(Queue::<u64>::new(1, 1).unwrap());
        let shared = queue.clone();
        let writer = thread::spawn(move || {
            (1..=2).for_each(|item| shared.push_over_oldest(&item, [10 * item].into_iter()));
        });
        let mut popped = Vec::new();
        let mut keep = |&item: &u64, tail: &[u64]| {
            assert_eq!(tail, [10 * item]);
            popped.push(item);
            true
        };
        queue.pop_while(&mut keep);
        writer.join().unwrap();
        queue.pop_while(&mut keep);
        assert!(popped == [1, 2] || popped == [2], "{popped:?}");
    });
}

fn both(count: u64) -> Faults {
    Faults { soft: count, hard: count }
}

#[test]
fn of_two_calls_that_end_a_measurement_one_releases_its_slot() {
    loom::model(|| {
        let slot = Arc::new(Lifetime::default());
        let serial = slot.begin();
        let end = move |slot: &Lifetime, count| {
            let is_pinned = slot.pin(serial);
            if is_pinned {
                slot.finish(serial, Some(both(count)));
            }
            (slot.finals(serial), is_pinned && slot.unpin())
        };
        let shared = slot.clone();
        let other = thread::spawn(move || end(&shared, 1));
        let outcomes = [end(&slot, 2), other.join().unwrap()];
        let finals = slot.finals(serial).unwrap();
        assert!(finals == both(1) || finals == both(2));
        assert!(outcomes.iter().all(|(seen, _)| seen.is_none_or(|seen| seen == finals)));
        assert_eq!(outcomes.iter().filter(|(_, releases)| *releases).count(), 1);
        assert!(!slot.pin(serial));
    });
}

#[test]
fn a_stale_context_never_gets_the_counts_of_the_slots_next_measurement() {
    loom::model(|| {
        let slot = Arc::new(Lifetime::default());
        let measure = |slot: &Lifetime, count| {
            let serial = slot.begin();
            assert!(slot.pin(serial));
            slot.finish(serial, Some(both(count)));
            assert!(slot.unpin());
            serial
        };
        let stale = measure(&slot, 1);
        let shared = slot.clone();
        let next = thread::spawn(move || measure(&shared, 2));
        assert!(slot.finals(stale).is_none_or(|finals| finals == both(1)));
        assert!(!slot.pin(stale));
        next.join().unwrap();
    });
}

#[test]
fn a_report_sees_only_whole_calls_of_a_region() {
    fn add_call(share: &Share) {
        share.add_call([Summary::of_one_call(5.0, ValueFlags::empty())].into_iter());
    }
    fn report(share: &Share) -> u64 {
        let mut row = Row::new(String::new(), 1);
        share.add_to(&mut row);
        let summary = row.summaries[0];
        assert_eq!(summary.counted, row.calls);
        assert_eq!([summary.total, summary.minimum, summary.maximum], [5.0 * row.calls as f64; 3]);
        row.calls
    }
    let set_up = || ShareAllocator::default().new_share(1).unwrap();
    model_both_ways(set_up, [add_call, |share| _ = report(share)], |share| {
        assert_eq!(report(share), 1)
    });
}
