//! The state of one measurement, which every copy of its context refers to.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use super::Source;
use super::counter::Counter;
use super::kind::{Counts, Kind, Kinds};
use super::thread_state::ThreadState;
use super::watch::Watch;
use crate::sys::SysResult;
use crate::sys::os::descriptor_limit::move_above_soft_limit;
use crate::sys::os::process_local::AtomicRef;
use crate::sys::perf::event::{self, Link, Target};
use crate::sys::perf::tagged_fd::TaggedFd;

// `Slot::state` is a serial number, then whether it runs, then how many calls are using it.
const RUNNING: u64 = 1 << 23;
const USERS: u64 = RUNNING - 1;
const SERIAL_SHIFT: u32 = 24;

#[derive(Default)]
pub struct Slot {
    state: AtomicU64,
    pub thread_state: AtomicRef<ThreadState>,
    kinds: AtomicU8,
    from_rusage: AtomicBool,
    /// The leader's watch shows when the leader is enabled.
    observed: AtomicBool,
    pub counters: [Counter; 2],
    /// The rusage totals at the start.
    baseline: [AtomicU64; 2],
    /// The serial of the last measurement that a call set out to finish.
    finishing: AtomicU64,
    finals: [AtomicU64; 2],
    /// The serial that `finals` belongs to.
    finals_serial: AtomicU64,
}

impl Slot {
    #[inline(always)]
    pub fn kinds(&self) -> Kinds {
        Kinds(self.kinds.load(Acquire))
    }

    #[inline(always)]
    fn counter(&self, kind: Kind) -> &Counter {
        &self.counters[kind as usize]
    }

    pub fn source(&self) -> Source {
        if self.from_rusage.load(Relaxed) { Source::Rusage } else { Source::PerfEvents }
    }

    /// Readies a slot that has no counters.
    pub fn assign(&self, thread_state: &'static ThreadState, kinds: Kinds) {
        self.thread_state.set(thread_state);
        self.kinds.store(kinds.0, Release);
        self.from_rusage.store(false, Relaxed);
        self.observed.store(false, Relaxed);
        self.counters.iter().for_each(Counter::forget_count);
    }

    /// Opens the counters as one group, so that one system call can enable them.
    pub fn open_counters(&self, will_be_kept: bool) -> SysResult<()> {
        let mut leader = None;
        for kind in self.kinds().iter().rev() {
            let fd = event::open(&kind.attr(), Target::CALLER, Link::to_leader(leader))?;
            let tagged = TaggedFd::new(if will_be_kept { move_above_soft_limit(fd) } else { fd })?;
            tagged.mark_for_reading();
            self.counter(kind).descriptor.set(Some(tagged));
            leader = leader.or(Some(tagged.unchecked()));
        }
        Ok(())
    }

    pub fn close_counters(&self) {
        self.counters.iter().for_each(Counter::close);
    }

    pub fn counters_are_ours(&self) -> bool {
        self.kinds().iter().all(|kind| self.counter(kind).is_ours())
    }

    /// Lets `restart_counters` skip the samplers, whose system calls would double its cost.
    pub fn observe_leader(&self, thread_state: &ThreadState) {
        let kind = self.kinds().leader();
        if let (false, Ok(leader)) = (self.observed.load(Relaxed), self.counter(kind).perf_fd()) {
            self.observed.store(thread_state.watch(kind).observe(leader), Relaxed);
        }
    }

    /// The last caller may have left a counter disabled, and `prctl` may have disabled the
    /// samplers with it.
    pub fn restart_counters(&self, thread_state: &ThreadState) -> SysResult<()> {
        let leader = self.kinds().leader();
        let before = thread_state.watch(leader).sequence();
        self.counter(leader).perf_fd()?.enable_group()?;
        if !self.observed.load(Relaxed) || thread_state.watch(leader).sequence() != before {
            thread_state.watches.iter().for_each(Watch::revive);
        }
        self.kinds()
            .iter()
            .try_for_each(|kind| self.counter(kind).restart(thread_state.watch(kind)))
    }

