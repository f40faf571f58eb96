//! Figures that follow from events by a formula: the built-in ratios, and the user's own.

use super::formula::Formula;
use crate::count::counters::value::Column;
use crate::error::{Error, Result};

const LONGEST_NAME: usize = 1024;
const MOST_METRICS: usize = 1024;

/// Each has the first of its formulas whose events are there.
const BUILT_IN: [(&str, &[&str]); 9] = [
    ("instructions per cycle", &["instructions / cycles"]),
    ("cache miss rate", &["cache-misses / cache-references"]),
    ("branch miss rate", &["branch-misses / branches"]),
    ("L1-dcache miss rate", &["L1-dcache-load-misses / L1-dcache-loads"]),
    ("L1-icache miss rate", &["L1-icache-load-misses / L1-icache-loads"]),
    ("LLC miss rate", &["LLC-load-misses / LLC-loads"]),
    ("dTLB miss rate", &["dTLB-load-misses / dTLB-loads"]),
    ("iTLB miss rate", &["iTLB-load-misses / iTLB-loads"]),
    (
        "faults per call",
        &[
            "page-faults / calls",
            "(minor-faults + major-faults) / calls",
            "minor-faults / calls",
            "major-faults / calls",
        ],
    ),
];

#[derive(Clone, Debug)]
pub struct Metric {
    pub name: String,
    pub formula: Formula,
}

/// What formulas may use: the events, and then `further`.
pub fn variable_names(columns: &[Column], further: &[&str]) -> Vec<String> {
    let events = columns.iter().map(|column| column.name.to_string_lossy().into_owned());
    events.chain(further.iter().map(|&name| name.into())).collect()
}

impl Metric {
    /// `None` if none of the formulas can do with those names.
    pub fn first_possible(name: &str, formulas: &[&str], names: &[String]) -> Option<Self> {
        let formula = formulas.iter().find_map(|formula| Formula::parse(formula, names).ok())?;
        Some(Self { name: name.into(), formula })
    }
}

/// The ratios that those names allow.
pub fn built_in(names: &[String]) -> Vec<Metric> {
    BUILT_IN
        .iter()
        .filter_map(|(name, formulas)| Metric::first_possible(name, formulas, names))
        .collect()
}

/// It takes the place of one with the same name.
pub fn add(metrics: &mut Vec<Metric>, name: &str, formula: &str, names: &[String]) -> Result<()> {
    let name = name.trim();
    if name.is_empty() {
        return Err(Error::invalid("a metric needs a name"));
    }
    let metric = Metric { name: name.into(), formula: Formula::parse(formula, names)? };
    let place = metrics.iter().position(|known| known.name == name);
    if name.len() > LONGEST_NAME || (place.is_none() && metrics.len() == MOST_METRICS) {
        let message = format!(
            "there may be {MOST_METRICS} metrics, and their names have at most {LONGEST_NAME} bytes"
        );
        return Err(Error::new(libc::E2BIG, message));
    }
    match place {
        Some(place) => metrics[place] = metric,
        None => metrics.push(metric),
    }
    Ok(())
}
