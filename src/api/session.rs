//! A stream of samples from the threads of a process.

use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::Duration;

use super::limits;
use super::listener::{Adapter, Listener};
use crate::attach::{self, BudgetRules, Reach};
use crate::clock::Clock;
use crate::error::{Error, Result};
use crate::event;
use crate::session::{Config, Details, Rate, SampleStream, SessionStats, Spec};
use crate::sys::os::{process, thread};
use crate::sys::proc::procfs::PROC;

const MOST_SPECS: usize = 65_536;

/// The threads on which an event is sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Threads {
    /// Every thread of the process, present and future.
    #[default]
    All,
    /// The one that opens the session or, in another process, the main one.
    Opener,
    /// The thread with this id.
    One(i32),
}

/// One event of a session. Start from [`new`](Self::new).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EventSpec {
    /// As for `perf record -e`. If it names several events, their samples share the index.
    pub event: String,
    /// By default all of them.
    pub threads: Threads,
    /// By default every fault, switch or migration, and 1000 Hz for the rest.
    pub rate: Rate,
}

impl EventSpec {
    /// On every thread, at the default rate.
    pub fn new(event: impl Into<String>) -> Self {
        Self { event: event.into(), threads: Threads::All, rate: Rate::Default }
    }

    fn resolve(&self, pid: i32) -> Result<Spec> {
        let events = event::parse(&self.event)?;
        let rate = limits::rate(self.rate)?;
        let thread = match self.threads {
            Threads::All => None,
            Threads::Opener => Some(if pid == process::id() { thread::id() } else { pid }),
            Threads::One(tid) => Some(limits::task_id(tid)?),
        };
        Ok(Spec { events, thread, rate })
    }
}

/// For [`Session::open_with`]. Start from `default()`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SessionOptions {
    /// The process to follow. By default the caller's.
    pub pid: Option<i32>,
    /// Let [`Threads::All`] follow the processes that are forked after the attach.
    pub children: bool,
    /// Such as "0-3,8". By default every CPU.
    pub cpus: Option<String>,
    /// By default [`Clock::Monotonic`]. `None` is the kernel's perf clock.
    pub clock: Option<Clock>,
    /// Record call chains, by the unwind tables.
    pub callchains: bool,
    /// Record them by frame pointers alone. That takes less time and locked memory, and marks no gaps.
    pub frame_pointers: bool,
    /// Record latencies. An event with the `p`, `P` or `R` modifier turns this on.
    pub latencies: bool,
    /// Record the registers of user mode. This and the next four fill a sample's [details](crate::SampleDetails).
    /// The attach fails if an event cannot give one.
    pub registers: bool,
    /// Record the sizes of the pages of the data and of the code.
    pub page_sizes: bool,
    /// Sample only the first event of each spec, and read all of its events with each sample.
    pub group_values: bool,
    /// Record the CPU's last branches.
    pub branches: bool,
    /// Record where each access was served, and its latencies.
    pub memory_source: bool,
    /// Deliver the mappings that exist at the attach, and each new one.
    pub mappings: bool,
    /// Deliver in time order across CPUs, not CPU by CPU.
    pub time_ordered: bool,
    /// For each CPU, rounded up to a power of two, and at most 1 GiB. By default 1 MiB, or less where locked
    /// memory is short.
    pub ring_bytes: Option<usize>,
    /// The longest that a record waits to be delivered. By default 100 ms, and at least 1 ms.
    pub latency: Duration,
    /// How many times new threads may turn up during the attach. By default 100.
    pub max_attach_iterations: u32,
    /// The share of `RLIMIT_NOFILE` that may be in use after the attach. By default 0.5.
    pub max_attached_fds_ratio: f32,
    /// When descriptors run short, put them between the soft and the hard limit. By default true.
    pub may_exceed_soft_limit: bool,
}

impl Default for SessionOptions {
    fn default() -> Self {
        let defaults = Config::new(Vec::new(), 0);
        Self {
            pid: None,
            children: false,
            cpus: None,
            clock: Some(Clock::Monotonic),
            callchains: false,
            frame_pointers: false,
            latencies: false,
            registers: false,
            page_sizes: false,
            group_values: false,
            branches: false,
            memory_source: false,
            mappings: false,
            time_ordered: false,
            ring_bytes: None,
            latency: defaults.latency,
            max_attach_iterations: defaults.max_rounds,
            max_attached_fds_ratio: defaults.budget.ratio,
            may_exceed_soft_limit: defaults.budget.may_borrow,
        }
    }
}

pub(crate) fn check_spec_count(count: usize) -> Result<()> {
    match count {
        1..=MOST_SPECS => Ok(()),
        _ => Err(Error::invalid(format!("a session takes 1 to {MOST_SPECS} specs, not {count}"))),
    }
}

