//! Totals for named blocks of code.

use std::mem::ManuallyDrop;
use std::sync::Arc;

use super::Rehearsal;
use super::counters::EventLabel;
use crate::count::flags::ValueFlags;
pub(crate) use crate::count::regions::RegionCall;
use crate::count::regions::{Detail, RegionSet, Row, Summary};
use crate::error::{Error, Result};
use crate::event;
use crate::report::metrics::{self, Metric};
use crate::report::regions::{RegionReport, variable_names};
use crate::sys::os::lock::Mutex;

/// How [`Regions::report`] is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RegionFormat {
    /// Aligned text.
    Table,
    /// For a spreadsheet.
    Csv,
    /// For a program.
    Json,
    /// For a Prometheus server to scrape.
    Prometheus,
}

/// One event in one region, over all threads. The numbers are in the event's unit.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct RegionStats {
    /// How many times the region has ended.
    pub calls: u64,
    /// Over all calls.
    pub total: f64,
    /// For each call.
    pub mean: f64,
    /// The least in one call.
    pub min: f64,
    /// The most in one call.
    pub max: f64,
    /// Why the numbers are partial, estimated, or from another source.
    pub flags: ValueFlags,
}

/// Totals for named blocks of code, over any number of threads.
///
/// ```
/// use perfcore::{RegionFormat, Regions};
///
/// let regions = Regions::open("task-clock,page-faults")?;
/// for _ in 0..3 {
///     let _region = regions.enter("fill")?;
///     std::hint::black_box(vec![1u8; 1 << 20]);
/// }
/// assert_eq!(regions.stats("fill")?[0].calls, 3);
/// print!("{}", regions.report(RegionFormat::Table)?);
/// # Ok::<(), perfcore::Error>(())
/// ```
///
/// A global allocator may use regions. When regions themselves allocate, its `enter` fails with `EBUSY`.
///
/// Dropping it releases every thread's events.
pub struct Regions {
    set: Arc<RegionSet>,
    metrics: Mutex<Vec<Metric>>,
}

/// One call of a region, which ends when this is dropped.
///
/// It must end on the thread that began it, and after those that began inside it. A call that does not, as
/// across an `await`, is left out, and its region gets [`ValueFlags::OUT_OF_ORDER`].
#[must_use = "the region ends as soon as this is dropped"]
pub struct Region<'a> {
    regions: &'a Regions,
    call: RegionCall,
}

/// One front end's calls, for the rehearsal.
pub(crate) struct RegionCalls {
    pub rehearsal: Rehearsal,
    /// Enters and leaves a region in each way that there is.
    pub enter_and_leave: fn(&Regions, &std::ffi::CStr),
}

static CALLS: RegionCalls = RegionCalls {
    rehearsal: Rehearsal::new(),
    enter_and_leave: |regions, name| {
        let name = name.to_str().unwrap_or_default();
        drop(regions.enter(name));
        drop(regions.enter(name).and_then(Region::leave));
    },
};

impl Regions {
    /// `events` is written as for `perf stat -e`. Each thread opens them at its first region.
    pub fn open(events: &str) -> Result<Self> {
        Self::open_for(&CALLS, events)
    }

    pub(crate) fn open_for(calls: &RegionCalls, events: &str) -> Result<Self> {
        let open = |events: &str| {
            RegionSet::open(event::parse(events)?)
                .map(|set| Self { set, metrics: Mutex::default() })
        };
        let regions = open(events)?;
        calls.rehearsal.run(Some(0), || {
            let Ok(thrown_away) = open("minor-faults,task-clock") else { return false };
            // New names, a known one, and the same one again.
            for name in [c"a", c"b", c"a", c"a"] {
                (calls.enter_and_leave)(&thrown_away, name);
            }
            let _ = thrown_away.reset();
            (calls.enter_and_leave)(&thrown_away, c"a");
            true
        });
        Ok(regions)
    }

