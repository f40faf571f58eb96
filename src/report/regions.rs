//! Region tables.

use serde_json::json;

use super::text;
use crate::count::counters::value::{self, Column};
use crate::count::regions::{Row, Summary};

/// The name of each ratio, its numerator and its denominator, under any of their spellings.
const RATIOS: [(&str, &[&str], &[&str]); 8] = [
    ("instructions per cycle", &["instructions"], &["cycles", "cpu-cycles"]),
    ("cache miss rate", &["cache-misses"], &["cache-references"]),
    ("branch miss rate", &["branch-misses"], &["branches", "branch-instructions"]),
    ("L1-dcache miss rate", &["l1-dcache-load-misses"], &["l1-dcache-loads"]),
    ("L1-icache miss rate", &["l1-icache-load-misses"], &["l1-icache-loads"]),
    ("LLC miss rate", &["llc-load-misses"], &["llc-loads"]),
    ("dTLB miss rate", &["dtlb-load-misses"], &["dtlb-loads"]),
    ("iTLB miss rate", &["itlb-load-misses"], &["itlb-loads"]),
];

const FLAG_NAMES: [(u32, &str); 6] = [
    (value::NOT_COUNTED, "not counted"),
    (value::ESTIMATED, "estimated"),
    (value::USER_ONLY, "user only"),
    (value::FROM_ELSEWHERE, "from rusage"),
    (value::MODIFIER_IGNORED, "modifier ignored"),
    (
        value::OUT_OF_ORDER,
        "some calls ended out of order and are left out, or overlapped one that did",
    ),
];

const HEADINGS: [&str; 9] =
    ["region", "calls", "event", "total", "mean", "min", "max", "unit", "notes"];

fn notes(flags: u32) -> Vec<&'static str> {
    FLAG_NAMES.iter().filter(|(flag, _)| flags & flag != 0).map(|(_, name)| *name).collect()
}

/// The events' names without modifiers, in lower case.
fn bare_names(columns: &[Column]) -> Vec<String> {
    let bare = |name: &str| name.split(':').next().unwrap_or_default().trim().to_lowercase();
    columns.iter().map(|column| bare(&column.name.to_string_lossy())).collect()
}

/// Each with the flags of what it was made from.
fn ratios(bare_names: &[String], row: &Row) -> Vec<(&'static str, f64, u32)> {
    let find = |names: &[&str]| {
        let index = bare_names.iter().position(|name| names.contains(&name.as_str()));
        index.map(|index| row.summaries[index])
    };
    let ratio = |&(name, above, below): &(&'static str, &[&str], &[&str])| {
        let (above, below) = find(above).zip(find(below))?;
        Some((name, above.total / below.total, above.flags | below.flags))
    };
    let faults = match find(&["page-faults", "faults"]) {
        Some(all) => vec![all],
        None => [find(&["minor-faults"]), find(&["major-faults"])].into_iter().flatten().collect(),
    };
    let per_call = faults
        .iter()
        .map(|faults| (faults.total / row.calls as f64, faults.flags))
        .reduce(|left, right| (left.0 + right.0, left.1 | right.1));
    RATIOS
        .iter()
        .filter_map(ratio)
        .chain(per_call.map(|(value, flags)| ("faults per call", value, flags)))
        .collect()
}

fn figures(row: &Row, summary: &Summary) -> [f64; 4] {
    [summary.total, summary.total / row.calls as f64, summary.minimum, summary.maximum]
}

/// A line for each event of each region, then one for each ratio, whose value is under "mean".
fn lines(
    columns: &[Column],
    rows: &[Row],
    number: impl Fn(f64) -> String,
    label: impl Fn(&str) -> String,
) -> Vec<Vec<String>> {
    let mut lines = vec![HEADINGS.map(String::from).to_vec()];
    let names = bare_names(columns);
    for row in rows {
        let mut add = |event: &str, figures: [String; 4], unit: &str, flags: u32| {
            let before = [label(&row.name), row.calls.to_string(), label(event)];
            let after = [label(unit), notes(flags).join(", ")];
            lines.push(before.into_iter().chain(figures).chain(after).collect());
        };
        for (column, summary) in columns.iter().zip(&row.summaries) {
            add(
                &column.name.to_string_lossy(),
                figures(row, summary).map(&number),
                &column.unit.to_string_lossy(),
                summary.flags,
            );
        }
        for (name, value, flags) in ratios(&names, row) {
            add(name, [String::new(), number(value), String::new(), String::new()], "", flags);
        }
    }
    lines
}

pub fn table(columns: &[Column], rows: &[Row]) -> String {
    let number = |value: f64| match value {
        _ if !value.is_finite() => "-".into(),
        // Formatting a whole number as a float is slow.
        _ if value == (value as u64) as f64 && value < u64::MAX as f64 => {
            (value as u64).to_string()
        }
        _ if value.fract() == 0.0 || value >= 1000.0 => format!("{value:.0}"),
        _ => format!("{value:.3}"),
    };
    text::table(&lines(columns, rows, number, str::to_owned), |column| {
        matches!(column, 0 | 2 | 7 | 8)
    })
}

pub fn csv(columns: &[Column], rows: &[Row]) -> String {
    let number = |value: f64| if value.is_finite() { value.to_string() } else { String::new() };
    // A spreadsheet would run a name that looks like a formula.
    let label = |name: &str| {
        format!(
            "{}{name}",
            if name.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n']) {
                "'"
            } else {
                ""
            }
        )
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    for line in lines(columns, rows, number, label) {
        writer.write_record(line).expect("every line has as many fields, and memory takes them");
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}

pub fn json(columns: &[Column], rows: &[Row]) -> String {
    let names = bare_names(columns);
    let region = |row: &Row| {
        let event = |(column, summary): (&Column, &Summary)| {
            let [total, mean, min, max] = figures(row, summary);
            let name = column.name.to_string_lossy();
            let unit = column.unit.to_string_lossy();
            json!({"name": name, "unit": unit, "total": total, "mean": mean, "min": min, "max": max, "notes": notes(summary.flags)})
        };
        let events: Vec<_> = columns.iter().zip(&row.summaries).map(event).collect();
        let ratios: Vec<_> = ratios(&names, row)
            .into_iter()
            .map(
                |(name, value, flags)| json!({"name": name, "value": value, "notes": notes(flags)}),
            )
            .collect();
        json!({"name": row.name, "calls": row.calls, "events": events, "ratios": ratios})
    };
    format!("{:#}\n", json!({"regions": rows.iter().map(region).collect::<Vec<_>>()}))
}
