//! A tally with its symbols, in the words that all reports share.

use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::space::Area;
use super::stacks;
use super::symbols::{Line, Symbols};
use super::tally::{Site, Tally};

const MOST_NAMED: usize = 5;

pub struct Findings<'a> {
    pub tally: &'a Tally,
    pub symbols: &'a Symbols,
    /// Kernel mode was not permitted.
    pub user_only: bool,
    /// Records that could not be told apart, or read.
    pub skipped: u64,
    /// One kind of core lacks an event.
    pub some_cpus: bool,
    /// The program closed some of the descriptors.
    pub lost_descriptors: bool,
    /// A later version is meant to replace it.
    pub is_interim: bool,
}

/// Who is to blame for a sample.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Blame<'a> {
    pub line: &'a Line,
    /// If that is in libc or a system header, the first line that is not.
    pub caller: Option<&'a Line>,
    pub in_kernel: bool,
}

impl Line {
    /// "render (mixer.c:41)"
    pub fn label(&self) -> String {
        match self.file.rsplit('/').next().filter(|_| self.number > 0) {
            Some(file) => format!("{} ({file}:{})", self.function, self.number),
            None => self.function.clone(),
        }
    }
}

impl Blame<'_> {
    pub fn label(&self) -> String {
        let place = match self.caller {
            Some(caller) => format!("{}, called from {}", self.line.function, caller.label()),
            None => self.line.label(),
        };
        if self.in_kernel { format!("the kernel, for {place}") } else { place }
    }
}

pub fn size(bytes: u64) -> String {
    let (unit, shift) = [("GiB", 30), ("MiB", 20)]
        .into_iter()
        .find(|(_, shift)| bytes >> shift >= 10)
        .unwrap_or(("KiB", 10));
    format!("{} {unit}", bytes >> shift)
}

impl<'a> Findings<'a> {
    pub fn new(tally: &'a Tally, symbols: &'a Symbols) -> Self {
        Self {
            tally,
            symbols,
            user_only: false,
            skipped: 0,
            some_cpus: false,
            lost_descriptors: false,
            is_interim: false,
        }
    }

    pub fn places(&self, stack: u32) -> &[u32] {
        &self.tally.stacks.stacks.values[stack as usize]
    }

    /// Innermost first.
    pub fn lines(&self, stack: u32) -> impl DoubleEndedIterator<Item = &Line> {
        self.places(stack).iter().flat_map(|&place| &self.symbols.0[place as usize])
    }

