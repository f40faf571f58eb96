//! Beside its faults, did a block wait, was it preempted, and did it make a system call?
//!
//! The kernel writes a record at each of those, to rings that only the guarded thread reads. A record counts for the
//! blocks that were open at its stamp, so the guard's own work before and after a block is not that block's.

mod journal;
mod rings;

use std::sync::Arc;

use bytemuck::Zeroable;

pub use self::journal::{CallRecord, Journal, OffCpu};
pub use self::rings::clock_needs_syscall;
use self::rings::{Happened, Rings};
use super::{DEEPEST, Settings};
use crate::analysis::realtime::{Costs, UNKNOWN};
use crate::faultless::wiped::Wiped;
use crate::sys::SysResult;
use crate::sys::os::thread;
use crate::sys::perf::event_clock::EventClock;

/// A stamp that is so far from its block is on another clock, as in a time namespace that `/proc` does not show.
const STAMP_SLACK_NS: u64 = 1_000_000_000;

#[derive(Clone, Copy, Default, Zeroable)]
struct TimedBlock {
    began_ns: u64,
    /// What the library spent on the reports of blocks inside it.
    excluded_ns: u64,
    /// Its `blocked` and `preempted` are those at its start, if they come from rusage.
    costs: Costs,
}

/// The guarded thread's side. It lies in one page, which an `enter` makes writable again after a fork.
#[repr(align(1024))]
pub struct Timing {
    blocks_begun: u64,
    /// `None` if the counts come from rusage.
    rings: Option<Rings>,
    clock: EventClock,
    /// By depth.
    open: Wiped<TimedBlock>,
    /// What is known of a block in which nothing has happened.
    nothing: Costs,
    journal: Arc<Journal>,
}

fn switches_from_rusage() -> [u64; 2] {
    thread::usage(libc::RUSAGE_THREAD)
        .map_or([UNKNOWN; 2], |usage| [usage.ru_nvcsw as u64, usage.ru_nivcsw as u64])
}

impl Costs {
    fn add(&mut self, happened: Happened) {
        let add = |figure: &mut u64, amount: u64| *figure = figure.saturating_add(amount);
        match happened {
            Happened::Blocked { nanoseconds } => {
                add(&mut self.blocked, 1);
                add(&mut self.blocked_ns, nanoseconds);
            }
            Happened::Preempted { nanoseconds } => {
                add(&mut self.preempted, 1);
                add(&mut self.preempted_ns, nanoseconds);
            }
            Happened::SystemCalls { count } => add(&mut self.syscalls, count),
            Happened::TooManySwitches => {
                *self = Self { syscalls: self.syscalls, ..Self::of_faults(0) }
            }
        }
    }
}

impl Timing {
    pub fn open(settings: Settings) -> SysResult<(Self, Arc<Journal>)> {
        let rings = Rings::open(settings.tid);
        let has = |has_it: fn(&Rings) -> bool| rings.as_ref().is_some_and(has_it);
        let sees_syscalls = has(Rings::sees_syscalls);
        let journal = Journal::new(
            settings.deadline_ns,
            rings.is_some(),
            has(Rings::has_blocking_stacks),
            sees_syscalls,
        )?;
        let journal = Arc::new(journal);
        let zero_if = |is_seen: bool| if is_seen { 0 } else { UNKNOWN };
        let nothing = Costs {
            syscalls: zero_if(sees_syscalls),
            blocked_ns: zero_if(rings.is_some()),
            preempted_ns: zero_if(rings.is_some()),
            ..Costs::default()
        };
        let open = Wiped::new(DEEPEST)?;
        Ok((
            Self {
                blocks_begun: 0,
                rings,
                clock: EventClock::new(),
                open,
                nothing,
                journal: journal.clone(),
            },
            journal,
        ))
    }

    /// For before the faults of a block begin to count.
    #[inline(always)]
    pub fn prepare(&mut self, depth: usize, block: u64) {
        const { assert!(size_of::<Self>() == align_of::<Self>()) };
        self.blocks_begun += 1;
        self.catch_up(depth, block, u64::MAX);
    }

