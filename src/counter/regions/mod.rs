//! Named regions: each thread counts for itself, and a report adds the threads up.

mod counting;
mod totals;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use once_cell::unsync::OnceCell;
use rustc_hash::FxHashMap;

use self::counting::Counting;
pub use self::totals::{Row, Summary};
use self::totals::{Share, Shelf};
use super::plan::Scope;
use super::sources::Sources;
use super::value::Column;
use crate::error::{Context, Error, Result};
use crate::event::Event;
use crate::sys::lock::Mutex;
use crate::sys::process::Epoch;
use crate::sys::thread::{self, Uncancellable};
use crate::sys::wiped::TryLock;

/// The lock lets `close` release a thread's events from outside.
type Local = Arc<TryLock<Option<Counting>>>;

#[derive(Default)]
struct Table {
    /// In order of first use, with the shares of the threads that have exited.
    rows: Vec<Row>,
    row_by_name: HashMap<Box<[u8]>, usize>,
    /// Each thread's shares, by row.
    threads: HashMap<usize, (Option<Local>, FxHashMap<usize, Share>)>,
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
            shares.iter().for_each(|(&row, share)| share.add_to(&mut table.rows[row]));
        }
    }
}

thread_local! {
    static MEMBERSHIPS: OnceCell<TryLock<Vec<Membership>>> = const { OnceCell::new() };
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

    fn new_share(&self, table: &mut Table, name: &[u8], shelf: &mut Shelf) -> Result<Share> {
        let Table { rows, row_by_name, threads } = table;
        let row = *row_by_name.entry(name.into()).or_insert_with(|| {
            let summaries = vec![Summary::default(); self.columns.len()];
            rows.push(Row { name: String::from_utf8_lossy(name).into(), calls: 0, summaries });
            rows.len() - 1
        });
        let share = shelf.new_share(&self.columns).to("map memory")?;
        threads.entry(thread::pointer()).or_default().1.insert(row, share.clone());
        Ok(share)
    }

    #[cold]
    fn join(self: &Arc<Self>, memberships: &mut Vec<Membership>) -> Result<()> {
        let _held_off = Uncancellable::begin();
        let local = Arc::new(TryLock::new(Some(Counting::open(&self.events)?)).to("map memory")?);
        self.table.lock().threads.entry(thread::pointer()).or_default().0 = Some(local.clone());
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
        let as_member = |memberships: &mut Vec<Membership>| {
            let position = memberships
                .iter()
                .position(|membership| membership.0.as_ptr() == Arc::as_ptr(self));
            let index = position
                .map_or_else(|| self.join(memberships).map(|()| memberships.len() - 1), Ok)?;
            let outcome = memberships[index].1.try_with(|counting| counting.as_mut().map(work));
            outcome.flatten().ok_or_else(unusable)?
        };
        let on_thread = |memberships: &OnceCell<TryLock<_>>| {
            let memberships = memberships.get_or_try_init(|| TryLock::new(Vec::new()));
            memberships.to("map memory")?.try_with(as_member).ok_or_else(unusable)?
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
        for (&row, share) in table.threads.values().flat_map(|(_, shares)| shares) {
            share.add_to(&mut rows[row]);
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
        // In a forked child it may be locked, by a thread that was changing its own part too.
        let Some(table) = self.table.try_lock() else { return };
        for local in table.threads.values().flat_map(|(local, _)| local) {
            local.try_with(Option::take);
        }
    }
}
