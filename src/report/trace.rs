//! A timeline in the Chrome trace format, which Perfetto opens. Times are CLOCK_MONOTONIC.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::text::shortened;
use crate::analysis::data::{FAULT_TIME, ProfileData, SingleSample};
use crate::analysis::labels::Detail;
use crate::analysis::table::{Key, Sums};

const LONGEST_NAME: usize = 1024;
const MOST_THREAD_TRACKS: usize = 16;

/// A long name would be repeated for each sample, so it stands once, at the end, under a number.
type LongNames<'a> = BTreeMap<&'a str, usize>;

/// What a sample of one stack is called.
struct Caption {
    name: String,
    place: String,
}

/// A counter of the faults whose keys it has.
struct Track {
    name: String,
    pid: i32,
    has: Box<dyn Fn(Key) -> bool>,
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

/// The time of faults in each interval, for each cause and for the threads with most.
fn add_fault_counters(data: &ProfileData, events: &mut Vec<Value>) {
    let (Some(_), Some(first)) = (data.fault_time(), data.first_process()) else { return };
    let mut tracks = Vec::new();
    for cause in data.ranked_causes().into_iter().map(|row| row.key) {
        let is_its = move |key: Key| key.mapping.is_some() && key.cause.general() == cause;
        tracks.push(Track { name: cause.name().into(), pid: first.pid, has: Box::new(is_its) });
    }
    let threads = data.ranked(|key| key.thread, Some).into_iter().map(|row| row.key);
    for number in threads.take(MOST_THREAD_TRACKS) {
        let thread = &data.threads[number as usize];
        let pid = data.processes[thread.process as usize].pid;
        tracks.push(Track {
            name: thread.label(),
            pid,
            has: Box::new(move |key| key.thread == number),
        });
    }
    for Track { name, pid, has } in tracks {
        let mut sums = BTreeMap::<u32, u64>::new();
        for (row, &Sums { fault_ns, .. }) in data.table.rows().filter(|(row, _)| has(row.key)) {
            *sums.entry(row.bucket).or_default() += fault_ns;
            // A counter keeps its value until the next.
            sums.entry(row.bucket + 1).or_default();
        }
        events.extend(sums.into_iter().map(|(bucket, fault_ns)| {
            json!({
                "ph": "C", "name": format!("{FAULT_TIME}, {name}"), "pid": pid,
                "ts": microseconds(data.began_ns + data.table.time_of(bucket)), "args": {"nanoseconds": fault_ns},
            })
        }));
    }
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
    add_fault_counters(data, &mut events);
    let mut long_names = LongNames::new();
    let mut captions = FxHashMap::default();
    let last_early_ns = data.earliest.last().map_or(0, |sample| sample.time_ns);
    let mut later: Vec<&SingleSample> =
        data.slowest.iter().filter(|sample| sample.time_ns > last_early_ns).collect();
    later.sort_by_key(|sample| sample.time_ns);
    let mut ends = FxHashMap::<i32, u64>::default();
    for sample in data.earliest.iter().chain(later.iter().copied()) {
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
        let mut event = json!({
            "name": caption.name, "cat": data.events[sample.event as usize].name,
            "pid": pid_of(sample.process), "tid": sample.tid, "args": details,
        });
        // A viewer needs a thread's slices not to overlap, as corrected durations may by a little.
        let previous_end = ends.insert(sample.tid, sample.time_ns).unwrap_or(0).min(sample.time_ns);
        let start =
            sample.time_ns.saturating_sub(sample.duration_ns.unwrap_or(0)).max(previous_end);
        event["ts"] = microseconds(start).into();
        if sample.duration_ns.is_some() {
            event["ph"] = "X".into();
            event["dur"] = microseconds(sample.time_ns - start).into();
        } else {
            event["ph"] = "i".into();
            event["s"] = "t".into();
        }
        events.push(event);
    }
    let long_names: BTreeMap<String, &str> =
        long_names.into_iter().map(|(name, number)| (format!("#{number}"), name)).collect();
    let about = json!({
        "long names": long_names,
        "lost": data.conditions.lost,
        "samples shown one by one": data.earliest.len() + later.len(),
        "notes": data.caveats(),
    });
    format!("{{\"traceEvents\":{},\"otherData\":{about}}}\n", Value::from(events))
}
