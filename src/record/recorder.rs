//! Adds records to a profile. Each list has a limit, so memory does not grow with time.

use std::ffi::CStr;
use std::sync::Arc;

use perf_event_open_sys::bindings::PERF_COUNT_SW_PAGE_FAULTS_MAJ;
use rustc_hash::{FxHashMap, FxHashSet};

use super::losses::LossEstimate;
use super::mapping_list::MappingList;
use super::mappings::MappingTracker;
use super::processes::{Processes, Stage};
use super::small_processes::merge_small_processes;
use super::stacks::Stacks;
use super::threads::Threads;
use crate::analysis::data::{
    FilePage, Location, MOST_FIRST_TOUCHES, MappedOffset, MappingKind, Process, ProfileData,
    SampledEvent, SingleSample,
};
use crate::analysis::reserved::KERNEL;
use crate::analysis::table::{Cause, Key, Sums};
use crate::event::{self, Event};
use crate::session::Program;
use crate::sys::os::clock;
use crate::sys::os::mapping::page_size;
use crate::sys::perf::record::{Origin, SampleRecord, TaskRecord};
use crate::sys::proc::maps::MappedRange;
use crate::sys::proc::procfs::PROC;
use crate::unwind::HeldFiles;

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

/// How far a recording has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// Of all events.
    pub samples: u64,
    /// Records that did not fit in a ring.
    pub lost: u64,
    /// Each fork and each `exec` adds one.
    pub processes: usize,
}

fn cause_of_major_fault(kind: &MappingKind) -> Cause {
    match kind {
        MappingKind::File { .. } => Cause::Disk,
        MappingKind::Unknown | MappingKind::More | MappingKind::Named(_) => Cause::Unknown,
        _ => Cause::Swap,
    }
}

/// Records must come in time order.
pub struct Recorder {
    /// Without its mappings, locations and stacks, which `snapshot` adds.
    data: ProfileData,
    sample_kinds: Vec<SampleKind>,
    pub list: MappingList,
    pub processes: Processes,
    threads: Threads,
    stacks: Stacks,
    pub losses: LossEstimate,
    touched_pages: FxHashSet<FilePage>,
    stopped_ns: Option<u64>,
    /// Otherwise an `exec` ends the profile.
    pub follows_execs: bool,
}

impl Recorder {
    pub fn new(events: &[RecordedEvent], files: Arc<HeldFiles>) -> Self {
        let sampled = |event: &RecordedEvent| {
            SampledEvent::new(event.name.clone(), event.kind == SampleKind::Clock)
        };
        let began_ns = clock::now_ns(libc::CLOCK_MONOTONIC);
        Self {
            data: ProfileData::new(
                events.iter().map(sampled).collect(),
                began_ns,
                page_size() as u64,
            ),
            sample_kinds: events.iter().map(|event| event.kind).collect(),
            list: MappingList::new(files),
            processes: Processes::default(),
            threads: Threads::default(),
            stacks: Stacks::new(),
            losses: LossEstimate::default(),
            touched_pages: FxHashSet::default(),
            stopped_ns: None,
            follows_execs: false,
        }
    }

    /// For a process whose mappings are not all reported. It must be the first.
    pub fn add_process(&mut self, pid: i32, mappings: MappingTracker) {
        let number = self.processes.number(&mut self.data, Process { pid, ..Process::default() });
        self.processes.insert(pid, number, mappings, Stage::Running);
    }

    /// For a process on which no event may be opened.
    pub fn add_unseen(&mut self, pid: i32) {
        let name = PROC.thread_name(pid, pid).unwrap_or_default();
        let process = Process { pid, name, is_unseen: true, ..Process::default() };
        self.processes.number(&mut self.data, process);
    }

    /// Makes the time axis start now.
    pub fn begin(&mut self) {
        self.data.began_ns = clock::now_ns(libc::CLOCK_MONOTONIC);
    }

    /// For after the last record.
    pub fn stop(&mut self) {
        self.stopped_ns = Some(clock::now_ns(libc::CLOCK_MONOTONIC));
        self.look_at_proc();
        self.settle_mappings();
        self.note_running();
    }

    fn note_running(&mut self) {
        self.data.processes.iter_mut().for_each(|process| process.is_running = false);
        for process in self.processes.running().filter(|_| self.follows_execs) {
            self.data.processes[process.number as usize].is_running = true;
        }
    }

    /// Whether the process has become another program, whose records are left out.
    fn has_ended(&self) -> bool {
        self.data.conditions.ends_at_exec
    }

    /// Whether any process that it knows of can make further records.
    pub fn is_running(&mut self, except: Option<i32>) -> bool {
        !self.has_ended()
            && self.processes.running().any(|process| Some(process.mappings.pid) != except)
    }

    pub fn progress(&self) -> Progress {
        Progress {
            samples: self.data.events.iter().map(|event| event.samples).sum(),
            lost: self.data.conditions.lost,
            processes: self.processes.started,
        }
    }

    pub fn look_at_proc(&mut self) {
        if !self.has_ended() {
            self.processes.running().for_each(|process| process.mappings.look_at_proc());
        }
    }

