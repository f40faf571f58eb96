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

/// In order of address, and without overlaps.
pub fn of_process(pid: i32) -> SysResult<Vec<NamedRange>> {
    let mut text = PROC.maps(&task_of(pid))?;
    if text.is_empty() {
        // The main thread has exited, and took its view of them along.
        let mut views =
            PROC.threads(pid)?.threads.into_iter().flat_map(|tid| PROC.maps(&tid.to_string()));
        text = views.find(|view| !view.is_empty()).unwrap_or_default();
    }
    Ok(without_overlaps(parse(&text)))
}

/// A mapping that merges with its neighbours between two reads is listed again, with them. The later line holds.
fn without_overlaps(lines: impl Iterator<Item = NamedRange>) -> Vec<NamedRange> {
    let mut listing: Vec<NamedRange> = Vec::new();
    for line in lines {
        let start = line.range.addr;
        while listing.pop_if(|earlier| earlier.range.addr >= start).is_some() {}
        if let Some(NamedRange { range, .. }) = listing.last_mut() {
            range.len = range.len.min(start - range.addr);
        }
        listing.push(line);
    }
    listing
}

pub fn parse(text: &[u8]) -> impl Iterator<Item = NamedRange> {
    text.split(|&byte| byte == b'\n').filter_map(parse_line)
}

/// Takes a number and the separator after it. Going through `str` would double the time of a long listing.
#[inline(always)]
fn take_number(line: &mut &[u8], radix: u32, separator: u8) -> Option<u64> {
    let mut number: u64 = 0;
    loop {
        let byte = line.split_off_first().copied().unwrap_or(separator);
        let Some(digit) = char::from(byte).to_digit(radix) else {
            return (byte == separator).then_some(number);
        };
        number = number.wrapping_mul(radix.into()).wrapping_add(digit.into());
    }
}

fn parse_line(mut line: &[u8]) -> Option<NamedRange> {
    let addr = take_number(&mut line, 16, b'-')?;
    let end = take_number(&mut line, 16, b' ')?;
    let &[read, write, execute, sharing, b' '] = line.split_off(..5)? else { return None };
    let offset = take_number(&mut line, 16, b' ')?;
    let _device_major = take_number(&mut line, 16, b':')?;
    let _device_minor = take_number(&mut line, 16, b' ')?;
    let inode = take_number(&mut line, 10, b' ')?;
    let bit = |letter: u8, bit: i32| if letter == b'-' { 0 } else { bit as u32 };
    let range = MappedRange {
        addr,
        len: end.checked_sub(addr)?,
        offset,
        inode,
        prot: bit(read, libc::PROT_READ)
            | bit(write, libc::PROT_WRITE)
            | bit(execute, libc::PROT_EXEC),
        is_locked: false,
        is_shared: sharing == b's',
    };
    // A newline is the one byte that the kernel escapes.
    let name = text::replace(line.trim_ascii_start(), &[("\\012", "\n")]);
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

    #[test]
    fn a_later_line_replaces_what_it_overlaps() {
        let text =
            "10-20 rw-p 0 0:0 0\n20-30 rw-p 0 0:0 0\n30-40 ---p 0 0:0 0\n28-50 rw-p 0 0:0 0\n";
        let listing = without_overlaps(parse(text.as_bytes()));
        let addresses: Vec<_> = listing.iter().map(|listed| listed.range.addresses()).collect();
        assert_eq!(addresses, [0x10..0x20, 0x20..0x28, 0x28..0x50]);
    }
}
