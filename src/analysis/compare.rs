//! What grew and what shrank from one profile to another.
//!
//! The two may be of different builds, loaded at different addresses. So rows are matched by names alone,
//! without lines, addresses or what an optimiser adds to a name.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::data::{Line, MappingKind, ProfileData};
use super::labels::Detail;
use super::table::Key;

/// What GCC and LLVM append to their copies and parts of a function.
const OPTIMISER_SUFFIXES: [&str; 6] =
    [".isra", ".constprop", ".part", ".cold", ".lto_priv", ".llvm"];

const ALL_FAULTS: &str = "faults";
/// The first is the sum of the others.
const FAULT_EVENTS: [&str; 3] = ["page-faults", "minor-faults", "major-faults"];

/// One figure of both profiles.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Change {
    /// What it is the figure of.
    pub name: String,
    /// In events, or for a clock in milliseconds.
    pub before: f64,
    /// The same.
    pub after: f64,
}

impl Change {
    /// Negative if it shrank.
    pub fn growth(&self) -> f64 {
        self.after - self.before
    }
}

/// One measure in both profiles. Each list adds up to the total, and starts with what grew most.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// Its name is "faults" for minor and major ones together, and otherwise an event's.
    pub total: Change,
    /// The figures are milliseconds.
    pub is_time: bool,
    /// By the innermost function that is the program's own, or for stripped code by a library's that it calls.
    pub functions: Vec<Change>,
    /// Empty unless the samples are faults.
    pub causes: Vec<Change>,
    /// By the kind of memory, or the name of the file. Empty unless the samples are faults.
    pub touched: Vec<Change>,
}

/// Events that may be added up.
#[derive(Clone)]
pub struct Measure {
    pub name: String,
    pub is_time: bool,
    pub events: Vec<u32>,
}

/// The time of faults is left out, as it varies from run to run. Each event by itself, after all faults together if the profile has those.
fn measures(data: &ProfileData, spell: fn(&str) -> String) -> Vec<Measure> {
    let mut measures = Vec::new();
    for (number, event) in (0..).zip(data.sampled_events()) {
        measures.push(Measure {
            name: spell(&event.name),
            is_time: event.is_time,
            events: vec![number],
        });
    }
    let find = |name: &&str| Some(measures.iter().find(|measure| measure.name == *name)?.events[0]);
    let all_of = |names: &[&str]| names.iter().map(find).collect::<Option<Vec<u32>>>();
    if let Some(events) = all_of(&FAULT_EVENTS[..1]).or_else(|| all_of(&FAULT_EVENTS[1..])) {
        measures.insert(0, Measure { name: ALL_FAULTS.into(), is_time: false, events });
    }
    measures
}

/// A name that stays the same when the code moves.
pub fn stable_name(line: &Line) -> Cow<'_, str> {
    let name = &*line.function;
    match line.module_without_symbols() {
        Some(module) => format!("{module} (no symbols)").into(),
        _ if name.starts_with("[anonymous code at ") => "[anonymous code]".into(),
        _ => {
            let ends_there = |&(start, suffix): &(usize, &str)| {
                matches!(name.as_bytes().get(start + suffix.len()), None | Some(b'.'))
            };
            let found = OPTIMISER_SUFFIXES.iter().flat_map(|suffix| name.match_indices(suffix));
            let end = found.filter(ends_there).map(|(start, _)| start).min();
            name[..end.unwrap_or(name.len())].into()
        }
    }
}

fn function(data: &ProfileData, key: Key) -> Option<Cow<'_, str>> {
    Some(stable_name(data.blame(key.stack).own_line()))
}

fn cause(_: &ProfileData, key: Key) -> Option<Cow<'_, str>> {
    key.mapping.map(|_| key.cause.name().into())
}

/// Two builds seldom lie in the same directory.
pub fn stable_label(data: &ProfileData, mapping: u32) -> String {
    let label = data.mapping_label(mapping, Detail::KindOnly);
    let label = label.trim_end_matches(" (uncertain)");
    let is_file = matches!(data.mapping_kind(mapping), MappingKind::File { .. });
    label.rsplit('/').next().filter(|_| is_file).unwrap_or(label).to_owned()
}

fn touched(data: &ProfileData, key: Key) -> Option<Cow<'_, str>> {
    Some(stable_label(data, key.mapping?).into())
}

/// A measure of one of the two profiles.
#[derive(Clone, Copy)]
struct Side<'a> {
    data: &'a ProfileData,
    measure: &'a Measure,
}

