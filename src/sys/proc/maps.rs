//! A process's mappings, from `/proc`.

use std::ffi::{CStr, CString};
use std::ops::Range;

use super::procfs::{PROC, task_of};
use crate::sys::{SysResult, text};

/// A range of addresses, as a line of `maps` or an mmap record describes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MappedRange {
    pub addr: u64,
    pub len: u64,
    pub offset: u64,
    pub inode: u64,
    pub prot: u32,
    /// Only records say so, and not `/proc`.
    pub is_locked: bool,
    pub is_shared: bool,
}

impl MappedRange {
    pub fn addresses(&self) -> Range<u64> {
        self.addr..self.addr.saturating_add(self.len)
    }

    pub fn is_executable(&self) -> bool {
        self.prot & libc::PROT_EXEC as u32 != 0
    }

    /// `addresses` must lie inside it.
    pub fn part(self, addresses: Range<u64>) -> Self {
        let offset = self.offset + (addresses.start - self.addr);
        Self { addr: addresses.start, len: addresses.end - addresses.start, offset, ..self }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedRange {
    pub range: MappedRange,
    /// A path, a word in brackets, or empty.
    pub name: CString,
}

/// Whether a mapping's name is that of a file.
pub fn is_file(name: &CStr) -> bool {
    let name = name.to_bytes();
    let anonymous = [&b"//"[..], b"/dev/zero (deleted)", b"/anon_hugepage (deleted)"];
    name.starts_with(b"/") && !anonymous.iter().any(|prefix| name.starts_with(prefix))
}

/// In order of address.
pub fn of_process(pid: i32) -> SysResult<Vec<NamedRange>> {
    let mut text = PROC.maps(&task_of(pid))?;
    if text.is_empty() {
        // The main thread has exited, and took its view of them along.
        let mut views =
            PROC.threads(pid)?.threads.into_iter().flat_map(|tid| PROC.maps(&tid.to_string()));
        text = views.find(|view| !view.is_empty()).unwrap_or_default();
    }
    Ok(parse(&text).collect())
}

pub fn parse(text: &[u8]) -> impl Iterator<Item = NamedRange> {
    text.split(|&byte| byte == b'\n').filter_map(parse_line)
}

fn parse_line(line: &[u8]) -> Option<NamedRange> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let hex = |text: &str| u64::from_str_radix(text, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    let access = field()?;
    let offset = field()?;
    let _device = field()?;
    let inode = field()?;
    let bits = [('r', libc::PROT_READ), ('w', libc::PROT_WRITE), ('x', libc::PROT_EXEC)];
    let range = MappedRange {
        addr: hex(start)?,
        len: hex(end)?.checked_sub(hex(start)?)?,
        offset: hex(offset)?,
        inode: inode.parse().ok()?,
        prot: bits
            .iter()
            .filter(|(letter, _)| access.contains(*letter))
            .map(|(_, bit)| *bit as u32)
            .sum(),
        is_locked: false,
        is_shared: access.contains('s'),
    };
    // A newline is the one byte that the kernel escapes.
    let name =
        text::replace(fields.next().unwrap_or_default().trim_ascii_start(), &[("\\012", "\n")]);
    Some(NamedRange { range, name: CString::new(name).ok()? })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_line_round_trips(addr: u32, len: u32, offset: u64, inode: u64, name in "(/[ a-zé\n()-]{0,20})?") {
            let addr = u64::from(addr);
            let len = u64::from(len);
            let line = format!("{addr:x}-{:x} r-xp {offset:08x} fe:00 {inode}   {}\n", addr + len, name.replace('\n', "\\012"));
            let range = MappedRange { addr, len, offset, inode, prot: 5, ..MappedRange::default() };
            let expected = NamedRange { range, name: CString::new(name).unwrap() };
            prop_assert_eq!(parse(line.as_bytes()).collect::<Vec<_>>(), [expected]);
        }
    }
}
