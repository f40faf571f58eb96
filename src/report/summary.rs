//! A profile as plain text.

use super::short_names::without_arguments;
use super::text::{self, printable, shortened};
use super::{costs, file_order};
use crate::analysis::blame::SourceLine;
use crate::analysis::data::{FAULT_TIME, Process, ProfileData, SampledEvent, Thread};
use crate::analysis::labels::Detail;
use crate::analysis::rank::Ranked;

const FULL_ROWS: usize = 30;
/// For the summary of one screen.
const BRIEF_PROCESSES: usize = 2;
const BRIEF_LINES: usize = 4;
const SHORTEST_LABEL: usize = 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Length {
    TwoScreens,
    Full,
}

fn heading(event: &SampledEvent) -> String {
    match event.name.as_str() {
        FAULT_TIME if event.is_time => "ms".into(),
        name if event.is_time => format!("{name} (ms)"),
        name if event.is_latency() => format!("{name} (cycles)"),
        name => name.into(),
    }
}

fn figure(event: &SampledEvent, weight: u64) -> String {
    match event.name.as_str() {
        FAULT_TIME if event.is_time => format!("{:.3}", event.amount(weight)),
        _ if event.is_time => format!("{:.1}", event.amount(weight)),
        _ => weight.to_string(),
    }
}

/// Its samples and, where that is another number, what they stand for.
fn total(event: &SampledEvent) -> String {
    let samples = format!("{} {}", event.samples, printable(&event.name));
    match event.weight() {
        weight if event.is_time => format!("{samples} (for {} ms)", figure(event, weight)),
        weight if event.is_latency() => format!("{samples} (for {weight} cycles)"),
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

fn opening(data: &ProfileData) -> String {
    let totals: Vec<String> = data.sampled_events().iter().map(total).collect();
    let mut text = format!("Samples: {}; {} lost\n", totals.join(", "), data.conditions.lost);
    text.extend(
        costs::share_of_run(data)
            .into_iter()
            .chain(data.caveats())
            .map(|line| printable(&line) + "\n"),
    );
    text
}

fn advice(data: &ProfileData, most: usize) -> String {
    let mut text = String::new();
    for (number, advice) in (1..).zip(data.advice().iter().take(most)) {
        let [problem, place, remedy] = costs::advice(data, advice).map(|line| printable(&line));
        text += &format!("{number}. {problem}\n   {place}\n   {remedy}\n");
    }
    if text.is_empty() { text } else { format!("\nWhat to change\n{text}") }
}

fn causes(data: &ProfileData) -> String {
    let rows = if data.fault_time().is_some() { data.ranked_causes() } else { Vec::new() };
    ranking(data, "cause", usize::MAX, rows, |cause| costs::cause_label(data, cause))
}

fn slowest(data: &ProfileData, most: usize) -> String {
    let mut text = String::new();
    for sample in data.slowest.iter().take(most) {
        let lines = costs::slow_fault(data, sample).into_iter().zip(["  ", "      "]);
        text.extend(
            lines
                .filter(|(line, _)| !line.is_empty())
                .map(|(line, indent)| format!("{indent}{}\n", printable(&line))),
        );
    }
    if text.is_empty() { text } else { format!("\nThe slowest faults\n{text}") }
}

pub fn text(data: &ProfileData, length: Length) -> String {
    let rows = |brief: usize| if length == Length::Full { FULL_ROWS } else { brief };
    let mut text = opening(data) + &advice(data, usize::MAX) + &causes(data);
    let mut processes =
        ranking(data, "process", rows(4), data.ranked_processes(), Process::label_with_command);
    if data.has_several_processes() {
        text += &std::mem::take(&mut processes);
    }
    let functions = data.ranked(
        |key| (key.stack, key.mapping.is_some() && !data.events[key.event as usize].is_latency()),
        |(stack, is_fault)| Some(function(data, stack, is_fault)),
    );
    text += &ranking(data, "function", rows(8), functions, str::to_owned);
    text += &ranking(data, "source line", rows(10), data.ranked_lines(), SourceLine::label);
    let mapping_label = |mapping: u32| data.mapping_label(mapping, Detail::WithRange);
    text += &ranking(data, "mapping", rows(6), data.ranked_mappings(), mapping_label);
    text += &processes;
    text += &ranking(data, "thread", rows(4), data.ranked_threads(), Thread::label);
    text += &slowest(data, rows(3));
    text + &if length == Length::Full { file_order::whole(data) } else { file_order::summary(data) }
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
    text += &ranking(data, "source line", BRIEF_LINES, data.ranked_lines(), |line| {
        let whole = line.label_with(without_arguments);
        let fits = whole.chars().count() <= room;
        short(if fits { whole } else { line.without_callee().label_with(without_arguments) })
    });
    text + &advice(data, 1)
}
