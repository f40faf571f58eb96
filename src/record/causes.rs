//! Tells why a fault happened: from the page that was mapped before and after it, the kind of its mapping,
//! and the faults that its page has had. What those do not settle is unknown.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::address_space::Span;
use crate::analysis::cause::Cause;
use crate::analysis::data::MappingKind;

/// Of 64 pages each. With 4 KiB pages that is 256 GiB in one process.
const MOST_CHUNKS: usize = 1 << 20;

/// One bit for each page.
#[derive(Clone, Copy, Default)]
struct Chunk {
    has_faulted: u64,
    /// Its last fault found no page, and was not followed by a fork.
    is_fresh: u64,
    /// How many forks there had been when `is_fresh` was last set.
    forks: u32,
}

#[derive(Clone, Copy)]
struct PageHistory {
    has_faulted: bool,
    is_fresh: bool,
}

/// The faults on one process's anonymous memory, by address, whatever was mapped there.
#[derive(Default)]
pub struct AnonymousPages {
    chunks: FxHashMap<u64, Chunk>,
    /// Those that it made, and the one that made it.
    pub forks: u32,
}

impl AnonymousPages {
    /// Returns what was known of the first of them before. `None` beyond the limit.
    fn add(&mut self, pages: Range<u64>, is_fresh: bool) -> Option<PageHistory> {
        let mut first = None;
        for page in pages {
            if self.chunks.len() == MOST_CHUNKS && !self.chunks.contains_key(&(page / 64)) {
                return first;
            }
            let chunk = self.chunks.entry(page / 64).or_default();
            if std::mem::replace(&mut chunk.forks, self.forks) != self.forks {
                chunk.is_fresh = 0;
            }
            let bit = 1 << (page % 64);
            first.get_or_insert(PageHistory {
                has_faulted: chunk.has_faulted & bit != 0,
                is_fresh: chunk.is_fresh & bit != 0,
            });
            chunk.has_faulted |= bit;
            chunk.is_fresh = if is_fresh { chunk.is_fresh | bit } else { chunk.is_fresh & !bit };
        }
        first
    }
}

/// What is known of one fault.
pub struct Fault<'a> {
    pub page: u64,
    pub is_major: bool,
    /// How many small pages the page at its address had before it and after it. 0 is none.
    pub pages_before: Option<u64>,
    pub pages_after: Option<u64>,
    pub kind: &'a MappingKind,
    pub span: Option<Span>,
    pub has_swap: bool,
}

/// Such memory has no disk behind it.
fn is_in_memory(kind: &MappingKind) -> bool {
    let MappingKind::File { path, .. } = kind else { return kind.is_anonymous() };
    [&b"/dev/shm/"[..], b"/memfd:", b"/SYSV"].iter().any(|start| path.to_bytes().starts_with(start))
}

impl Fault<'_> {
    pub fn cause(&self, history: &mut AnonymousPages) -> Cause {
        let is_shared = self.span.is_some_and(|span| span.is_shared);
        let is_private_anonymous = self.kind.is_anonymous() && !is_shared;
        let was_present = self.pages_before.map(|pages| pages > 0);
        // A huge page is at most a page table's worth here, or marking its pages would take long.
        let pages = self.pages_after.filter(|pages| (1..=8192).contains(pages)).unwrap_or(1);
        let first = self.page / pages * pages;
        let earlier = is_private_anonymous
            .then(|| history.add(first..first + pages, was_present == Some(false)))
            .flatten();
        match (was_present, self.pages_after) {
            // The kernel also calls a fault major that it only had to try again.
            _ if self.is_major && is_in_memory(self.kind) => {
                if self.has_swap {
                    Cause::Swap
                } else {
                    Cause::Unknown
                }
            }
            _ if self.is_major && self.kind.is_file() => Cause::Disk,
            _ if self.is_major => Cause::Unknown,
            (None, _) | (_, None | Some(0)) => Cause::Unknown,
            // Some CPUs fault to mark a page as accessed.
            (Some(true), _) if !self.span.is_some_and(|span| span.is_writable()) => Cause::Unknown,
            (Some(true), _) if is_shared => Cause::SharedWrite,
            (Some(true), _) if earlier.is_some_and(|earlier| earlier.is_fresh) => {
                Cause::CopyAfterRead
            }
            (Some(true), _) if is_private_anonymous && history.forks > 0 => Cause::CopyAfterFork,
            (Some(true), _) => Cause::CopyOnWrite,
            (Some(false), Some(2..)) => Cause::HugePage,
            (Some(false), _) if self.kind.is_file() => Cause::PageCache,
            (Some(false), _) => match earlier {
                Some(earlier) if earlier.has_faulted => Cause::Retouch,
                Some(_) => Cause::FirstTouch,
                None => Cause::Unknown,
            },
        }
    }
}
