//! Keeps code from taking the name of a function that the linker discarded.
//!
//! With `--gc-sections`, GNU ld leaves such a function's DWARF in place, at address 0. The code of a
//! position-independent module starts a few pages above that, so a large discarded function seems to cover
//! it. For an address in that *shadow* the usual lookup cannot be trusted, and the line is found here.

use std::ops::Range;

use gimli::{Dwarf, UnitRef};

use super::qualified::Reader;

/// No function is taken to be larger than this, which spares most addresses the check.
pub const LONGEST_SHADOW: u64 = 1 << 20;

/// The addresses below this are in the shadow of the unit's discarded functions.
pub fn shadow_end(unit: UnitRef<'_, Reader<'_>>) -> u64 {
    let sequences = unit.line_program.clone().and_then(|program| program.sequences().ok());
    let sequences = sequences.map(|(_, sequences)| sequences).unwrap_or_default();
    sequences
        .iter()
        .filter(|sequence| sequence.start == 0)
        .map(|sequence| sequence.end)
        .max()
        .unwrap_or(0)
}

pub struct Row {
    addresses: Range<u64>,
    pub file: String,
    pub line: u32,
}

/// The lines of the code that was kept, up to some address.
#[derive(Default)]
pub struct KeptLines {
    rows: Vec<Row>,
    end: u64,
}

impl KeptLines {
    fn add_unit(&mut self, unit: UnitRef<'_, Reader<'_>>) -> Option<()> {
        let mut program = unit.line_program.clone()?.rows();
        let mut sequence_start = None;
        let mut open: Option<Row> = None;
        while let Some((header, row)) = program.next_row().ok()? {
            let address = row.address();
            let is_kept = *sequence_start.get_or_insert(address) != 0;
            self.rows.extend(
                open.take().map(|open| Row { addresses: open.addresses.start..address, ..open }),
            );
            if row.end_sequence() {
                sequence_start = None;
            } else if is_kept && address < self.end {
                let file =
                    row.file(header).and_then(|file| unit.attr_string(file.path_name()).ok());
                let file = file.map(|name| name.to_string_lossy().into_owned()).unwrap_or_default();
                let line = row.line().map_or(0, |line| line.get() as u32);
                open = Some(Row { addresses: address..address, file, line });
            }
        }
        Some(())
    }

    /// For an address below `shadow_end`.
    pub fn find(
        &mut self,
        dwarf: &Dwarf<Reader<'_>>,
        address: u64,
        shadow_end: u64,
    ) -> Option<&Row> {
        if shadow_end > self.end {
            *self = Self { rows: Vec::new(), end: shadow_end.max(self.end.saturating_mul(2)) };
            let mut headers = dwarf.units();
            while let Ok(Some(header)) = headers.next() {
                dwarf.unit(header).ok().and_then(|unit| self.add_unit(unit.unit_ref(dwarf)));
            }
            self.rows.retain(|row| !row.addresses.is_empty());
            self.rows.sort_by_key(|row| row.addresses.start);
        }
        let row = self.rows.get(self.rows.partition_point(|row| row.addresses.end <= address))?;
        row.addresses.contains(&address).then_some(row)
    }
}
