//! One CPU's ring, the events that write to it, and its losses.

use super::config::Config;
use super::dedup::{Dedup, Occurrence, Verdict};
use super::foreign::Twins;
use super::plan::Plan;
use crate::attach::Budget;
use crate::diagnose::{self, USER_MODE_LEVEL};
use crate::error::{Context, Result};
use crate::sys::os::poll::Epoll;
use crate::sys::perf::event::{self, Link, PerfFd, Target};
use crate::sys::perf::ring::Ring;
use crate::sys::perf::tagged_fd::OwnedEvent;
use crate::sys::{Fd, SysResult};

/// Waking this early leaves most of the ring to absorb a slow wake-up.
const WAKE_AT_FRACTION: usize = 4;
const WAKE_AT_MOST_BYTES: usize = 256 << 10;

pub struct Writer {
    pub id: u64,
    /// `None` once it has been closed, because all the threads that it recorded had exited.
    pub event: Option<OwnedEvent>,
    /// Its index in the plan.
    pub planned: u32,
    /// It was opened on a thread that may have inherited the same event.
    pub is_late: bool,
    pub is_retired: bool,
    /// It was the last to be opened on this thread, so whoever inherits it inherits them all.
    pub completes: Option<i32>,
}

impl Writer {
    pub fn check(&self) -> SysResult<()> {
        self.event.iter().try_for_each(|event| event.tagged().checked().map(drop))
    }

    pub fn disable(&self) {
        let _ = self.event.as_ref().map(|event| event.tagged().checked().and_then(PerfFd::disable));
    }

    /// How many records it lost or, on a kernel that does not count that, how many countable
    /// samples it took.
    fn read_total(&self, plan: &Plan) -> Result<u64> {
        let mut values = [0; 2];
        let words = 1 + usize::from(plan.counts_losses);
        if let Some(event) = &self.event
            && (plan.counts_losses || plan.events[self.planned as usize].samples_every_occurrence())
        {
            event.tagged().read(&mut values[..words]).context("read how many records were lost")?;
        }
        Ok(values[words - 1])
    }
}

/// What is known about the records of one planned event on this CPU.
#[derive(Clone, Copy, Default)]
pub struct EventTotals {
    dedup: Dedup,
    pub switches: u64,
}

#[derive(Default)]
pub struct Writers {
    /// In order of id.
    pub all: Vec<Writer>,
    pub totals: Vec<EventTotals>,
    pub may_duplicate: bool,
    pub twins: Twins,
}

impl Writers {
    pub fn find(&self, id: u64) -> Option<usize> {
        self.all.binary_search_by_key(&id, |writer| writer.id).ok()
    }

    /// Whether a record repeats another. `writer` is `None` if it has a foreign id.
    pub fn is_duplicate(
        &mut self,
        writer: Option<usize>,
        planned: usize,
        occurrence: Occurrence,
    ) -> bool {
        let dedup = &mut self.totals[planned].dedup;
        let Some(writer) = writer else { return dedup.is_repeat(occurrence) };
        match dedup.judge(occurrence, self.all[writer].is_retired) {
            Verdict::Deliver => false,
            Verdict::Drop => true,
            // Two events from the first round on one thread can only mean that its id was reused.
            Verdict::Retire(id) => self.find(id).is_some_and(|newer| {
                let newer = &mut self.all[newer];
                if newer.is_late {
                    newer.is_retired = true;
                    newer.disable();
                }
                newer.is_late
            }),
        }
    }
}

/// The kernel reports a loss in the ring only along with the next record that fits.
#[derive(Default)]
pub struct Losses {
    in_ring: u64,
    reported: u64,
    /// Samples of the events whose count says how many there should have been.
    pub countable_samples: u64,
}

impl Losses {
    /// This and `raise_to` return how many of the losses have not been reported before.
    pub fn add_from_ring(&mut self, records: u64) -> u64 {
        self.in_ring += records;
        self.raise_to(self.in_ring)
    }

    pub fn raise_to(&mut self, total: u64) -> u64 {
        let unreported = total.saturating_sub(self.reported);
        self.reported += unreported;
        unreported
    }
}

pub struct CpuRing {
    pub cpu: u32,
    pub ring: Ring,
    /// An idle event that has the ring mapped.
    pub owner: OwnedEvent,
    pub writers: Writers,
    pub losses: Losses,
    /// Which descriptor is polled: the owner's, then each writer's as the one before hangs up.
    polled: usize,
    /// The totals of the writers that were closed.
    closed_total: u64,
}

impl CpuRing {
    pub fn open_owner(config: &Config, cpu: u32, ring_bytes: usize) -> Result<Fd> {
        let mut attr = event::dummy_attr();
        event::set_clock(&mut attr, config.clock);
        attr.set_watermark(1);
        attr.wakeup_watermark = (ring_bytes / WAKE_AT_FRACTION).min(WAKE_AT_MOST_BYTES) as u32;
        event::open(&attr, Target { tid: 0, cpu: cpu as i32 }, Link::Alone)
            .map_err(|errno| diagnose::open_failed("an event for a ring", errno, USER_MODE_LEVEL))
    }

    pub fn new(cpu: u32, owner: OwnedEvent, ring: Ring, plan: &Plan) -> Self {
        let writers = Writers {
            totals: vec![EventTotals::default(); plan.events.len()],
            ..Writers::default()
        };
        Self { cpu, ring, owner, writers, losses: Losses::default(), polled: 0, closed_total: 0 }
    }

    pub fn add_writer(&mut self, event: OwnedEvent, planned: usize, is_late: bool) {
        self.writers.may_duplicate |= is_late;
        let id = event.id;
        let planned = planned as u32;
        self.writers.all.push(Writer {
            id,
            event: Some(event),
            planned,
            is_late,
            is_retired: false,
            completes: None,
        });
    }

    pub fn prune(&mut self, plan: &Plan, budget: &mut Budget) {
        for writer in self.writers.all.iter_mut().filter(|writer| writer.is_late) {
            if writer.event.as_ref().is_some_and(|event| event.perf_fd().has_hung_up())
                && let Ok(total) = writer.read_total(plan)
                && let Some(event) = writer.event.take()
            {
                self.closed_total += total;
                budget.release(event);
            }
        }
    }

    /// An event whose threads are gone stays ready for ever. This polls the next writer of the ring instead.
    pub fn poll_next(&mut self, epoll: &Epoll, token: u64) -> SysResult<()> {
        let writers = self.writers.all.iter().map(|writer| writer.event.as_ref());
        let mut candidates = [Some(&self.owner)]
            .into_iter()
            .chain(writers)
            .enumerate()
            .skip(self.polled)
            .filter_map(|(place, event)| Some((place, event?.tagged())));
        candidates.next().map_or(Ok(()), |(_, tagged)| epoll.remove(tagged.checked()?.raw()))?;
        let Some((place, tagged)) = candidates.next() else { return Ok(()) };
        self.polled = place;
        epoll.add(tagged.checked()?.raw(), token)
    }

    pub fn read_total(&self, plan: &Plan) -> Result<u64> {
        self.writers
            .all
            .iter()
            .try_fold(self.closed_total, |total, writer| Ok(total + writer.read_total(plan)?))
    }

    /// Takes a `read_total` from before the last drain, and returns the losses not yet reported.
    pub fn settle_losses(&mut self, plan: &Plan, total: u64) -> u64 {
        let received = if plan.counts_losses { 0 } else { self.losses.countable_samples };
        self.losses.raise_to(total.saturating_sub(received))
    }
}