    pub fn blame(&self, stack: u32) -> Blame<'_> {
        let all = self.places(stack);
        let user =
            all.strip_prefix(&[stacks::KERNEL]).filter(|user| !user.is_empty()).unwrap_or(all);
        let is_libc = |place: &&u32| {
            stacks::is_libc(
                self.tally.space.area(self.tally.stacks.places.values[**place as usize].0),
            )
        };
        let mut outside_libc = user
            .iter()
            .filter(|place| !is_libc(place))
            .flat_map(|&place| &self.symbols.0[place as usize]);
        let line = &self.symbols.0[user[0] as usize][0];
        let caller = outside_libc.find(|line| {
            !line.file.contains("/include/c++/") && !line.file.starts_with("/usr/include/")
        });
        Blame {
            line,
            caller: caller.filter(|&caller| !std::ptr::eq(caller, line)),
            in_kernel: user.len() < all.len(),
        }
    }

    /// What was touched, with `detail` enough to tell one anonymous mapping from another.
    pub fn area_label(&self, area: u32, detail: bool) -> String {
        let touches = self.tally.touches.get(&area);
        let place = |start: &u64, len: &u64| {
            if detail { format!(" ({} at {start:#x})", size(*len)) } else { String::new() }
        };
        let label = match self.tally.space.area(area) {
            Area::File { path, .. } | Area::Named(path) => path.to_string_lossy().into_owned(),
            Area::Heap => "the heap".into(),
            Area::MainStack => "the main thread's stack".into(),
            Area::ThreadStack { start, len } => format!("a thread's stack{}", place(start, len)),
            Area::Anonymous { start, len } => format!("anonymous memory{}", place(start, len)),
            Area::MoreAnonymous => "anonymous memory".into(),
            Area::Unknown => "memory that was remapped or unmapped".into(),
            Area::More => "further mappings".into(),
        };
        if touches.is_some_and(|touches| touches.is_uncertain) {
            label + " (uncertain)"
        } else {
            label
        }
    }

    /// In a fixed order.
    pub fn sites(&self) -> Vec<(Site, u64)> {
        let mut sites: Vec<_> =
            self.tally.sites.iter().map(|(&site, &count)| (site, count)).collect();
        sites.sort_unstable();
        sites
    }

    /// The counts of each kind for each key, largest first.
    pub fn ranked<K: Eq + Hash + Clone>(
        &self,
        key: impl Fn(Site) -> Option<K>,
    ) -> Vec<(K, Vec<u64>)> {
        let mut rows = Vec::new();
        let mut positions = FxHashMap::default();
        for (site, count, key) in
            self.sites().into_iter().filter_map(|(site, count)| Some((site, count, key(site)?)))
        {
            let position = *positions.entry(key).or_insert_with_key(|key| {
                rows.push((key.clone(), vec![0; self.tally.kinds.len()]));
                rows.len() - 1
            });
            rows[position].1[site.kind as usize] += count;
        }
        rows.sort_by_key(|(_, counts)| Reverse(counts.iter().sum::<u64>()));
        rows
    }

    pub fn totals(&self) -> Vec<u64> {
        self.tally.timelines.iter().map(|timeline| timeline.cells.iter().sum()).collect()
    }

    /// Each thread's id, label and counts, largest first.
    pub fn threads(&self) -> Vec<(i32, String, &[u64])> {
        let label = |tid: i32, name: &str| {
            if tid == 0 {
                "further threads".into()
            } else {
                format!("{name} ({tid})").trim_start().to_owned()
            }
        };
        let mut threads: Vec<_> = self
            .tally
            .threads
            .iter()
            .map(|(&tid, thread)| (tid, label(tid, &thread.name), &thread.counts[..]))
            .collect();
        threads.sort_by_key(|&(tid, _, counts)| (Reverse(counts.iter().sum::<u64>()), tid));
        threads
    }

    /// What a reader should know before trusting the rest.
    pub fn caveats(&self) -> Vec<String> {
        let is_shallow = |site: &Site| {
            self.places(site.stack).iter().filter(|&&place| place != stacks::KERNEL).count() < 3
        };
        let shallow: u64 = self
            .tally
            .sites
            .iter()
            .filter(|(site, _)| is_shallow(site))
            .map(|(_, count)| count)
            .sum();
        let unconfirmed = self
            .tally
            .touches
            .iter()
            .filter(|(_, touches)| touches.is_unconfirmed && !touches.is_uncertain);
        let mut unconfirmed: Vec<_> =
            unconfirmed.map(|(&area, _)| self.area_label(area, false)).collect();
        unconfirmed.sort();
        let caveats = [
            (
                self.is_interim,
                "This was written while the program ran, so the end is missing.".into(),
            ),
            (
                self.tally.lost > 0,
                format!(
                    "{} records were lost because a ring was full. Raise ring_bytes.",
                    self.tally.lost
                ),
            ),
            (
                self.skipped > 0,
                format!(
                    "{} records are left out, as this kernel gave them the id of another program's sampler. Stop that one.",
                    self.skipped
                ),
            ),
            (self.lost_descriptors, LOST_DESCRIPTORS.into()),
            (
                self.some_cpus,
                "One kind of core lacks an event, which is sampled only on the other.".into(),
            ),
            (self.user_only, USER_ONLY.into()),
            (
                self.tally.stacks.were_cut,
                "There were too many different stacks, so some are cut short.".into(),
            ),
            (
                self.tally.touches.values().any(|touches| touches.is_uncertain),
                "\"Uncertain\" marks memory that the kernel did not report, as after mremap."
                    .into(),
            ),
            (
                !unconfirmed.is_empty(),
                format!(
                    "These were unmapped too soon to be rechecked, so memory that mremap moved to \
                     their addresses would count as theirs: {}{}",
                    unconfirmed[..unconfirmed.len().min(MOST_NAMED)].join(", "),
                    if unconfirmed.len() > MOST_NAMED { ", and more." } else { "." }
                ),
            ),
            (
                2 * shallow > self.totals().iter().sum(),
                "Most stacks are short. For whole ones, compile with -fno-omit-frame-pointer."
                    .into(),
            ),
        ];
        caveats.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
    }
}

pub const USER_ONLY: &str = "What the kernel did on the program's behalf, such as a read() into fresh memory, is left out. \
    That needs kernel.perf_event_paranoid=1 or CAP_PERFMON.";

pub const LOST_DESCRIPTORS: &str =
    "The program closed some of the profile's descriptors, so samples since then are missing.";
