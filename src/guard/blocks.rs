//! The guarded thread's side: its open blocks, each with the total of faults at its start.

use std::sync::Arc;

use bytemuck::Zeroable;

use super::DEEPEST;
use super::channel::Channel;
use super::entries::Entries;
use super::events::{Events, Sampling, rusage_total};
use super::interrupting::InterruptingBlocks;
use super::realtime::Timing;
use super::stack_copies::StackCopies;
use super::total::RunningTotal;
use crate::analysis::realtime::Costs;
use crate::count::fault_counts::Faults;
use crate::count::rusage::Who;
use crate::faultless::thread_cell::{Refusal, ThreadCell};
use crate::faultless::wiped::Wiped;
use crate::sys::SysResult;

/// As a start: the total could not be read.
const UNKNOWN: u64 = u64::MAX;

/// Names one block, so that its end can be told from another's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
pub struct BlockId(pub u64);

/// Why the faults of a block are not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unknown {
    OtherThread,
    OutOfOrder,
    NotEnteredOrUnreadable,
}

#[derive(Clone, Copy)]
pub struct LeftBlock {
    /// Its own, or that of the outermost one around it.
    pub number: u64,
    /// For a real-time guard.
    pub began_ns: u64,
}

#[derive(Clone, Copy, Default, Zeroable)]
struct OpenBlock {
    start: u64,
    id: BlockId,
}

#[derive(Default, Zeroable)]
struct Stack {
    depth: usize,
    /// Outermost blocks are numbered by this.
    blocks_ended: u64,
    blocks_entered: u64,
    open: [OpenBlock; DEEPEST],
}

impl Stack {
    #[inline(always)]
    fn open_block(&self) -> Option<u64> {
        (self.depth > 0).then_some(self.blocks_ended)
    }

    #[inline(always)]
    fn push(&mut self, start: u64) -> BlockId {
        self.blocks_entered += 1;
        let id = BlockId(self.blocks_entered);
        if let Some(open) = self.open.get_mut(self.depth) {
            *open = OpenBlock { start, id };
        }
        self.depth += 1;
        id
    }

    #[inline(always)]
    fn pop(&mut self) {
        self.depth -= 1;
        self.blocks_ended += u64::from(self.depth == 0);
    }

    /// Takes out a block that is not the innermost, and returns where it was.
    #[cold]
    fn remove(&mut self, id: BlockId) -> Option<usize> {
        let depth = self.depth;
        let index = self.open[..depth].iter().position(|open| open.id == id)?;
        self.open.copy_within(index + 1..depth, index);
        self.pop();
        Some(index)
    }
}

struct ThreadSide {
    total: RunningTotal,
    stack: Wiped<Stack>,
    /// For a real-time guard.
    timing: Option<Box<Timing>>,
}

pub struct Blocks {
    thread_side: ThreadCell<ThreadSide>,
    interrupting: Wiped<InterruptingBlocks>,
    events: Option<Arc<Events>>,
    channel: Arc<Channel>,
}

impl Blocks {
    /// They belong to the calling thread until `begin_on`.
    pub fn new(
        sampling: Option<Sampling>,
        timing: Option<Timing>,
        channel: Arc<Channel>,
    ) -> SysResult<Self> {
        let events = sampling.as_ref().map(|sampling| sampling.events.clone());
        let total = RunningTotal::new(sampling, channel.clone())?;
        let thread_side = ThreadCell::new(ThreadSide {
            total,
            stack: Wiped::new(1)?,
            timing: timing.map(Box::new),
        })?;
        Ok(Self { thread_side, interrupting: Wiped::new(1)?, events, channel })
    }

    /// Makes it as if no block had been entered, and hands it to the thread that it guards.
    pub fn begin_on(&mut self, tid: i32) {
        let ThreadSide { total, stack, timing } = self.thread_side.get_mut();
        *stack.only_mut() = Stack::default();
        total.forget_fills(|| Who::Thread(tid).faults().ok().map(Faults::total));
        self.channel.clear();
        timing.iter().for_each(|timing| timing.journal().clear());
        self.events.iter().flat_map(|events| &events.stack_copies).for_each(StackCopies::clear);
        self.events.iter().flat_map(|events| &events.entries).for_each(Entries::clear);
        self.thread_side.give_to(tid);
    }

    /// Runs the code that only a signal handler otherwise would.
    pub fn rehearse_interruption(&self) {
        let _ = self.thread_side.with(|_| self.leave(Some(self.enter())));
    }

    /// Enters an outermost block if nothing has happened since the last call.
    #[inline(always)]
    pub fn enter_quickly(&self) -> Option<BlockId> {
        self.thread_side.with_quickly(|ThreadSide { total, stack, timing }| {
            let stack = stack.only_mut();
            let start = total.if_unchanged().filter(|_| stack.depth == 0 && timing.is_none())?;
            self.channel.set_open_block(Some(stack.blocks_ended));
            Some(stack.push(start))
        })?
    }

