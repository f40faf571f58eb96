//! Decides which records reach the listener, and hands them over.

use std::ffi::CStr;

use super::config::{Config, Consumer, SessionStats};
use super::cpu_ring::{CpuRing, Losses, Writers};
use super::dedup::Occurrence;
use super::foreign;
use super::order::{Order, Tag};
use super::own_time::OwnTime;
use super::plan::{Plan, Planned};
use super::stack_copies::StackCopies;
use crate::sys::perf::record::{Body, Layout, Origin, Raw, SampleRecord, SampleSource};
use crate::sys::perf::ring::Records;
use crate::sys::proc::procfs::PROC;

/// What the consumer is told about the samples of one planned event.
#[derive(Clone, Copy)]
struct Attribution {
    spec: u32,
    layout: Layout,
    fixed_period: Option<u64>,
}

/// The last step, after any sorting.
pub struct Outlet {
    attributions: Vec<Attribution>,
    time_offset: u64,
    pub stack_copies: Option<Box<StackCopies>>,
    pub stats: SessionStats,
}

impl Outlet {
    #[inline(always)]
    pub fn send(&mut self, consumer: &mut impl Consumer, tag: Tag, raw: Raw<'_>) {
        let Attribution { spec, layout, fixed_period } = self.attributions[tag.planned as usize];
        let Some((mut origin, body)) = layout.parse(raw) else {
            self.stats.skipped += 1;
            return;
        };
        let stamped = origin;
        origin.time = origin.time.wrapping_add(self.time_offset);
        let mut sample = match body {
            Body::Sample(sample) => match &mut self.stack_copies {
                Some(copies) => copies.unwinder.unwind(stamped, sample),
                None => sample,
            },
            Body::SwitchOut => SampleRecord::default(),
            Body::Mmap(region, name) => return consumer.mapping(origin, region, name),
            Body::Fork(task) => return consumer.fork(origin.time, task),
            Body::Exit(task) => return consumer.exit(origin.time, task),
            Body::Exec(name) => return self.send_exec(consumer, stamped, name),
            Body::Rename(tid, name) => return consumer.rename(tid, name),
            Body::Lost(_) | Body::Throttle | Body::Other => return,
        };
        self.stats.samples += 1;
        sample.period = fixed_period.unwrap_or(sample.period);
        consumer.sample(spec, tag.cpu, origin, &sample);
    }

    #[cold]
    fn send_exec(&mut self, consumer: &mut impl Consumer, stamped: Origin, name: &CStr) {
        let program = self.stack_copies.as_mut().map(|copies| copies.programs.take(stamped));
        let origin = Origin { time: stamped.time.wrapping_add(self.time_offset), ..stamped };
        consumer.exec(origin, name, program.unwrap_or_default());
    }

    /// Sends the samples at the front of `batch` that come from `checked_source`. This is the hot loop.
    #[inline(never)]
    fn send_run<const IS_BASIC: bool>(
        &mut self,
        consumer: &mut impl Consumer,
        checked_source: &CheckedSource,
        batch: &mut Records<'_>,
    ) -> u64 {
        let Attribution { spec, layout, fixed_period } =
            self.attributions[checked_source.tag.planned as usize];
        let layout = if IS_BASIC { Layout::BASIC } else { layout };
        let mut rest = batch.clone();
        let mut samples = 0;
        loop {
            let mut after = rest.clone();
            let next =
                after.next().filter(|raw| raw.sample_source() == Some(checked_source.source));
            let Some((mut origin, mut sample)) = next.and_then(|raw| layout.parse_sample(raw))
            else {
                break;
            };
            if !IS_BASIC && let Some(copies) = &mut self.stack_copies {
                sample = copies.unwinder.unwind(origin, sample);
            }
            origin.time = origin.time.wrapping_add(self.time_offset);
            sample.period = fixed_period.unwrap_or(sample.period);
            consumer.sample(spec, checked_source.tag.cpu, origin, &sample);
            rest = after;
            samples += 1;
        }
        *batch = rest;
        self.stats.samples += samples;
        samples
    }

    pub fn report_lost(&mut self, consumer: &mut impl Consumer, records: u64) {
        if records > 0 {
            self.stats.lost += records;
            self.stack_copies.iter_mut().for_each(|copies| copies.may_lack_code = true);
            consumer.lost(records);
        }
    }
}

pub struct Delivery {
    pub outlet: Outlet,
    pub order: Option<Order>,
    /// `None` lets forked children through.
    only_pid: Option<i32>,
    pub saw_child: bool,
    /// Otherwise they are recorded only for unwinding.
    pub delivers_mappings: bool,
    /// Also of children that are not followed, as a fork explains the parent's faults.
    delivers_all_forks: bool,
    /// The sample in hand without its copy of the stack, kept to save an allocation.
    short_sample: Vec<u64>,
    /// The library's reader thread and the one before it.
    pub readers: [ReaderThread; 2],
}

