//! Keeps the faults of a guard's blocks, for whichever thread takes them or asks for a report.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::address_space::AddressSpace;
use super::mapping_list::MappingList;
use super::mappings::{MappingTracker, Reported};
use super::recorder::{RecordedEvent, Recorder, SampleKind};
use super::symbols::Symbols;
use super::timing::FaultEntry;
use crate::analysis::cause::Cost;
use crate::analysis::data::{GuardTotals, ProfileData};
use crate::analysis::realtime::{Costs, NumberedBlock, RealtimeTotals};
use crate::analysis::reserved::FIRST_PROCESS;
use crate::error::{Context, Error, Result};
use crate::guard::{Capabilities, Collector, Entry, LeftBlock, OffCpu, Record, RecordBody};
use crate::sys::os::epoch::Epoch;
use crate::sys::os::lock::Mutex;
use crate::sys::os::{process, stack};
use crate::sys::perf::record::Origin;
use crate::sys::proc::maps::{self, NamedRange};
use crate::sys::proc::procfs::PROC;
use crate::unwind::{HeldFiles, SampleOrder, Unwinder};

/// A shorter fault had no context switch in it.
const LONG_FAULT_NS: u64 = 10_000;
/// Of each kind, in one block.
const MOST_INTERVALS: usize = 1024;

fn add_interval(intervals: &mut Vec<Range<u64>>, interval: Range<u64>) {
    if intervals.len() < MOST_INTERVALS {
        intervals.push(interval);
    }
}

impl RealtimeTotals {
    fn add_fault(&mut self, block: u64, ended_ns: u64, duration_ns: u64) {
        let intervals = self.intervals.entry(block).or_default();
        intervals.timed_faults += 1;
        intervals.fault_ns += duration_ns;
        if duration_ns >= LONG_FAULT_NS {
            add_interval(
                &mut intervals.long_faults,
                ended_ns.saturating_sub(duration_ns)..ended_ns,
            );
        }
    }

    fn add_off_cpu(&mut self, OffCpu { block, time_ns, nanoseconds, is_preemption }: OffCpu) {
        let intervals = self.intervals.entry(block).or_default();
        let kind =
            if is_preemption != 0 { &mut intervals.preempted } else { &mut intervals.blocked };
        add_interval(kind, time_ns..time_ns + nanoseconds);
    }
}

/// A range that the block in hand has mapped.
struct BlockMapping {
    addresses: Range<u64>,
    is_file: bool,
}

/// The faults of some blocks, as a profile.
struct BlockProfile {
    pid: i32,
    tid: i32,
    recorder: Recorder,
    totals: GuardTotals,
    symbols: Symbols,
    /// The last snapshot, until a record is added.
    named: Option<ProfileData>,
    /// The address space is new, or a block has changed it, since it was last reconciled with `/proc`.
    has_changed: bool,
}

fn empty_space() -> AddressSpace {
    AddressSpace::new(FIRST_PROCESS, PROC.heap_start(process::id()))
}

impl BlockProfile {
    fn new(tid: i32, mappings: MappingTracker, times_faults: bool, files: Arc<HeldFiles>) -> Self {
        let events = [
            RecordedEvent { name: "minor".into(), kind: SampleKind::Fault },
            RecordedEvent { name: "major".into(), kind: SampleKind::MajorFault },
        ];
        let pid = process::id();
        let symbols = Symbols::new(files.clone());
        let mut recorder = Recorder::new(&events, times_faults, files);
        recorder.add_process(pid, mappings);
        Self {
            pid,
            tid,
            recorder,
            totals: GuardTotals::default(),
            symbols,
            named: None,
            has_changed: true,
        }
    }

    fn mappings(&self) -> &MappingTracker {
        &self.recorder.processes.live[&self.pid].mappings
    }

    fn change_mappings(&mut self, change: impl FnOnce(&mut MappingTracker, &mut MappingList)) {
        if let Some(process) = self.recorder.processes.live.get_mut(&self.pid) {
            change(&mut process.mappings, &mut self.recorder.list);
        }
    }

    fn reconcile(&mut self) {
        if std::mem::take(&mut self.has_changed) || self.mappings().is_pending() {
            self.change_mappings(MappingTracker::reconcile);
        }
    }

