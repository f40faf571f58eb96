//! Named regions: each thread counts for itself, and a report adds the threads up.

mod descriptors;
mod distributions;
mod share;
mod thread_regions;
mod threads;
mod totals;

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use self::distributions::{Arena, Distributions};
use self::share::{Share, ShareAllocator};
use self::thread_regions::{NamedShare, ThreadRegions};
pub use self::totals::{Row, Summary};
use super::counters::value::Column;
use crate::analysis::quantiles;
use crate::error::{Context, Error, Result};
use crate::event::{self, Event, Time};
use crate::faultless::try_lock::TryLock;
use crate::sys::cancellation::Uncancellable;
use crate::sys::os::epoch::Epoch;
use crate::sys::os::lock::Mutex;
use crate::sys::os::stack::on_large_stack;

/// The lock lets `close` release a thread's events from outside.
type SharedThreadRegions = Arc<TryLock<Option<ThreadRegions>>>;

/// Names one call of a region, so that its end can be told from another's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RegionCall {
    pub row: u64,
    /// No other call on any thread has the same.
    pub number: u64,
}

/// What one thread has of one region.
#[derive(Clone)]
struct ThreadTotals {
    share: Share,
    distributions: Distributions,
}

/// How much of a row is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Totals,
    Quantiles,
}

/// A thread that has joined.
struct JoinedThread {
    thread_regions: SharedThreadRegions,
    shares_by_row: FxHashMap<usize, ThreadTotals>,
    /// Its calls that ended out of order, and that it has yet to drop.
    cancelled: Vec<RegionCall>,
}

#[derive(Default)]
struct RegionTable {
    /// In order of first use, with the shares of the threads that have exited.
    rows: Vec<Row>,
    row_by_name: HashMap<Box<[u8]>, usize>,
    members: FxHashMap<u64, JoinedThread>,
}

pub struct RegionSet {
    events: Vec<Event>,
    pub columns: Vec<Column>,
    /// How many of them were asked for. The wall time comes after those, unless it is among them.
    pub own_events: usize,
    pub wall_time: usize,
    /// Grows with each reset. A thread clears its totals of a region as it next leaves it, and until then they are ignored.
    period: AtomicU64,
    table: Mutex<RegionTable>,
    members_joined: AtomicU64,
    /// Grows with each call that ends out of order, which tells the threads to look for theirs.
    cancellations: AtomicU64,
    epoch: Epoch,
}

/// A thread's place in one set. Dropping it adds the thread's shares to the rows.
struct Membership {
    regions: Weak<RegionSet>,
    member: u64,
    thread_regions: SharedThreadRegions,
}

impl Membership {
    fn has_open_region(&self) -> bool {
        let is_open = |thread_regions: &mut Option<ThreadRegions>| {
            thread_regions.as_ref().is_some_and(ThreadRegions::has_open_region)
        };
        self.thread_regions.try_with(is_open).unwrap_or(false)
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        if let Some(regions) = self.regions.upgrade() {
            let table = &mut *regions.table.lock();
            let member = table.members.remove(&self.member);
            for (&row, share) in member.iter().flat_map(|member| &member.shares_by_row) {
                regions.add_to(&mut table.rows[row], share, Detail::Quantiles);
            }
        }
    }
}

#[cold]
fn interrupted() -> Error {
    Error::new(
        libc::EBUSY,
        "regions cannot be used in a signal handler or an allocator that interrupts them",
    )
}

impl RegionSet {
    pub fn open(mut events: Vec<Event>) -> Result<Arc<Self>> {
        if let Some(event) =
            events.iter().find(|event| event.is_retirement_latency || event.is_level)
        {
            return Err(Error::invalid(format!(
                "{} is not a count, so regions cannot add it up. Use counters",
                event.name
            )));
        }
        let own_events = events.len();
        let wall_time =
            events.iter().position(|event| event.time == Some(Time::Wall)).unwrap_or(own_events);
        if wall_time == own_events {
            events.extend(event::parse("duration_time")?);
        }
        let trial = descriptors::open_for_caller(&events)?;
        let columns = trial.sources.columns.iter().map(|sourced| sourced.column.clone()).collect();
        Ok(Arc::new(Self {
            events,
            columns,
            own_events,
            wall_time,
            period: AtomicU64::new(0),
            table: Mutex::default(),
            members_joined: AtomicU64::new(0),
            cancellations: AtomicU64::new(0),
            epoch: Epoch::current().context("map memory")?,
        }))
    }

