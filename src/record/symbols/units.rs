//! Hides the compilation units that no wanted address is in.
//!
//! `addr2line` parses every unit as it opens a file, which for libc's two thousand takes most of a report's
//! time and memory. It passes over a unit that it cannot parse. So those that `.debug_aranges` shows to be
//! of no interest get an empty table of abbreviations.

use std::sync::Arc;

use gimli::{Abbreviations, DebugAbbrevOffset, DebugInfoOffset, Dwarf};
use rustc_hash::FxHashMap;

use super::qualified::Reader;

/// For each unit that has ranges, whether they hold any of the addresses.
fn listed_units(
    dwarf: &Dwarf<Reader<'_>>,
    sorted: &[u64],
) -> gimli::Result<FxHashMap<DebugInfoOffset, bool>> {
    let mut is_wanted = FxHashMap::<DebugInfoOffset, bool>::default();
    let mut headers = dwarf.debug_aranges.headers();
    while let Some(header) = headers.next()? {
        let mut entries = header.entries();
        while let Some(entry) = entries.next()? {
            let range = entry.range();
            let next = sorted.get(sorted.partition_point(|&address| address < range.begin));
            *is_wanted.entry(header.debug_info_offset()).or_default() |=
                next.is_some_and(|&address| address < range.end);
        }
    }
    Ok(is_wanted)
}

/// Does nothing if the ranges are corrupt.
pub fn hide_unwanted(dwarf: &mut Dwarf<Reader<'_>>, sorted: &[u64]) -> gimli::Result<()> {
    let listed = listed_units(dwarf, sorted)?;
    // Units may share a table.
    let mut is_needed = FxHashMap::<usize, bool>::default();
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let is_wanted =
            header.debug_info_offset().and_then(|offset| listed.get(&offset)) != Some(&false);
        *is_needed.entry(header.debug_abbrev_offset().0).or_default() |= is_wanted;
    }
    let empty = Arc::<Abbreviations>::default();
    for (&table, _) in is_needed.iter().filter(|&(_, &is_needed)| !is_needed) {
        dwarf.abbreviations_cache.set::<Reader<'_>>(DebugAbbrevOffset(table), empty.clone());
    }
    Ok(())
}
