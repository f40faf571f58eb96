//! Aligned text.

use std::borrow::Cow;
use std::fmt::Write;

/// A longer cell sticks out of its column, instead of widening every row.
const WIDEST_COLUMN: usize = 200;

/// Keeps a name on one line, and out of the terminal's control.
pub fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() {
            printable.extend(letter.escape_default());
        } else {
            printable.push(letter);
        }
    }
    printable
}

fn escaped(text: &str) -> Cow<'_, str> {
    if text.contains(char::is_control) { printable(text).into() } else { text.into() }
}

/// Leaves out the middle of a text that has more than `most` letters.
pub fn shortened(text: &str, most: usize) -> Cow<'_, str> {
    let starts = || text.char_indices().map(|(start, _)| start);
    if starts().nth(most).is_none() {
        return text.into();
    }
    let head_end = starts().nth(most / 2).unwrap_or_default();
    let tail_start = starts().nth_back(most / 2).unwrap_or_default();
    format!("{}...{}", &text[..head_end], &text[tail_start..]).into()
}

/// `is_text` says which columns are aligned left.
pub fn table(rows: &[Vec<String>], is_text: impl Fn(usize) -> bool) -> String {
    let rows: Vec<Vec<Cow<'_, str>>> =
        rows.iter().map(|row| row.iter().map(|cell| escaped(cell)).collect()).collect();
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let width_of = |column: usize| {
        let widths = rows.iter().flat_map(|row| row.get(column)).map(|cell| cell.chars().count());
        widths.filter(|&width| width <= WIDEST_COLUMN).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..columns).map(width_of).collect();
    let mut text = String::new();
    for row in &rows {
        let line_start = text.len();
        for (column, cell) in row.iter().enumerate() {
            let width = widths[column];
            let _ = if is_text(column) {
                write!(text, "{cell:width$}  ")
            } else {
                write!(text, "{cell:>width$}  ")
            };
        }
        text.truncate(line_start + text[line_start..].trim_end().len());
        text.push('\n');
    }
    text
}

/// "1 fault", "2 faults"
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
