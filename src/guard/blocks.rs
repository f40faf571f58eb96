//! The guarded thread's side: its open blocks, each with the total of faults at its start.

use std::sync::Arc;

use bytemuck::Zeroable;

use super::channel::Channel;
use super::entries::Entries;
use super::events::{Events, Sampling, rusage_total};
use super::interrupting::InterruptingBlocks;
use super::stack_copies::StackCopies;
use super::total::RunningTotal;
use crate::count::fault_counts::Faults;
use crate::count::rusage::Who;
use crate::faultless::thread_cell::{Refusal, ThreadCell};
use crate::faultless::wiped::Wiped;
use crate::sys::SysResult;

const DEEPEST: usize = 32;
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

    /// Takes out a block that is not the innermost.
    #[cold]
    fn remove(&mut self, id: BlockId) {
        let depth = self.depth;
        if let Some(index) = self.open[..depth].iter().position(|open| open.id == id) {
            self.open.copy_within(index + 1..depth, index);
            self.pop();
        }
    }
}

struct ThreadSide {
    total: RunningTotal,
    stack: Wiped<Stack>,
}

pub struct Blocks {
    thread_side: ThreadCell<ThreadSide>,
    interrupting: Wiped<InterruptingBlocks>,
    events: Option<Arc<Events>>,
    channel: Arc<Channel>,
}

impl Blocks {
    /// They belong to the calling thread until `begin_on`.
    pub fn new(sampling: Option<Sampling>, channel: Arc<Channel>) -> SysResult<Self> {
        let events = sampling.as_ref().map(|sampling| sampling.events.clone());
        let total = RunningTotal::new(sampling, channel.clone())?;
        let thread_side = ThreadCell::new(ThreadSide { total, stack: Wiped::new(1)? })?;
        Ok(Self { thread_side, interrupting: Wiped::new(1)?, events, channel })
    }

    /// Makes it as if no block had been entered, and hands it to the thread that it guards.
    pub fn begin_on(&mut self, tid: i32) {
        let ThreadSide { total, stack } = self.thread_side.get_mut();
        *stack.only_mut() = Stack::default();
        total.forget_fills(|| Who::Thread(tid).faults().ok().map(Faults::total));
        self.channel.clear();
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
        self.thread_side.with_quickly(|ThreadSide { total, stack }| {
            let stack = stack.only_mut();
            let start = total.if_unchanged().filter(|_| stack.depth == 0)?;
            self.channel.set_open_block(Some(stack.blocks_ended));
            Some(stack.push(start))
        })?
    }

    /// Leaves an outermost block in which nothing has happened.
    #[inline(always)]
    pub fn leave_quickly(&self, id: Option<BlockId>) -> Option<()> {
        self.thread_side.with_quickly(|ThreadSide { total, stack }| {
            let stack = stack.only_mut();
            let open = stack.open[0];
            let is_that_block = stack.depth == 1 && id.is_none_or(|id| id == open.id);
            total.if_unchanged().filter(|&end| is_that_block && end == open.start)?;
            stack.pop();
            self.channel.set_open_block(None);
            Some(())
        })?
    }

    #[inline(never)]
    pub fn enter(&self) -> BlockId {
        let enter = |ThreadSide { total, stack }: &mut ThreadSide| {
            let stack = stack.only_mut();
            let id = stack.push(total.get(stack.open_block()).unwrap_or(UNKNOWN));
            self.channel.set_open_block(Some(stack.blocks_ended));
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

    /// The faults since the matching `enter`. With no `id`, that is the innermost block's.
    #[inline(never)]
    pub fn leave(&self, id: Option<BlockId>) -> Result<u64, Unknown> {
        let leave = |ThreadSide { total, stack }: &mut ThreadSide| {
            let stack = stack.only_mut();
            let end = total.get(stack.open_block());
            let depth = stack.depth.checked_sub(1).ok_or(Unknown::NotEnteredOrUnreadable)?;
            let innermost = stack.open.get(depth).copied();
            if let Some((id, innermost)) = id.zip(innermost)
                && id != innermost.id
            {
                stack.remove(id);
                return Err(Unknown::OutOfOrder);
            }
            stack.pop();
            self.channel.set_open_block(stack.open_block());
            let faults = end.zip(innermost).and_then(|(end, open)| end.checked_sub(open.start));
            faults.ok_or(Unknown::NotEnteredOrUnreadable)
        };
        self.thread_side.with(leave).unwrap_or_else(|refusal| self.leave_refused(refusal))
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
    /// are still open. It gets the number of the block that was left, or of the one around it.
    /// `None` in a signal handler that has interrupted a call.
    pub fn after_leave<T>(&self, work: impl FnOnce(u64) -> T) -> Option<T> {
        let run_apart = |ThreadSide { total, stack }: &mut ThreadSide| {
            let stack = stack.only_mut();
            let open_block = stack.open_block();
            let before = total.get(open_block);
            self.channel.set_open_block(None);
            let outcome = work(open_block.unwrap_or(stack.blocks_ended.saturating_sub(1)));
            total.forget_fills(rusage_total);
            let own_faults =
                total.get(None).zip(before).map(|(after, before)| after.saturating_sub(before));
            for open in &mut stack.open {
                open.start = own_faults.map_or(UNKNOWN, |faults| open.start.saturating_add(faults));
            }
            self.channel.set_open_block(open_block);
            outcome
        };
        self.thread_side.with(run_apart).ok()
    }
}