#[derive(Clone, Copy, Default)]
pub struct ReaderThread {
    pub tid: i32,
    /// After this time its id may be another thread's.
    pub exited: u64,
}

impl ReaderThread {
    fn is(&self, tid: i32, time: u64) -> bool {
        self.tid == tid && tid != 0 && time <= self.exited
    }
}

/// A source whose samples need no checks. The one that wrote the last sample usually writes the next.
struct CheckedSource {
    source: SampleSource,
    tag: Tag,
}

impl CheckedSource {
    /// Takes its samples off the front of `batch`, and returns how many.
    #[inline(never)]
    fn hold_back(&self, order: &mut Order, batch: &mut Records<'_>) -> u64 {
        let run = order.latest_run(self.tag.cpu);
        let mut samples = 0;
        loop {
            let mut after = batch.clone();
            let next = after.next().filter(|raw| raw.sample_source() == Some(self.source));
            let sample = next.and_then(|raw| Some((Layout::BASIC.parse_sample(raw)?.0.time, raw)));
            if !sample.is_some_and(|(time, raw)| run.push(time, self.tag.planned, raw)) {
                return samples;
            }
            *batch = after;
            samples += 1;
        }
    }
}

/// What the checks on one ring's records need.
struct Checks<'a> {
    cpu: u32,
    writers: &'a mut Writers,
    losses: &'a mut Losses,
    plan: &'a Plan,
    own_times: &'a [OwnTime],
}

impl Delivery {
    pub fn new(config: &Config, plan: &Plan, stats: SessionStats) -> Self {
        let time_offset = config.clock.map_or(0, |clock| PROC.time_namespace_offset(clock)) as u64;
        let attribution = |planned: &Planned| Attribution {
            spec: planned.spec,
            layout: planned.layout,
            fixed_period: planned.fixed_period(),
        };
        let attributions = plan.events.iter().map(attribution).collect();
        let files = config.unwinding.clone();
        let stack_copies =
            files.map(|files| Box::new(StackCopies::new(config, files, time_offset)));
        Self {
            outlet: Outlet { attributions, time_offset, stack_copies, stats },
            delivers_mappings: config.mappings,
            delivers_all_forks: config.fault_entries.is_some(),
            short_sample: Vec::new(),
            order: config.time_ordered.then(|| Order::new(config.tick() / 2)),
            only_pid: (!config.reach.has_children()).then_some(config.pid),
            saw_child: false,
            readers: Default::default(),
        }
    }

    fn is_wanted_process(&mut self, pid: i32) -> bool {
        let is_wanted = self.only_pid.is_none_or(|only| only == pid);
        self.saw_child |= !is_wanted;
        is_wanted
    }

    fn is_wanted(&mut self, pid: i32, tid: i32, time: u64) -> bool {
        self.is_wanted_process(pid) && !self.readers.iter().any(|reader| reader.is(tid, time))
    }

    /// For after each ring has its `head_of_pass`.
    pub fn prepare_pass(&mut self, cpu_rings: &mut [CpuRing], own_times: &[OwnTime]) {
        let Outlet { stack_copies: Some(copies), time_offset, .. } = &mut self.outlet else {
            return;
        };
        copies.prepare_pass(cpu_rings, |Origin { pid, tid, time, .. }| {
            let is_during =
                |own: &OwnTime| (own.began..own.ended).contains(&time.wrapping_add(*time_offset));
            self.only_pid.is_none_or(|only| only == pid)
                && !self.readers.iter().any(|reader| reader.is(tid, time))
                && !own_times.iter().any(|own| own.tid == tid && is_during(own))
        });
    }

    /// Delivers a ring up to its `head_of_pass`.
    pub fn drain(
        &mut self,
        cpu_ring: &mut CpuRing,
        plan: &Plan,
        own_times: &[OwnTime],
        consumer: &mut impl Consumer,
    ) {
        let CpuRing { main, writers, losses, cpu, head_of_pass, .. } = cpu_ring;
        let mut checks = Checks { cpu: *cpu, writers, losses, plan, own_times };
        let is_intact = main.ring.drain_to(*head_of_pass, |batch| {
            while let Some(raw) = batch.next() {
                if let Some(checked_source) = self.check_and_send(&mut checks, raw, consumer) {
                    let layout = plan.events[checked_source.tag.planned as usize].layout;
                    let samples = match (&mut self.order, layout) {
                        (Some(order), _) => checked_source.hold_back(order, batch),
                        (_, Layout::BASIC) => {
                            self.outlet.send_run::<true>(consumer, &checked_source, batch)
                        }
                        _ => self.outlet.send_run::<false>(consumer, &checked_source, batch),
                    };
                    checks.writers.totals[checked_source.tag.planned as usize].samples += samples;
                }
            }
        });
        self.outlet.stats.skipped += u64::from(!is_intact);
    }

