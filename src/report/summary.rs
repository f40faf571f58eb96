//! A profile as plain text.

use std::fmt::Write;

use super::short_names::without_arguments;
use super::text::{self, printable, shortened};
use crate::analysis::blame::SourceLine;
use crate::analysis::data::{MOST_FIRST_TOUCHES, Process, ProfileData, SampledEvent, Thread};
use crate::analysis::labels::Detail;
use crate::analysis::rank::Ranked;

const TOP: usize = 30;
/// For the summary of one screen.
const BRIEF_PROCESSES: usize = 3;
const BRIEF_LINES: usize = 5;
const BRIEF_MAPPINGS: usize = 2;
const SHORTEST_LABEL: usize = 30;
const RANGES_PER_LINE: usize = 12;

fn heading(event: &SampledEvent) -> String {
    if event.is_time { format!("{} (ms)", event.name) } else { event.name.clone() }
}

fn figure(event: &SampledEvent, weight: u64) -> String {
    if event.is_time { format!("{:.1}", event.amount(weight)) } else { weight.to_string() }
}

/// Its samples and, where that is another number, what they stand for.
fn total(event: &SampledEvent) -> String {
    let samples = format!("{} {}", event.samples, printable(&event.name));
    match event.weight() {
        weight if event.is_time => format!("{samples} (for {} ms)", figure(event, weight)),
        weight if weight != event.samples => format!("{samples} (for {weight} events)"),
        _ => samples,
    }
}

/// A fault in a system call is the caller's doing, but time in the kernel is not the caller's own.
fn function(data: &ProfileData, stack: u32, is_fault: bool) -> &str {
    let blame = data.blame(stack);
    let innermost = data.lines(stack).next().filter(|_| blame.in_kernel && !is_fault);
    &innermost.unwrap_or(blame.line).function
}

/// The first `top` rows, and one for the rest.
fn ranking<K>(
    data: &ProfileData,
    title: &str,
    top: usize,
    mut rows: Vec<Ranked<K>>,
    label: impl Fn(K) -> String,
) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let events = data.events.len();
    let cells = |weights: Vec<u64>, label: String| -> Vec<String> {
        let figures = data.events.iter().zip(weights).map(|(event, weight)| figure(event, weight));
        figures.chain([label]).collect()
    };
    let rest = rows.split_off(top.min(rows.len()));
    let mut lines = vec![data.events.iter().map(heading).chain([title.into()]).collect()];
    lines.extend(rows.into_iter().map(|row| cells(row.weights, label(row.key))));
    if !rest.is_empty() {
        let sum = |event: usize| rest.iter().map(|row| row.weights[event]).sum();
        lines.push(cells((0..events).map(sum).collect(), format!("and {} more", rest.len())));
    }
    format!("\n{}", text::table(&lines, |column| column == events))
}

/// The pages of one file, in the order of their first faults.
struct TouchedFile {
    mapping: u32,
    pages: Vec<u64>,
}

fn first_touches(data: &ProfileData) -> String {
    let mut files: Vec<TouchedFile> = Vec::new();
    for touch in &data.first_touches {
        match files.iter_mut().rfind(|file| file.mapping == touch.mapping) {
            Some(file) => file.pages.push(touch.page),
            None => files.push(TouchedFile { mapping: touch.mapping, pages: vec![touch.page] }),
        }
    }
    if files.is_empty() {
        return String::new();
    }
    let mut text = "\nFile offsets, in the order that their pages first faulted".to_owned();
    if data.first_touches.len() == MOST_FIRST_TOUCHES {
        let _ = write!(text, " (the first {MOST_FIRST_TOUCHES})");
    }
    text.push('\n');
    let range = |run: &[u64]| match run {
        [first, .., last] => {
            format!("{:#x}-{:#x}", first * data.page_bytes, last * data.page_bytes)
        }
        _ => format!("{:#x}", run[0] * data.page_bytes),
    };
    for file in files {
        let _ =
            writeln!(text, "  {}", printable(&data.mapping_label(file.mapping, Detail::WithRange)));
        let ranges: Vec<String> =
            file.pages.chunk_by(|before, after| before + 1 == *after).map(range).collect();
        text.extend(ranges.chunks(RANGES_PER_LINE).map(|line| format!("    {}\n", line.join(" "))));
    }
    text
}

fn opening(data: &ProfileData) -> String {
    let totals: Vec<String> = data.events.iter().map(total).collect();
    let mut text = format!("Samples: {}; {} lost\n", totals.join(", "), data.conditions.lost);
    text.extend(data.caveats().iter().map(|caveat| printable(caveat) + "\n"));
    text
}

pub fn text(data: &ProfileData) -> String {
    let mut text = opening(data);
    let mut processes =
        ranking(data, "process", TOP, data.ranked_processes(), Process::label_with_command);
    if data.has_several_processes() {
        text += &std::mem::take(&mut processes);
    }
    let functions = data.ranked(
        |key| (key.stack, key.mapping.is_some()),
        |(stack, is_fault)| Some(function(data, stack, is_fault)),
    );
    text += &ranking(data, "function", TOP, functions, str::to_owned);
    let lines = data.ranked_lines();
    text += &ranking(data, "source line", TOP, lines, SourceLine::label);
    let mapping_label = |mapping: u32| data.mapping_label(mapping, Detail::WithRange);
    text += &ranking(data, "mapping", TOP, data.ranked_mappings(), mapping_label);
    text += &processes;
    text += &ranking(data, "thread", TOP, data.ranked_threads(), Thread::label);
    text + &first_touches(data)
}

/// The main things, on one screen.
pub fn brief(data: &ProfileData, columns: usize) -> String {
    let figures: usize = data.events.iter().map(|event| heading(event).len() + 2).sum();
    // A shortened text has up to four letters more than it was allowed.
    let room = columns.saturating_sub(figures + 4).max(SHORTEST_LABEL);
    let short = |label: String| shortened(&label, room).into_owned();
    let mut text = opening(data);
    if data.has_several_processes() {
        let label = |process: &Process| short(process.label_with_command());
        text += &ranking(data, "process", BRIEF_PROCESSES, data.ranked_processes(), label);
    }
    let lines = data.ranked_lines();
    text += &ranking(data, "source line", BRIEF_LINES, lines, |line| {
        let whole = line.label_with(without_arguments);
        let fits = whole.chars().count() <= room;
        short(if fits { whole } else { line.without_callee().label_with(without_arguments) })
    });
    let kinds = data
        .ranked(|key| key.mapping, |mapping| Some(data.mapping_label(mapping?, Detail::KindOnly)));
    text + &ranking(data, "touched", BRIEF_MAPPINGS, kinds, short)
}
