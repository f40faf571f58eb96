//! A profile as plain text.

use std::fmt::Write;

use super::text::{self, printable};
use crate::profile::findings::Findings;
use crate::profile::tally::MOST_FIRST_TOUCHES;
use crate::sys::os::mapping::page_size;

const TOP: usize = 30;
const RANGES_PER_LINE: usize = 12;

fn ranking(findings: &Findings<'_>, title: &str, rows: Vec<(String, Vec<u64>)>) -> String {
    let kinds = &findings.tally.kinds;
    let line = |label: String, counts: Vec<u64>| {
        counts.iter().map(u64::to_string).chain([label]).collect::<Vec<_>>()
    };
    let rest = (0..kinds.len())
        .map(|kind| rows.iter().skip(TOP).map(|(_, counts)| counts[kind]).sum())
        .collect();
    let rest = (rows.len() > TOP).then(|| line(format!("and {} more", rows.len() - TOP), rest));
    let heading = kinds.iter().map(|kind| kind.name.clone()).chain([title.into()]).collect();
    let top = rows.into_iter().take(TOP).map(|(label, counts)| line(label, counts));
    let lines: Vec<Vec<String>> = [heading].into_iter().chain(top).chain(rest).collect();
    if lines.len() == 1 {
        String::new()
    } else {
        format!("\n{}", text::table(&lines, |column| column == kinds.len()))
    }
}

fn first_touches(findings: &Findings<'_>) -> String {
    let all = &findings.tally.first_touches;
    let page = page_size() as u64;
    let mut files: Vec<(u32, Vec<u64>)> = Vec::new();
    for &(area, number) in all {
        match files.iter_mut().rfind(|(file, _)| *file == area) {
            Some((_, pages)) => pages.push(number),
            None => files.push((area, vec![number])),
        }
    }
    let mut text = String::new();
    for (area, pages) in files {
        let _ = writeln!(text, "  {}", printable(&findings.area_label(area, true)));
        let range = |run: &[u64]| match run {
            [first, .., last] => format!("{:#x}-{:#x}", first * page, last * page),
            _ => format!("{:#x}", run[0] * page),
        };
        let ranges: Vec<String> =
            pages.chunk_by(|before, after| before + 1 == *after).map(range).collect();
        text.extend(ranges.chunks(RANGES_PER_LINE).map(|line| format!("    {}\n", line.join(" "))));
    }
    let limit = if all.len() == MOST_FIRST_TOUCHES {
        format!(" (the first {MOST_FIRST_TOUCHES})")
    } else {
        String::new()
    };
    if text.is_empty() {
        text
    } else {
        format!("\nFile offsets, in the order that their pages first faulted{limit}\n{text}")
    }
}

pub fn text(findings: &Findings<'_>) -> String {
    let totals = findings
        .tally
        .kinds
        .iter()
        .zip(findings.totals())
        .map(|(kind, total)| format!("{total} {}", printable(&kind.name)));
    let mut text = format!(
        "Samples: {}; {} lost\n",
        totals.collect::<Vec<_>>().join(", "),
        findings.tally.lost
    );
    text.extend(findings.caveats().into_iter().map(|caveat| caveat + "\n"));
    let places = findings.ranked(|site| Some(findings.blame(site.stack).label()));
    let functions = findings.ranked(|site| Some(findings.blame(site.stack).line.function.clone()));
    let mappings = findings
        .ranked(|site| site.area)
        .into_iter()
        .map(|(area, counts)| (findings.area_label(area, true), counts));
    let threads = findings.threads().into_iter().map(|(_, label, counts)| (label, counts.to_vec()));
    for (title, rows) in [
        ("function", functions),
        ("source line", places),
        ("mapping", mappings.collect()),
        ("thread", threads.collect()),
    ] {
        text += &ranking(findings, title, rows);
    }
    text + &first_touches(findings)
}