    pub fn fall_back_to_rusage(&self) {
        self.close_counters();
        self.from_rusage.store(true, Relaxed);
    }

    pub fn restart_from_rusage(&self, thread_state: &ThreadState) -> SysResult<()> {
        store(&self.baseline, thread_state.accounts.totals(true)?);
        Ok(())
    }

    /// Marks it running under a new serial, which it returns.
    pub fn publish(&self) -> u64 {
        let serial = ((self.state.load(Relaxed) >> SERIAL_SHIFT) + 1) & (u64::MAX >> SERIAL_SHIFT);
        self.state.store(serial << SERIAL_SHIFT | RUNNING, Release);
        serial
    }

    /// The counts, if the caller is the measured thread and they have not changed.
    #[inline(always)]
    pub fn quiet_counts(&self, serial: u64) -> Option<Counts> {
        let thread_state =
            self.thread_state.get().filter(|thread_state| thread_state.is_caller())?;
        thread_state.count_read();
        let kinds = self.kinds();
        let count = |kind: Kind| match kinds.contains(kind) {
            true => self.counter(kind).quiet_count(thread_state.watch(kind)),
            false => Some(0),
        };
        let counts = [count(Kind::Soft)?, count(Kind::Hard)?];
        // Checked last: if it is running now, it was during every load above.
        (self.state.load(Acquire) & !USERS == serial << SERIAL_SHIFT | RUNNING).then_some(counts)
    }

    /// Keeps the descriptors open until `unpin`. Fails once the measurement is released.
    pub fn pin(&self, serial: u64) -> bool {
        let add_user = |state: u64| {
            (state >> SERIAL_SHIFT == serial && state & (RUNNING | USERS) != 0).then_some(state + 1)
        };
        self.state.fetch_update(AcqRel, Acquire, add_user).is_ok()
    }

    /// Returns whether the measurement has ended and the caller must release it.
    pub fn unpin(&self) -> bool {
        self.state.fetch_sub(1, AcqRel) & (RUNNING | USERS) == 1
    }

    /// The slot must be pinned.
    pub fn read(&self, thread_state: &ThreadState) -> SysResult<Counts> {
        let mut counts = [0; 2];
        if self.source() == Source::Rusage {
            let totals = thread_state.accounts.totals(thread_state.is_caller())?;
            for index in self.kinds().iter().map(|kind| kind as usize) {
                counts[index] = totals[index].wrapping_sub(self.baseline[index].load(Relaxed));
            }
            return Ok(counts);
        }
        for kind in self.kinds().iter() {
            let counter = self.counter(kind);
            let watch = thread_state.watch(kind);
            counts[kind as usize] = match counter.quiet_count(watch) {
                Some(count) => count,
                None if thread_state.is_caller() => counter.read_and_remember(watch)?,
                None => counter.read()?,
            };
        }
        Ok(counts)
    }

    /// The slot must be pinned. Of racing calls, the first one's counts are kept.
    pub fn finish(&self, serial: u64, counts: Option<Counts>) {
        if self.finishing.swap(serial, AcqRel) == serial {
            return;
        }
        if let Some(counts) = counts {
            self.finals_serial.store(0, Relaxed);
            store(&self.finals, counts);
            self.finals_serial.store(serial, Release);
        }
        self.state.fetch_and(!RUNNING, AcqRel);
    }

    /// The counts that a measurement ended with, until the next one in this slot ends.
    pub fn finals(&self, serial: u64) -> Option<Counts> {
        let matches = || self.finals_serial.load(Acquire) == serial;
        matches()
            .then(|| self.finals.each_ref().map(|count| count.load(Acquire)))
            .filter(|_| matches())
    }
}

fn store(cells: &[AtomicU64; 2], counts: Counts) {
    cells.iter().zip(counts).for_each(|(cell, count)| cell.store(count, Release));
}
