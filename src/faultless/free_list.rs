//! The numbers that have been given back to a pool, as a stack that takes no lock.
//!
//! Each entry of the pool links to the free one below it. A `pop` reads the top and its link, and then
//! swaps the link in. Meanwhile others could take that top and put it back with another link. So the
//! word with the top also counts its changes, and the swap then fails.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use super::sync::{AtomicU32, AtomicU64};

/// What an entry holds while it is free: the number below it plus one, or zero at the bottom.
#[derive(Default)]
pub struct FreeLink(AtomicU32);

#[derive(Default)]
pub struct FreeList {
    /// The count of changes in the upper half, and the top as a link in the lower.
    head: AtomicU64,
}

fn with_top(head: u64, top: u32) -> u64 {
    ((head >> 32) + 1) << 32 | u64::from(top)
}

impl FreeList {
    pub fn pop<'a>(&self, link_of: impl Fn(u32) -> Option<&'a FreeLink>) -> Option<u32> {
        let without_top = |head: u64| {
            let link = link_of((head as u32).checked_sub(1)?)?;
            Some(with_top(head, link.0.load(Relaxed)))
        };
        let head = self.head.try_update(AcqRel, Acquire, without_top).ok()?;
        Some(head as u32 - 1)
    }

    pub fn push(&self, number: u32, link: &FreeLink) {
        self.head.update(AcqRel, Acquire, |head| {
            link.0.store(head as u32, Relaxed);
            with_top(head, number + 1)
        });
    }
}