    fn look_at_proc(&mut self) {
        self.change_mappings(|mappings, _| mappings.look_at_proc());
    }

    /// Among many threads that look is most of the work, so it is left out if the last one still holds.
    fn prepare_for(&mut self, records: &[Record]) {
        let addresses = records.iter().filter_map(|record| match &record.body {
            RecordBody::Fault { fault, callchain, gaps, .. } => {
                Some(fault.sample(callchain, *gaps).addr)
            }
            RecordBody::Fill(fill) => fill.address,
            _ => None,
        });
        if self.mappings().listing_holds(addresses) != Ok(true) {
            self.look_at_proc();
        }
    }

    /// Keeps a mapping from being blamed for whatever took its place after its block. Anonymous memory
    /// is mostly followed by more of it, and may stay.
    fn forget(&mut self, mapped: &mut Vec<BlockMapping>, anonymous_too: bool) {
        for mapping in mapped.drain(..).filter(|mapping| mapping.is_file || anonymous_too) {
            self.change_mappings(|mappings, _| mappings.space.remove(mapping.addresses));
        }
    }

    /// What a block mapped itself holds for that block. For the rest there is only the last look at `/proc`.
    /// Returns the cost of each fault.
    fn add<'a>(&mut self, records: impl IntoIterator<Item = &'a Record>) -> Vec<Cost> {
        let mut costs = Vec::new();
        self.named = None;
        self.reconcile();
        let mut mapped = Vec::new();
        let mut mapped_in = 0;
        for Record { label, body } in records {
            let is_gap = matches!(body, RecordBody::MappingsMissed);
            if !mapped.is_empty() && (is_gap || mapped_in != label.block) {
                self.forget(&mut mapped, is_gap);
                self.change_mappings(MappingTracker::reconcile);
            }
            match body {
                RecordBody::Fault { fault, callchain, gaps, entry, cost } => {
                    let origin = Origin { id: 0, pid: self.pid, tid: self.tid, time: fault.time };
                    if let Some(entry) = entry {
                        let Entry { time, addr, .. } = *entry;
                        self.recorder.add_fault_entry(
                            origin,
                            FaultEntry { time, addr, page_bytes: entry.page_bytes() },
                        );
                    }
                    let sample = fault.sample(callchain, *gaps);
                    let found =
                        self.recorder.add_sample(fault.is_major().into(), origin, &sample, *cost);
                    if let Some((realtime, duration_ns)) =
                        self.totals.realtime.as_mut().zip(found.duration_ns)
                    {
                        realtime.add_fault(label.block, fault.time, duration_ns);
                    }
                    costs.push(found);
                }
                RecordBody::Mapping { range, name } => {
                    self.change_mappings(|mappings, list| {
                        mappings.add_reported(list, 0, *range, name)
                    });
                    mapped.push(BlockMapping {
                        addresses: range.addresses(),
                        is_file: maps::is_file(name),
                    });
                    mapped_in = label.block;
                    self.has_changed = true;
                }
                RecordBody::Fill(fill) => {
                    let mut mapping = None;
                    self.change_mappings(|mappings, list| {
                        mapping =
                            fill.address.and_then(|address| mappings.mapping_at(list, address));
                    });
                    *self.totals.filled.entry(mapping).or_default() += fill.faults;
                }
                RecordBody::MappingsMissed => {}
                RecordBody::OffCpu(off_cpu) => self
                    .totals
                    .realtime
                    .iter_mut()
                    .for_each(|realtime| realtime.add_off_cpu(*off_cpu)),
                RecordBody::Call(call) => {
                    let stack = self.recorder.number_stack(self.pid, &call.sample());
                    if let Some((realtime, stack)) = self.totals.realtime.as_mut().zip(stack) {
                        let sums = realtime.calls.entry((call.call, stack)).or_default();
                        sums.count += 1;
                        sums.blocked_ns += call.blocked_ns;
                    }
                }
            }
        }
        self.forget(&mut mapped, false);
        costs
    }

    fn examine<T>(
        &mut self,
        user_only: bool,
        look: impl FnOnce(&ProfileData, &GuardTotals) -> T,
    ) -> Result<T> {
        let name_and_look = || {
            let data = self.named.get_or_insert_with(|| {
                let mut data = self.recorder.snapshot();
                data.conditions.user_only = user_only;
                self.symbols.name_locations(&mut data);
                data
            });
            look(data, &self.totals)
        };
        stack::on_large_stack(name_and_look).context("map a stack")
    }
}

