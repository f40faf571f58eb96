//! Adds records to a profile. Each list has a limit, so memory does not grow with time.

use std::cell::OnceCell;
use std::ffi::CStr;
use std::sync::Arc;

use perf_event_open_sys::bindings::PERF_COUNT_SW_PAGE_FAULTS_MAJ;
use rustc_hash::{FxHashMap, FxHashSet};

use super::causes::{Fault, MajorFaults};
use super::losses::LossEstimate;
use super::mapping_list::MappingList;
use super::mappings::MappingTracker;
use super::pairing::{Gaps, Races};
use super::processes::{Processes, Stage};
use super::small_processes::merge_small_processes;
use super::stacks::Stacks;
use super::threads::Threads;
use super::timing::FaultEntry;
use crate::analysis::cause::{Cause, Cost};
use crate::analysis::data::{
    FAULT_TIME, LATENCY, Location, MOST_FIRST_TOUCHES, MappedOffset, MappedPage, Process,
    ProfileData, SampledEvent, SingleSample,
};
use crate::analysis::reserved::{KERNEL, KERNEL_CODE};
use crate::analysis::table::{Key, Sums};
use crate::event::{self, Event};
use crate::session::{Program, is_instruction_based};
use crate::sys::os::clock;
use crate::sys::os::mapping::page_size;
use crate::sys::perf::record::{Origin, SampleRecord, TaskRecord};
use crate::sys::proc::maps::MappedRange;
use crate::sys::proc::procfs::PROC;
use crate::unwind::HeldFiles;

const MOST_SLOWEST: usize = 10;
const MOST_SINGLE_SAMPLES: usize = 10_000;

/// What an event's samples are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SampleKind {
    MajorFault,
    /// A minor fault, or one of either kind.
    Fault,
    Clock,
    /// A load from memory, with its address and its latency.
    Load,
    Other,
}

pub struct RecordedEvent {
    pub name: String,
    pub kind: SampleKind,
}

/// Intel's `mem-loads` and AMD's `ibs_op`.
fn samples_loads(event: &Event) -> bool {
    event.alias.as_deref() == Some("mem-loads") || event.parts.iter().any(is_instruction_based)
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
        } else if samples_loads(event) {
            return Self { name: format!("{}{LATENCY}", event.name), kind: SampleKind::Load };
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
    pub gaps: Gaps,
    races: Races,
    touched_pages: FxHashSet<MappedPage>,
    /// By event, how long its latest faults took.
    usual_ns: Vec<u64>,
    major_faults: OnceCell<MajorFaults>,
    stopped_ns: Option<u64>,
    /// Otherwise an `exec` ends the profile.
    pub follows_execs: bool,
}

