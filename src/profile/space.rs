//! The address space as it was at the time of the record in hand.
//!
//! The kernel reports each new mapping, which replaces what it overlaps. It reports no `munmap`,
//! which is harmless, and no `mremap`, which only a look at `/proc` can reveal.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};

use rustc_hash::FxHashSet;

use super::interner::Interner;
use crate::sys::proc::maps::{self, MappedRange};

const MOST_ANONYMOUS_AREAS: usize = 2048;
const MOST_AREAS: usize = 16_384;

/// What a report calls one mapping.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Area {
    File {
        path: CString,
        inode: u64,
    },
    Heap,
    MainStack,
    Anonymous {
        start: u64,
        len: u64,
    },
    ThreadStack {
        start: u64,
        len: u64,
    },
    /// Such as "[vdso]".
    Named(CString),
    /// These three are always there, in this order.
    Unknown,
    MoreAnonymous,
    More,
}

pub const UNKNOWN: u32 = 0;
const MORE_ANONYMOUS: u32 = 1;
pub const MORE: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    end: u64,
    pub area: u32,
    /// An address minus this is its offset in the area.
    origin: u64,
    prot: u32,
    born: u64,
}

impl Span {
    pub fn is_accessible(&self) -> bool {
        self.prot != 0
    }

    pub fn is_executable(&self) -> bool {
        self.prot & libc::PROT_EXEC as u32 != 0
    }
}

#[derive(Clone)]
pub struct Space {
    pub areas: Interner<Area>,
    spans: BTreeMap<u64, Span>,
    heap_start: u64,
    /// Goes up whenever the meaning of a code address may have changed.
    pub code_version: u64,
}

impl Space {
    pub fn new(heap_start: u64) -> Self {
        let mut areas = Interner::default();
        for area in [Area::Unknown, Area::MoreAnonymous, Area::More] {
            areas.number(&area);
        }
        Self { areas, spans: BTreeMap::new(), heap_start, code_version: 0 }
    }