struct Collected {
    collector: Collector,
    unwinder: Unwinder,
    /// The faults that nobody has taken yet.
    untaken: VecDeque<Record>,
    latest_block: VecDeque<Record>,
    all_blocks: BlockProfile,
}

impl Collected {
    /// Gives each fault its whole call chain.
    fn unwind(&mut self, records: &mut [Record]) {
        let pid = self.all_blocks.pid;
        let origin = |time: u64| Origin { id: 0, pid, tid: self.all_blocks.tid, time };
        // A block may have run code that is gone by now.
        let mapped = records.iter().filter_map(|record| match &record.body {
            RecordBody::Mapping { range, name } => {
                Some(NamedRange { range: *range, name: name.clone() })
            }
            _ => None,
        });
        let listed = self.all_blocks.mappings().listing().iter();
        let code = listed.filter(|listed| listed.range.is_executable()).cloned();
        self.unwinder.code.add_listed(pid, mapped.chain(code));
        let mut samples = SampleOrder::default();
        for record in records.iter() {
            if let RecordBody::Fault { fault, .. } = &record.body {
                samples.push(origin(fault.time));
            }
        }
        self.collector.collect_stack_copies(|time, copy| {
            self.unwinder.add_copy(origin(time), copy, samples.before_sample_of(time));
        });
        for record in records {
            if let RecordBody::Fault { fault, callchain, gaps, .. } = &mut record.body {
                let unwound =
                    self.unwinder.unwind(origin(fault.time), fault.sample(callchain, *gaps));
                *gaps = unwound.gaps;
                *callchain = unwound.callchain.to_vec();
            } else if let RecordBody::Call(call) = &mut record.body {
                // As another thread's, it cannot be taken for the copy of a fault.
                let origin = Origin { tid: 0, ..origin(call.time_ns) };
                self.unwinder.add_copy(origin, &call.sample(), call.time_ns.saturating_sub(1));
                let unwound = self.unwinder.unwind(origin, call.sample());
                let gaps = unwound.gaps;
                call.callchain = unwound.callchain.to_vec();
                call.gaps = gaps;
                call.stack = Vec::new();
            }
        }
    }

    fn update(&mut self) {
        // The blocks that this has are over, so all their records are in the batch that follows.
        if let Some((journal, realtime)) =
            self.collector.journal.as_ref().zip(self.all_blocks.totals.realtime.as_mut())
        {
            journal.update(realtime);
        }
        self.add_batch();
        if let Some(RealtimeTotals { intervals, longest, blocks, .. }) =
            &mut self.all_blocks.totals.realtime
        {
            let may_be_long = |number: u64| {
                number + 1 >= *blocks || longest.iter().any(|block| block.number == number)
            };
            intervals.retain(|&number, _| may_be_long(number));
        }
    }

    fn add_batch(&mut self) {
        let mut batch = self.collector.collect();
        let totals = &mut self.all_blocks.totals;
        totals.faults = batch.faults;
        totals.is_at_least = batch.is_at_least;
        totals.blocks_on_other_threads = batch.blocks_on_other_threads;
        let Some(last_block) = batch.records.last().map(|record| record.label.block) else {
            return;
        };
        self.all_blocks.prepare_for(&batch.records);
        self.unwind(&mut batch.records);
        let mut costs = self.all_blocks.add(&batch.records).into_iter();
        for record in &mut batch.records {
            if let RecordBody::Fault { cost, .. } = &mut record.body {
                *cost = costs.next();
            }
        }

        // Twice the queue, so that a report between two takes costs no record.
        let most = 2 * self.collector.options.capacity;
        let faults =
            batch.records.iter().filter(|record| matches!(record.body, RecordBody::Fault { .. }));
        self.untaken.extend(faults.take(most - self.untaken.len()).cloned());
        let latest = &mut self.latest_block;
        latest.extend(batch.records);
        let earlier = latest.partition_point(|record| record.label.block < last_block);
        latest.drain(..earlier.max(latest.len().saturating_sub(most)));
    }
}

