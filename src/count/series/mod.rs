//! Counters read on a kernel timer, for those that cannot interrupt.

mod merge;
mod powercap;
mod timers;

use std::time::Duration;

use self::merge::{Progress, TickQueue, TickTimes};
use super::counters;
use super::counters::plan::{NO_COLUMN, Subject};
use super::counters::value::{self, Column, Value};
use super::flags::ValueFlags;
use crate::diagnose;
use crate::error::{Context, Error, Result};
use crate::event::{Event, Time};
use crate::sys::os::epoch::Epoch;
use crate::sys::perf::event_clock::EventClock;
use crate::sys::perf::rdpmc::Reading;
use crate::sys::proc::sysfs::SYS;

/// The kernel's floor, and a day.
const INTERVALS_NS: std::ops::RangeInclusive<u64> = 10_000..=86_400_000_000_000;

trait Ticks: Send {
    /// Fills the queues that are empty, and returns how many ticks have been lost in all.
    fn refill(&mut self, queues: &mut [TickQueue]) -> Result<u64>;
    /// Returns false if no tick can ever come.
    fn wait(&mut self, timeout_ms: i32) -> Result<bool>;
}

struct Feed {
    /// The columns of each group's counts.
    members: Vec<Vec<usize>>,
    /// How long it took to start all the groups' timers.
    stagger: u64,
    /// CLOCK_MONOTONIC just before the first started.
    began: u64,
    ticks: Box<dyn Ticks>,
}

pub struct TickStream {
    feed: Feed,
    queues: Vec<TickQueue>,
    pub columns: Vec<Column>,
    readings: Vec<Reading>,
    has_ticked: Vec<bool>,
    /// The largest value so far of each column. An estimate could otherwise go down.
    highest: Vec<f64>,
    window: u64,
    delivered: u64,
    clock: EventClock,
    /// Those of `duration_time`.
    wall_time_columns: Vec<usize>,
    /// There is one group, and after its timer it has each column once, in order.
    is_plain: bool,
    epoch: Epoch,
}

impl TickStream {
    pub fn open(events: &[Event], interval_ns: u64, subject: &Subject) -> Result<Self> {
        if !INTERVALS_NS.contains(&interval_ns) {
            return Err(Error::invalid(format!(
                "the interval must be between 10 microseconds and a day, not {interval_ns} ns"
            )));
        } else if let Subject::Process(..) = subject {
            return Err(Error::invalid("a series follows one thread or some CPUs, not a process"));
        } else if let Some(event) = events.iter().find(|event| event.is_retirement_latency) {
            return Err(Error::invalid(format!(
                "{} is not a count, so a series cannot read it. Use counters",
                event.name
            )));
        } else if let Some(event) =
            events.iter().find(|event| matches!(event.time, Some(Time::User | Time::System)))
        {
            return Err(Error::invalid(format!(
                "{} is not a perf event, so a kernel timer cannot read it. Use task-clock, or counters",
                event.name
            )));
        }
        let clock = EventClock::new();
        let mut columns: Vec<Column> = events
            .iter()
            .map(|event| Column::new(event, !matches!(subject, Subject::Cpus(_))))
            .collect();
        let feed = timers::open(events, &mut columns, subject, interval_ns).or_else(|error| {
            let is_whole_machine =
                SYS.cpus("online").is_ok_and(|online| *subject == Subject::Cpus(online));
            let meters = powercap::Meters::find(SYS, events)
                .filter(|_| is_whole_machine && diagnose::may_fall_back(error.errno));
            for column in &mut columns {
                column.scale = powercap::JOULES_PER_COUNT;
                column.flags = ValueFlags::FROM_RUSAGE;
            }
            powercap::open(meters.ok_or(error)?, interval_ns)
        })?;
        let in_order = || [NO_COLUMN].into_iter().chain(0..events.len());
        let is_plain = matches!(&feed.members[..], [only] if only.iter().copied().eq(in_order()))
            && events.iter().all(|event| event.time.is_none());
        let mut stream = Self {
            is_plain,
            queues: feed.members.iter().map(|members| TickQueue::new(members.len())).collect(),
            readings: vec![Reading::default(); columns.len()],
            has_ticked: vec![false; columns.len()],
            highest: vec![0.0; columns.len()],
            window: (interval_ns / 2 + feed.stagger).min(interval_ns),
            delivered: 0,
            clock,
            wall_time_columns: (0..events.len())
                .filter(|&column| events[column].time.is_some())
                .collect(),
            epoch: Epoch::current().context("map memory")?,
            columns,
            feed,
        };
        // The first call's faults on this code would otherwise be counted in the first tick. No tick is lost.
        let _ = stream.feed.ticks.refill(&mut stream.queues);
        let _ = stream.feed.ticks.wait(0);
        Ok(stream)
    }

