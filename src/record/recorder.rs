//! Adds the samples of one process to a profile. Each list has a limit, so memory does not grow with time.

use std::ffi::CStr;

use perf_event_open_sys::bindings::PERF_COUNT_SW_PAGE_FAULTS_MAJ;
use rustc_hash::{FxHashMap, FxHashSet};

use super::losses::LossEstimate;
use super::mappings::MappingTracker;
use super::stacks::Stacks;
use crate::analysis::data::{
    Conditions, FilePage, Location, MOST_FIRST_TOUCHES, MappedOffset, MappingKind, Process,
    ProfileData, SampledEvent, SingleSample, Thread,
};
use crate::analysis::histogram::Histogram;
use crate::analysis::reserved::MORE_THREADS;
use crate::analysis::table::{Cause, Key, Sums, Table};
use crate::event::{self, Event};
use crate::sys::os::clock;
use crate::sys::os::mapping::page_size;
use crate::sys::perf::record::{Origin, SampleRecord};
use crate::sys::proc::maps::MappedRange;
use crate::sys::proc::procfs::PROC;

const MOST_THREADS: usize = 4096;
const MOST_SINGLE_SAMPLES: usize = 10_000;

/// What an event's samples are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SampleKind {
    MajorFault,
    /// A minor fault, or one of either kind.
    Fault,
    Clock,
    Other,
}

pub struct RecordedEvent {
    pub name: String,
    pub kind: SampleKind,
}

impl RecordedEvent {
    pub fn of(event: &Event) -> Self {
        let attrs = || event.parts.iter().map(|part| &part.attr);
        let kind = if attrs().all(|attr| event::is_software(attr, PERF_COUNT_SW_PAGE_FAULTS_MAJ)) {
            SampleKind::MajorFault
        } else if attrs().all(event::is_fault) {
            SampleKind::Fault
        } else if attrs().all(event::is_clock) {
            SampleKind::Clock
        } else {
            SampleKind::Other
        };
        Self { name: event.name.clone(), kind }
    }
}

struct SeenThread {
    /// Its place in the profile.
    number: u32,
    named_at: u64,
    /// The page of its stack that it was last seen on.
    stack_page: u64,
}

pub struct Recorder {
    /// Without its mappings, locations and stacks, which `snapshot` adds.
    data: ProfileData,
    sample_kinds: Vec<SampleKind>,
    pub mappings: MappingTracker,
    stacks: Stacks,
    pub losses: LossEstimate,
    threads: FxHashMap<i32, SeenThread>,
    touched_pages: FxHashSet<FilePage>,
    /// The process has become another program, whose records are left out.
    has_ended: bool,
}

impl Recorder {
    pub fn new(process: Process, events: &[RecordedEvent], mappings: MappingTracker) -> Self {
        let sampled = |event: &RecordedEvent| SampledEvent {
            name: event.name.clone(),
            is_time: event.kind == SampleKind::Clock,
            samples: 0,
            timeline: Histogram::default(),
        };
        let data = ProfileData {
            events: events.iter().map(sampled).collect(),
            processes: vec![process],
            threads: vec![Thread { tid: 0, name: String::new(), weights: vec![0; events.len()] }],
            mappings: Vec::new(),
            locations: Vec::new(),
            stacks: Vec::new(),
            table: Table::default(),
            first_touches: Vec::new(),
            earliest: Vec::new(),
            began_ns: clock::now_ns(libc::CLOCK_MONOTONIC),
            page_bytes: page_size() as u64,
            conditions: Conditions::default(),
        };
        Self {
            data,
            sample_kinds: events.iter().map(|event| event.kind).collect(),
            mappings,
            stacks: Stacks::new(),
            losses: LossEstimate::default(),
            threads: FxHashMap::default(),
            touched_pages: FxHashSet::default(),
            has_ended: false,
        }
    }

    pub fn pid(&self) -> i32 {
        self.data.processes[0].pid
    }