    /// Gives a thread its share of the row of that name.
    fn new_share(
        &self,
        table: &mut RegionTable,
        member: u64,
        name: &[u8],
        allocator: &mut ShareAllocator,
        arena: &Arc<Arena>,
    ) -> Result<NamedShare> {
        let RegionTable { rows, row_by_name, members } = table;
        let row = *row_by_name.entry(name.into()).or_insert_with(|| {
            rows.push(Row::new(String::from_utf8_lossy(name).into(), self.columns.len()));
            rows.len() - 1
        });
        let share = allocator.new_share(self.columns.len()).context("map memory")?;
        let shares = &mut members.get_mut(&member).ok_or_else(Error::bug)?.shares_by_row;
        let distributions = Distributions::new(arena, self.columns.len(), shares.len() + 1)
            .context("map memory")?;
        let totals = ThreadTotals { share, distributions };
        shares.insert(row, totals.clone());
        Ok(NamedShare { name: name.into(), row, totals })
    }

    /// The table must be locked, which keeps the period as it is.
    fn add_to(&self, row: &mut Row, totals: &ThreadTotals, detail: Detail) {
        if totals.distributions.period() == self.period.load(Relaxed) {
            totals.share.add_to(row);
            if detail == Detail::Quantiles {
                totals.distributions.add_to(row);
            }
        }
    }

    #[inline(never)]
    fn open_for_caller(&self, member: u64) -> Result<SharedThreadRegions> {
        let thread_regions = ThreadRegions::open(&self.events, member)?;
        Ok(Arc::new(TryLock::new(Some(thread_regions)).context("map memory")?))
    }

    #[cold]
    #[inline(never)]
    fn join(self: &Arc<Self>, memberships: &mut Vec<Membership>) -> Result<()> {
        let _held_off = Uncancellable::begin();
        threads::sweep();
        let member = self.members_joined.fetch_add(1, Relaxed);
        let thread_regions =
            on_large_stack(|| self.open_for_caller(member)).context("map a stack")??;
        let joined = JoinedThread {
            thread_regions: thread_regions.clone(),
            shares_by_row: FxHashMap::default(),
            cancelled: Vec::new(),
        };
        self.table.lock().members.insert(member, joined);
        memberships.retain(|membership| membership.regions.strong_count() > 0);
        memberships.push(Membership { regions: Arc::downgrade(self), member, thread_regions });
        Ok(())
    }

