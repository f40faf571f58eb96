//! A timeline in the Chrome trace format, which Perfetto opens. Times are CLOCK_MONOTONIC.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::text::shortened;
use crate::analysis::data::ProfileData;
use crate::analysis::labels::Detail;

const LONGEST_NAME: usize = 1024;

/// A long name would be repeated for each sample, so it stands once, at the end, under a number.
type LongNames<'a> = BTreeMap<&'a str, usize>;

/// What a sample of one stack is called.
struct Caption {
    name: String,
    place: String,
}

fn microseconds(time_ns: u64) -> f64 {
    time_ns as f64 / 1000.0
}

fn caption<'a>(data: &'a ProfileData, stack: u32, long_names: &mut LongNames<'a>) -> Caption {
    let blame = data.blame(stack);
    let function = &*blame.line.function;
    let mut name = shortened(function, LONGEST_NAME).into_owned();
    if name != function {
        let next = long_names.len() + 1;
        name += &format!(" #{}", long_names.entry(function).or_insert(next));
    }
    Caption { name, place: shortened(&blame.label(), 2 * LONGEST_NAME).into_owned() }
}

pub fn json(data: &ProfileData) -> String {
    let pid_of = |process: u32| data.processes[process as usize].pid;
    let mut events = Vec::new();
    // A viewer knows a process by its pid, so it shows the last program that ran there.
    for process in data.processes.iter().filter(|process| process.pid != 0) {
        events.push(json!({
            "ph": "M", "name": "process_name", "pid": process.pid,
            "args": {"name": process.name, "command line": process.command_line},
        }));
    }
    for thread in data.threads.iter().filter(|thread| thread.tid != 0) {
        events.push(json!({
            "ph": "M", "name": "thread_name", "pid": pid_of(thread.process), "tid": thread.tid,
            "args": {"name": thread.name},
        }));
    }
    let pid = data.first_process().map_or(0, |first| first.pid);
    // Every sample is in a counter, whose value is the weight in the interval that starts there.
    for event in data.sampled_events() {
        let unit = match event.is_time {
            true => "nanoseconds",
            false if event.weight() != event.samples => "events",
            false => "samples",
        };
        for (cell, weight) in (0..).zip(event.timeline.cells.iter().chain(&[0])) {
            let time = microseconds(data.began_ns + (cell << event.timeline.shift));
            events.push(json!({
                "ph": "C", "name": event.name, "pid": pid, "ts": time,
                "args": {unit: weight},
            }));
        }
    }
    let mut long_names = LongNames::new();
    let mut captions = FxHashMap::default();
    for sample in &data.earliest {
        let caption = captions
            .entry(sample.stack)
            .or_insert_with(|| caption(data, sample.stack, &mut long_names));
        let mut details = json!({"where": caption.place});
        if let Some(touched) = sample.touched {
            details["touched"] = data.mapping_label(touched.mapping, Detail::WithRange).into();
            details["cause"] = sample.cause.name().into();
            details["nanoseconds"] = sample.duration_ns.into();
            if data.mapping_kind(touched.mapping).is_file() {
                details["offset"] = touched.offset.into();
            }
        }
        events.push(json!({
            "ph": "i", "s": "t", "name": caption.name, "cat": data.events[sample.event as usize].name,
            "pid": pid_of(sample.process), "tid": sample.tid, "ts": microseconds(sample.time_ns), "args": details,
        }));
    }
    let long_names: BTreeMap<String, &str> =
        long_names.into_iter().map(|(name, number)| (format!("#{number}"), name)).collect();
    let about = json!({
        "long names": long_names,
        "lost": data.conditions.lost,
        "samples shown one by one": data.earliest.len(),
        "notes": data.caveats(),
    });
    format!("{{\"traceEvents\":{},\"otherData\":{about}}}\n", Value::from(events))
}