impl Recorder {
    /// With `times_faults`, their entries are added too.
    pub fn new(events: &[RecordedEvent], times_faults: bool, files: Arc<HeldFiles>) -> Self {
        let sampled = |event: &RecordedEvent| {
            SampledEvent::new(event.name.clone(), event.kind == SampleKind::Clock)
        };
        let fault_time = times_faults.then(|| SampledEvent::new(FAULT_TIME.into(), true));
        let all_events = events.iter().map(sampled).chain(fault_time).collect();
        let began_ns = clock::now_ns(libc::CLOCK_MONOTONIC);
        Self {
            data: ProfileData::new(all_events, began_ns, page_size() as u64),
            sample_kinds: events.iter().map(|event| event.kind).collect(),
            list: MappingList::new(files),
            processes: Processes::default(),
            threads: Threads::default(),
            stacks: Stacks::new(),
            losses: LossEstimate::default(),
            gaps: Gaps::default(),
            races: Races::default(),
            touched_pages: FxHashSet::default(),
            usual_ns: vec![0; events.len()],
            major_faults: OnceCell::new(),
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
        if task.pid != task.parent_pid {
            self.processes.note_fork(task);
        }
        if task.pid == task.parent_pid || self.follows_execs {
            self.threads.fork(task);
            self.processes.fork(&mut self.data, task, time);
        }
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

    fn note_first_touch(&mut self, page: MappedPage) {
        if self.data.first_touches.len() < MOST_FIRST_TOUCHES
            && self.list.kind(page.mapping).is_file()
            && self.touched_pages.insert(page)
        {
            self.data.first_touches.push(page);
        }
    }

    pub fn add_fault_entry(&mut self, Origin { pid, tid, .. }: Origin, entry: FaultEntry) {
        self.data.conditions.lacks_page_sizes |= entry.page_bytes.is_none();
        let page = entry.addr >> self.data.page_bytes.ilog2();
        let thread = self.threads.find(tid);
        thread.entry = Some(entry);
        thread.came_second = self.races.begin(pid, tid, page, entry.time);
    }

    /// Returns the time to charge it with, which for one that was not timed is the usual time of its kind.
    fn add_duration(&mut self, sample: SingleSample) -> u64 {
        let ProfileData { durations, slowest, .. } = &mut self.data;
        let usual_ns = &mut self.usual_ns[sample.event as usize];
        let Some(duration_ns) = sample.duration_ns else { return *usual_ns };
        // It moves towards the median, and no slow fault can pull it far.
        *usual_ns = match *usual_ns {
            0 => duration_ns,
            usual => duration_ns.clamp(usual - usual / 16, usual + usual.div_ceil(16)),
        };
        durations.entry(sample.cause.general()).or_default().add(duration_ns);
        let place = slowest.partition_point(|slower| slower.duration_ns >= sample.duration_ns);
        if place < MOST_SLOWEST {
            slowest.truncate(MOST_SLOWEST - 1);
            slowest.insert(place, sample);
        }
        duration_ns
    }

    /// `known` is from a recorder that has seen more of what came before.
    pub fn add_sample(
        &mut self,
        event: u32,
        origin: Origin,
        sample: &SampleRecord<'_>,
        known: Option<Cost>,
    ) -> Cost {
        let Origin { pid, tid, time, .. } = origin;
        let Some(&kind) = self.sample_kinds.get(event as usize) else {
            self.add_fault_entry(
                origin,
                FaultEntry { time, addr: sample.addr, page_bytes: sample.page_bytes },
            );
            return Cost::default();
        };
        // AMD samples operations of every kind, and times only the loads that miss.
        if self.has_ended() || (kind == SampleKind::Load && sample.latencies.memory == 0) {
            return Cost::default();
        }
        let Self { data, list, .. } = self;
        if data.table.is_full() {
            merge_small_processes(data, &mut self.processes, list);
        }
        let Some(process) = self.processes.find(data, list, pid, time) else {
            return Cost::default();
        };
        let mappings = &mut process.mappings;
        mappings.recheck_if_due(list, time);
        if !sample.in_kernel {
            process.stage = Stage::Running;
        }
        let is_in_exec =
            process.stage != Stage::Running && mappings.space.find(sample.user.ip).is_none();

        let thread = self.threads.find(tid);
        let page_shift = data.page_bytes.ilog2();
        let stack_page = sample.user.sp >> page_shift;
        if !is_in_exec && std::mem::replace(&mut thread.stack_page, stack_page) != stack_page {
            mappings.space.mark_stack(list, sample.user.sp);
        }

        let is_fault = matches!(kind, SampleKind::Fault | SampleKind::MajorFault);
        let mut sums = Sums::of(1, sample.period.max(1));
        let mut cost = Cost::default();
        let mut touched = None;
        if is_fault {
            let (place, span) = mappings.add_fault(list, sample.addr, time);
            let entry = thread.entry.take();
            let entry = entry.filter(|entry| !self.gaps.is_any_between(entry.time, time));
            cost.duration_ns =
                entry.and_then(|entry| entry.duration_until(time, sample.addr, data.page_bytes));
            let entry = cost.duration_ns.and(entry);
            let in_pages = |bytes: u64| bytes >> page_shift;
            let is_major = kind == SampleKind::MajorFault;
            let fault = Fault {
                tid,
                page: in_pages(sample.addr),
                stack_page,
                in_kernel: sample.in_kernel,
                major: is_major
                    .then(|| *self.major_faults.get_or_init(MajorFaults::of_this_machine)),
                pages_before: entry.and_then(|entry| entry.page_bytes).map(in_pages),
                pages_after: sample.page_bytes.map(in_pages),
                kind: list.kind(place.mapping),
                span,
            };
            self.races.end(tid, fault.page, time);
            // The other thread's fault says what became of the page.
            if !std::mem::take(&mut thread.came_second) || is_major {
                cost.cause = fault.cause(&mut process.anonymous_pages);
            }
            sums.in_order = thread.add_fault(fault.page).into();
            touched = Some(place);
        } else if kind == SampleKind::Load {
            sums.weight = sums.weight.saturating_mul(sample.latencies.memory.into());
            // The kernel has the upper half of the addresses.
            touched = Some(match sample.addr.cast_signed() < 0 {
                true => MappedOffset { mapping: KERNEL_CODE, offset: 0 },
                false => mappings.add_fault(list, sample.addr, time).0,
            });
        }
        let stack = match is_in_exec {
            true => KERNEL,
            false => self.stacks.number(&mappings.space, list, sample, is_fault),
        };

        let process = process.number;
        let thread = thread.number(data, origin, process);
        let Cost { cause, duration_ns } = known.unwrap_or(cost);
        let key = Key {
            event,
            process,
            thread,
            stack,
            mapping: touched.map(|touched| touched.mapping),
            cause,
        };
        self.add_to_data(
            key,
            sums,
            SingleSample { time_ns: time, process, tid, event, stack, touched, cause, duration_ns },
        );
        cost
    }

    fn add_to_data(&mut self, key: Key, mut sums: Sums, sample: SingleSample) {
        let elapsed = sample.time_ns.saturating_sub(self.data.began_ns);
        if let Some(MappedOffset { mapping, offset }) = sample.touched {
            let page = MappedPage { mapping, page: offset >> self.data.page_bytes.ilog2() };
            if self.sample_kinds[key.event as usize] != SampleKind::Load {
                self.note_first_touch(page);
                sums.fault_ns = self.add_duration(sample);
            }
            self.list.add_page(key, page, elapsed, sums);
        }
        self.data.add(key, elapsed, sums);
        self.losses.add_sample(key, elapsed, sums.fault_ns);
        if self.data.earliest.len() < MOST_SINGLE_SAMPLES {
            self.data.earliest.push(sample);
        }
    }

    /// The number that a snapshot has for the stack of a sample that is not added.
    pub fn number_stack(&mut self, pid: i32, sample: &SampleRecord<'_>) -> Option<u32> {
        Some(self.stacks.number(
            &self.processes.live.get(&pid)?.mappings.space,
            &self.list,
            sample,
            false,
        ))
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
        let writes_to_present_pages = [Cause::CopyOnWrite, Cause::SharedWrite]
            .iter()
            .any(|cause| data.durations.contains_key(cause));
        data.conditions.has_numa_balancing = writes_to_present_pages
            && PROC.kernel_setting("numa_balancing").is_some_and(|mode| mode != 0);
        data.kernel =
            PROC.kernel_release().map(|release| format!("Linux {release}")).unwrap_or_default();
        data.conditions.stacks_were_cut = self.stacks.were_cut;
        self.losses.add_to(&mut data);
        data
    }
}

#[cfg(test)]
#[path = "load_tests.rs"]
mod tests;
