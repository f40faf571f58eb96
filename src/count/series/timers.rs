//! Groups led by a kernel timer, each of whose ticks records the members.

use perf_event_open_sys::bindings as abi;

use super::merge::{BATCH_TICKS, TickQueue, TickTimes};
use super::{Feed, Ticks};
use crate::attach::{self, Budget, BudgetRules};
use crate::count::counters::plan::{
    self, GroupKey, GroupPlan, Located, Member, NO_COLUMN, Separation, Subject,
};
use crate::count::counters::value::Column;
use crate::count::flags::ValueFlags;
use crate::diagnose;
use crate::error::{Context, Error, Result};
use crate::event::{self, Coverage, Event};
use crate::sys::Errno;
use crate::sys::os::clock;
use crate::sys::os::poll::{Epoll, Ready};
use crate::sys::perf::event::{Target, set_clock};
use crate::sys::perf::event_clock::EventClock;
use crate::sys::perf::rdpmc::Reading;
use crate::sys::perf::record::{Body, GroupReading, Layout};
use crate::sys::perf::ring::Ring;
use crate::sys::perf::tagged_fd::OwnedEvent;
use crate::sys::proc::cpus::CpuSet;

/// Some 1,500 ticks of one event, and small enough for an ordinary user to have one on every CPU.
const RING_BYTES: usize = 128 << 10;

/// A tick counts for the next period if it is within one part in this many of it.
const EARLINESS: u64 = 10;

/// After this long with no tick, it looks whether its groups get onto the PMU at all.
const STARVATION_MS: i32 = 1000;
const NO_ROOM: &str = "the PMU has no room for the series' events beside those that are pinned there. The NMI \
    watchdog takes one counter: count fewer events, or run `sysctl kernel.nmi_watchdog=0`";

struct TimedGroup {
    events: Vec<OwnedEvent>,
    /// The timer's place among them. It leads, unless `slots` has to.
    place: usize,
    ring: Ring,
    /// The group's times at the last look for starvation.
    last_look: Reading,
    /// The timer's count at the last tick.
    elapsed_ns: u64,
    lost: u64,
    /// Ticks may have been lost since the last record, and there may never be another.
    needs_read: bool,
    /// The host has closed the descriptor of one, which took it out of the group.
    has_lost_member: bool,
}

pub struct Timers {
    timers: Vec<TimedGroup>,
    epoll: Epoll,
    alive: usize,
    /// Every group needs the PMU, so none may ever tick.
    can_starve: bool,
    interval_ns: u64,
}

fn timer_event(subject: &Subject, interval_ns: u64, cpu: i32) -> Result<Member> {
    let is_of_cpus = matches!(subject, Subject::Cpus(_));
    let name = if is_of_cpus { "cpu-clock" } else { "task-clock" };
    let config =
        if is_of_cpus { abi::PERF_COUNT_SW_CPU_CLOCK } else { abi::PERF_COUNT_SW_TASK_CLOCK };
    let mut part = event::plain_part(abi::PERF_TYPE_SOFTWARE, config.into());
    part.attr.sample_period = interval_ns;
    part.attr.wakeup_events = 1;
    event::permit(name, &mut part, Target::for_trial(cpu))?;
    Layout::BASIC.with_group().apply(&mut part.attr);
    Ok(Member::new(NO_COLUMN, name, &part))
}

pub fn open(
    events: &[Event],
    columns: &mut [Column],
    subject: &Subject,
    interval_ns: u64,
) -> Result<Feed> {
    let mut plans: Vec<GroupPlan> = Vec::new();
    let has_kinds_of_core = events
        .iter()
        .flat_map(|event| &event.parts)
        .any(|part| matches!(part.coverage, Coverage::Cores(_)));
    let mut uncovered =
        if has_kinds_of_core { attach::choose_cpus(None, "online")? } else { CpuSet::new() };
    for (index, (event, column)) in events.iter().zip(&mut *columns).enumerate() {
        for Located { part, cpus } in plan::fit(event, subject, column)? {
            match (subject, &part.coverage) {
                (Subject::Thread(_), Coverage::Cores(own)) => {
                    uncovered.retain(|cpu| !own.contains(cpu))
                }
                _ => uncovered.clear(),
            }
            let member = Member::new(index, &event.name, &part);
            plan::add_member(
                &mut plans,
                GroupKey { apart: Separation::None, hardware: part.hardware, cpus },
                member,
            );
        }
    }
    // A thread that is on a kind of core without these events looks starved too.
    let can_starve = uncovered.is_empty() && plans.iter().all(|plan| plan.key.hardware.is_some());
    let mut places = Vec::new();
    for plan in &mut plans {
        places.push(usize::from(plan.lead_with_slots()));
        for index in plan.columns_in_leaders_modes() {
            columns[index].flags |= ValueFlags::MODIFIER_IGNORED;
        }
        if plan.key.hardware.is_some() && plan.would_never_run() {
            return Err(Error::new(libc::EBUSY, NO_ROOM));
        }
    }
    let tid = match *subject {
        Subject::Thread(tid) | Subject::Process(tid, _) => tid,
        Subject::Cpus(_) => -1,
    };
    let mut budget = (tid == -1).then(|| Budget::new(BudgetRules::default())).transpose()?;
    let descriptors = plans.iter().map(|plan| plan.key.cpus.len() * (1 + plan.members.len())).sum();
    budget.as_mut().map_or(Ok(()), |budget| budget.reserve(descriptors))?;
    let epoll = Epoll::new().context("create an epoll descriptor")?;
    let mut timers = Vec::new();
    let mut members = Vec::new();
    for (mut plan, place) in plans.into_iter().zip(places) {
        plan.members.insert(place, timer_event(subject, interval_ns, plan.key.cpus[0])?);
        let columns: Vec<usize> = plan.members.iter().map(|member| member.column).collect();
        plan.members
            .iter_mut()
            .for_each(|member| set_clock(&mut member.attr, Some(libc::CLOCK_MONOTONIC)));
        for &cpu in &plan.key.cpus {
            let events = plan.open(Target { tid, cpu }, budget.as_mut())?;
            let ring = Ring::map_at_most(events[place].perf_fd(), RING_BYTES)
                .map_err(diagnose::map_failed)?;
            epoll
                .add(events[place].perf_fd().raw(), timers.len() as u64)
                .context("poll an event")?;
            timers.push(TimedGroup {
                events,
                place,
                ring,
                last_look: Reading::default(),
                elapsed_ns: 0,
                lost: 0,
                needs_read: false,
                has_lost_member: false,
            });
            members.push(columns.clone());
        }
    }
    let began = clock::now_ns(libc::CLOCK_MONOTONIC);
    timers
        .iter()
        .try_for_each(|timer| timer.events[0].perf_fd().enable())
        .context("start a timer")?;
    let stagger = clock::now_ns(libc::CLOCK_MONOTONIC) - began;
    Ok(Feed {
        members,
        stagger,
        began,
        ticks: Box::new(Timers { alive: timers.len(), timers, epoll, can_starve, interval_ns }),
    })
}

