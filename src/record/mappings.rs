//! Says which mapping an address was in, from the kernel's records and from looks at `/proc`.
//!
//! Records are timely but incomplete: the kernel reports no `mremap`, and a guard sees only what its own
//! blocks map. `/proc` is complete but late. So a listing from `/proc` is kept until the records have
//! reached its time, and the two are then reconciled. Where they disagree, a fault may have been charged
//! to the wrong mapping, which is then marked as uncertain.

use std::ffi::CStr;

use rustc_hash::FxHashMap;

use super::address_space::{AddressSpace, Evidence, Replacement, Span};
use super::mapping_list::MappingList;
use crate::analysis::data::MappedOffset;
use crate::analysis::reserved::UNKNOWN_MAPPING;
use crate::sys::SysResult;
use crate::sys::os::clock;
use crate::sys::proc::map_query::MapQuery;
use crate::sys::proc::maps::{self, MappedRange, NamedRange};

const RECHECK_NS: u64 = 200_000_000;
/// Reading `/proc` may take one part in this many of the time.
const RECHECK_SHARE: u64 = 20;

/// Which new mappings come as records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reported {
    /// Every one does. So a mapping that only `/proc` shows was moved to its address, and faults
    /// at that address may be from before the move.
    All,
    /// Many do not, so `/proc` is the usual source. Where a file was mapped or unmapped, a fault
    /// could belong to the old mapping or to the new one.
    Partly,
}

/// What `/proc` showed between two times.
#[derive(Clone, Default)]
struct Listing {
    began: u64,
    ended: u64,
    ranges: Vec<NamedRange>,
    is_pending: bool,
}

impl Listing {
    fn covering(&self, address: u64) -> Option<&NamedRange> {
        let place = self.ranges.partition_point(|listed| listed.range.addresses().end <= address);
        self.ranges.get(place).filter(|listed| listed.range.addr <= address)
    }
}

/// For one process.
pub struct MappingTracker {
    pub pid: i32,
    reported: Reported,
    pub space: AddressSpace,
    /// The time of the last fault in each mapping.
    latest_faults: FxHashMap<u32, u64>,
    listing: Listing,
    /// The time of the last listing that the space was brought in line with.
    reconciled_at: u64,
}

impl MappingTracker {
    /// The space must be as it was at `time`.
    pub fn new(pid: i32, reported: Reported, space: AddressSpace, time: u64) -> Self {
        Self {
            pid,
            reported,
            space,
            latest_faults: FxHashMap::default(),
            listing: Listing { began: time, ended: time, ..Listing::default() },
            reconciled_at: 0,
        }
    }

    /// One for another space of the same process, which need not look at `/proc` again.
    pub fn with_same_listing(&self, space: AddressSpace) -> Self {
        Self { listing: self.listing.clone(), ..Self::new(self.pid, self.reported, space, 0) }
    }

    /// What the last look at `/proc` showed.
    pub fn listing(&self) -> &[NamedRange] {
        &self.listing.ranges
    }

    pub fn add_reported(
        &mut self,
        list: &mut MappingList,
        time: u64,
        range: MappedRange,
        name: &CStr,
    ) {
        self.advance_to(list, time);
        let mapping = self.space.insert(list, time, range, name, Evidence::Record);
        // A look at `/proc` may have marked it uncertain before its record came. With no fault so far, none
        // can have been charged to it wrongly.
        let touches = &mut list.get_mut(mapping).touches;
        touches.is_uncertain &= !touches.pages.rows.is_empty();
    }

    pub fn look_at_proc(&mut self) {
        let began = clock::now_ns(libc::CLOCK_MONOTONIC);
        // A process that has exited lists nothing.
        match maps::of_process(self.pid).ok().filter(|ranges| !ranges.is_empty()) {
            Some(ranges) => {
                let ended = clock::now_ns(libc::CLOCK_MONOTONIC);
                self.listing = Listing { began, ended, ranges, is_pending: true };
            }
            None if self.listing.is_pending => {}
            None => {
                self.listing.began = began;
                self.listing.ended = began;
            }
        }
    }

    /// Whether the listing is recent, and a new one would show the same at those addresses, and the same code.
    /// The process must be the caller's.
    pub fn listing_holds(&self, addresses: impl Iterator<Item = u64>) -> SysResult<bool> {
        if clock::now_ns(libc::CLOCK_MONOTONIC) > self.listing.ended + RECHECK_NS {
            return Ok(false);
        }
        let query = MapQuery::open()?;
        let is_listed = |found: &NamedRange| self.listing.covering(found.range.addr) == Some(found);
        let mut confirmed = MappedRange::default();
        for address in addresses {
            if !confirmed.addresses().contains(&address) {
                let Some(found) = query.covering(address)?.filter(is_listed) else {
                    return Ok(false);
                };
                confirmed = found.range;
            }
        }
        let mut address = 0;
        while let Some(code) = query.next_code(address)? {
            if !is_listed(&code) {
                return Ok(false);
            }
            address = code.range.addresses().end;
        }
        Ok(true)
    }

