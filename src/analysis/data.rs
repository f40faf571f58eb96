//! What a profile holds. Its parts refer to each other by their places in these lists.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::ops::Range;
use std::sync::Arc;

use super::cause::Cause;
use super::durations::Durations;
use super::histogram::Histogram;
use super::pages::Pages;
use super::realtime::RealtimeTotals;
use super::reserved::{self, FIRST_PROCESS, MORE_MAPPINGS};
use super::table::{Key, Sums, Table};

pub const FAULT_TIME: &str = "fault-time";
/// Ends the name of an event whose weights are the cycles that its loads took.
pub const LATENCY: &str = " latency";
pub const MOST_FIRST_TOUCHES: usize = 1 << 15;

#[derive(Clone)]
pub struct ProfileData {
    /// If faults were timed, the last is not an event but `FAULT_TIME`, which has no rows of its own.
    pub events: Vec<SampledEvent>,
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub mappings: Vec<Mapping>,
    pub locations: Vec<Location>,
    /// Each is a list of locations, innermost first.
    pub stacks: Vec<Vec<u32>>,
    pub table: Table,
    /// The pages of files, in the order of their first faults.
    pub first_touches: Vec<MappedPage>,
    /// The earliest samples, one by one.
    pub earliest: Vec<SingleSample>,
    /// The slowest faults, the slowest first.
    pub slowest: Vec<SingleSample>,
    /// Of the faults that were timed, by their general cause.
    pub durations: BTreeMap<Cause, Durations>,
    /// CLOCK_MONOTONIC.
    pub began_ns: u64,
    pub duration_ns: u64,
    pub page_bytes: u64,
    /// Such as "Linux 6.1.0". Empty if it is not known.
    pub kernel: String,
    pub conditions: Conditions,
    /// Caveats that do not follow from the rest.
    pub notes: Vec<String>,
}

#[derive(Clone)]
pub struct SampledEvent {
    pub name: String,
    /// It is a clock, so its weights are nanoseconds. Otherwise they are events.
    pub is_time: bool,
    pub samples: u64,
    /// Its weight over the nanoseconds since the start. This stays as fine when the table's buckets widen.
    pub timeline: Histogram,
}

/// One program in one process. An `exec` starts another, with the same pid.
#[derive(Clone, Default)]
pub struct Process {
    /// Zero if it stands for several: `MORE_PROCESSES`, and beyond the limit all that have one name.
    pub pid: i32,
    pub name: String,
    /// Empty if it could not be had.
    pub command_line: String,
    /// For each event. This stays exact when the table merges the rows of several processes.
    pub weights: Vec<u64>,
    /// The kernel does not let it be measured, as for a set-uid program.
    pub is_unseen: bool,
    /// It had not ended when the profile was taken.
    pub is_running: bool,
}

#[derive(Clone, Default)]
pub struct Thread {
    /// Zero for `MORE_THREADS`.
    pub tid: i32,
    pub process: u32,
    pub name: String,
    /// For each event. This stays exact when the table merges the rows of several threads.
    pub weights: Vec<u64>,
}

/// What a report calls one mapping. The kernel may have split it, or merged it with others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MappingKind {
    File {
        path: CString,
        inode: u64,
        /// Above 0 for code from a file that has been overwritten and loaded again.
        version: u32,
    },
    Heap,
    MainStack,
    Anonymous {
        start: u64,
        len: u64,
    },
    ThreadStack {
        start: u64,
        len: u64,
    },
    /// Such as "[vdso]".
    Named(CString),
    Unknown,
    /// The anonymous mappings beyond the limit.
    MoreAnonymous,
    /// Any others beyond the limit.
    More,
    /// Its offsets are addresses.
    Kernel,
}

impl MappingKind {
    pub const FIRST: [Self; 4] = [Self::Unknown, Self::MoreAnonymous, Self::More, Self::Kernel];

    pub fn is_file(&self) -> bool {
        matches!(self, Self::File { .. })
    }
}

