//! The guard: did this block fault, and where?

use std::cell::OnceCell;
use std::hint::black_box;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::time::Duration;

use super::{Rehearsal, limits};
use crate::analysis::cause::Cause;
use crate::analysis::realtime::{Costs, known};
use crate::error::{Context, Error, Remedy, Result, Wording};
use crate::guard::{self, Blocks, Capabilities, LeftBlock, Record, RecordBody, Settings};
use crate::record::guard::GuardLog;
use crate::record::timing;
use crate::report;
use crate::sys::os::mapping::ScratchPage;
use crate::sys::os::stack::on_large_stack;
use crate::sys::os::thread;
use crate::sys::perf::record::ChainGaps;

pub(crate) use crate::guard::{BlockId, Unknown};

pub(crate) const LARGEST_CAPACITY: usize = 1 << 20;

/// For [`Guard::open_with`]. Start from `default()`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GuardOptions {
    /// The thread of this process to guard, so that another can do the opening. By default the caller.
    pub tid: Option<i32>,
    /// Record each fault's call chain, up to 32 deep.
    pub callchains: bool,
    /// How many faults can wait to be taken or reported. By default 4096, and at most 2^20.
    pub capacity: usize,
    /// Also time each block, and watch for blocking, preemption and system calls.
    pub realtime: bool,
    /// How long a block may take. It needs `realtime`.
    pub deadline: Option<Duration>,
}

impl Default for GuardOptions {
    fn default() -> Self {
        Self { tid: None, callchains: false, capacity: 4096, realtime: false, deadline: None }
    }
}

/// A page fault inside a guarded block.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GuardedFault {
    /// On `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    /// The instruction in user mode. For a fault in the kernel, that of the system call.
    pub ip: u64,
    /// The address that was touched.
    pub addr: u64,
    /// Which outermost block, counted from 0.
    pub block: u64,
    /// It had to wait, usually for a disk.
    pub is_major: bool,
    /// The kernel took it for the thread.
    pub in_kernel: bool,
    /// `None` if the sample from its start is missing.
    pub duration: Option<Duration>,
    /// Why it happened.
    pub cause: Cause,
    /// Innermost first. Empty without [`GuardOptions::callchains`].
    pub callchain: Vec<u64>,
    /// Whether that is cut or borrowed.
    pub callchain_gaps: ChainGaps,
}

/// What one block did. All but its faults need [`GuardOptions::realtime`], and are `None` where they are unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BlockCosts {
    /// Its page faults.
    pub faults: u64,
    /// How often the thread gave up its CPU to wait.
    pub blocked: Option<u64>,
    /// How often it lost its CPU though it could have run on.
    pub preempted: Option<u64>,
    /// How many system calls it made.
    pub syscalls: Option<u64>,
    /// From its start to its end.
    pub wall_time: Option<Duration>,
    /// Until it ran again.
    pub blocked_time: Option<Duration>,
    /// The same.
    pub preempted_time: Option<Duration>,
    /// It took longer than [`GuardOptions::deadline`].
    pub missed_deadline: bool,
}

/// What an assertion allows a block.
#[derive(Clone, Copy, Default)]
pub(crate) struct Allowed {
    pub faults: u64,
    /// It must also not block, make a system call or miss the deadline.
    pub must_be_realtime: bool,
}

/// Watches blocks of one thread for page faults, at a few nanoseconds for a block that has none.
///
/// ```
/// let guard = perfcore::Guard::open()?;
/// let block = guard.enter();
/// std::hint::black_box(vec![1u8; 1 << 20]);
/// if block.leave() != Some(0) {
///     print!("{}", guard.report()?);
/// }
/// # Ok::<(), perfcore::Error>(())
/// ```
///
/// That thread enters and leaves, and any thread may make the other calls meanwhile. Dropping it closes
/// its events.
pub struct Guard {
    blocks: Blocks,
    log: GuardLog,
    settings: Settings,
}

/// A block that is being watched. Dropping it leaves it. It cannot move to another thread:
///
/// ```compile_fail,E0277
/// let guard = perfcore::Guard::open().unwrap();
/// let block = guard.enter();
/// std::thread::scope(|scope| drop(scope.spawn(move || block.leave())));
/// ```
#[must_use = "the block ends as soon as this is dropped"]
pub struct Block<'a> {
    guard: &'a Guard,
    id: BlockId,
    /// Dropped on another thread, it would stay open for good.
    not_send: PhantomData<*const ()>,
}

