//! A process's address space as it was at the time of the record in hand.
//!
//! The kernel reports each new mapping, which replaces what it overlaps. It reports no `munmap`, which
//! is harmless: nothing can fault there until a new mapping is reported. Spans never overlap.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::data::{LoadedCode, MappedOffset, MappingKind};
use crate::analysis::interner::Interner;
use crate::analysis::reserved::{MORE_ANONYMOUS_MAPPINGS, MORE_MAPPINGS};
use crate::sys::proc::maps::{self, MappedRange, NamedRange};
use crate::unwind::HeldFiles;

const MOST_ANONYMOUS_MAPPINGS: usize = 2048;
const MOST_MAPPINGS: usize = 16_384;

/// How a span became known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence {
    /// The kernel reported it as it was made.
    Record,
    /// It was found in `/proc` later.
    Proc,
}

/// Addresses that belong to one mapping, with one protection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: u64,
    pub end: u64,
    pub mapping: u32,
    /// An address minus this is its offset in the mapping.
    origin: u64,
    prot: u32,
    /// The time from which it is known to be there.
    pub since: u64,
    pub evidence: Evidence,
}

impl Span {
    pub fn is_accessible(&self) -> bool {
        self.prot != 0
    }

    pub fn is_executable(&self) -> bool {
        self.prot & libc::PROT_EXEC as u32 != 0
    }
}

/// What `reconcile` put in the place of what.
pub struct Replacement {
    /// `None` where nothing was known.
    pub old: Option<u32>,
    pub new: u32,
}

#[derive(Clone)]
pub struct AddressSpace {
    pub kinds: Interner<MappingKind>,
    /// By their starts.
    spans: BTreeMap<u64, Span>,
    /// By mapping. It stays after an unload.
    pub loaded_code: FxHashMap<u32, LoadedCode>,
    heap_start: u64,
    pub files: Arc<HeldFiles>,
    /// Goes up whenever the meaning of a code address may have changed.
    pub code_version: u64,
}

impl AddressSpace {
    pub fn new(heap_start: u64, files: Arc<HeldFiles>) -> Self {
        let mut kinds = Interner::default();
        for kind in MappingKind::FIRST {
            kinds.number(&kind);
        }
        Self {
            kinds,
            spans: BTreeMap::new(),
            loaded_code: FxHashMap::default(),
            heap_start,
            files,
            code_version: 0,
        }
    }

    pub fn kind(&self, mapping: u32) -> &MappingKind {
        &self.kinds.values[mapping as usize]
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty()
    }

    pub fn present_mappings(&self) -> FxHashSet<u32> {
        self.spans.values().map(|span| span.mapping).collect()
    }

    pub fn find(&self, address: u64) -> Option<Span> {
        let (_, &span) = self.spans.range(..=address).next_back()?;
        (address < span.end).then_some(span)
    }

    /// From the highest down.
    fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = Span> {
        let below_end = self.spans.range(..range.end).rev().map(|(_, &span)| span);
        below_end.take_while(move |span| span.end > range.start)
    }

    pub fn offset_in(&self, span: Span, address: u64) -> MappedOffset {
        let offset = match self.kind(span.mapping) {
            // It grows down, so only its top stays put.
            MappingKind::MainStack => span.end - 1 - address,
            _ => address.wrapping_sub(span.origin),
        };
        MappedOffset { mapping: span.mapping, offset }
    }

    /// Notes that a thread runs on the memory at `address`.
    pub fn mark_stack(&mut self, address: u64) {
        let Some(span) = self.find(address) else { return };
        let stack = match *self.kind(span.mapping) {
            MappingKind::Anonymous { start, len } => MappingKind::ThreadStack { start, len },
            MappingKind::MoreAnonymous => {
                MappingKind::ThreadStack { start: span.origin, len: span.end - span.origin }
            }
            _ => return,
        };
        // Beyond the limit, "further mappings" at least does not pass it off as other memory.
        let mapping = self.kinds.within(MOST_MAPPINGS, &stack).unwrap_or(MORE_MAPPINGS);
        self.spans.insert(span.start, Span { mapping, ..span });
    }

    fn is_anonymous(&self, mapping: u32) -> bool {
        use MappingKind::{Anonymous, Heap, MainStack, MoreAnonymous, ThreadStack};
        matches!(
            self.kind(mapping),
            Anonymous { .. } | ThreadStack { .. } | MoreAnonymous | Heap | MainStack
        )
    }