#[derive(Clone)]
pub struct Mapping {
    pub kind: MappingKind,
    /// `None` for what processes share, such as a file.
    pub process: Option<u32>,
    pub touches: Touches,
    /// For a file with code in the profile, in hexadecimal.
    pub build_id: Option<String>,
    pub code: Option<LoadedCode>,
}

impl Mapping {
    pub fn new(kind: MappingKind, process: Option<u32>) -> Self {
        Self { kind, process, touches: Touches::default(), build_id: None, code: None }
    }
}

/// Where the executable part of a file was first loaded.
#[derive(Clone)]
pub struct LoadedCode {
    /// An offset in the file plus this is its address.
    pub origin: u64,
    pub offsets: Range<u64>,
}

/// The faults in one mapping.
#[derive(Clone, Default)]
pub struct Touches {
    pub pages: Pages,
    /// The most of it that was ever mapped, from its start.
    pub bytes: u64,
    /// It was found in `/proc` after the fact, or something was moved over it unreported.
    pub is_uncertain: bool,
    /// It is a file that was gone before `/proc` could show that nothing was moved over it.
    pub is_unconfirmed: bool,
}

/// A place in a mapping. For a file, it stays meaningful after the file is unmapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MappedOffset {
    pub mapping: u32,
    pub offset: u64,
}

impl MappedOffset {
    /// A reserved location has a place where no code is.
    pub fn of_reserved(location: u32) -> Self {
        Self { mapping: MORE_MAPPINGS, offset: u64::MAX - u64::from(location) }
    }

    pub fn reserved_location(self) -> Option<u32> {
        reserved::LOCATIONS.into_iter().find(|&location| Self::of_reserved(location) == self)
    }
}

/// One instruction.
#[derive(Clone)]
pub struct Location {
    pub code: MappedOffset,
    /// At least one. The functions that were inlined there come first.
    pub lines: Arc<[Line]>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    /// Many lines share it, and in C++ it can have thousands of letters.
    pub function: Arc<str>,
    /// Empty and 0 without debug information.
    pub file: Arc<str>,
    pub number: u32,
}

