//! Reads the files of perfcore 0.1.0. They have stacks, what those touched, and the caveats as comments.

use std::ffi::CString;

use rustc_hash::FxHashMap;

use super::proto;
use super::tables::{TOUCHED, Tables};
use crate::analysis::cause::Cause;
use crate::analysis::data::{Line, Location, MappedOffset, Mapping, MappingKind, ProfileData};
use crate::analysis::reserved::{
    LOCATION_NAMES, LOCATIONS, MORE_PROCESSES, MORE_THREADS, UNKNOWN_MAPPING,
};
use crate::analysis::table::{Key, RowKey, Sums, Table};

/// It is only used for pages, which those files lack.
const PAGE_BYTES: u64 = 4096;
const NOTE: &str =
    "This file is from perfcore 0.1.0, which stored no processes, threads, times or pages.";

/// Nothing in those files names their writer, but other profilers set fields and labels that they never have.
fn is_ours(profile: &proto::Profile, tables: &Tables) -> bool {
    let has_our_labels = |sample: &proto::Sample| {
        sample.label.len() == usize::from(tables.label(sample, TOUCHED).is_some())
    };
    profile.sample_type.first().is_some_and(|first| first.kind == profile.default_sample_type)
        && profile.period_type.is_none()
        && profile.time_nanos == 0
        && profile.sample.iter().all(has_our_labels)
}

/// Adds mappings by their labels, which reports then show as they are.
#[derive(Default)]
struct Labels<'a>(FxHashMap<&'a str, u32>);

impl<'a> Labels<'a> {
    fn mapping(&mut self, data: &mut ProfileData, label: &'a str) -> u32 {
        *self.0.entry(label).or_insert_with(|| {
            let name = CString::new(label).unwrap_or_default();
            let kind = match label.starts_with('/') {
                true => MappingKind::File { path: name, inode: 0, version: 0 },
                false => MappingKind::Named(name),
            };
            data.mappings.push(Mapping::new(kind, None));
            data.mappings.len() as u32 - 1
        })
    }
}

/// Returns the place of each of the file's locations.
fn add_locations<'a>(
    data: &mut ProfileData,
    profile: &proto::Profile,
    tables: &'a Tables,
    labels: &mut Labels<'a>,
) -> Option<Vec<u32>> {
    for (reserved, name) in LOCATIONS.into_iter().zip(LOCATION_NAMES) {
        let code = MappedOffset::of_reserved(reserved);
        data.locations.push(Location { code, lines: Line::only(name) });
    }
    let mut modules = FxHashMap::<u32, u32>::default();
    for module in &profile.mapping {
        modules.insert(module.id, labels.mapping(data, tables.string(module.filename)?));
    }
    let mut places = Vec::new();
    for location in &profile.location {
        let lines = tables.lines(location)?;
        let function = &*lines.first()?.function;
        let reserved = LOCATION_NAMES.iter().position(|&name| name == function);
        places.push(reserved.unwrap_or(data.locations.len()) as u32);
        let mapping = modules.get(&location.mapping_id).copied().unwrap_or(UNKNOWN_MAPPING);
        data.locations
            .push(Location { code: MappedOffset { mapping, offset: location.address }, lines });
    }
    Some(places)
}

fn add_comments(data: &mut ProfileData, profile: &proto::Profile, tables: &Tables) -> Option<()> {
    data.notes.push(NOTE.into());
    for &comment in &profile.comment {
        let comment = tables.string(comment)?;
        if let Some((count, _)) = comment.split_once(" records were lost") {
            data.conditions.lost = count.parse().ok()?;
        }
        data.notes.push(comment.to_string());
    }
    Some(())
}

/// `None` if it is not such a file.
pub fn read(profile: &proto::Profile, tables: &Tables) -> Option<ProfileData> {
    if !is_ours(profile, tables) {
        return None;
    }
    let mut data = ProfileData::new(tables.events(profile)?, 0, PAGE_BYTES);
    data.mappings = MappingKind::FIRST.map(|kind| Mapping::new(kind, None)).into();
    data.stacks = LOCATIONS.map(|reserved| vec![reserved]).into();
    add_comments(&mut data, profile, tables)?;
    let mut labels = Labels::default();
    let places = add_locations(&mut data, profile, tables, &mut labels)?;
    let mut rows = Vec::new();
    let mut total: u64 = 0;
    for sample in &profile.sample {
        let place = |id: &u32| places.get(id.checked_sub(1)? as usize).copied();
        let stack = data.stacks.len() as u32;
        data.stacks.push(sample.location_id.iter().map(place).collect::<Option<_>>()?);
        let mapping = tables.label(sample, TOUCHED).map(|label| labels.mapping(&mut data, label));
        if sample.value.len() != data.events.len() {
            return None;
        }
        for (event, &count) in (0..).zip(&sample.value).filter(|&(_, &count)| count > 0) {
            total = total.checked_add(count)?;
            let key = Key {
                event,
                process: MORE_PROCESSES,
                thread: MORE_THREADS,
                stack,
                mapping,
                cause: Cause::Unknown,
            };
            let sums = Sums::of(count, count);
            data.add_to_totals(key, 0, sums);
            rows.push((RowKey { key, bucket: 0 }, sums));
        }
    }
    data.table = Table::from_rows(0, rows);
    Some(data).filter(ProfileData::is_consistent)
}
