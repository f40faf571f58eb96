//! A process's address space as it was at the time of the record in hand.
//!
//! The kernel reports each new mapping, which replaces what it overlaps. It reports no `munmap`, which
//! is harmless: nothing can fault there until a new mapping is reported. Spans never overlap.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxHashSet;

use super::mapping_list::MappingList;
use crate::analysis::data::{LoadedCode, MappedOffset, MappingKind};
use crate::analysis::reserved::{MORE_ANONYMOUS_MAPPINGS, MORE_MAPPINGS};
use crate::sys::proc::maps::{self, MappedRange, NamedRange};

/// In one process.
const MOST_ANONYMOUS_MAPPINGS: usize = 2048;
/// In all of them. Anonymous ones get only the first quarter of the list.
pub const MOST_MAPPINGS: usize = 1 << 16;
/// The kernel starts the heap at a random place up to this far above the program.
const HEAP_RANDOMISATION: u64 = 1 << 30;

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
    pub is_shared: bool,
    /// The time from which it is known to be there.
    pub since: u64,
    pub evidence: Evidence,
}

impl Span {
    fn new(range: MappedRange, mapping: u32, since: u64, evidence: Evidence) -> Self {
        let Range { start, end } = range.addresses();
        let MappedRange { prot, is_shared, .. } = range;
        Self { start, end, mapping, origin: start, prot, is_shared, since, evidence }
    }

    pub fn is_accessible(&self) -> bool {
        self.prot != 0
    }

    pub fn is_writable(&self) -> bool {
        self.prot & libc::PROT_WRITE as u32 != 0
    }

    pub fn is_executable(&self) -> bool {
        self.prot & libc::PROT_EXEC as u32 != 0
    }

    pub fn offset_of(self, list: &MappingList, address: u64) -> MappedOffset {
        let offset = match list.kind(self.mapping) {
            // It grows down, so only its top stays put.
            MappingKind::MainStack => self.end - 1 - address,
            _ => address.wrapping_sub(self.origin),
        };
        MappedOffset { mapping: self.mapping, offset }
    }

    pub fn note_size(self, list: &mut MappingList) {
        let mapping = list.get_mut(self.mapping);
        let origin = if mapping.kind == MappingKind::MainStack { self.start } else { self.origin };
        mapping.touches.bytes = mapping.touches.bytes.max(self.end.wrapping_sub(origin));
    }

    /// Whether it could be what `/proc` lists at its addresses.
    pub fn may_be(self, list: &MappingList, listed: &NamedRange) -> bool {
        let is_file = maps::is_file(&listed.name);
        match list.kind(self.mapping) {
            MappingKind::File { .. } => {
                is_file && listed.range.addr.wrapping_sub(listed.range.offset) == self.origin
            }
            MappingKind::More => true,
            _ => !is_file,
        }
    }

    /// Whether it is just what `/proc` lists.
    pub fn is_exactly(self, list: &MappingList, listed: &NamedRange) -> bool {
        let name = listed.name.as_c_str();
        let is_same_kind = match list.kind(self.mapping) {
            MappingKind::File { path, inode, .. } => {
                **path == *name && *inode == listed.range.inode
            }
            MappingKind::Named(own) => **own == *name,
            MappingKind::Heap => name == c"[heap]",
            MappingKind::MainStack => name == c"[stack]",
            _ => name.is_empty(),
        };
        (self.start..self.end) == listed.range.addresses()
            && self.prot == listed.range.prot
            && is_same_kind
            && self.may_be(list, listed)
    }
}

/// What `reconcile` put in the place of what.
pub struct Replacement {
    /// `None` where nothing was known.
    pub old: Option<u32>,
    pub new: u32,
}

/// Its spans refer to the list that each call is given.
#[derive(Clone)]
pub struct AddressSpace {
    /// Its place in the profile.
    process: u32,
    /// By their starts.
    spans: BTreeMap<u64, Span>,
    heap_start: Option<u64>,
    /// That of the first file, which after an `exec` is the program.
    program_end: Option<u64>,
    /// How many it has added to the list.
    anonymous_mappings: usize,
    /// Spaces that have the same one have the same code.
    pub code_version: u64,
}

impl MappingKind {
    pub(super) fn is_anonymous(&self) -> bool {
        use MappingKind::{Anonymous, Heap, MainStack, MoreAnonymous, ThreadStack};
        matches!(self, Anonymous { .. } | ThreadStack { .. } | MoreAnonymous | Heap | MainStack)
    }
}

