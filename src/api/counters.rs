//! Counters for any set of events.

use std::hint::black_box;

use super::{Rehearsal, limits};
use crate::attach::Reach;
use crate::count::counters::plan::Subject;
use crate::count::counters::value::{Column, Value};
use crate::count::counters::{CounterSet, LatencyMode, LatencyOptions};
use crate::error::{Context, Error, Result};
use crate::faultless::wiped::Wiped;
use crate::sys::os::mapping::ScratchPage;
use crate::sys::os::{process, thread};
use crate::{attach, event};

/// Whose work is counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// The thread that opens the handle.
    #[default]
    ThisThread,
    /// The thread with this id, of any process that the caller may inspect.
    Thread(i32),
    /// Every thread of this process, present and future.
    ThisProcess,
    /// Every thread of the process with this id, present and future.
    Process(i32),
    /// The same, and all its descendants, present and future, as far as the caller may inspect them.
    Tree(i32),
    /// The next command that the calling thread starts, from its first instruction, with all that descends
    /// from it. Open the counters again for each command. What comes from rusage covers all of the
    /// caller's children.
    NextCommand,
    /// Everything that runs on the online CPUs that the event's PMU covers.
    AllCpus,
    /// Everything that runs on the CPUs in a list, such as "0-3,8".
    Cpus(String),
}

impl Scope {
    pub(super) fn resolve(&self) -> Result<Subject> {
        Ok(match self {
            Self::ThisThread => Subject::Thread(thread::id()),
            Self::Thread(tid) => Subject::Thread(limits::task_id(*tid)?),
            Self::ThisProcess => Subject::Process(process::id(), Reach::Process),
            Self::Process(pid) => Subject::Process(limits::task_id(*pid)?, Reach::Process),
            Self::Tree(pid) => Subject::Process(limits::task_id(*pid)?, Reach::Tree),
            Self::NextCommand => Subject::Process(process::id(), Reach::NextCommand),
            Self::AllCpus => Subject::Cpus(attach::choose_cpus(None, "online")?),
            Self::Cpus(list) => Subject::Cpus(attach::choose_cpus(Some(list), "online")?),
        })
    }
}

/// For [`Counters::open_with`]. Start from `default()`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CounterOptions {
    /// By default the calling thread.
    pub scope: Scope,
    /// For events with the `R` modifier.
    pub latency_mode: LatencyMode,
    /// Each read of a retirement latency covers the samples since the one before, not since the start.
    pub latency_since_read: bool,
    /// An event that cannot be counted here reads as not counted, and its [label](EventLabel::refusal) says
    /// why. Otherwise the open fails.
    pub allow_unavailable: bool,
}

/// The name and the unit of one event of a handle.
#[derive(Clone, Copy)]
pub struct EventLabel<'a>(pub(crate) &'a Column);

impl<'a> EventLabel<'a> {
    pub(super) fn of(column: &'a Column) -> Self {
        Self(column)
    }

    /// As it was written.
    pub fn name(self) -> &'a str {
        self.0.name.to_str().unwrap_or_default()
    }

    /// Empty for a plain count.
    pub fn unit(self) -> &'a str {
        self.0.unit.to_str().unwrap_or_default()
    }

    /// Why it is not counted, with [`CounterOptions::allow_unavailable`].
    pub fn refusal(self) -> Option<&'a Error> {
        self.0.refusal.as_deref()
    }
}

/// Counts any set of events between a start and a stop.
///
/// ```
/// let mut counters = perfcore::Counters::open("task-clock,page-faults")?;
/// counters.start()?;
/// std::hint::black_box(vec![1u8; 1 << 20]);
/// counters.stop()?;
/// let values = counters.read()?;
/// println!("{} ns, {} faults", values[0].raw, values[1].raw);
/// # Ok::<(), perfcore::Error>(())
/// ```
///
/// Any thread may use it. Dropping it closes its events.
pub struct Counters {
    set: CounterSet,
    /// What `read` lends out, in memory that cannot fault. C brings its own.
    values: Option<Wiped<Value>>,
}

