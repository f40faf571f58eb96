//! Copies of the stack at a guard's faults, from which their callers are found.
//!
//! They have a ring and a queue of their own, so that their size costs no fault its record. The guarded thread
//! only moves them from the one to the other. A guard that cannot have them works without.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use perf_event_open_sys::bindings as abi;

use crate::attach;
use crate::diagnose::RingAllowance;
use crate::faultless::queue::Queue;
use crate::sys::perf::event::{self, Attr, Link, Target};
use crate::sys::perf::record::{Origin, Raw, SampleRecord, UserState};
use crate::sys::perf::ring::{Records, Ring, RingObserver};
use crate::sys::perf::stack_copy;
use crate::sys::perf::tagged_fd::OwnedEvent;

/// Enough to get out of `malloc` and the C++ library; and for a chain, through the program's own frames.
const SHORT_COPY_BYTES: usize = 1536;
const LONG_COPY_BYTES: usize = 8 << 10;
const LEAST_RING_BYTES: usize = 32 << 10;
const MOST_RING_BYTES: usize = 8 << 20;
/// Of the locked memory that rings may take.
const MOST_SHARE: usize = 8;
/// The queue of the latest copies is this many times shorter than that of the earliest.
const LATEST_FRACTION: usize = 4;

/// How many of this process's guards have copies.
static OPEN: AtomicUsize = AtomicUsize::new(0);

/// All of a copy but its words.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    time: u64,
    addr: u64,
    ip: u64,
    sp: u64,
    fp: u64,
    extra: u64,
    words: u64,
}

pub struct StackCopies {
    /// The ring keeps the sampler of minor faults alive.
    _major: OwnedEvent,
    ring: RingObserver,
    earliest: Queue<Header>,
    /// Those that `earliest` had no room for. A failed assertion reports on the latest block.
    latest: Queue<Header>,
}

/// Each doubling of the guards halves the rings of the next, so that many still have room for their faults.
fn ring_bytes(wanted: usize) -> usize {
    let allowance = RingAllowance::find().map_or(usize::MAX, |all| all.total_bytes() as usize);
    let most = wanted.min(MOST_RING_BYTES).min(1 << (allowance / MOST_SHARE).max(1).ilog2());
    (most >> (OPEN.load(Relaxed) + 1).ilog2()).max(LEAST_RING_BYTES)
}

impl StackCopies {
    /// `attr` is that of the guard's sampler. The ring is for the guarded thread.
    pub fn open(
        mut attr: Attr,
        tid: i32,
        is_long: bool,
        wanted_bytes: usize,
    ) -> Option<(Self, Ring)> {
        let copy_bytes = if is_long { LONG_COPY_BYTES } else { SHORT_COPY_BYTES };
        let target = Target { tid, cpu: -1 };
        stack_copy::make_companion(&mut attr);
        attr.sample_stack_user = copy_bytes as u32;
        attr.config = abi::PERF_COUNT_SW_PAGE_FAULTS_MIN.into();
        let minor = event::open(&attr, target, Link::Alone).ok()?;
        let mut ring = Ring::map_at_most(minor.perf_fd(), ring_bytes(wanted_bytes)).ok()?;
        ring.reserve_for_any_record().ok()?;
        attr.config = abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ.into();
        let major = attach::open("", &attr, target, Link::WritingTo(minor.perf_fd()), None).ok()?;
        let capacity = ring.bytes() / copy_bytes + 1;
        let earliest = Queue::new(capacity, copy_bytes / 8).ok()?;
        let latest = Queue::new(capacity.div_ceil(LATEST_FRACTION), copy_bytes / 8).ok()?;
        OPEN.fetch_add(1, Relaxed);
        Some((Self { _major: major, ring: ring.observer(), earliest, latest }, ring))
    }

    /// For the guarded thread. Those from outside a block are dropped.
    pub fn hand_over(&self, ring: &mut Ring, is_in_block: bool) {
        if !is_in_block {
            return ring.skip();
        }
        ring.drain(|raw| {
            let Some((origin, SampleRecord { addr, user, .. })) = parse(raw) else { return };
            let UserState { ip, sp, fp, extra, stack, .. } = user;
            let header =
                Header { time: origin.time, addr, ip, sp, fp, extra, words: stack.len() as u64 };
            if self.earliest.room() > 0 {
                self.earliest.push(&header, stack.iter().copied());
            } else {
                self.latest.push_over_oldest(&header, stack.iter().copied());
            }
        });
    }

    /// Only before another thread has it.
    pub fn clear(&self) {
        self.earliest.clear();
        self.latest.clear();
    }

    /// Shows each with its time, in order: those that were handed over, and then those in the ring. The
    /// latter may come again.
    pub fn collect(&self, is_in_block: bool, mut visit: impl FnMut(u64, &SampleRecord<'_>)) {
        let in_ring = if is_in_block { self.ring.snapshot().words } else { Vec::new() };
        let mut show = |&Header { time, addr, ip, sp, fp, extra, words }: &Header, tail: &[u64]| {
            let stack = tail.get(..words as usize).unwrap_or(tail);
            let user = UserState { ip, sp, fp, extra, stack, is_32_bit: false };
            visit(time, &SampleRecord { addr, user, ..SampleRecord::default() });
            true
        };
        self.earliest.pop_while(&mut show);
        self.latest.pop_while(&mut show);
        Records(&in_ring).filter_map(parse).for_each(|(origin, copy)| visit(origin.time, &copy));
    }
}

fn parse(raw: Raw<'_>) -> Option<(Origin, SampleRecord<'_>)> {
    stack_copy::layout().parse_sample(Some(raw).filter(|raw| raw.is_sample())?)
}

impl Drop for StackCopies {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
    }
}
