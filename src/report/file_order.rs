//! The order in which the pages of files first faulted, for work on start-up.

use std::fmt::Write;

use super::text::printable;
use crate::analysis::data::{MOST_FIRST_TOUCHES, ProfileData};
use crate::analysis::labels::Detail;

const RANGES_PER_LINE: usize = 12;
const SUMMARISED_FILES: usize = 3;
const SUMMARISED_RANGES: usize = 6;

/// The pages of one file, in the order of their first faults.
struct TouchedFile {
    mapping: u32,
    pages: Vec<u64>,
}

impl TouchedFile {
    fn ranges(&self, page_bytes: u64) -> Vec<String> {
        let range = |run: &[u64]| match run {
            [first, .., last] => format!("{:#x}-{:#x}", first * page_bytes, last * page_bytes),
            _ => format!("{:#x}", run[0] * page_bytes),
        };
        self.pages.chunk_by(|before, after| before + 1 == *after).map(range).collect()
    }
}

fn files(data: &ProfileData) -> Vec<TouchedFile> {
    let mut files: Vec<TouchedFile> = Vec::new();
    for touch in &data.first_touches {
        match files.iter_mut().rfind(|file| file.mapping == touch.mapping) {
            Some(file) => file.pages.push(touch.page),
            None => files.push(TouchedFile { mapping: touch.mapping, pages: vec![touch.page] }),
        }
    }
    files
}

fn heading(data: &ProfileData, ending: &str) -> String {
    let limit = match data.first_touches.len() {
        0 => return String::new(),
        MOST_FIRST_TOUCHES => format!(" (the first {MOST_FIRST_TOUCHES})"),
        _ => String::new(),
    };
    format!("\nFile offsets, in the order that their pages first faulted{limit}{ending}\n")
}

pub fn whole(data: &ProfileData) -> String {
    let mut text = heading(data, "");
    for file in files(data) {
        let _ =
            writeln!(text, "  {}", printable(&data.mapping_label(file.mapping, Detail::WithRange)));
        let ranges = file.ranges(data.page_bytes);
        text.extend(ranges.chunks(RANGES_PER_LINE).map(|line| format!("    {}\n", line.join(" "))));
    }
    text
}

/// The first few of the files with most pages.
pub fn summary(data: &ProfileData) -> String {
    let mut files = files(data);
    files.sort_by_key(|file| std::cmp::Reverse(file.pages.len()));
    let mut text = heading(data, ". A .full.txt report has all");
    for file in files.iter().take(SUMMARISED_FILES) {
        let label = printable(&data.mapping_label(file.mapping, Detail::WithRange));
        let mut ranges = file.ranges(data.page_bytes);
        if ranges.len() > SUMMARISED_RANGES {
            ranges.truncate(SUMMARISED_RANGES);
            ranges.push(format!("... ({} pages)", file.pages.len()));
        }
        let _ = writeln!(text, "  {label}\n    {}", ranges.join(" "));
    }
    text
}