    /// Makes the time axis start now.
    pub fn begin(&mut self) {
        self.data.began_ns = clock::now_ns(libc::CLOCK_MONOTONIC);
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// For an `exec`. What was last read from `/proc` may already be of the next program.
    pub fn end(&mut self) {
        self.has_ended = true;
        self.mappings.discard_listing();
        self.rename_thread(self.pid(), self.data.processes[0].name.clone());
    }

    pub fn look_at_proc(&mut self) {
        if !self.has_ended {
            self.mappings.look_at_proc();
        }
    }

    pub fn add_lost(&mut self, records: u64) {
        self.data.conditions.lost += records;
        let elapsed = clock::now_ns(libc::CLOCK_MONOTONIC).saturating_sub(self.data.began_ns);
        self.losses.add_loss(elapsed, records);
    }

    /// Says that this share of the latest lost records was of the library's own work.
    pub fn disown_losses(
        &mut self,
        lost_samples_before: &FxHashMap<u32, u64>,
        records: u64,
        share: f64,
    ) {
        self.data.conditions.lost -= (records as f64 * share).round() as u64;
        self.losses.disown_since(lost_samples_before, share);
    }

    pub fn add_mapping(&mut self, time: u64, range: MappedRange, name: &CStr) {
        if !self.has_ended {
            self.mappings.add_reported(time, range, name);
        }
    }

    pub fn threads_named_before(&self, time: u64) -> Vec<i32> {
        let stale = self.threads.iter().filter(|(_, seen)| !self.has_ended && seen.named_at < time);
        stale.map(|(&tid, _)| tid).collect()
    }

    pub fn rename_thread(&mut self, tid: i32, name: String) {
        if let Some(seen) = self.threads.get(&tid) {
            self.data.threads[seen.number as usize].name = name;
        }
    }

    /// Returns its place in the profile.
    fn see_thread(&mut self, tid: i32, stack_pointer: u64) -> u32 {
        if !self.threads.contains_key(&tid) && self.threads.len() < MOST_THREADS {
            let number = self.data.threads.len() as u32;
            let name = PROC.thread_name(self.pid(), tid).unwrap_or_default();
            self.data.threads.push(Thread { tid, name, weights: vec![0; self.data.events.len()] });
            let named_at = clock::now_ns(libc::CLOCK_MONOTONIC);
            self.threads.insert(tid, SeenThread { number, named_at, stack_page: 0 });
        }
        let stack_page = stack_pointer >> self.data.page_bytes.ilog2();
        let mut seen = self.threads.get_mut(&tid);
        if seen
            .as_mut()
            .is_none_or(|seen| std::mem::replace(&mut seen.stack_page, stack_page) != stack_page)
        {
            self.mappings.space.mark_stack(stack_pointer);
        }
        seen.map_or(MORE_THREADS, |seen| seen.number)
    }

    fn add_fault(&mut self, address: u64, time: u64, weight: u64) -> MappedOffset {
        let touched = self.mappings.add_fault(address, time, weight, self.data.page_bytes);
        let page = FilePage {
            mapping: touched.mapping,
            page: touched.offset >> self.data.page_bytes.ilog2(),
        };
        if self.data.first_touches.len() < MOST_FIRST_TOUCHES
            && self.mappings.space.kind(touched.mapping).is_file()
            && self.touched_pages.insert(page)
        {
            self.data.first_touches.push(page);
        }
        touched
    }

    fn cause_of_major_fault(&self, mapping: u32) -> Cause {
        match self.mappings.space.kind(mapping) {
            MappingKind::File { .. } => Cause::Disk,
            MappingKind::Unknown | MappingKind::More | MappingKind::Named(_) => Cause::Unknown,
            _ => Cause::Swap,
        }
    }

    /// Samples must come in time order.
    pub fn add_sample(
        &mut self,
        event: u32,
        Origin { tid, time, .. }: Origin,
        sample: &SampleRecord<'_>,
    ) {
        if self.has_ended {
            return;
        }
        self.mappings.recheck_if_due(time);
        let thread = self.see_thread(tid, sample.user.sp);
        let kind = self.sample_kinds[event as usize];
        let weight = sample.period.max(1);
        let is_fault = matches!(kind, SampleKind::Fault | SampleKind::MajorFault);
        let touched = is_fault.then(|| self.add_fault(sample.addr, time, weight));
        let mapping = touched.map(|touched| touched.mapping);
        let cause = match mapping {
            Some(mapping) if kind == SampleKind::MajorFault => self.cause_of_major_fault(mapping),
            _ => Cause::Unknown,
        };
        let stack = self.stacks.number(&self.mappings.space, sample, is_fault);

        let data = &mut self.data;
        let elapsed = time.saturating_sub(data.began_ns);
        let key = Key { event, process: 0, thread, stack, mapping, cause };
        data.add(key, elapsed, Sums { samples: 1, weight });
        self.losses.add_sample(key, elapsed);
        if data.earliest.len() < MOST_SINGLE_SAMPLES {
            data.earliest.push(SingleSample { time_ns: time, tid, event, stack, touched });
        }
    }

    /// Everything so far. Its locations have no lines until `Symbols` names them.
    pub fn snapshot(&mut self) -> ProfileData {
        self.losses.advance_to(u64::MAX);
        let unnamed = |&code: &MappedOffset| Location { code, lines: Default::default() };
        let mut data = ProfileData {
            mappings: self.mappings.snapshot(),
            locations: self.stacks.locations.values.iter().map(unnamed).collect(),
            stacks: self.stacks.stacks.values.clone(),
            conditions: Conditions {
                stacks_were_cut: self.stacks.were_cut,
                ..self.data.conditions
            },
            ..self.data.clone()
        };
        self.losses.add_to(&mut data);
        data
    }
}
