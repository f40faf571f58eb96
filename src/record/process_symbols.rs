//! Names the addresses of a live process, as they are asked for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::address_space::{AddressSpace, Evidence};
use super::mapping_list::MappingList;
use super::symbols::{Places, Symbols};
use crate::analysis::data::{Line, MappedOffset, MappingKind};
use crate::analysis::interner::Interner;
use crate::analysis::reserved::{KERNEL_CODE, UNKNOWN_MAPPING};
use crate::error::{Context, Result};
use crate::sys::os::stack;
use crate::sys::proc::maps;
use crate::unwind::HeldFiles;

/// A look at `/proc` costs as much as naming thousands of addresses again.
const RECHECK_AFTER: Duration = Duration::from_millis(10);

pub fn is_in_kernel(address: u64) -> bool {
    address >> 63 == 1
}

/// What is known of one address.
pub struct Named<'a> {
    pub kind: &'a MappingKind,
    pub offset: u64,
    pub lines: &'a [Line],
}

pub struct ProcessSymbols {
    pid: i32,
    /// Only code. What has been unmapped stays until other code takes its place.
    space: AddressSpace,
    list: MappingList,
    looked_at: Instant,
    locations: Interner<MappedOffset>,
    symbols: Symbols,
}

impl ProcessSymbols {
    pub fn open(pid: i32) -> Result<Self> {
        let files = Arc::<HeldFiles>::default();
        let mut symbols = Symbols::new(files.clone());
        symbols.keeps_sections = true;
        let space = AddressSpace::new(0, None);
        let list = MappingList::new(files);
        let locations = Interner::default();
        let mut process = Self { pid, space, list, looked_at: Instant::now(), locations, symbols };
        process.look_at_proc()?;
        Ok(process)
    }

    fn look_at_proc(&mut self) -> Result<()> {
        let listing = maps::of_process(self.pid);
        for listed in listing.iter().flatten().filter(|listed| listed.range.is_executable()) {
            self.list.files.hold_listed(self.pid, listed);
            self.space.insert(&mut self.list, 0, listed.range, &listed.name, Evidence::Proc);
        }
        self.looked_at = Instant::now();
        listing.map(drop).context("read the mappings in /proc")
    }

    fn place_of(&self, address: u64) -> MappedOffset {
        match self.space.find(address) {
            _ if is_in_kernel(address) => MappedOffset { mapping: KERNEL_CODE, offset: address },
            Some(span) => span.offset_of(&self.list, address),
            None => MappedOffset { mapping: UNKNOWN_MAPPING, offset: 0 },
        }
    }

    pub fn name(&mut self, addresses: &[u64]) -> Result<impl Iterator<Item = Named<'_>>> {
        let is_unknown = |&address: &u64| self.place_of(address).mapping == UNKNOWN_MAPPING;
        if self.looked_at.elapsed() > RECHECK_AFTER || addresses.iter().any(is_unknown) {
            // A process that has exited keeps the code that it had.
            let _ = self.look_at_proc();
        }
        let mut numbers = Vec::with_capacity(addresses.len());
        for &address in addresses {
            numbers.push(self.locations.number(&self.place_of(address)) as usize);
        }
        let places = Places {
            pids: std::slice::from_ref(&self.pid),
            mappings: &self.list.mappings,
            locations: &self.locations.values,
        };
        if self.symbols.lines().len() < places.locations.len() {
            stack::on_large_stack(|| self.symbols.name(places)).context("map a stack")?;
        }
        let lines = self.symbols.lines();
        Ok(numbers.into_iter().map(move |number| {
            let MappedOffset { mapping, offset } = places.locations[number];
            Named { kind: &places.mappings[mapping as usize].kind, offset, lines: &lines[number] }
        }))
    }
}
