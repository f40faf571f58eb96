//! The side of a guard that any thread may use.

use std::collections::VecDeque;
use std::sync::Arc;

use perf_event_open_sys::bindings as abi;

use super::channel::Channel;
use super::record::{Fault, Happening, Record};
use super::{Capabilities, Options};
use crate::error::{Context, Error, Result};
use crate::profile::findings::Findings;
use crate::profile::symbols::Symbols;
use crate::profile::tally::{Kind, Tally};
use crate::session;
use crate::sys::clock::EventClock;
use crate::sys::lock::Mutex;
use crate::sys::process::{self, Epoch};
use crate::sys::record::{Layout, Origin, Region};
use crate::sys::ring::{Onlooker, Records};
use crate::sys::{maps, stack};

/// How many guarded faults there were, with those that have no record.
#[derive(Clone, Copy)]
pub struct Total {
    pub faults: u64,
    /// A block that is still open has filled the ring, so there may be more.
    pub is_at_least: bool,
}

pub(super) struct Collected {
    /// Each with its block.
    untaken: VecDeque<(u64, Fault)>,
    latest_block: VecDeque<Record>,
    tally: Tally,
    symbols: Symbols,
}

pub struct Log {
    pub capabilities: Capabilities,
    pub(super) channel: Arc<Channel>,
    pub(super) ring: Option<Onlooker>,
    pub(super) layout: Layout,
    pub(super) collected: Mutex<Collected>,
    pub(super) options: Options,
    pub(super) major_id: u64,
    pub(super) clock: EventClock,
    pub epoch: Epoch,
}

/// Keeps a mapping from being blamed for whatever took its place. Anonymous memory is mostly
/// followed by more of it, and may stay.
fn forget(tally: &mut Tally, mapped: impl Iterator<Item = (Region, bool)>, anonymous_too: bool) {
    for (region, _) in mapped.filter(|&(_, is_file)| is_file || anonymous_too) {
        tally.space.remove(region.addr, region.addr.saturating_add(region.len));
    }
}

impl Collected {
    pub fn new(has_ring: bool) -> Self {
        let kinds = ["minor", "major"].map(|name| Kind { name: name.into(), is_fault: true });
        let mut tally = Tally::new(process::id(), kinds.to_vec());
        if has_ring {
            tally.look_at_proc();
            tally.adopt_last_look();
        }
        let (untaken, latest_block) = (VecDeque::new(), VecDeque::new());
        Self { untaken, latest_block, tally, symbols: Symbols::default() }
    }
}

impl Log {
    pub fn is_major(&self, fault: &Fault) -> bool {
        fault.event_id == self.major_id
            || session::config_of(fault.event_id) == Some(abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ.into())
    }

