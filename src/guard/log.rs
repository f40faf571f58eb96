//! The side of a guard that any thread may use.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::channel::Channel;
use super::events::Events;
use super::record::{Fault, Label, Record, RecordBody};
use super::{Capabilities, Options};
use crate::error::{Context, Error, Result};
use crate::profile::findings::Findings;
use crate::profile::symbols::Symbols;
use crate::profile::tally::{Kind, Tally};
use crate::sys::SysResult;
use crate::sys::os::epoch::Epoch;
use crate::sys::os::lock::Mutex;
use crate::sys::os::{process, stack};
use crate::sys::perf::event_clock::EventClock;
use crate::sys::perf::record::Origin;
use crate::sys::perf::ring::Records;
use crate::sys::proc::maps::{self, MappedRange};

/// The faults that the kernel took to fill each area, or memory whose place is not known.
pub type FilledAreas = BTreeMap<Option<u32>, u64>;

/// What a report says beside the faults that have a place.
#[derive(Default)]
pub struct Total {
    /// With those that have no record.
    pub faults: u64,
    /// A block that is still open has filled the ring, so there may be more.
    pub is_at_least: bool,
    pub filled: FilledAreas,
    pub blocks_on_other_threads: u64,
}

struct Collected {
    /// Each with its block.
    untaken: VecDeque<Record>,
    latest_block: VecDeque<Record>,
    tally: Tally,
    filled: FilledAreas,
    symbols: Symbols,
}

pub struct Log {
    channel: Arc<Channel>,
    /// `None` if the counts come from rusage.
    events: Option<Arc<Events>>,
    collected: Mutex<Collected>,
    pub options: Options,
    clock: EventClock,
    pub epoch: Epoch,
}

/// Keeps a mapping from being blamed for whatever took its place. Anonymous memory is mostly
/// followed by more of it, and may stay.
fn forget(
    tally: &mut Tally,
    mapped: impl Iterator<Item = (MappedRange, bool)>,
    anonymous_too: bool,
) {
    for (region, _) in mapped.filter(|&(_, is_file)| is_file || anonymous_too) {
        tally.space.remove(region.addr, region.addr.saturating_add(region.len));
    }
}

impl Collected {
    fn new(has_ring: bool) -> Self {
        let kinds = ["minor", "major"].map(|name| Kind { name: name.into(), is_fault: true });
        let mut tally = Tally::new(process::id(), kinds.to_vec());
        if has_ring {
            tally.look_at_proc();
            tally.adopt_last_look();
        }
        Self {
            untaken: VecDeque::new(),
            latest_block: VecDeque::new(),
            tally,
            filled: FilledAreas::new(),
            symbols: Symbols::default(),
        }
    }
}

impl Log {
    pub(super) fn new(
        events: Option<Arc<Events>>,
        channel: Arc<Channel>,
        options: Options,
    ) -> SysResult<Self> {
        let collected = Mutex::new(Collected::new(events.is_some()));
        Ok(Self {
            channel,
            events,
            collected,
            options,
            clock: EventClock::new(),
            epoch: Epoch::current()?,
        })
    }

    pub fn capabilities(&self) -> Capabilities {
        Capabilities {
            has_ring: self.events.is_some(),
            sees_kernel: self.events.as_ref().is_none_or(|events| events.sees_kernel),
        }
    }

    pub fn is_major(&self, fault: &Fault) -> bool {
        self.events.as_ref().is_some_and(|events| events.is_major(fault.event_id))
    }

