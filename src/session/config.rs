//! What a session is asked to do, and what it gives back.

use std::ffi::CStr;
use std::sync::Arc;
use std::time::Duration;

use super::details::Details;
use super::programs::Program;
use crate::attach::{BudgetRules, Reach};
use crate::event::Event;
use crate::sys::perf::record::{Layout, Origin, SampleRecord, TaskRecord};
use crate::sys::proc::cpus::CpuSet;
use crate::sys::proc::maps::MappedRange;
use crate::unwind::HeldFiles;

/// How often an event is sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rate {
    /// Every fault, switch or migration, and 1000 Hz for the rest.
    #[default]
    Default,
    /// Once in this many events.
    Period(u64),
    /// This many times a second.
    Frequency(u32),
}

#[derive(Clone)]
pub struct Spec {
    pub events: Vec<Event>,
    /// `None` is every thread, present and future; -1 is whatever runs on the CPUs.
    pub thread: Option<i32>,
    pub rate: Rate,
}

#[derive(Clone)]
pub struct Config {
    pub specs: Vec<Spec>,
    pub pid: i32,
    /// `None` is every CPU, also those that are offline for now.
    pub cpus: Option<CpuSet>,
    pub layout: Layout,
    /// With group values, only the first event of each spec is sampled.
    pub details: Details,
    /// Set by `unwind`. The files that the processes run code from go there.
    pub unwinding: Option<Arc<HeldFiles>>,
    /// Call chains begin with the kernel's own functions, where that is permitted.
    pub kernel_chains: bool,
    /// `None` is the kernel's perf clock.
    pub clock: Option<i32>,
    pub ring_bytes: usize,
    /// Nobody asked for that size, so the rings should leave some locked memory free.
    pub is_ring_size_default: bool,
    pub latency: Duration,
    pub time_ordered: bool,
    pub reach: Reach,
    pub mappings: bool,
    /// Each `exec` is delivered, and each new name of a thread. This needs unwinding.
    pub execs: bool,
    /// Lost samples are told from other lost records, though that can take one more event.
    pub counts_lost_samples: bool,
    /// The spec that samples `page-faults` only to time and explain the faults of the others.
    pub fault_entries: Option<u32>,
    pub max_rounds: u32,
    pub budget: BudgetRules,
}

impl Config {
    pub fn new(specs: Vec<Spec>, pid: i32) -> Self {
        Self {
            specs,
            pid,
            cpus: None,
            layout: Layout::BASIC,
            details: Details::default(),
            unwinding: None,
            kernel_chains: true,
            clock: Some(libc::CLOCK_MONOTONIC),
            ring_bytes: 1 << 20,
            is_ring_size_default: true,
            latency: Duration::from_millis(100),
            time_ordered: false,
            reach: Reach::Process,
            mappings: false,
            execs: false,
            counts_lost_samples: false,
            fault_entries: None,
            max_rounds: 100,
            budget: BudgetRules::default(),
        }
    }

    /// Gives samples call chains that need no frame pointers.
    pub fn unwind(&mut self, files: Arc<HeldFiles>) {
        self.layout = self.layout.with_callchain().with_registers();
        self.unwinding = Some(files);
    }

    pub fn ask_for_ring_bytes(&mut self, bytes: Option<usize>) {
        self.ring_bytes = bytes.unwrap_or(self.ring_bytes);
        self.is_ring_size_default = bytes.is_none();
    }

    /// How often the rings are looked at. Putting records in order takes a second look.
    pub(super) fn tick(&self) -> Duration {
        self.latency / if self.time_ordered { 3 } else { 2 }
    }
}

/// Called on one thread at a time.
pub trait Consumer: Send + 'static {
    /// The session has new events.
    fn attached(&mut self) {}
    fn sample(&mut self, spec: u32, cpu: u32, origin: Origin, sample: &SampleRecord<'_>);
    /// `name` is a path, a word in brackets, or for anonymous memory empty or "//anon".
    fn mapping(&mut self, _origin: Origin, _region: MappedRange, _name: &CStr) {}
    fn fork(&mut self, _time: u64, _task: TaskRecord) {}
    fn exit(&mut self, _time: u64, _task: TaskRecord) {}
    fn exec(&mut self, _origin: Origin, _name: &CStr, _program: Program) {}
    fn rename(&mut self, _tid: i32, _name: &CStr) {}
    fn lost(&mut self, records: u64);
    /// A ring had room again at that time. In time order, this comes before the samples around it.
    fn gap(&mut self, _time: u64) {}
    /// After the last pass of a run or a flush: how many of a spec's samples were among all the lost records.
    fn lost_samples(&mut self, _spec: u32, _total: u64) {}
    fn throttled(&mut self) {}
    fn stop(&mut self) {}
    /// Each pass then fails.
    fn has_panicked(&self) -> bool {
        false
    }
}

/// A session's totals since its last attach.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct SessionStats {
    /// Those that were delivered.
    pub samples: u64,
    /// Those that the library caused, and that were left out.
    pub(crate) own_samples: u64,
    /// Records that did not fit in a ring.
    pub lost: u64,
    /// How often the kernel paused an event for sampling too fast.
    pub throttles: u64,
    /// Records that were malformed or unknown.
    pub skipped: u64,
    /// Second reports that were dropped, from threads born during the attach.
    pub duplicates: u64,
    /// The size that each ring got.
    pub ring_bytes: usize,
    /// One for each CPU.
    pub rings: usize,
    /// How many it has open.
    pub descriptors: usize,
    /// The rings are smaller than asked for, because locked memory ran short.
    pub rings_shrunk: bool,
    /// Kernel mode was not permitted, and is left out.
    pub user_only: bool,
    /// One kind of core lacks an event, which is sampled only on the other.
    pub some_cpus: bool,
    /// `lost` is not an exact count of what was missed.
    pub lost_is_inexact: bool,
    /// The program has closed some of the descriptors, so samples may be missing.
    pub lost_descriptors: bool,
}
