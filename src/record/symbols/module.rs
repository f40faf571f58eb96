//! Names addresses in one ELF module, from every source that it has.
//!
//! Each source stands by itself, so a piece that is missing or corrupt costs only what it alone knew. In
//! order: DWARF, symbol tables, PLT stubs, and then the start of the function from the unwind tables.

use std::path::Path;
use std::sync::Arc;

use object::{Object, ObjectSegment};
use once_cell::unsync::Lazy;
use rustc_hash::{FxHashMap, FxHashSet};

use super::demangle::demangle;
use super::dwarf::{DebugInfo, DwarfFrame};
use super::files::{Elf, Files};
use super::{plt, tables};
use crate::analysis::data::Line;

/// The address that the file gives to one of its bytes.
fn address_of(elf: &Elf<'_>, offset: u64) -> Option<u64> {
    elf.segments().find_map(|segment| {
        let (start, bytes) = segment.file_range();
        let within = offset.checked_sub(start).filter(|&within| within < bytes)?;
        segment.address().checked_add(within)
    })
}

/// Without a version ("@GLIBC_2.2.5"), and a mangled one without what the optimiser adds to its copies of a
/// function (".isra.0", ".cold").
fn symbol_name(symbol: &[u8]) -> String {
    let symbol = String::from_utf8_lossy(symbol);
    // Rust's older mangling has dots of its own, and its demangler drops the suffix.
    let is_cxx = symbol.starts_with("_Z") && rustc_demangle::try_demangle(&symbol).is_err();
    let ends: &[char] = if is_cxx { &['@', '.'] } else { &['@'] };
    symbol.split(ends).next().unwrap_or_default().to_owned()
}

/// A frame whose function is still mangled, or not known.
#[derive(Default)]
struct Frame {
    function: Option<Arc<str>>,
    file: Arc<str>,
    line: u32,
}

/// Keeps one copy of each name, as a function has many addresses and may be inlined in many places.
#[derive(Default)]
struct Names {
    known: FxHashSet<Arc<str>>,
    demangled: FxHashMap<Arc<str>, Arc<str>>,
}

impl Names {
    fn share(&mut self, name: &str) -> Arc<str> {
        self.known.get(name).cloned().unwrap_or_else(|| {
            let shared: Arc<str> = name.into();
            self.known.insert(shared.clone());
            shared
        })
    }

    fn frame(&mut self, frame: DwarfFrame) -> Frame {
        let function = frame.function.map(|function| self.share(&function));
        Frame { function, file: self.share(&frame.file), line: frame.line }
    }

    fn demangle(&mut self, symbol: Arc<str>) -> Arc<str> {
        self.demangled.entry(symbol).or_insert_with_key(|symbol| demangle(symbol).into()).clone()
    }
}

/// Gives the outermost frame its symbol's name, if it has none or that says more.
fn merge(mut frames: Vec<Frame>, symbol: Option<String>) -> Vec<Frame> {
    if frames.is_empty() {
        frames.push(Frame::default());
    }
    if let Some(outermost) = frames.last_mut()
        && let Some(symbol) = symbol
        && outermost
            .function
            .as_ref()
            .is_none_or(|name| !name.starts_with("_Z") && symbol.starts_with("_Z"))
    {
        outermost.function = Some(symbol.into());
    }
    frames
}

/// The lines of each offset in the file, innermost first. `name` is what stripped code is called.
pub fn lines<'a>(
    files: &'a Files,
    elf: &Elf<'a>,
    path: &'a Path,
    name: &str,
    offsets: &[u64],
) -> Vec<Vec<Line>> {
    let addresses: Vec<u64> =
        offsets.iter().map(|&offset| address_of(elf, offset).unwrap_or(offset)).collect();
    let mut sorted = addresses.clone();
    sorted.sort_unstable();

    let has_dwarf = elf.section_by_name(".debug_info").is_some();
    let separate = (!has_dwarf).then(|| files.separate_debug_file(elf, path)).flatten();
    let (debug_elf, debug_path) =
        separate.as_ref().map_or((elf, path), |debug| (&debug.elf, &debug.path));
    let mut names = Names::default();
    let mut dwarf_frames = |only: Option<&[u64]>| {
        let info = DebugInfo::open(files, debug_elf, debug_path, path, only)?;
        let frames_at = |&address: &u64| -> Vec<Frame> {
            info.frames(address).into_iter().map(|frame| names.frame(frame)).collect()
        };
        let frames: Vec<Vec<Frame>> = addresses.iter().map(frames_at).collect();
        (only.is_none() || !info.has_missed.get()).then_some(frames)
    };
    // After link-time optimisation, a unit may refer to any other.
    let mut all_frames =
        dwarf_frames(Some(&sorted)).or_else(|| dwarf_frames(None)).unwrap_or_default();
    all_frames.resize_with(addresses.len(), Vec::new);
    let mini = files.mini_debug_info(elf);
    let with_symbols: Vec<&Elf<'a>> =
        [Some(elf), separate.as_ref().map(|debug| &debug.elf), mini.as_ref()]
            .into_iter()
            .flatten()
            .collect();
    let symbols = tables::symbols(&with_symbols, &sorted);
    let function_starts = Lazy::new(|| tables::function_starts(elf, &sorted));

    let lines_at = |(address, frames): (u64, Vec<Frame>)| {
        let place = sorted.partition_point(|&other| other < address);
        let unnamed = || match plt::target(elf, address) {
            Some(target) => format!("{}@plt", demangle(&symbol_name(target))),
            None => format!("{name}+{:#x}", function_starts[place].unwrap_or(address)),
        };
        // A label does not reach into a stripped function that follows it.
        let symbol = symbols[place].filter(|symbol| {
            symbol.has_size || function_starts[place].is_none_or(|start| start <= symbol.start)
        });
        let line = |frame: Frame| Line {
            function: frame
                .function
                .map_or_else(|| unnamed().into(), |function| names.demangle(function)),
            file: frame.file,
            number: frame.line,
        };
        merge(frames, symbol.map(|symbol| symbol_name(symbol.name))).into_iter().map(line).collect()
    };
    addresses.into_iter().zip(all_frames).map(lines_at).collect()
}
