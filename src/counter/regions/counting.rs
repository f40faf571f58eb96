//! A thread's counters and its open regions. What a call writes is in memory that cannot fault.

use std::collections::HashMap;

use super::Regions;
use super::totals::{Share, Shelf};
use crate::counter::plan::Scope;
use crate::counter::sources::Sources;
use crate::counter::value;
use crate::error::{Context, Error, Result};
use crate::event::Event;
use crate::sys::rdpmc::Reading;
use crate::sys::thread;
use crate::sys::wiped::Wiped;

const DEEPEST: usize = 1 << 16;
const LONGEST_NAME: usize = 1024;
const FIRST_DEPTHS: usize = 8;

pub struct Counting {
    sources: Sources,
    shelf: Shelf,
    shares: Vec<(Box<[u8]>, Share)>,
    by_name: HashMap<Box<[u8]>, usize>,
    /// The depth. Then the share of each open region, and beyond those of the last one at that depth.
    stack: Wiped<usize>,
    /// A snapshot for each depth that the stack has room for, then two spare ones.
    starts: Wiped<Reading>,
}

impl Counting {
    pub fn open(events: &[Event]) -> Result<Self> {
        let mut sources = Sources::open(events, &Scope::Thread(thread::id()))?;
        sources.groups.enable()?;
        Ok(Self {
            sources,
            shelf: Shelf::default(),
            shares: Vec::new(),
            by_name: HashMap::new(),
            stack: Wiped::new(1 + FIRST_DEPTHS).to("map memory")?,
            starts: Wiped::new((FIRST_DEPTHS + 2) * events.len()).to("map memory")?,
        })
    }

    fn allocate(&mut self, regions: &Regions, name: &[u8]) -> Result<usize> {
        // Held throughout, which tells a forked child that this may be half done.
        let table = &mut *regions.table.lock();
        if 1 + self.stack[0] == self.stack.len() {
            let depths = (2 * self.stack[0]).min(DEEPEST);
            self.starts.grow_to((depths + 2) * regions.columns.len()).to("map memory")?;
            self.stack.grow_to(1 + depths).to("map memory")?;
        }
        if let Some(&index) = self.by_name.get(name) {
            return Ok(index);
        }
        self.shares.push((name.into(), regions.new_share(table, name, &mut self.shelf)?));
        Ok(*self.by_name.entry(name.into()).or_insert(self.shares.len() - 1))
    }

    /// Allocates what a new name or a new depth needs, and keeps that out of the open regions.
    #[cold]
    fn make_room(&mut self, regions: &Regions, name: &[u8]) -> Result<usize> {
        if self.stack[0] >= DEEPEST || name.len() > LONGEST_NAME {
            return Err(Error::new(
                libc::E2BIG,
                format!(
                    "regions nest at most {DEEPEST} deep, and their names have at most {LONGEST_NAME} bytes"
                ),
            ));
        }
        let (width, open) = (regions.columns.len(), self.stack[0] * regions.columns.len());
        self.sources.snapshot(&mut self.starts[open..][..width])?;
        let index = self.allocate(regions, name);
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
        index
    }

    #[inline(always)]
    pub fn enter(&mut self, regions: &Regions, name: &[u8]) -> Result<()> {
        let (depth, width) = (self.stack[0], regions.columns.len());
        let known = self.stack.get(1 + depth).and_then(|&last| match self.shares.get(last) {
            Some((known, _)) if **known == *name => Some(last),
            _ => self.by_name.get(name).copied(),
        });
        let index = known.map_or_else(|| self.make_room(regions, name), Ok)?;
        self.stack[1 + depth] = index;
        self.sources.snapshot(&mut self.starts[depth * width..][..width])?;
        self.stack[0] = depth + 1;
        Ok(())
    }

    #[inline(always)]
    pub fn leave(&mut self) -> Result<()> {
        let depth = self.stack[0].checked_sub(1).ok_or_else(no_open_region)?;
        self.stack[0] = depth;
        let width = self.sources.columns.len();
        let (start, end) = self.starts[depth * width..].split_at_mut(width);
        self.sources.snapshot(&mut end[..width])?;
        let readings = start.iter().zip(&*end);
        let values = self
            .sources
            .columns
            .iter()
            .zip(readings)
            .map(|((column, _), (&start, &end))| column.between(start, end));
        self.shares[self.stack[1 + depth]].1.add_call(values);
        Ok(())
    }
}

fn no_open_region() -> Error {
    Error::invalid("this thread has no open region to leave")
}
