//! What the page says in words, whatever its filters: what ran, what it cost, and what to change.

use serde_json::{Value, json};

use crate::analysis::advice::Advice;
use crate::analysis::cause::Cause;
use crate::analysis::compare::Measure;
use crate::analysis::data::{ProfileData, SampledEvent, SingleSample};
use crate::analysis::durations::readable;
use crate::analysis::reserved::MORE_THREADS;
use crate::report::costs;

fn command(data: &ProfileData) -> &str {
    let Some(first) = data.first_process() else { return "" };
    if first.command_line.is_empty() { &first.name } else { &first.command_line }
}

/// The mean rate that the samples had, as the kernel may not keep to the one that it was asked for.
fn rate(data: &ProfileData, number: u32, event: &SampledEvent) -> String {
    let rows = data.table.rows().filter(|(row, sums)| row.key.event == number && sums.samples > 0);
    let period = rows.map(|(_, sums)| sums.weight).sum::<u64>().checked_div(event.samples);
    match period {
        None => format!("{}: no samples", event.name),
        Some(period) if event.is_time => {
            format!("{}: a sample every {} of CPU time", event.name, readable(period))
        }
        Some(1) => format!("{}: each one", event.name),
        Some(period) => format!("{}: one in {period}", event.name),
    }
}

fn causes(label: impl Fn(Cause) -> String) -> Vec<Value> {
    Cause::ALL.map(|cause| json!({"name": cause.name(), "label": label(cause)})).into()
}

fn measure(name: &str, is_time: bool) -> Value {
    json!({"name": name, "isTime": is_time})
}

fn caveats(data: &ProfileData) -> Vec<String> {
    let mut caveats = data.caveats();
    let in_table: u64 = data
        .table
        .rows()
        .filter(|(row, _)| row.key.thread == MORE_THREADS)
        .map(|(_, sums)| sums.weight)
        .sum();
    let exact = data
        .threads
        .get(MORE_THREADS as usize)
        .map_or(0, |thread| thread.weights[..data.sampled_events().len()].iter().sum());
    if data.first_process().is_some() && in_table > exact {
        caveats.push(
            "The profile was too large to keep the process and the thread of every sample. Those without are under \
             \"further\" rows here. The text report has exact totals."
                .into(),
        );
    }
    caveats
}

pub fn of_profile(data: &ProfileData) -> Value {
    let rates: Vec<String> =
        (0..).zip(data.sampled_events()).map(|(number, event)| rate(data, number, event)).collect();
    // Version 1 has no processes, and did not keep the number of samples.
    let rates = data.first_process().map_or_default(|_| rates.join("; "));
    let lost = data.conditions.lost.to_string();
    let duration = if data.duration_ns > 0 { readable(data.duration_ns) } else { String::new() };
    let facts = [
        ["Command", command(data)],
        ["Duration", &duration],
        ["Kernel", &data.kernel],
        ["Sampled", &rates],
        ["Lost", &lost],
    ];
    let advice = |advice: &Advice<'_>| json!({"lines": costs::advice(data, advice), "cause": advice.cause.general() as u32});
    let slow_fault = |sample: &SingleSample| costs::slow_fault(data, sample);
    json!({
        "title": data.first_process().map_or("Profile".into(), |first| format!("Profile of {}", first.name)),
        "isComparison": false,
        "facts": facts,
        "cost": costs::share_of_run(data).unwrap_or_default(),
        "caveats": caveats(data),
        "advice": data.advice().iter().map(advice).collect::<Vec<Value>>(),
        "slowest": data.slowest.iter().map(slow_fault).collect::<Vec<[String; 2]>>(),
        "measures": data.events.iter().map(|event| measure(&event.name, event.is_time)).collect::<Vec<Value>>(),
        "faultTime": data.fault_time().map_or(-1, |column| column as i64),
        "causes": causes(|cause| costs::cause_label(data, cause)),
        "durationNs": data.duration_ns,
        "pageBytes": data.page_bytes,
    })
}

pub fn of_comparison(
    [before, after]: [&ProfileData; 2],
    measures: &[[Measure; 2]],
    caveats: &[String],
) -> Value {
    json!({
        "title": "Comparison of two profiles",
        "isComparison": true,
        "facts": [["Before", command(before)], ["After", command(after)]],
        "cost": "",
        "caveats": caveats,
        "advice": [],
        "slowest": [],
        "measures": measures.iter().map(|[shared, _]| measure(&shared.name, shared.is_time)).collect::<Vec<Value>>(),
        "faultTime": -1,
        "causes": causes(|cause| cause.name().into()),
        "durationNs": 0,
        "pageBytes": after.page_bytes,
    })
}
