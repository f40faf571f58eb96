//! Which line of a stack a sample is charged to.

use std::cell::Cell;

use super::data::{Line, Location, MappingKind, ProfileData};
use super::labels::line_label;
use super::reserved::{BORROWED, CUT_OFF, KERNEL, KERNEL_CODE, LOST};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Blame<'a> {
    /// The innermost line in user mode.
    pub line: &'a Line,
    /// If that is in one of the system's libraries or headers, the first line that is the program's own.
    /// If that has no name, a function of a library between the two that has.
    pub caller: Option<&'a Line>,
    pub in_kernel: bool,
}

/// How the files of the C and C++ runtimes and of allocators start. Their functions say nothing of what a program does.
const RUNTIMES: [&str; 9] = [
    "libc.so",
    "libc-",
    "ld-",
    "libgcc_s",
    "libstdc++",
    "libc++",
    "libjemalloc",
    "libtcmalloc",
    "libmimalloc",
];

impl MappingKind {
    fn file_name_starts_with(&self, starts: &[&str]) -> bool {
        let Self::File { path, .. } = self else { return false };
        let name = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        starts.iter().any(|start| name.starts_with(start.as_bytes()))
    }

    /// The C library, whose functions are seldom to blame.
    fn is_libc(&self) -> bool {
        self.file_name_starts_with(&["libc.so", "libc-"])
    }

    /// One that the distribution installed, or the vDSO. The program itself is the user's wherever it lies.
    fn is_system_library(&self) -> bool {
        let Self::File { path, .. } = self else { return matches!(self, Self::Named(_)) };
        let path = path.to_bytes();
        let is_installed = path.starts_with(b"/usr/lib") || path.starts_with(b"/lib");
        let is_shared = || path.ends_with(b".so") || path.windows(4).any(|part| part == b".so.");
        self.is_libc() || (is_installed && is_shared())
    }
}

/// Also Rust's standard library, which is inlined in the same way.
fn is_in_system_header(line: &Line) -> bool {
    line.file.contains("/include/c++/")
        || ["/usr/include/", "/rustc/"].iter().any(|place| line.file.starts_with(place))
}

impl ProfileData {
    pub fn is_in_kernel(&self, location: u32) -> bool {
        location == KERNEL || self.locations[location as usize].code.mapping == KERNEL_CODE
    }

    /// Whether a line at that location is the system's, and not the program's own.
    pub fn is_library(&self, location: &Location, line: &Line) -> bool {
        self.mapping_kind(location.code.mapping).is_system_library() || is_in_system_header(line)
    }

    /// The lines outside the one that is blamed, innermost first.
    pub fn callers<'a>(
        &'a self,
        stack: u32,
        blame: &Blame<'a>,
    ) -> impl Iterator<Item = &'a Line> + use<'a> {
        let blamed = blame.own_line();
        self.lines(stack).skip_while(move |&line| !std::ptr::eq(line, blamed)).skip(1)
    }

    pub fn blame(&self, stack: u32) -> Blame<'_> {
        let all = &self.stacks[stack as usize];
        let user = match &all[..] {
            [first, user @ ..] if !user.is_empty() && self.is_in_kernel(*first) => user,
            _ => all,
        };
        let line = &self.locations[user[0] as usize].lines[0];
        let locations = user
            .iter()
            .filter(|&&location| ![CUT_OFF, BORROWED, LOST].contains(&location))
            .map(|&location| &self.locations[location as usize]);
        // A caller is mostly in the same module as its callee.
        let latest = Cell::new(None);
        let is_own = |location: &&Location| {
            let module = location.code.mapping;
            let known =
                latest.get().filter(|&(known, _)| known == module).map(|(_, is_own)| is_own);
            let is_own = known.unwrap_or_else(|| !self.mapping_kind(module).is_system_library());
            latest.set(Some((module, is_own)));
            is_own
        };
        let own_lines = locations
            .clone()
            .filter(is_own)
            .flat_map(|location| location.lines.iter().map(|line| (location.code.mapping, line)))
            .filter(|(_, line)| !is_in_system_header(line));
        // In a module that has source lines, code without any is from a static library.
        let caller = own_lines.clone().next().map(|(module, first)| {
            let in_module = own_lines.take_while(|&(mapping, _)| mapping == module);
            in_module.map(|(_, line)| line).find(|line| !line.file.is_empty()).unwrap_or(first)
        });
        let named = |caller: &Line| {
            caller.module_without_symbols()?;
            self.first_named_library_line(locations.skip(1))
        };
        let caller = caller.filter(|&caller| !std::ptr::eq(caller, line));
        Blame { line, caller: caller.and_then(named).or(caller), in_kernel: user.len() < all.len() }
    }

    /// A stripped program may do all its work through one call of a library, which an address would not explain.
    fn first_named_library_line<'a>(
        &self,
        callers: impl Iterator<Item = &'a Location>,
    ) -> Option<&'a Line> {
        let module = |location: &Location| self.mapping_kind(location.code.mapping);
        callers
            .take_while(|location| module(location).is_system_library())
            .filter(|location| !module(location).file_name_starts_with(&RUNTIMES))
            .flat_map(|location| location.lines.iter())
            .find(|line| line.module_without_symbols().is_none() && !is_in_system_header(line))
    }
}

