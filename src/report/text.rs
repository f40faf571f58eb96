//! Aligned text.

use std::borrow::Cow;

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
    let rows: Vec<Vec<String>> =
        rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let width_of = |column: usize| {
        let widths = rows.iter().flat_map(|row| row.get(column)).map(|cell| cell.chars().count());
        widths.filter(|&width| width <= WIDEST_COLUMN).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..columns).map(width_of).collect();
    let mut text = String::new();
    for row in &rows {
        let aligned = |(column, cell): (usize, &String)| {
            let width = widths[column];
            if is_text(column) { format!("{cell:width$}") } else { format!("{cell:>width$}") }
        };
        let cells: Vec<String> = row.iter().enumerate().map(aligned).collect();
        text += cells.join("  ").trim_end();
        text.push('\n');
    }
    text
}
