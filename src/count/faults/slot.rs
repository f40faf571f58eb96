//! The state of one measurement, which every copy of its context refers to.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};

use super::FaultSource;
use super::counter::Counter;
use super::kind::{Kind, KindSet};
use super::lifetime::Lifetime;
use super::thread_state::ThreadState;
use super::watch::Watch;
use crate::count::fault_counts::{AtomicFaults, Faults};
use crate::sys::SysResult;
use crate::sys::os::descriptor_limit::move_above_soft_limit;
use crate::sys::os::process_local::AtomicRef;
use crate::sys::perf::event::{self, Attr, Link, Target};
use crate::sys::perf::group::GroupOpener;
use crate::sys::perf::tagged_fd::OwnedEvent;

#[derive(Default)]
pub struct Slot {
    pub lifetime: Lifetime,
    pub thread_state: AtomicRef<ThreadState>,
    kinds: AtomicU8,
    from_rusage: AtomicBool,
    /// The leader's watch shows when the leader is enabled.
    observed: AtomicBool,
    pub counters: [Counter; 2],
    /// The rusage totals at the start.
    baseline: AtomicFaults,
}

impl Slot {
    #[inline(always)]
    pub fn kinds(&self) -> KindSet {
        KindSet(self.kinds.load(Acquire))
    }

    #[inline(always)]
    fn counter(&self, kind: Kind) -> &Counter {
        &self.counters[kind as usize]
    }

    pub fn source(&self) -> FaultSource {
        if self.from_rusage.load(Relaxed) { FaultSource::Rusage } else { FaultSource::PerfEvents }
    }

    /// Readies a slot that has no counters.
    pub fn assign(&self, thread_state: &'static ThreadState, kinds: KindSet) {
        self.thread_state.set(thread_state);
        self.kinds.store(kinds.0, Release);
        self.from_rusage.store(false, Relaxed);
        self.observed.store(false, Relaxed);
        self.counters.iter().for_each(Counter::forget_count);
    }

    /// Opens the counters as one group, so that one system call can enable them.
    pub fn open_counters(&self, will_be_cached: bool) -> SysResult<()> {
        let open = |attr: &Attr, link: Link| {
            let fd = event::open(attr, Target::CALLER, link)?;
            OwnedEvent::new(if will_be_cached { move_above_soft_limit(fd) } else { fd })
        };
        let mut group = GroupOpener::default();
        // The hard faults lead.
        for kind in self.kinds().iter().rev() {
            let tagged = group.add(kind.attr(), open)?.into_tagged();
            tagged.mark_for_reading();
            self.counter(kind).descriptor.set(Some(tagged));
        }
        Ok(())
    }

    pub fn close_counters(&self) {
        self.counters.iter().for_each(Counter::close);
    }

    pub fn counters_are_ours(&self) -> bool {
        self.kinds().iter().all(|kind| self.counter(kind).is_ours())
    }

    /// Has the leader's watch show whether the leader had been disabled. If it had not, nor had the samplers,
    /// and `restart_counters` skips the system calls that would double its cost.
    pub fn observe_leader(&self, thread_state: &ThreadState) {
        let kind = self.kinds().leader();
        if !self.observed.load(Relaxed)
            && let Ok(leader) = self.counter(kind).perf_fd()
        {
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
        self.baseline.store(thread_state.fallback.totals(true)?);
        Ok(())
    }

    /// The counts, if the caller is the measured thread and they have not changed.
    #[inline(always)]
    pub fn quiet_counts(&self, serial: u64) -> Option<Faults> {
        let thread_state =
            self.thread_state.get().filter(|thread_state| thread_state.is_caller())?;
        thread_state.count_read();
        let counts = self
            .kinds()
            .count(
                #[inline(always)]
                |kind| self.counter(kind).quiet_count(thread_state.watch(kind)).ok_or(()),
            )
            .ok()?;
        // Checked last: if it is running now, it was during every load above.
        self.lifetime.is_running(serial).then_some(counts)
    }

    /// The slot must be pinned.
    pub fn read(&self, thread_state: &ThreadState) -> SysResult<Faults> {
        let kinds = self.kinds();
        if self.source() == FaultSource::Rusage {
            let now = thread_state.fallback.totals(thread_state.is_caller())?;
            let start = self.baseline.load();
            let since_start = |kind: Kind| Ok(kind.of(now).wrapping_sub(kind.of(start)));
            return kinds.count(since_start);
        }
        kinds.count(
            #[inline(always)]
            |kind| {
                let counter = self.counter(kind);
                let watch = thread_state.watch(kind);
                match counter.quiet_count(watch) {
                    Some(count) => Ok(count),
                    None if thread_state.is_caller() => counter.read_and_remember(watch),
                    None => counter.read(),
                }
            },
        )
    }
}
