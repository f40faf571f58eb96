//! Places in code to functions and source lines.

mod demangle;
mod discarded;
mod dwarf;
mod files;
mod kernel;
mod module;
mod nearest;
mod perf_map;
mod plt;
mod qualified;
mod tables;
mod units;

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use self::files::{Elf, Files, path_of};
use self::kernel::KernelSymbols;
use crate::analysis::data::{Line, MappedOffset, MappingKind, ProfileData};
use crate::analysis::reserved::{BORROWED, CUT_OFF, KERNEL, KERNEL_CODE, LOST, TOO_MANY};
use crate::sys::os::process;
use crate::unwind::HeldFiles;

fn only_line(function: String) -> Arc<[Line]> {
    [Line { function, file: String::new(), number: 0 }].into()
}

/// What a module is called where its code has no names.
fn module_name(kind: &MappingKind) -> Option<String> {
    let (MappingKind::File { path, .. } | MappingKind::Named(path)) = kind else { return None };
    path.to_string_lossy().rsplit('/').next().map(String::from)
}

/// For a location whose module cannot be read.
fn unnamed(kind: &MappingKind, location: usize, offset: u64) -> String {
    match (location as u32, kind, module_name(kind)) {
        (KERNEL, ..) | (_, MappingKind::Kernel, _) => "[kernel]".into(),
        (CUT_OFF, ..) => "[cut off]".into(),
        (BORROWED, ..) => "[borrowed]".into(),
        (LOST, ..) => "[lost]".into(),
        (TOO_MANY, ..) | (_, MappingKind::More, _) => "[too many to list]".into(),
        (.., Some(module)) => format!("{module}+{offset:#x}"),
        (_, MappingKind::Anonymous { start, .. }, _) => {
            format!("[anonymous code at {:#x}]", start + offset)
        }
        _ => "[unknown]".into(),
    }
}

/// A location in anonymous memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Generated {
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
    files: Arc<HeldFiles>,
    kernel: KernelSymbols,
}

impl Symbols {
    pub fn new(files: Arc<HeldFiles>) -> Self {
        Self {
            known: Vec::new(),
            build_ids: FxHashMap::default(),
            generated: Vec::new(),
            kernel: KernelSymbols::default(),
            files,
        }
    }

    /// No file stays open. This needs a large stack.
    pub fn name_locations(&mut self, data: &mut ProfileData) {
        let mut new_by_mapping = FxHashMap::<u32, Vec<usize>>::default();
        for (number, location) in data.locations.iter().enumerate().skip(self.known.len()) {
            let MappedOffset { mapping, offset } = location.code;
            let kind = data.mapping_kind(mapping);
            self.known.push(only_line(unnamed(kind, number, offset)));
            match kind {
                MappingKind::Anonymous { start, .. } => {
                    self.generated.push(Generated { address: start + offset, location: number })
                }
                _ => new_by_mapping.entry(mapping).or_default().push(number),
            }
        }
        for (mapping, numbers) in new_by_mapping {
            if mapping == KERNEL_CODE {
                self.name_in_kernel(data, numbers);
            } else {
                self.name_in_module(data, mapping, &numbers);
            }
        }
        self.name_generated_code(data.processes[0].pid);
        for (location, lines) in data.locations.iter_mut().zip(&self.known) {
            location.lines = lines.clone();
        }
        for (&mapping, build_id) in &self.build_ids {
            data.mappings[mapping as usize].build_id = Some(build_id.clone());
        }
    }

    fn name_in_module(
        &mut self,
        data: &ProfileData,
        mapping: u32,
        numbers: &[usize],
    ) -> Option<()> {
        let kind = data.mapping_kind(mapping);
        let (held, path) = match kind {
            MappingKind::File { path, inode, version } => {
                let name = path.to_bytes();
                let name = name.strip_suffix(b" (deleted)").unwrap_or(name);
                (self.files.get(path, *inode, *version)?, path_of(name))
            }
            MappingKind::Named(name) if **name == *c"[vdso]" => (HeldFiles::vdso()?, Path::new("")),
            _ => return None,
        };
        let files = Files::default();
        let elf = Elf::parse(held.bytes()?).ok()?;
        let offsets: Vec<u64> =
            numbers.iter().map(|&number| data.locations[number].code.offset).collect();
        for (&number, lines) in
            numbers.iter().zip(module::lines(&files, &elf, path, &module_name(kind)?, &offsets))
        {
            self.known[number] = lines.into();
        }
        self.build_ids.extend(files::build_id(&elf).map(|id| (mapping, files::hex(id))));
        Some(())
    }

    fn name_in_kernel(&mut self, data: &ProfileData, mut numbers: Vec<usize>) {
        let address_of = |&number: &usize| data.locations[number].code.offset;
        numbers.sort_unstable_by_key(address_of);
        let addresses: Vec<u64> = numbers.iter().map(address_of).collect();
        for (number, name) in numbers.into_iter().zip(self.kernel.names(&addresses)) {
            if let Some(name) = name {
                self.known[number] = only_line(format!("{name} [kernel]"));
            }
        }
    }

    fn name_generated_code(&mut self, pid: i32) {
        if self.generated.is_empty() {
            return;
        }
        self.generated.sort_unstable();
        let addresses: Vec<u64> =
            self.generated.iter().map(|generated| generated.address).collect();
        let Some(names) = perf_map::names(pid, process::user(), &addresses) else { return };
        for (generated, name) in std::mem::take(&mut self.generated).into_iter().zip(names) {
            match name {
                Some(name) => self.known[generated.location] = only_line(demangle::demangle(&name)),
                None => self.generated.push(generated),
            }
        }
    }
}