    /// Adds what has happened to the `depth` open blocks. The innermost gets nothing from after `ended_ns`.
    #[inline(always)]
    fn catch_up(&mut self, depth: usize, block: u64, ended_ns: u64) {
        let Some(rings) = self.rings.as_mut().filter(|rings| !rings.are_empty()) else { return };
        let open = &mut self.open[..depth.min(DEEPEST)];
        let Some(outermost) = open.first() else { return rings.discard() };
        let span = outermost.began_ns..if depth == 1 { ended_ns } else { u64::MAX };
        let plausible =
            span.start.saturating_sub(STAMP_SLACK_NS)..self.clock.now_ns() + STAMP_SLACK_NS;
        rings.drain(&self.journal, block, span, |time_ns, happened| {
            if time_ns.is_some_and(|time_ns| !plausible.contains(&time_ns)) {
                return open.iter_mut().for_each(|timed| timed.costs = Costs::of_faults(0));
            }
            for (index, timed) in open.iter_mut().enumerate() {
                let is_within = |time_ns: u64| {
                    time_ns >= timed.began_ns && (index + 1 < depth || time_ns < ended_ns)
                };
                if time_ns.is_none_or(is_within) {
                    timed.costs.add(happened);
                }
            }
        });
    }

    /// Starts the block that has `depth` around it.
    #[inline(always)]
    pub fn begin(&mut self, depth: usize) {
        let mut costs = self.nothing;
        if self.rings.is_none() {
            [costs.blocked, costs.preempted] = switches_from_rusage();
        }
        if let Some(timed) = self.open.get_mut(depth) {
            timed.costs = costs;
            timed.excluded_ns = 0;
            timed.began_ns = self.clock.now_ns();
        }
    }

    #[inline(always)]
    pub fn now_ns(&self) -> u64 {
        self.clock.now_ns()
    }

    /// The innermost of `depth` blocks, without its faults.
    #[inline(always)]
    pub fn end(&mut self, depth: usize, block: u64, ended_ns: u64) -> Option<Costs> {
        self.catch_up(depth, block, ended_ns);
        let TimedBlock { began_ns, excluded_ns, mut costs } =
            *self.open.get(depth.checked_sub(1)?)?;
        costs.wall_ns = ended_ns.saturating_sub(began_ns + excluded_ns);
        if self.rings.is_none() {
            let since = |before: u64, now: u64| {
                if before.max(now) == UNKNOWN { UNKNOWN } else { now - before }
            };
            let [blocked, preempted] = switches_from_rusage();
            costs.blocked = since(costs.blocked, blocked);
            costs.preempted = since(costs.preempted, preempted);
        }
        Some(costs)
    }

    /// For a block that has just ended.
    pub fn began_ns(&self, depth: usize) -> u64 {
        self.open.get(depth).map_or(0, |timed| self.clock.to_monotonic(timed.began_ns))
    }

    #[inline(always)]
    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// Takes out a block that is not the innermost.
    pub fn remove(&mut self, index: usize) {
        self.open.copy_within(index + 1.., index);
    }

    /// Keeps the library's own work out of the `depth` open blocks.
    pub fn apart<T>(
        this: Option<&mut Self>,
        depth: usize,
        block: u64,
        work: impl FnOnce() -> T,
    ) -> T {
        let Some(this) = this else { return work() };
        this.catch_up(depth, block, u64::MAX);
        let switches = || if this.rings.is_none() { switches_from_rusage() } else { [0; 2] };
        let before = switches();
        let began_ns = this.now_ns();
        let outcome = work();
        let after = switches();
        this.catch_up(0, block, u64::MAX);
        let spent_ns = this.now_ns() - began_ns;
        for TimedBlock { excluded_ns, costs, .. } in this.open.iter_mut().take(depth) {
            *excluded_ns += spent_ns;
            costs.blocked = costs.blocked.saturating_add(after[0].wrapping_sub(before[0]));
            costs.preempted = costs.preempted.saturating_add(after[1].wrapping_sub(before[1]));
        }
        outcome
    }
}