/// Just what the label of a blame shows, so that equal labels can be added up before they are written.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SourceLine<'a> {
    in_kernel: bool,
    /// The function of the system's that it called.
    callee: Option<&'a str>,
    function: &'a str,
    file_name: &'a str,
    number: u32,
}

impl<'a> Blame<'a> {
    /// The caller's, if it has one.
    pub fn own_line(&self) -> &'a Line {
        self.caller.unwrap_or(self.line)
    }

    pub fn source_line(&self) -> SourceLine<'a> {
        let callee = self.caller.map(|_| &*self.line.function);
        let line = self.own_line();
        SourceLine {
            in_kernel: self.in_kernel,
            callee,
            function: &line.function,
            file_name: line.file_name(),
            number: line.number,
        }
    }

    pub fn label(&self) -> String {
        self.source_line().label()
    }
}

impl SourceLine<'_> {
    pub fn label(self) -> String {
        self.label_with(str::to_owned)
    }

    pub fn without_callee(self) -> Self {
        Self { callee: None, ..self }
    }

    /// `spell` gives each function's name as it is to be shown.
    pub fn label_with(self, spell: fn(&str) -> String) -> String {
        let line = line_label(&spell(self.function), self.file_name, self.number);
        let place = match self.callee {
            Some(callee) => format!("{}, called from {line}", spell(callee)),
            None => line,
        };
        if self.in_kernel { format!("the kernel, for {place}") } else { place }
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::made_up::{self, IN_KERNEL, IN_LIBC, IN_OWN_CODE};

    #[test]
    fn only_the_systems_libraries_are_passed_over() {
        let label_in = |library: &std::ffi::CStr| {
            let mut data = made_up::profile();
            data.mappings[made_up::LIBC as usize].kind =
                super::MappingKind::File { path: library.into(), inode: 1, version: 0 };
            data.blame(IN_LIBC).label()
        };
        assert_eq!(
            label_in(c"/usr/lib64/libstdc++.so.6.0.30"),
            "memset, called from mix (mixer.c:41)"
        );
        assert_eq!(label_in(c"/opt/player/libengine.so"), "memset");
        assert_eq!(label_in(c"/usr/lib/gcc/12/cc1plus"), "memset");
    }

    #[test]
    fn a_stripped_program_gives_way_to_a_named_function_of_a_library() {
        let label_of = |library: &std::ffi::CStr, own_function: &str| {
            let mut data = made_up::profile();
            data.mappings[made_up::SAMPLES_FILE as usize].kind =
                super::MappingKind::File { path: library.into(), inode: 1, version: 0 };
            let [_, mix, play, main] = data.stacks[IN_LIBC as usize][..] else { panic!() };
            for (location, function) in [(mix, "libdb.so+0x40"), (play, "db_grow")] {
                data.locations[location as usize].code.mapping = made_up::SAMPLES_FILE;
                data.locations[location as usize].lines = super::Line::only(function);
            }
            data.locations[main as usize].lines = super::Line::only(own_function);
            data.blame(IN_LIBC).label()
        };
        assert_eq!(label_of(c"/usr/lib/libdb.so", "app+0x1a40"), "memset, called from db_grow");
        assert_eq!(label_of(c"/usr/lib/libdb.so", "query"), "memset, called from query");
        assert_eq!(
            label_of(c"/usr/lib/libstdc++.so.6", "app+0x1a40"),
            "memset, called from app+0x1a40"
        );
    }

    #[test]
    fn a_fault_in_libc_or_in_the_kernel_names_its_caller() {
        let data = made_up::profile();
        assert_eq!(data.blame(IN_OWN_CODE).label(), "mix (mixer.c:41)");
        assert_eq!(data.blame(IN_LIBC).label(), "memset, called from mix (mixer.c:41)");
        assert_eq!(data.blame(IN_KERNEL).label(), "the kernel, for load (main.c:7)");
    }
}
