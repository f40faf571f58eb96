//! Keeps the guarded thread's running total of faults, and hands their records to the log.

use std::sync::Arc;

use bytemuck::Zeroable;

use super::channel::Channel;
use super::events::{Events, Readers, Sampling, rusage_total};
use super::fills::Fills;
use super::record::Label;
use crate::faultless::wiped::Wiped;
use crate::sys::SysResult;
use crate::sys::perf::record::Body;
use crate::sys::perf::ring::Heads;

/// No sum of heads is this large.
const OUT_OF_DATE: u64 = u64::MAX;

#[derive(Default, Zeroable)]
struct Totals {
    /// The sum of the rings' heads as of which the totals hold. It grows with every record.
    activity: u64,
    /// The faults that the events counted, or rusage if there are no events.
    counted: u64,
    /// Those that the kernel took to fill what blocks mapped.
    filled: u64,
    is_unknown: bool,
    major_backup_head: u64,
    fills: Fills,
}

pub struct RunningTotal {
    /// `None` if the counts come from rusage.
    sampling: Option<Sampling>,
    /// Without events, their sum is never the state's `activity`.
    heads: Heads,
    channel: Arc<Channel>,
    state: Wiped<Totals>,
}

impl RunningTotal {
    pub fn new(sampling: Option<Sampling>, channel: Arc<Channel>) -> SysResult<Self> {
        let mut state = Wiped::<Totals>::new(1)?;
        state.only_mut().activity = OUT_OF_DATE;
        let heads = sampling.as_ref().map_or_default(|sampling| sampling.events.heads());
        Ok(Self { sampling, heads, channel, state })
    }

    /// The thread's faults so far, in blocks or not. Those since the last call belong to `block`.
    #[inline(always)]
    pub fn get(&mut self, block: Option<u64>) -> Option<u64> {
        self.if_unchanged().or_else(|| self.update(block))
    }

    /// The total, if no event has written a record since it was last brought up to date.
    #[inline(always)]
    pub fn if_unchanged(&self) -> Option<u64> {
        let state = self.state.only();
        (self.heads.sum() == state.activity).then_some(state.counted + state.filled)
    }

    #[inline(never)]
    fn update(&mut self, block: Option<u64>) -> Option<u64> {
        let state = self.state.only_mut();
        let before = state.counted + state.filled;
        match &mut self.sampling {
            Some(Sampling { events, readers }) => {
                state.catch_up(events, readers, &self.heads, &self.channel, block)
            }
            None => state.set_counted(rusage_total()),
        }
        let total = state.counted + state.filled;
        if block.is_some() {
            self.channel.add_faults(total.saturating_sub(before));
        }
        (!state.is_unknown).then_some(total)
    }

    /// Keeps what the kernel has filled so far out of later blocks. `rusage` is the thread's total.
    pub fn forget_fills(&mut self, rusage: impl FnOnce() -> Option<u64>) {
        self.get(None);
        let state = self.state.only_mut();
        let silent_faults = rusage().map(|all| all.saturating_sub(state.counted));
        // A fault in between would pass for a silent one, and hide a later fill.
        let counted_before = state.counted;
        self.get(None);
        let state = self.state.only_mut();
        let meanwhile = state.counted.saturating_sub(counted_before);
        state.fills.restart(silent_faults.map(|silent| silent.saturating_sub(meanwhile)));
    }
}

impl Totals {
    fn set_counted(&mut self, total: Option<u64>) {
        self.counted = total.unwrap_or(self.counted);
        self.is_unknown = total.is_none();
    }

    /// Each step can itself fault, as can a signal handler, so this goes on until nothing has.
    fn catch_up(
        &mut self,
        events: &Events,
        readers: &mut Readers,
        heads: &Heads,
        channel: &Channel,
        block: Option<u64>,
    ) {
        loop {
            let activity = heads.sum();
            let is_whole = self.take_records(events, readers, channel, block);
            if !is_whole || self.is_unknown {
                self.set_counted(events.read_total());
                if self.is_unknown {
                    self.activity = OUT_OF_DATE;
                    return self.fills.restart(None);
                }
                // It cannot be told whether that read came before or after a later record.
                self.is_unknown = heads.sum() != activity;
            }
            let rusage = self.fills.needs_rusage().then(rusage_total);
            if heads.sum() != activity {
                continue;
            }
            self.activity = activity;
            let Some(rusage) = rusage else { return };
            let silent_faults = rusage.map(|all| all.saturating_sub(self.counted));
            let Some(block) = block else { return self.fills.restart(silent_faults) };
            // It goes after the records so far, and before the next.
            let label = Label { position: readers.ring.position().saturating_sub(1), block };
            self.fills.settle(silent_faults, |fill| {
                self.filled += fill.faults;
                channel.push_fill(label, fill);
            });
            return;
        }
    }

    /// Returns false if the ring may not have had a record of each fault.
    fn take_records(
        &mut self,
        events: &Events,
        readers: &mut Readers,
        channel: &Channel,
        block: Option<u64>,
    ) -> bool {
        // A copy is handed over before its fault is.
        if let Some((copies, ring)) =
            events.stack_copies.as_ref().zip(readers.stack_copies.as_mut())
        {
            copies.hand_over(ring, block.is_some());
        }
        if let Some((entries, ring)) = events.entries.as_ref().zip(readers.entries.as_mut()) {
            entries.hand_over(ring, block.is_some());
        }
        let backup_head = events.major_backup_head();
        let mut lacks_major_record = backup_head != self.major_backup_head;
        self.major_backup_head = backup_head;
        let mut position = readers.ring.position();
        let mut mapping_records = 0;
        let is_intact = readers.ring.drain(|raw| {
            let label = block
                .filter(|_| position >= channel.seen_to())
                .map(|block| Label { position, block });
            position += size_of_val(raw.0) as u64;
            self.counted += u64::from(raw.is_sample());
            match events.layout.parse(raw) {
                Some((origin, Body::Sample(sample))) => {
                    lacks_major_record = lacks_major_record && !events.is_major(origin.id);
                    self.fills.add_fault(sample.addr);
                    label.into_iter().for_each(|label| channel.push_fault(label, origin, &sample));
                }
                Some((_, Body::Mmap(region, _))) => {
                    mapping_records += 1;
                    self.fills.add_mapping(region, block.is_some());
                    label.into_iter().for_each(|label| channel.push_mapping(label, raw));
                }
                _ => {}
            }
        });
        let remapped_pages = readers.remaps.as_mut().map_or(0, |remaps| remaps.take_growth());
        self.fills.add_remapped_pages(remapped_pages, block.is_some());
        let has_overflowed = readers.ring.take_crowded();
        if has_overflowed {
            self.fills.add_overflow(mapping_records, block.is_some());
        }
        !has_overflowed && is_intact && (!lacks_major_record || events.records_major_faults())
    }
}
