//! What counters gave for a whole command: over one run, several, or one interval.

use serde_json::json;

use super::metrics::{self, Metric};
use super::text;
use super::values::{self, csv_number, csv_text, notes};
use crate::count::counters::value::{Column, Value};
use crate::count::flags::ValueFlags;

const CLOCKS: [&str; 2] = ["task-clock", "cpu-clock"];
const NOT_AVAILABLE: &str = "not available";
const HEADINGS: [&str; 8] =
    ["value", "unit", "event", "spread", "running", "ratio", "ratio unit", "notes"];

/// How counts are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CountFormat {
    /// For people.
    Text,
    /// With a line of headings.
    Csv,
    /// The columns of `perf stat -x` and then the notes, with this ASCII separator.
    Separated(u8),
    /// One line for each report.
    Json,
}

/// The values of one run or interval.
pub struct Run {
    pub values: Vec<Value>,
    pub seconds: f64,
}

/// One figure over all runs.
#[derive(Clone, Copy)]
struct Figure {
    mean: f64,
    minimum: f64,
    maximum: f64,
    /// The standard deviation, as a share of the mean. NaN for one run.
    spread: f64,
}

impl Figure {
    fn of(values: impl ExactSizeIterator<Item = f64> + Clone) -> Self {
        let count = values.len() as f64;
        let mean = values.clone().sum::<f64>() / count;
        let squares: f64 = values.clone().map(|value| (value - mean).powi(2)).sum();
        let deviation = (squares / (count - 1.0)).sqrt();
        Self {
            mean,
            minimum: values.clone().fold(f64::NAN, f64::min),
            maximum: values.fold(f64::NAN, f64::max),
            spread: if deviation == 0.0 { 0.0 } else { deviation / mean },
        }
    }
}

#[derive(Clone, Copy)]
struct Ratio<'a> {
    value: f64,
    unit: &'a str,
}

struct Row<'a> {
    name: &'a str,
    unit: &'a str,
    figure: Figure,
    running: f64,
    ratio: Option<Ratio<'a>>,
    notes: Vec<&'static str>,
}

/// Like perf, it gives the clocks in milliseconds.
fn row<'a>(column: &'a Column, index: usize, is_clock: bool, runs: &[Run]) -> Row<'a> {
    let values = runs.iter().map(|run| run.values[index]);
    let divisor = if is_clock { 1e6 } else { 1.0 };
    let flags: ValueFlags = values.clone().map(|value| value.flags).collect();
    let is_refused = column.refusal.is_some();
    Row {
        name: column.name.to_str().unwrap_or_default(),
        unit: if is_clock { "msec" } else { column.unit.to_str().unwrap_or_default() },
        figure: Figure::of(values.clone().map(|value| value.value / divisor)),
        running: if is_refused { 0.0 } else { Figure::of(values.map(|value| value.running)).mean },
        ratio: None,
        notes: if is_refused { vec![NOT_AVAILABLE] } else { notes(flags) },
    }
}

/// The events of a report, with what follows from them.
pub struct Subjects {
    pub columns: Vec<Column>,
    /// What formulas may use. The last is the elapsed time.
    pub names: Vec<String>,
    /// Each stands beside the first event of its formula.
    ratios: Vec<Metric>,
    /// Each has a row of its own.
    pub metrics: Vec<Metric>,
}

impl Subjects {
    pub fn new(columns: Vec<Column>) -> Self {
        let names = metrics::variable_names(&columns, &["duration_time"]);
        let frequency =
            Metric::first_possible("GHz", &["cycles / task-clock", "cycles / cpu-clock"], &names);
        let ratios = frequency.into_iter().chain(metrics::built_in(&names)).collect();
        Self { columns, names, ratios, metrics: Vec::new() }
    }
}

fn value_in(run: &Run, metric: &Metric) -> f64 {
    let values: Vec<f64> =
        run.values.iter().map(|value| value.value).chain([run.seconds * 1e9]).collect();
    metric.formula.value(&values)
}

fn metric_row<'a>(metric: &'a Metric, runs: &[Run]) -> Row<'a> {
    let used = |run: &Run| -> ValueFlags {
        metric.formula.variables().filter_map(|index| Some(run.values.get(index)?.flags)).collect()
    };
    Row {
        name: &metric.name,
        unit: "",
        figure: Figure::of(runs.iter().map(|run| value_in(run, metric))),
        running: 1.0,
        ratio: None,
        notes: notes(runs.iter().map(used).collect()),
    }
}