    /// What a block mapped itself holds for that block. For the rest there is only the last look
    /// at `/proc`.
    fn add_to<'a>(&self, tally: &mut Tally, records: impl IntoIterator<Item = &'a Record>) {
        tally.adopt_last_look();
        let (mut mapped, mut mapped_in) = (Vec::new(), 0);
        for Record { block, what, .. } in records {
            let is_gap = matches!(what, Happening::MappingsMissed);
            if !mapped.is_empty() && (is_gap || mapped_in != *block) {
                forget(tally, mapped.drain(..), is_gap);
                tally.adopt_last_look();
            }
            match what {
                Happening::Fault(fault) => {
                    let origin =
                        Origin { tid: self.options.tid, time: fault.time, ..Origin::default() };
                    tally.add_sample(self.is_major(fault).into(), origin, &fault.sample());
                }
                Happening::Mapping(region, name) => {
                    tally.add_mapping(0, *region, name);
                    mapped.push((*region, maps::is_file(name)));
                    mapped_in = *block;
                }
                Happening::MappingsMissed => {}
            }
        }
        forget(tally, mapped.into_iter(), false);
    }

    /// What has been handed over, and then what an open block still has in the ring.
    fn waiting(&self) -> (Vec<Record>, Total) {
        let mut total = Total { faults: self.channel.total(), is_at_least: false };
        let Some(ring) = &self.ring else { return (Vec::new(), total) };
        let Some(block) = self.channel.open_block() else {
            return (self.channel.pop_before(ring.position(), self.layout), total);
        };
        let glimpse = ring.glimpse();
        let is_same_block = self.channel.open_block() == Some(block);
        let mut records = self.channel.pop_before(glimpse.position, self.layout);
        if is_same_block {
            let mut position = glimpse.position;
            for raw in Records(&glimpse.words) {
                let what = Happening::parse(self.layout, raw);
                total.faults += u64::from(matches!(what, Some(Happening::Fault(_))));
                records.extend(what.map(|what| Record { position, block, what }));
                position += size_of_val(raw.0) as u64;
            }
            total.is_at_least = glimpse.is_full;
        }
        (records, total)
    }

    fn collect<T>(&self, look: impl FnOnce(&mut Collected, Total) -> T) -> Result<T> {
        Error::unless_inherited(self.epoch)?;
        let collected = &mut *self.collected.lock();
        let (mut records, total) = self.waiting();
        records.retain(|record| record.position >= self.channel.seen_to());
        for record in &mut records {
            self.channel.set_seen_to(record.position + 1);
            if let Happening::Fault(fault) = &mut record.what {
                fault.time = self.clock.to_monotonic(fault.time);
            }
        }
        if !records.is_empty() {
            collected.tally.look_at_proc();
            self.add_to(&mut collected.tally, &records);
        }
        // Twice the queue, so that a report between two takes costs no record.
        let most = 2 * self.options.capacity;
        let faults =
            records.iter().filter_map(|record| Some((record.block, record.fault()?.clone())));
        collected.untaken.extend(faults.take(most - collected.untaken.len()));
        if let Some(block) = records.last().map(|record| record.block) {
            let latest = &mut collected.latest_block;
            latest.extend(records);
            let earlier = latest.partition_point(|record| record.block < block);
            latest.drain(..earlier.max(latest.len().saturating_sub(most)));
        }
        Ok(look(collected, total))
    }

    /// The earliest that have not been taken, each with its block.
    pub fn take(&self, most: usize) -> Result<Vec<(u64, Fault)>> {
        self.collect(|Collected { untaken, .. }, _| {
            untaken.drain(..most.min(untaken.len())).collect()
        })
    }

    /// Looks at all guarded faults.
    pub fn examine<T>(&self, look: impl FnOnce(&Findings<'_>, Total) -> T) -> Result<T> {
        self.collect(|Collected { tally, symbols, .. }, total| {
            stack::on_large_stack(|| {
                symbols.update(tally);
                let user_only = !self.capabilities.sees_kernel;
                look(&Findings { user_only, ..Findings::new(tally, symbols) }, total)
            })
        })?
        .to("map a stack")
    }

    /// Looks at the last `count` faults of the latest block.
    pub fn examine_block<T>(
        &self,
        block: u64,
        count: u64,
        look: impl FnOnce(&Findings<'_>, Total) -> T,
    ) -> Result<T> {
        let tally = self.collect(|Collected { latest_block, tally, .. }, _| {
            let mut tally = tally.with_same_look();
            let records = latest_block.iter().filter(|record| record.block == block);
            let mut later = records.clone().filter_map(Record::fault).count() as u64;
            let is_wanted = |record: &&Record| {
                later -= u64::from(record.fault().is_some());
                record.fault().is_none() || later < count
            };
            self.add_to(&mut tally, records.filter(is_wanted));
            tally
        })?;
        let mut symbols = Symbols::default();
        let total = Total { faults: count, is_at_least: false };
        stack::on_large_stack(|| {
            symbols.update(&tally);
            look(&Findings::new(&tally, &symbols), total)
        })
        .to("map a stack")
    }
}
