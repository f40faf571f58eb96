//! Places in files to functions and source lines.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use rustc_hash::FxHashMap;

use super::demangle::demangle;
use super::space::Area;
use super::stacks::{self, Place};
use super::tally::Tally;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Line {
    pub function: String,
    /// Empty and 0 without debug information.
    pub file: String,
    pub number: u32,
}

fn line(function: &str, code: Option<&CodeInfo<'_>>) -> Line {
    let file = code.map(|code| code.to_path().to_string_lossy().into_owned()).unwrap_or_default();
    Line {
        function: demangle(function),
        file,
        number: code.and_then(|code| code.line).unwrap_or(0),
    }
}

/// Innermost first.
fn lines(symbol: &Sym<'_>) -> Vec<Line> {
    let inlined =
        symbol.inlined.iter().rev().map(|inner| line(&inner.name, inner.code_info.as_ref()));
    inlined.chain([line(&symbol.name, symbol.code_info.as_deref())]).collect()
}

/// The lines of each place, with the functions inlined there first.
#[derive(Default)]
pub struct Symbols(pub Vec<Vec<Line>>);

/// A place without a symbol is its module and its offset.
fn unnamed(area: &Area, number: usize, offset: u64) -> Vec<Line> {
    let name = match area {
        _ if number == stacks::KERNEL as usize => "[kernel]".into(),
        Area::File { path, .. } => {
            format!("{}+{offset:#x}", path.to_string_lossy().rsplit('/').next().unwrap_or_default())
        }
        Area::Named(name) => format!("{}+{offset:#x}", name.to_string_lossy()),
        Area::Anonymous { start, .. } => format!("[anonymous code at {:#x}]", start + offset),
        Area::More => "[too many to list]".into(),
        _ => "[unknown]".into(),
    };
    vec![line(&name, None)]
}

impl Symbols {
    /// Looks up the places that are new since the last call. No file stays open.
    pub fn update(&mut self, tally: &Tally) {
        let mut new_by_area = FxHashMap::<u32, Vec<usize>>::default();
        let places: &[Place] = &tally.stacks.places.values;
        for (number, &(area, offset)) in places.iter().enumerate().skip(self.0.len()) {
            new_by_area.entry(area).or_default().push(number);
            self.0.push(unnamed(tally.space.area(area), number, offset));
        }
        for (area, numbers) in new_by_area {
            let Area::File { path, inode } = tally.space.area(area) else { continue };
            let path = Path::new(OsStr::from_bytes(path.to_bytes()));
            // A file that has been replaced would give wrong names. On an overlay the kernel may report
            // another inode than `stat` does, so a difference alone does not show that.
            if !path
                .metadata()
                .is_ok_and(|now| now.ino() == *inode || now.ctime() < tally.began_at_second)
            {
                continue;
            }
            let symbolizer = Symbolizer::new();
            let offsets = numbers.iter().map(|&number| places[number].1).collect::<Vec<_>>();
            let found = symbolizer
                .symbolize(&Source::Elf(Elf::new(path)), Input::FileOffset(&offsets))
                .unwrap_or_default();
            for (number, symbol) in numbers
                .into_iter()
                .zip(&found)
                .filter_map(|(number, found)| Some((number, found.as_sym()?)))
            {
                self.0[number] = lines(symbol);
            }
        }
    }
}
