//! The sentences on what faults cost and what to change, which the text and the page share.

use super::short_names::without_arguments;
use super::text::shortened;
use crate::analysis::advice::Advice;
use crate::analysis::cause::Cause;
use crate::analysis::data::{ProfileData, SingleSample};
use crate::analysis::durations::{Durations, readable};
use crate::analysis::labels::Detail;

const MOST_CALLERS: usize = 6;
const LONGEST_NAME: usize = 100;

fn short_name(function: &str) -> String {
    shortened(&without_arguments(function), LONGEST_NAME).into_owned()
}

/// "median 1.2 us, 99th percentile 9.0 us"
fn quantiles(durations: &Durations) -> Option<String> {
    let median = readable(durations.quantile(0.5)?);
    Some(format!("median {median}, 99th percentile {}", readable(durations.quantile(0.99)?)))
}

pub fn cause_label(data: &ProfileData, cause: Cause) -> String {
    match data.durations.get(&cause).and_then(quantiles) {
        Some(quantiles) => format!("{} ({quantiles})", cause.name()),
        None => cause.name().into(),
    }
}

/// `None` unless faults were timed.
pub fn share_of_run(data: &ProfileData) -> Option<String> {
    let column = data.fault_time()?;
    let fault_ns = Some(data.events[column].weight()).filter(|&time| time > 0)?;
    let share = 100.0 * fault_ns as f64 / data.duration_ns.max(1) as f64;
    let threads = data.threads.iter().filter(|thread| thread.weights[column] > 0).count();
    let summed = if threads > 1 { format!(" on {threads} threads") } else { String::new() };
    let mut text = format!(
        "Faults took {}{summed}, {share:.1}% of the run's {}",
        readable(fault_ns),
        readable(data.duration_ns)
    );
    // After a filter, some causes may have lost their durations.
    if data
        .ranked_causes()
        .iter()
        .all(|row| row.key == Cause::Unknown || data.durations.contains_key(&row.key))
    {
        let all = data.durations.values().fold(Durations::default(), Durations::merge);
        text.extend(quantiles(&all).map(|quantiles| format!(": {quantiles}")));
    }
    Some(text + ".")
}

/// What is wrong and what is at stake, where, and the remedy.
pub fn advice(data: &ProfileData, advice: &Advice<'_>) -> [String; 3] {
    let place = advice.line.label_with(short_name);
    let is_doubtful = data.conditions.has_numa_balancing && advice.problem.is_about_present_pages();
    let doubt = if is_doubtful { " NUMA balancing may be behind them instead." } else { "" };
    [
        format!(
            "{}: {} in {} faults.{doubt}",
            advice.problem.evidence(),
            readable(advice.fault_ns),
            advice.faults
        ),
        format!(
            "Most at {place}, touching {}.",
            data.mapping_label(advice.mapping, Detail::WithRange)
        ),
        advice.remedy.into(),
    ]
}

/// The fault, and then its callers.
pub fn slow_fault(data: &ProfileData, sample: &SingleSample) -> [String; 2] {
    let blame = data.blame(sample.stack);
    let duration = readable(sample.duration_ns.unwrap_or(0));
    let place = blame.source_line().label_with(short_name);
    let touched =
        sample.touched.map(|touched| data.mapping_label(touched.mapping, Detail::KindOnly));
    let callers = data.callers(sample.stack, &blame);
    let callers: Vec<String> =
        callers.take(MOST_CALLERS).map(|line| short_name(&line.function)).collect();
    [
        format!(
            "{duration}, {}: {place}, touching {}",
            sample.cause.name(),
            touched.unwrap_or_default()
        ),
        if callers.is_empty() { String::new() } else { format!("from {}", callers.join(" < ")) },
    ]
}
