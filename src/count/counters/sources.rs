//! Reads every event of a set in the cheapest way that it allows.

use perf_event_open_sys::bindings as abi;

use super::fallback::{Account, RusageColumn, RusageColumns};
use super::group::Group;
use super::groups::Groups;
use super::on_cpu::{self, OnCpu};
use super::plan::{self, GroupKey, GroupPlan, Located, Member, Subject};
use super::value::Column;
use crate::attach::{self, Budget};
use crate::count::faults::QuietEvent;
use crate::count::flags::ValueFlags;
use crate::diagnose;
use crate::error::{Context, Error, Result};
use crate::event::{self, Coverage, Event, Part, Pmu, Time};
use crate::faultless::wiped::Wiped;
use crate::sys::os::thread;
use crate::sys::perf::event::{Link, Target};
use crate::sys::perf::rdpmc::{self, Reading, UserPage};
use crate::sys::perf::record::GroupReading;
use crate::sys::proc::sysfs::SYS;

/// Each takes a ring, and its sampler slows the first faults of a storm.
const MOST_QUIET_EVENTS: usize = 6;

/// How the measured thread can read a column without the kernel.
pub enum Direct {
    Quiet(QuietEvent),
    Register(UserPage),
    WallTime,
    No,
}

impl Direct {
    #[inline(always)]
    pub fn exact_count(&self) -> Option<u64> {
        match self {
            Self::Quiet(event) => event.quiet_count(),
            Self::Register(page) => page.unshared_count(),
            Self::WallTime | Self::No => None,
        }
    }
}

pub struct SourcedColumn {
    pub column: Column,
    pub direct: Direct,
}

pub struct Sources {
    pub columns: Vec<SourcedColumn>,
    pub groups: Groups,
    fallback: RusageColumns,
    /// It stands in for the software groups and for the fallback.
    on_cpu: Option<Box<OnCpu>>,
    needs_time: bool,
    scratch: Wiped<u64>,
    /// The thread pointer of the measured thread, if it is the one that opened them.
    pub owner: Option<usize>,
}

/// Where a set's descriptors may go.
pub enum Descriptors<'a> {
    Anywhere,
    /// For one thread, which then does without the samplers that make reads free.
    Within(&'a mut Budget),
    /// It may have none, so only what rusage has can be counted.
    None,
}

fn open_quiet(name: &str, part: &Part) -> Result<Direct> {
    let mut attr = part.attr;
    attr.set_disabled(0);
    let event = attach::open(name, &attr, Target::CALLER, Link::Alone, None)?;
    QuietEvent::new(event, attr).map(Direct::Quiet).context("map memory")
}

fn is_on_core_pmu(part: &Part) -> bool {
    let is_core = |kind: u32| {
        kind == abi::PERF_TYPE_RAW
            || Pmu::all(SYS).iter().any(|pmu| pmu.is_core && pmu.kind == kind)
    };
    part.coverage == Coverage::All && part.hardware.is_some_and(is_core)
}

/// A weak group that does not fit becomes single events.
fn split_if_too_large(mut plan: GroupPlan, events: &[Event]) -> Vec<GroupPlan> {
    let is_weak = events[plan.members[0].column].is_weak;
    let has_metrics = plan.lead_with_slots();
    let fits =
        || plan.open(Target::for_trial(plan.key.cpus[0]), None).is_ok() && !plan.would_never_run();
    if !is_weak || fits() {
        return vec![plan];
    }
    let GroupPlan { key, members } = plan;
    let (together, apart): (Vec<_>, Vec<_>) =
        members.into_iter().partition(|member| has_metrics && member.topdown.is_some());
    let groups = apart.into_iter().map(|member| vec![member]).chain([together]);
    groups
        .filter(|members| !members.is_empty())
        .map(|members| GroupPlan { key: key.clone(), members })
        .collect()
}