fn rows<'a>(subjects: &'a Subjects, runs: &[Run], seconds: f64) -> Vec<Row<'a>> {
    let mut rows = Vec::new();
    for (index, (column, name)) in subjects.columns.iter().zip(&subjects.names).enumerate() {
        let bare_name = name.split(':').next().unwrap_or_default().trim().to_lowercase();
        let is_clock = CLOCKS.contains(&bare_name.as_str());
        let mut row = row(column, index, is_clock, runs);
        let per_second = row.figure.mean / seconds;
        row.ratio = match row.unit {
            _ if is_clock => Some(Ratio { value: per_second / 1e3, unit: "CPUs used" }),
            _ if column.is_level => None,
            "Joules" => Some(Ratio { value: per_second, unit: "W" }),
            "" => Some(Ratio { value: per_second, unit: "per second" }),
            _ => None,
        };
        rows.push(row);
    }
    let mean = |index: usize| Figure::of(runs.iter().map(|run| run.values[index].value)).mean;
    let means: Vec<f64> = (0..rows.len()).map(mean).collect();
    for Metric { name, formula } in &subjects.ratios {
        if let Some(first) = formula.variables().next() {
            rows[first].ratio = Some(Ratio { value: formula.value(&means), unit: name });
        }
    }
    rows.extend(subjects.metrics.iter().map(|metric| metric_row(metric, runs)));
    for row in &mut rows {
        row.ratio = row.ratio.filter(|ratio| ratio.value.is_finite());
    }
    rows
}

fn number(value: f64, decimals: usize) -> String {
    match value {
        _ if !value.is_finite() => "-".into(),
        _ if value.fract() == 0.0 || value >= 1e4 => format!("{value:.0}"),
        _ => format!("{value:.decimals$}"),
    }
}

fn percent_spread(figure: Figure) -> String {
    if figure.spread.is_finite() {
        format!("sd {:.2}%", 100.0 * figure.spread)
    } else {
        String::new()
    }
}

fn text_cells(row: &Row<'_>) -> Vec<String> {
    let mut notes: Vec<String> = row.notes.iter().map(|&note| note.into()).collect();
    if row.running > 0.0 && row.running < 1.0 {
        notes.push(format!("counted {:.1}% of the time", 100.0 * row.running));
    }
    let (mean, unit) = if row.unit == "ns" {
        (row.figure.mean / 1e6, "msec")
    } else {
        (row.figure.mean, row.unit)
    };
    vec![
        format!("{:>14}", number(mean, 2)),
        format!("{unit:4}"),
        row.name.into(),
        percent_spread(row.figure),
        row.ratio.map_or_default(|ratio| number(ratio.value, 3)),
        row.ratio.map_or("", |ratio| ratio.unit).into(),
        if notes.is_empty() { String::new() } else { format!("({})", notes.join(", ")) },
    ]
}

fn csv_cells(row: &Row<'_>) -> Vec<String> {
    vec![
        csv_number(row.figure.mean),
        csv_text(row.unit),
        csv_text(row.name),
        csv_number(row.figure.spread),
        csv_number(row.running),
        row.ratio.map_or_default(|ratio| csv_number(ratio.value)),
        row.ratio.map_or("", |ratio| ratio.unit).into(),
        row.notes.join(", "),
    ]
}

/// The time that it was counting stays empty.
fn perf_cells(row: &Row<'_>, runs: usize) -> Vec<String> {
    let value = match row.figure.mean {
        mean if mean.is_finite() => number(mean, 2),
        _ if row.notes == [NOT_AVAILABLE] => "<not supported>".into(),
        _ => "<not counted>".into(),
    };
    let mut cells = vec![value, csv_text(row.unit), csv_text(row.name)];
    if runs > 1 {
        // perf gives the standard error of the mean.
        cells.push(format!("{:.2}%", (100.0 * row.figure.spread / (runs as f64).sqrt()).max(0.0)));
    }
    cells.extend([
        String::new(),
        format!("{:.2}", 100.0 * row.running),
        row.ratio.map_or_default(|ratio| format!("{:.3}", ratio.value)),
        row.ratio.map_or("", |ratio| ratio.unit).into(),
        row.notes.join(" and "),
    ]);
    cells
}

fn json_object(row: &Row<'_>) -> serde_json::Value {
    let Figure { mean, minimum, maximum, spread } = row.figure;
    // A count stays a whole number for readers that tell those apart.
    let exact =
        |value: f64| if value == value as u64 as f64 { json!(value as u64) } else { json!(value) };
    json!({
        "name": row.name, "unit": row.unit, "value": exact(mean), "min": exact(minimum), "max": exact(maximum),
        "spread": spread, "running": row.running, "notes": row.notes,
        "ratio": row.ratio.map(|ratio| json!({"name": ratio.unit, "value": ratio.value})),
    })
}

/// A line for each reason why events are not available.
fn refusals(columns: &[Column]) -> Vec<String> {
    let mut causes: Vec<(String, Vec<&str>)> = Vec::new();
    for column in columns {
        let Some(refusal) = &column.refusal else { continue };
        let name = column.name.to_str().unwrap_or_default();
        let message = refusal.to_string();
        let cause = message.strip_prefix(&format!("cannot open {name}: ")).unwrap_or(&message);
        match causes.iter_mut().find(|(known, _)| known == cause) {
            Some((_, names)) => names.push(name),
            None => causes.push((cause.into(), vec![name])),
        }
    }
    causes.into_iter().map(|(cause, names)| format!("No {}: {cause}.", names.join(", "))).collect()
}

