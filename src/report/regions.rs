//! Region tables.

use serde_json::json;

use super::metrics::{self, Metric};
use super::prometheus::Exposition;
use super::text;
use super::values::{self, notes};
use crate::count::counters::value::Column;
use crate::count::flags::ValueFlags;
use crate::count::regions::Row;

const QUANTILES: [f64; 3] = [0.5, 0.99, 0.999];
const WALL_TIME: &str = "wall time";
const HEADINGS: [&str; 12] = [
    "region", "calls", "event", "total", "mean", "min", "max", "unit", "notes", "p50", "p99",
    "p99.9",
];
/// For people, the figures stand together.
const TABLE_ORDER: [usize; 12] = [0, 1, 2, 3, 4, 5, 9, 10, 11, 6, 7, 8];

/// What the formulas of regions may use.
pub fn variable_names(columns: &[Column]) -> Vec<String> {
    metrics::variable_names(columns, &["calls"])
}

pub struct RegionReport<'a> {
    columns: &'a [Column],
    /// How many of them were asked for, and which is the wall time.
    own_events: usize,
    wall_time: usize,
    rows: Vec<Row>,
    metrics: Vec<Metric>,
}

/// One event in one region.
struct Figures<'a> {
    name: &'a str,
    unit: &'a str,
    total: f64,
    mean: f64,
    minimum: f64,
    maximum: f64,
    quantiles: [f64; 3],
    flags: ValueFlags,
}

struct Ratio<'a> {
    name: &'a str,
    value: f64,
    /// Those of what it was made from.
    flags: ValueFlags,
}

impl<'a> RegionReport<'a> {
    pub fn new(
        columns: &'a [Column],
        own_events: usize,
        wall_time: usize,
        rows: Vec<Row>,
        own_metrics: Vec<Metric>,
    ) -> Self {
        let mut metrics = metrics::built_in(&variable_names(columns));
        metrics.retain(|built_in| own_metrics.iter().all(|own| own.name != built_in.name));
        metrics.extend(own_metrics);
        Self { columns, own_events, wall_time, rows, metrics }
    }