impl Sources {
    /// Retirement latencies get a column, and are left for the caller to measure.
    pub fn open(events: &[Event], subject: &Subject, descriptors: Descriptors<'_>) -> Result<Self> {
        let is_caller = *subject == Subject::Thread(thread::id());
        let mut columns = Vec::new();
        let mut plans = Vec::new();
        let mut registers = Vec::new();
        let mut fallback = RusageColumns::new(subject);
        let mut quiet_events = 0;
        let may_be_quiet = is_caller && matches!(descriptors, Descriptors::Anywhere);
        for (index, event) in events.iter().enumerate() {
            let mut column = Column::new(event, !matches!(subject, Subject::Cpus(_)));
            let mut direct = Direct::No;
            match event.time {
                Some(Time::Wall) => direct = Direct::WallTime,
                Some(Time::User) => {
                    fallback.columns.push(RusageColumn { index, account: Account::UserTime })
                }
                Some(Time::System) => {
                    fallback.columns.push(RusageColumn { index, account: Account::SystemTime })
                }
                None => {}
            }
            let fitted = if event.is_retirement_latency || event.time.is_some() {
                Ok(Vec::new())
            } else if let Descriptors::None = descriptors {
                Err(Error::new(libc::EPERM, "no descriptor may be used"))
            } else {
                plan::fit(event, subject, &mut column)
            };
            let account = fitted.is_err().then(|| Account::of(event, subject)).flatten();
            let located = match (fitted, account) {
                (Err(error), Some(account))
                    if diagnose::may_fall_back(error.errno)
                        || (error.errno.0, account) == (libc::EINVAL, Account::Switches) =>
                {
                    fallback.columns.push(RusageColumn { index, account });
                    column.flags |= ValueFlags::FROM_RUSAGE;
                    Vec::new()
                }
                (Err(error), _) if event.is_optional => {
                    column.refuse(error);
                    Vec::new()
                }
                (fitted, _) => fitted?,
            };
            for Located { mut part, cpus } in located {
                if may_be_quiet && event::is_fault(&part.attr) && quiet_events < MOST_QUIET_EVENTS {
                    direct = open_quiet(&event.name, &part)?;
                    quiet_events += 1;
                    continue;
                }
                if is_caller && is_on_core_pmu(&part) {
                    rdpmc::request_access(&mut part.attr);
                    registers.push(index);
                }
                if let Subject::Process(_, reach) = subject {
                    column.flags |=
                        ValueFlags::WITH_CHILDREN.only_if(reach.inherit(&mut part.attr));
                }
                let apart = plan::separation(event, index, &part, subject);
                let member = Member::new(index, &event.name, &part);
                plan::add_member(
                    &mut plans,
                    GroupKey { apart, hardware: part.hardware, cpus },
                    member,
                );
            }
            columns.push(SourcedColumn { column, direct });
        }
        let plans: Vec<GroupPlan> =
            plans.into_iter().flat_map(|plan| split_if_too_large(plan, events)).collect();
        for index in plans.iter().flat_map(GroupPlan::columns_in_leaders_modes) {
            columns[index].column.flags |= ValueFlags::MODIFIER_IGNORED;
        }
        let budget =
            if let Descriptors::Within(budget) = descriptors { Some(budget) } else { None };
        let groups = Groups::open(&plans, subject, budget)?;
        fallback.read(&mut vec![Reading::default(); events.len()])?;
        for (event, &column) in
            groups.all.iter().flat_map(|group| group.events.iter().zip(&group.columns))
        {
            if let Some(Ok(Some(page))) =
                registers.contains(&column).then(|| UserPage::map(event.perf_fd()))
            {
                columns[column].direct = Direct::Register(page);
            }
        }
        let largest_group = plans.iter().map(|plan| plan.members.len()).max().unwrap_or(1);
        let scratch = Wiped::new(GroupReading::words_for(largest_group)).context("map memory")?;
        let software = groups.all.iter().filter(|group| !group.is_hardware);
        let mut need_the_kernel: Vec<usize> =
            software.flat_map(|group| group.columns.clone()).collect();
        need_the_kernel.extend(fallback.columns.iter().map(|column| column.index));
        // Rusage's CPU time leaves out what a hypervisor took, and so does not follow the clock.
        let has_rusage_time =
            fallback.columns.iter().any(|column| column.account == Account::CpuTime);
        let on_cpu = (may_be_quiet && !has_rusage_time)
            .then(|| OnCpu::open(events, &need_the_kernel))
            .flatten()
            .map(Box::new);
        let needs_time =
            on_cpu.is_some() || events.iter().any(|event| event.time == Some(Time::Wall));
        let owner = is_caller.then(thread::pointer);
        Ok(Self { columns, groups, fallback, on_cpu, needs_time, scratch, owner })
    }

