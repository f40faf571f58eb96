//! Functions from symbol tables and from unwind tables, for code that has no debug information.

use std::cmp::Reverse;

use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindSection};
use object::{Object, ObjectSection, ObjectSymbol, Section, SectionFlags, SymbolKind};

use super::files::Elf;
use super::nearest::Nearest;

/// The fields are in the order in which aliases are preferred.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate<'a> {
    start: u64,
    is_global: bool,
    /// `malloc`, not `__libc_malloc`.
    underscores: Reverse<usize>,
    name: Reverse<&'a [u8]>,
    /// For one without a size, the end of its section.
    end: u64,
}

#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub start: u64,
    /// Otherwise it is only the last label before the address, as in assembly code.
    pub has_size: bool,
}

/// By its flags, as a debug file keeps only the header of such a section.
fn is_code(section: &Section<'_, '_>) -> bool {
    matches!(section.flags(), SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(object::elf::SHF_EXECINSTR))
}

/// The symbol of each address, which must be sorted, from the tables of all of these files.
pub fn symbols<'a>(files: &[&Elf<'a>], addresses: &[u64]) -> Vec<Option<Symbol<'a>>> {
    let mut sized = Nearest::new(addresses);
    let mut labels = Nearest::new(addresses);
    for elf in files {
        for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
            let section = symbol.section_index().and_then(|index| elf.section_by_index(index).ok());
            let Some(section) = section.filter(is_code) else {
                continue;
            };
            let name = symbol.name_bytes().unwrap_or_default();
            // On Arm, "$x" and "$d" only say where code and data begin.
            if !matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Unknown)
                || matches!(name, [] | [b'$', ..])
            {
                continue;
            }
            let start = symbol.address();
            let candidate = |end: u64| Candidate {
                start,
                is_global: symbol.is_global(),
                underscores: Reverse(name.iter().take_while(|&&byte| byte == b'_').count()),
                name: Reverse(name),
                end,
            };
            match symbol.size() {
                0 => {
                    labels.offer(start, candidate(section.address().saturating_add(section.size())))
                }
                size => sized.offer(start, candidate(start.saturating_add(size))),
            }
        }
    }
    let mut found = Vec::with_capacity(addresses.len());
    for ((sized, label), &address) in sized.finish().into_iter().zip(labels.finish()).zip(addresses)
    {
        let label = label.filter(|label| {
            address < label.end && sized.as_ref().is_none_or(|sized| sized.end <= label.start)
        });
        let sized = sized.filter(|sized| address < sized.end);
        let has_size = sized.is_some();
        found.push(sized.or(label).map(|best| Symbol {
            name: best.name.0,
            start: best.start,
            has_size,
        }));
    }
    found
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
        let mut table = EhFrame::new(section.data().unwrap_or_default(), LittleEndian);
        table.set_address_size(if elf.is_64() { 8 } else { 4 });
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
