//! A comparison of two profiles as plain text.

use super::text::{self, printable};
use crate::analysis::compare::{Change, Comparison};

/// Of those that grew, and of those that shrank.
const TOP: usize = 15;

fn decimals(comparison: &Comparison) -> usize {
    comparison.is_time.into()
}

fn ranking(title: &str, changes: &[Change], decimals: usize) -> String {
    if changes.is_empty() {
        return String::new();
    }
    let grew = changes.iter().take(TOP).take_while(|change| change.growth() > 0.0).count();
    let shrank = changes.iter().rev().take(TOP).take_while(|change| change.growth() < 0.0).count();
    let (first, rest) = changes.split_at(grew);
    let (middle, last) = rest.split_at(rest.len() - shrank);
    let others = match middle {
        [] | [_] => middle.first().cloned(),
        _ => Some(Change {
            name: format!("{} others", middle.len()),
            before: middle.iter().map(|change| change.before).sum(),
            after: middle.iter().map(|change| change.after).sum(),
        }),
    };
    let mut rows = vec![["change", "before", "after", title].map(String::from).to_vec()];
    for change in first.iter().chain(&others).chain(last) {
        rows.push(vec![
            format!("{:+.decimals$}", change.growth()),
            format!("{:.decimals$}", change.before),
            format!("{:.decimals$}", change.after),
            change.name.clone(),
        ]);
    }
    format!("\n{}", text::table(&rows, |column| column == 3))
}

fn total(comparison: &Comparison) -> String {
    let Change { name, before, after } = &comparison.total;
    let growth = comparison.total.growth();
    let decimals = decimals(comparison);
    let unit = if comparison.is_time { " (ms)" } else { "" };
    let share =
        if *before > 0.0 { format!(" ({:+.1}%)", 100.0 * growth / before) } else { String::new() };
    format!(
        "{}{unit}: {before:.decimals$} before, {after:.decimals$} after, {growth:+.decimals$}{share}\n",
        printable(name)
    )
}

pub fn text(comparisons: &[Comparison], caveats: &[String]) -> String {
    let mut parts = Vec::new();
    for comparison in comparisons {
        let mut text = total(comparison);
        text += &ranking("function", &comparison.functions, decimals(comparison));
        text += &ranking("cause", &comparison.causes, decimals(comparison));
        text += &ranking("touched", &comparison.touched, decimals(comparison));
        parts.push(text);
    }
    if !caveats.is_empty() {
        parts.push(caveats.iter().map(|caveat| printable(caveat) + "\n").collect());
    }
    parts.join("\n")
}
