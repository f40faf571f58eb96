//! Tells why a fault happened: from the page that was mapped before and after it, the kind of its mapping,
//! and the faults that its page has had. What those do not settle is unknown.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::address_space::Span;
use crate::analysis::cause::Cause;
use crate::analysis::data::MappingKind;
use crate::sys::proc::procfs::PROC;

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
    /// It has started a process, but `posix_spawn` and `vfork` leave the same record as a fork does.
    pub forking_thread: Option<i32>,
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

/// What a major fault can mean here. The kernel also calls one major that it only had to try again.
#[derive(Clone, Copy)]
pub struct MajorFaults {
    has_swap: bool,
    /// Before Linux 6.0, it tries again whenever a write makes a shared page dirty.
    include_shared_writes: bool,
}

impl MajorFaults {
    pub fn of_this_machine() -> Self {
        let release = PROC.kernel_release().unwrap_or_default();
        let version = release.split('.').next().and_then(|major| major.parse::<u32>().ok());
        Self {
            has_swap: PROC.has_swap(),
            include_shared_writes: version.is_none_or(|major| major < 6),
        }
    }
}

/// What is known of one fault.
pub struct Fault<'a> {
    pub tid: i32,
    pub page: u64,
    /// That of the stack pointer.
    pub stack_page: u64,
    pub in_kernel: bool,
    /// `None` for a minor fault.
    pub major: Option<MajorFaults>,
    /// How many small pages the page at its address had before it and after it. 0 is none.
    pub pages_before: Option<u64>,
    pub pages_after: Option<u64>,
    pub kind: &'a MappingKind,
    pub span: Option<Span>,
}

/// Such memory has no disk behind it.
fn is_in_memory(kind: &MappingKind) -> bool {
    let MappingKind::File { path, .. } = kind else { return kind.is_anonymous() };
    [&b"/dev/shm/"[..], b"/memfd:", b"/SYSV"].iter().any(|start| path.to_bytes().starts_with(start))
}

impl Fault<'_> {
    fn is_shared(&self) -> bool {
        self.span.is_some_and(|span| span.is_shared)
    }

    fn is_writable(&self) -> bool {
        self.span.is_some_and(|span| span.is_writable())
    }

    fn is_private_anonymous(&self) -> bool {
        self.kind.is_anonymous() && !self.is_shared()
    }

    fn of_major(&self, machine: MajorFaults) -> Cause {
        if machine.include_shared_writes && self.is_shared() && self.is_writable() {
            Cause::Unknown
        } else if is_in_memory(self.kind) {
            if machine.has_swap { Cause::Swap } else { Cause::Unknown }
        } else if self.kind.is_file() {
            Cause::Disk
        } else {
            Cause::Unknown
        }
    }

    fn of_present_page(&self, history: &mut AnonymousPages, mut is_fresh: bool) -> Cause {
        // Some CPUs fault to mark a page as accessed.
        if !self.is_writable() {
            return Cause::Unknown;
        }
        if self.is_shared() {
            return Cause::SharedWrite;
        }
        // Only a real fork protects the stack, and pages that no read has just mapped.
        let shows_a_fork = !is_fresh || self.page.abs_diff(self.stack_page) <= 1;
        if shows_a_fork && history.forking_thread.take().is_some() {
            history.forks += 1;
            is_fresh = false;
        }
        if is_fresh {
            Cause::CopyAfterRead
        } else if self.is_private_anonymous() && history.forks > 0 {
            Cause::CopyAfterFork
        } else {
            Cause::CopyOnWrite
        }
    }

    pub fn cause(&self, history: &mut AnonymousPages) -> Cause {
        let was_present = self.pages_before.map(|pages| pages > 0);
        // A huge page is at most a page table's worth here, or marking its pages would take long.
        let pages = self.pages_after.filter(|pages| (1..=8192).contains(pages)).unwrap_or(1);
        let first = self.page / pages * pages;
        let earlier = self
            .is_private_anonymous()
            .then(|| history.add(first..first + pages, was_present == Some(false)))
            .flatten();
        let major = self.major.filter(|_| was_present != Some(true));
        let cause = match (major, was_present, self.pages_after) {
            (Some(machine), ..) => self.of_major(machine),
            (_, None, _) | (.., None | Some(0)) => Cause::Unknown,
            (_, Some(true), _) => {
                self.of_present_page(history, earlier.is_some_and(|earlier| earlier.is_fresh))
            }
            (.., Some(2..)) => Cause::HugePage,
            // The page of a file in memory may have been new.
            _ if self.kind.is_file() && !is_in_memory(self.kind) => Cause::PageCache,
            _ => match earlier {
                Some(earlier) if earlier.has_faulted => Cause::Retouch,
                Some(_) => Cause::FirstTouch,
                None => Cause::Unknown,
            },
        };
        // After a fork, the thread would have written to its stack before anything else.
        if earlier.is_some() && !self.in_kernel {
            history.forking_thread.take_if(|&mut tid| tid == self.tid);
        }
        cause
    }
}
