//! Counters that a kernel timer reads.

use std::time::Duration;

use super::counters::{EventLabel, Scope};
use crate::count::counters::value::Value;
use crate::count::series::TickStream;
use crate::error::Result;
use crate::event;

/// The totals since the open, at one moment.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Tick<'a> {
    /// On `CLOCK_MONOTONIC`.
    pub time_ns: u64,
    /// One for each event, in the order written.
    pub values: &'a [Value],
}

/// Counters that a kernel timer reads at a fixed interval, also those that cannot interrupt.
///
/// ```no_run
/// use std::time::Duration;
/// use perfcore::{Scope, Series};
///
/// let mut series = Series::open("power/energy-pkg/", Duration::from_millis(100), &Scope::AllCpus)?;
/// while let Some(tick) = series.next_tick(None)? {
///     println!("{} ns: {} J", tick.time_ns, tick.values[0].value);
/// }
/// # Ok::<(), perfcore::Error>(())
/// ```
///
/// Any thread may use it. Dropping it closes its events.
pub struct Series {
    stream: TickStream,
    values: Vec<Value>,
}

impl Series {
    /// Opens it running, on one thread or on CPUs. For a thread the interval is of its CPU time, and for
    /// CPUs of real time. It may be from 10 microseconds to a day.
    pub fn open(events: &str, interval: Duration, scope: &Scope) -> Result<Self> {
        let subject = scope.resolve()?;
        let events = event::parse(events)?;
        let interval_ns = interval.as_nanos().try_into().unwrap_or(u64::MAX);
        let stream = TickStream::open(&events, interval_ns, &subject)?;
        Ok(Self { stream, values: vec![Value::default(); events.len()] })
    }

    /// Waits for the next tick. `None` if the timeout passed without one.
    pub fn next_tick(&mut self, timeout: Option<Duration>) -> Result<Option<Tick<'_>>> {
        let time_ns = self.stream.next(timeout, &mut self.values)?;
        Ok(time_ns.map(|time_ns| Tick { time_ns, values: &self.values }))
    }

    /// In the order of the values.
    pub fn events(&self) -> impl ExactSizeIterator<Item = EventLabel<'_>> {
        self.stream.columns.iter().map(EventLabel::of)
    }

    /// Fills the caller's buffer, and returns the tick's time.
    pub(crate) fn next_into<T: From<Value>>(
        &mut self,
        timeout: Option<Duration>,
        values: &mut [T],
    ) -> Result<Option<u64>> {
        self.stream.next(timeout, values)
    }
}
