//! Places in code to functions and source lines.

mod demangle;
mod discarded;
mod dwarf;
mod files;
mod kernel;
mod module;
mod nearest;
pub mod perf_map;
mod plt;
mod qualified;
mod tables;
mod units;

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::files::{Elf, Files, path_of};
use self::kernel::KernelSymbols;
use crate::analysis::data::{Line, MappedOffset, Mapping, MappingKind, ProfileData};
use crate::analysis::reserved::{KERNEL, KERNEL_CODE, LOCATION_NAMES, TOO_MANY};
use crate::sys::os::process;
use crate::unwind::HeldFiles;

/// What a module is called where its code has no names.
fn module_name(kind: &MappingKind) -> Option<String> {
    let (MappingKind::File { path, .. } | MappingKind::Named(path)) = kind else { return None };
    path.to_string_lossy().rsplit('/').next().map(String::from)
}

/// For a location whose module cannot be read.
fn unnamed(kind: &MappingKind, code: MappedOffset) -> String {
    let offset = code.offset;
    match (code.reserved_location(), kind, module_name(kind)) {
        (Some(reserved), ..) => LOCATION_NAMES[reserved as usize].into(),
        (_, MappingKind::Kernel, _) => LOCATION_NAMES[KERNEL as usize].into(),
        (_, MappingKind::More, _) => LOCATION_NAMES[TOO_MANY as usize].into(),
        (.., Some(module)) => format!("{module}+{offset:#x}"),
        (_, MappingKind::Anonymous { start, .. }, _) => {
            format!("[anonymous code at {:#x}]", start + offset)
        }
        _ => "[unknown]".into(),
    }
}

/// What is to be named. The lists only grow from one call to the next.
#[derive(Clone, Copy)]
pub struct Places<'a> {
    /// By process.
    pub pids: &'a [i32],
    pub mappings: &'a [Mapping],
    pub locations: &'a [MappedOffset],
}

/// A location in anonymous memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Generated {
    pid: i32,
    address: u64,
    location: usize,
}

/// Names the locations of one recorder's snapshots, and remembers them for the next.
pub struct Symbols {
    known: Vec<Arc<[Line]>>,
    /// By mapping, in hexadecimal.
    build_ids: FxHashMap<u32, String>,
    /// Those without a name so far. A JIT compiler may write its map late.
    generated: Vec<Generated>,
    held: Arc<HeldFiles>,
    files: Files,
    /// For many small lookups, which would each decompress the same debug information.
    pub keeps_sections: bool,
    kernel: KernelSymbols,
}

impl Symbols {
    pub fn new(held: Arc<HeldFiles>) -> Self {
        Self {
            known: Vec::new(),
            build_ids: FxHashMap::default(),
            generated: Vec::new(),
            kernel: KernelSymbols::default(),
            held,
            files: Files::default(),
            keeps_sections: false,
        }
    }

    /// This needs a large stack.
    pub fn name_locations(&mut self, data: &mut ProfileData) {
        let pids: Vec<i32> = data.processes.iter().map(|process| process.pid).collect();
        let locations: Vec<MappedOffset> =
            data.locations.iter().map(|location| location.code).collect();
        self.name(Places { pids: &pids, mappings: &data.mappings, locations: &locations });
        for (location, lines) in data.locations.iter_mut().zip(&self.known) {
            location.lines = lines.clone();
        }
        for (&mapping, build_id) in &self.build_ids {
            data.mappings[mapping as usize].build_id = Some(build_id.clone());
        }
    }

    /// By location, as far as they have been named.
    pub fn lines(&self) -> &[Arc<[Line]>] {
        &self.known
    }

    /// Names the locations that are new. This needs a large stack.
    pub fn name(&mut self, places: Places<'_>) {
        let mut new_by_mapping = FxHashMap::<u32, Vec<usize>>::default();
        for (number, &code) in places.locations.iter().enumerate().skip(self.known.len()) {
            let MappedOffset { mapping, offset } = code;
            let Mapping { kind, process, .. } = &places.mappings[mapping as usize];
            self.known.push(Line::only(&unnamed(kind, code)));
            match (kind, process) {
                (MappingKind::Anonymous { start, .. }, &Some(process)) => {
                    let pid = places.pids[process as usize];
                    self.generated.push(Generated {
                        pid,
                        address: start + offset,
                        location: number,
                    })
                }
                _ => new_by_mapping.entry(mapping).or_default().push(number),
            }
        }
        for (mapping, numbers) in new_by_mapping {
            if mapping == KERNEL_CODE {
                self.name_in_kernel(places, numbers);
            } else {
                self.name_in_module(places, mapping, &numbers);
                self.files.unmap();
            }
            if !self.keeps_sections {
                self.files = Files::default();
            }
        }
        self.generated.sort_unstable();
        for of_process in
            std::mem::take(&mut self.generated).chunk_by(|one, next| one.pid == next.pid)
        {
            self.name_generated_code(of_process);
        }
    }

    fn name_in_module(
        &mut self,
        places: Places<'_>,
        mapping: u32,
        numbers: &[usize],
    ) -> Option<()> {
        let kind = &places.mappings[mapping as usize].kind;
        let (held, path) = match kind {
            MappingKind::File { path, inode, version } => {
                let name = path.to_bytes();
                let name = name.strip_suffix(b" (deleted)").unwrap_or(name);
                (self.held.get(path, *inode, *version)?, path_of(name))
            }
            MappingKind::Named(name) if **name == *c"[vdso]" => (HeldFiles::vdso()?, Path::new("")),
            _ => return None,
        };
        let elf = Elf::parse(held.bytes()?).ok()?;
        let offsets: Vec<u64> =
            numbers.iter().map(|&number| places.locations[number].offset).collect();
        for (&number, lines) in numbers.iter().zip(module::lines(
            &self.files,
            &elf,
            path,
            &module_name(kind)?,
            &offsets,
        )) {
            self.known[number] = lines.into();
        }
        self.build_ids.extend(files::build_id(&elf).map(|id| (mapping, files::hex(id))));
        Some(())
    }

    fn name_in_kernel(&mut self, places: Places<'_>, mut numbers: Vec<usize>) {
        let address_of = |&number: &usize| places.locations[number].offset;
        numbers.sort_unstable_by_key(address_of);
        let addresses: Vec<u64> = numbers.iter().map(address_of).collect();
        for (number, name) in numbers.into_iter().zip(self.kernel.names(&addresses)) {
            if let Some(name) = name {
                self.known[number] = Line::only(&format!("{name} [kernel]"));
            }
        }
    }

    /// They are of one process, and in order.
    fn name_generated_code(&mut self, locations: &[Generated]) {
        let addresses: Vec<u64> = locations.iter().map(|generated| generated.address).collect();
        let Some(names) = perf_map::names(locations[0].pid, process::user(), &addresses) else {
            return self.generated.extend(locations);
        };
        for (&generated, name) in locations.iter().zip(names) {
            match name {
                Some(name) => {
                    self.known[generated.location] = Line::only(&demangle::demangle(&name))
                }
                None => self.generated.push(generated),
            }
        }
    }
}
