//! Opens a session's rings and events, all or nothing.

use std::ffi::CString;

use super::config::Config;
use super::cpu_ring::{CpuRing, OwnedRing, Writer};
use super::group::{Group, Sampler};
use super::plan::{self, Plan, Planned};
use super::ring_sizes::{self, RingSizes};
use crate::attach::{self, Birth, Budget, Opener, Reach};
use crate::error::{Context, Error, Result};
use crate::sys::SysResult;
use crate::sys::perf::event::{Target, report_mappings};
use crate::sys::perf::record::{Body, Layout, Origin};
use crate::sys::proc::maps::{self, MappedRange, NamedRange};
use crate::sys::proc::procfs::PROC;

/// A mapping from before the recording began.
pub struct KnownMapping {
    pub origin: Origin,
    pub range: MappedRange,
    pub name: CString,
}

fn known_mappings(pid: i32) -> SysResult<Vec<KnownMapping>> {
    let origin = Origin { pid, tid: pid, ..Origin::default() };
    let known = |NamedRange { range, name }| KnownMapping { origin, range, name };
    Ok(maps::of_process(pid)?.into_iter().map(known).collect())
}

pub struct Attachment {
    pub plan: Plan,
    pub cpu_rings: Vec<CpuRing>,
    pub sizes: RingSizes,
    wants_mappings: bool,
    /// Unwinding needs the mappings of code.
    wants_code: bool,
    wants_execs: bool,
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
        let per_thread = plan.descriptors(true);
        let on_single_threads = plan.descriptors(false);
        let threads = if per_thread > 0 { PROC.thread_count(config.pid) } else { 0 };
        let rings = 1 + usize::from(plan.has_companions());
        budget.reserve(cpus.len() * (rings + on_single_threads + threads * per_thread))?;
        budget.refund();
        let (cpu_rings, sizes) = ring_sizes::open_cpu_rings(config, &plan, &cpus, &mut budget)?;
        budget.reserve(cpus.len() * on_single_threads)?;
        let mut attachment = Self {
            plan,
            cpu_rings,
            sizes,
            wants_mappings: config.mappings,
            wants_code: config.unwinding.is_some(),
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
            && !attach::follow_threads(
                config.pid,
                config.reach,
                config.max_rounds,
                &mut budget,
                &mut attachment,
            )?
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
                    report_mappings(&mut attr, self.wants_mappings || self.wants_code);
                    attr.set_mmap_data(self.wants_mappings.into());
                }
                if planned.layout.has_stack_copy() {
                    attr.sample_stack_user = self.sizes.stack_copy_bytes(planned) as u32;
                }
                let target = Target { tid, cpu: cpu_ring.cpu as i32 };
                let ring = cpu_ring.copies.as_ref().filter(|_| planned.is_companion);
                let owner = ring.unwrap_or(&cpu_ring.main).owner.perf_fd();
                let opened = Sampler { planned, attr, target, ring: owner }.open(budget);
                let Some(Group { event, members }) = attach::unless_exited(opened)? else {
                    return Ok(false);
                };
                cpu_ring.add_writer(event, members, &self.plan, index, late);
            }
        }
        Ok(true)
    }

    /// Empties the rings of what was recorded while attaching.
    fn discard(&mut self, mut visit: impl FnMut(&Writer, Origin, Body<'_>)) {
        for CpuRing { main, copies, writers, losses, .. } in &mut self.cpu_rings {
            copies.iter_mut().for_each(|OwnedRing { ring, .. }| ring.skip());
            main.ring.drain(|raw| {
                let Some((origin, body)) = Layout::BASIC.parse(raw) else { return };
                if let Body::Lost(records) = body {
                    losses.add_from_ring(records);
                } else if let Some(writer) =
                    writers.find(origin.id).map(|index| &writers.all[index])
                {
                    writers.totals[writer.planned as usize].samples += u64::from(raw.is_sample());
                    visit(writer, origin, body);
                }
            });
        }
    }

    /// Starts the record proper: forgets samples and losses so far, and returns the mappings.
    pub fn begin(&mut self, pid: i32, reach: Reach) -> Result<Vec<KnownMapping>> {
        self.discard(|_, _, _| ());
        let wants_any = (self.wants_mappings || self.wants_code) && reach != Reach::NextCommand;
        let mut mappings = Vec::new();
        let others = reach.other_processes(pid);
        if wants_any {
            mappings = known_mappings(pid).context("read the mappings in /proc")?;
            mappings.extend(others.iter().flat_map(|&other| known_mappings(other)).flatten());
        }
        for cpu_ring in &mut self.cpu_rings {
            cpu_ring.read_totals(&self.plan)?;
        }
        self.discard(|_, origin, body| {
            if let Body::Mmap(range, name) = body
                && (origin.pid == pid || others.contains(&origin.pid))
            {
                let origin = Origin { time: 0, ..origin };
                mappings.push(KnownMapping { origin, range, name: name.into() });
            }
        });
        self.cpu_rings.iter_mut().for_each(|cpu_ring| cpu_ring.forget_losses(&self.plan));
        Ok(mappings)
    }
}

impl Opener for Attachment {
    fn descriptors_per_thread(&self) -> usize {
        self.cpu_rings.len() * self.plan.descriptors(true)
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
