//! Region tables.

use serde_json::json;

use super::text;
use super::values::{self, Quotient, bare_names, notes};
use crate::count::counters::value::Column;
use crate::count::flags::ValueFlags;
use crate::count::regions::{Row, Summary};

struct Ratio {
    name: &'static str,
    value: f64,
    /// Those of what it was made from.
    flags: ValueFlags,
}

const HEADINGS: [&str; 9] =
    ["region", "calls", "event", "total", "mean", "min", "max", "unit", "notes"];

fn ratios(bare_names: &[String], row: &Row) -> Vec<Ratio> {
    let find = |names: &[&str]| values::find(bare_names, names).map(|index| row.summaries[index]);
    let divide = |Quotient { name, numerator, denominator }| {
        let above = row.summaries[numerator];
        let below = row.summaries[denominator];
        Ratio { name, value: above.total / below.total, flags: above.flags | below.flags }
    };
    let mut ratios: Vec<Ratio> = values::quotients(bare_names).map(divide).collect();
    let faults = match find(&["page-faults", "faults"]) {
        Some(all) => vec![all],
        None => [find(&["minor-faults"]), find(&["major-faults"])].into_iter().flatten().collect(),
    };
    if !faults.is_empty() {
        ratios.push(Ratio {
            name: "faults per call",
            value: faults.iter().map(|kind| kind.total / row.calls as f64).sum(),
            flags: faults.iter().map(|kind| kind.flags).collect(),
        });
    }
    ratios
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
        let mut add = |event: &str, figures: [String; 4], unit: &str, flags: ValueFlags| {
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
        for Ratio { name, value, flags } in ratios(&names, row) {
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
    values::csv(lines(columns, rows, values::csv_number, values::csv_text), b',')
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
                |Ratio { name, value, flags }| json!({"name": name, "value": value, "notes": notes(flags)}),
            )
            .collect();
        json!({"name": row.name, "calls": row.calls, "events": events, "ratios": ratios})
    };
    format!("{:#}\n", json!({"regions": rows.iter().map(region).collect::<Vec<_>>()}))
}
