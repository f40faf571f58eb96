//! Opens a session's rings and events, all or nothing.

use std::ffi::CString;

use super::config::Config;
use super::cpu_ring::{CpuRing, Writer};
use super::plan::{self, Plan, Planned};
use super::sampler_ids;
use crate::attach::{self, Birth, Budget, Opener};
use crate::diagnose::{self, RingAllowance};
use crate::error::{Context, Error, Result};
use crate::sys::os::mapping::page_size;
use crate::sys::perf::event::{Link, Target, report_mappings};
use crate::sys::perf::record::{Body, Layout, Origin};
use crate::sys::perf::ring::Ring;
use crate::sys::proc::cpus::CpuSet;
use crate::sys::proc::maps::{self, MappedRange, NamedRange};
use crate::sys::proc::procfs::PROC;

/// A mapping from before the recording began.
pub struct KnownMapping {
    pub origin: Origin,
    pub range: MappedRange,
    pub name: CString,
}

pub struct Attachment {
    pub plan: Plan,
    pub cpu_rings: Vec<CpuRing>,
    pub ring_bytes: usize,
    wants_mappings: bool,
    wants_execs: bool,
}

/// What is asked for, rounded up to what the kernel accepts.
pub fn wanted_ring_bytes(config: &Config) -> usize {
    config.ring_bytes.max(page_size()).next_power_of_two()
}

/// By default a session leaves some locked memory for the next, and for the other measurements.
fn first_ring_bytes(config: &Config, rings: usize) -> usize {
    let allowance = config.is_ring_size_default.then(RingAllowance::find).flatten();
    let share = allowance.map(|all| all.default_ring_bytes(rings as u64, page_size() as u64));
    wanted_ring_bytes(config).min(share.unwrap_or(u64::MAX) as usize)
}

/// Halves all the rings until they fit in the locked memory that is left.
fn open_cpu_rings(
    config: &Config,
    plan: &Plan,
    cpus: &CpuSet,
    budget: &mut Budget,
) -> Result<Vec<CpuRing>> {
    let mut bytes = first_ring_bytes(config, cpus.len());
    let mut cpu_rings: Vec<CpuRing> = Vec::new();
    while let Some(&cpu) = cpus.iter().nth(cpu_rings.len()) {
        budget.reserve(1)?;
        let owner = budget.place(CpuRing::open_owner(config, cpu, bytes)?)?;
        match Ring::map(owner.perf_fd(), bytes) {
            Ok(ring) => cpu_rings.push(CpuRing::new(cpu, owner, ring, plan)),
            Err(errno) if Ring::may_fit_smaller(errno, bytes) => {
                cpu_rings
                    .drain(..)
                    .map(|cpu_ring| cpu_ring.owner)
                    .chain([owner])
                    .for_each(|owner| budget.release(owner));
                bytes /= 2;
            }
            Err(errno) => return Err(diagnose::map_failed(errno)),
        }
    }
    Ok(cpu_rings)
}

impl Attachment {
    /// `spare` is how many more descriptors the caller is about to open.
    pub fn open(config: &Config, spare: usize) -> Result<Self> {
        let cpus = config.cpus.clone().map_or_else(|| attach::choose_cpus(None, "present"), Ok)?;
        let plan = plan::plan(config, &cpus)?;
        let mut single_threads: Vec<i32> =
            plan.events.iter().filter_map(|planned| planned.thread).collect();
        let mut budget = Budget::new(config.budget)?;
        budget.set_aside(spare);
        // Refuse before opening anything.
        let per_thread = plan.events.len() - single_threads.len();
        let threads = if per_thread > 0 { PROC.thread_count(config.pid) } else { 0 };
        budget.reserve(cpus.len() * (1 + single_threads.len() + threads * per_thread))?;
        budget.refund();
        let cpu_rings = open_cpu_rings(config, &plan, &cpus, &mut budget)?;
        let ring_bytes = cpu_rings.first().map_or(0, |cpu_ring| cpu_ring.ring.bytes());
        budget.reserve(cpus.len() * single_threads.len())?;
        let mut attachment = Self {
            plan,
            cpu_rings,
            ring_bytes,
            wants_mappings: config.mappings,
            wants_execs: config.execs,
        };

        single_threads.dedup();
        for tid in single_threads {
            if (tid > 0 && !PROC.has_thread(config.pid, tid))
                || !attachment.open_events(Some(tid), tid, false, &mut budget)?
            {
                return Err(attach::no_such_thread(config.pid, tid));
            }
        }
        if attachment.follows_all_threads()
            && !attach::follow_threads(config.pid, config.max_rounds, &mut budget, &mut attachment)?
        {
            let message = format!(
                "new threads kept starting others faster than they could be attached, for {} \
                 rounds. Try again, or raise max_attach_iterations",
                config.max_rounds
            );
            return Err(Error::new(libc::EAGAIN, message));
        }
        Ok(attachment)
    }

    fn follows_all_threads(&self) -> bool {
        self.plan.events.first().is_some_and(|planned| planned.thread.is_none())
    }

