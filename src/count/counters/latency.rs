//! Retirement latency: the third weight of precise samples, summed up as they arrive.

use std::sync::Arc;

use perf_event_open_sys::bindings::PERF_TYPE_HARDWARE;

use super::plan::Subject;
use super::value::{Column, Value};
use crate::attach::Reach;
use crate::count::flags::ValueFlags;
use crate::error::{Error, Result};
use crate::event::{Event, Pmu};
use crate::session::{Config, Consumer, Rate, SampleStream, Spec};
use crate::sys::os::lock::Mutex;
use crate::sys::os::process;
use crate::sys::perf::record::{Origin, SampleRecord};
use crate::sys::proc::procfs::PROC;
use crate::sys::proc::sysfs::SysFs;

/// A prime, so that it keeps in step with no loop. A frequency would weigh samples by time.
const DEFAULT_PERIOD: u64 = 100_003;
/// For events that happen on most cycles.
const GENERIC_PERIOD: u64 = 2_000_003;
const RING_BYTES: usize = 256 << 10;
/// The kernel's names for the Intel PMUs that have PEBS and no retirement latency. Some kernels
/// report garbage on them instead of zeros.
const TOO_OLD: [&str; 19] = [
    "core2",
    "bonnell",
    "nehalem",
    "westmere",
    "sandybridge",
    "ivybridge",
    "haswell",
    "broadwell",
    "skylake",
    "icelake",
    "sapphire_rapids",
    "emerald_rapids",
    "alderlake_hybrid",
    "silvermont",
    "goldmont",
    "goldmont_plus",
    "tremont",
    "gracemont",
    "knights-landing",
];

/// Meteor Lake and Granite Rapids, which early kernels call by their predecessors' names.
const CAPABLE_MODELS: [&str; 4] =
    ["fam0006mod00AA", "fam0006mod00AC", "fam0006mod00AD", "fam0006mod00AE"];