    /// Returns its source, if the next samples from there need none of these checks.
    fn check_and_send(
        &mut self,
        checks: &mut Checks<'_>,
        raw: Raw<'_>,
        consumer: &mut impl Consumer,
    ) -> Option<CheckedSource> {
        let Checks { cpu, writers, losses, plan, own_times } = checks;
        let parsed = Layout::BASIC.parse(raw);
        if let Some((origin, Body::Lost(records))) = parsed {
            consumer.gap(origin.time.wrapping_add(self.outlet.time_offset));
            self.outlet.report_lost(consumer, losses.add_from_ring(records));
            return None;
        }
        let Some((origin, body)) = parsed else {
            self.outlet.stats.skipped += 1;
            return None;
        };
        // It may have the id of an auxiliary event, which is not among the writers.
        if body == Body::Throttle {
            self.outlet.stats.throttles += 1;
            consumer.throttled();
            return None;
        }
        let is_sample = matches!(body, Body::Sample(_));
        let writer = writers.find(origin.id);
        let planned_index = match writer {
            Some(index) => Some(writers.all[index].planned as usize),
            None if is_sample => foreign::attribute(origin, raw, plan),
            None => None,
        };
        let Some(planned_index) = planned_index else {
            self.outlet.stats.skipped += u64::from(body != Body::Other);
            return None;
        };
        let sibling = writers.twins.reassign(plan, planned_index, origin, &body);
        let writer = writer.filter(|_| sibling.is_none());
        let planned_index = sibling.unwrap_or(planned_index);
        let planned = &plan.events[planned_index];
        writers.totals[planned_index].samples += u64::from(is_sample);
        if writers.may_duplicate
            && writers.is_duplicate(
                writer,
                planned_index,
                Occurrence { origin, address: body.address() },
            )
        {
            self.outlet.stats.duplicates += 1;
            return None;
        }

        let time = origin.time.wrapping_add(self.outlet.time_offset);
        let mut own_times =
            own_times.iter().filter(|own| own.tid == origin.tid && time <= own.ended);
        let is_host = self.is_wanted(origin.pid, origin.tid, origin.time)
            && own_times.clone().all(|own| time < own.began);
        self.outlet.stats.own_samples += u64::from(is_sample && !is_host);
        let is_wanted = match body {
            Body::Sample(_) => is_host,
            Body::SwitchOut if is_host => {
                let switches = &mut writers.totals[planned_index].switches;
                *switches += 1;
                planned.switch_period.is_some_and(|period| *switches % period == 0)
            }
            Body::Fork(task) => {
                self.is_wanted(task.pid, task.tid, origin.time)
                    || (self.delivers_all_forks
                        && task.pid != task.parent_pid
                        && self.only_pid == Some(task.parent_pid))
            }
            Body::Exit(task) => {
                for reader in self.readers.iter_mut().filter(|reader| reader.tid == task.tid) {
                    reader.exited = origin.time.min(reader.exited);
                }
                self.is_wanted(task.pid, task.tid, origin.time)
            }
            // Even the reader thread's mappings explain other threads' samples.
            Body::Mmap(..) => self.is_wanted_process(origin.pid) && self.delivers_mappings,
            Body::Exec(_) | Body::Rename(..) => self.is_wanted_process(origin.pid),
            _ => false,
        };
        let tag = Tag { planned: planned_index as u32, cpu: *cpu };
        let has_copy = is_sample && planned.layout.has_stack_copy();
        let mut kept = raw;
        if is_wanted
            && has_copy
            && let Some(copies) = &mut self.outlet.stack_copies
            && let Some((_, sample)) = planned.layout.parse_sample(raw)
        {
            copies.unwinder.add_copy(origin, &sample, origin.time.saturating_sub(1));
            Layout::without_stack_copy(raw, &sample, &mut self.short_sample);
            kept = Raw(&self.short_sample);
        }
        match &mut self.order {
            _ if !is_wanted => {}
            Some(order) => order.push(origin.time, tag, kept),
            None => self.outlet.send(consumer, tag, kept),
        }
        let is_checked_source = is_wanted
            && !has_copy
            && !writers.may_duplicate
            && !planned.has_sibling
            && own_times.next().is_none();
        raw.sample_source()
            .filter(|_| is_checked_source)
            .map(|source| CheckedSource { source, tag })
    }
}
