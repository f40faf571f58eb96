//! What all tables of counter values share: ratios, notes and CSV.

use crate::count::counters::value::Column;
use crate::count::flags::ValueFlags;

/// A quotient of two events, each under any of its spellings.
struct RatioRule {
    name: &'static str,
    numerator: &'static [&'static str],
    denominator: &'static [&'static str],
}

const RATIO_RULES: [RatioRule; 8] = [
    RatioRule {
        name: "instructions per cycle",
        numerator: &["instructions"],
        denominator: &["cycles", "cpu-cycles"],
    },
    RatioRule {
        name: "cache miss rate",
        numerator: &["cache-misses"],
        denominator: &["cache-references"],
    },
    RatioRule {
        name: "branch miss rate",
        numerator: &["branch-misses"],
        denominator: &["branches", "branch-instructions"],
    },
    RatioRule {
        name: "L1-dcache miss rate",
        numerator: &["l1-dcache-load-misses"],
        denominator: &["l1-dcache-loads"],
    },
    RatioRule {
        name: "L1-icache miss rate",
        numerator: &["l1-icache-load-misses"],
        denominator: &["l1-icache-loads"],
    },
    RatioRule {
        name: "LLC miss rate",
        numerator: &["llc-load-misses"],
        denominator: &["llc-loads"],
    },
    RatioRule {
        name: "dTLB miss rate",
        numerator: &["dtlb-load-misses"],
        denominator: &["dtlb-loads"],
    },
    RatioRule {
        name: "iTLB miss rate",
        numerator: &["itlb-load-misses"],
        denominator: &["itlb-loads"],
    },
];

const FLAG_NAMES: [(ValueFlags, &str); 7] = [
    (ValueFlags::NOT_COUNTED, "not counted"),
    (ValueFlags::ESTIMATED, "estimated"),
    (ValueFlags::USER_ONLY, "user only"),
    (ValueFlags::FROM_RUSAGE, "from rusage"),
    (ValueFlags::SOME_CPUS, "some CPUs only"),
    (ValueFlags::MODIFIER_IGNORED, "modifier ignored"),
    (
        ValueFlags::OUT_OF_ORDER,
        "some calls ended out of order and are left out, or overlapped one that did",
    ),
];

/// A ratio whose events a set has, by their places in it.
pub struct Quotient {
    pub name: &'static str,
    pub numerator: usize,
    pub denominator: usize,
}

pub fn notes(flags: ValueFlags) -> Vec<&'static str> {
    FLAG_NAMES.iter().filter(|(flag, _)| flags.contains(*flag)).map(|(_, name)| *name).collect()
}

/// The events' names without modifiers, in lower case.
pub fn bare_names(columns: &[Column]) -> Vec<String> {
    let bare = |name: &str| name.split(':').next().unwrap_or_default().trim().to_lowercase();
    columns.iter().map(|column| bare(&column.name.to_string_lossy())).collect()
}

/// The place of an event that has any of these spellings.
pub fn find(bare_names: &[String], spellings: &[&str]) -> Option<usize> {
    bare_names.iter().position(|name| spellings.contains(&name.as_str()))
}

pub fn quotients(bare_names: &[String]) -> impl Iterator<Item = Quotient> {
    RATIO_RULES.iter().filter_map(|rule| {
        let numerator = find(bare_names, rule.numerator)?;
        Some(Quotient {
            name: rule.name,
            numerator,
            denominator: find(bare_names, rule.denominator)?,
        })
    })
}

/// A spreadsheet would run a name that looks like a formula.
pub fn csv_text(name: &str) -> String {
    let is_formula =
        name.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n']);
    format!("{}{name}", if is_formula { "'" } else { "" })
}

pub fn csv_number(value: f64) -> String {
    if value.is_finite() { value.to_string() } else { String::new() }
}

/// Every line must have as many fields.
pub fn csv(lines: Vec<Vec<String>>, separator: u8) -> String {
    let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
    for line in lines {
        writer.write_record(line).expect("every line has as many fields, and memory takes them");
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into_owned()
}
