//! A guard's faults in sentences.

use super::text::{printable, shortened};
use crate::guard::Total;
use crate::profile::findings::{Findings, USER_ONLY};

const MOST_CALLERS: usize = 8;

fn faults(count: u64, kind: &str) -> String {
    format!("{count} {kind}fault{}", if count == 1 { "" } else { "s" })
}

pub const OTHER_THREAD_REMEDY: &str =
    "Open the guard on the thread that runs the blocks, or pass that thread's gettid() as opts.tid";

/// A place whose name has more than `longest_place` letters is shortened.
pub fn text(
    findings: &Findings<'_>,
    total: Total,
    has_locations: bool,
    longest_place: usize,
) -> String {
    let mut lines = Vec::new();
    let recorded: u64 = findings.totals().iter().chain(total.filled.values()).sum();
    for (area, &count) in &total.filled {
        let memory = area.map_or("memory that the block grew, as realloc does".into(), |area| {
            format!("{}, which the block mapped or grew", findings.area_label(area, true))
        });
        lines.push(format!(
            "{} as the kernel filled {memory}. Allocate it before the block.",
            faults(count, "")
        ));
    }
    let callers = |stack: u32| {
        let blame = findings.blame(stack);
        let outer = findings
            .lines(stack)
            .skip_while(move |&line| !std::ptr::eq(line, blame.caller.unwrap_or(blame.line)));
        outer.skip(1).take(MOST_CALLERS).collect::<Vec<_>>()
    };
    let rows = findings.ranked(|site| {
        Some((
            findings.blame(site.stack),
            findings.area_label(site.area?, false),
            site.kind,
            callers(site.stack),
        ))
    });
    for ((blame, touched, kind, callers), counts) in rows {
        let kind = format!("{} ", findings.tally.kinds[kind as usize].name);
        lines.push(format!(
            "{} in {}, touching {touched}",
            faults(counts.iter().sum(), &kind),
            shortened(&blame.label(), longest_place)
        ));
        lines.extend(callers.iter().map(|line| format!("    from {}", line.label())));
    }
    match total.faults.saturating_sub(recorded) {
        0 if recorded == 0 && total.blocks_on_other_threads == 0 => lines.push("No faults.".into()),
        0 => {}
        missing if has_locations => lines.push(format!("{} without a record, for want of room. Take them more often, or raise the guard's capacity.", faults(missing, "more "))),
        missing => lines.push(format!("{}, at unknown places: this guard cannot sample. perfcore_diagnose says why.", faults(missing, ""))),
    }
    lines.extend(total.is_at_least.then(|| {
        "The open block has filled the ring. Its further faults are counted when it is left.".into()
    }));
    if total.blocks_on_other_threads > 0 {
        lines.push(format!(
            "Blocks entered on another thread, whose faults are unknown: {}. {OTHER_THREAD_REMEDY}.",
            total.blocks_on_other_threads
        ));
    }
    lines.extend(findings.user_only.then(|| USER_ONLY.into()));
    lines.iter().map(|line| printable(line) + "\n").collect()
}
