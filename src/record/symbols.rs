//! Places in files to functions and source lines.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use rustc_hash::FxHashMap;

use super::demangle::demangle;
use crate::analysis::data::{Line, MappedOffset, MappingKind, ProfileData};
use crate::analysis::reserved::KERNEL;
use crate::sys::os::clock;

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

/// A location without a symbol is its module and its offset.
fn unnamed(kind: &MappingKind, location: usize, offset: u64) -> Line {
    let name = match kind {
        _ if location == KERNEL as usize => "[kernel]".into(),
        MappingKind::File { path, .. } => {
            format!("{}+{offset:#x}", path.to_string_lossy().rsplit('/').next().unwrap_or_default())
        }
        MappingKind::Named(name) => format!("{}+{offset:#x}", name.to_string_lossy()),
        MappingKind::Anonymous { start, .. } => {
            format!("[anonymous code at {:#x}]", start + offset)
        }
        MappingKind::More => "[too many to list]".into(),
        _ => "[unknown]".into(),
    };
    line(&name, None)
}

/// Names the locations of one recorder's snapshots, and remembers them for the next.
pub struct Symbols {
    known: Vec<Arc<[Line]>>,
    /// When the recording began, by the calendar, as files are stamped.
    began_at_second: i64,
}

impl Symbols {
    pub fn new() -> Self {
        let began_at_second = (clock::now_ns(libc::CLOCK_REALTIME) / 1_000_000_000) as i64;
        Self { known: Vec::new(), began_at_second }
    }

    /// No file stays open. This needs a large stack.
    pub fn name_locations(&mut self, data: &mut ProfileData) {
        let mut new_by_mapping = FxHashMap::<u32, Vec<usize>>::default();
        for (number, location) in data.locations.iter().enumerate().skip(self.known.len()) {
            let MappedOffset { mapping, offset } = location.code;
            new_by_mapping.entry(mapping).or_default().push(number);
            self.known.push([unnamed(data.mapping_kind(mapping), number, offset)].into());
        }
        for (mapping, numbers) in new_by_mapping {
            let Some(path) = self.unchanged_file(data.mapping_kind(mapping)) else { continue };
            let offsets: Vec<u64> =
                numbers.iter().map(|&number| data.locations[number].code.offset).collect();
            let symbolizer = Symbolizer::new();
            let found =
                symbolizer.symbolize(&Source::Elf(Elf::new(path)), Input::FileOffset(&offsets));
            for (number, found) in numbers.into_iter().zip(found.unwrap_or_default()) {
                if let Some(symbol) = found.as_sym() {
                    self.known[number] = lines(symbol).into();
                }
            }
        }
        for (location, lines) in data.locations.iter_mut().zip(&self.known) {
            location.lines = lines.clone();
        }
    }

    /// A file that has been replaced would give wrong names.
    fn unchanged_file<'a>(&self, kind: &'a MappingKind) -> Option<&'a Path> {
        let MappingKind::File { path, inode } = kind else { return None };
        let path = Path::new(OsStr::from_bytes(path.to_bytes()));
        let now = path.metadata().ok()?;
        // On an overlay the kernel may report another inode than `stat` does, so that alone shows nothing.
        (now.ino() == *inode || now.ctime() < self.began_at_second).then_some(path)
    }
}
