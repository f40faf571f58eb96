//! Turns a session's specs into attributes that this kernel accepts and that will fire.

use std::collections::{BTreeMap, HashMap};

use perf_event_open_sys::bindings as abi;

use super::config::{Config, Rate};
use super::details::{self, Member};
use super::sampler_ids::can_share;
use crate::error::{Error, Result};
use crate::event::{self, Coverage, Event, Part};
use crate::sys::perf::event::{self as sys_event, Attr, Feature, Target};
use crate::sys::perf::record::{GroupReading, Layout};
use crate::sys::perf::stack_copy;
use crate::sys::proc::cpus::CpuSet;
use crate::sys::proc::procfs::PROC;

const NS_PER_SECOND: u64 = 1_000_000_000;
const DEFAULT_HZ: u32 = 1000;
/// The kernel's clocks take this period when asked for less.
const SHORTEST_TIMER_NS: u64 = 10_000;

static LOST_COUNTS: Feature = Feature::new(|attr| attr.read_format = abi::PERF_FORMAT_LOST.into());

#[derive(Clone)]
pub struct Planned {
    pub spec: u32,
    pub name: String,
    pub attr: Attr,
    pub layout: Layout,
    pub thread: Option<i32>,
    /// The CPUs that have its PMU, if not all do.
    pub cores: Option<CpuSet>,
    /// Served by the kernel's switch records, of which every this many makes a sample.
    pub switch_period: Option<u64>,
    /// Another spec samples the same software event.
    pub has_sibling: bool,
    /// It only copies the stack for another event's samples, into a ring of their own. See `stack_copies`.
    pub is_companion: bool,
    /// Its samples only say when a fault began, and what was mapped then.
    pub is_fault_entry: bool,
    /// The events that are read with each of its samples.
    pub members: Vec<Member>,
    /// The leader of its group, if the CPU demands one.
    pub auxiliary: Option<Member>,
}

impl Planned {
    /// On each thread and CPU.
    pub fn descriptors(&self) -> usize {
        1 + self.members.len() + usize::from(self.auxiliary.is_some())
    }

    /// `None` in frequency mode, where each sample states its own.
    pub fn fixed_period(&self) -> Option<u64> {
        let shortest = if event::is_clock(&self.attr) { SHORTEST_TIMER_NS } else { 0 };
        self.switch_period
            .or((self.attr.freq() == 0).then_some(self.attr.sample_period.max(shortest)))
    }

    /// How many samples it makes while it counts that much, if that can be known.
    pub fn samples_for(&self, count: u64) -> Option<u64> {
        let period_of_clock =
            || event::is_clock(&self.attr).then(|| NS_PER_SECOND / self.attr.sample_period.max(1));
        count.checked_div(self.fixed_period().or_else(period_of_clock)?)
    }

    /// Whether its count equals the number of its samples.
    pub fn samples_every_occurrence(&self) -> bool {
        self.attr.freq() == 0 && self.attr.sample_period == 1 && is_discrete(&self.attr)
    }

    /// Whether a second sampler would fire just after it, and needs no hardware. The scheduler's tracepoints
    /// run their samplers in the opposite order.
    fn can_have_companion(&self) -> bool {
        self.samples_every_occurrence() && self.attr.type_ == abi::PERF_TYPE_SOFTWARE
    }

    fn companion(&self) -> Self {
        let mut attr = self.attr;
        let layout = stack_copy::make_companion(&mut attr);
        attr.read_format &= !GroupReading::FORMAT;
        Self {
            attr,
            layout,
            has_sibling: false,
            is_companion: true,
            members: Vec::new(),
            auxiliary: None,
            ..self.clone()
        }
    }
}

pub struct Plan {
    /// Those for all threads come first, and companions before the rest.
    pub events: Vec<Planned>,
    pub user_only: bool,
    /// One kind of core lacks an event.
    pub some_cpus: bool,
    /// Forked children write to the rings unasked, as they do before Linux 5.13.
    pub records_children: bool,
    /// Reading an event gives the number of its lost records, as it does since Linux 6.0.
    pub counts_losses: bool,
}

fn is_discrete(attr: &Attr) -> bool {
    let kinds = [abi::PERF_TYPE_SOFTWARE, abi::PERF_TYPE_TRACEPOINT, abi::PERF_TYPE_BREAKPOINT];
    kinds.contains(&attr.type_) && !event::is_clock(attr)
}

fn set_rate(name: &str, rate: Rate, attr: &mut Attr) -> Result<()> {
    let most_hz =
        || PROC.kernel_setting("perf_event_max_sample_rate").map_or(u32::MAX, |hz| hz as u32);
    if rate == Rate::Default && attr.sample_period != 0 {
        return Ok(());
    }
    let is_frequency =
        matches!(rate, Rate::Frequency(_)) || (rate == Rate::Default && !is_discrete(attr));
    attr.set_freq(is_frequency.into());
    attr.sample_period = match rate {
        Rate::Default if is_frequency => DEFAULT_HZ.min(most_hz()).into(),
        Rate::Default => 1,
        Rate::Period(period) => period,
        Rate::Frequency(hz) if hz <= most_hz() => hz.into(),
        Rate::Frequency(hz) => {
            return Err(Error::invalid(format!(
                "cannot sample {name} at {hz} Hz: kernel.perf_event_max_sample_rate is {}",
                most_hz()
            )));
        }
    };

    Ok(())
}