impl AddressSpace {
    pub fn new(process: u32, heap_start: Option<u64>) -> Self {
        Self {
            process,
            spans: BTreeMap::new(),
            heap_start,
            program_end: None,
            anonymous_mappings: 0,
            code_version: 0,
        }
    }

    /// A child's copy. Its memory counts as the parent's until `claim`, as most of it is never touched.
    pub fn forked(&self, process: u32) -> Self {
        Self { process, anonymous_mappings: 0, ..self.clone() }
    }

    /// Gives a span a mapping of this process's own, if it came from the parent or has none yet.
    pub fn claim(&mut self, list: &mut MappingList, span: Span) -> Span {
        let owner = list.mappings[span.mapping as usize].process;
        let kind = if span.mapping == MORE_ANONYMOUS_MAPPINGS && span.evidence == Evidence::Proc {
            MappingKind::Anonymous { start: span.origin, len: span.end - span.origin }
        } else if owner.is_some_and(|owner| owner != self.process) {
            list.kind(span.mapping).clone()
        } else {
            return span;
        };
        let mapping = self.number(list, kind);
        self.spans.insert(span.start, Span { mapping, ..span });
        Span { mapping, ..span }
    }

    fn number(&mut self, list: &mut MappingList, kind: MappingKind) -> u32 {
        let MappingKind::Anonymous { .. } = kind else {
            return list.within(MOST_MAPPINGS, kind, self.process).unwrap_or(MORE_MAPPINGS);
        };
        let listed = list.mappings.len();
        let has_room = self.anonymous_mappings < MOST_ANONYMOUS_MAPPINGS;
        let number = list.within(if has_room { MOST_MAPPINGS / 4 } else { 0 }, kind, self.process);
        self.anonymous_mappings += list.mappings.len() - listed;
        number.unwrap_or(MORE_ANONYMOUS_MAPPINGS)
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

    /// For a mapping that a running program has made. The kernel does not call the heap's first piece by
    /// its name, and a short process is gone before `/proc` can say where that is. Other mappings go far higher.
    pub fn look_for_heap(&mut self, range: MappedRange, name: &CStr) {
        let is_near =
            |end: u64| range.addr.checked_sub(end).is_some_and(|gap| gap <= HEAP_RANDOMISATION);
        let is_plain =
            name == c"//anon" && range.prot == (libc::PROT_READ | libc::PROT_WRITE) as u32;
        // For a moment during `exec`, `/proc` gives the end of the program instead.
        let is_premature = |start: u64| {
            start < range.addr
                && self.find(start.wrapping_sub(1)).is_some()
                && self.find(start).is_none()
        };
        if is_plain
            && self.heap_start.is_none_or(is_premature)
            && self.program_end.is_some_and(is_near)
        {
            self.heap_start = Some(range.addr);
        }
    }

    /// Notes that a thread runs on the memory at `address`.
    pub fn mark_stack(&mut self, list: &mut MappingList, address: u64) {
        let Some(span) = self.find(address) else { return };
        let stack = match *list.kind(span.mapping) {
            MappingKind::Anonymous { start, len } => MappingKind::ThreadStack { start, len },
            MappingKind::MoreAnonymous => {
                MappingKind::ThreadStack { start: span.origin, len: span.end - span.origin }
            }
            _ => return,
        };
        // Beyond the limit, "further mappings" at least does not pass it off as other memory.
        let mapping = self.number(list, stack);
        self.spans.insert(span.start, Span { mapping, ..span });
    }

    fn classify(
        &self,
        list: &MappingList,
        time: u64,
        range: MappedRange,
        name: &CStr,
    ) -> MappingKind {
        let below = self.find(range.addr.wrapping_sub(1));
        let extends_heap =
            below.is_some_and(|below| *list.kind(below.mapping) == MappingKind::Heap);
        let holds_heap =
            extends_heap || self.heap_start.is_some_and(|start| range.addresses().contains(&start));
        match name.to_bytes() {
            _ if maps::is_file(name) => {
                let inode = range.inode;
                let version = if range.is_executable() {
                    list.files.version_at(name, inode, time)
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

    fn note_change(&mut self, span: Span) {
        static LAST_VERSION: AtomicU64 = AtomicU64::new(0);
        if span.is_executable() {
            self.code_version = LAST_VERSION.fetch_add(1, Ordering::Relaxed) + 1;
        }
    }

    pub fn remove(&mut self, range: Range<u64>) {
        loop {
            let Some(span) = self.overlapping(range.clone()).next() else { return };
            self.note_change(span);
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
    fn without_merged_neighbour(
        &self,
        list: &MappingList,
        range: MappedRange,
        name: &CStr,
    ) -> MappedRange {
        if let Some(reserved) = self.find(range.addr)
            && !reserved.is_accessible()
            && list.kind(reserved.mapping).is_anonymous()
            && let Some(above) = self.find(reserved.end)
            && above.prot == range.prot
            && above.end == range.addresses().end
            && !maps::is_file(name)
        {
            return MappedRange { len: reserved.end - range.addr, ..range };
        }
        range
    }

    /// A thread's malloc arena is reserved, and then made writable a little at a time. The kernel reports
    /// each step as a whole new mapping. This lengthens the one that it is, if it is such a step.
    fn grow(&self, list: &mut MappingList, range: MappedRange, kind: &MappingKind) -> Option<u32> {
        let used = self
            .find(range.addr)
            .filter(|used| used.start == range.addr && used.prot == range.prot)?;
        let reserved = self.find(used.end).filter(|reserved| !reserved.is_accessible())?;
        let is_step = used.end < range.addresses().end
            && range.addresses().end <= reserved.end
            && list.kind(reserved.mapping).is_anonymous()
            && matches!(kind, MappingKind::Anonymous { .. });
        let mapping = list.get_mut(used.mapping);
        let is_own = matches!(mapping.kind, MappingKind::Anonymous { start, .. } if start == range.addr)
            && mapping.process == Some(self.process);
        (is_step && is_own).then(|| {
            if let MappingKind::Anonymous { len, .. } = &mut mapping.kind {
                *len = range.len.max(*len);
            }
            used.mapping
        })
    }

    /// Returns its mapping.
    pub fn insert(
        &mut self,
        list: &mut MappingList,
        time: u64,
        range: MappedRange,
        name: &CStr,
        evidence: Evidence,
    ) -> u32 {
        let range = self.without_merged_neighbour(list, range, name);
        let kind = self.classify(list, time, range, name);
        let origin = match kind {
            MappingKind::File { .. } => range.addr.wrapping_sub(range.offset),
            MappingKind::Heap => range.addr.min(*self.heap_start.get_or_insert(range.addr)),
            _ => range.addr,
        };
        let mapping = self.grow(list, range, &kind).unwrap_or_else(|| self.number(list, kind));
        let Range { start, end } = range.addresses();
        let span = Span { origin, ..Span::new(range, mapping, time, evidence) };
        if list.kind(mapping).is_file() {
            self.program_end.get_or_insert(end);
        }
        span.note_size(list);
        self.remove(start..end);
        self.note_change(span);
        self.spans.insert(start, span);
        if span.is_executable() && list.kind(mapping).is_file() {
            let offsets = range.offset..range.offset.saturating_add(range.len);
            let code = list
                .get_mut(mapping)
                .code
                .get_or_insert(LoadedCode { origin, offsets: offsets.clone() });
            code.offsets = code.offsets.start.min(offsets.start)..code.offsets.end.max(offsets.end);
        }
        mapping
    }

    /// Fills an empty space. Anonymous memory gets no mapping of its own until `claim`: among many threads
    /// nearly all of it is stacks that are never touched, and listing them would take most of the time.
    pub fn insert_listing(&mut self, list: &mut MappingList, time: u64, listing: &[NamedRange]) {
        let is_plain =
            |listed: &&NamedRange| listed.name.is_empty() && !listed.range.is_executable();
        let unclaimed = |&NamedRange { range, .. }: &NamedRange| {
            (range.addr, Span::new(range, MORE_ANONYMOUS_MAPPINGS, time, Evidence::Proc))
        };
        self.spans = listing.iter().filter(is_plain).map(unclaimed).collect();
        for NamedRange { range, name } in listing.iter().filter(|listed| !is_plain(listed)) {
            self.insert(list, time, *range, name, Evidence::Proc);
        }
    }

    /// Gives the addresses of `listed` to what `/proc` says, except those of the spans that `stands`.
    pub fn reconcile(
        &mut self,
        list: &mut MappingList,
        time: u64,
        listed: &NamedRange,
        stands: impl Fn(&MappingList, Span) -> bool,
    ) -> Vec<Replacement> {
        let Range { start, mut end } = listed.range.addresses();
        if self.find(start).is_some_and(|span| span.end >= end && stands(list, span)) {
            return Vec::new();
        }
        let mut pieces = Vec::new();
        for span in self.overlapping(start..end).filter(|&span| stands(list, span)) {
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
            let new =
                self.insert(list, time, listed.range.part(piece), &listed.name, Evidence::Proc);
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

    fn file_at(space: &AddressSpace, list: &MappingList, address: u64) -> Option<(u64, u64)> {
        let MappedOffset { mapping, offset } = space.find(address)?.offset_of(list, address);
        let MappingKind::File { inode, .. } = list.kind(mapping) else { panic!() };
        Some((*inode, offset))
    }

    /// Maps each as a file of its own, at the time of its index. Returns the file and offset of each address.
    fn map_all(
        space: &mut AddressSpace,
        list: &mut MappingList,
        mappings: &[(u64, u64, u64)],
    ) -> [Option<(u64, u64)>; 60] {
        let mut model = [None; 60];
        for (inode, &(addr, len, offset)) in (0..).zip(mappings) {
            let range = MappedRange { addr, len, offset, inode, prot: 1, ..MappedRange::default() };
            space.insert(list, inode, range, c"/file", Evidence::Record);
            (0..len).for_each(|step| model[(addr + step) as usize] = Some((inode, offset + step)));
        }
        model
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn each_address_belongs_to_the_last_mapping_over_it(mappings in vec((0..40u64, 1..20u64, 0..9u64), 0..12)) {
            let mut space = AddressSpace::new(1, None);
            let mut list = MappingList::new(Default::default());
            for (address, expected) in (0..).zip(map_all(&mut space, &mut list, &mappings)) {
                prop_assert_eq!(file_at(&space, &list, address), expected);
            }
        }

        #[test]
        fn after_reconciling_only_later_mappings_differ_from_proc(
            mappings in vec((0..40u64, 1..20u64, 0..9u64), 0..12),
            listed in vec((0..5u64, 1..10u64), 0..5),
            time in 0..12u64,
        ) {
            let mut space = AddressSpace::new(1, None);
            let mut list = MappingList::new(Default::default());
            let mut model = map_all(&mut space, &mut list, &mappings).map(|known| known.filter(|&(inode, _)| inode >= time));
            let mut listing = Vec::new();
            let mut addr = 0;
            for (inode, (gap, len)) in (100..).zip(listed) {
                addr += gap;
                let range = MappedRange { addr, len, offset: 50, inode, prot: 1, ..MappedRange::default() };
                listing.push(NamedRange { range, name: c"/listed".into() });
                (0..len).for_each(|step| _ = model[(addr + step) as usize].get_or_insert((inode, 50 + step)));
                addr += len;
            }
            for listed in &listing {
                space.reconcile(&mut list, time, listed, |_, span| span.since >= time);
            }
            space.remove_unlisted(time, &listing);
            for (address, expected) in (0..).zip(model) {
                prop_assert_eq!(file_at(&space, &list, address), expected);
            }
        }
    }

    #[test]
    fn a_stack_keeps_its_label_after_any_number_of_anonymous_mappings() {
        let mut space = AddressSpace::new(1, None);
        let mut list = MappingList::new(Default::default());
        for len in 1..=5000 {
            space.insert(
                &mut list,
                0,
                MappedRange { addr: 100, len, prot: 3, ..MappedRange::default() },
                c"//anon",
                Evidence::Record,
            );
        }
        space.mark_stack(&mut list, 200);
        assert_eq!(
            *list.kind(space.find(200).unwrap().mapping),
            MappingKind::ThreadStack { start: 100, len: 5000 }
        );
    }

    #[test]
    fn an_arena_stays_one_mapping_as_it_grows() {
        let mut space = AddressSpace::new(1, None);
        let mut list = MappingList::new(Default::default());
        let mut map = |len, prot| {
            let range = MappedRange { addr: 100, len, prot, ..MappedRange::default() };
            space.insert(&mut list, 0, range, c"//anon", Evidence::Record)
        };
        map(1000, 0);
        let mappings = [10, 20, 30].map(|len| map(len, 3));
        assert_eq!(mappings, [mappings[0]; 3]);
        assert_eq!(*list.kind(mappings[0]), MappingKind::Anonymous { start: 100, len: 30 });
    }

    #[test]
    fn a_stack_is_not_merged_with_the_memory_above_it() {
        let mut space = AddressSpace::new(1, None);
        let mut list = MappingList::new(Default::default());
        for (addr, len, prot) in [(200, 50, 3), (100, 100, 0), (110, 140, 3)] {
            space.insert(
                &mut list,
                0,
                MappedRange { addr, len, prot, ..MappedRange::default() },
                c"//anon",
                Evidence::Record,
            );
        }
        let kind_at = |address| list.kind(space.find(address).unwrap().mapping);
        assert_eq!(*kind_at(150), MappingKind::Anonymous { start: 110, len: 90 });
        assert_eq!(*kind_at(220), MappingKind::Anonymous { start: 200, len: 50 });
    }
}