    fn classify(&self, time: u64, range: MappedRange, name: &CStr) -> MappingKind {
        let below = self.find(range.addr.wrapping_sub(1));
        let extends_heap =
            below.is_some_and(|below| *self.kind(below.mapping) == MappingKind::Heap);
        let holds_heap = extends_heap || range.addresses().contains(&self.heap_start);
        match name.to_bytes() {
            _ if maps::is_file(name) => {
                let inode = range.inode;
                let version = if range.is_executable() {
                    self.files.version_at(name, inode, time)
                } else {
                    0
                };
                MappingKind::File { path: name.into(), inode, version }
            }
            b"[stack]" => MappingKind::MainStack,
            // The kernel does not always call a new piece of the heap by that name.
            bytes if bytes == b"[heap]" || holds_heap => MappingKind::Heap,
            [b'[', ..] => MappingKind::Named(name.into()),
            _ => MappingKind::Anonymous { start: range.addr, len: range.len },
        }
    }

    pub fn remove(&mut self, range: Range<u64>) {
        loop {
            let Some(span) = self.overlapping(range.clone()).next() else { return };
            self.code_version += u64::from(span.is_executable());
            self.spans.remove(&span.start);
            if span.end > range.end {
                self.spans.insert(range.end, Span { start: range.end, ..span });
            }
            if span.start < range.start {
                self.spans.insert(span.start, Span { end: range.start, ..span });
            }
        }
    }

    /// A thread's stack is reserved and then made writable, whereupon the kernel may merge it with the
    /// memory above and report the two as one. This gives the stack alone.
    fn without_merged_neighbour(&self, range: MappedRange, name: &CStr) -> MappedRange {
        if let Some(reserved) = self.find(range.addr)
            && !reserved.is_accessible()
            && self.is_anonymous(reserved.mapping)
            && let Some(above) = self.find(reserved.end)
            && above.prot == range.prot
            && above.end == range.addresses().end
            && !maps::is_file(name)
        {
            return MappedRange { len: reserved.end - range.addr, ..range };
        }
        range
    }

    /// Returns its mapping.
    pub fn insert(
        &mut self,
        time: u64,
        range: MappedRange,
        name: &CStr,
        evidence: Evidence,
    ) -> u32 {
        let range = self.without_merged_neighbour(range, name);
        let kind = self.classify(time, range, name);
        let origin = match kind {
            MappingKind::File { .. } => range.addr.wrapping_sub(range.offset),
            MappingKind::Heap => self.heap_start.min(range.addr),
            _ => range.addr,
        };
        let mapping = match kind {
            MappingKind::Anonymous { .. } => {
                self.kinds.within(MOST_ANONYMOUS_MAPPINGS, &kind).unwrap_or(MORE_ANONYMOUS_MAPPINGS)
            }
            _ => self.kinds.within(MOST_MAPPINGS, &kind).unwrap_or(MORE_MAPPINGS),
        };
        let Range { start, end } = range.addresses();
        let span = Span { start, end, mapping, origin, prot: range.prot, since: time, evidence };
        self.remove(start..end);
        self.code_version += u64::from(span.is_executable());
        self.spans.insert(start, span);
        if span.is_executable() && self.kind(mapping).is_file() {
            let offsets = range.offset..range.offset.saturating_add(range.len);
            let code = self
                .loaded_code
                .entry(mapping)
                .or_insert(LoadedCode { origin, offsets: offsets.clone() });
            code.offsets = code.offsets.start.min(offsets.start)..code.offsets.end.max(offsets.end);
        }
        mapping
    }

    /// Whether a span could be what `/proc` lists at its addresses.
    pub fn may_be(&self, span: Span, listed: &NamedRange) -> bool {
        let is_file = maps::is_file(&listed.name);
        match self.kind(span.mapping) {
            MappingKind::File { .. } => {
                is_file && listed.range.addr.wrapping_sub(listed.range.offset) == span.origin
            }
            MappingKind::More => true,
            _ => !is_file,
        }
    }

    /// Whether a span is just what `/proc` lists.
    pub fn is_exactly(&self, span: Span, listed: &NamedRange) -> bool {
        let name = listed.name.as_c_str();
        let is_same_kind = match self.kind(span.mapping) {
            MappingKind::File { path, inode, .. } => {
                **path == *name && *inode == listed.range.inode
            }
            MappingKind::Named(own) => **own == *name,
            MappingKind::Heap => name == c"[heap]",
            MappingKind::MainStack => name == c"[stack]",
            _ => name.is_empty(),
        };
        (span.start..span.end) == listed.range.addresses()
            && span.prot == listed.range.prot
            && is_same_kind
            && self.may_be(span, listed)
    }

    /// Gives the addresses of `listed` to what `/proc` says, except those of the spans that `stands`.
    pub fn reconcile(
        &mut self,
        time: u64,
        listed: &NamedRange,
        stands: impl Fn(&Self, Span) -> bool,
    ) -> Vec<Replacement> {
        let Range { start, mut end } = listed.range.addresses();
        if self.find(start).is_some_and(|span| span.end >= end && stands(self, span)) {
            return Vec::new();
        }
        let mut pieces = Vec::new();
        for span in self.overlapping(start..end).filter(|&span| stands(self, span)) {
            pieces.push(span.end..end);
            end = span.start;
        }
        pieces.push(start..end);
        let mut replacements = Vec::new();
        for piece in pieces.into_iter().rev().filter(|piece| !piece.is_empty()) {
            let mut olds: Vec<Option<u32>> =
                self.overlapping(piece.clone()).map(|span| Some(span.mapping)).collect();
            if self.find(piece.start).is_none() {
                olds.push(None);
            }
            let new = self.insert(time, listed.range.part(piece), &listed.name, Evidence::Proc);
            replacements.extend(olds.into_iter().map(|old| Replacement { old, new }));
        }
        replacements
    }

