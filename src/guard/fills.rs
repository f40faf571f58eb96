//! Memory that the kernel fills at once, inside the call that maps or grows it.
//!
//! That happens after `mlockall(MCL_FUTURE)` and with `MAP_POPULATE`. It raises no fault event, and
//! only rusage counts it. Asking rusage is a system call, so only a block that has itself made one
//! pays for it: one that mapped memory and took no fault there.
//!
//! The *silent* faults are those that rusage has and the events lack. A block is charged with their
//! growth since the last look, up to the size of what it mapped. To keep the fills from between
//! blocks out of that, an `enter` looks too if the thread has just mapped locked memory. After any
//! other mapping between blocks, a mapping is charged only with the pages that it has in memory.

use std::ops::Range;

use bytemuck::Zeroable;

use super::record::Fill;
use crate::sys::os::mapping::page_size;
use crate::sys::os::residency;
use crate::sys::proc::maps::MappedRange;

const MOST_MAPPINGS: usize = 8;
/// Looking through a vast reservation would take seconds.
const MOST_PAGES_LOOKED_AT: u64 = 1 << 18;

/// The kernel reports a new mapping together with the neighbours that it was merged with.
#[derive(Clone, Copy, Default, Zeroable)]
struct Mapped {
    start: u64,
    end: u64,
    is_locked: bool,
    /// A later mapping has taken some of its addresses.
    is_overlaid: bool,
}

impl Mapped {
    fn range(self) -> Range<u64> {
        self.start..self.end
    }

    fn pages(self) -> u64 {
        (self.end - self.start) / page_size() as u64
    }

    fn without(self, neighbour: Self) -> Self {
        if neighbour.end == self.end && neighbour.start > self.start {
            Self { end: neighbour.start, ..self }
        } else if neighbour.start == self.start && neighbour.end < self.end {
            Self { start: neighbour.end, ..self }
        } else {
            self
        }
    }

    /// `None` unless it is still there to be looked at.
    fn present_pages(self) -> Option<u64> {
        let can_tell = !self.is_locked
            && !self.is_overlaid
            && self.pages() <= MOST_PAGES_LOOKED_AT
            && residency::is_mapped(self.range());
        can_tell.then(|| residency::present_pages(self.range()).ok())?
    }
}

#[derive(Default, Zeroable)]
pub struct Fills {
    /// What the open block has mapped, and may have had filled.
    mappings: [Mapped; MOST_MAPPINGS],
    count: usize,
    /// Of the mappings for which there was no room there.
    further_pages: u64,
    /// By how much the open block has grown memory through `mremap`.
    remapped_pages: u64,
    /// The last mapping since the last look that no block was charged for. It may have been filled.
    earlier: Mapped,
    has_earlier: bool,
    /// That is likely enough to be worth a look before the next block.
    has_earlier_fill: bool,
    silent_faults: u64,
}

impl Fills {
    pub fn add_mapping(&mut self, region: MappedRange, is_in_block: bool) {
        let start = region.addr;
        let end = start.saturating_add(region.len);
        for earlier in &mut self.mappings[..self.count] {
            earlier.is_overlaid |= earlier.start < end && start < earlier.end;
        }
        if region.prot == 0 {
            return;
        }
        let mapped = Mapped { start, end, is_locked: region.is_locked, is_overlaid: false };
        if !is_in_block {
            self.earlier = mapped;
            self.has_earlier = true;
            self.has_earlier_fill |= region.is_locked;
        } else if self.count < MOST_MAPPINGS {
            self.mappings[self.count] = mapped;
            self.count += 1;
        } else {
            self.further_pages = self.further_pages.saturating_add(mapped.pages());
        }
    }

    pub fn add_remapped_pages(&mut self, pages: u64, is_in_block: bool) {
        if is_in_block {
            self.remapped_pages = self.remapped_pages.saturating_add(pages);
        } else {
            self.has_earlier_fill |= pages > 0;
        }
    }

