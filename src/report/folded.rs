//! Folded stacks, as flame-graph tools read them. The event is the root of each.

use std::borrow::Cow;
use std::io;
use std::io::Write;

use super::text::printable;
use crate::analysis::data::ProfileData;
use crate::analysis::frames::Frames;

fn escaped(name: &str) -> Cow<'_, str> {
    let is_special = |letter: char| letter == ';' || letter.is_control();
    if name.contains(is_special) { printable(name).replace(';', ":").into() } else { name.into() }
}

pub fn write(data: &ProfileData, out: &mut dyn Write) -> io::Result<()> {
    let frames = Frames::of(data);
    let names: Vec<Cow<'_, str>> = frames.names.iter().copied().map(escaped).collect();
    for row in data.ranked(
        |key| (frames.path(key), key.event),
        |(path, event)| Some((event, frames.along(path))),
    ) {
        let (event, stack) = &row.key;
        write!(out, "{}", escaped(&data.events[*event as usize].name))?;
        for &frame in stack {
            write!(out, ";{}", names[frame as usize])?;
        }
        writeln!(out, " {}", row.weights[*event as usize])?;
    }
    let missing = data.conditions.skipped;
    if missing > 0 {
        // Nothing is known of them, so each gets the least that any event's samples weigh on average.
        let means =
            data.events.iter().filter_map(|event| event.weight().checked_div(event.samples));
        let mean = means.min().unwrap_or(1);
        writeln!(out, "[lost] {}", missing.saturating_mul(mean))?;
    }
    Ok(())
}
