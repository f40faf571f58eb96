//! A profile as plain text.

use std::fmt::Write;

use super::text::{self, printable};
use crate::analysis::data::{MOST_FIRST_TOUCHES, Process, ProfileData, SampledEvent};
use crate::analysis::labels::Detail;
use crate::analysis::rank::{Ranked, Site};

const TOP: usize = 30;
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
fn function(data: &ProfileData, site: Site) -> String {
    let blame = data.blame(site.stack);
    let innermost =
        data.lines(site.stack).next().filter(|_| blame.in_kernel && site.mapping.is_none());
    innermost.unwrap_or(blame.line).function.clone()
}

fn ranking(data: &ProfileData, title: &str, mut rows: Vec<Ranked<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let events = data.events.len();
    if rows.len() > TOP {
        let rest = rows.split_off(TOP);
        let weights =
            (0..events).map(|event| rest.iter().map(|row| row.weights[event]).sum()).collect();
        rows.push(Ranked { key: format!("and {} more", rest.len()), weights });
    }
    let heading = data.events.iter().map(heading).chain([title.into()]).collect();
    let cells = |row: Ranked<String>| {
        data.events
            .iter()
            .zip(row.weights)
            .map(|(event, weight)| figure(event, weight))
            .chain([row.key])
            .collect()
    };
    let lines: Vec<Vec<String>> =
        [heading].into_iter().chain(rows.into_iter().map(cells)).collect();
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

pub fn text(data: &ProfileData) -> String {
    let totals: Vec<String> = data.events.iter().map(total).collect();
    let mut text = format!("Samples: {}; {} lost\n", totals.join(", "), data.conditions.lost);
    text.extend(data.caveats().into_iter().map(|caveat| caveat + "\n"));
    let processes =
        data.ranked_processes().into_iter().map(|row| row.map(Process::label_with_command));
    let processes = ranking(data, "process", processes.collect());
    if data.has_several_processes() {
        text += &processes;
    }
    let functions = data.ranked(|site| Some(function(data, site)));
    text += &ranking(data, "function", functions);
    let lines = data.ranked(|site| Some(data.blame(site.stack).label()));
    text += &ranking(data, "source line", lines);
    let labelled =
        |row: Ranked<u32>| row.map(|mapping| data.mapping_label(mapping, Detail::WithRange));
    let mappings = data.ranked(|site| site.mapping).into_iter().map(labelled).collect();
    text += &ranking(data, "mapping", mappings);
    if !data.has_several_processes() {
        text += &processes;
    }
    text += &ranking(data, "thread", data.ranked_threads());
    text + &first_touches(data)
}
