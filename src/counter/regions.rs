//! Named regions: each thread counts for itself, and a report adds the threads up.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::plan::Scope;
use super::sources::Sources;
use super::value::{self, Column, Value};
use crate::error::{Context, Error, Result};
use crate::event::Event;
use crate::sys::lock::Mutex;
use crate::sys::process::Epoch;
use crate::sys::rdpmc::Reading;
use crate::sys::thread;

const DEEPEST: usize = 1 << 16;
const LONGEST_NAME: usize = 1024;

/// One event in one region. Calls in which the event never ran are left out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    pub counted: u64,
    pub total: f64,
    pub minimum: f64,
    pub maximum: f64,
    pub flags: u32,
}

impl Summary {
    #[inline(always)]
    fn merge(&mut self, other: Self) {
        self.flags |= other.flags;
        if other.counted > 0 {
            let is_first = self.counted == 0;
            self.minimum =
                if is_first || other.minimum < self.minimum { other.minimum } else { self.minimum };
            self.maximum =
                if is_first || other.maximum > self.maximum { other.maximum } else { self.maximum };
            (self.counted, self.total) = (self.counted + other.counted, self.total + other.total);
        }
    }

    /// Stands in for the calls that were left out, or says that all were.
    fn completed(self, calls: u64) -> Self {
        match self.counted {
            0 => Self {
                total: f64::NAN,
                minimum: f64::NAN,
                maximum: f64::NAN,
                flags: self.flags | value::NOT_COUNTED,
                ..self
            },
            counted if counted >= calls => self,
            counted => Self {
                total: self.total * calls as f64 / counted as f64,
                flags: self.flags & !value::NOT_COUNTED | value::ESTIMATED,
                ..self
            },
        }
    }
}

#[derive(Clone, Debug)]
pub struct Row {
    pub name: String,
    pub calls: u64,
    pub summaries: Vec<Summary>,
}

impl Row {
    /// `None` until a call has ended.
    fn completed(mut self) -> Option<Self> {
        self.summaries.iter_mut().for_each(|summary| *summary = summary.completed(self.calls));
        (self.calls > 0).then_some(self)
    }
}

/// One thread's share of a row. Only that thread writes it, so a report never makes it wait.
struct Share {
    name: Box<[u8]>,
    row: usize,
    calls: AtomicU64,
    summaries: Box<[[AtomicU64; 5]]>,
}

#[inline(always)]
fn load(cells: &[AtomicU64; 5]) -> Summary {
    let [counted, total, minimum, maximum, flags] = cells.each_ref().map(|cell| cell.load(Relaxed));
    Summary {
        counted,
        total: f64::from_bits(total),
        minimum: f64::from_bits(minimum),
        maximum: f64::from_bits(maximum),
        flags: flags as u32,
    }
}

impl Share {
    #[inline(always)]
    fn add_call(&self, values: impl Iterator<Item = Value>) {
        for (cells, Value { value, flags, .. }) in self.summaries.iter().zip(values) {
            let mut all = load(cells);
            all.merge(Summary {
                counted: (!value.is_nan()).into(),
                total: value,
                minimum: value,
                maximum: value,
                flags,
            });
            let words = [
                all.counted,
                all.total.to_bits(),
                all.minimum.to_bits(),
                all.maximum.to_bits(),
                all.flags.into(),
            ];
            cells.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
        }
        self.calls.store(self.calls.load(Relaxed) + 1, Release);
    }

    fn add_to(&self, row: &mut Row) {
        row.calls += self.calls.load(Acquire);
        let cells = row.summaries.iter_mut().zip(&self.summaries);
        cells.for_each(|(summary, cells)| summary.merge(load(cells)));
    }
}

/// A thread's counters and its open regions.
struct Counting {
    sources: Sources,
    shares: Vec<Arc<Share>>,
    by_name: HashMap<Box<[u8]>, usize>,
    /// The share of each open region, and beyond `depth` of the last one that was at that depth.
    stack: Vec<usize>,
    depth: usize,
    /// A snapshot for each depth, then two spare ones.
    starts: Vec<Reading>,
}

