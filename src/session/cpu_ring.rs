//! One CPU's ring, the events that write to it, and its losses.

use super::config::Config;
use super::dedup::{Dedup, Occurrence, Verdict};
use super::foreign::Twins;
use super::plan::{Plan, Planned};
use crate::attach::Budget;
use crate::diagnose::{self, USER_MODE_LEVEL};
use crate::error::{Context, Result};
use crate::sys::os::poll::Epoll;
use crate::sys::perf::event::{self, Link, PerfFd, Target};
use crate::sys::perf::record::GroupReading;
use crate::sys::perf::ring::Ring;
use crate::sys::perf::tagged_fd::OwnedEvent;
use crate::sys::{Errno, Fd, SysResult};

/// Waking this early leaves most of the ring to absorb a slow wake-up.
const WAKE_AT_FRACTION: usize = 4;
const WAKE_AT_MOST_BYTES: usize = 256 << 10;
/// In a storm, each wake-up is followed by a run of samples with stacks. This is a prime, so that those
/// runs do not keep step with a loop of the program.
const WAKE_AT_MOST_BYTES_WHEN_UNWINDING: usize = 61_001;
const GROUP_READ_ATTEMPTS: u32 = 1000;

pub struct Writer {
    pub id: u64,
    /// `None` once it has been closed, because all the threads that it recorded had exited.
    pub event: Option<OwnedEvent>,
    /// The rest of its group.
    pub members: Vec<OwnedEvent>,
    /// Its index in the plan.
    pub planned: u32,
    /// It writes to the ring of stack copies.
    pub is_companion: bool,
    /// It was opened on a thread that may have inherited the same event.
    pub is_late: bool,
    pub is_retired: bool,
    /// It was the last to be opened on this thread, so whoever inherits it inherits them all.
    pub completes: Option<i32>,
}

impl Writer {
    pub fn check(&self) -> SysResult<()> {
        self.events().try_for_each(|event| event.tagged().checked().map(drop))
    }

    pub fn events(&self) -> impl Iterator<Item = &OwnedEvent> {
        self.event.iter().chain(&self.members)
    }

    /// Fails as `check` does.
    pub fn close(self) -> SysResult<()> {
        let outcomes =
            self.event.into_iter().chain(self.members).map(OwnedEvent::disable_and_close);
        outcomes.fold(Ok(()), SysResult::and)
    }

    fn disable(&self) {
        let _ = self.event.as_ref().map(|event| event.tagged().checked().and_then(PerfFd::disable));
    }

    fn read(&self, plan: &Plan) -> Result<Reading> {
        let Some(event) = self.event.as_ref().filter(|_| !self.is_companion) else {
            return Ok(Reading::default());
        };
        let has_group = plan.events[self.planned as usize].layout.has_group();
        let first = if has_group { GroupReading::HEADER_WORDS } else { 0 };
        let events = if has_group { self.events().count() } else { 1 };
        let mut words = vec![0; first + events * (1 + usize::from(plan.counts_losses))];
        // The kernel refuses while some thread has only part of the group, as for a moment when it starts or exits.
        let mut outcomes = (0..GROUP_READ_ATTEMPTS).map(|_| event.tagged().read(&mut words));
        let Some(outcome) = outcomes.find(|&outcome| outcome != Err(Errno(libc::ECHILD))) else {
            return Ok(Reading { is_partial: true, ..Reading::default() });
        };
        outcome.context("read how many records were lost")?;
        Ok(Reading {
            count: words[first],
            lost: if plan.counts_losses { words[first + 1] } else { 0 },
            is_partial: false,
        })
    }
}

/// What the kernel has counted for an event. `lost` is 0 before Linux 6.0.
#[derive(Clone, Copy, Default)]
struct Reading {
    count: u64,
    lost: u64,
    /// Some could not be read.
    is_partial: bool,
}

impl std::ops::AddAssign for Reading {
    fn add_assign(&mut self, other: Self) {
        self.count += other.count;
        self.lost += other.lost;
        self.is_partial |= other.is_partial;
    }
}

/// What is known about the records of one planned event on this CPU.
#[derive(Clone, Copy, Default)]
pub struct EventTotals {
    dedup: Dedup,
    pub switches: u64,
    /// Those that were in the ring, delivered or not.
    pub samples: u64,
    /// As of `read_totals`, and the part of that from writers that have been closed.
    reading: Reading,
    closed: Reading,
    /// Its samples that did not fit, and the part of that from before the recording began.
    lost_samples: u64,
    lost_while_attaching: u64,
}

impl EventTotals {
    pub fn lost_samples(&self) -> u64 {
        self.lost_samples - self.lost_while_attaching
    }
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

/// A ring, and the idle event that has it mapped.
pub struct OwnedRing {
    pub ring: Ring,
    pub owner: OwnedEvent,
    /// Which descriptor is polled: the owner's, then each writer's as the one before hangs up.
    polled: usize,
}

impl OwnedRing {
    pub fn open_owner(config: &Config, cpu: u32, wake_at_bytes: usize) -> Result<Fd> {
        let mut attr = event::dummy_attr();
        event::set_clock(&mut attr, config.clock);
        attr.set_watermark(1);
        attr.wakeup_watermark = wake_at_bytes as u32;
        event::open(&attr, Target { tid: 0, cpu: cpu as i32 }, Link::Alone)
            .map_err(|errno| diagnose::open_failed("an event for a ring", errno, USER_MODE_LEVEL))
    }

    pub fn wake_at_bytes(config: &Config, ring_bytes: usize) -> usize {
        let most = match config.unwinding {
            Some(_) => WAKE_AT_MOST_BYTES_WHEN_UNWINDING,
            None => WAKE_AT_MOST_BYTES,
        };
        (ring_bytes / WAKE_AT_FRACTION).min(most)
    }

