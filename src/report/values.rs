//! What all tables of counter values share: notes and CSV.

use crate::count::flags::ValueFlags;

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

pub fn notes(flags: ValueFlags) -> Vec<&'static str> {
    FLAG_NAMES.iter().filter(|(flag, _)| flags.contains(*flag)).map(|(_, name)| *name).collect()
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
    String::from_utf8_lossy_owned(writer.into_inner().unwrap_or_default())
}
