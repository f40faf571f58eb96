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
    pub caller: Option<&'a Line>,
    pub in_kernel: bool,
}

impl MappingKind {
    /// The C library, whose functions are seldom to blame.
    fn is_libc(&self) -> bool {
        let Self::File { path, .. } = self else { return false };
        let name = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        name.starts_with(b"libc.so") || name.starts_with(b"libc-")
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
            .filter(is_own)
            .flat_map(|location| location.lines.iter().map(|line| (location.code.mapping, line)))
            .filter(|(_, line)| !is_in_system_header(line));
        // In a module that has source lines, code without any is from a static library.
        let caller = own_lines.clone().next().map(|(module, first)| {
            let in_module = own_lines.take_while(|&(mapping, _)| mapping == module);
            in_module.map(|(_, line)| line).find(|line| !line.file.is_empty()).unwrap_or(first)
        });
        Blame {
            line,
            caller: caller.filter(|&caller| !std::ptr::eq(caller, line)),
            in_kernel: user.len() < all.len(),
        }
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
    /// The program's own, if it has one.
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
    fn a_fault_in_libc_or_in_the_kernel_names_its_caller() {
        let data = made_up::profile();
        assert_eq!(data.blame(IN_OWN_CODE).label(), "mix (mixer.c:41)");
        assert_eq!(data.blame(IN_LIBC).label(), "memset, called from mix (mixer.c:41)");
        assert_eq!(data.blame(IN_KERNEL).label(), "the kernel, for load (main.c:7)");
    }
}
