//! Prometheus's text format. Users' names are only ever the values of labels.

use std::collections::HashSet;
use std::fmt::Write;

#[derive(Default)]
pub struct Exposition {
    pub text: String,
    family: &'static str,
    /// A server refuses a series that comes twice, as that of an event which is listed twice would.
    series: HashSet<String>,
}

fn escaped(value: &str) -> String {
    value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

impl Exposition {
    /// The samples that follow are of this family.
    pub fn begin(&mut self, family: &'static str, kind: &str, help: &str) {
        self.family = family;
        let _ = writeln!(self.text, "# HELP {family} {help}\n# TYPE {family} {kind}");
    }

    pub fn add(&mut self, suffix: &str, labels: &[(&str, &str)], value: f64) {
        let labels: Vec<String> =
            labels.iter().map(|(name, value)| format!("{name}=\"{}\"", escaped(value))).collect();
        let series = format!("{}{suffix}{{{}}}", self.family, labels.join(","));
        if !self.series.contains(&series) {
            let _ = match value {
                f64::INFINITY => writeln!(self.text, "{series} +Inf"),
                f64::NEG_INFINITY => writeln!(self.text, "{series} -Inf"),
                _ => writeln!(self.text, "{series} {value}"),
            };
            self.series.insert(series);
        }
    }

    pub fn add_summary(
        &mut self,
        labels: &[(&str, &str)],
        quantiles: impl Iterator<Item = (f64, f64)>,
        sum: f64,
        count: u64,
    ) {
        for (share, value) in quantiles {
            self.add("", &[labels, &[("quantile", &share.to_string())]].concat(), value);
        }
        self.add("_sum", labels, sum);
        self.add("_count", labels, count as f64);
    }
}