    /// The ring overflowed, and had this many records of mappings. Many of them suggest that the
    /// lost ones were such too. Otherwise faults filled it, and the block is not clean in any case.
    pub fn add_overflow(&mut self, mapping_records: usize, is_in_block: bool) {
        if !is_in_block {
            self.has_earlier_fill = true;
        } else if mapping_records > MOST_MAPPINGS {
            self.further_pages = u64::MAX;
        }
    }

    /// A fault shows that its mapping was not filled, or else that a neighbour of it was not.
    #[inline(always)]
    pub fn add_fault(&mut self, address: u64) {
        for index in (0..self.count).rev() {
            let mapped = self.mappings[index];
            if mapped.range().contains(&address) && !mapped.is_locked {
                self.count -= 1;
                self.mappings[index] = self.mappings[self.count];
                self.earlier = mapped;
                self.has_earlier = true;
            }
        }
    }

    pub fn needs_rusage(&self) -> bool {
        self.count > 0 || self.further_pages > 0 || self.remapped_pages > 0 || self.has_earlier_fill
    }

    /// Forgets the mappings, and counts on from this many silent faults.
    pub fn restart(&mut self, silent_faults: Option<u64>) {
        *self = Self {
            silent_faults: silent_faults.unwrap_or(self.silent_faults),
            has_earlier: silent_faults.is_none(),
            ..Self::default()
        };
    }

    /// Shares the new silent faults out among the mappings. If rusage could not be read, the locked
    /// mappings count as filled.
    #[inline(never)]
    pub fn settle(&mut self, silent_faults: Option<u64>, mut visit: impl FnMut(Fill)) {
        let mut unexplained =
            silent_faults.map_or(u64::MAX, |now| now.saturating_sub(self.silent_faults));
        let mut explain = |address: Option<u64>, most_pages: &dyn Fn() -> u64| {
            let faults = if unexplained > 0 { most_pages().min(unexplained) } else { 0 };
            if faults > 0 {
                unexplained -= faults;
                visit(Fill { address, faults });
            }
        };
        for mapped in &self.mappings[..self.count] {
            let present =
                || self.has_earlier.then(|| mapped.without(self.earlier).present_pages())?;
            if silent_faults.is_some() || mapped.is_locked {
                explain(Some(mapped.start), &|| present().unwrap_or(mapped.pages()));
            }
        }
        let remapped = || {
            let is_sure = silent_faults.is_some() && !self.has_earlier;
            let may_be_filled =
                self.remapped_pages > 0 && (is_sure || residency::has_locked_memory());
            // Without rusage, calls too many to tell still make the block unclean.
            let most = if silent_faults.is_some() { u64::MAX } else { u32::MAX.into() };
            if may_be_filled { self.remapped_pages.min(most) } else { 0 }
        };
        explain(None, &remapped);
        if silent_faults.is_some() {
            explain(None, &|| self.further_pages);
        }
        self.restart(silent_faults);
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        /// Each locked mapping goes just below the one before, and the kernel reports them as one.
        #[test]
        fn a_block_is_charged_with_its_own_fills(steps in vec((vec(1..99u64, 0..3), vec(1..99u64, 0..12)), 1..6)) {
            let page = page_size() as u64;
            let mut fills = Fills::default();
            let mut filled = 0;
            for (between, inside) in steps {
                let mut charged = 0;
                for (sizes, is_in_block) in [(&between, false), (&inside, true)] {
                    for pages in sizes {
                        filled += pages;
                        let region = MappedRange { addr: (1 << 40) - filled * page, len: filled * page, prot: 3, is_locked: true, ..MappedRange::default() };
                        fills.add_mapping(region, is_in_block);
                    }
                    prop_assert_eq!(fills.needs_rusage(), !sizes.is_empty());
                    if fills.needs_rusage() {
                        fills.settle(Some(filled), |fill| charged += fill.faults);
                    }
                }
                prop_assert_eq!(charged, inside.iter().sum::<u64>());
            }
        }
    }
}
