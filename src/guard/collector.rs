//! The side of a guard that another thread may use: it collects the records of the guarded blocks.
//!
//! The guarded thread hands records over at each `enter` and `leave`. Those of a block that is still open
//! are read from the ring itself, and may be handed over later too. Each record has its position in the
//! ring, and the channel knows up to which position they have been collected, so none comes twice.

use std::collections::VecDeque;
use std::sync::Arc;

use super::channel::Channel;
use super::entries::Entry;
use super::events::Events;
use super::realtime::{Journal, clock_needs_syscall};
use super::record::{Label, Record, RecordBody};
use super::{Capabilities, Settings};
use crate::sys::perf::event_clock::EventClock;
use crate::sys::perf::record::SampleRecord;
use crate::sys::perf::ring::Records;

pub struct Batch {
    /// Those since the last batch, in their order.
    pub records: Vec<Record>,
    /// All since the open, with those that have no record.
    pub faults: u64,
    /// A block that is still open has filled the ring, so there may be more.
    pub is_at_least: bool,
    pub blocks_on_other_threads: u64,
}

pub struct Collector {
    channel: Arc<Channel>,
    /// `None` if the counts come from rusage.
    events: Option<Arc<Events>>,
    pub journal: Option<Arc<Journal>>,
    pub options: Settings,
    clock: EventClock,
    /// The time of the last copy of the stack that was collected.
    copied_until: u64,
    /// In order. Their faults have not been collected.
    entries: VecDeque<Entry>,
    entered_until: u64,
}

impl Collector {
    pub(super) fn new(
        events: Option<Arc<Events>>,
        channel: Arc<Channel>,
        journal: Option<Arc<Journal>>,
        options: Settings,
    ) -> Self {
        Self {
            channel,
            events,
            journal,
            options,
            clock: EventClock::new(),
            copied_until: 0,
            entries: VecDeque::new(),
            entered_until: 0,
        }
    }

    pub fn times_faults(&self) -> bool {
        self.events.as_ref().is_some_and(|events| events.entries.is_some())
    }

    pub fn capabilities(&self) -> Capabilities {
        let has = |has_it: fn(&Journal) -> bool| self.journal.as_deref().is_some_and(has_it);
        Capabilities {
            has_locations: self.events.is_some(),
            makes_no_syscalls: self.events.is_some()
                && !has(|journal| !journal.times_switches || clock_needs_syscall()),
            times_switches: has(|journal| journal.times_switches),
            has_blocking_stacks: has(|journal| journal.has_blocking_stacks),
            sees_syscalls: has(|journal| journal.sees_syscalls),
            sees_kernel: self.events.as_ref().is_none_or(|events| events.sees_kernel),
        }
    }

    /// Adds what has been handed over, and then what an open block still has in the ring.
    fn add_waiting(&self, Events { ring, layout, .. }: &Events, batch: &mut Batch) {
        let Some(block) = self.channel.open_block() else {
            batch.records = self.channel.pop_before(ring.position(), *layout);
            return;
        };
        let snapshot = ring.snapshot();
        let is_same_block = self.channel.open_block() == Some(block);
        batch.records = self.channel.pop_before(snapshot.position, *layout);
        if is_same_block {
            let mut position = snapshot.position;
            for raw in Records(&snapshot.words) {
                let body = RecordBody::parse(*layout, raw);
                batch.faults += u64::from(matches!(body, Some(RecordBody::Fault { .. })));
                batch
                    .records
                    .extend(body.map(|body| Record { label: Label { position, block }, body }));
                position += size_of_val(raw.0) as u64;
            }
            batch.is_at_least = snapshot.is_full;
        }
    }

    /// Shows each copy of the stack once, with its time. After `collect`, that includes those of its faults.
    pub fn collect_stack_copies(&mut self, mut visit: impl FnMut(u64, &SampleRecord<'_>)) {
        let Some(copies) = self.events.as_ref().and_then(|events| events.stack_copies.as_ref())
        else {
            return;
        };
        copies.collect(self.channel.open_block().is_some(), |time, copy| {
            if time > self.copied_until {
                self.copied_until = time;
                visit(self.clock.to_monotonic(time), copy);
            }
        });
    }

    /// The times off the CPU and the calls since the last time, as records that come last in their blocks.
    fn add_from_journal(&self, batch: &mut Batch) {
        let Some(journal) = &self.journal else { return };
        let (switches, calls) = journal.take();
        let mut add = |block: u64, body: RecordBody| {
            batch.records.push(Record { label: Label { position: u64::MAX, block }, body })
        };
        for mut off_cpu in switches {
            off_cpu.time_ns = self.clock.to_monotonic(off_cpu.time_ns);
            add(off_cpu.block, RecordBody::OffCpu(off_cpu));
        }
        for mut call in calls {
            call.time_ns = self.clock.to_monotonic(call.time_ns);
            add(call.block, RecordBody::Call(Box::new(call)));
        }
        batch.records.sort_by_key(|record| record.label.block);
    }

    pub fn collect(&mut self) -> Batch {
        let mut batch = self.collect_faults();
        self.add_from_journal(&mut batch);
        batch
    }

    fn collect_faults(&mut self) -> Batch {
        let mut batch = Batch {
            records: Vec::new(),
            faults: self.channel.faults(),
            is_at_least: false,
            blocks_on_other_threads: self.channel.blocks_on_other_threads(),
        };
        let Some(events) = self.events.as_deref() else { return batch };
        self.add_waiting(events, &mut batch);
        // A fill is never in the ring, so it cannot have been seen there.
        batch.records.retain(|record| {
            record.label.position >= self.channel.seen_to()
                || matches!(record.body, RecordBody::Fill(_))
        });
        if let Some(entries) = &events.entries {
            entries.collect(self.channel.open_block().is_some(), |entry| {
                if entry.time > self.entered_until {
                    self.entered_until = entry.time;
                    self.entries.push_back(entry);
                }
            });
        }
        for record in &mut batch.records {
            self.channel.advance_seen_to(record.label.position + 1);
            if let RecordBody::Fault { fault, entry, .. } = &mut record.body {
                let earlier = self.entries.partition_point(|entry| entry.time <= fault.time);
                *entry = self.entries.drain(..earlier).next_back();
                entry.iter_mut().for_each(|entry| entry.time = self.clock.to_monotonic(entry.time));
                fault.time = self.clock.to_monotonic(fault.time);
                fault.set_major(events.is_major(fault.event_id));
            }
        }
        self.entries.drain(..self.entries.len().saturating_sub(self.options.capacity));
        batch
    }
}
