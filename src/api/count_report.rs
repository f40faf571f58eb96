//! Reports of what counters or a series gave.

use std::time::Duration;

use super::counters::EventLabel;
use crate::count::counters::value::Value;
use crate::error::{Error, Result};
use crate::report::counts::{self, CountFormat, Run, Span, Subjects};
use crate::report::metrics;

/// Counts with their ratios, as `perfcore stat` prints them: the mean and the spread of some runs, or one
/// interval after another.
///
/// ```
/// use perfcore::{CountFormat, CountReport, Counters};
///
/// let mut counters = Counters::open("task-clock,page-faults")?;
/// let mut report = CountReport::new(counters.events(), CountFormat::Text);
/// for _ in 0..3 {
///     let began = std::time::Instant::now();
///     counters.start()?;
///     std::hint::black_box(vec![1u8; 1 << 20]);
///     report.add_run(counters.read()?, began.elapsed())?;
/// }
/// print!("{}", report.summary("filling a vector", &[]));
/// # Ok::<(), perfcore::Error>(())
/// ```
pub struct CountReport {
    subjects: Subjects,
    format: CountFormat,
    runs: Vec<Run>,
    /// The totals at the end of the last interval.
    previous: Option<Run>,
}

impl CountReport {
    /// For the events of a handle.
    pub fn new<'a>(events: impl Iterator<Item = EventLabel<'a>>, format: CountFormat) -> Self {
        let columns = events.map(|label| label.0.clone()).collect();
        Self { subjects: Subjects::new(columns), format, runs: Vec::new(), previous: None }
    }

    /// Adds a row for a formula over its events and `duration_time`, as [`Regions::add_metric`](crate::Regions::add_metric) does.
    pub fn add_metric(&mut self, name: &str, formula: &str) -> Result<()> {
        metrics::add(&mut self.subjects.metrics, name, formula, &self.subjects.names)
    }

    fn run(&self, values: &[Value], elapsed: Duration) -> Result<Run> {
        if values.len() != self.subjects.columns.len() {
            let events = self.subjects.columns.len();
            return Err(Error::invalid(format!(
                "there are {events} events, and {} values",
                values.len()
            )));
        }
        Ok(Run { values: values.to_vec(), seconds: elapsed.as_secs_f64() })
    }

    /// One value for each event.
    pub fn add_run(&mut self, values: &[Value], elapsed: Duration) -> Result<()> {
        self.runs.push(self.run(values, elapsed)?);
        Ok(())
    }

    /// Of all the runs. `title` says what was counted, and each note is a sentence.
    pub fn summary(&self, title: &str, notes: &[String]) -> String {
        counts::render(self.format, &self.subjects, &self.runs, Span::Whole { title, notes })
    }

    /// Takes the totals and the time since the start, and gives the lines for what is new since the last call.
    pub fn interval(&mut self, totals: &[Value], elapsed: Duration) -> Result<String> {
        let mut interval = self.run(totals, elapsed)?;
        let span = Span::Interval { end: interval.seconds, is_first: self.previous.is_none() };
        let previous = self.previous.get_or_insert_with(|| Run {
            values: vec![Value::default(); totals.len()],
            seconds: 0.0,
        });
        interval.seconds -= std::mem::replace(&mut previous.seconds, interval.seconds);
        for ((value, before), column) in
            interval.values.iter_mut().zip(&mut previous.values).zip(&self.subjects.columns)
        {
            if !column.is_level && value.value.is_finite() {
                // An estimate can go down.
                value.value = (value.value - before.value).max(0.0);
                before.value += value.value;
            }
        }
        Ok(counts::render(self.format, &self.subjects, &[interval], span))
    }
}
