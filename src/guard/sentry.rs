//! The guarded thread's side: counts the faults in its ring at each enter and leave.

use std::sync::Arc;

use perf_event_open_sys::bindings::{PERF_RECORD_MMAP2, PERF_RECORD_SAMPLE};

use super::channel::Channel;
use crate::sys::kept::Held;
use crate::sys::process::Epoch;
use crate::sys::record::{GroupReading, Layout};
use crate::sys::ring::Ring;
use crate::sys::thread;
use crate::sys::wiped::Wiped;

const DEEPEST: usize = 32;

#[derive(Default)]
pub struct Progress {
    /// The thread's faults so far, in blocks or not.
    total: u64,
    /// The total at the start of each open block. `None` if it could not be read.
    starts: [Option<u64>; DEEPEST],
    depth: usize,
    blocks_ended: u64,
    is_unknown: bool,
}

impl Progress {
    #[inline(always)]
    fn open_block(&self) -> Option<u64> {
        (self.depth > 0).then_some(self.blocks_ended)
    }
}

pub struct Sentry {
    /// A group of the minor and the major faults, or none if perf events are denied.
    pub events: Vec<Held>,
    pub ring: Option<Ring>,
    pub layout: Layout,
    pub channel: Arc<Channel>,
    pub progress: Wiped<Progress>,
    pub epoch: Epoch,
}

fn read_total(events: &[Held]) -> Option<u64> {
    let Some(leader) = events.first() else {
        return thread::usage(libc::RUSAGE_THREAD)
            .ok()
            .map(|usage| (usage.ru_minflt + usage.ru_majflt) as u64);
    };
    let mut words = [0; GroupReading::HEADER_WORDS + 2];
    leader.kept().read(&mut words).ok()?;
    Some(GroupReading::take(&mut &words[..])?.counts.iter().sum())
}

impl Sentry {
    #[inline(always)]
    fn is_up_to_date(&self) -> bool {
        self.ring.as_ref().is_some_and(Ring::is_empty)
    }

    /// Takes in the faults so far. Records are counted one by one, as their size varies.
    #[inline(never)]
    fn catch_up(&mut self) {
        let Self { events, ring, layout, channel, progress, .. } = self;
        let progress = &mut progress[0];
        let before = progress.total;
        loop {
            let is_whole = ring.as_mut().is_some_and(|ring| {
                let mut position = ring.position();
                let is_intact = ring.drain(|raw| {
                    let block = progress.open_block().filter(|_| position >= channel.seen_to());
                    let label = block.map(|block| [position, block]);
                    position += size_of_val(raw.0) as u64;
                    progress.total += u64::from(raw.0[0] as u32 == PERF_RECORD_SAMPLE);
                    match (raw.0[0] as u32, label) {
                        (PERF_RECORD_SAMPLE, Some(label)) => {
                            if let Some((origin, sample)) = layout.parse_sample(raw) {
                                channel.push_fault(label, origin, &sample);
                            }
                        }
                        (PERF_RECORD_MMAP2, Some(label)) => channel.push_mapping(label, raw),
                        _ => {}
                    }
                });
                !ring.take_crowded() && is_intact
            });
            if is_whole && !progress.is_unknown {
                break;
            }
            let total = read_total(events);
            (progress.total, progress.is_unknown) =
                (total.unwrap_or(progress.total), total.is_none());
            // A signal handler may have faulted just before that read, or just after it.
            if total.is_none() || ring.as_ref().is_none_or(Ring::is_empty) {
                break;
            }
            progress.is_unknown = true;
        }
        if progress.depth > 0 {
            channel.set_total(channel.total() + progress.total.saturating_sub(before));
        }
    }

    #[inline(always)]
    pub fn enter(&mut self) {
        if !self.epoch.is_current() {
            return;
        }
        if !self.is_up_to_date() {
            self.catch_up();
            // Just after a fork, catching up can itself fault.
            if self.ring.is_some() && !self.is_up_to_date() {
                self.catch_up();
            }
        }
        let progress = &mut self.progress[0];
        if let Some(start) = progress.starts.get_mut(progress.depth) {
            *start = (!progress.is_unknown).then_some(progress.total);
        }
        progress.depth += 1;
        self.channel.set_open_block(progress.open_block());
    }

    /// The faults since the matching `enter`.
    #[inline(always)]
    pub fn leave(&mut self) -> Option<u64> {
        if !self.epoch.is_current() {
            return None;
        }
        if !self.is_up_to_date() {
            self.catch_up();
        }
        let progress = &mut self.progress[0];
        progress.depth = progress.depth.checked_sub(1)?;
        progress.blocks_ended += u64::from(progress.depth == 0);
        self.channel.set_open_block(progress.open_block());
        progress
            .total
            .checked_sub((*progress.starts.get(progress.depth)?)?)
            .filter(|_| !progress.is_unknown)
    }

    /// Runs work of the library's just after a `leave`, and keeps its faults out of the blocks that
    /// are still open. It gets the number of the block that was left, or of the one around it.
    pub fn after_leave<T>(&mut self, work: impl FnOnce(u64) -> T) -> T {
        let progress = &mut self.progress[0];
        let Some(block) = progress.open_block() else {
            return work(progress.blocks_ended.saturating_sub(1));
        };
        let (depth, before) = (std::mem::take(&mut progress.depth), progress.total);
        self.channel.set_open_block(None);
        let outcome = work(block);
        self.catch_up();
        let progress = &mut self.progress[0];
        let own_faults = progress.total.saturating_sub(before);
        for start in &mut progress.starts {
            *start = start.filter(|_| !progress.is_unknown).map(|start| start + own_faults);
        }
        progress.depth = depth;
        self.channel.set_open_block(Some(block));
        outcome
    }

    /// Makes it as if no block had been entered.
    pub fn forget_blocks(&mut self) {
        self.progress[0].blocks_ended = 0;
        self.channel.clear();
    }
}
