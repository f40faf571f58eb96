//! Functions, inlined calls and source lines from DWARF, also where it is split into `.dwo` or `.dwp` files.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::sync::Arc;

use addr2line::{Context, Frame, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, LittleEndian, SectionId};
use rustc_hash::FxHashMap;

use super::discarded::{self, KeptLines};
use super::files::{Elf, Files, path_of};
use super::qualified::{self, Reader, ScopeFinder, UnitId};
use super::units;

/// One function of an address. Any part may be missing.
#[derive(Default)]
pub struct DwarfFrame {
    /// A mangled name where there is one.
    pub function: Option<String>,
    pub file: String,
    pub line: u32,
}

pub struct DebugInfo<'a> {
    files: &'a Files,
    context: Context<Reader<'a>>,
    package: Option<DwarfPackage<Reader<'a>>>,
    /// That of the module.
    directory: &'a Path,
    dwarf: Arc<Dwarf<Reader<'a>>>,
    scopes: RefCell<ScopeFinder>,
    shadow_ends: RefCell<FxHashMap<UnitId, u64>>,
    kept_lines: RefCell<KeptLines>,
    /// A lookup failed, or found a function without a name. That may be in a unit that was not read.
    pub has_missed: Cell<bool>,
}

fn load<'a>(
    files: &'a Files,
    elf: &Elf<'a>,
    id: SectionId,
    name: Option<&str>,
) -> gimli::Result<Reader<'a>> {
    // These describe variables and macros. They are large, and would have to be decompressed.
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
    let is_needed =
        ![DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes].contains(&id);
    let bytes = name.filter(|_| is_needed).map_or(&[][..], |name| files.section(elf, name));
    Ok(Reader::new(bytes, LittleEndian))
}

impl<'a> DebugInfo<'a> {
    /// `elf` is the file at `path` that has the DWARF of the module at `module_path`. With `only`, it
    /// reads just the units of those addresses, which must be sorted.
    pub fn open(
        files: &'a Files,
        elf: &Elf<'a>,
        path: &Path,
        module_path: &'a Path,
        only: Option<&[u64]>,
    ) -> Option<Self> {
        let mut dwarf = Dwarf::load(|id| load(files, elf, id, Some(id.name()))).ok()?;
        if let Some(sorted) = only {
            let _ = units::hide_unwanted(&mut dwarf, sorted);
        }
        if let Some(shared) = files.supplementary_file(elf, path) {
            dwarf.load_sup(|id| load(files, &shared, id, Some(id.name()))).ok()?;
        }
        let package = [module_path, path].into_iter().find_map(|beside| {
            let mut name = beside.as_os_str().to_owned();
            name.push(".dwp");
            let package = files.open(name.as_ref())?;
            // A package's index has entries for every section, so none can be left out.
            let section = |id: SectionId| {
                let bytes = id.dwo_name().map_or(&[][..], |name| files.section(&package, name));
                gimli::Result::Ok(Reader::new(bytes, LittleEndian))
            };
            DwarfPackage::load(section, Reader::new(&[], LittleEndian)).ok()
        });
        let directory = module_path.parent().unwrap_or(module_path);
        let dwarf = Arc::new(dwarf);
        let context = Context::from_arc_dwarf(dwarf.clone()).ok()?;
        Some(Self {
            files,
            context,
            package,
            directory,
            dwarf,
            scopes: RefCell::default(),
            shadow_ends: RefCell::default(),
            kept_lines: RefCell::default(),
            has_missed: Cell::new(false),
        })
    }

    fn split_unit(&self, wanted: SplitDwarfLoad<Reader<'a>>) -> Option<Dwarf<Reader<'a>>> {
        if let Some(Ok(Some(unit))) =
            self.package.as_ref().map(|package| package.find_cu(wanted.dwo_id, &wanted.parent))
        {
            return Some(unit);
        }
        let name = path_of(wanted.path?.slice());
        let built_in = path_of(wanted.comp_dir.map_or(&[], |directory| directory.slice()));
        // The build may have moved as a whole.
        [built_in.join(name), self.directory.join(name.file_name()?)].iter().find_map(|path| {
            let elf = self.files.open(path)?;
            let mut dwarf = Dwarf::load(|id| load(self.files, &elf, id, id.dwo_name())).ok()?;
            let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            dwarf.make_dwo(&wanted.parent);
            (unit.dwo_id == Some(wanted.dwo_id)).then_some(dwarf)
        })
    }

    fn complete<L: LookupContinuation<Buf = Reader<'a>>>(
        &self,
        mut lookup: LookupResult<L>,
    ) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(load).map(Arc::new))
                }
            }
        }
    }

    fn function_name(&self, frame: &Frame<'_, Reader<'a>>, address: u64) -> Option<String> {
        let function = frame.function.as_ref()?;
        let name = function.name.to_string_lossy().into_owned();
        // GCC gives no mangled name to a C++ function that is not visible outside its file. A split
        // unit does not tell its language.
        if name.starts_with("_Z")
            || function.language.is_some_and(|language| !qualified::is_cxx(language))
        {
            return Some(name);
        }
        let unit = self.complete(self.context.find_dwarf_and_unit(address));
        let scopes = unit
            .zip(frame.dw_die_offset)
            .and_then(|(unit, entry)| self.scopes.borrow_mut().scopes(unit, entry));
        Some(scopes.unwrap_or_default() + &name)
    }

    /// `None` unless the lookup would land in a function that the linker discarded.
    fn frame_in_shadow(&self, address: u64) -> Option<DwarfFrame> {
        if address >= discarded::LONGEST_SHADOW {
            return None;
        }
        let unit = self.complete(self.context.find_dwarf_and_unit(address))?;
        let end = *self
            .shadow_ends
            .borrow_mut()
            .entry(UnitId::of(unit))
            .or_insert_with(|| discarded::shadow_end(unit));
        if address >= end {
            return None;
        }
        let mut kept_lines = self.kept_lines.borrow_mut();
        let row = kept_lines.find(&self.dwarf, address, end);
        Some(row.map_or_default(|row| DwarfFrame {
            function: None,
            file: row.file.clone(),
            line: row.line,
        }))
    }

    /// Innermost first. Where the functions cannot be read, the line may still be known.
    pub fn frames(&self, address: u64) -> Vec<DwarfFrame> {
        if let Some(frame) = self.frame_in_shadow(address) {
            return vec![frame];
        }
        let at = |location: Option<&addr2line::Location<'_>>| DwarfFrame {
            function: None,
            file: location.and_then(|location| location.file).unwrap_or_default().into(),
            line: location.and_then(|location| location.line).unwrap_or(0),
        };
        let mut frames = Vec::new();
        let mut add_all = || {
            let mut found = self.complete(self.context.find_frames(address))?;
            while let Some(frame) = found.next()? {
                let function = self.function_name(&frame, address);
                if function.is_none() && frame.dw_die_offset.is_some() {
                    self.has_missed.set(true);
                }
                frames.push(DwarfFrame { function, ..at(frame.location.as_ref()) });
            }
            gimli::Result::Ok(())
        };
        if add_all().is_err() {
            self.has_missed.set(true);
        }
        if frames.is_empty() {
            frames.push(at(self.context.find_location(address).ok().flatten().as_ref()));
        }
        frames
    }
}