/// The lock is only ever tried: it lets `close` release a thread's events from outside.
type Local = Arc<Mutex<Option<Counting>>>;

#[derive(Default)]
struct Table {
    /// In order of first use, with the shares of the threads that have exited.
    rows: Vec<Row>,
    row_by_name: HashMap<Box<[u8]>, usize>,
    /// Each thread's shares, by row.
    threads: HashMap<usize, (Local, FxHashMap<usize, Arc<Share>>)>,
}

pub struct Regions {
    events: Vec<Event>,
    pub columns: Vec<Column>,
    table: Mutex<Table>,
    epoch: Epoch,
}

struct Membership(Weak<Regions>, Local);

impl Drop for Membership {
    fn drop(&mut self) {
        if let Some(regions) = self.0.upgrade().filter(|regions| regions.epoch.is_current()) {
            let mut table = regions.table.lock();
            let (_, shares) = table.threads.remove(&thread::pointer()).unwrap_or_default();
            shares.values().for_each(|share| share.add_to(&mut table.rows[share.row]));
        }
    }
}

thread_local! {
    static MEMBERSHIPS: RefCell<Vec<Membership>> = const { RefCell::new(Vec::new()) };
}

impl Counting {
    fn open(events: &[Event]) -> Result<Self> {
        let mut sources = Sources::open(events, &Scope::Thread(thread::id()))?;
        sources.groups.enable()?;
        Ok(Self {
            sources,
            shares: Vec::new(),
            by_name: HashMap::new(),
            stack: Vec::new(),
            depth: 0,
            starts: vec![Reading::default(); 2 * events.len()],
        })
    }

    /// Allocates what a new name or a new depth needs, and keeps that out of the open regions.
    #[cold]
    fn make_room(&mut self, regions: &Regions, name: &[u8]) -> Result<usize> {
        if self.depth >= DEEPEST || name.len() > LONGEST_NAME {
            return Err(Error::new(
                libc::E2BIG,
                format!(
                    "regions nest at most {DEEPEST} deep, and their names have at most {LONGEST_NAME} bytes"
                ),
            ));
        }
        let (width, open) = (regions.columns.len(), self.depth * regions.columns.len());
        self.sources.snapshot(&mut self.starts[open..][..width])?;
        if self.depth == self.stack.len() {
            self.stack.push(0);
            self.starts.resize(self.starts.len() + width, Reading { raw: 1, ..Reading::default() });
        }
        let index = self.by_name.get(name).copied().unwrap_or_else(|| {
            self.shares.push(regions.new_share(name));
            *self.by_name.entry(name.into()).or_insert(self.shares.len() - 1)
        });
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
        Ok(index)
    }

    #[inline(always)]
    fn enter(&mut self, regions: &Regions, name: &[u8]) -> Result<()> {
        let known = self.stack.get(self.depth).and_then(|&last| {
            if *self.shares[last].name == *name {
                Some(last)
            } else {
                self.by_name.get(name).copied()
            }
        });
        let index = known.map_or_else(|| self.make_room(regions, name), Ok)?;
        let width = regions.columns.len();
        self.stack[self.depth] = index;
        self.sources.snapshot(&mut self.starts[self.depth * width..][..width])?;
        self.depth += 1;
        Ok(())
    }

    #[inline(always)]
    fn leave(&mut self) -> Result<()> {
        self.depth = self.depth.checked_sub(1).ok_or_else(no_open_region)?;
        let width = self.sources.columns.len();
        let (start, end) = self.starts[self.depth * width..].split_at_mut(width);
        self.sources.snapshot(&mut end[..width])?;
        let readings = start.iter().zip(&*end);
        let values = self
            .sources
            .columns
            .iter()
            .zip(readings)
            .map(|((column, _), (&start, &end))| column.between(start, end));
        self.shares[self.stack[self.depth]].add_call(values);
        Ok(())
    }
}

fn no_open_region() -> Error {
    Error::invalid("this thread has no open region to leave")
}