    /// Whether the last listing has yet to be reconciled.
    pub fn is_pending(&self) -> bool {
        self.listing.is_pending
    }

    /// After an `exec`, the last listing may already show the new program.
    pub fn discard_listing(&mut self) {
        self.listing.is_pending = false;
    }

    /// Says that all records up to `time` have been added.
    pub fn advance_to(&mut self, list: &mut MappingList, time: u64) {
        if self.listing.is_pending && time > self.listing.ended {
            self.reconcile(list);
        }
    }

    /// The same, and looks at `/proc` if that is due.
    pub fn recheck_if_due(&mut self, list: &mut MappingList, time: u64) {
        self.recheck_if_older_than(list, RECHECK_NS, time);
    }

    fn recheck_if_older_than(&mut self, list: &mut MappingList, age: u64, time: u64) {
        let Listing { began, ended, .. } = self.listing;
        self.advance_to(list, time);
        if time > ended + age.max((ended - began) * RECHECK_SHARE) {
            self.look_at_proc();
        }
    }

    /// Brings the address space in line with the last listing.
    pub fn reconcile(&mut self, list: &mut MappingList) {
        let began = self.listing.began;
        let is_first = self.space.is_empty() && self.reported == Reported::Partly;
        if is_first {
            self.space.insert_listing(list, began, &self.listing.ranges);
        }
        let mut replacements = Vec::new();
        for listed in self.listing.ranges.iter().filter(|_| !is_first) {
            let stands = |list: &MappingList, span: Span| match self.reported {
                Reported::All => span.since >= began || span.may_be(list, listed),
                Reported::Partly => span.is_exactly(list, listed),
            };
            replacements.extend(self.space.reconcile(list, began, listed, stands));
        }
        replacements.into_iter().for_each(|replacement| self.note_doubt(list, replacement));
        // A guard keeps what `/proc` no longer lists: its faults may be from before the `munmap`.
        if self.reported == Reported::All {
            self.space.remove_unlisted(began, &self.listing.ranges);
            self.note_unconfirmed_files(list);
        }
        self.listing.is_pending = false;
        self.reconciled_at = began;
    }

    fn note_doubt(&self, list: &mut MappingList, Replacement { old, new }: Replacement) {
        let if_file =
            |mapping: Option<u32>| mapping.filter(|&mapping| list.kind(mapping).is_file());
        let has_new_faults = |mapping: &u32| {
            self.latest_faults.get(mapping).is_some_and(|&latest| latest >= self.reconciled_at)
        };
        let doubted = match self.reported {
            Reported::All => old.filter(has_new_faults),
            Reported::Partly => (if_file(old) != if_file(Some(new))).then_some(new),
        };
        if let Some(doubted) = doubted {
            list.get_mut(doubted).touches.is_uncertain = true;
        }
    }

    fn note_unconfirmed_files(&self, list: &mut MappingList) {
        let present = self.space.present_mappings();
        for (number, &latest) in &self.latest_faults {
            let mapping = list.get_mut(*number);
            mapping.touches.is_unconfirmed |=
                latest >= self.reconciled_at && mapping.kind.is_file() && !present.contains(number);
        }
    }

    /// For a fault where nothing accessible is known: takes from `/proc` what is missing around it.
    #[cold]
    fn find_in_proc(&mut self, list: &mut MappingList, address: u64, time: u64) -> Option<Span> {
        // The fault succeeded, so a reservation there is gone.
        if let Some(reserved) = self.space.find(address) {
            self.space.remove(reserved.start..reserved.end);
        }
        self.recheck_if_older_than(list, 0, time);
        if let Some(listed) = self.listing.covering(address) {
            self.space.reconcile(list, time, listed, |_, _| true);
        }
        self.space.find(address)
    }

    /// The mapping that the records and listings so far have at that address.
    pub fn mapping_at(&mut self, list: &mut MappingList, address: u64) -> Option<u32> {
        let span = self.space.find(address)?;
        Some(self.space.claim(list, span).mapping)
    }

    /// Counts a fault, and returns what it touched.
    pub fn add_fault(
        &mut self,
        list: &mut MappingList,
        address: u64,
        time: u64,
    ) -> (MappedOffset, Option<Span>) {
        let known = self.space.find(address).filter(Span::is_accessible);
        let is_certain = known.is_some_and(|span| {
            span.evidence == Evidence::Record || self.reported == Reported::Partly
        });
        let span = known.or_else(|| self.find_in_proc(list, address, time));
        let place = match span {
            Some(span) => {
                let span = self.space.claim(list, span);
                span.note_size(list);
                span.offset_of(list, address)
            }
            None => MappedOffset { mapping: UNKNOWN_MAPPING, offset: 0 },
        };
        list.get_mut(place.mapping).touches.is_uncertain |= !is_certain;
        self.latest_faults.insert(place.mapping, time);
        (place, span)
    }
}
