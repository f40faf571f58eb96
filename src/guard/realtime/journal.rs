//! What the guarded thread tells any other about its blocks' times, with no lock and no allocation.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};

use crate::analysis::quantiles::{MOST_CELLS, cell_of};
use crate::analysis::realtime::{Call, Costs, NumberedBlock, RealtimeTotals};
use crate::faultless::queue::Queue;
use crate::faultless::wiped::Wiped;
use crate::sys::SysResult;
use crate::sys::perf::record::{ChainGaps, SampleRecord, UserState};

/// Enough to get out of libc and the C++ library, and past a few of the program's own frames.
pub const COPY_BYTES: usize = 4 << 10;
const MOST_CALLS: usize = 128;
const MOST_SWITCHES: usize = 1024;
const MOST_LONGEST: usize = 5;
/// In the place of a system call's number.
const BLOCKED: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct OffCpu {
    pub block: u64,
    pub time_ns: u64,
    pub nanoseconds: u64,
    pub is_preemption: u64,
}

/// All of a call but its copy of the stack.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct QueuedCall {
    block: u64,
    time_ns: u64,
    call: u64,
    blocked_ns: u64,
    ip: u64,
    sp: u64,
    fp: u64,
    extra: u64,
    words: u64,
}

#[derive(Clone, Debug)]
pub struct CallRecord {
    pub block: u64,
    pub time_ns: u64,
    pub call: Call,
    pub blocked_ns: u64,
    registers: UserState<'static>,
    /// Until it has been unwound into the next two.
    pub stack: Vec<u64>,
    pub callchain: Vec<u64>,
    pub gaps: ChainGaps,
}

impl CallRecord {
    pub fn sample(&self) -> SampleRecord<'_> {
        let user = UserState { stack: &self.stack, ..self.registers };
        SampleRecord {
            callchain: &self.callchain,
            gaps: self.gaps,
            user,
            ..SampleRecord::default()
        }
    }
}

/// Only the guarded thread writes them.
#[derive(Default, Zeroable)]
struct Sums {
    blocks: AtomicU64,
    missed: AtomicU64,
    costs: [AtomicU64; Costs::FIGURES],
    /// The longest first.
    longest: [[AtomicU64; 1 + Costs::FIGURES]; MOST_LONGEST],
    /// A block must take longer than this to be among them.
    threshold_ns: AtomicU64,
}

pub struct Journal {
    pub deadline_ns: Option<u64>,
    pub times_switches: bool,
    pub has_blocking_stacks: bool,
    pub sees_syscalls: bool,
    sums: Wiped<Sums>,
    durations: Wiped<AtomicU64>,
    /// The whole list goes here at each change, so the reader gets no block half written.
    longest: Queue<[NumberedBlock; MOST_LONGEST]>,
    /// These two keep the latest, as a failed assertion reports on the latest block.
    calls: Queue<QueuedCall>,
    switches: Queue<OffCpu>,
}

#[inline(always)]
fn add(sum: &AtomicU64, amount: u64) {
    sum.store(sum.load(Relaxed).saturating_add(amount), Relaxed);
}

impl Journal {
    pub fn new(
        deadline_ns: Option<u64>,
        times_switches: bool,
        has_blocking_stacks: bool,
        sees_syscalls: bool,
    ) -> SysResult<Self> {
        let calls = if has_blocking_stacks || sees_syscalls { MOST_CALLS } else { 1 };
        Ok(Self {
            deadline_ns,
            times_switches,
            has_blocking_stacks,
            sees_syscalls,
            sums: Wiped::new(1)?,
            durations: Wiped::new(MOST_CELLS)?,
            longest: Queue::new(2, 0)?,
            calls: Queue::new(calls, COPY_BYTES / 8)?,
            switches: Queue::new(MOST_SWITCHES, 0)?,
        })
    }

    /// Only before another thread has it.
    pub fn clear(&self) {
        let Sums { blocks, missed, costs, longest, threshold_ns } = self.sums.only();
        let sums =
            [blocks, missed, threshold_ns].into_iter().chain(costs).chain(longest.as_flattened());
        sums.chain(&*self.durations).for_each(|word| word.store(0, Relaxed));
        self.longest.clear();
        self.calls.clear();
        self.switches.clear();
    }