    /// Begins a region on this thread. Regions nest, and an outer one includes those inside it.
    #[inline(never)]
    pub fn enter(&self, name: &str) -> Result<Region<'_>> {
        self.begin_call(name.as_bytes()).map(|call| Region { regions: self, call })
    }

    /// The totals of each event in one region. Fails with `ENOENT` if no call of it has ended in order.
    pub fn stats(&self, name: &str) -> Result<Vec<RegionStats>> {
        self.stats_by_bytes(name.as_bytes()).map(Iterator::collect)
    }

    /// The value of the event at `index` that a share of the region's calls, from 0 to 1, does not exceed. It is right
    /// within 2%, and NaN if the event never ran. For the wall time, have `duration_time` among the events.
    pub fn quantile(&self, name: &str, index: usize, share: f64) -> Result<f64> {
        self.quantile_by_bytes(name.as_bytes(), index, share)
    }

    /// Forgets the calls that have ended. One that is open will count, whole, when it ends.
    pub fn reset(&self) -> Result<()> {
        self.set.reset()
    }

    /// Adds a figure to the reports, such as `instructions / cycles`, or replaces the one of that name. A formula has
    /// numbers, `+ - * /` and brackets, and the totals of the events, of `duration_time` and of `calls`.
    pub fn add_metric(&self, name: &str, formula: &str) -> Result<()> {
        self.set.outside_regions(|| {
            metrics::add(
                &mut self.metrics.lock(),
                name,
                formula,
                &variable_names(&self.set.columns),
            )
        })
    }

    /// Every region so far, with its quantiles, its wall time, and the ratios that its events allow.
    pub fn report(&self, format: RegionFormat) -> Result<String> {
        let metrics = self.set.outside_regions(|| Ok(self.metrics.lock().clone()))?;
        let report = RegionReport::new(
            &self.set.columns,
            self.set.own_events,
            self.set.wall_time,
            self.set.rows()?,
            metrics,
        );
        Ok(match format {
            RegionFormat::Table => report.table(),
            RegionFormat::Csv => report.csv(),
            RegionFormat::Json => report.json(),
            RegionFormat::Prometheus => report.prometheus(),
        })
    }

    /// In the order of the statistics.
    pub fn events(&self) -> impl ExactSizeIterator<Item = EventLabel<'_>> {
        self.set.columns[..self.set.own_events].iter().map(EventLabel::of)
    }

    #[inline(always)]
    pub(crate) fn begin_call(&self, name: &[u8]) -> Result<RegionCall> {
        self.set.enter(name)
    }

    /// `None` is the thread's innermost call.
    #[inline(always)]
    pub(crate) fn end_call(&self, call: Option<RegionCall>) -> Result<()> {
        self.set.leave(call)
    }

    fn row(&self, name: &[u8], detail: Detail) -> Result<Row> {
        let row = self.set.row(name, detail)?.ok_or_else(|| {
            let name = String::from_utf8_lossy(name);
            Error::new(libc::ENOENT, format!("no region called \"{name:.80}\" has ended"))
        })?;
        if row.calls == 0 {
            let message =
                format!("every call of the region \"{:.80}\" ended out of order", row.name);
            return Err(Error::new(libc::ENOENT, message));
        }
        Ok(row)
    }

    pub(crate) fn check_index(&self, index: usize) -> Result<()> {
        match self.set.own_events {
            events if index < events => Ok(()),
            events => Err(Error::new(libc::ERANGE, format!("there are only {events} events"))),
        }
    }

    pub(crate) fn quantile_by_bytes(&self, name: &[u8], index: usize, share: f64) -> Result<f64> {
        let row = self.row(name, Detail::Quantiles)?;
        self.check_index(index)?;
        if !(0.0..=1.0).contains(&share) {
            return Err(Error::invalid(format!(
                "a quantile is from 0 to 1, such as 0.99, and not {share}"
            )));
        }
        Ok(row.quantile(&self.set.columns, index, share))
    }

    pub(crate) fn stats_by_bytes(&self, name: &[u8]) -> Result<impl Iterator<Item = RegionStats>> {
        let row = self.row(name, Detail::Totals)?;
        let stats = move |summary: Summary| RegionStats {
            calls: row.calls,
            total: summary.total,
            mean: summary.total / row.calls as f64,
            min: summary.minimum,
            max: summary.maximum,
            flags: summary.flags,
        };
        Ok(row.summaries.into_iter().take(self.set.own_events).map(stats))
    }
}

impl Region<'_> {
    /// Ends it, as dropping does, and says if that failed.
    #[inline(never)]
    pub fn leave(self) -> Result<()> {
        ManuallyDrop::new(self).end()
    }

    #[inline(always)]
    fn end(&self) -> Result<()> {
        self.regions.end_call(Some(self.call))
    }
}

impl Drop for Region<'_> {
    #[inline(never)]
    fn drop(&mut self) {
        let _ = self.end();
    }
}
