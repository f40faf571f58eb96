//! Any set of events, counted between a start and a stop.

mod fallback;
mod group;
mod groups;
mod latency;
mod on_cpu;
pub mod plan;
mod process;
pub mod sources;
pub mod value;

use bytemuck::Zeroable;

use self::latency::Latency;
pub use self::latency::{LatencyMode, LatencyOptions};
use self::plan::Subject;
use self::sources::{Descriptors, SourcedColumn, Sources};
use self::value::{Column, Value};
use crate::error::{Context, Error, Result};
use crate::event::Event;
use crate::faultless::wiped::Wiped;
use crate::sys::os::epoch::Epoch;
use crate::sys::os::thread;
use crate::sys::perf::rdpmc::Reading;
use crate::sys::proc::sysfs::SYS;

#[derive(Clone, Copy, Default, Zeroable)]
struct RunState {
    has_started: bool,
    is_running: bool,
    /// While it runs, the thread that may try `read_directly`.
    direct_reader: usize,
}

/// A start and a stop each take a snapshot of the totals, and a value is their difference. Everything that
/// the calls write is in memory that cannot fault.
pub struct CounterSet {
    sources: Sources,
    latencies: Vec<Latency>,
    state: Wiped<RunState>,
    start: Wiped<Reading>,
    end: Wiped<Reading>,
    epoch: Epoch,
}

impl CounterSet {
    pub fn open(events: &[Event], subject: &Subject, options: LatencyOptions) -> Result<Self> {
        let mut sources = Sources::open(events, subject, Descriptors::Anywhere)?;
        sources.groups.prepare_for_reading();
        let mut latencies = Vec::new();
        for (index, event) in
            events.iter().enumerate().filter(|(_, event)| event.is_retirement_latency)
        {
            let mut event = event.clone();
            latency::keep_capable_parts(&mut event, SYS)?;
            latencies.push(Latency::open(
                event,
                index,
                &mut sources.columns[index].column,
                subject,
                options,
            )?);
        }
        if sources.shape().is_some() {
            // Software events run from now on, so that a start has nothing to write but its snapshot.
            sources.groups.enable()?;
        }
        let readings = || Wiped::new(events.len()).context("map memory");
        let state = Wiped::new(1).context("map memory")?;
        let epoch = Epoch::current().context("map memory")?;
        Ok(Self { sources, latencies, state, start: readings()?, end: readings()?, epoch })
    }

    pub fn shape(&self) -> Option<u32> {
        self.sources.shape().filter(|_| self.latencies.is_empty())
    }

    pub fn columns(&self) -> impl ExactSizeIterator<Item = &Column> {
        self.sources.columns.iter().map(|sourced| &sourced.column)
    }

    #[inline(always)]
    pub fn start(&mut self) -> Result<()> {
        Error::unless_inherited(self.epoch)?;
        self.state[0] = RunState::default();
        self.latencies.iter_mut().try_for_each(Latency::restart)?;
        self.sources.groups.enable()?;
        self.sources.snapshot_at_start(&mut self.start)?;
        self.state[0] = RunState {
            has_started: true,
            is_running: true,
            direct_reader: self.sources.owner.unwrap_or(0),
        };
        Ok(())
    }

    #[inline(always)]
    fn take_end(&mut self) -> Result<()> {
        Error::unless_inherited(self.epoch)?;
        if self.state[0].is_running {
            self.sources.snapshot(&mut self.end)?;
            self.latencies.iter_mut().try_for_each(Latency::settle)?;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn stop(&mut self) -> Result<()> {
        self.take_end()?;
        self.state[0] = RunState { has_started: self.state[0].has_started, ..RunState::default() };
        self.sources.groups.rest()
    }

    /// Makes it as it was before its first start.
    pub fn forget(&mut self) {
        self.state[0] = RunState::default();
    }

    /// Fills `out` with no system call, if every count is at hand and exact. It may fail part way.
    #[inline(always)]
    pub fn read_directly<T: From<Value>>(&self, out: &mut [T]) -> Option<usize> {
        let count = self.sources.columns.len();
        if self.state.first()?.direct_reader != thread::pointer() || out.len() < count {
            return None;
        }
        for ((SourcedColumn { column, direct }, start), out) in
            self.sources.columns.iter().zip(&*self.start).zip(out)
        {
            *out = column.exact(direct.exact_count()?.wrapping_sub(start.raw)).into();
        }
        Some(count)
    }

    #[inline(always)]
    pub fn read<T: From<Value>>(&mut self, out: &mut [T]) -> Result<usize> {
        let out = room_for(out, self.start.len())?;
        self.take_end()?;
        let has_started = self.state[0].has_started;
        for ((column, out), (&start, &end)) in
            self.columns().zip(&mut *out).zip(self.start.iter().zip(&*self.end))
        {
            *out =
                if has_started { column.between(start, end) } else { column.not_counted() }.into();
        }
        for latency in self.latencies.iter().filter(|_| has_started) {
            out[latency.column] =
                latency.value(&self.sources.columns[latency.column].column).into();
        }
        Ok(out.len())
    }
}

/// The first `count` places of `out`.
#[inline(always)]
pub fn room_for<T>(out: &mut [T], count: usize) -> Result<&mut [T]> {
    let capacity = out.len();
    out.get_mut(..count).ok_or_else(|| {
        Error::new(libc::ERANGE, format!("there are {count} values, and room for only {capacity}"))
    })
}