    pub fn area(&self, number: u32) -> &Area {
        &self.areas.values[number as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn mapped_areas(&self) -> FxHashSet<u32> {
        self.spans.values().map(|span| span.area).collect()
    }

    /// The span that holds an address, and the offset in its area.
    pub fn find(&self, address: u64) -> Option<(Span, u64)> {
        let (_, &span) =
            self.spans.range(..=address).next_back().filter(|(_, span)| address < span.end)?;
        // The main stack grows down, so only its top stays put.
        let is_stack = *self.area(span.area) == Area::MainStack;
        Some((
            span,
            if is_stack { span.end - 1 - address } else { address.wrapping_sub(span.origin) },
        ))
    }

    /// Notes that a thread runs on the memory at `address`.
    pub fn mark_stack(&mut self, address: u64) {
        if let Some((_, span)) =
            self.spans.range_mut(..=address).next_back().filter(|(_, span)| address < span.end)
            && let Area::Anonymous { start, len } = self.areas.values[span.area as usize]
        {
            span.area = self
                .areas
                .within(MOST_AREAS, &Area::ThreadStack { start, len })
                .unwrap_or(span.area);
        }
    }

    /// A fault that succeeded at `address` shows that any reservation there is gone.
    pub fn forget_reservation(&mut self, address: u64) {
        if let Some((&start, span)) = self
            .spans
            .range(..=address)
            .next_back()
            .filter(|(_, span)| address < span.end && span.prot == 0)
        {
            self.remove(start, span.end);
        }
    }

    fn is_anonymous(&self, area: u32) -> bool {
        matches!(
            self.area(area),
            Area::Anonymous { .. }
                | Area::ThreadStack { .. }
                | Area::MoreAnonymous
                | Area::Heap
                | Area::MainStack
        )
    }

    fn classify(&self, region: MappedRange, name: &CStr) -> (Area, u64) {
        let extends_heap = self
            .find(region.addr.wrapping_sub(1))
            .is_some_and(|(below, _)| *self.area(below.area) == Area::Heap);
        let holds_heap = extends_heap
            || (region.addr..region.addr.saturating_add(region.len)).contains(&self.heap_start);
        match name.to_bytes() {
            _ if maps::is_file(name) => (
                Area::File { path: name.into(), inode: region.inode },
                region.addr.wrapping_sub(region.offset),
            ),
            b"[stack]" => (Area::MainStack, region.addr),
            // The kernel does not always call a new piece of the heap by that name.
            bytes if bytes == b"[heap]" || holds_heap => {
                (Area::Heap, self.heap_start.min(region.addr))
            }
            [b'[', ..] => (Area::Named(name.into()), region.addr),
            _ => (Area::Anonymous { start: region.addr, len: region.len }, region.addr),
        }
    }

    pub fn remove(&mut self, start: u64, end: u64) {
        while let Some((&first, &span)) =
            self.spans.range(..end).next_back().filter(|(_, span)| span.end > start)
        {
            self.code_version += u64::from(span.is_executable());
            self.spans.remove(&first);
            if span.end > end {
                self.spans.insert(end, span);
            }
            if first < start {
                self.spans.insert(first, Span { end: start, ..span });
            }
        }
    }

    /// Returns its area.
    pub fn insert(&mut self, time: u64, mut region: MappedRange, name: &CStr) -> u32 {
        // A thread's stack is reserved and then made writable, whereupon the kernel may merge it with
        // the memory above and report the two as one.
        if let Some((reserved, _)) = self
            .find(region.addr)
            .filter(|(span, _)| span.prot == 0 && self.is_anonymous(span.area))
            && self.find(reserved.end).is_some_and(|(above, _)| {
                above.prot == region.prot && above.end == region.addr.saturating_add(region.len)
            })
            && !maps::is_file(name)
        {
            region.len = reserved.end - region.addr;
        }
        let (area, origin) = self.classify(region, name);
        let area = match area {
            Area::Anonymous { .. } => {
                self.areas.within(MOST_ANONYMOUS_AREAS, &area).unwrap_or(MORE_ANONYMOUS)
            }
            _ => self.areas.within(MOST_AREAS, &area).unwrap_or(MORE),
        };
        let span = Span {
            end: region.addr.saturating_add(region.len),
            area,
            origin,
            prot: region.prot,
            born: time,
        };
        self.remove(region.addr, span.end);
        self.code_version += u64::from(span.is_executable());
        self.spans.insert(region.addr, span);
        area
    }

    /// Brings the spans from before `taken` in line with what `/proc` showed then. Returns the areas
    /// that something else had replaced unreported.
    pub fn reconcile(&mut self, taken: u64, actual: &[(MappedRange, CString)]) -> Vec<u32> {
        let mut displaced = Vec::new();
        let mut gone = Vec::new();
        for (&start, span) in self.spans.iter().filter(|(_, span)| span.born < taken) {
            let first = actual.partition_point(|(region, _)| region.addr + region.len <= start);
            let mut covered_to = start;
            for (region, name) in
                actual[first..].iter().take_while(|(region, _)| region.addr < span.end)
            {
                let is_same = match self.area(span.area) {
                    Area::File { .. } => {
                        maps::is_file(name)
                            && region.addr.wrapping_sub(region.offset) == span.origin
                    }
                    Area::More => true,
                    _ => !maps::is_file(name),
                };
                if is_same {
                    gone.push((covered_to, region.addr));
                    covered_to = region.addr + region.len;
                } else {
                    displaced.push(span.area);
                }
            }
            gone.push((covered_to, span.end));
        }
        gone.into_iter()
            .filter(|(start, end)| start < end)
            .for_each(|(start, end)| self.remove(start, end));
        displaced
    }

    /// Adds the part of a mapping from `/proc` that lies around `address`, where nothing was known.
    pub fn fill_gap(&mut self, time: u64, address: u64, region: MappedRange, name: &CStr) {
        let start = self
            .spans
            .range(..=address)
            .next_back()
            .map_or(0, |(_, span)| span.end)
            .max(region.addr);
        let end = self
            .spans
            .range(address..)
            .next()
            .map_or(u64::MAX, |(&start, _)| start)
            .min(region.addr + region.len);
        self.insert(
            time,
            MappedRange {
                addr: start,
                len: end - start,
                offset: region.offset + (start - region.addr),
                ..region
            },
            name,
        );
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn each_address_belongs_to_the_last_mapping_over_it(mappings in vec((0..40u64, 1..20u64, 0..9u64), 0..12)) {
            let mut space = Space::new(u64::MAX);
            let mut model = [None; 60];
            for (inode, &(addr, len, offset)) in (0..).zip(&mappings) {
                space.insert(0, MappedRange { addr, len, offset, inode, prot: 1, is_locked: false }, c"/file");
                (0..len).for_each(|step| model[(addr + step) as usize] = Some((inode, offset + step)));
            }
            for (address, expected) in (0..).zip(model) {
                let found = space.find(address).map(|(span, offset)| (space.area(span.area).clone(), offset));
                prop_assert_eq!(found, expected.map(|(inode, offset)| (Area::File { path: c"/file".into(), inode }, offset)));
            }
        }
    }

    #[test]
    fn a_stack_is_not_merged_with_the_memory_above_it() {
        let mut space = Space::new(0);
        for (addr, len, prot) in [(200, 50, 3), (100, 100, 0), (110, 140, 3)] {
            space.insert(0, MappedRange { addr, len, prot, ..MappedRange::default() }, c"//anon");
        }
        let areas =
            [150, 220].map(|address| space.area(space.find(address).unwrap().0.area).clone());
        assert_eq!(
            areas,
            [Area::Anonymous { start: 110, len: 90 }, Area::Anonymous { start: 200, len: 50 }]
        );
    }
}