/// One front end's calls, for the rehearsal.
pub(crate) struct CounterCalls {
    pub rehearsal: Rehearsal,
    pub needs_buffer: bool,
    /// Returns whether it worked.
    pub start: fn(&mut Counters) -> bool,
    pub read: fn(&mut Counters),
    pub stop: fn(&mut Counters),
}

static CALLS: CounterCalls = CounterCalls {
    rehearsal: Rehearsal::new(),
    needs_buffer: true,
    start: |counters| counters.start().is_ok(),
    read: |counters| drop(black_box(counters.read())),
    stop: |counters| drop(counters.stop()),
};

impl Counters {
    /// Opens them stopped, for the calling thread. `events` is written as for `perf stat -e`.
    pub fn open(events: &str) -> Result<Self> {
        Self::open_with(events, &CounterOptions::default())
    }

    /// The same for any scope.
    pub fn open_with(events: &str, options: &CounterOptions) -> Result<Self> {
        Self::open_for(&CALLS, events, options)
    }

    pub(crate) fn open_for(
        calls: &CounterCalls,
        events: &str,
        options: &CounterOptions,
    ) -> Result<Self> {
        let subject = options.scope.resolve()?;
        let mut events = event::parse(events)?;
        for event in &mut events {
            event.is_optional = options.allow_unavailable;
        }
        let latency = LatencyOptions {
            mode: options.latency_mode,
            since_last_read: options.latency_since_read,
        };
        let set = CounterSet::open(&events, &subject, latency)?;
        let values = calls.needs_buffer.then(|| Wiped::new(events.len())).transpose();
        let mut counters = Self { set, values: values.context("map memory")? };
        calls.rehearsal.run(counters.set.shape(), || counters.rehearse(calls));
        Ok(counters)
    }

    fn rehearse(&mut self, calls: &CounterCalls) -> bool {
        let has_started = (calls.start)(self);
        ScratchPage::new().iter().for_each(ScratchPage::touch);
        // After a fault, after none, and stopped.
        (calls.read)(self);
        (calls.read)(self);
        (calls.stop)(self);
        (calls.read)(self);
        self.set.forget();
        has_started
    }

    /// Counts from zero, whether or not they were running.
    #[inline(never)]
    pub fn start(&mut self) -> Result<()> {
        self.set.start()
    }

    /// Keeps the values as they are now, until the next start.
    #[inline(never)]
    pub fn stop(&mut self) -> Result<()> {
        self.set.stop()
    }

    /// One value for each event, in the order written. They may be running or stopped.
    #[inline(never)]
    pub fn read(&mut self) -> Result<&[Value]> {
        let values = self.values.as_deref_mut().unwrap_or_default();
        if self.set.read_directly(values).is_none() {
            read_through_kernel(&mut self.set, values)?;
        }
        Ok(values)
    }

    /// Whether a read on this thread would now stay in user space.
    pub fn reads_without_system_call(&mut self) -> bool {
        self.set.read_directly(self.values.as_deref_mut().unwrap_or_default()).is_some()
    }

    /// In the order of the values.
    pub fn events(&self) -> impl ExactSizeIterator<Item = EventLabel<'_>> {
        self.set.columns().map(EventLabel::of)
    }

    /// Fills the caller's buffer, if that takes no system call. Returns how many values there are.
    #[inline(always)]
    pub(crate) fn read_directly_into<T: From<Value>>(&self, values: &mut [T]) -> Option<usize> {
        self.set.read_directly(values)
    }

    #[inline(always)]
    pub(crate) fn read_into<T: From<Value>>(&mut self, values: &mut [T]) -> Result<usize> {
        self.set.read(values)
    }
}

/// Kept apart, so that a direct read needs no stack frame.
#[inline(never)]
fn read_through_kernel(set: &mut CounterSet, values: &mut [Value]) -> Result<usize> {
    set.read(values)
}