    fn figures(&self, row: &Row, event: usize) -> Figures<'a> {
        let column = &self.columns[event];
        let summary = row.summaries[event];
        Figures {
            name: if event < self.own_events {
                column.name.to_str().unwrap_or_default()
            } else {
                WALL_TIME
            },
            unit: column.unit.to_str().unwrap_or_default(),
            total: summary.total,
            mean: summary.total / row.calls as f64,
            minimum: summary.minimum,
            maximum: summary.maximum,
            quantiles: QUANTILES.map(|share| row.quantile(self.columns, event, share)),
            flags: summary.flags,
        }
    }

    fn ratios(&self, row: &Row) -> impl Iterator<Item = Ratio<'_>> {
        let values: Vec<f64> =
            row.summaries.iter().map(|summary| summary.total).chain([row.calls as f64]).collect();
        self.metrics.iter().map(move |Metric { name, formula }| Ratio {
            name,
            value: formula.value(&values),
            flags: formula
                .variables()
                .filter_map(|event| Some(row.summaries.get(event)?.flags))
                .collect(),
        })
    }

    /// A line for each event of each region, then one for each ratio, whose value is under "mean".
    fn lines(
        &self,
        number: impl Fn(f64) -> String,
        label: impl Fn(&str) -> String,
    ) -> Vec<Vec<String>> {
        let mut lines = vec![HEADINGS.map(String::from).to_vec()];
        for row in &self.rows {
            let mut add =
                |event: &str, figures: [Option<f64>; 7], unit: &str, flags: ValueFlags| {
                    let figures = figures.map(|figure| figure.map(&number).unwrap_or_default());
                    let [total, mean, min, max, p50, p99, p999] = figures;
                    let notes = notes(flags).join(", ");
                    let calls = row.calls.to_string();
                    lines.push(vec![
                        label(&row.name),
                        calls,
                        label(event),
                        total,
                        mean,
                        min,
                        max,
                        label(unit),
                        notes,
                        p50,
                        p99,
                        p999,
                    ]);
                };
            for event in 0..row.summaries.len() {
                let figures = self.figures(row, event);
                let [p50, p99, p999] = figures.quantiles;
                let numbers =
                    [figures.total, figures.mean, figures.minimum, figures.maximum, p50, p99, p999];
                add(figures.name, numbers.map(Some), figures.unit, figures.flags);
            }
            for Ratio { name, value, flags } in self.ratios(row) {
                add(name, [None, Some(value), None, None, None, None, None], "", flags);
            }
        }
        lines
    }

    pub fn table(&self) -> String {
        let number = |value: f64| match value {
            _ if !value.is_finite() => "-".into(),
            // Formatting a whole number as a float is slow.
            _ if value == (value as u64) as f64 && value < u64::MAX as f64 => {
                (value as u64).to_string()
            }
            _ if value.fract() == 0.0 || value >= 1000.0 => format!("{value:.0}"),
            _ if value.abs() < 0.001 => format!("{value:.2e}"),
            _ => format!("{value:.3}"),
        };
        let in_order = |mut line: Vec<String>| {
            TABLE_ORDER.map(|column| std::mem::take(&mut line[column])).into()
        };
        let lines: Vec<Vec<String>> =
            self.lines(number, str::to_owned).into_iter().map(in_order).collect();
        text::table(&lines, |column| matches!(column, 0 | 2 | 10 | 11))
    }

    pub fn csv(&self) -> String {
        values::csv(self.lines(values::csv_number, values::csv_text), b',')
    }

    pub fn json(&self) -> String {
        let region = |row: &Row| {
            let event = |event: usize| {
                let figures = self.figures(row, event);
                let [p50, p99, p999] = figures.quantiles;
                json!({
                    "name": figures.name, "unit": figures.unit, "total": figures.total, "mean": figures.mean,
                    "min": figures.minimum, "max": figures.maximum,
                    "p50": p50, "p99": p99, "p99.9": p999, "notes": notes(figures.flags),
                })
            };
            let ratio = |Ratio { name, value, flags }| json!({"name": name, "value": value, "notes": notes(flags)});
            json!({
                "name": row.name,
                "calls": row.calls,
                "events": (0..self.own_events).map(event).collect::<Vec<_>>(),
                "wall": event(self.wall_time),
                "ratios": self.ratios(row).map(ratio).collect::<Vec<_>>(),
            })
        };
        format!("{:#}\n", json!({"regions": self.rows.iter().map(region).collect::<Vec<_>>()}))
    }

    pub fn prometheus(&self) -> String {
        let mut out = Exposition::default();
        let quantiles = |figures: &Figures<'_>, divisor: f64| {
            QUANTILES.into_iter().zip(figures.quantiles.map(|value| value / divisor))
        };
        out.begin("perfcore_region_duration_seconds", "summary", "The wall time of each call.");
        for row in &self.rows {
            let wall = self.figures(row, self.wall_time);
            out.add_summary(
                &[("region", &row.name)],
                quantiles(&wall, 1e9),
                wall.total / 1e9,
                row.calls,
            );
        }
        let of_events =
            || self.rows.iter().flat_map(|row| (0..self.own_events).map(move |event| (row, event)));
        out.begin(
            "perfcore_region_events",
            "summary",
            "What each call counted, in the event's unit.",
        );
        for (row, event) in of_events() {
            let figures = self.figures(row, event);
            let labels =
                [("region", row.name.as_str()), ("event", figures.name), ("unit", figures.unit)];
            out.add_summary(&labels, quantiles(&figures, 1.0), figures.total, row.calls);
        }
        out.begin(
            "perfcore_region_note",
            "gauge",
            "Why a number is partial, estimated, or from another source.",
        );
        for (row, event) in of_events() {
            let name = self.columns[event].name.to_string_lossy();
            for note in notes(row.summaries[event].flags) {
                out.add("", &[("region", &row.name), ("event", &name), ("note", note)], 1.0);
            }
        }
        out.begin("perfcore_region_metric", "gauge", "A formula over the totals.");
        for row in &self.rows {
            self.ratios(row).for_each(|ratio| {
                out.add("", &[("region", &row.name), ("metric", ratio.name)], ratio.value)
            });
        }
        out.text
    }
}