/// Switch records stand in for an event that a user-mode sampler would never see.
fn replace_kernel_only(name: &str, attr: &mut Attr, was_denied: bool) -> Result<u64> {
    if !event::is_software(attr, abi::PERF_COUNT_SW_CONTEXT_SWITCHES) || attr.freq() == 1 {
        return Err(event::never_happens(name, attr, Target::CALLER, was_denied));
    }
    let period = attr.sample_period;
    *attr = sys_event::dummy_attr();
    attr.set_context_switch(1);
    Ok(period)
}

pub fn plan(config: &Config, cpus: &CpuSet) -> Result<Plan> {
    // In a group's reading, the zero of each thread that inherited it overwrites the number of lost records.
    let inherits_groups =
        config.details.group_values && config.specs.iter().any(|spec| spec.thread.is_none());
    let counts_losses = LOST_COUNTS.is_supported() && !inherits_groups;
    let mut plan = Plan {
        events: Vec::new(),
        user_only: false,
        some_cpus: false,
        records_children: false,
        counts_losses,
    };
    for (index, spec) in config.specs.iter().enumerate() {
        let sampled = if config.details.group_values { 1 } else { spec.events.len() };
        for event in spec.events.iter().take(sampled) {
            plan.add_event(config, cpus, index, event)?;
        }
    }
    plan.track_on_every_cpu(config, cpus);
    mark_siblings(&mut plan.events);
    choose_layouts(&mut plan.events);
    if config.unwinding.is_some() {
        plan.copy_stacks(config);
    }
    plan.events.sort_by_key(|planned| (planned.thread, !planned.is_companion));
    Ok(plan)
}

impl Plan {
    /// Gives each sampler a companion, or else a copy of the stack in its own samples.
    fn copy_stacks(&mut self, config: &Config) {
        let mut companions = Vec::new();
        for planned in self
            .events
            .iter_mut()
            .filter(|planned| planned.attr.sample_period != 0 && !planned.is_fault_entry)
        {
            if !config.kernel_chains {
                planned.attr.set_exclude_callchain_kernel(1);
            }
            if planned.can_have_companion() {
                companions.push(planned.companion());
            } else {
                planned.layout = planned.layout.with_stack_copy();
                planned.attr.sample_type |= u64::from(abi::PERF_SAMPLE_STACK_USER);
            }
        }
        self.events.append(&mut companions);
    }

    /// On each CPU, for the events that follow all threads or for the others.
    pub fn descriptors(&self, for_all_threads: bool) -> usize {
        let is_wanted = |planned: &&Planned| planned.thread.is_none() == for_all_threads;
        self.events.iter().filter(is_wanted).map(Planned::descriptors).sum()
    }

    pub fn has_companions(&self) -> bool {
        self.events.iter().any(|planned| planned.is_companion)
    }

    pub fn has_large_samples(&self) -> bool {
        self.samplers().any(|planned| planned.layout.has_stack_copy())
    }

    /// Those that write to the main rings.
    pub fn samplers(&self) -> impl Iterator<Item = &Planned> {
        self.events.iter().filter(|planned| !planned.is_companion)
    }

    /// The kernel reports a mapping, a fork or an exit only to the events on the CPU where it
    /// happens. So the CPUs on which a thread has no event get a dummy.
    ///
    /// The last event reports those. Its count of lost records then includes them, so a dummy also follows
    /// a sampler whose own count does not say how many samples it should have made.
    fn track_on_every_cpu(&mut self, config: &Config, cpus: &CpuSet) {
        let mut bare_cpus = BTreeMap::<Option<i32>, CpuSet>::new();
        for planned in &self.events {
            let bare = bare_cpus.entry(planned.thread).or_insert_with(|| cpus.clone());
            let own_cpus = planned.cores.as_ref().unwrap_or(cpus);
            if config.counts_lost_samples
                && self.counts_losses
                && !planned.samples_every_occurrence()
            {
                bare.extend(own_cpus.intersection(cpus));
            } else {
                bare.retain(|cpu| !own_cpus.contains(cpu));
            }
        }
        for (thread, bare) in bare_cpus.into_iter().filter(|(_, bare)| !bare.is_empty()) {
            let dummy = Planned {
                spec: 0,
                name: "an event for mappings, forks and exits".into(),
                attr: sys_event::dummy_attr(),
                layout: config.layout,
                thread,
                cores: Some(bare),
                switch_period: None,
                has_sibling: false,
                is_companion: false,
                is_fault_entry: false,
                members: Vec::new(),
                auxiliary: None,
            };
            self.push(config, dummy);
        }
    }