    /// What a block mapped itself holds for that block. For the rest there is only the last look
    /// at `/proc`.
    fn add_to<'a>(
        &self,
        tally: &mut Tally,
        filled: &mut FilledAreas,
        records: impl IntoIterator<Item = &'a Record>,
    ) {
        tally.adopt_last_look();
        let mut mapped = Vec::new();
        let mut mapped_in = 0;
        for Record { label: Label { block, .. }, body: what } in records {
            let is_gap = matches!(what, RecordBody::MappingsMissed);
            if !mapped.is_empty() && (is_gap || mapped_in != *block) {
                forget(tally, mapped.drain(..), is_gap);
                tally.adopt_last_look();
            }
            match what {
                RecordBody::Fault { fault, callchain } => {
                    let origin =
                        Origin { tid: self.options.tid, time: fault.time, ..Origin::default() };
                    tally.add_sample(self.is_major(fault).into(), origin, &fault.sample(callchain));
                }
                RecordBody::Mapping { range: region, name } => {
                    tally.add_mapping(0, *region, name);
                    mapped.push((*region, maps::is_file(name)));
                    mapped_in = *block;
                }
                RecordBody::Fill(fill) => {
                    let span = fill.address.and_then(|address| tally.space.find(address));
                    *filled.entry(span.map(|(span, _)| span.area)).or_default() += fill.faults;
                }
                RecordBody::MappingsMissed => {}
            }
        }
        forget(tally, mapped.into_iter(), false);
    }

    /// What has been handed over, and then what an open block still has in the ring.
    fn waiting(&self) -> (Vec<Record>, Total) {
        let mut total = Total {
            faults: self.channel.faults(),
            blocks_on_other_threads: self.channel.blocks_on_other_threads(),
            ..Total::default()
        };
        let Some(Events { ring, layout, .. }) = self.events.as_deref() else {
            return (Vec::new(), total);
        };
        let Some(block) = self.channel.open_block() else {
            return (self.channel.pop_before(ring.position(), *layout), total);
        };
        let snapshot = ring.snapshot();
        let is_same_block = self.channel.open_block() == Some(block);
        let mut records = self.channel.pop_before(snapshot.position, *layout);
        if is_same_block {
            let mut position = snapshot.position;
            for raw in Records(&snapshot.words) {
                let what = RecordBody::parse(*layout, raw);
                total.faults += u64::from(matches!(what, Some(RecordBody::Fault { .. })));
                records.extend(what.map(|body| Record { label: Label { position, block }, body }));
                position += size_of_val(raw.0) as u64;
            }
            total.is_at_least = snapshot.is_full;
        }
        (records, total)
    }

    fn collect<T>(&self, look: impl FnOnce(&mut Collected, Total) -> T) -> Result<T> {
        Error::unless_inherited(self.epoch)?;
        let collected = &mut *self.collected.lock();
        let (mut records, total) = self.waiting();
        // A fill is never in the ring, so it cannot have been seen there.
        records.retain(|record| {
            record.label.position >= self.channel.seen_to()
                || matches!(record.body, RecordBody::Fill(_))
        });
        for record in &mut records {
            self.channel.advance_seen_to(record.label.position + 1);
            if let RecordBody::Fault { fault, .. } = &mut record.body {
                fault.time = self.clock.to_monotonic(fault.time);
            }
        }
        if !records.is_empty() {
            collected.tally.look_at_proc();
            self.add_to(&mut collected.tally, &mut collected.filled, &records);
        }
        // Twice the queue, so that a report between two takes costs no record.
        let most = 2 * self.options.capacity;
        let faults = records
            .iter()
            .filter(|record| matches!(record.body, RecordBody::Fault { .. }))
            .cloned();
        collected.untaken.extend(faults.take(most - collected.untaken.len()));
        if let Some(block) = records.last().map(|record| record.label.block) {
            let latest = &mut collected.latest_block;
            latest.extend(records);
            let earlier = latest.partition_point(|record| record.label.block < block);
            latest.drain(..earlier.max(latest.len().saturating_sub(most)));
        }
        Ok(look(collected, total))
    }

    /// The earliest that have not been taken, each with its block.
    pub fn take(&self, most: usize) -> Result<Vec<Record>> {
        self.collect(|Collected { untaken, .. }, _| {
            untaken.drain(..most.min(untaken.len())).collect()
        })
    }

    /// Looks at all guarded faults.
    pub fn examine<T>(&self, look: impl FnOnce(&Findings<'_>, Total) -> T) -> Result<T> {
        self.collect(|Collected { tally, symbols, filled, .. }, total| {
            let total = Total { filled: filled.clone(), ..total };
            stack::on_large_stack(|| {
                symbols.update(tally);
                let user_only = !self.capabilities().sees_kernel;
                look(&Findings { user_only, ..Findings::new(tally, symbols) }, total)
            })
        })?
        .context("map a stack")
    }

    /// Looks at the last `count` faults of the latest block.
    pub fn examine_block<T>(
        &self,
        block: u64,
        count: u64,
        look: impl FnOnce(&Findings<'_>, Total) -> T,
    ) -> Result<T> {
        let mut total = Total { faults: count, ..Total::default() };
        let tally = self.collect(|Collected { latest_block, tally, .. }, _| {
            let mut tally = tally.with_same_look();
            let records = latest_block.iter().filter(|record| record.label.block == block);
            let mut later: u64 = records.clone().map(Record::faults).sum();
            let is_wanted = |record: &&Record| {
                later -= record.faults();
                record.faults() == 0 || later < count
            };
            self.add_to(&mut tally, &mut total.filled, records.filter(is_wanted));
            tally
        })?;
        let mut symbols = Symbols::default();
        stack::on_large_stack(|| {
            symbols.update(&tally);
            look(&Findings::new(&tally, &symbols), total)
        })
        .context("map a stack")
    }
}
