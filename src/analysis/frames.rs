//! Stacks as flame graphs show them: lists of names, without lines or addresses.

use super::data::{Location, ProfileData};
use super::interner::Interner;
use super::table::Key;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path {
    stack: u32,
    program: Option<u32>,
}

pub struct Frames<'a> {
    data: &'a ProfileData,
    /// The frames are places in this list.
    pub names: Vec<&'a str>,
    /// By location, innermost first.
    functions: Vec<Vec<u32>>,
    /// By process. Empty if there is only one program.
    programs: Vec<u32>,
}

impl<'a> Frames<'a> {
    pub fn of(data: &'a ProfileData) -> Self {
        let mut names = Interner::<&str>::default();
        let functions_at = |location: &'a Location| -> Vec<u32> {
            location.lines.iter().map(|line| names.number(&&*line.function)).collect()
        };
        let functions = data.locations.iter().map(functions_at).collect();
        let mut programs = Vec::new();
        if data.has_several_programs() {
            for process in &data.processes {
                let name =
                    if process.name.is_empty() { "[other processes]" } else { &process.name };
                programs.push(names.number(&name));
            }
        }
        Self { data, names: names.values, functions, programs }
    }

    /// Just what the frames of a row depend on.
    pub fn path(&self, key: Key) -> Path {
        Path { stack: key.stack, program: self.programs.get(key.process as usize).copied() }
    }

    /// Outermost first. Among several programs that is the program, which keeps one `main` from another.
    pub fn along(&self, path: Path) -> Vec<u32> {
        let locations = self.data.stacks[path.stack as usize].iter();
        let functions = locations.flat_map(|&location| &self.functions[location as usize]).rev();
        path.program.into_iter().chain(functions.copied()).collect()
    }
}

impl ProfileData {
    pub fn has_several_programs(&self) -> bool {
        let names = self.processes.iter().map(|process| &process.name);
        let mut names = names.filter(|name| !name.is_empty());
        let first = names.next();
        names.any(|name| Some(name) != first)
    }
}
