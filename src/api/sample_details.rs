//! What a session delivers with a sample on request.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::session::{Config, Details};
use crate::sys::perf::details::{Branch, MemoryAccess};
use crate::sys::perf::record::{ALL_REGISTERS, Origin, SampleRecord};

/// A thread's last samples are delivered long before this many more have exited.
const MOST_EXITED: usize = 4096;

/// What the [options](crate::SessionOptions) asked for. The rest is empty.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SampleDetails {
    /// The thread's registers in user mode, by the numbers in `<asm/perf_regs.h>`. On x86-64, ds to gs read 0.
    pub registers: Vec<u64>,
    /// Of the page at the sample's `addr`. `None` if none is mapped there.
    pub data_page_bytes: Option<u64>,
    /// The same at its `ip`.
    pub code_page_bytes: Option<u64>,
    /// For each event of the spec, what it has counted since the thread's previous sample on this CPU.
    pub group_values: Vec<u64>,
    /// The latest first.
    pub branches: Vec<Branch>,
    /// `None` if the sample is not of an access.
    pub memory: Option<MemoryAccess>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Group {
    spec: u32,
    cpu: u32,
}

/// The counts of one thread's groups, at their last samples.
#[derive(Default)]
struct ThreadCounts {
    groups: FxHashMap<Group, Vec<u64>>,
    /// A later sample is from another thread with the same id.
    exited_ns: Option<u64>,
}

pub(super) struct Decoder {
    wanted: Details,
    /// By spec, how many events it has.
    group_sizes: Vec<usize>,
    threads: FxHashMap<i32, ThreadCounts>,
    exited: VecDeque<i32>,
    /// The ones in hand, kept to save allocations.
    details: SampleDetails,
}

impl Decoder {
    /// `None` if nothing is asked for.
    pub fn new(config: &Config) -> Option<Box<Self>> {
        (!config.details.is_empty()).then(|| {
            Box::new(Self {
                wanted: config.details,
                group_sizes: config.specs.iter().map(|spec| spec.events.len()).collect(),
                threads: FxHashMap::default(),
                exited: VecDeque::new(),
                details: SampleDetails::default(),
            })
        })
    }

    #[inline(never)]
    pub fn decode(
        &mut self,
        spec: u32,
        cpu: u32,
        origin: Origin,
        sample: SampleRecord<'_>,
    ) -> &SampleDetails {
        let details = &mut self.details;
        details.registers.clear();
        if self.wanted.registers && !sample.registers.is_empty() {
            let mut values = sample.registers.iter().copied();
            let value = |number: u32| {
                if ALL_REGISTERS >> number & 1 == 1 { values.next().unwrap_or(0) } else { 0 }
            };
            details.registers.extend((0..ALL_REGISTERS.bit_width()).map(value));
        }
        details.data_page_bytes = sample.page_bytes.filter(|&bytes| bytes > 0);
        details.code_page_bytes = Some(sample.code_page_bytes).filter(|&bytes| bytes > 0);
        details.branches.clear();
        // A CPU that has taken fewer branches than it can keep reports empty ones.
        let taken = sample.branches.iter().filter(|[from, to, _]| from | to != 0);
        details.branches.extend(taken.copied().map(Branch::decode));
        details.memory =
            self.wanted.memory_source.then(|| MemoryAccess::decode(sample.memory_source)).flatten();
        if self.wanted.group_values {
            self.subtract_previous(Group { spec, cpu }, origin, &sample);
        }
        &self.details
    }

    fn subtract_previous(&mut self, group: Group, origin: Origin, sample: &SampleRecord<'_>) {
        let thread = self.threads.entry(origin.tid).or_default();
        if thread.exited_ns.is_some_and(|exited_ns| origin.time > exited_ns) {
            *thread = ThreadCounts::default();
        }
        let previous = thread.groups.entry(group).or_default();
        previous.resize(self.group_sizes[group.spec as usize], 0);
        let values = &mut self.details.group_values;
        values.clear();
        for (count, previous) in sample.group.each_count().zip(previous) {
            values.push(count.saturating_sub(std::mem::replace(previous, count)));
        }
    }

    /// Other CPUs' samples of the thread may be yet to come, so its counts are kept for a while.
    pub fn note_exit(&mut self, tid: i32, time_ns: u64) {
        self.threads.entry(tid).or_default().exited_ns = Some(time_ns);
        self.exited.push_back(tid);
        if self.exited.len() > MOST_EXITED
            && let Some(oldest) = self.exited.pop_front()
            && self.threads.get(&oldest).is_some_and(|thread| thread.exited_ns.is_some())
        {
            self.threads.remove(&oldest);
        }
    }

    /// New events count from zero.
    pub fn forget_counts(&mut self) {
        self.threads.clear();
        self.exited.clear();
    }
}