/// That of a block that has been left.
pub(crate) type Outcome = std::result::Result<Costs, Unknown>;

type RunInBlock = fn(&Guard, body: &dyn Fn());

/// One front end's calls, for the rehearsal.
pub(crate) struct GuardCalls {
    pub rehearsal: Rehearsal,
    /// Two ways to run code in a block, which together make every call but those that assert.
    pub in_block: [RunInBlock; 2],
    /// Makes each other call that leaves.
    pub other_calls: fn(&Guard),
}

static CALLS: GuardCalls = GuardCalls {
    rehearsal: Rehearsal::new(),
    in_block: [
        |guard, body| {
            let block = guard.enter();
            body();
            black_box(block.leave());
        },
        |guard, body| {
            let _block = guard.enter();
            body();
        },
    ],
    other_calls: |guard| {
        let unentered = || Block { guard, id: BlockId::default(), not_send: PhantomData };
        drop(unentered().leave_clean());
        drop(guard.enter().leave_within(u64::MAX));
        drop(unentered().leave_realtime_safe());
        black_box(guard.enter().leave_with_costs());
    },
};

impl Guard {
    /// Opens a guard for the calling thread.
    pub fn open() -> Result<Self> {
        Self::open_with(&GuardOptions::default())
    }

    /// The same for any thread of this process, or with call chains.
    pub fn open_with(options: &GuardOptions) -> Result<Self> {
        Self::open_for(&CALLS, options).map(|guard| *guard)
    }

    /// It is boxed, since it is large for a small stack.
    pub(crate) fn open_for(calls: &GuardCalls, options: &GuardOptions) -> Result<Box<Self>> {
        let GuardOptions { tid, callchains, capacity, realtime, deadline } = *options;
        if deadline.is_some() && !realtime {
            return Err(Error::invalid("only a real-time guard can have a deadline"));
        }
        let deadline_ns =
            deadline.map(|deadline| u64::try_from(deadline.as_nanos()).unwrap_or(u64::MAX));
        if capacity == 0 {
            return Err(Error::invalid_option("capacity", "must be at least 1"));
        }
        if capacity > LARGEST_CAPACITY {
            return Err(Error::invalid_option(
                "capacity",
                format!("may be at most {LARGEST_CAPACITY}"),
            ));
        }
        let tid = tid.map_or_else(|| Ok(thread::id()), limits::task_id)?;
        let settings = Settings { tid, callchains, capacity, realtime, deadline_ns };
        let open = || {
            timing::calibrate();
            let (blocks, collector) = guard::open(settings)?;
            Result::Ok(Box::new(Self { blocks, log: GuardLog::new(collector)?, settings }))
        };
        let mut guard = on_large_stack(open).context("map a stack")??;
        calls.rehearsal.run(None, || guard.rehearse(calls));
        guard.blocks.begin_on(tid);
        Ok(guard)
    }

    fn rehearse(&self, calls: &GuardCalls) -> bool {
        let [outer, inner] = calls.in_block;
        let untouched = OnceCell::new();
        outer(self, &|| {
            ScratchPage::new().iter().for_each(ScratchPage::touch);
            inner(self, &|| ());
            if self.settings.realtime {
                thread::sleep_briefly();
            }
            // Memory that is still mapped at the end is checked for having been filled.
            untouched.get_or_init(ScratchPage::new);
        });
        drop(untouched);
        self.blocks.rehearse_interruption();
        (calls.other_calls)(self);
        true
    }

