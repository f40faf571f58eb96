//! A profile as plain text.

use std::fmt::Write;

use super::text::{self, printable};
use crate::analysis::data::{MOST_FIRST_TOUCHES, ProfileData};
use crate::analysis::labels::Detail;
use crate::analysis::rank::Ranked;

const TOP: usize = 30;
const RANGES_PER_LINE: usize = 12;

fn ranking(data: &ProfileData, title: &str, mut rows: Vec<Ranked<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let events = data.events.len();
    if rows.len() > TOP {
        let rest = rows.split_off(TOP);
        let counts =
            (0..events).map(|event| rest.iter().map(|row| row.counts[event]).sum()).collect();
        rows.push(Ranked { key: format!("and {} more", rest.len()), counts });
    }
    let heading =
        data.events.iter().map(|event| event.name.clone()).chain([title.into()]).collect();
    let cells =
        |row: Ranked<String>| row.counts.iter().map(u64::to_string).chain([row.key]).collect();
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
    let totals = data.events.iter().zip(data.totals());
    let totals: Vec<String> =
        totals.map(|(event, total)| format!("{total} {}", printable(&event.name))).collect();
    let mut text = format!("Samples: {}; {} lost\n", totals.join(", "), data.conditions.lost);
    text.extend(data.caveats().into_iter().map(|caveat| caveat + "\n"));
    let functions = data.ranked(|site| Some(data.blame(site.stack).line.function.clone()));
    text += &ranking(data, "function", functions);
    let lines = data.ranked(|site| Some(data.blame(site.stack).label()));
    text += &ranking(data, "source line", lines);
    let labelled =
        |row: Ranked<u32>| row.map(|mapping| data.mapping_label(mapping, Detail::WithRange));
    let mappings = data.ranked(|site| site.mapping).into_iter().map(labelled).collect();
    text += &ranking(data, "mapping", mappings);
    text += &ranking(data, "thread", data.ranked_threads());
    text + &first_touches(data)
}
