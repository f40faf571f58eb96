//! The words for lines, threads and mappings that all reports share.

use super::data::{Line, MappingKind, Process, ProfileData, Thread};

/// In the largest unit of which it has at least ten.
fn size(bytes: u64) -> String {
    match bytes {
        _ if bytes >> 30 >= 10 => format!("{} GiB", bytes >> 30),
        _ if bytes >> 20 >= 10 => format!("{} MiB", bytes >> 20),
        _ => format!("{} KiB", bytes >> 10),
    }
}

/// "render (mixer.c:41)"
pub fn line_label(function: &str, file_name: &str, number: u32) -> String {
    if number > 0 { format!("{function} ({file_name}:{number})") } else { function.into() }
}

impl Line {
    pub fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }

    /// For stripped code, which goes by a name such as `app+0x1a40`.
    pub fn module_without_symbols(&self) -> Option<&str> {
        let (module, digits) = self.function.rsplit_once("+0x")?;
        digits.chars().all(|digit| digit.is_ascii_hexdigit()).then_some(module)
    }

    pub fn label(&self) -> String {
        line_label(&self.function, self.file_name(), self.number)
    }
}

impl Process {
    /// "cc1plus (1234)"
    pub fn label(&self) -> String {
        match (self.pid, self.name.as_str()) {
            (0, "") => "further processes".into(),
            (0, name) => format!("further {name} processes"),
            (pid, name) => format!("{name} ({pid})").trim_start().to_owned(),
        }
    }

    /// "cc1plus (1234): cc1plus -quiet a.cpp"
    pub fn label_with_command(&self) -> String {
        match self.command_line.as_str() {
            "" => self.label(),
            command_line => format!("{}: {command_line}", self.label()),
        }
    }
}

impl Thread {
    pub fn label(&self) -> String {
        match self.tid {
            0 => "further threads".into(),
            tid => format!("{} ({tid})", self.name).trim_start().to_owned(),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// All anonymous memory reads alike, and so do all threads' stacks.
    KindOnly,
    /// With the size, the address and the process that tell those apart.
    WithRange,
}

impl ProfileData {
    pub fn mapping_label(&self, mapping: u32, detail: Detail) -> String {
        let mapping = &self.mappings[mapping as usize];
        let range = |start: &u64, len: &u64| match detail {
            Detail::KindOnly => String::new(),
            Detail::WithRange => format!(" ({} at {start:#x})", size(*len)),
        };
        let mut label = match &mapping.kind {
            MappingKind::File { path, .. } | MappingKind::Named(path) => {
                path.to_string_lossy().into_owned()
            }
            MappingKind::Heap => "the heap".into(),
            MappingKind::MainStack => "the main thread's stack".into(),
            MappingKind::ThreadStack { start, len } => {
                format!("a thread's stack{}", range(start, len))
            }
            MappingKind::Anonymous { start, len } => {
                format!("anonymous memory{}", range(start, len))
            }
            MappingKind::MoreAnonymous => "anonymous memory".into(),
            MappingKind::Unknown => "memory that was remapped or unmapped".into(),
            MappingKind::Kernel => "the kernel".into(),
            MappingKind::More => "further mappings".into(),
        };
        if let Some(process) = mapping.process
            && detail == Detail::WithRange
            && self.has_several_processes()
        {
            label += &format!(", in {}", self.processes[process as usize].label());
        }
        if mapping.touches.is_uncertain { label + " (uncertain)" } else { label }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::made_up::{self, BUFFER};

    #[test]
    fn anonymous_memory_is_told_apart_only_on_request_and_says_when_it_is_uncertain() {
        let mut data = made_up::profile();
        assert_eq!(
            data.mapping_label(BUFFER, Detail::WithRange),
            "anonymous memory (16 MiB at 0x7000)"
        );
        data.mappings[BUFFER as usize].touches.is_uncertain = true;
        assert_eq!(data.mapping_label(BUFFER, Detail::KindOnly), "anonymous memory (uncertain)");
    }
}