    /// Begins a block. It takes no lock and allocates nothing. Blocks nest up to 32 deep, and a signal
    /// handler may have blocks of its own.
    #[inline(never)]
    pub fn enter(&self) -> Block<'_> {
        let id = self.enter_quickly().unwrap_or_else(|| self.enter_slowly());
        Block { guard: self, id, not_send: PhantomData }
    }

    /// Takes the guarded faults that have not been taken yet, earliest first.
    pub fn take_faults(&self) -> Result<Vec<GuardedFault>> {
        self.take_at_most(usize::MAX).map(Iterator::collect)
    }

    /// All guarded faults since the open, by function, source line and what was touched.
    pub fn report(&self) -> Result<String> {
        self.report_in(Remedy::in_plain_words)
    }

    /// What it can tell on this machine.
    pub fn capabilities(&self) -> Capabilities {
        self.log.capabilities
    }

    // An outermost block in which nothing happens takes the quick way, which calls no function.

    #[inline(always)]
    pub(crate) fn enter_quickly(&self) -> Option<BlockId> {
        self.blocks.enter_quickly()
    }

    #[inline(always)]
    pub(crate) fn enter_slowly(&self) -> BlockId {
        self.blocks.enter()
    }

    /// `None` is the innermost block.
    #[inline(always)]
    pub(crate) fn leave_quickly(&self, id: Option<BlockId>) -> bool {
        self.blocks.leave_quickly(id).is_some()
    }

    #[inline(always)]
    pub(crate) fn leave_slowly(&self, id: Option<BlockId>) -> Outcome {
        self.blocks.leave(id)
    }

    #[inline(always)]
    pub(crate) fn end_block(&self, id: Option<BlockId>) -> Outcome {
        if self.leave_quickly(id) { Ok(Costs::of_faults(0)) } else { self.leave_slowly(id) }
    }

    #[inline(always)]
    pub(crate) fn misses_deadline(&self, costs: Costs) -> bool {
        costs.misses(self.settings.deadline_ns)
    }

    /// What is unknown never passes, but for system calls that the guard cannot see at all.
    #[inline(always)]
    pub(crate) fn passes(&self, outcome: Outcome, allowed: Allowed) -> bool {
        let is_realtime = |costs: Costs| {
            costs.blocked == 0
                && (costs.syscalls == 0 || !self.log.capabilities.sees_syscalls)
                && !self.misses_deadline(costs)
        };
        outcome.is_ok_and(|costs| {
            costs.faults <= allowed.faults && (!allowed.must_be_realtime || is_realtime(costs))
        })
    }

    /// Says why the block that was just left is not clean, and hands `deliver` what makes that error. Their
    /// own faults are kept out of the blocks that are still open.
    #[cold]
    #[inline(never)]
    pub(crate) fn explain<T>(
        &self,
        outcome: Outcome,
        allowed: Allowed,
        wording: Wording,
        deliver: impl Fn(&dyn Fn() -> Error) -> T,
    ) -> T {
        let explain = |block: Option<LeftBlock>| {
            deliver(&|| {
                self.failure(block, outcome, allowed, wording).unwrap_or_else(|error| error)
            })
        };
        self.blocks.after_leave(|block| explain(Some(block))).unwrap_or_else(|| explain(None))
    }

    /// `block` is `None` in a signal handler that has interrupted the guard.
    fn failure(
        &self,
        block: Option<LeftBlock>,
        outcome: Outcome,
        allowed: Allowed,
        wording: Wording,
    ) -> Result<Error> {
        Error::unless_inherited(self.log.epoch)?;
        let costs = outcome.map_err(|unknown| self.why_unknown(unknown))?;
        if allowed.must_be_realtime && !self.settings.realtime {
            return Err(Error::invalid(
                "only a real-time guard can tell whether a block is real-time safe",
            ));
        }
        let has_faulted = costs.faults > allowed.faults;
        let Some(block) = block else {
            let what = if has_faulted { "faulted" } else { "could not be timed" };
            let message =
                format!("the block {what}, in a signal handler that had interrupted the guard");
            return Ok(Error::new(if has_faulted { libc::EFAULT } else { libc::EINVAL }, message));
        };
        let describe = |data: &_, totals: &_| report::guard::failure(data, totals, wording);
        let examine = || self.log.examine_block(block, costs, allowed.must_be_realtime, describe);
        let mut text = on_large_stack(examine).context("map a stack")??;
        if has_faulted && allowed.faults > 0 {
            text = format!("{} faults, of {} allowed:\n{text}", costs.faults, allowed.faults);
        }
        Ok(Error::new(if has_faulted { libc::EFAULT } else { libc::EWOULDBLOCK }, text))
    }

    fn why_unknown(&self, unknown: Unknown) -> Error {
        match unknown {
            Unknown::OtherThread => {
                let message = format!(
                    "this guard watches thread {}, so the faults of a block on thread {} are unknown",
                    self.log.tid,
                    thread::id()
                );
                Error::invalid(message).with_remedy(Remedy::OpenOnTheGuardedThread)
            }
            Unknown::OutOfOrder => Error::invalid(
                "the block ended out of order, before one that began inside it. End each block before \
                 switching fibers",
            ),
            Unknown::NotEnteredOrUnreadable => {
                Error::invalid("no block was entered, or its faults could not be read")
            }
        }
    }

    pub(crate) fn take_at_most(&self, most: usize) -> Result<impl Iterator<Item = GuardedFault>> {
        let depth = if self.log.has_callchains { guard::DEEPEST_CHAIN } else { 0 };
        let to_fault = move |Record { label, body }: Record| {
            let RecordBody::Fault { fault, mut callchain, mut gaps, cost, .. } = body else {
                return None;
            };
            let cost = cost.unwrap_or_default();
            gaps.is_cut |= callchain.len() > depth;
            callchain.truncate(depth);
            Some(GuardedFault {
                time_ns: fault.time,
                ip: fault.ip,
                addr: fault.addr,
                block: label.block,
                is_major: fault.is_major(),
                in_kernel: fault.in_kernel(),
                duration: cost.duration_ns.map(Duration::from_nanos),
                cause: cost.cause,
                callchain,
                callchain_gaps: gaps,
            })
        };
        Ok(self.log.take(most)?.into_iter().filter_map(to_fault))
    }

    pub(crate) fn report_in(&self, wording: Wording) -> Result<String> {
        self.log.examine(|data, totals| report::guard::text(data, totals, wording))
    }
}