    /// Opens on `tid` the events that are planned for `scope`. Returns false if it has exited.
    fn open_events(
        &mut self,
        scope: Option<i32>,
        tid: i32,
        late: bool,
        budget: &mut Budget,
    ) -> Result<bool> {
        // Just one event of each thread on each CPU reports its mappings, forks and exit.
        let should_track = scope.is_none() || !self.follows_all_threads();
        for cpu_ring in &mut self.cpu_rings {
            let cpu = cpu_ring.cpu;
            let in_scope = |(_, planned): &(usize, &Planned)| {
                planned.thread == scope
                    && planned.cores.as_ref().is_none_or(|cores| cores.contains(&cpu))
            };
            let last = self.plan.events.iter().enumerate().rfind(in_scope).map(|(index, _)| index);
            for (index, planned) in self.plan.events.iter().enumerate().filter(in_scope) {
                let mut attr = planned.attr;
                if should_track && Some(index) == last {
                    attr.set_task(1);
                    attr.set_comm(self.wants_execs.into());
                    report_mappings(&mut attr, self.wants_mappings);
                }
                let target = Target { tid, cpu: cpu_ring.cpu as i32 };
                let link = Link::WritingTo(cpu_ring.owner.perf_fd());
                let opened = attach::open(&planned.name, &attr, target, link, Some(budget));
                let Some(event) = attach::unless_exited(opened)? else {
                    return Ok(false);
                };
                sampler_ids::remember(event.id, &attr);
                cpu_ring.add_writer(event, index, late);
            }
        }
        Ok(true)
    }

    /// Empties the rings of what was recorded while attaching.
    fn discard(&mut self, mut visit: impl FnMut(&Writer, Origin, Body<'_>)) {
        for CpuRing { ring, writers, losses, .. } in &mut self.cpu_rings {
            ring.drain(|raw| {
                let Some((origin, body)) = Layout::BASIC.parse(raw) else { return };
                if let Body::Lost(records) = body {
                    losses.add_from_ring(records);
                } else if let Some(writer) =
                    writers.find(origin.id).map(|index| &writers.all[index])
                {
                    let is_countable =
                        self.plan.events[writer.planned as usize].samples_every_occurrence();
                    losses.countable_samples +=
                        u64::from(is_countable && matches!(body, Body::Sample(_)));
                    visit(writer, origin, body);
                }
            });
        }
    }

    /// Starts the record proper: forgets samples and losses so far, and returns the mappings.
    pub fn begin(&mut self, pid: i32) -> Result<Vec<KnownMapping>> {
        self.discard(|_, _, _| ());
        let existing = self.wants_mappings.then(|| maps::of_process(pid)).transpose();
        let origin = Origin { pid, tid: pid, ..Origin::default() };
        let existing = existing.context("read the mappings in /proc")?.into_iter().flatten();
        let mut mappings: Vec<_> = existing
            .map(|NamedRange { range, name }| KnownMapping { origin, range, name })
            .collect();
        let mut totals = Vec::with_capacity(self.cpu_rings.len());
        for cpu_ring in &mut self.cpu_rings {
            totals.push(if cpu_ring.ring.was_crowded() {
                cpu_ring.read_total(&self.plan)?
            } else {
                0
            });
        }
        self.discard(|_, origin, body| {
            if let Body::Mmap(range, name) = body
                && origin.pid == pid
            {
                let origin = Origin { time: 0, ..origin };
                mappings.push(KnownMapping { origin, range, name: name.into() });
            }
        });
        for (cpu_ring, total) in self.cpu_rings.iter_mut().zip(totals) {
            cpu_ring.settle_losses(&self.plan, total);
        }
        Ok(mappings)
    }
}

impl Opener for Attachment {
    fn descriptors_per_thread(&self) -> usize {
        self.cpu_rings.len()
            * self.plan.events.iter().filter(|planned| planned.thread.is_none()).count()
    }

    fn open_thread(&mut self, tid: i32, late: bool, budget: &mut Budget) -> Result<bool> {
        if late {
            // A fork record from the event that was opened last shows that the parent has inherited all of
            // them. Only forks on that event's CPU give such a record, so each thread ends on another CPU.
            self.cpu_rings.rotate_left(1);
        }
        let is_open = self.open_events(None, tid, late, budget)?;
        let writers =
            self.cpu_rings.iter_mut().flat_map(|cpu_ring| cpu_ring.writers.all.last_mut());
        if is_open && let Some(last) = writers.max_by_key(|writer| writer.id) {
            last.completes = Some(tid);
        }
        Ok(is_open)
    }

    fn prune(&mut self, budget: &mut Budget) -> Result<Vec<i32>> {
        self.cpu_rings.iter_mut().for_each(|cpu_ring| cpu_ring.prune(&self.plan, budget));
        Ok(Vec::new())
    }

    fn births(&mut self) -> Vec<Birth> {
        let mut births = Vec::new();
        self.discard(|writer, origin, body| {
            if let Body::Fork(task) = body {
                let parent_inherited_all =
                    writer.completes.is_some_and(|opened| opened != task.parent_tid);
                births.push(Birth {
                    parent: task.parent_tid,
                    child: task.tid,
                    time: origin.time,
                    parent_inherited_all,
                });
            }
        });
        births
    }
}