impl Line {
    /// The lines of a location of which only this is known.
    pub fn only(function: &str) -> Arc<[Self]> {
        [Self { function: function.into(), file: Arc::default(), number: 0 }].into()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct MappedPage {
    pub mapping: u32,
    pub page: u64,
}

#[derive(Clone, Copy)]
pub struct SingleSample {
    /// CLOCK_MONOTONIC.
    pub time_ns: u64,
    pub process: u32,
    pub tid: i32,
    pub event: u32,
    pub stack: u32,
    pub touched: Option<MappedOffset>,
    pub cause: Cause,
    /// For a fault that was timed.
    pub duration_ns: Option<u64>,
}

/// What may have kept the profile from being complete.
#[derive(Clone, Copy, Default)]
pub struct Conditions {
    /// Records that did not fit in a ring.
    pub lost: u64,
    /// Records that could not be told apart, or read.
    pub skipped: u64,
    /// How often the kernel paused an event for sampling too fast.
    pub throttles: u64,
    /// Kernel mode was not permitted.
    pub user_only: bool,
    /// One kind of core lacks an event.
    pub some_cpus: bool,
    /// The program closed some of the descriptors.
    pub lost_descriptors: bool,
    /// There were too many different stacks.
    pub stacks_were_cut: bool,
    /// The process became another program, which was not followed.
    pub ends_at_exec: bool,
    /// The kernel does not say which page was mapped, so only disk and swap can be told.
    pub lacks_page_sizes: bool,
    /// The kernel makes pages fault to see who uses them.
    pub has_numa_balancing: bool,
    /// A later version is meant to replace it.
    pub is_interim: bool,
}

/// What a guard knows beside the faults that have a place.
#[derive(Clone, Default)]
pub struct GuardTotals {
    /// With those that have no record.
    pub faults: u64,
    /// A block that is still open has filled the ring, so there may be more.
    pub is_at_least: bool,
    /// The faults that the kernel took to fill each mapping, or memory whose place is not known.
    pub filled: BTreeMap<Option<u32>, u64>,
    pub blocks_on_other_threads: u64,
    /// The guard can sample, and so records where faults happen.
    pub has_locations: bool,
    /// Otherwise only the program's own line is of interest, and the stacks are short.
    pub has_callchains: bool,
    pub realtime: Option<RealtimeTotals>,
}

impl SampledEvent {
    pub fn new(name: String, is_time: bool) -> Self {
        Self { name, is_time, samples: 0, timeline: Histogram::default() }
    }

    pub fn is_latency(&self) -> bool {
        self.name.ends_with(LATENCY)
    }

    pub fn weight(&self) -> u64 {
        self.timeline.cells.iter().sum()
    }

    /// A weight in the unit that people read: milliseconds, or events.
    pub fn amount(&self, weight: u64) -> f64 {
        if self.is_time { weight as f64 / 1e6 } else { weight as f64 }
    }
}

impl ProfileData {
    /// It has only the reserved process and thread. Its mappings, locations and stacks are yet to be added.
    pub fn new(events: Vec<SampledEvent>, began_ns: u64, page_bytes: u64) -> Self {
        let weights = vec![0; events.len()];
        Self {
            events,
            processes: vec![Process { weights: weights.clone(), ..Process::default() }],
            threads: vec![Thread { weights, ..Thread::default() }],
            mappings: Vec::new(),
            locations: Vec::new(),
            stacks: Vec::new(),
            table: Table::default(),
            first_touches: Vec::new(),
            earliest: Vec::new(),
            slowest: Vec::new(),
            durations: BTreeMap::new(),
            began_ns,
            duration_ns: 0,
            page_bytes,
            kernel: String::new(),
            conditions: Conditions::default(),
            notes: Vec::new(),
        }
    }

    pub fn first_process(&self) -> Option<&Process> {
        self.processes.get(FIRST_PROCESS as usize)
    }

    pub fn has_several_processes(&self) -> bool {
        self.processes.len() > FIRST_PROCESS as usize + 1
    }

    /// `elapsed` is in nanoseconds since the start.
    pub fn add(&mut self, key: Key, elapsed: u64, sums: Sums) {
        self.table.add(key, elapsed, sums);
        self.add_to_totals(key, elapsed, sums);
    }

    /// For a row that is in the table already.
    pub fn add_to_totals(&mut self, key: Key, elapsed: u64, sums: Sums) {
        self.events[key.event as usize].samples += sums.samples;
        for (column, weight) in self.weights_of(key.event, sums) {
            self.events[column].timeline.add(elapsed, weight);
            self.processes[key.process as usize].weights[column] += weight;
            self.threads[key.thread as usize].weights[column] += weight;
        }
    }

    /// The place of `FAULT_TIME` among the events.
    #[inline]
    pub fn fault_time(&self) -> Option<usize> {
        let is_it = |last: &SampledEvent| last.is_time && last.name == FAULT_TIME;
        self.events.last().is_some_and(is_it).then(|| self.events.len() - 1)
    }

    /// The events that have samples.
    pub fn sampled_events(&self) -> &[SampledEvent] {
        &self.events[..self.fault_time().unwrap_or(self.events.len())]
    }

    /// What a row of that event adds, by places among the events.
    #[inline]
    pub fn weights_of(&self, event: u32, sums: Sums) -> impl Iterator<Item = (usize, u64)> + use<> {
        let time = self.fault_time().filter(|_| sums.fault_ns > 0);
        [(event as usize, sums.weight)]
            .into_iter()
            .chain(time.map(|column| (column, sums.fault_ns)))
    }

    pub fn mapping_kind(&self, mapping: u32) -> &MappingKind {
        &self.mappings[mapping as usize].kind
    }

    /// Innermost first.
    pub fn lines(&self, stack: u32) -> impl DoubleEndedIterator<Item = &Line> {
        let locations = self.stacks[stack as usize].iter();
        locations.flat_map(|&location| &*self.locations[location as usize].lines)
    }
}