/// What a report is about.
pub enum Span<'a> {
    Whole {
        title: &'a str,
        notes: &'a [String],
    },
    /// The one that ends that many seconds after the start.
    Interval {
        end: f64,
        is_first: bool,
    },
}

pub fn render(format: CountFormat, subjects: &Subjects, runs: &[Run], span: Span<'_>) -> String {
    let elapsed = Figure::of(runs.iter().map(|run| run.seconds));
    let rows = rows(subjects, runs, elapsed.mean);
    let (time, is_first, mut all_notes) = match span {
        Span::Whole { notes, .. } => (None, true, notes.to_vec()),
        Span::Interval { end, is_first } => (Some(end), is_first, Vec::new()),
    };
    all_notes.extend(refusals(&subjects.columns).into_iter().filter(|_| is_first));
    let lines = |cells: &dyn Fn(&Row<'_>) -> Vec<String>| -> Vec<Vec<String>> {
        let stamp = time.map(|time| format!("{time:.6}"));
        rows.iter().map(|row| stamp.iter().cloned().chain(cells(row)).collect()).collect()
    };
    match format {
        CountFormat::Separated(separator) => {
            values::csv(lines(&|row| perf_cells(row, runs.len())), separator)
        }
        CountFormat::Csv => {
            let headings =
                time.map(|_| "time").into_iter().chain(HEADINGS).map(String::from).collect();
            values::csv(
                is_first.then_some(headings).into_iter().chain(lines(&csv_cells)).collect(),
                b',',
            )
        }
        CountFormat::Json => {
            let events: Vec<_> = rows.iter().map(json_object).collect();
            let mut object = json!({"seconds": elapsed.mean, "events": events, "notes": all_notes});
            match span {
                Span::Whole { title, .. } => {
                    object["of"] = title.into();
                    object["runs"] = runs.len().into();
                }
                Span::Interval { end, .. } => object["time"] = end.into(),
            }
            format!("{object}\n")
        }
        CountFormat::Text => {
            let first = usize::from(time.is_some());
            let is_text = |column: usize| [1, 2, 5, 6].map(|place| first + place).contains(&column);
            let mut lines = lines(&text_cells);
            let notes: String = all_notes.iter().map(|note| text::printable(note) + "\n").collect();
            let Span::Whole { title, .. } = span else {
                return notes + &text::table(&lines, is_text);
            };
            lines.push(vec![
                number(elapsed.mean * 1e3, 2),
                "msec".into(),
                "elapsed".into(),
                percent_spread(elapsed),
            ]);
            let runs = if runs.len() > 1 {
                format!(", mean of {} runs", runs.len())
            } else {
                String::new()
            };
            let gap = if notes.is_empty() { "" } else { "\n" };
            format!(
                "Counts for {}{runs}:\n\n{}{gap}{notes}",
                text::printable(title),
                text::table(&lines, is_text)
            )
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(format: CountFormat) -> String {
        let column = |name: &str| Column {
            name: std::ffi::CString::new(name).unwrap(),
            ..Column::default()
        };
        let columns = ["task-clock", "cycles", "instructions", "=name"].map(column);
        let run = |counts: [u64; 4]| Run {
            values: counts
                .map(|count| Value { value: count as f64, running: 1.0, ..Value::default() })
                .into(),
            seconds: 0.004,
        };
        let runs = [9, 10, 11].map(|last| run([2_000_000, 6_000_000, 9_000_000, last]));
        render(
            format,
            &Subjects::new(columns.into()),
            &runs,
            Span::Whole { title: "app", notes: &[] },
        )
    }

    #[test]
    fn ratios_and_the_spread_follow_from_the_runs_and_a_name_is_no_formula() {
        let expected = "\
value,unit,event,spread,running,ratio,ratio unit,notes
2,msec,task-clock,0,1,0.5,CPUs used,
6000000,,cycles,0,1,3,GHz,
9000000,,instructions,0,1,1.5,instructions per cycle,
10,,'=name,0.1,1,2500,per second,
";
        assert_eq!(report(CountFormat::Csv), expected);
        assert!(
            report(CountFormat::Separated(b';'))
                .ends_with("10;;'=name;5.77%;;100.00;2500.000;per second;\n")
        );
        let json: serde_json::Value = serde_json::from_str(&report(CountFormat::Json)).unwrap();
        assert_eq!(
            [&json["events"][3]["min"], &json["events"][3]["max"], &json["runs"]],
            [9, 11, 3]
        );
        assert!(report(CountFormat::Text).contains("=name         sd 10.00%"));
    }
}
