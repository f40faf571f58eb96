//! Functions from symbol tables and from unwind tables, for code that has no debug information.

use std::cmp::Reverse;

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};
use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::files::Elf;
use super::nearest::Nearest;

/// The fields are in the order in which aliases are preferred.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Symbol<'a> {
    start: u64,
    has_size: bool,
    is_global: bool,
    /// `malloc`, not `__libc_malloc`.
    underscores: Reverse<usize>,
    name: Reverse<&'a [u8]>,
    /// For one without a size, the end of its section.
    end: u64,
}

/// The symbol of each address, which must be sorted, from the tables of all of these files.
pub fn symbols<'a>(files: &[&Elf<'a>], addresses: &[u64]) -> Vec<Option<&'a [u8]>> {
    let mut nearest = Nearest::new(addresses);
    for elf in files {
        for symbol in elf
            .symbols()
            .chain(elf.dynamic_symbols())
            .filter(|symbol| symbol.kind() == SymbolKind::Text)
        {
            let Some(section) = symbol.section_index() else { continue };
            let name = symbol.name_bytes().unwrap_or_default();
            let start = symbol.address();
            let end = match symbol.size() {
                0 => elf
                    .section_by_index(section)
                    .map_or(start, |section| section.address().saturating_add(section.size())),
                size => start.saturating_add(size),
            };
            let underscores = Reverse(name.iter().take_while(|&&byte| byte == b'_').count());
            let has_size = symbol.size() != 0;
            if !name.is_empty() {
                nearest.offer(
                    start,
                    Symbol {
                        start,
                        has_size,
                        is_global: symbol.is_global(),
                        underscores,
                        name: Reverse(name),
                        end,
                    },
                );
            }
        }
    }
    let name_at = |(symbol, &address): (Option<Symbol<'a>>, &u64)| {
        symbol.filter(|symbol| address < symbol.end).map(|symbol| symbol.name.0)
    };
    nearest.finish().into_iter().zip(addresses).map(name_at).collect()
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Function {
    start: u64,
    end: u64,
}

/// Where the function of each address starts, by `.eh_frame`. Stripping leaves that in place.
pub fn function_starts(elf: &Elf<'_>, addresses: &[u64]) -> Vec<Option<u64>> {
    let mut nearest = Nearest::new(addresses);
    if let Some(section) = elf.section_by_name(".eh_frame") {
        let table = EhFrame::new(section.data().unwrap_or_default(), LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(section.address());
        let mut entries = table.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(function) = partial.parse(EhFrame::cie_from_offset)
            {
                let start = function.initial_address();
                nearest.offer(start, Function { start, end: function.end_address() });
            }
        }
    }
    let start_of = |(function, &address): (Option<Function>, &u64)| {
        function.filter(|function| address < function.end).map(|function| function.start)
    };
    nearest.finish().into_iter().zip(addresses).map(start_of).collect()
}