    /// The variant to rehearse: a number below 32 that is the same for sets whose calls run the same code. `None` if each is
    /// a case of its own.
    pub fn shape(&self) -> Option<u32> {
        let has_quiet =
            self.columns.iter().any(|sourced| matches!(sourced.direct, Direct::Quiet(_)));
        let traits = [
            has_quiet,
            self.groups.all.is_empty(),
            self.owner.is_some(),
            self.columns.len() > 1,
            self.needs_time,
        ];
        (self.fallback.columns.is_empty() && !self.groups.all.iter().any(|group| group.is_hardware))
            .then(|| traits.into_iter().fold(0, |shape, holds| 2 * shape + u32::from(holds)))
    }

    #[inline(always)]
    fn read_registers(&self, group: &Group, readings: &mut [Reading]) -> Option<()> {
        for &column in &group.columns {
            let Direct::Register(page) = &self.columns.get(column)?.direct else { return None };
            readings[column] = page.read()?;
        }
        Some(())
    }

    #[inline(always)]
    fn read_hardware(&mut self, readings: &mut [Reading]) -> Result<()> {
        for group in self.groups.all.iter().filter(|group| group.is_hardware) {
            if self.owner == Some(thread::pointer()) {
                if self.read_registers(group, readings).is_some() {
                    continue;
                }
                let registers = group.columns.iter().filter(|&&column| {
                    matches!(
                        self.columns.get(column),
                        Some(SourcedColumn { direct: Direct::Register(_), .. })
                    )
                });
                registers.for_each(|&column| readings[column] = Reading::default());
            }
            group.read(&mut self.scratch, readings)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn read_software(&mut self, readings: &mut [Reading]) -> Result<()> {
        let before = self.on_cpu.as_deref().map(OnCpu::before_read);
        for group in self.groups.all.iter().filter(|group| !group.is_hardware) {
            group.read(&mut self.scratch, readings)?;
        }
        let read_by = before.as_ref().map_or(0, |_| on_cpu::now_ns());
        if !self.fallback.columns.is_empty() {
            self.fallback.read(readings)?;
        }
        if let Some((on_cpu, before)) = self.on_cpu.as_mut().zip(before) {
            on_cpu.remember(before, read_by, readings);
        }
        Ok(())
    }

    /// The same as `snapshot`, for the start of a measurement. A slow read of `/proc` stays out of its times.
    #[inline(always)]
    pub fn snapshot_at_start(&mut self, readings: &mut [Reading]) -> Result<()> {
        if self.on_cpu.is_some() && !self.fallback.columns.is_empty() {
            self.refresh(readings)?;
        }
        self.snapshot(readings)
    }

    #[inline(never)]
    fn refresh(&mut self, readings: &mut [Reading]) -> Result<()> {
        if self.on_cpu.as_ref().is_some_and(|on_cpu| on_cpu.is_up_to_date()) {
            Ok(())
        } else {
            self.snapshot(readings)
        }
    }

    /// Fills `readings` with each column's total so far.
    #[inline(always)]
    pub fn snapshot(&mut self, readings: &mut [Reading]) -> Result<()> {
        let time_ns = if self.needs_time { on_cpu::now_ns() } else { 0 };
        for (SourcedColumn { direct, .. }, reading) in self.columns.iter().zip(&mut *readings) {
            let raw = match direct {
                Direct::Quiet(event) => event.count().context("read a counter")?,
                Direct::WallTime => time_ns,
                _ => 0,
            };
            *reading = Reading { raw, enabled: 0, running: 0 };
        }
        if !self.on_cpu.as_mut().is_some_and(|on_cpu| on_cpu.fill(time_ns, readings)) {
            self.read_software(readings)?;
        }
        self.read_hardware(readings)
    }
}