impl Block<'_> {
    /// Ends it, and returns its faults. `None` if they are unknown: on another thread than the guard's, or
    /// while a block that began later is still open.
    #[inline(never)]
    pub fn leave(self) -> Option<u64> {
        ManuallyDrop::new(self).end().ok().map(|costs| costs.faults)
    }

    /// Ends it, and fails with `EFAULT` if it faulted, or with `EINVAL` if that is unknown. The error says
    /// where or why, which is not safe in a signal handler.
    #[inline(never)]
    pub fn leave_clean(self) -> Result<()> {
        self.leave_if(Allowed::default())
    }

    /// The same with a budget of faults.
    #[inline(never)]
    pub fn leave_within(self, most_faults: u64) -> Result<()> {
        self.leave_if(Allowed { faults: most_faults, must_be_realtime: false })
    }

    /// As [`leave_clean`](Self::leave_clean), and also fails, with `EWOULDBLOCK`, if it blocked, made a system call
    /// that the guard can see, or missed the deadline. Preemption alone is not the code's fault, and does not fail it.
    #[inline(never)]
    pub fn leave_realtime_safe(self) -> Result<()> {
        self.leave_if(Allowed { faults: 0, must_be_realtime: true })
    }

    /// As [`leave`](Self::leave), with all that is known of it.
    #[inline(never)]
    pub fn leave_with_costs(self) -> Option<BlockCosts> {
        let block = ManuallyDrop::new(self);
        let costs = block.end().ok()?;
        let time = |nanoseconds: u64| known(nanoseconds).map(Duration::from_nanos);
        Some(BlockCosts {
            faults: costs.faults,
            blocked: known(costs.blocked),
            preempted: known(costs.preempted),
            syscalls: known(costs.syscalls),
            wall_time: time(costs.wall_ns),
            blocked_time: time(costs.blocked_ns),
            preempted_time: time(costs.preempted_ns),
            missed_deadline: block.guard.misses_deadline(costs),
        })
    }

    #[inline(always)]
    fn leave_if(self, allowed: Allowed) -> Result<()> {
        let block = ManuallyDrop::new(self);
        let outcome = block.end();
        if block.guard.passes(outcome, allowed) {
            return Ok(());
        }
        Err(block.guard.explain(outcome, allowed, Remedy::in_plain_words, |error| error()))
    }

    #[inline(always)]
    fn end(&self) -> Outcome {
        self.guard.end_block(Some(self.id))
    }
}

impl Drop for Block<'_> {
    #[inline(never)]
    fn drop(&mut self) {
        let _ = self.end();
    }
}