    /// Sets what all events of a session have in common.
    fn push(&mut self, config: &Config, mut planned: Planned) {
        let attr = &mut planned.attr;
        sys_event::set_clock(attr, config.clock);
        attr.read_format = if self.counts_losses { abi::PERF_FORMAT_LOST.into() } else { 0 };
        if planned.layout.has_group() {
            attr.read_format |= GroupReading::FORMAT;
        }
        attr.set_disabled(0);
        if planned.thread.is_none() {
            self.records_children |= config.reach.inherit(attr);
            for member in planned.members.iter_mut().chain(&mut planned.auxiliary) {
                config.reach.inherit(&mut member.attr);
            }
        }
        self.events.push(planned);
    }

    fn add_event(
        &mut self,
        config: &Config,
        cpus: &CpuSet,
        index: usize,
        event: &Event,
    ) -> Result<()> {
        let name = &event.name;
        if event.time.is_some() {
            return Err(Error::invalid(format!(
                "{name} can be counted but not sampled. Sample cpu-clock instead"
            )));
        } else if event.parts.iter().any(Part::ignores_guests_only) {
            return Err(Error::invalid(format!(
                "the kernel would ignore the 'G' modifier of {name}. Leave it out"
            )));
        }
        let planned_before = self.events.len();
        let mut outcome = Ok(());
        for part in &event.parts {
            match self.add_part(config, cpus, index, name, part) {
                Err(error) if part.is_absent_from_its_cores(&error) => outcome = Err(error),
                added => added?,
            }
        }
        self.some_cpus |= outcome.is_err();
        if self.events.len() > planned_before { Ok(()) } else { outcome }
    }

    fn add_part(
        &mut self,
        config: &Config,
        cpus: &CpuSet,
        index: usize,
        name: &str,
        part: &Part,
    ) -> Result<()> {
        let spec = &config.specs[index];
        let mut part = part.clone();
        set_rate(name, spec.rate, &mut part.attr)?;
        sys_event::set_clock(&mut part.attr, config.clock);
        let cores =
            if let Coverage::Cores(cores) = &part.coverage { Some(cores.clone()) } else { None };
        let some_cpu = cores.as_ref().unwrap_or(cpus).first().map_or(0, |&cpu| cpu as i32);
        let target = Target::for_trial(if spec.thread == Some(-1) { some_cpu } else { -1 });
        let was_denied = event::permit(name, &mut part, target)?;
        self.user_only |= was_denied;
        let mut attr = part.attr;
        let is_silent = attr.exclude_kernel() == 1 && event::is_kernel_only(&attr);
        if is_silent && !config.details.is_empty() {
            return Err(event::never_happens(name, &attr, Target::CALLER, was_denied));
        }
        config.details.check(name, &part, spec.thread.is_none(), target)?;
        let mut members = Vec::new();
        for event in spec.events.iter().skip(1).filter(|_| config.details.group_values) {
            let (member, was_denied) = details::member(config.clock, event, &part, target)?;
            self.user_only |= was_denied;
            members.push(member);
        }
        let switch_period =
            is_silent.then(|| replace_kernel_only(name, &mut attr, was_denied)).transpose()?;
        let is_fault_entry = config.fault_entries == Some(index as u32);
        let mut layout = if is_fault_entry { Layout::BASIC } else { config.layout };
        layout = config.details.added_to(layout, self.counts_losses);
        if config.fault_entries.is_some() && event::is_fault(&attr) {
            layout = layout.with_page_size();
        }
        // It then fires last, so that no other sampler's cost passes for the fault's.
        attr.set_pinned(attr.pinned() | u64::from(is_fault_entry));
        self.push(
            config,
            Planned {
                spec: index as u32,
                name: name.into(),
                attr,
                layout,
                thread: spec.thread,
                cores,
                switch_period,
                has_sibling: false,
                is_companion: false,
                is_fault_entry,
                members,
                auxiliary: config.details.auxiliary(&part),
            },
        );
        Ok(())
    }
}

fn mark_siblings(events: &mut [Planned]) {
    let mut samplers = HashMap::<u64, u32>::new();
    for planned in events.iter().filter(|planned| can_share(&planned.attr)) {
        *samplers.entry(planned.attr.config).or_default() += 1;
    }
    for planned in events.iter_mut().filter(|planned| can_share(&planned.attr)) {
        planned.has_sibling = samplers[&planned.attr.config] > 1;
    }
}

/// In frequency mode a sample must state its period. Siblings' samples may be taken for each other's (see
/// `foreign`), so they need one layout. A sibling with a fixed period above 1 cannot state it, and then
/// none of them does.
fn choose_layouts(events: &mut [Planned]) {
    let mut states_period = HashMap::<u64, bool>::new();
    for planned in events.iter().filter(|planned| planned.has_sibling) {
        let can_state = planned.fixed_period().is_none_or(|period| period == 1);
        *states_period.entry(planned.attr.config).or_insert(true) &= can_state;
    }
    for planned in events {
        let has_period = match planned.has_sibling {
            true => states_period[&planned.attr.config],
            false => planned.fixed_period().is_none(),
        };
        if has_period {
            planned.layout = planned.layout.with_period();
        }
        planned.layout.apply(&mut planned.attr);
    }
}