    #[inline(always)]
    fn with_thread_regions<T>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut ThreadRegions) -> Result<T>,
    ) -> Result<T> {
        Error::unless_inherited(self.epoch)?;
        let outcome = threads::with_memberships(
            self.epoch,
            #[inline(always)]
            |memberships| {
                let position = memberships
                    .iter()
                    .position(|membership| membership.regions.as_ptr() == Arc::as_ptr(self));
                let index = position
                    .map_or_else(|| self.join(memberships).map(|()| memberships.len() - 1), Ok)?;
                let outcome = memberships[index].thread_regions.try_with(
                    #[inline(always)]
                    |thread_regions| {
                        let thread_regions = thread_regions.as_mut()?;
                        if thread_regions.cancellations_seen() != self.cancellations.load(Relaxed) {
                            self.drop_cancelled_calls(thread_regions);
                        }
                        Some(work(thread_regions))
                    },
                );
                outcome.flatten().ok_or_else(interrupted)?
            },
        );
        outcome.context("map memory")?.ok_or_else(interrupted)?
    }

    #[inline(always)]
    pub fn enter(self: &Arc<Self>, name: &[u8]) -> Result<RegionCall> {
        self.with_thread_regions(
            #[inline(always)]
            |thread_regions| thread_regions.enter(self, name),
        )
    }

    /// Ends the thread's innermost region, which must be `call` if that is given.
    #[inline(always)]
    pub fn leave(self: &Arc<Self>, call: Option<RegionCall>) -> Result<()> {
        self.with_thread_regions(
            #[inline(always)]
            |thread_regions| match call {
                Some(call) if !thread_regions.is_innermost(call) => {
                    let error = self.cancel(call);
                    self.drop_cancelled_calls(thread_regions);
                    Err(error)
                }
                _ => thread_regions.leave(self),
            },
        )
    }

    /// A call that was open inside a cancelled one overlapped it, so its region is flagged too.
    #[cold]
    #[inline(never)]
    fn drop_cancelled_calls(&self, thread_regions: &mut ThreadRegions) {
        let RegionTable { rows, members, .. } = &mut *self.table.lock();
        thread_regions.set_cancellations_seen(self.cancellations.load(Relaxed));
        let Some(member) = members.get_mut(&thread_regions.member) else { return };
        for call in member.cancelled.drain(..) {
            thread_regions
                .discard(call, |overlapping_row| rows[overlapping_row].flag_out_of_order());
        }
    }

    /// Tells the thread that began the call, which may be another, to drop it.
    #[cold]
    fn cancel(&self, call: RegionCall) -> Error {
        let RegionTable { rows, members, .. } = &mut *self.table.lock();
        let Some(row) = rows.get_mut(call.row as usize) else {
            return Error::invalid("that scope is not one of these regions'");
        };
        row.flag_out_of_order();
        if let Some(member) = members.get_mut(&thread_regions::member_of(call)) {
            member.cancelled.push(call);
            self.cancellations.fetch_add(1, Relaxed);
        }
        Error::invalid(format!(
            "the region \"{:.80}\" ended out of order: on another thread, or before one that began \
             inside it. That call is left out. End each region before switching fibers",
            row.name
        ))
    }

    fn read_table<T>(&self, read: impl FnOnce(&RegionTable) -> T) -> Result<T> {
        Error::unless_inherited(self.epoch)?;
        threads::sweep();
        Ok(threads::refusing_reentry(|| read(&self.table.lock())))
    }

    /// The regions that have been left at least once.
    pub fn rows(&self) -> Result<Vec<Row>> {
        self.read_table(|table| {
            let mut rows = table.rows.clone();
            for (&row, share) in table.members.values().flat_map(|member| &member.shares_by_row) {
                self.add_to(&mut rows[row], share, Detail::Quantiles);
            }
            rows.into_iter().filter_map(Row::completed).collect()
        })
    }

    pub fn row(&self, name: &[u8], detail: Detail) -> Result<Option<Row>> {
        self.read_table(|table| {
            let index = table.row_by_name.get(name)?;
            let mut row = table.rows[*index].clone();
            let shares =
                table.members.values().filter_map(|member| member.shares_by_row.get(index));
            shares.for_each(|share| self.add_to(&mut row, share, detail));
            row.completed()
        })
    }

    /// A call that is open now will count, whole, after it.
    pub fn reset(&self) -> Result<()> {
        Error::unless_inherited(self.epoch)?;
        threads::refusing_reentry(|| {
            let rows = &mut self.table.lock().rows;
            self.period.fetch_add(1, Relaxed);
            rows.iter_mut()
                .for_each(|row| *row = Row::new(std::mem::take(&mut row.name), self.columns.len()));
        });
        Ok(())
    }

    /// Runs work that allocates under a lock of its own.
    pub fn outside_regions<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        Error::unless_inherited(self.epoch)?;
        threads::refusing_reentry(work)
    }
}

impl Row {
    /// The value of an event that this share of a region's calls does not exceed. NaN if it was never counted.
    pub fn quantile(&self, columns: &[Column], event: usize, share: f64) -> f64 {
        let Summary { minimum, maximum, .. } = self.summaries[event];
        let counts = self
            .distributions
            .get(event)
            .into_iter()
            .flatten()
            .map(|(&cell, &count)| (cell, count));
        match quantiles::quantile(counts, share) {
            None => f64::NAN,
            Some(_) if share == 0.0 => minimum,
            Some(_) if share == 1.0 => maximum,
            Some(value) => (value as f64 * columns[event].scale).max(minimum).min(maximum),
        }
    }
}

impl Drop for RegionSet {
    fn drop(&mut self) {
        // In a forked child it may be locked, by a thread that was changing its own part too.
        let Some(table) = self.table.try_lock() else { return };
        for member in table.members.values() {
            member.thread_regions.try_with(Option::take);
        }
    }
}