    /// Leaves an outermost block in which nothing has happened.
    #[inline(always)]
    pub fn leave_quickly(&self, id: Option<BlockId>) -> Option<()> {
        self.thread_side.with_quickly(|ThreadSide { total, stack, timing }| {
            let stack = stack.only_mut();
            let open = stack.open[0];
            let is_that_block =
                stack.depth == 1 && timing.is_none() && id.is_none_or(|id| id == open.id);
            total.if_unchanged().filter(|&end| is_that_block && end == open.start)?;
            stack.pop();
            self.channel.set_open_block(None);
            Some(())
        })?
    }

    #[inline(never)]
    pub fn enter(&self) -> BlockId {
        let enter = |ThreadSide { total, stack, timing }: &mut ThreadSide| {
            let stack = stack.only_mut();
            if let Some(timing) = timing {
                timing.prepare(stack.depth, stack.blocks_ended);
            }
            let id = stack.push(total.get(stack.open_block()).unwrap_or(UNKNOWN));
            self.channel.set_open_block(Some(stack.blocks_ended));
            if let Some(timing) = timing {
                timing.begin(stack.depth - 1);
            }
            id
        };
        self.thread_side.with(enter).unwrap_or_else(|refusal| self.enter_refused(refusal))
    }

    #[cold]
    #[inline(never)]
    fn enter_refused(&self, refusal: Refusal) -> BlockId {
        match refusal {
            Refusal::OtherThread => self.channel.add_block_on_other_thread(),
            Refusal::Interrupted => self.interrupting.only().enter(self.events.as_deref()),
        }
        BlockId::default()
    }

    /// What happened since the matching `enter`. With no `id`, that is the innermost block's.
    #[inline(never)]
    pub fn leave(&self, id: Option<BlockId>) -> Result<Costs, Unknown> {
        let leave = |ThreadSide { total, stack, timing }: &mut ThreadSide| {
            let ended_ns = timing.as_ref().map_or(0, |timing| timing.now_ns());
            let stack = stack.only_mut();
            let end = total.get(stack.open_block());
            let depth = stack.depth.checked_sub(1).ok_or(Unknown::NotEnteredOrUnreadable)?;
            let innermost = stack.open.get(depth).copied();
            if let Some((id, innermost)) = id.zip(innermost)
                && id != innermost.id
            {
                if let Some((index, timing)) = stack.remove(id).zip(timing.as_mut()) {
                    timing.remove(index);
                }
                return Err(Unknown::OutOfOrder);
            }
            let block = stack.blocks_ended;
            stack.pop();
            self.channel.set_open_block(stack.open_block());
            let faults = end.zip(innermost).and_then(|(end, open)| end.checked_sub(open.start));
            let mut costs = Costs::of_faults(faults.ok_or(Unknown::NotEnteredOrUnreadable)?);
            if let Some(timing) = timing
                && let Some(timed) = timing.end(depth + 1, block, ended_ns)
            {
                costs = Costs { faults: costs.faults, ..timed };
                if depth == 0 {
                    timing.journal().add_block(block, costs);
                }
            }
            Ok(costs)
        };
        self.thread_side
            .with(leave)
            .unwrap_or_else(|refusal| self.leave_refused(refusal).map(Costs::of_faults))
    }

    #[cold]
    #[inline(never)]
    fn leave_refused(&self, refusal: Refusal) -> Result<u64, Unknown> {
        if refusal == Refusal::OtherThread {
            return Err(Unknown::OtherThread);
        }
        let faults = self.interrupting.only().leave(self.events.as_deref());
        // Otherwise the interrupted call counts them, as part of its block.
        if self.channel.open_block().is_none() {
            self.channel.add_faults(faults.unwrap_or(0));
        }
        faults.ok_or(Unknown::NotEnteredOrUnreadable)
    }

    /// Runs work of the library's just after a `leave`, and keeps its faults out of the blocks that
    /// are still open. `None` in a signal handler that has interrupted a call.
    pub fn after_leave<T>(&self, work: impl FnOnce(LeftBlock) -> T) -> Option<T> {
        let run_apart = |ThreadSide { total, stack, timing }: &mut ThreadSide| {
            let stack = stack.only_mut();
            let open_block = stack.open_block();
            let number = open_block.unwrap_or(stack.blocks_ended.saturating_sub(1));
            let began_ns = timing.as_ref().map_or(0, |timing| timing.began_ns(stack.depth));
            let (outcome, own_faults) =
                Timing::apart(timing.as_deref_mut(), stack.depth, number, || {
                    let before = total.get(open_block);
                    self.channel.set_open_block(None);
                    let outcome = work(LeftBlock { number, began_ns });
                    total.forget_fills(rusage_total);
                    (
                        outcome,
                        total
                            .get(None)
                            .zip(before)
                            .map(|(after, before)| after.saturating_sub(before)),
                    )
                });
            for open in &mut stack.open {
                open.start = own_faults.map_or(UNKNOWN, |faults| open.start.saturating_add(faults));
            }
            self.channel.set_open_block(open_block);
            outcome
        };
        self.thread_side.with(run_apart).ok()
    }
}