fn config(specs: &[EventSpec], options: &SessionOptions) -> Result<Config> {
    check_spec_count(specs.len())?;
    if !(0.0..=1.0).contains(&options.max_attached_fds_ratio) {
        return Err(Error::invalid_option("max_attached_fds_ratio", "must be between 0 and 1"));
    }
    if !(1..=u32::MAX.into()).contains(&options.latency.as_millis()) {
        return Err(Error::invalid_option("latency", "must be between 1 ms and 49 days"));
    }
    let pid = options.pid.map_or_else(|| Ok(process::id()), limits::task_id)?;
    let pid = PROC.process_of(pid).unwrap_or(pid);
    let specs = specs.iter().map(|spec| spec.resolve(pid)).collect::<Result<_>>()?;

    let mut config = Config::new(specs, pid);
    if let Some(list) = &options.cpus {
        config.cpus = Some(attach::choose_cpus(Some(list), "present")?);
    }
    config.clock = options.clock.map(|clock| clock as i32);
    if options.frame_pointers {
        config.layout = config.layout.with_callchain();
    } else if options.callchains {
        config.unwind(Arc::default());
    }
    let mut parts =
        config.specs.iter().flat_map(|spec| &spec.events).flat_map(|event| &event.parts);
    if options.latencies || parts.any(|part| part.most_precise || part.attr.precise_ip() > 0) {
        config.layout = config.layout.with_weights();
    }
    let SessionOptions { registers, page_sizes, group_values, branches, memory_source, .. } =
        *options;
    config.details = Details { registers, page_sizes, group_values, branches, memory_source };
    config.mappings = options.mappings;
    config.time_ordered = options.time_ordered;
    config.reach = if options.children { Reach::NewChildren } else { Reach::Process };
    config.ask_for_ring_bytes(limits::ring_bytes(options.ring_bytes)?);
    config.latency = options.latency;
    config.max_rounds = options.max_attach_iterations;
    config.budget = BudgetRules {
        ratio: options.max_attached_fds_ratio,
        may_borrow: options.may_exceed_soft_limit,
    };
    Ok(config)
}

/// A stream of samples from the threads of a process, delivered to a [`Listener`].
///
/// ```no_run
/// use perfcore::{EventSpec, Sample, Session};
///
/// let print = |sample: &Sample<'_>| println!("thread {} touched {:#x}", sample.tid, sample.addr);
/// let session = Session::open(&[EventSpec::new("minor-faults")], print)?;
/// session.attach()?;
/// session.start()?;
/// std::hint::black_box(vec![1u8; 1 << 20]);
/// session.stop()?;
/// # Ok::<(), perfcore::Error>(())
/// ```
///
/// Any thread may make any call. Dropping it delivers what is left, and closes its events.
pub struct Session<L: Listener>(Arc<SampleStream<Adapter<L>>>);

impl<L: Listener> Session<L> {
    /// Checks the specs. Nothing is recorded until the attach.
    pub fn open(specs: &[EventSpec], listener: L) -> Result<Self> {
        Self::open_with(specs, &SessionOptions::default(), listener)
    }

    /// The same with options.
    pub fn open_with(specs: &[EventSpec], options: &SessionOptions, listener: L) -> Result<Self> {
        let config = config(specs, options)?;
        let adapter = Adapter::new(listener, &config);
        SampleStream::new(config, adapter).map(Self)
    }

    /// Opens the events, all or nothing. They record from now until the detach.
    pub fn attach(&self) -> Result<()> {
        self.0.attach()
    }

    /// Delivers on this thread until the session is stopped.
    pub fn run(&self) -> Result<()> {
        self.0.run()
    }

    /// Delivers on a thread of its own until the session is stopped.
    pub fn start(&self) -> Result<()> {
        self.0.start()
    }

    /// For an event loop: a descriptor that is readable when [`drain`](Self::drain) is due. It is valid
    /// until the detach. Do not read or close it.
    pub fn fd(&self) -> Result<RawFd> {
        self.0.descriptor()
    }

    /// Delivers what is waiting, without blocking. Returns the number of samples.
    pub fn drain(&self) -> Result<u64> {
        self.0.drain()
    }

    /// Returns once everything so far is delivered. From the listener it returns at once, and the rest is
    /// delivered afterwards.
    pub fn stop(&self) -> Result<()> {
        self.0.stop()
    }

    /// The totals as of the last batch that was delivered. They remain after the detach.
    pub fn stats(&self) -> Result<SessionStats> {
        self.0.stats()
    }

    /// Stops the session and closes its events. It can be attached again.
    pub fn detach(&self) -> Result<()> {
        self.0.detach()
    }

    /// What dropping does, for a handle that other calls may still hold.
    pub(crate) fn close(&self) {
        self.0.close();
    }
}

impl<L: Listener> Drop for Session<L> {
    fn drop(&mut self) {
        self.close();
    }
}
