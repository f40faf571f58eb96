//! A timeline in the Chrome trace format, which Perfetto opens. Times are CLOCK_MONOTONIC.

use serde_json::{Value, json};

use crate::profile::findings::Findings;
use crate::profile::space::Area;

pub fn json(findings: &Findings<'_>) -> String {
    let (tally, pid) = (findings.tally, findings.tally.pid);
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
    for single in &tally.singles {
        let (blame, kind) =
            (findings.blame(single.site.stack), &tally.kinds[single.site.kind as usize].name);
        let mut details = json!({"where": blame.label()});
        if let Some(area) = single.site.area {
            details["touched"] = findings.area_label(area, true).into();
            if let Area::File { .. } = tally.space.area(area) {
                details["offset"] = single.offset.into();
            }
        }
        let (name, time) = (&blame.line.function, microseconds(single.time));
        events.push(json!({"ph": "i", "s": "t", "name": name, "cat": kind, "pid": pid, "tid": single.tid, "ts": time, "args": details}));
    }
    let about = json!({"lost": tally.lost, "samples shown one by one": tally.singles.len(), "notes": findings.caveats()});
    format!("{{\"traceEvents\":{},\"otherData\":{about}}}\n", Value::from(events))
}
