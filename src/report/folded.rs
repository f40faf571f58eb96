//! Folded stacks, as flame-graph tools read them. The event is the root of each.

use super::text::printable;
use crate::analysis::data::ProfileData;
use crate::analysis::rank::{Ranked, Site};

pub fn text(data: &ProfileData) -> String {
    let programs = data.program_frames();
    let frames = |site: Site| {
        let event = data.events[site.event as usize].name.as_str();
        let program = programs.get(site.process as usize).copied();
        let functions = data.lines(site.stack).rev().map(|line| line.function.as_str());
        Some((
            site.event,
            [event].into_iter().chain(program).chain(functions).collect::<Vec<&str>>(),
        ))
    };
    let line = |row: Ranked<(u32, Vec<&str>)>| {
        let (_event, names) = &row.key;
        let frames: Vec<String> =
            names.iter().map(|name| printable(name).replace(';', ":")).collect();
        format!("{} {}\n", frames.join(";"), row.total())
    };
    let mut text: String = data.ranked(frames).into_iter().map(line).collect();
    let missing = data.conditions.skipped;
    if missing > 0 {
        // Nothing is known of them, so each gets the least that any event's samples weigh on average.
        let means =
            data.events.iter().filter_map(|event| event.weight().checked_div(event.samples));
        let mean = means.min().unwrap_or(1);
        text += &format!("[lost] {}\n", missing.saturating_mul(mean));
    }
    text
}
