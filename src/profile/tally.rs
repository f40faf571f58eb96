//! Everything that a profile keeps. Each table has a limit, so memory does not grow with time.

use std::ffi::{CStr, CString};

use rustc_hash::{FxHashMap, FxHashSet};

use super::histogram::Histogram;
use super::space::{self, Area, Space};
use super::stacks::Stacks;
use crate::sys::os::clock;
use crate::sys::os::mapping::page_size;
use crate::sys::perf::record::{Origin, SampleRecord};
use crate::sys::proc::maps::{self, MappedRange};
use crate::sys::proc::procfs::PROC;

const MOST_SITES: usize = 1 << 17;
const MOST_THREADS: usize = 4096;
pub const MOST_FIRST_TOUCHES: usize = 1 << 15;
const MOST_SINGLE_SAMPLES: usize = 10_000;
const RECHECK_NS: u64 = 200_000_000;
/// Reading `/proc` may take one part in this many of the time.
const RECHECK_SHARE: u64 = 20;

#[derive(Clone)]
pub struct Kind {
    pub name: String,
    /// Its samples say what was touched.
    pub is_fault: bool,
}

/// A stack, the area that it touched, and the kind of sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Site {
    pub stack: u32,
    pub area: Option<u32>,
    pub kind: u32,
}

#[derive(Clone, Default)]
pub struct Touches {
    pub pages: Histogram<256>,
    /// It was found in `/proc` after the fact, or something was moved over it unreported.
    pub is_uncertain: bool,
    /// It is a file that was gone before `/proc` could show that nothing was moved over it.
    pub is_unconfirmed: bool,
    latest: u64,
}

#[derive(Clone)]
pub struct Thread {
    pub name: String,
    pub named_at: u64,
    pub counts: Vec<u64>,
    /// The page of its stack that it was last seen on.
    stack_page: u64,
}

#[derive(Clone, Copy)]
pub struct Single {
    pub time: u64,
    pub tid: i32,
    pub site: Site,
    pub offset: u64,
}

/// What `/proc` showed between two times.
#[derive(Clone, Default)]
struct Snapshot {
    began: u64,
    ended: u64,
    mappings: Vec<(MappedRange, CString)>,
    is_reconciled: bool,
}

#[derive(Clone)]
pub struct Tally {
    pub pid: i32,
    pub program: String,
    /// The process has become another program, whose records are left out.
    pub has_ended: bool,
    pub kinds: Vec<Kind>,
    pub space: Space,
    pub stacks: Stacks,
    pub sites: FxHashMap<Site, u64>,
    pub touches: FxHashMap<u32, Touches>,
    /// Thread 0 stands for those beyond the limit.
    pub threads: FxHashMap<i32, Thread>,
    /// For each kind, over the nanoseconds since `began`.
    pub timelines: Vec<Histogram<512>>,
    /// An area that is a file, and a page of it.
    pub first_touches: Vec<(u32, u64)>,
    touched_pages: FxHashSet<(u32, u64)>,
    /// The earliest samples, one by one.
    pub singles: Vec<Single>,
    pub began: u64,
    /// The same by the calendar, as files are stamped.
    pub began_at_second: i64,
    pub lost: u64,
    snapshot: Snapshot,
    reconciled_at: u64,
    page_shift: u32,
}

impl Tally {
    pub fn new(pid: i32, kinds: Vec<Kind>) -> Self {
        Self {
            pid,
            program: String::new(),
            has_ended: false,
            timelines: vec![Histogram::default(); kinds.len()],
            kinds,
            space: Space::new(PROC.heap_start(pid).unwrap_or(0)),
            stacks: Stacks::new(),
            sites: FxHashMap::default(),
            touches: FxHashMap::default(),
            threads: FxHashMap::default(),
            first_touches: Vec::new(),
            touched_pages: FxHashSet::default(),
            singles: Vec::new(),
            began: clock::now_ns(libc::CLOCK_MONOTONIC),
            began_at_second: (clock::now_ns(libc::CLOCK_REALTIME) / 1_000_000_000) as i64,
            lost: 0,
            snapshot: Snapshot { is_reconciled: true, ..Snapshot::default() },
            reconciled_at: 0,
            page_shift: page_size().ilog2(),
        }
    }

    /// An empty one, which need not look at `/proc` again.
    pub fn with_same_look(&self) -> Self {
        let snapshot = self.snapshot.clone();
        Self { snapshot, ..Self::new(self.pid, self.kinds.clone()) }
    }

    pub fn add_mapping(&mut self, time: u64, region: MappedRange, name: &CStr) {
        if !self.has_ended {
            self.catch_up(time);
            let area = self.space.insert(time, region, name);
            // Whatever `/proc` had made of it, there is no doubt now.
            if self.touches.get(&area).is_some_and(|touches| touches.latest == 0) {
                self.touches.remove(&area);
            }
        }
    }

    pub fn end(&mut self) {
        // The last looks at `/proc` may be of the next program.
        self.has_ended = true;
        self.snapshot.is_reconciled = true;
        self.threads.entry(self.pid).and_modify(|main| main.name = self.program.clone());
    }

    /// For when no mapping is reported: takes them as `/proc` showed them. Where a file has come or
    /// gone since the last time, a sample from in between could be of either.
    pub fn adopt_last_look(&mut self) {
        let is_first = self.space.is_empty();
        let file_at = |space: &Space, address: u64| {
            space
                .find(address)
                .map(|(span, _)| span.area)
                .filter(|&area| matches!(space.area(area), Area::File { .. }))
        };
        for (region, name) in &self.snapshot.mappings {
            let before = file_at(&self.space, region.addr);
            self.space.insert(0, *region, name);
            if let Some((span, _)) = self
                .space
                .find(region.addr)
                .filter(|_| !is_first && before != file_at(&self.space, region.addr))
            {
                self.touches.entry(span.area).or_default().is_uncertain = true;
            }
        }
        self.snapshot.is_reconciled = true;
    }

