//! A timeline in the Chrome trace format, which Perfetto opens. Times are CLOCK_MONOTONIC.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::text::shortened;
use crate::profile::findings::Findings;
use crate::profile::space::Area;

const LONGEST_NAME: usize = 1024;

pub fn json(findings: &Findings<'_>) -> String {
    let tally = findings.tally;
    let pid = findings.tally.pid;
    let microseconds = |time: u64| time as f64 / 1000.0;
    let mut events: Vec<Value> = vec![
        json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": tally.program}}),
    ];
    for (&tid, thread) in tally.threads.iter().filter(|(tid, _)| **tid != 0) {
        events.push(json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": thread.name}}));
    }
    // Every sample is in a counter, whose value is the number in the interval that starts there.
    for (kind, timeline) in tally.kinds.iter().zip(&tally.timelines) {
        for (cell, count) in (0..).zip(timeline.cells.iter().chain(&[0])) {
            let time = microseconds(tally.began + (cell << timeline.shift));
            events.push(json!({"ph": "C", "name": kind.name, "pid": pid, "ts": time, "args": {"samples": count}}));
        }
    }
    // A long name would be repeated for each sample, so it stands once, at the end.
    let mut long_names = BTreeMap::new();
    let mut names_by_stack = FxHashMap::default();
    for single in &tally.singles {
        let kind = &tally.kinds[single.site.kind as usize].name;
        let (name, place) = names_by_stack.entry(single.site.stack).or_insert_with(|| {
            let blame = findings.blame(single.site.stack);
            let function = &blame.line.function;
            let mut name = shortened(function, LONGEST_NAME).into_owned();
            if name != *function {
                let next = long_names.len() + 1;
                name += &format!(" #{}", long_names.entry(function).or_insert(next));
            }
            (name, shortened(&blame.label(), 2 * LONGEST_NAME).into_owned())
        });
        let mut details = json!({"where": place});
        if let Some(area) = single.site.area {
            details["touched"] = findings.area_label(area, true).into();
            if let Area::File { .. } = tally.space.area(area) {
                details["offset"] = single.offset.into();
            }
        }
        let time = microseconds(single.time);
        events.push(json!({"ph": "i", "s": "t", "name": name, "cat": kind, "pid": pid, "tid": single.tid, "ts": time, "args": details}));
    }
    let long_names: BTreeMap<String, &String> =
        long_names.into_iter().map(|(name, number)| (format!("#{number}"), name)).collect();
    let about = json!({"long names": long_names, "lost": tally.lost, "samples shown one by one": tally.singles.len(), "notes": findings.caveats()});
    format!("{{\"traceEvents\":{},\"otherData\":{about}}}\n", Value::from(events))
}