impl Regions {
    pub fn open(events: Vec<Event>) -> Result<Arc<Self>> {
        if let Some(event) =
            events.iter().find(|event| event.is_retirement_latency || event.is_level)
        {
            return Err(Error::invalid(format!(
                "{} is not a count, so regions cannot add it up. Use counters",
                event.name
            )));
        }
        let columns = Sources::open(&events, &Scope::Thread(thread::id()))?
            .columns
            .into_iter()
            .map(|(column, _)| column)
            .collect();
        Ok(Arc::new(Self {
            events,
            columns,
            table: Mutex::default(),
            epoch: Epoch::current().to("map memory")?,
        }))
    }

    fn new_share(&self, name: &[u8]) -> Arc<Share> {
        let Table { rows, row_by_name, threads } = &mut *self.table.lock();
        let row = *row_by_name.entry(name.into()).or_insert_with(|| {
            let summaries = vec![Summary::default(); self.columns.len()];
            rows.push(Row { name: String::from_utf8_lossy(name).into(), calls: 0, summaries });
            rows.len() - 1
        });
        let summaries = self
            .columns
            .iter()
            .map(|column| [0, 0, 0, 0, column.flags.into()].map(AtomicU64::new))
            .collect();
        let share = Arc::new(Share { name: name.into(), row, calls: AtomicU64::new(0), summaries });
        threads.entry(thread::pointer()).or_default().1.insert(row, share.clone());
        share
    }

    #[cold]
    fn join(self: &Arc<Self>, memberships: &mut Vec<Membership>) -> Result<()> {
        let local = Arc::new(Mutex::new(Some(Counting::open(&self.events)?)));
        self.table.lock().threads.entry(thread::pointer()).or_default().0 = local.clone();
        memberships.retain(|membership| membership.0.strong_count() > 0);
        memberships.push(Membership(Arc::downgrade(self), local));
        Ok(())
    }

    #[inline(always)]
    fn with_counting(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Counting) -> Result<()>,
    ) -> Result<()> {
        Error::unless_inherited(self.epoch)?;
        let unusable = || {
            Error::new(
                libc::EBUSY,
                "regions cannot be used in a signal handler that interrupts them, or after the thread's destructors",
            )
        };
        let on_thread = |memberships: &RefCell<Vec<Membership>>| {
            let mut memberships = memberships.try_borrow_mut().map_err(|_| unusable())?;
            let position = memberships
                .iter()
                .position(|membership| membership.0.as_ptr() == Arc::as_ptr(self));
            let index = position
                .map_or_else(|| self.join(&mut memberships).map(|()| memberships.len() - 1), Ok)?;
            let mut counting = memberships[index].1.try_lock().ok_or_else(unusable)?;
            work(counting.as_mut().ok_or_else(unusable)?)
        };
        MEMBERSHIPS.try_with(on_thread).map_err(|_| unusable())?
    }

    #[inline(always)]
    pub fn enter(self: &Arc<Self>, name: &[u8]) -> Result<()> {
        self.with_counting(|counting| counting.enter(self, name))
    }

    #[inline(always)]
    pub fn leave(self: &Arc<Self>) -> Result<()> {
        self.with_counting(Counting::leave)
    }

    /// The regions that have been left at least once.
    pub fn rows(&self) -> Result<Vec<Row>> {
        Error::unless_inherited(self.epoch)?;
        let table = self.table.lock();
        let mut rows = table.rows.clone();
        for share in table.threads.values().flat_map(|(_, shares)| shares.values()) {
            share.add_to(&mut rows[share.row]);
        }
        Ok(rows.into_iter().filter_map(Row::completed).collect())
    }

    pub fn row(&self, name: &[u8]) -> Result<Option<Row>> {
        Error::unless_inherited(self.epoch)?;
        let table = self.table.lock();
        Ok(table.row_by_name.get(name).and_then(|index| {
            let mut row = table.rows[*index].clone();
            let shares = table.threads.values().filter_map(|(_, shares)| shares.get(index));
            shares.for_each(|share| share.add_to(&mut row));
            row.completed()
        }))
    }
}

impl Drop for Regions {
    fn drop(&mut self) {
        for (local, _) in self.table.get_mut().threads.values() {
            local.try_lock().and_then(|mut counting| counting.take());
        }
    }
}