    /// Removes what was there before `time`, and is not in a listing that is sorted by address.
    pub fn remove_unlisted(&mut self, time: u64, listing: &[NamedRange]) {
        let mut gone = Vec::new();
        let mut gap_start = 0;
        for listed in listing
            .iter()
            .map(|listed| listed.range.addresses())
            .chain(std::iter::once(u64::MAX..u64::MAX))
        {
            for span in self.overlapping(gap_start..listed.start).filter(|span| span.since < time) {
                gone.push(span.start.max(gap_start)..span.end.min(listed.start));
            }
            gap_start = listed.end;
        }
        gone.into_iter().filter(|range| !range.is_empty()).for_each(|range| self.remove(range));
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn file_at(space: &AddressSpace, address: u64) -> Option<(u64, u64)> {
        let MappedOffset { mapping, offset } = space.offset_in(space.find(address)?, address);
        let MappingKind::File { inode, .. } = space.kind(mapping) else { panic!() };
        Some((*inode, offset))
    }

    /// Maps each as a file of its own, at the time of its index. Returns the file and offset of each address.
    fn map_all(space: &mut AddressSpace, mappings: &[(u64, u64, u64)]) -> [Option<(u64, u64)>; 60] {
        let mut model = [None; 60];
        for (inode, &(addr, len, offset)) in (0..).zip(mappings) {
            let range = MappedRange { addr, len, offset, inode, prot: 1, is_locked: false };
            space.insert(inode, range, c"/file", Evidence::Record);
            (0..len).for_each(|step| model[(addr + step) as usize] = Some((inode, offset + step)));
        }
        model
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn each_address_belongs_to_the_last_mapping_over_it(mappings in vec((0..40u64, 1..20u64, 0..9u64), 0..12)) {
            let mut space = AddressSpace::new(u64::MAX, Arc::default());
            for (address, expected) in (0..).zip(map_all(&mut space, &mappings)) {
                prop_assert_eq!(file_at(&space, address), expected);
            }
        }

        #[test]
        fn after_reconciling_only_later_mappings_differ_from_proc(
            mappings in vec((0..40u64, 1..20u64, 0..9u64), 0..12),
            listed in vec((0..5u64, 1..10u64), 0..5),
            time in 0..12u64,
        ) {
            let mut space = AddressSpace::new(u64::MAX, Arc::default());
            let mut model = map_all(&mut space, &mappings).map(|known| known.filter(|&(inode, _)| inode >= time));
            let mut listing = Vec::new();
            let mut addr = 0;
            for (inode, (gap, len)) in (100..).zip(listed) {
                addr += gap;
                let range = MappedRange { addr, len, offset: 50, inode, prot: 1, is_locked: false };
                listing.push(NamedRange { range, name: c"/listed".into() });
                (0..len).for_each(|step| _ = model[(addr + step) as usize].get_or_insert((inode, 50 + step)));
                addr += len;
            }
            for listed in &listing {
                space.reconcile(time, listed, |_, span| span.since >= time);
            }
            space.remove_unlisted(time, &listing);
            for (address, expected) in (0..).zip(model) {
                prop_assert_eq!(file_at(&space, address), expected);
            }
        }
    }

    #[test]
    fn a_stack_keeps_its_label_after_any_number_of_anonymous_mappings() {
        let mut space = AddressSpace::new(0, Arc::default());
        for len in 1..=5000 {
            space.insert(
                0,
                MappedRange { addr: 100, len, prot: 3, ..MappedRange::default() },
                c"//anon",
                Evidence::Record,
            );
        }
        space.mark_stack(200);
        assert_eq!(
            *space.kind(space.find(200).unwrap().mapping),
            MappingKind::ThreadStack { start: 100, len: 5000 }
        );
    }

    #[test]
    fn a_stack_is_not_merged_with_the_memory_above_it() {
        let mut space = AddressSpace::new(0, Arc::default());
        for (addr, len, prot) in [(200, 50, 3), (100, 100, 0), (110, 140, 3)] {
            space.insert(
                0,
                MappedRange { addr, len, prot, ..MappedRange::default() },
                c"//anon",
                Evidence::Record,
            );
        }
        let kind_at = |address| space.kind(space.find(address).unwrap().mapping);
        assert_eq!(*kind_at(150), MappingKind::Anonymous { start: 110, len: 90 });
        assert_eq!(*kind_at(220), MappingKind::Anonymous { start: 200, len: 50 });
    }
}