    /// Says that all records up to the last look at `/proc` have been added.
    pub fn settle_mappings(&mut self) {
        for process in self.processes.live.values_mut() {
            process.mappings.advance_to(&mut self.list, u64::MAX);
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

    pub fn add_mapping(
        &mut self,
        Origin { pid, time, .. }: Origin,
        range: MappedRange,
        name: &CStr,
    ) {
        if !self.has_ended()
            && let Some(process) = self.processes.find(&mut self.data, &mut self.list, pid, time)
        {
            if process.stage == Stage::Running {
                process.mappings.space.look_for_heap(range, name);
            }
            process.mappings.add_reported(&mut self.list, time, range, name);
            if process.stage == Stage::Begun {
                process.stage = Stage::Loading;
            }
        }
    }

    pub fn add_fork(&mut self, time: u64, task: TaskRecord) {
        self.threads.fork(task);
        self.processes.fork(&mut self.data, task, time);
    }

    pub fn add_exit(&mut self, task: TaskRecord) {
        self.threads.exit(task.tid);
        self.processes.exit(&mut self.data, task);
    }

    pub fn add_exec(&mut self, Origin { pid, time, .. }: Origin, name: &CStr, program: Program) {
        let name = name.to_string_lossy().into_owned();
        self.threads.start(pid, Some(name.clone()));
        if self.follows_execs {
            self.processes.exec(&mut self.data, pid, name, program, time);
        } else if let Some(process) = self.processes.live.get_mut(&pid) {
            self.data.conditions.ends_at_exec = true;
            process.mappings.discard_listing();
        }
    }

    pub fn rename_thread(&mut self, tid: i32, name: &CStr) {
        self.threads.rename(&mut self.data, tid, name.to_string_lossy().into_owned());
    }

    fn note_first_touch(&mut self, touched: MappedOffset) {
        let page = FilePage {
            mapping: touched.mapping,
            page: touched.offset >> self.data.page_bytes.ilog2(),
        };
        if self.data.first_touches.len() < MOST_FIRST_TOUCHES
            && self.list.kind(touched.mapping).is_file()
            && self.touched_pages.insert(page)
        {
            self.data.first_touches.push(page);
        }
    }

    pub fn add_sample(&mut self, event: u32, origin: Origin, sample: &SampleRecord<'_>) {
        if self.has_ended() {
            return;
        }
        let Origin { pid, tid, time, .. } = origin;
        let Self { data, list, .. } = self;
        if data.table.is_full() {
            merge_small_processes(data, &mut self.processes, list);
        }
        let Some(process) = self.processes.find(data, list, pid, time) else { return };
        let mappings = &mut process.mappings;
        mappings.recheck_if_due(list, time);
        if !sample.in_kernel {
            process.stage = Stage::Running;
        }
        let is_in_exec =
            process.stage != Stage::Running && mappings.space.find(sample.user.ip).is_none();

        let thread = self.threads.find(tid);
        let stack_page = sample.user.sp >> data.page_bytes.ilog2();
        if !is_in_exec && std::mem::replace(&mut thread.stack_page, stack_page) != stack_page {
            mappings.space.mark_stack(list, sample.user.sp);
        }
        let thread = thread.number(data, origin, process.number);

        let kind = self.sample_kinds[event as usize];
        let weight = sample.period.max(1);
        let is_fault = matches!(kind, SampleKind::Fault | SampleKind::MajorFault);
        let touched =
            is_fault.then(|| mappings.add_fault(list, sample.addr, time, weight, data.page_bytes));
        let mapping = touched.map(|touched| touched.mapping);
        let cause = match mapping {
            Some(mapping) if kind == SampleKind::MajorFault => {
                cause_of_major_fault(list.kind(mapping))
            }
            _ => Cause::Unknown,
        };
        let stack = match is_in_exec {
            true => KERNEL,
            false => self.stacks.number(&mappings.space, list, sample, is_fault),
        };

        let process = process.number;
        let elapsed = time.saturating_sub(data.began_ns);
        let key = Key { event, process, thread, stack, mapping, cause };
        data.add(key, elapsed, Sums { samples: 1, weight });
        self.losses.add_sample(key, elapsed);
        if data.earliest.len() < MOST_SINGLE_SAMPLES {
            data.earliest.push(SingleSample { time_ns: time, process, tid, event, stack, touched });
        }
        if let Some(touched) = touched {
            self.note_first_touch(touched);
        }
    }

    /// Everything so far. Its locations have no lines until `Symbols` names them.
    pub fn snapshot(&mut self) -> ProfileData {
        self.losses.advance_to(u64::MAX);
        if self.follows_execs && self.stopped_ns.is_none() {
            self.note_running();
        }
        let unnamed = |&code: &MappedOffset| Location { code, lines: Default::default() };
        let mut data = ProfileData {
            mappings: self.list.mappings.clone(),
            locations: self.stacks.locations.values.iter().map(unnamed).collect(),
            stacks: self.stacks.stacks.values.clone(),
            ..self.data.clone()
        };
        let ended_ns = self.stopped_ns.unwrap_or_else(|| clock::now_ns(libc::CLOCK_MONOTONIC));
        data.duration_ns = ended_ns.saturating_sub(data.began_ns);
        data.conditions.stacks_were_cut = self.stacks.were_cut;
        self.losses.add_to(&mut data);
        data
    }
}
