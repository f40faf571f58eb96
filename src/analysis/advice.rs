//! The few changes that would save most of the time that faults took.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::blame::SourceLine;
use super::cause::Cause;
use super::data::{MappingKind, ProfileData};
use super::table::{Key, Sums};

const MOST_ADVICE: usize = 3;
/// A change is worth naming if it saves one part in this many of the time.
const LEAST_SHARE: u64 = 20;
/// A process's start has up to this many faults of any kind.
const FEWEST_FAULTS: u64 = 100;
const FEWEST_READS: u64 = 16;
/// A smaller range cannot have a huge page.
const LARGE_RANGE_BYTES: u64 = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Problem {
    FreedAndTouchedAgain,
    FilledInOrder,
    ReadBeforeWrite,
    CopyAfterFork,
    ReadFromDisk,
}

pub struct Advice<'a> {
    pub problem: Problem,
    pub cause: Cause,
    /// What is at stake.
    pub faults: u64,
    pub fault_ns: u64,
    /// Where most of that time went.
    pub line: SourceLine<'a>,
    pub mapping: u32,
    pub remedy: &'static str,
}

impl Problem {
    /// NUMA balancing makes faults that look the same.
    pub fn is_about_present_pages(self) -> bool {
        matches!(self, Self::ReadBeforeWrite | Self::CopyAfterFork)
    }

    pub fn evidence(self) -> &'static str {
        match self {
            Self::FreedAndTouchedAgain => "Memory is freed and touched again",
            Self::FilledInOrder => "A large range is filled in order, a page at a time",
            Self::ReadBeforeWrite => {
                "Pages are read before their first write, so each faults twice"
            }
            Self::CopyAfterFork => "Pages are copied on write after a fork",
            Self::ReadFromDisk => "A file is read from disk as it is touched",
        }
    }
}

/// The rows that have one problem.
#[derive(Default)]
struct Evidence {
    cause: Cause,
    sums: Sums,
    /// Their time, by their keys without the thread.
    times: FxHashMap<Key, u64>,
    faults_by_process: FxHashMap<u32, u64>,
}

fn largest<T: Copy + Ord + Hash>(amounts: impl Iterator<Item = (T, u64)>) -> Option<T> {
    let mut sums = FxHashMap::<T, u64>::default();
    amounts.for_each(|(item, amount)| *sums.entry(item).or_default() += amount);
    sums.into_iter().max_by_key(|&(item, sum)| (sum, item)).map(|(item, _)| item)
}

impl ProfileData {
    /// By its library, or in a program that has it built in, by its functions' names.
    fn uses_jemalloc(&self, process: u32) -> bool {
        let is_its_file = |kind: &MappingKind| match kind {
            MappingKind::File { path, .. } => path.to_string_lossy().contains("/libjemalloc"),
            _ => false,
        };
        let mut rows = self.table.rows().filter(|(row, _)| row.key.process == process);
        rows.any(|(row, _)| {
            row.key.mapping.is_some_and(|mapping| is_its_file(self.mapping_kind(mapping)))
                || self.lines(row.key.stack).take(4).any(|line| line.function.starts_with("je_"))
        })
    }