    pub fn new(ring: Ring, owner: OwnedEvent) -> Self {
        Self { ring, owner, polled: 0 }
    }

    /// An event whose threads are gone stays ready for ever. This polls the next writer of the ring instead.
    fn poll_next<'a>(
        &mut self,
        writers: impl Iterator<Item = &'a Writer>,
        epoll: &Epoll,
        token: u64,
    ) -> SysResult<()> {
        let writers = writers.map(|writer| writer.event.as_ref().map(OwnedEvent::tagged));
        let mut candidates = [Some(self.owner.tagged())]
            .into_iter()
            .chain(writers)
            .enumerate()
            .skip(self.polled)
            .filter_map(|(place, tagged)| Some((place, tagged?)));
        candidates.next().map_or(Ok(()), |(_, tagged)| epoll.remove(tagged.checked()?.raw()))?;
        let Some((place, tagged)) = candidates.next() else { return Ok(()) };
        self.polled = place;
        epoll.add(tagged.checked()?.raw(), token)
    }
}

pub struct CpuRing {
    pub cpu: u32,
    pub main: OwnedRing,
    /// For the companions, if the plan has any.
    pub copies: Option<OwnedRing>,
    pub writers: Writers,
    pub losses: Losses,
    /// How far the pass in hand reads the main ring.
    pub head_of_pass: u64,
}

impl CpuRing {
    pub fn new(cpu: u32, main: OwnedRing, copies: Option<OwnedRing>, plan: &Plan) -> Self {
        let writers = Writers {
            totals: vec![EventTotals::default(); plan.events.len()],
            ..Writers::default()
        };
        Self { cpu, main, copies, writers, losses: Losses::default(), head_of_pass: 0 }
    }

    /// The main one first.
    pub fn rings(&self) -> impl Iterator<Item = &OwnedRing> {
        [&self.main].into_iter().chain(&self.copies)
    }

    pub fn add_writer(
        &mut self,
        event: OwnedEvent,
        members: Vec<OwnedEvent>,
        plan: &Plan,
        planned: usize,
        is_late: bool,
    ) {
        self.writers.may_duplicate |= is_late;
        self.writers.all.push(Writer {
            id: event.id,
            event: Some(event),
            members,
            planned: planned as u32,
            is_companion: plan.events[planned].is_companion,
            is_late,
            is_retired: false,
            completes: None,
        });
    }

    pub fn prune(&mut self, plan: &Plan, budget: &mut Budget) {
        for writer in self.writers.all.iter_mut().filter(|writer| writer.is_late) {
            if writer.event.as_ref().is_some_and(|event| event.perf_fd().has_hung_up())
                && let Ok(reading) = writer.read(plan)
                && let Some(event) = writer.event.take()
            {
                self.writers.totals[writer.planned as usize].closed += reading;
                budget.release(event);
                writer.members.drain(..).for_each(|member| budget.release(member));
            }
        }
    }

    /// For when the polled descriptor of one of its rings has hung up.
    pub fn poll_next(&mut self, for_copies: bool, epoll: &Epoll, token: u64) -> SysResult<()> {
        let writers = self.writers.all.iter().filter(|writer| writer.is_companion == for_copies);
        let ring = self.copies.as_mut().filter(|_| for_copies).unwrap_or(&mut self.main);
        ring.poll_next(writers, epoll, token)
    }

    /// Asks the kernel for its counts, if anything may have been lost.
    pub fn read_totals(&mut self, plan: &Plan) -> Result<()> {
        if self.main.ring.was_crowded() {
            let Writers { all, totals, .. } = &mut self.writers;
            totals.iter_mut().for_each(|totals| totals.reading = totals.closed);
            for writer in all {
                totals[writer.planned as usize].reading += writer.read(plan)?;
            }
        }
        Ok(())
    }

    pub fn has_partial_totals(&self) -> bool {
        self.writers.totals.iter().any(|totals| totals.reading.is_partial)
    }

    /// For after `read_totals` and then a drain. Returns the lost records that have not been reported.
    pub fn settle_losses(&mut self, plan: &Plan) -> u64 {
        let mut records = 0;
        let mut samples = 0;
        for (totals, planned) in self.writers.totals.iter_mut().zip(&plan.events) {
            let Reading { count, lost, .. } = totals.reading;
            // `lost` includes an event's other records, such as those of mappings.
            let missing = match (planned.samples_every_occurrence(), plan.counts_losses) {
                (true, true) => count.saturating_sub(totals.samples).min(lost),
                (true, false) => count.saturating_sub(totals.samples),
                (false, _) if planned.attr.sample_period == 0 => 0,
                (false, _) => lost,
            };
            totals.lost_samples = totals.lost_samples.max(missing);
            samples += totals.lost_samples;
            records += if plan.counts_losses { lost } else { missing };
        }
        let unreported = self.losses.raise_to(records);
        // An older kernel does not say whose the other records were.
        let is_uncounted = |planned: &Planned| !planned.samples_every_occurrence();
        if !plan.counts_losses
            && let Some(first) = plan.events.iter().position(is_uncounted)
        {
            let totals = &mut self.writers.totals[first];
            let made = plan.events[first].samples_for(totals.reading.count).unwrap_or(u64::MAX);
            let at_most = made.saturating_sub(totals.samples);
            let lost = totals.lost_samples + self.losses.reported.saturating_sub(samples);
            totals.lost_samples = lost.min(at_most).max(totals.lost_samples);
        }
        unreported
    }

    /// Leaves the losses so far out of all that is reported.
    pub fn forget_losses(&mut self, plan: &Plan) {
        self.settle_losses(plan);
        for totals in &mut self.writers.totals {
            totals.lost_while_attaching = totals.lost_samples;
        }
    }
}
