//! Writes a table as one JSON list for each column, which compresses well and loads fast.

use std::io;
use std::io::Write;

/// Its name, and a row's number in it.
pub type Column<'a, Row> = (&'static str, &'a dyn Fn(&Row) -> i64);

/// -1 stands for none.
pub fn or_none(number: Option<u32>) -> i64 {
    number.map_or(-1, i64::from)
}

/// As a further member of the object that is open.
pub fn write<Row>(
    out: &mut impl Write,
    name: &str,
    rows: &[Row],
    columns: &[Column<'_, Row>],
) -> io::Result<()> {
    write!(out, ",\"{name}\":{{\"length\":{}", rows.len())?;
    for (name, number_of) in columns {
        write!(out, ",\"{name}\":")?;
        serde_json::to_writer(&mut *out, &rows.iter().map(number_of).collect::<Vec<i64>>())?;
    }
    write!(out, "}}")
}
