//! Turns a session's specs into attributes that this kernel accepts and that will fire.

use perf_event_open_sys::bindings as abi;

use super::config::{Config, Rate};
use super::foreign;
use crate::attach;
use crate::error::{Error, Result};
use crate::event::{self, Coverage};
use crate::sys::cpus::CpuSet;
use crate::sys::event::{self as sys_event, Attr, Feature, Target};
use crate::sys::procfs::PROC;

const DEFAULT_HZ: u32 = 1000;

static LOST_COUNTS: Feature = Feature::new(|attr| attr.read_format = abi::PERF_FORMAT_LOST.into());

pub struct Planned {
    pub spec: u32,
    pub name: String,
    pub attr: Attr,
    pub thread: Option<i32>,
    /// The CPUs that have its PMU, if not all do.
    pub cores: Option<CpuSet>,
    /// Served by the kernel's switch records, of which every this many makes a sample.
    pub switch_period: Option<u64>,
    /// Another spec samples the same software event.
    pub has_sibling: bool,
}

impl Planned {
    /// Whether its count equals the number of its samples.
    pub fn samples_every_occurrence(&self) -> bool {
        self.attr.freq() == 0 && self.attr.sample_period == 1 && is_discrete(&self.attr)
    }
}

pub struct Plan {
    /// Those for all threads come first.
    pub events: Vec<Planned>,
    pub user_only: bool,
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
    let (is_frequency, value) = match rate {
        Rate::Default if attr.sample_period != 0 => return Ok(()),
        Rate::Default if is_discrete(attr) => (false, 1),
        Rate::Default => (true, DEFAULT_HZ.min(most_hz()).into()),
        Rate::Period(period) => (false, period),
        Rate::Frequency(hz) if hz <= most_hz() => (true, hz.into()),
        Rate::Frequency(hz) => {
            return Err(Error::invalid(format!(
                "cannot sample {name} at {hz} Hz: kernel.perf_event_max_sample_rate is {}",
                most_hz()
            )));
        }
    };
    attr.set_freq(is_frequency.into());
    attr.sample_period = value;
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
    let counts_losses = LOST_COUNTS.is_supported();
    let mut plan =
        Plan { events: Vec::new(), user_only: false, records_children: false, counts_losses };
    let parts = config.specs.iter().enumerate().flat_map(|(index, spec)| {
        spec.events
            .iter()
            .flat_map(move |event| event.parts.iter().map(move |part| (index, spec, event, part)))
    });
    for (index, spec, event, part) in parts {
        let (name, mut part) = (event.name.clone(), part.clone());
        set_rate(&name, spec.rate, &mut part.attr)?;
        sys_event::set_clock(&mut part.attr, config.clock);
        let cores =
            if let Coverage::Cores(cores) = &part.coverage { Some(cores.clone()) } else { None };
        let some_cpu = cores.as_ref().unwrap_or(cpus).first().map_or(0, |&cpu| cpu as i32);
        let target = Target::for_trial(if spec.thread == Some(-1) { some_cpu } else { -1 });
        let was_denied = event::permit(&name, &mut part, target)?;
        plan.user_only |= was_denied;
        let mut attr = part.attr;
        let is_silent = attr.exclude_kernel() == 1 && event::is_kernel_only(&attr);
        let switch_period =
            is_silent.then(|| replace_kernel_only(&name, &mut attr, was_denied)).transpose()?;
        config.layout.apply(&mut attr);
        sys_event::set_clock(&mut attr, config.clock);
        attr.read_format = if counts_losses { abi::PERF_FORMAT_LOST.into() } else { 0 };
        // Enabling later can miss a thread that is being born to an inheriting thread.
        attr.set_disabled(0);
        if spec.thread.is_none() {
            plan.records_children |= attach::inherit(&mut attr, config.children);
        }
        plan.events.push(Planned {
            spec: index as u32,
            name,
            attr,
            thread: spec.thread,
            cores,
            switch_period,
            has_sibling: false,
        });
    }
    plan.events.sort_by_key(|planned| planned.thread);
    foreign::mark_siblings(&mut plan.events);
    Ok(plan)
}
