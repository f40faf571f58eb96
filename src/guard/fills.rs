//! Memory that the kernel fills at once, inside the call that maps or grows it.
//!
//! That happens after `mlockall(MCL_FUTURE)` and with `MAP_POPULATE`. It raises no fault event, and
//! only rusage counts it. Asking rusage is a system call, so only a block that has itself made one
//! pays for it: one that mapped memory and took no fault there.
//!
//! The *silent* faults are those that rusage has and the events lack. Their growth since the last
//! look includes any from between blocks, so it is capped by the pages of the block's mappings that
//! are present. Both numbers are upper bounds, so a block that filled memory is never called clean.

use std::ops::Range;

use super::record::Fill;
use crate::sys::mapping::page_size;
use crate::sys::record::Region;
use crate::sys::residency;

const MOST_MAPPINGS: usize = 8;
/// Looking through a vast reservation would take seconds.
const MOST_PAGES_LOOKED_AT: u64 = 1 << 16;

#[derive(Clone, Copy, Default)]
struct Mapped {
    start: u64,
    end: u64,
    is_locked: bool,
}

impl Mapped {
    fn range(self) -> Range<u64> {
        self.start..self.end
    }

    fn pages(self) -> u64 {
        (self.end - self.start) / page_size() as u64
    }

    /// The kernel reports a new mapping together with the neighbours that it was merged with.
    fn without(self, earlier: Self) -> Self {
        if earlier.end == self.end && earlier.start > self.start {
            Self { end: earlier.start, ..self }
        } else if earlier.start == self.start && earlier.end < self.end {
            Self { start: earlier.end, ..self }
        } else {
            self
        }
    }

    fn most_pages_filled(self) -> u64 {
        if self.is_locked || !residency::is_mapped(self.start) {
            return self.pages();
        }
        let end = self.end.min(self.start + MOST_PAGES_LOOKED_AT * page_size() as u64);
        residency::present_pages(self.start..end).unwrap_or(self.pages())
    }
}

#[derive(Default)]
pub struct Fills {
    /// What the open block has mapped, and has taken no fault in.
    untouched: [Mapped; MOST_MAPPINGS],
    count: usize,
    /// Of the mappings for which there was no room there.
    further_pages: u64,
    /// By how much the open block has grown memory through `mremap`.
    remapped_pages: u64,
    /// The last mapping made between blocks since the last look, whose fill is not a block's.
    between_blocks: Mapped,
    silent_faults: u64,
}

impl Fills {
    pub fn add_mapping(&mut self, region: Region, is_in_block: bool) {
        let end = region.addr.saturating_add(region.len);
        let mapped = Mapped { start: region.addr, end, is_locked: region.is_locked };
        if region.prot == 0 {
            return;
        }
        if !is_in_block {
            self.between_blocks = mapped;
        } else if self.count < MOST_MAPPINGS {
            self.untouched[self.count] = mapped.without(self.between_blocks);
            self.count += 1;
        } else {
            self.further_pages = self.further_pages.saturating_add(mapped.pages());
        }
    }

    pub fn add_remapped_pages(&mut self, pages: u64) {
        self.remapped_pages = self.remapped_pages.saturating_add(pages);
    }

    /// A fault shows that its mapping was not filled.
    #[inline(always)]
    pub fn add_fault(&mut self, address: u64) {
        for index in (0..self.count).rev() {
            if self.untouched[index].range().contains(&address) {
                self.count -= 1;
                self.untouched[index] = self.untouched[self.count];
            }
        }
    }

    pub fn may_have_happened(&self) -> bool {
        self.count > 0 || self.further_pages > 0 || self.remapped_pages > 0
    }

    /// Forgets the mappings, and counts on from this many silent faults.
    pub fn restart(&mut self, silent_faults: Option<u64>) {
        *self =
            Self { silent_faults: silent_faults.unwrap_or(self.silent_faults), ..Self::default() };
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
        for mapped in &self.untouched[..self.count] {
            if silent_faults.is_some() || mapped.is_locked {
                explain(Some(mapped.start), &|| mapped.most_pages_filled());
            }
        }
        let remapped = || {
            let is_filled = self.remapped_pages > 0 && residency::has_locked_memory();
            // Without rusage, calls too many to tell still make the block unclean.
            let most = if silent_faults.is_some() { u64::MAX } else { u32::MAX.into() };
            if is_filled { self.remapped_pages.min(most) } else { 0 }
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
                for (sizes, is_in_block) in [(&between, false), (&inside, true)] {
                    for pages in sizes {
                        filled += pages;
                        let region = Region { addr: (1 << 40) - filled * page, len: filled * page, prot: 3, is_locked: true, ..Region::default() };
                        fills.add_mapping(region, is_in_block);
                    }
                }
                prop_assert_eq!(fills.may_have_happened(), !inside.is_empty());
                let unsettled = filled - fills.silent_faults;
                let mut charged = 0;
                if fills.may_have_happened() {
                    fills.settle(Some(filled), |fill| charged += fill.faults);
                }
                let own: u64 = inside.iter().sum();
                prop_assert!(charged >= own && charged <= unsettled);
                prop_assert!(charged == own || (inside.len() > 1 && unsettled > own));
            }
        }
    }
}
