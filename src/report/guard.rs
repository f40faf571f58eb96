//! A guard's faults in sentences.

use super::text::{printable, shortened};
use crate::analysis::blame::Blame;
use crate::analysis::cause::Cause;
use crate::analysis::caveats::USER_ONLY;
use crate::analysis::data::{GuardTotals, Line, ProfileData, SampledEvent};
use crate::analysis::durations::readable;
use crate::analysis::labels::Detail;
use crate::analysis::reserved::BORROWED;
use crate::analysis::table::Key;
use crate::error::{Remedy, Wording};

const MOST_CALLERS: usize = 8;

/// Faults that read alike.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Finding<'a> {
    blame: Blame<'a>,
    touched: String,
    event: u32,
    cause: Cause,
    /// Those outside the line that is blamed.
    callers: Vec<&'a Line>,
}

fn faults(count: u64, kind: &str) -> String {
    format!("{count} {kind}fault{}", if count == 1 { "" } else { "s" })
}

fn finding(data: &ProfileData, key: Key, most_callers: usize) -> Option<Finding<'_>> {
    let blame = data.blame(key.stack);
    let named = blame.own_line();
    let callers = data.lines(key.stack).skip_while(|&line| !std::ptr::eq(line, named)).skip(1);
    Some(Finding {
        blame,
        touched: data.mapping_label(key.mapping?, Detail::KindOnly),
        event: key.event,
        cause: key.cause.general(),
        callers: callers.take(most_callers).collect(),
    })
}

fn about_fill(data: &ProfileData, mapping: Option<u32>, count: u64) -> String {
    let memory = match mapping {
        Some(mapping) => format!(
            "{}, which the block mapped or grew",
            data.mapping_label(mapping, Detail::WithRange)
        ),
        None => "memory that the block grew, as realloc does".into(),
    };
    format!("{} as the kernel filled {memory}. Allocate it before the block.", faults(count, ""))
}

fn about_unrecorded(count: u64, has_locations: bool, wording: Wording) -> String {
    if has_locations {
        format!(
            "{} without a record, for want of room. Take them more often, or raise the guard's capacity.",
            faults(count, "more ")
        )
    } else {
        format!(
            "{}, at unknown places: this guard cannot sample. {}.",
            faults(count, ""),
            wording(Remedy::Diagnose)
        )
    }
}

/// A place whose name has more than `longest_place` letters is shortened.
pub fn text(
    data: &ProfileData,
    totals: &GuardTotals,
    longest_place: usize,
    wording: Wording,
) -> String {
    let mut lines = Vec::new();
    for (&mapping, &count) in &totals.filled {
        lines.push(about_fill(data, mapping, count));
    }
    let most_callers = if totals.has_callchains { MOST_CALLERS } else { 0 };
    for row in data.ranked(|key| key, |key| finding(data, key, most_callers)) {
        let kind = format!("{} ", data.events[row.key.event as usize].name);
        let place = row.key.blame.label();
        let place = shortened(&place, longest_place);
        let count = faults(row.weights[row.key.event as usize], &kind);
        let time = data.fault_time().map(|column| row.weights[column]).filter(|&time| time > 0);
        let cost: Vec<String> =
            [row.key.cause.name().into()].into_iter().chain(time.map(readable)).collect();
        lines.push(format!(
            "{count} in {place}, touching {} ({})",
            row.key.touched,
            cost.join(", ")
        ));
        lines.extend(row.key.callers.iter().map(|line| format!("    from {}", line.label())));
    }
    let borrowed = data.samples_with(BORROWED);
    if borrowed > 0 {
        let count = faults(borrowed, "");
        lines
            .push(format!("The callers of {count} are borrowed from others that looked the same."));
    }
    let recorded: u64 = data
        .sampled_events()
        .iter()
        .map(SampledEvent::weight)
        .chain(totals.filled.values().copied())
        .sum();
    if totals.faults > recorded {
        lines.push(about_unrecorded(totals.faults - recorded, totals.has_locations, wording));
    } else if recorded == 0 && totals.blocks_on_other_threads == 0 {
        lines.push("No faults.".into());
    }
    if totals.is_at_least {
        lines.push(
            "The open block has filled the ring. Its further faults are counted when it is left."
                .into(),
        );
    }
    if totals.blocks_on_other_threads > 0 {
        lines.push(format!(
            "Blocks entered on another thread, whose faults are unknown: {}. {}.",
            totals.blocks_on_other_threads,
            wording(Remedy::OpenOnTheGuardedThread)
        ));
    }
    if data.conditions.user_only {
        lines.push(USER_ONLY.into());
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

/// The first line, the further ones that fit, and how many more there are.
pub fn first_lines(text: &str, most_bytes: usize) -> String {
    let mut lines = text.lines();
    let mut kept = lines.next().unwrap_or_default().to_owned();
    while let Some(line) = lines.next() {
        if kept.len() + 1 + line.len() > most_bytes {
            return format!("{kept}\n({} more in the report)", lines.count() + 1);
        }
        kept = kept + "\n" + line;
    }
    kept
}