fn read_group<'a>(events: &[OwnedEvent], words: &'a mut Vec<u64>) -> Result<GroupReading<'a>> {
    words.resize(GroupReading::words_for(events.len()), 0);
    events[0].tagged().read(words).context("read a counter")?;
    GroupReading::take(&mut &words[..]).ok_or_else(Error::bug)
}

impl TimedGroup {
    /// Whether it has waited for the PMU since the last look, and never had it.
    fn is_starved(&mut self) -> Result<bool> {
        let GroupReading { enabled, running, .. } = read_group(&self.events, &mut Vec::new())?;
        let last = std::mem::replace(&mut self.last_look, Reading { raw: 0, enabled, running });
        let waited_ms = enabled.saturating_sub(last.enabled) / 1_000_000;
        Ok(running == last.running && waited_ms >= STARVATION_MS as u64 / 4)
    }

    fn refill(&mut self, queue: &mut TickQueue, interval_ns: u64) -> Result<()> {
        let Self { events, place, ring, elapsed_ns, lost, needs_read, has_lost_member, .. } = self;
        // The timer's count shows every missing tick: dropped, skipped, or due in kernel mode.
        let mut add = |queue: &mut TickQueue, time: u64, group: GroupReading<'_>, at_least: u64| {
            let elapsed_now = group.counts[*place];
            let periods =
                (elapsed_now.saturating_sub(*elapsed_ns) + interval_ns / EARLINESS) / interval_ns;
            if periods >= at_least {
                *elapsed_ns = elapsed_now;
                *lost += periods.saturating_sub(1);
                queue.waiting.push(
                    TickTimes { time, enabled: group.enabled, running: group.running },
                    group.counts,
                );
            }
        };
        while queue.waiting.is_empty() && !ring.is_empty() {
            ring.drain_at_most(BATCH_TICKS, |raw| match Layout::BASIC.with_group().parse(raw) {
                Some((origin, Body::Sample(sample)))
                    if sample.group.counts.len() == events.len() =>
                {
                    add(queue, origin.time, sample.group, 0)
                }
                Some((_, Body::Sample(_))) => *has_lost_member = true,
                _ => {}
            });
        }
        if *has_lost_member && queue.waiting.is_empty() {
            return Err(Error::system("read a counter", Errno(libc::EBADF)));
        }
        *needs_read |= ring.take_crowded();
        if queue.waiting.is_empty() && std::mem::take(needs_read) {
            let mut words = Vec::new();
            let group = read_group(events, &mut words)?;
            // A record that came meanwhile may be older than this reading, and serves as well.
            if ring.is_empty() {
                add(queue, EventClock::new().now_ns(), group, 1);
            }
        }
        Ok(())
    }
}

impl Ticks for Timers {
    fn refill(&mut self, queues: &mut [TickQueue]) -> Result<u64> {
        for (timer, queue) in
            self.timers.iter_mut().zip(queues).filter(|(_, queue)| queue.waiting.is_empty())
        {
            timer.refill(queue, self.interval_ns)?;
        }
        Ok(self.timers.iter().map(|timer| timer.lost).max().unwrap_or(0))
    }

    fn wait(&mut self, timeout_ms: i32) -> Result<bool> {
        if self.alive == 0 {
            return Ok(false);
        }
        let may_look = self.can_starve && timeout_ms > STARVATION_MS;
        let timeout_ms = if may_look { STARVATION_MS } else { timeout_ms };
        let mut is_silent = true;
        for Ready { token, has_hung_up } in
            self.epoll.wait(timeout_ms).context("wait for a tick")?
        {
            is_silent = false;
            if has_hung_up {
                let timer = &mut self.timers[token as usize];
                let event = timer.events[timer.place].tagged().checked();
                event
                    .and_then(|event| self.epoll.remove(event.raw()))
                    .context("stop polling an event")?;
                timer.needs_read = true;
                self.alive -= 1;
            }
        }
        if may_look && is_silent {
            let starved =
                self.timers.iter_mut().map(TimedGroup::is_starved).collect::<Result<Vec<_>>>()?;
            if !starved.contains(&false) {
                return Err(Error::new(libc::EBUSY, NO_ROOM));
            }
        }
        Ok(true)
    }
}
