//! A thread's counters and its open regions. What a call writes is in memory that cannot fault.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Zeroable;

use super::descriptors::{self, Allowance, Opened};
use super::distributions::Arena;
use super::share::ShareAllocator;
use super::totals::Summary;
use super::{RegionCall, RegionSet, ThreadTotals};
use crate::count::counters::sources::{SourcedColumn, Sources};
use crate::count::counters::value;
use crate::count::flags::ValueFlags;
use crate::error::{Context, Error, Result};
use crate::event::Event;
use crate::faultless::wiped::Wiped;
use crate::sys::perf::rdpmc::Reading;

const DEEPEST: usize = 1 << 16;
const LONGEST_NAME: usize = 1024;
const FIRST_DEPTHS: usize = 8;
/// A call's number is its thread's above these bits, which count the thread's calls.
const CALL_BITS: u32 = 40;

pub struct NamedShare {
    pub name: Box<[u8]>,
    pub row: usize,
    pub(super) totals: ThreadTotals,
}

#[derive(Clone, Copy, Default, Zeroable)]
struct OpenRegion {
    /// An index into the shares.
    share: usize,
    call_number: u64,
}

#[derive(Default, Zeroable)]
struct Position {
    depth: usize,
    last_call_number: u64,
    cancellations_seen: u64,
}

/// The thread that began it.
pub fn member_of(call: RegionCall) -> u64 {
    call.number >> CALL_BITS
}

pub struct ThreadRegions {
    pub member: u64,
    sources: Sources,
    _allowance: Allowance,
    allocator: ShareAllocator,
    arena: Arc<Arena>,
    shares: Vec<NamedShare>,
    by_name: HashMap<Box<[u8]>, usize>,
    position: Wiped<Position>,
    /// The open regions, and beyond those the last one at each depth, which is likely to come again.
    stack: Wiped<OpenRegion>,
    /// A snapshot for each depth that the stack has room for, then two spare ones.
    starts: Wiped<Reading>,
}

impl ThreadRegions {
    pub fn open(events: &[Event], member: u64) -> Result<Self> {
        let Opened { mut sources, allowance } = descriptors::open_for_caller(events)?;
        sources.groups.prepare_for_reading();
        sources.groups.enable()?;
        let mut position = Wiped::<Position>::new(1).context("map memory")?;
        position.only_mut().last_call_number = member << CALL_BITS;
        Ok(Self {
            member,
            sources,
            _allowance: allowance,
            allocator: ShareAllocator::default(),
            arena: Arc::default(),
            shares: Vec::new(),
            by_name: HashMap::new(),
            position,
            stack: Wiped::new(FIRST_DEPTHS).context("map memory")?,
            starts: Wiped::new((FIRST_DEPTHS + 2) * events.len()).context("map memory")?,
        })
    }

    #[inline(always)]
    fn depth(&self) -> usize {
        self.position.only().depth
    }

    #[inline(always)]
    pub fn cancellations_seen(&self) -> u64 {
        self.position.only().cancellations_seen
    }

    pub fn set_cancellations_seen(&mut self, count: u64) {
        self.position.only_mut().cancellations_seen = count;
    }

    pub fn has_open_region(&self) -> bool {
        self.depth() > 0
    }

    fn allocate(&mut self, regions: &RegionSet, name: &[u8]) -> Result<usize> {
        // The lock is held throughout. A child that is forked meanwhile finds it taken, and frees nothing.
        let table = &mut *regions.table.lock();
        if self.depth() == self.stack.len() {
            let depths = (2 * self.depth()).min(DEEPEST);
            self.starts.grow_to((depths + 2) * regions.columns.len()).context("map memory")?;
            self.stack.grow_to(depths).context("map memory")?;
        }
        if let Some(&index) = self.by_name.get(name) {
            return Ok(index);
        }
        let share =
            regions.new_share(table, self.member, name, &mut self.allocator, &self.arena)?;
        self.shares.push(share);
        Ok(*self.by_name.entry(name.into()).or_insert(self.shares.len() - 1))
    }

    /// Allocates what a new name or a new depth needs, and keeps that out of the open regions.
    #[cold]
    fn make_room(&mut self, regions: &RegionSet, name: &[u8]) -> Result<usize> {
        if self.depth() >= DEEPEST || name.len() > LONGEST_NAME {
            return Err(Error::new(
                libc::E2BIG,
                format!(
                    "regions nest at most {DEEPEST} deep, and their names have at most {LONGEST_NAME} bytes"
                ),
            ));
        }
        self.apart_from_open_regions(|this| this.allocate(regions, name))
    }