    /// For an outermost block.
    #[inline(always)]
    pub fn add_block(&self, number: u64, costs: Costs) {
        let sums = self.sums.only();
        add(&sums.blocks, 1);
        add(&sums.missed, costs.misses(self.deadline_ns).into());
        sums.costs.iter().zip(costs.figures()).for_each(|(sum, figure)| add(sum, figure));
        add(&self.durations[cell_of(costs.wall_ns)], 1);
        if costs.wall_ns > sums.threshold_ns.load(Relaxed) {
            self.add_long_block(NumberedBlock { number, costs });
        }
    }

    #[inline(never)]
    fn add_long_block(&self, block: NumberedBlock) {
        let sums = self.sums.only();
        let load = |words: &[AtomicU64; 1 + Costs::FIGURES]| {
            bytemuck::cast(words.each_ref().map(|word| word.load(Relaxed)))
        };
        let mut longest: [NumberedBlock; MOST_LONGEST] = sums.longest.each_ref().map(load);
        let place = longest.partition_point(|longer| longer.costs.wall_ns >= block.costs.wall_ns);
        longest.copy_within(place..MOST_LONGEST - 1, place + 1);
        longest[place] = block;
        let words: &[u64] = bytemuck::cast_slice(&longest);
        sums.longest
            .as_flattened()
            .iter()
            .zip(words)
            .for_each(|(stored, &word)| stored.store(word, Relaxed));
        sums.threshold_ns.store(longest[MOST_LONGEST - 1].costs.wall_ns, Relaxed);
        self.longest.push_over_oldest(&longest, std::iter::empty());
    }

    pub fn push_call(
        &self,
        block: u64,
        time_ns: u64,
        call: Call,
        blocked_ns: u64,
        user: UserState<'_>,
    ) {
        let UserState { ip, sp, fp, extra, stack, .. } = user;
        let call = if let Call::System(number) = call { number.into() } else { BLOCKED };
        let queued = QueuedCall {
            block,
            time_ns,
            call,
            blocked_ns,
            ip,
            sp,
            fp,
            extra,
            words: stack.len() as u64,
        };
        self.calls.push_over_oldest(&queued, stack.iter().copied());
    }

    pub fn push_off_cpu(&self, off_cpu: OffCpu) {
        self.switches.push_over_oldest(&off_cpu, std::iter::empty());
    }

    /// Those since the last call, each in order.
    pub fn take(&self) -> (Vec<OffCpu>, Vec<CallRecord>) {
        let mut switches = Vec::new();
        self.switches.pop_while(|&off_cpu, _| {
            switches.push(off_cpu);
            true
        });
        let mut calls = Vec::new();
        self.calls.pop_while(
            |&QueuedCall { block, time_ns, call, blocked_ns, ip, sp, fp, extra, words }, tail| {
                calls.push(CallRecord {
                    block,
                    time_ns,
                    call: if call == BLOCKED { Call::Blocked } else { Call::System(call as u32) },
                    blocked_ns,
                    registers: UserState { ip, sp, fp, extra, ..UserState::default() },
                    stack: tail.get(..words as usize).unwrap_or(tail).to_vec(),
                    callchain: Vec::new(),
                    gaps: ChainGaps::default(),
                });
                true
            },
        );
        calls.sort_by_key(|call| call.time_ns);
        (switches, calls)
    }

    /// Of no block yet.
    pub fn empty_totals(&self) -> RealtimeTotals {
        let Self { deadline_ns, has_blocking_stacks, sees_syscalls, .. } = *self;
        RealtimeTotals {
            deadline_ns,
            has_blocking_stacks,
            sees_syscalls,
            ..RealtimeTotals::default()
        }
    }

    pub fn update(&self, totals: &mut RealtimeTotals) {
        let sums = self.sums.only();
        totals.blocks = sums.blocks.load(Relaxed);
        totals.missed = sums.missed.load(Relaxed);
        totals.sums = bytemuck::cast(sums.costs.each_ref().map(|sum| sum.load(Relaxed)));
        totals.durations.cells = self.durations.iter().map(|cell| cell.load(Relaxed)).collect();
        self.longest.pop_while(|longest, _| {
            totals.longest =
                longest.iter().copied().filter(|block| block.costs.wall_ns > 0).collect();
            true
        });
    }
}
