//! Groups led by a kernel timer, each of whose ticks records the members.

use perf_event_open_sys::bindings as abi;

use super::merge::Queue;
use super::{Feed, Ticks};
use crate::attach::{self, Budget, BudgetRules};
use crate::counter::plan::{self, GroupPlan, Key, Member, Scope};
use crate::counter::value::Column;
use crate::diagnosis;
use crate::error::{Context, Error, Result};
use crate::event::{self, Event};
use crate::sys::Errno;
use crate::sys::clock::{self, EventClock};
use crate::sys::event::{Target, set_clock};
use crate::sys::kept::Held;
use crate::sys::poll::Epoll;
use crate::sys::record::{Body, GroupReading, Layout};
use crate::sys::ring::Ring;

/// Some 1,500 ticks of one event, and small enough for an ordinary user to have one on every CPU.
const RING_BYTES: usize = 128 << 10;

/// A tick counts for the next period if it is within one part in this many of it.
const EARLINESS: u64 = 10;

struct Timer {
    events: Vec<Held>,
    ring: Ring,
    /// The leader's count at the last tick.
    elapsed_ns: u64,
    lost: u64,
    /// Ticks may have been lost since the last record, and there may never be another.
    needs_read: bool,
    /// The host has closed the descriptor of one, which took it out of the group.
    has_lost_member: bool,
}

pub struct Timers {
    timers: Vec<Timer>,
    epoll: Epoll,
    alive: usize,
    interval_ns: u64,
}

fn leader(scope: &Scope, interval_ns: u64, cpu: i32) -> Result<Member> {
    let (name, config) = match scope {
        Scope::Cpus(_) => ("cpu-clock", abi::PERF_COUNT_SW_CPU_CLOCK),
        _ => ("task-clock", abi::PERF_COUNT_SW_TASK_CLOCK),
    };
    let mut part = event::plain_part(abi::PERF_TYPE_SOFTWARE, config.into());
    (part.attr.sample_period, part.attr.wakeup_events) = (interval_ns, 1);
    event::permit(name, &mut part, Target::for_trial(cpu))?;
    Layout::BASIC.with_group().apply(&mut part.attr);
    Ok(Member { column: usize::MAX, name: name.into(), attr: part.attr })
}

pub fn open(
    events: &[Event],
    columns: &mut [Column],
    scope: &Scope,
    interval_ns: u64,
) -> Result<Feed> {
    let mut plans: Vec<GroupPlan> = Vec::new();
    for (index, (event, column)) in events.iter().zip(columns).enumerate() {
        for (part, cpus) in plan::fit(event, scope, column)? {
            let member = Member { column: index, name: event.name.clone(), attr: part.attr };
            plan::add_member(
                &mut plans,
                Key { apart: None, hardware: part.hardware, cpus },
                member,
            );
        }
    }
    let (tid, mut budget) = match *scope {
        Scope::Thread(tid) | Scope::Process(tid) => (tid, None),
        Scope::Cpus(_) => (-1, Some(Budget::new(BudgetRules::default())?)),
    };
    let descriptors = plans.iter().map(|plan| plan.key.cpus.len() * (1 + plan.members.len())).sum();
    budget.as_mut().map_or(Ok(()), |budget| budget.reserve(descriptors))?;
    let (epoll, mut timers, mut members) =
        (Epoll::new().to("create an epoll descriptor")?, Vec::new(), Vec::new());
    for mut plan in plans {
        let columns: Vec<usize> = plan.members.iter().map(|member| member.column).collect();
        plan.members.insert(0, leader(scope, interval_ns, plan.key.cpus[0])?);
        plan.members
            .iter_mut()
            .for_each(|member| set_clock(&mut member.attr, Some(libc::CLOCK_MONOTONIC)));
        for &cpu in &plan.key.cpus {
            let events = plan
                .open(Target { tid, cpu }, budget.as_mut())?
                .ok_or_else(|| attach::no_such_thread(tid, tid))?;
            let ring =
                Ring::map_at_most(events[0].event(), RING_BYTES).map_err(diagnosis::map_failed)?;
            epoll.add(events[0].event().raw(), timers.len() as u64).to("poll an event")?;
            timers.push(Timer {
                events,
                ring,
                elapsed_ns: 0,
                lost: 0,
                needs_read: false,
                has_lost_member: false,
            });
            members.push(columns.clone());
        }
    }
    let began = clock::now_ns(libc::CLOCK_MONOTONIC);
    timers.iter().try_for_each(|timer| timer.events[0].event().enable()).to("start a timer")?;
    let stagger = clock::now_ns(libc::CLOCK_MONOTONIC) - began;
    Ok(Feed {
        members,
        stagger,
        ticks: Box::new(Timers { alive: timers.len(), timers, epoll, interval_ns }),
    })
}

impl Timer {
    fn refill(&mut self, queue: &mut Queue, interval_ns: u64) -> Result<()> {
        let Self { events, ring, elapsed_ns, lost, needs_read, has_lost_member } = self;
        // The leader's count shows every missing tick: dropped, skipped, or due in kernel mode.
        let mut add = |queue: &mut Queue, time: u64, group: GroupReading<'_>, at_least: u64| {
            let periods = (group.counts[0].saturating_sub(*elapsed_ns) + interval_ns / EARLINESS)
                / interval_ns;
            if periods >= at_least {
                (*elapsed_ns, *lost) = (group.counts[0], *lost + periods.saturating_sub(1));
                queue
                    .words
                    .extend([time, group.enabled, group.running].iter().chain(&group.counts[1..]));
            }
        };
        ring.drain(|raw| match Layout::BASIC.with_group().parse(raw) {
            Some((origin, Body::Sample(sample))) if sample.group.counts.len() == events.len() => {
                add(queue, origin.time, sample.group, 0)
            }
            Some((_, Body::Sample(_))) => *has_lost_member = true,
            _ => {}
        });
        if *has_lost_member && queue.words.is_empty() {
            return Err(Error::system("read a counter", Errno(libc::EBADF)));
        }
        *needs_read |= ring.take_crowded();
        if queue.words.is_empty() && std::mem::take(needs_read) {
            let mut words = vec![0; GroupReading::HEADER_WORDS + events.len()];
            events[0].kept().read(&mut words).to("read a counter")?;
            // A record that came meanwhile may be older than this reading, and serves as well.
            let reading = GroupReading::take(&mut &words[..]).filter(|_| ring.is_empty());
            reading.inspect(|&group| add(queue, EventClock::new().now_ns(), group, 1));
        }
        Ok(())
    }
}

impl Ticks for Timers {
    fn refill(&mut self, queues: &mut [Queue]) -> Result<u64> {
        for (timer, queue) in
            self.timers.iter_mut().zip(queues).filter(|(_, queue)| queue.words.is_empty())
        {
            timer.refill(queue, self.interval_ns)?;
        }
        Ok(self.timers.iter().map(|timer| timer.lost).max().unwrap_or(0))
    }

    fn wait(&mut self, timeout_ms: i32) -> Result<bool> {
        if self.alive == 0 {
            return Ok(false);
        }
        for (index, _) in self
            .epoll
            .wait(timeout_ms)
            .to("wait for a tick")?
            .filter(|&(_, has_hung_up)| has_hung_up)
        {
            let leader = self.timers[index as usize].events[0].kept().checked();
            leader
                .and_then(|leader| self.epoll.remove(leader.raw()))
                .to("stop polling an event")?;
            self.timers[index as usize].needs_read = true;
            self.alive -= 1;
        }
        Ok(true)
    }
}