    fn apart_from_open_regions<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let width = self.sources.columns.len();
        let open = self.depth() * width;
        self.sources.snapshot(&mut self.starts[open..][..width])?;
        let outcome = work(self);
        let (starts, spare) = self.starts.split_at_mut(open);
        let (before, after) = spare.split_at_mut(width);
        self.sources.snapshot(&mut after[..width])?;
        for (start, (before, after)) in starts.iter_mut().zip(before.iter().zip(&*after).cycle()) {
            let spent = |part: fn(&Reading) -> u64| part(after).wrapping_sub(part(before));
            value::add(
                start,
                spent(|reading| reading.raw),
                spent(|reading| reading.enabled),
                spent(|reading| reading.running),
            );
        }
        outcome
    }

    /// The next call may have values of new sizes.
    #[cold]
    #[inline(never)]
    fn make_room_for_call(&mut self) -> Result<()> {
        self.apart_from_open_regions(|this| {
            this.arena.make_room_for_call(this.sources.columns.len()).context("map memory")
        })
    }

    #[inline(always)]
    pub fn enter(&mut self, regions: &RegionSet, name: &[u8]) -> Result<RegionCall> {
        let depth = self.depth();
        let width = regions.columns.len();
        let known = match self.stack.get(depth) {
            Some(last) if self.shares.get(last.share).is_some_and(|share| *share.name == *name) => {
                Some(last.share)
            }
            Some(_) => self.by_name.get(name).copied(),
            None => None,
        };
        let share = known.map_or_else(|| self.make_room(regions, name), Ok)?;
        let call_number = self.position.only().last_call_number.wrapping_add(1);
        self.stack[depth] = OpenRegion { share, call_number };
        self.sources.snapshot_at_start(&mut self.starts[depth * width..][..width])?;
        let position = self.position.only_mut();
        position.depth = depth + 1;
        position.last_call_number = call_number;
        Ok(RegionCall { row: self.shares[share].row as u64, number: call_number })
    }

    #[inline(always)]
    pub fn is_innermost(&self, call: RegionCall) -> bool {
        self.stack[..self.depth()].last().is_some_and(|open| open.call_number == call.number)
    }

    /// Ends that call, if it is open on this thread, and counts nothing for it. Visits the row of
    /// each call that began later and is still open.
    #[cold]
    pub fn discard(&mut self, call: RegionCall, mut visit: impl FnMut(usize)) {
        let depth = self.depth();
        let width = self.sources.columns.len();
        let found = self.stack[..depth].iter().rposition(|open| open.call_number == call.number);
        if let Some(index) = found {
            for later in &self.stack[index + 1..depth] {
                visit(self.shares[later.share].row);
            }
            self.stack.copy_within(index + 1..depth, index);
            self.starts.copy_within((index + 1) * width..depth * width, index * width);
            self.position.only_mut().depth -= 1;
        }
    }

    #[inline(always)]
    pub fn leave(&mut self, regions: &RegionSet) -> Result<()> {
        let depth = self.depth().checked_sub(1).ok_or_else(no_open_region)?;
        self.position.only_mut().depth = depth;
        let width = self.sources.columns.len();
        let (start, end) = self.starts[depth * width..].split_at_mut(width);
        self.sources.snapshot(&mut end[..width])?;
        let ThreadTotals { share, distributions } = &self.shares[self.stack[depth].share].totals;
        let period = regions.period.load(Relaxed);
        let mut cells = distributions.writer();
        if cells.period != period {
            share.clear();
            distributions.begin_period(period);
        }
        let readings = self.sources.columns.iter().zip(start.iter().zip(&*end));
        share.add_call(readings.enumerate().map(
            |(event, (SourcedColumn { column, .. }, (&start, &end)))| {
                let value = column.between(start, end);
                let unscaled = if value.running < 1.0 {
                    (value.value / column.scale) as u64
                } else {
                    value.raw
                };
                let is_left_out = !value.value.is_nan() && !cells.add(event, unscaled);
                Summary::of_one_call(
                    value.value,
                    value.flags | ValueFlags::ESTIMATED.only_if(is_left_out),
                )
            },
        ));
        if cells.has_grown && !self.arena.has_room_for_call(width) {
            self.make_room_for_call()
        } else {
            Ok(())
        }
    }
}

fn no_open_region() -> Error {
    Error::invalid("this thread has no open region to leave")
}