/// Any thread may use it.
pub struct GuardLog {
    collected: Mutex<Collected>,
    pub tid: i32,
    pub capabilities: Capabilities,
    pub has_callchains: bool,
    pub epoch: Epoch,
}

impl GuardLog {
    pub fn new(collector: Collector) -> Result<Self> {
        let tid = collector.options.tid;
        let capabilities = collector.capabilities();
        let files = Arc::<HeldFiles>::default();
        let mappings = MappingTracker::new(process::id(), Reported::Partly, empty_space(), 0);
        let mut all_blocks =
            BlockProfile::new(tid, mappings, collector.times_faults(), files.clone());
        all_blocks.totals.realtime =
            collector.journal.as_ref().map(|journal| journal.empty_totals());
        if capabilities.has_locations {
            all_blocks.look_at_proc();
            all_blocks.reconcile();
        }
        all_blocks.totals.has_locations = capabilities.has_locations;
        let has_callchains = collector.options.callchains;
        all_blocks.totals.has_callchains = has_callchains;
        let collected = Collected {
            collector,
            unwinder: Unwinder::new(files),
            untaken: VecDeque::new(),
            latest_block: VecDeque::new(),
            all_blocks,
        };
        let epoch = Epoch::current().context("map memory")?;
        Ok(Self { collected: Mutex::new(collected), tid, capabilities, has_callchains, epoch })
    }

    fn with_all_collected<T>(&self, work: impl FnOnce(&mut Collected) -> T) -> Result<T> {
        Error::unless_inherited(self.epoch)?;
        let collected = &mut *self.collected.lock();
        collected.update();
        Ok(work(collected))
    }

    /// The records of the earliest faults that have not been taken.
    pub fn take(&self, most: usize) -> Result<Vec<Record>> {
        self.with_all_collected(|Collected { untaken, .. }| {
            untaken.drain(..most.min(untaken.len())).collect()
        })
    }

    /// Looks at all guarded faults.
    pub fn examine<T>(&self, look: impl FnOnce(&ProfileData, &GuardTotals) -> T) -> Result<T> {
        let user_only = !self.capabilities.sees_kernel;
        self.with_all_collected(|collected| collected.all_blocks.examine(user_only, look))?
    }

    /// Looks at the block that was just left. With `is_timed`, not only at its faults.
    #[inline(never)]
    pub fn examine_block<T>(
        &self,
        LeftBlock { number: block, began_ns }: LeftBlock,
        costs: Costs,
        is_timed: bool,
        look: impl FnOnce(&ProfileData, &GuardTotals) -> T,
    ) -> Result<T> {
        let count = costs.faults;
        let mut profile = self.with_all_collected(|collected| {
            let mappings = collected.all_blocks.mappings().with_same_listing(empty_space());
            let files = collected.all_blocks.recorder.list.files.clone();
            let mut profile = Box::new(BlockProfile::new(
                self.tid,
                mappings,
                collected.collector.times_faults(),
                files,
            ));
            profile.totals.realtime =
                collected.collector.journal.as_ref().filter(|_| is_timed).map(|journal| {
                    RealtimeTotals {
                        blocks: 1,
                        sums: costs,
                        longest: vec![NumberedBlock { number: block, costs }],
                        ..journal.empty_totals()
                    }
                });
            let is_its = |record: &&Record| match &record.body {
                _ if record.label.block != block => false,
                RecordBody::OffCpu(off_cpu) => off_cpu.time_ns >= began_ns,
                RecordBody::Call(call) => call.time_ns >= began_ns,
                _ => true,
            };
            let records = collected.latest_block.iter().filter(is_its);
            let mut later: u64 = records.clone().map(Record::faults).sum();
            let is_wanted = |record: &&Record| {
                later -= record.faults();
                record.faults() == 0 || later < count
            };
            profile.add(records.filter(is_wanted));
            profile
        })?;
        profile.totals.faults = count;
        profile.totals.has_locations = self.capabilities.has_locations;
        profile.totals.has_callchains = self.has_callchains;
        profile.examine(false, look)
    }
}