impl Side<'_> {
    fn amount(self, weights: &[u64]) -> f64 {
        let events = self.measure.events.iter().map(|&event| event as usize);
        events.map(|event| self.data.events[event].amount(weights[event])).sum()
    }
}

fn changes(
    sides: [Side<'_>; 2],
    name_of: fn(&ProfileData, Key) -> Option<Cow<'_, str>>,
) -> Vec<Change> {
    let mut amounts = BTreeMap::<Cow<'_, str>, [f64; 2]>::new();
    for (index, side) in sides.into_iter().enumerate() {
        let is_measured = |key: &Key| side.measure.events.contains(&key.event);
        for row in side.data.ranked(
            |key| Key { process: 0, thread: 0, ..key },
            |key| name_of(side.data, Some(key).filter(is_measured)?),
        ) {
            amounts.entry(row.key).or_default()[index] = side.amount(&row.weights);
        }
    }
    let mut changes = Vec::new();
    for (name, [before, after]) in amounts {
        changes.push(Change { name: name.into_owned(), before, after });
    }
    changes.sort_by(|left, right| right.growth().total_cmp(&left.growth()));
    changes
}

/// Each measure that both have, before and after. `spell` gives all the names of one event the same spelling.
pub fn shared_measures(
    before: &ProfileData,
    after: &ProfileData,
    spell: fn(&str) -> String,
) -> Vec<[Measure; 2]> {
    let mut earlier_measures = measures(before, spell);
    let later_measures = measures(after, spell);
    if [&earlier_measures, &later_measures].iter().all(|measures| measures[0].name == ALL_FAULTS) {
        earlier_measures.retain(|measure| !FAULT_EVENTS.contains(&measure.name.as_str()));
    }
    let pair = |measure: Measure| {
        let is_same =
            |later: &&Measure| later.name == measure.name && later.is_time == measure.is_time;
        let later = later_measures.iter().find(is_same)?;
        Some([measure, later.clone()])
    };
    earlier_measures.into_iter().filter_map(pair).collect()
}

/// One for each of `shared_measures`.
pub fn compare(
    before: &ProfileData,
    after: &ProfileData,
    spell: fn(&str) -> String,
) -> Vec<Comparison> {
    let compare_one = |[measure, later]: &[Measure; 2]| {
        let sides = [Side { data: before, measure }, Side { data: after, measure: later }];
        let [before, after] = sides.map(|side| side.amount(&side.data.totals()));
        Comparison {
            total: Change { name: measure.name.clone(), before, after },
            is_time: measure.is_time,
            functions: changes(sides, function),
            causes: changes(sides, cause),
            touched: changes(sides, touched),
        }
    };
    shared_measures(before, after, spell).iter().map(compare_one).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::made_up;

    #[test]
    fn names_lose_what_a_rebuild_changes() {
        for (name, expected) in [
            ("fill.constprop.0.isra.0", "fill"),
            ("fill.cold", "fill"),
            ("main.partition", "main.partition"),
            ("app+0x1a40", "app (no symbols)"),
            ("[anonymous code at 0x7f00]", "[anonymous code]"),
        ] {
            assert_eq!(stable_name(&Line::only(name)[0]), expected);
        }
    }

    #[test]
    fn faults_of_both_kinds_are_one_measure_and_each_list_adds_up() {
        let [faults] = &compare(&made_up::profile(), &made_up::tree(), str::to_owned)[..] else {
            panic!()
        };
        assert_eq!(faults.total, Change { name: "faults".into(), before: 95.0, after: 102.0 });
        assert_eq!(faults.functions[0], Change { name: "mix".into(), before: 90.0, after: 97.0 });
        assert_eq!(faults.touched[0], Change { name: "the heap".into(), before: 0.0, after: 7.0 });
        for list in [&faults.functions, &faults.causes, &faults.touched] {
            assert_eq!(list.iter().map(|change| change.after).sum::<f64>(), 102.0);
        }
    }

    #[test]
    fn unlike_events_are_never_added_or_matched() {
        let mut clock = made_up::profile();
        clock.events[0] = crate::analysis::data::SampledEvent::new("cpu-clock".into(), true);
        assert_eq!(compare(&clock, &clock, str::to_owned).len(), 2);
        let [shared] = &compare(&clock, &made_up::profile(), str::to_owned)[..] else { panic!() };
        assert_eq!(shared.total.name, "major-faults");
    }
}