    pub fn look_at_proc(&mut self) {
        let began = clock::now_ns(libc::CLOCK_MONOTONIC);
        let mappings = (!self.has_ended).then(|| {
            maps::of_process(self.pid)
                .ok()
                .map(|all| all.into_iter().map(|one| (one.range, one.name)).collect::<Vec<_>>())
        });
        // A process that has exited has none.
        if let Some(mappings) = mappings.flatten().filter(|mappings| !mappings.is_empty()) {
            self.snapshot = Snapshot {
                began,
                ended: clock::now_ns(libc::CLOCK_MONOTONIC),
                mappings,
                is_reconciled: false,
            };
        } else if self.snapshot.is_reconciled {
            self.snapshot.began = began;
            self.snapshot.ended = began;
        }
    }

    /// Once the records have reached the time of the last look at `/proc`, the two must agree.
    pub fn catch_up(&mut self, time: u64) {
        if !self.snapshot.is_reconciled && time > self.snapshot.ended {
            for area in self.space.reconcile(self.snapshot.began, &self.snapshot.mappings) {
                self.touches.entry(area).and_modify(|touches| {
                    touches.is_uncertain |= touches.latest >= self.reconciled_at
                });
            }
            let mapped = self.space.mapped_areas();
            for (area, touches) in &mut self.touches {
                touches.is_unconfirmed |= touches.latest >= self.reconciled_at.max(1)
                    && matches!(self.space.area(*area), Area::File { .. })
                    && !mapped.contains(area);
            }
            self.snapshot.is_reconciled = true;
            self.reconciled_at = self.snapshot.began;
        }
    }

    fn recheck_if_older_than(&mut self, age: u64, time: u64) {
        let Snapshot { began, ended, .. } = self.snapshot;
        self.catch_up(time);
        if time > ended + age.max((ended - began) * RECHECK_SHARE) {
            self.look_at_proc();
        }
    }

    /// The area and the offset in it.
    fn locate(&mut self, address: u64, time: u64) -> (u32, u64) {
        if let Some((span, offset)) =
            self.space.find(address).filter(|(span, _)| span.is_accessible())
        {
            return (span.area, offset);
        }
        self.space.forget_reservation(address);
        self.recheck_if_older_than(0, time);
        let mappings = &self.snapshot.mappings;
        let holder = mappings
            .get(mappings.partition_point(|(region, _)| region.addr + region.len <= address));
        if let Some((region, name)) = holder.filter(|(region, _)| region.addr <= address) {
            self.space.fill_gap(time, address, *region, name);
        }
        let (area, offset) = self
            .space
            .find(address)
            .map_or((space::UNKNOWN, 0), |(span, offset)| (span.area, offset));
        self.touches.entry(area).or_default().is_uncertain = true;
        (area, offset)
    }

    fn add_touch(&mut self, area: u32, offset: u64, time: u64) {
        let touches = self.touches.entry(area).or_default();
        let page = offset >> self.page_shift;
        touches.pages.add(page);
        touches.latest = time;
        let has_room = self.first_touches.len() < MOST_FIRST_TOUCHES;
        if has_room
            && matches!(self.space.area(area), Area::File { .. })
            && self.touched_pages.insert((area, page))
        {
            self.first_touches.push((area, page));
        }
    }

    fn add_to_thread(&mut self, tid: i32, kind: u32, sp: u64) {
        let key = if self.threads.len() < MOST_THREADS || self.threads.contains_key(&tid) {
            tid
        } else {
            0
        };
        let new = || Thread {
            name: PROC.thread_name(self.pid, key).unwrap_or_default(),
            named_at: clock::now_ns(libc::CLOCK_MONOTONIC),
            counts: vec![0; self.kinds.len()],
            stack_page: 0,
        };
        let thread = self.threads.entry(key).or_insert_with(new);
        thread.counts[kind as usize] += 1;
        if std::mem::replace(&mut thread.stack_page, sp >> self.page_shift) != thread.stack_page {
            self.space.mark_stack(sp);
        }
    }

    /// Samples must come in time order.
    pub fn add_sample(
        &mut self,
        kind: u32,
        Origin { tid, time, .. }: Origin,
        sample: &SampleRecord<'_>,
    ) {
        if self.has_ended {
            return;
        }
        self.recheck_if_older_than(RECHECK_NS, time);
        self.add_to_thread(tid, kind, sample.user.sp);
        let touched = self.kinds[kind as usize].is_fault.then(|| self.locate(sample.addr, time));
        touched.inspect(|&(area, offset)| self.add_touch(area, offset, time));
        let mut site = Site {
            stack: self.stacks.number(&self.space, sample),
            area: touched.map(|(area, _)| area),
            kind,
        };
        if self.sites.len() >= MOST_SITES && !self.sites.contains_key(&site) {
            site.area = site.area.map(|_| space::MORE);
        }
        *self.sites.entry(site).or_default() += 1;
        self.timelines[kind as usize].add(time.saturating_sub(self.began));
        if self.singles.len() < MOST_SINGLE_SAMPLES {
            self.singles.push(Single {
                time,
                tid,
                site,
                offset: touched.map_or(0, |(_, offset)| offset),
            });
        }
    }
}
