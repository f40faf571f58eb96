//! The checks. One whose events the machine lacks or denies is skipped. Any other error is a failure.

use std::path::Path;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use perfcore::{
    CounterOptions, Counters, EventSpec, FaultCounter, FaultSource, MemoryLevel, Sample, Scope,
    Series, Session, SessionOptions, Threads, ValueFlags,
};

use super::work::{Chain, FreshPages, INSTRUCTIONS_PER_TURN, known_loop, loop_code};

const TURNS: u64 = 1_000_000;
const INSTRUCTIONS: &str = "instructions:u";
const ENERGY: &str = "power/energy-pkg/";
/// Retired loads, on the Intel CPUs that have retirement latencies.
const RETIRED_LOADS: &str = "r81d0/period=10007/uR";

pub enum Verdict {
    Failed(String),
    Skipped(String),
}

impl From<perfcore::Error> for Verdict {
    fn from(error: perfcore::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// What was measured, if the check passed.
type Finding = Result<String, Verdict>;
type Check = fn() -> Finding;

pub const CHECKS: [(&str, Check); 9] = [
    ("Page faults", page_faults),
    ("Instructions", || count_in_loop(INSTRUCTIONS, INSTRUCTIONS_PER_TURN)),
    ("Branches", || count_in_loop("branches:u", 1)),
    ("User-space reads", user_space_reads),
    ("Multiplexing", multiplexing),
    ("Energy", energy),
    ("Retirement latency", retirement_latency),
    ("Branch stacks", branch_stacks),
    ("Memory sources", memory_sources),
];

/// For an open that the machine lacks or denies. The first sentence of its error is the cause.
fn skipped(error: perfcore::Error) -> Verdict {
    match error.errno() {
        libc::EACCES
        | libc::EPERM
        | libc::ENOSYS
        | libc::ENOENT
        | libc::ENODEV
        | libc::EOPNOTSUPP => {
            Verdict::Skipped(error.to_string().split(". ").next().unwrap_or_default().into())
        }
        _ => error.into(),
    }
}

fn judge(is_right: bool, detail: String) -> Finding {
    if is_right { Ok(detail) } else { Err(Verdict::Failed(detail)) }
}

fn is_near(value: f64, expected: f64, share: f64) -> bool {
    (value - expected).abs() <= expected * share
}

/// Returns the number of turns.
fn loop_for(length: Duration) -> u64 {
    let began = Instant::now();
    let mut turns = 0;
    while began.elapsed() < length {
        known_loop(TURNS);
        turns += TURNS;
    }
    turns
}

fn page_faults() -> Finding {
    const PAGES: usize = 100;
    let mut pages =
        FreshPages::new(PAGES + 1).map_err(|error| Verdict::Skipped(error.to_string()))?;
    let mut count = |count: usize| -> Result<(u64, FaultSource), Verdict> {
        let counter = FaultCounter::start().map_err(skipped)?;
        let source = counter.source();
        pages.touch(count);
        Ok((counter.end()?.soft, source))
    };
    // The first time, this code may fault too.
    count(1)?;
    let (faults, source) = count(PAGES)?;
    let note = if source == FaultSource::Rusage { ", from rusage" } else { "" };
    judge(faults == PAGES as u64, format!("{faults} faults for {PAGES} pages{note}"))
}

/// Interrupts add a little, so this takes the least of several runs.
fn least_count(counters: &mut Counters, turns: u64) -> Result<f64, Verdict> {
    let mut least = f64::NAN;
    for _ in 0..5 {
        counters.start()?;
        known_loop(turns);
        counters.stop()?;
        least = least.min(counters.read()?[0].value);
    }
    Ok(least)
}

fn count_in_loop(event: &str, per_turn: u64) -> Finding {
    let mut counters = Counters::open(event).map_err(skipped)?;
    let overhead = least_count(&mut counters, 1)?;
    let count = least_count(&mut counters, 1 + TURNS)? - overhead;
    let expected = (per_turn * TURNS) as f64;
    judge(is_near(count, expected, 0.01), format!("{count:.0} for a loop of {expected}"))
}

/// Another thread cannot read this one's counter directly, so its value comes from `read`.
fn user_space_reads() -> Finding {
    const ROUNDS: usize = 20;
    let mut counters = Counters::open(INSTRUCTIONS).map_err(skipped)?;
    counters.start()?;
    if !counters.reads_without_system_call() {
        return Err(Verdict::Skipped("user space may not read the counters here".into()));
    }
    for _ in 0..ROUNDS {
        known_loop(TURNS);
        let before = counters.read()?[0].raw;
        let read_elsewhere = || counters.read().map(|values| values[0].raw);
        let by_kernel = thread::scope(|scope| scope.spawn(read_elsewhere).join());
        let by_kernel = by_kernel.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        let after = counters.read()?[0].raw;
        if !(before..=after).contains(&by_kernel) || after - before > TURNS {
            return Err(Verdict::Failed(format!(
                "read gave {by_kernel}, between {before} and {after}"
            )));
        }
    }
    Ok(format!("read lay between two of them, {ROUNDS} times"))
}

fn multiplexing() -> Finding {
    /// More than any PMU has counters for.
    const EVENTS: usize = 33;
    /// The kernel moves on by one event in up to 10 ms, so this is several rounds.
    const LENGTH: Duration = Duration::from_secs(2);
    let mut counters = Counters::open(&[INSTRUCTIONS; EVENTS].join(",")).map_err(skipped)?;
    counters.start()?;
    let turns = loop_for(LENGTH);
    counters.stop()?;
    let values = counters.read()?;
    let expected = (INSTRUCTIONS_PER_TURN * turns) as f64;
    let errors = values.iter().map(|value| (value.value / expected - 1.0).abs());
    let worst = errors.max_by(f64::total_cmp).unwrap_or_default();
    let estimated =
        values.iter().filter(|value| value.flags.contains(ValueFlags::ESTIMATED)).count();
    let detail = format!(
        "{estimated} of {EVENTS} events were estimated, at worst {:.1}% off",
        100.0 * worst
    );
    judge(estimated > 0 && worst <= 0.25, detail)
}

/// Nothing says what the true energy is. But counters and a series must agree, on a power that a CPU can draw.
fn energy() -> Finding {
    let mut options = CounterOptions::default();
    options.scope = Scope::AllCpus;
    let mut counters = Counters::open_with(ENERGY, &options).map_err(skipped)?;
    let mut series = Series::open(ENERGY, Duration::from_millis(10), &options.scope)?;
    counters.start()?;
    let began = Instant::now();
    loop_for(Duration::from_millis(500));
    let joules = counters.read()?[0].value;
    let watts = joules / began.elapsed().as_secs_f64();
    let mut by_series = 0.0;
    while let Some(tick) = series.next_tick(Some(Duration::ZERO))? {
        by_series = tick.values[0].value;
    }
    let detail =
        format!("{watts:.1} W; {joules:.2} J by counters, and {by_series:.2} J by a series");
    judge((0.1..5000.0).contains(&watts) && is_near(by_series, joules, 0.2), detail)
}

fn retirement_latency() -> Finding {
    let mut counters = Counters::open(RETIRED_LOADS).map_err(skipped)?;
    let chain = Chain::new();
    counters.start()?;
    chain.follow();
    counters.stop()?;
    let value = counters.read()?[0];
    if value.samples == 0 {
        return Err(Verdict::Skipped("it ran on no core that samples this event".into()));
    }
    judge(
        value.value > 0.0,
        format!("a mean of {:.1} cycles in {} samples", value.value, value.samples),
    )
}

/// Samples this thread during `work`. Returns what `look` makes of each sample.
fn sample<T: Send + 'static>(
    event: &str,
    options: &SessionOptions,
    look: impl Fn(&Sample<'_>) -> Vec<T> + Send + 'static,
    work: impl FnOnce(),
) -> Result<Vec<T>, Verdict> {
    let mut spec = EventSpec::new(event);
    spec.threads = Threads::Opener;
    let (sender, receiver) = mpsc::channel();
    let listener = move |sample: &Sample<'_>| drop(sender.send(look(sample)));
    let session = Session::open_with(&[spec], options, listener).map_err(skipped)?;
    session.attach().map_err(skipped)?;
    session.start()?;
    work();
    session.stop()?;
    Ok(receiver.try_iter().flatten().collect())
}

fn branch_stacks() -> Finding {
    let mut options = SessionOptions::default();
    options.branches = true;
    let are_in_loop = |sample: &Sample<'_>| {
        let branches = sample.details.iter().flat_map(|details| &details.branches);
        branches
            .map(|branch| loop_code().contains(&branch.from) && branch.to < branch.from)
            .collect()
    };
    let branches: Vec<bool> =
        sample("cycles:u", &options, are_in_loop, || known_loop(200 * TURNS))?;
    let in_loop = branches.iter().filter(|&&is_in_loop| is_in_loop).count();
    judge(
        2 * in_loop > branches.len(),
        format!("{in_loop} of {} branches were the loop's", branches.len()),
    )
}

fn memory_sources() -> Finding {
    let has_ibs = Path::new("/sys/bus/event_source/devices/ibs_op").exists();
    let event = if has_ibs { "ibs_op//" } else { "mem-loads:uP" };
    let mut options = SessionOptions::default();
    options.memory_source = true;
    let chain = Chain::new();
    let addresses = chain.addresses();
    let level = move |sample: &Sample<'_>| {
        let access = sample.details.and_then(|details| details.memory);
        access
            .filter(|_| addresses.contains(&sample.addr))
            .map(|access| access.level)
            .into_iter()
            .collect()
    };
    let levels: Vec<Option<MemoryLevel>> = sample(event, &options, level, || chain.follow())?;
    let beyond_l1 = levels.iter().flatten().filter(|&&level| level != MemoryLevel::L1).count();
    judge(
        2 * beyond_l1 > levels.len(),
        format!("{beyond_l1} of {} loads in 64 MiB went beyond L1", levels.len()),
    )
}
