//! A guard's faults in sentences.

use super::realtime;
use super::text::{counted, printable, shortened};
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
/// Leaves room in a short error for the line and for what was touched.
const LONGEST_PLACE_IN_ERROR: usize = 300;
/// With a line on the rest, this fits in `perfcore_last_error`.
const MOST_BYTES_IN_ERROR: usize = 480;
const NO_FAULTS: &str = "No faults.";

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
    counted(count, &format!("{kind}fault"))
}

fn finding(data: &ProfileData, key: Key, most_callers: usize) -> Option<Finding<'_>> {
    let blame = data.blame(key.stack);
    let callers = data.callers(key.stack, &blame);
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

/// Of all blocks.
pub fn text(data: &ProfileData, totals: &GuardTotals, wording: Wording) -> String {
    let mut lines = totals.realtime.as_ref().map(realtime::about_all_blocks).unwrap_or_default();
    lines.extend(findings(data, totals, usize::MAX, wording));
    lines.extend(totals.realtime.iter().flat_map(realtime::longest_blocks));
    lines.iter().map(|line| printable(line) + "\n").collect()
}

/// Why one block failed an assertion: the first line, the further ones that fit in an error, and how many more there are.
pub fn failure(data: &ProfileData, totals: &GuardTotals, wording: Wording) -> String {
    let timing = totals.realtime.iter().map(realtime::about_one_block);
    let findings = findings(data, totals, LONGEST_PLACE_IN_ERROR, wording)
        .into_iter()
        .filter(|line| line != NO_FAULTS);
    let mut lines = timing.chain(findings).map(|line| printable(&line));
    let mut kept = lines.next().unwrap_or_default();
    while let Some(line) = lines.next() {
        if kept.len() + 1 + line.len() > MOST_BYTES_IN_ERROR {
            return format!("{kept}\n({} more in the report)", lines.count() + 1);
        }
        kept = kept + "\n" + &line;
    }
    kept
}

/// A place whose name has more than `longest_place` letters is shortened.
fn findings(
    data: &ProfileData,
    totals: &GuardTotals,
    longest_place: usize,
    wording: Wording,
) -> Vec<String> {
    let most_callers = if totals.has_callchains { MOST_CALLERS } else { 0 };
    let calls = |timed| realtime::calls(data, timed, most_callers, longest_place);
    let mut lines: Vec<String> = totals.realtime.iter().flat_map(calls).collect();
    for (&mapping, &count) in &totals.filled {
        lines.push(about_fill(data, mapping, count));
    }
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
        lines.push(NO_FAULTS.into());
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
    lines
}