    fn remedy(&self, problem: Problem, process: u32, mapping: u32) -> &'static str {
        let is_heap = *self.mapping_kind(mapping) == MappingKind::Heap;
        let is_stack = matches!(
            self.mapping_kind(mapping),
            MappingKind::MainStack | MappingKind::ThreadStack { .. }
        );
        match problem {
            Problem::FreedAndTouchedAgain if is_stack => {
                "Keep the threads in a pool. A thread's stack is given back as it ends."
            }
            Problem::FreedAndTouchedAgain if self.uses_jemalloc(process) => {
                "Have jemalloc keep it: MALLOC_CONF=dirty_decay_ms:-1,muzzy_decay_ms:-1,oversize_threshold:0."
            }
            Problem::FreedAndTouchedAgain => {
                "Have malloc keep it: MALLOC_TRIM_THRESHOLD_=-1 MALLOC_MMAP_MAX_=0, or the same by mallopt. If a \
                 thread frees over 64 MiB, add MALLOC_ARENA_MAX=1. Reuse what the program maps itself."
            }
            Problem::FilledInOrder if is_heap => {
                "Prefault it with perfcore_prefault_heap(bytes, 0), or try huge pages: GLIBC_TUNABLES=glibc.malloc.hugetlb=1."
            }
            Problem::FilledInOrder if is_stack => {
                "Prefault it with perfcore_prefault_stack(bytes, 0)."
            }
            Problem::FilledInOrder => {
                "Prefault it with perfcore_prefault(addr, len, PERFCORE_PREFAULT_WRITE) or MAP_POPULATE, or try huge \
                 pages: madvise(addr, len, MADV_HUGEPAGE)."
            }
            Problem::ReadBeforeWrite => {
                "Write first: perfcore_prefault(addr, len, PERFCORE_PREFAULT_WRITE), or explicit_bzero(addr, len). The \
                 compiler would take out a memset."
            }
            Problem::CopyAfterFork => {
                "Start programs with posix_spawn, or keep memory from the child: madvise(addr, len, MADV_DONTFORK). \
                 If the child needs a snapshot, fork when little is written."
            }
            Problem::ReadFromDisk => {
                "Read it in advance with perfcore_prefault(addr, len, 0). In the background: madvise(MADV_WILLNEED) or \
                 readahead() on each 128 KiB, as a longer call is cut short."
            }
        }
    }

    /// By mapping, whether its first touches are many, and mostly in order.
    fn filled_in_order(&self) -> Vec<bool> {
        let mut first_touches = vec![Sums::default(); self.mappings.len()];
        for (row, &sums) in self.table.rows().filter(|(row, _)| row.key.cause == Cause::FirstTouch)
        {
            row.key.mapping.into_iter().for_each(|mapping| first_touches[mapping as usize] += sums);
        }
        let is_filled = |sums: Sums| {
            sums.samples >= LARGE_RANGE_BYTES / self.page_bytes && sums.in_order * 2 > sums.samples
        };
        first_touches.into_iter().map(is_filled).collect()
    }

    /// The one that would save most comes first.
    pub fn advice(&self) -> Vec<Advice<'_>> {
        let Some(all_ns) = self.fault_time().map(|column| self.events[column].weight()) else {
            return Vec::new();
        };
        let filled_in_order = self.filled_in_order();
        let mut found = FxHashMap::<Problem, Evidence>::default();
        for (row, &sums) in self.table.rows() {
            let Key { process, mapping: Some(mapping), cause, .. } = row.key else {
                continue;
            };
            let problem = match cause {
                Cause::Retouch => Problem::FreedAndTouchedAgain,
                Cause::FirstTouch if filled_in_order[mapping as usize] => Problem::FilledInOrder,
                Cause::CopyAfterRead => Problem::ReadBeforeWrite,
                Cause::CopyAfterFork => Problem::CopyAfterFork,
                Cause::Disk => Problem::ReadFromDisk,
                _ => continue,
            };
            let evidence = found.entry(problem).or_default();
            evidence.cause = cause;
            evidence.sums += sums;
            *evidence.times.entry(Key { thread: 0, ..row.key }).or_default() += sums.fault_ns;
            *evidence.faults_by_process.entry(process).or_default() += sums.weight;
        }
        let advise = |(problem, evidence): (Problem, Evidence)| {
            // Many short processes add up to many faults, and none of them could be helped.
            let most_faults = *evidence.faults_by_process.values().max()?;
            let fewest =
                if problem == Problem::ReadFromDisk { FEWEST_READS } else { FEWEST_FAULTS };
            if most_faults < fewest || evidence.sums.fault_ns < all_ns / LEAST_SHARE {
                return None;
            }
            let mut lines = FxHashMap::<u32, SourceLine<'_>>::default();
            for key in evidence.times.keys() {
                lines.entry(key.stack).or_insert_with(|| self.blame(key.stack).source_line());
            }
            let times =
                || evidence.times.iter().map(|(&key, &time)| (key, lines[&key.stack], time));
            let line = largest(times().map(|(_, line, time)| (line, time)))?;
            let at_line = times().filter(|&(_, own, _)| own == line);
            let (process, mapping) =
                largest(at_line.map(|(key, _, time)| ((key.process, key.mapping), time)))?;
            let mapping = mapping?;
            let Sums { weight: faults, fault_ns, .. } = evidence.sums;
            Some(Advice {
                problem,
                cause: evidence.cause,
                faults,
                fault_ns,
                line,
                mapping,
                remedy: self.remedy(problem, process, mapping),
            })
        };
        let mut advice: Vec<Advice<'_>> = found.into_iter().filter_map(advise).collect();
        advice.sort_by_key(|advice| (std::cmp::Reverse(advice.fault_ns), advice.problem));
        advice.truncate(MOST_ADVICE);
        advice
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::made_up::{self, BUFFER, SAMPLES_FILE};

    #[test]
    fn it_is_ranked_by_time_and_leaves_out_what_would_gain_little() {
        let data = made_up::timed(&[
            (Cause::FirstTouch, BUFFER, 4096, 4000, 1000),
            (Cause::Disk, SAMPLES_FILE, 100, 0, 100_000),
            (Cause::Retouch, BUFFER, 200, 0, 1000),
        ]);
        let advice: Vec<_> = data
            .advice()
            .iter()
            .map(|advice| (advice.problem, advice.line.label(), advice.faults))
            .collect();
        let expected = [
            (Problem::ReadFromDisk, "the kernel, for load (main.c:7)".to_owned(), 100),
            (Problem::FilledInOrder, "memset, called from mix (mixer.c:41)".to_owned(), 4096),
        ];
        assert_eq!(advice, expected);
    }
}
