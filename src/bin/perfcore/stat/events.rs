//! Which events `perfcore stat` counts.

use perfcore::{CounterOptions, Counters, EventLabel, Result, Scope};

use crate::arguments::Stat;

const USUAL: &str =
    "context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses";
const TIMES: &str = "user_time,system_time";
const CACHES: [&str; 2] = [
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
];

pub fn is_of_cpus(scope: &Scope) -> bool {
    matches!(scope, Scope::AllCpus | Scope::Cpus(_))
}

/// It fails only if none of the events can be counted.
pub fn open(events: &str, scope: &Scope) -> Result<Counters> {
    let mut options = CounterOptions::default();
    options.scope = scope.clone();
    options.allow_unavailable = true;
    let counters = Counters::open_with(events, &options)?;
    let refusals: Option<Vec<_>> = counters.events().map(EventLabel::refusal).collect();
    match refusals.as_deref() {
        Some(&[first, ..]) => Err(first.clone()),
        _ => Ok(counters),
    }
}

pub fn choose(arguments: &Stat, scope: &Scope) -> Result<String> {
    let mut added = Vec::new();
    if arguments.events.is_empty() {
        added.extend([if is_of_cpus(scope) { "cpu-clock" } else { "task-clock" }, USUAL]);
        added.extend(
            (*scope == Scope::NextCommand && arguments.interval_print.is_none()).then_some(TIMES),
        );
    }
    added.extend(CACHES.iter().take(arguments.detailed.into()));
    let mut added = added.join(",");
    // Those that nobody named need not be shown as missing in every interval.
    if arguments.interval_print.is_some() && !added.is_empty() {
        let trial = open(&added, scope)?;
        let available = trial.events().filter(|event| event.refusal().is_none());
        added = available.map(EventLabel::name).collect::<Vec<&str>>().join(",");
    }
    let lists = arguments.events.iter().cloned().chain((!added.is_empty()).then_some(added));
    Ok(lists.collect::<Vec<String>>().join(","))
}