    /// Fills `out` and returns the tick's time, or `None` if the timeout passed.
    pub fn next<T: From<Value>>(
        &mut self,
        timeout: Option<Duration>,
        out: &mut [T],
    ) -> Result<Option<u64>> {
        Error::unless_inherited(self.epoch)?;
        let out = counters::room_for(out, self.columns.len())?;
        let clock = self.clock;
        let now = || clock.now_ns();
        let mut give_up_at = None;
        loop {
            let lost = self.feed.ticks.refill(&mut self.queues)?;
            let deadline = match merge::advance(&mut self.queues, self.window, now) {
                Progress::Tick(time) => {
                    let time = clock.to_monotonic(time);
                    self.deliver(time, lost, out);
                    return Ok(Some(time));
                }
                Progress::Incomplete(deadline) => Some(deadline),
                Progress::Idle => None,
            };
            let is_first_wait = give_up_at.is_none();
            let give_up_at = *give_up_at.get_or_insert_with(|| {
                let timeout_ns = timeout.and_then(|timeout| timeout.as_nanos().try_into().ok());
                now().saturating_add(timeout_ns.unwrap_or(u64::MAX))
            });
            if now() >= give_up_at && !is_first_wait {
                return Ok(None);
            }
            let wait_ms = deadline
                .unwrap_or(u64::MAX)
                .min(give_up_at)
                .saturating_sub(now())
                .div_ceil(1_000_000);
            if !self.feed.ticks.wait(wait_ms.min(i32::MAX as u64) as i32)? {
                if deadline.is_none() {
                    return Err(Error::new(
                        libc::ESRCH,
                        "the series' thread has exited, and every tick has been delivered",
                    ));
                }
                self.window = 1;
            }
        }
    }

    fn deliver<T: From<Value>>(&mut self, time: u64, lost: u64, out: &mut [T]) {
        self.delivered += 1;
        let has_always_run = |times: TickTimes| times.enabled == times.running;
        if self.is_plain && self.queues[0].latest_times.is_some_and(has_always_run) {
            self.deliver_exact(lost, out);
        } else {
            self.deliver_summed(time, lost, out);
        }
    }

    /// The usual case, which needs no sums and no scaling.
    fn deliver_exact<T: From<Value>>(&mut self, lost: u64, out: &mut [T]) {
        let counts = self.columns.iter().zip(&self.queues[0].latest_counts[1..]);
        for ((out, highest), (column, &count)) in out.iter_mut().zip(&mut self.highest).zip(counts)
        {
            let value = column.exact(count);
            *highest = value.value;
            *out = Value { samples: self.delivered, lost, ..value }.into();
        }
    }

    fn deliver_summed<T: From<Value>>(&mut self, time: u64, lost: u64, out: &mut [T]) {
        self.readings.fill(Reading::default());
        for (queue, members) in self.queues.iter().zip(&self.feed.members) {
            let Some(times) = queue.latest_times else { continue };
            let counts = members.iter().zip(&queue.latest_counts);
            for (&column, &count) in counts.filter(|&(&column, _)| column != NO_COLUMN) {
                value::add(&mut self.readings[column], count, times.enabled, times.running);
                self.has_ticked[column] = true;
            }
        }
        for &column in &self.wall_time_columns {
            self.readings[column] =
                Reading { raw: time.saturating_sub(self.feed.began), ..Reading::default() };
        }
        for (index, out) in out.iter_mut().enumerate() {
            let mut value = self.columns[index].between(Reading::default(), self.readings[index]);
            if !self.has_ticked[index] {
                value = self.columns[index].not_counted();
            } else if value.flags.contains(ValueFlags::ESTIMATED) {
                value.value = value.value.max(self.highest[index]);
            }
            self.highest[index] = self.highest[index].max(value.value);
            *out = Value { samples: self.delivered, lost, ..value }.into();
        }
    }
}