/// How the samples of an event with the `R` modifier become its value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LatencyMode {
    /// Their mean.
    #[default]
    Mean,
    /// The smallest.
    Minimum,
    /// The largest.
    Maximum,
    /// The latest.
    Last,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LatencyOptions {
    pub mode: LatencyMode,
    pub since_last_read: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LatencyTotals {
    samples: u64,
    lost: u64,
    throttles: u64,
    sum: u64,
    minimum: u16,
    maximum: u16,
    last: u16,
    /// CPUs are drained one after another, so the last to arrive need not be the latest.
    last_time: u64,
}

impl LatencyTotals {
    fn add(&mut self, time: u64, latency: u16) {
        self.minimum = if self.samples == 0 { latency } else { self.minimum.min(latency) };
        self.maximum = self.maximum.max(latency);
        if (time, latency) > (self.last_time, self.last) {
            self.last_time = time;
            self.last = latency;
        }
        self.samples += 1;
        self.sum += u64::from(latency);
    }

    fn value(&self, column: &Column, mode: LatencyMode) -> Value {
        let latency = match mode {
            LatencyMode::Mean => self.sum as f64 / self.samples as f64,
            LatencyMode::Minimum => self.minimum.into(),
            LatencyMode::Maximum => self.maximum.into(),
            LatencyMode::Last => self.last.into(),
        };
        // Nothing but zeros is how a CPU without the feature answers.
        let value = match self.maximum {
            0 => column.not_counted(),
            _ => Value { value: latency, ..column.exact(latency.round() as u64) },
        };
        let flags = value.flags | ValueFlags::ESTIMATED.only_if(self.lost + self.throttles > 0);
        Value { samples: self.samples, lost: self.lost, flags, ..value }
    }
}

struct LatencyConsumer(Arc<Mutex<LatencyTotals>>);

impl Consumer for LatencyConsumer {
    fn sample(&mut self, _spec: u32, _cpu: u32, origin: Origin, sample: &SampleRecord<'_>) {
        self.0.lock().add(origin.time, sample.latencies.retirement);
    }

    fn lost(&mut self, records: u64) {
        self.0.lock().lost += records;
    }

    fn throttled(&mut self) {
        self.0.lock().throttles += 1;
    }
}

/// Leaves only the parts whose PMU may report retirement latencies, or says why there is none.
pub fn keep_capable_parts(event: &mut Event, sysfs: SysFs<'_>) -> Result<()> {
    let cores: Vec<Pmu<'_>> = Pmu::all(sysfs).into_iter().filter(|pmu| pmu.is_core).collect();
    let is_hybrid = event.parts.len() > 1;
    let mut cause = String::new();
    let model = sysfs.read("devices/system/cpu/modalias").unwrap_or_default();
    let is_known_capable = CAPABLE_MODELS.iter().any(|capable| model.contains(capable));
    event.parts.retain(|part| {
        let pmu = cores.iter().find(|pmu| Some(pmu.kind) == part.hardware);
        let capability = |name: &str| pmu.and_then(|pmu| pmu.read(&format!("caps/{name}")));
        cause = match (
            capability("pmu_name").map(|name| name.to_lowercase()),
            capability("max_precise"),
        ) {
            _ if part.hardware.is_none() => {
                "it is a software event, and only a CPU measures one".into()
            }
            _ if cores.is_empty() => crate::diagnose::no_pmu().into(),
            (None, _) => "it is not an event of an Intel core PMU".into(),
            (_, precision) if precision.as_ref().is_none_or(|precision| precision == "0") => {
                "the PMU has no precise sampling (PEBS), as is usual in a virtual machine".into()
            }
            (Some(name), _) if TOO_OLD.contains(&name.as_str()) && !is_known_capable => {
                format!("the {name} PMU predates it. It needs Meteor Lake, Granite Rapids or later")
            }
            // Zeros from efficiency cores would dilute the rest. They can be asked for by name.
            _ if is_hybrid && pmu.is_some_and(|pmu| pmu.name != "cpu_core") => return false,
            _ => return true,
        };
        false
    });
    match event.parts.is_empty() {
        true => Err(Error::new(
            libc::EOPNOTSUPP,
            format!("{} has no retirement latency: {cause}", event.name),
        )),
        false => Ok(()),
    }
}

/// It has a reader thread, or a long wait between reads would keep only the earliest samples.
pub struct Latency {
    pub column: usize,
    session: Arc<SampleStream<LatencyConsumer>>,
    totals: Arc<Mutex<LatencyTotals>>,
    /// What a read reports.
    settled: LatencyTotals,
    options: LatencyOptions,
}

impl Latency {
    pub fn open(
        event: Event,
        index: usize,
        column: &mut Column,
        subject: &Subject,
        options: LatencyOptions,
    ) -> Result<Self> {
        let has_rate = event.parts.iter().any(|part| part.attr.sample_period != 0);
        let is_generic = event.parts.iter().any(|part| part.attr.type_ == PERF_TYPE_HARDWARE);
        let rate = if has_rate {
            Rate::Default
        } else {
            Rate::Period(if is_generic { GENERIC_PERIOD } else { DEFAULT_PERIOD })
        };
        let thread = match *subject {
            Subject::Thread(tid) => Some(tid),
            Subject::Process(..) => None,
            Subject::Cpus(_) => Some(-1),
        };
        let pid = match *subject {
            Subject::Thread(tid) => PROC.process_of(tid).unwrap_or(tid),
            Subject::Process(pid, _) => pid,
            Subject::Cpus(_) => process::id(),
        };
        let mut config = Config::new(vec![Spec { events: vec![event], thread, rate }], pid);
        match subject {
            Subject::Thread(_) => {}
            Subject::Process(_, reach) => config.reach = *reach,
            Subject::Cpus(cpus) => {
                config.cpus = Some(cpus.clone());
                config.reach = Reach::NewChildren;
            }
        }
        config.layout = config.layout.with_weights();
        config.ring_bytes = RING_BYTES;
        let totals = Arc::new(Mutex::default());
        let session = SampleStream::new(config, LatencyConsumer(totals.clone()))?;
        session.attach()?;
        session.start()?;
        let latency =
            Self { column: index, session, totals, settled: LatencyTotals::default(), options };
        column.flags |= ValueFlags::USER_ONLY.only_if(latency.session.stats()?.user_only);
        Ok(latency)
    }

    pub fn restart(&mut self) -> Result<()> {
        self.session.flush()?;
        *self.totals.lock() = LatencyTotals::default();
        self.settled = LatencyTotals::default();
        Ok(())
    }

    /// Takes in the samples up to now.
    pub fn settle(&mut self) -> Result<()> {
        self.session.flush()?;
        let mut totals = self.totals.lock();
        self.settled =
            if self.options.since_last_read { std::mem::take(&mut *totals) } else { *totals };
        Ok(())
    }

    pub fn value(&self, column: &Column) -> Value {
        self.settled.value(column, self.options.mode)
    }
}

impl Drop for Latency {
    fn drop(&mut self) {
        self.session.close();
    }
}

#[cfg(test)]
#[path = "latency_tests.rs"]
mod tests;
