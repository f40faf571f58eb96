//! Says which file's code was at an address of a process, at the time of a sample.
//!
//! Mappings become known a little ahead of the samples. So one that has been replaced is kept for a while,
//! for the samples from before that.

use std::collections::VecDeque;
use std::ffi::CString;
use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use rustc_hash::FxHashMap;

use super::held::{HeldFile, HeldFiles, Wanted, is_packaged};
use super::tables::{Rule, Scratch, Tables};
use crate::sys::proc::maps::{self, MappedRange, NamedRange};

const MOST_REPLACED: usize = 256;
/// A process's last samples are delivered long before this many more have exited.
const MOST_EXITED: usize = 4096;

/// An executable mapping that has become known.
pub struct NewCode {
    pub pid: i32,
    pub range: MappedRange,
    pub name: CString,
    /// On the records' clock. It is 0 for a mapping that `/proc` showed.
    pub time: u64,
    /// The same by the calendar.
    pub date: SystemTime,
}

#[derive(Clone, Default)]
struct Code {
    addresses: Range<u64>,
    /// An address minus this is its offset in the file.
    origin: u64,
    inode: u64,
    since: u64,
    /// Its place in the list of tables.
    tables: Option<usize>,
}

struct Replaced {
    pid: i32,
    code: Code,
}

pub struct CodeMap {
    files: Arc<HeldFiles>,
    /// By pid. Each list is in order of address, and has no overlaps.
    processes: FxHashMap<i32, Vec<Code>>,
    replaced: VecDeque<Replaced>,
    exited: VecDeque<i32>,
    tables: Vec<Tables>,
    vdso_tables: Option<usize>,
    scratch: Scratch,
}

impl CodeMap {
    pub fn new(files: Arc<HeldFiles>) -> Self {
        Self {
            files,
            processes: FxHashMap::default(),
            replaced: VecDeque::new(),
            exited: VecDeque::new(),
            tables: Vec::new(),
            vdso_tables: None,
            scratch: Scratch::new_in(),
        }
    }

    fn tables_of(&mut self, file: Arc<HeldFile>) -> usize {
        let known = self.tables.iter().position(|tables| Arc::ptr_eq(&tables.file, &file));
        known.unwrap_or_else(|| {
            self.tables.push(Tables::new(file));
            self.tables.len() - 1
        })
    }

    /// `is_superseded` says that the same file has been mapped again since.
    pub fn add(&mut self, new: &NewCode, is_superseded: bool) {
        let &NewCode { pid, range, time, date, .. } = new;
        let tables = if *new.name == *c"[vdso]" {
            if self.vdso_tables.is_none() {
                self.vdso_tables = HeldFiles::vdso().map(|file| self.tables_of(file));
            }
            self.vdso_tables
        } else {
            let wanted = Wanted { pid, range, name: &new.name, time, date, is_superseded };
            self.files.hold(&wanted).map(|file| self.tables_of(file))
        };
        let origin = range.addr.wrapping_sub(range.offset);
        self.insert(
            pid,
            Code { addresses: range.addresses(), origin, inode: range.inode, since: time, tables },
        );
    }

    fn insert(&mut self, pid: i32, new: Code) {
        let Range { start, end } = new.addresses;
        let list = self.processes.entry(pid).or_default();
        let first = list.partition_point(|code| code.addresses.end <= start);
        let count = list[first..].partition_point(|code| code.addresses.start < end);
        let overlapped = &list[first..first + count];
        let below =
            overlapped.first().map(|old| Code { addresses: old.addresses.start..start, ..*old });
        let above = overlapped.last().map(|old| Code { addresses: end..old.addresses.end, ..*old });
        let pieces = [below, Some(new), above].into_iter().flatten();
        for code in
            list.splice(first..first + count, pieces.filter(|code| !code.addresses.is_empty()))
        {
            self.replaced.push_front(Replaced { pid, code });
        }
        self.replaced.truncate(MOST_REPLACED);
    }

    /// Takes from `/proc` the code that is not known, or may have changed.
    pub fn look_at_proc(&mut self, pid: i32) {
        self.processes.entry(pid).or_default();
        self.add_listed(pid, maps::of_process(pid).unwrap_or_default());
    }

    pub fn add_listed(&mut self, pid: i32, listing: impl IntoIterator<Item = NamedRange>) {
        let date = SystemTime::now();
        for NamedRange { range, name } in listing {
            let origin = range.addr.wrapping_sub(range.offset);
            let is_same = |code: &Code| {
                code.addresses.end >= range.addresses().end
                    && code.inode == range.inode
                    && (!maps::is_file(&name) || (code.origin == origin && is_packaged(&name)))
            };
            if range.is_executable() && !self.find(pid, range.addr, u64::MAX).is_some_and(is_same) {
                self.add(&NewCode { pid, range, name, time: 0, date }, false);
            }
        }
    }

    pub fn knows(&self, pid: i32) -> bool {
        self.processes.contains_key(&pid)
    }

    pub fn fork(&mut self, parent: i32, child: i32) {
        self.exited.retain(|&pid| pid != child);
        let inherited = self.processes.get(&parent).cloned().unwrap_or_default();
        self.processes.insert(child, inherited);
    }

    /// For its main thread. If others live on, it is found in `/proc` again.
    pub fn exit(&mut self, pid: i32) {
        self.exited.push_front(pid);
        for long_gone in self.exited.drain(MOST_EXITED.min(self.exited.len())..) {
            self.processes.remove(&long_gone);
        }
    }

    fn find(&self, pid: i32, address: u64, time: u64) -> Option<&Code> {
        let list = self.processes.get(&pid)?;
        let holds = |code: &&Code| code.addresses.contains(&address);
        let index = list.partition_point(|code| code.addresses.end <= address);
        let present = list.get(index).filter(holds)?;
        if present.since <= time {
            return Some(present);
        }
        let earlier = self.replaced.iter().filter(|old| old.pid == pid).map(|old| &old.code);
        earlier.filter(holds).find(|code| code.since <= time)
    }

    pub fn at(&mut self, pid: i32, time: u64) -> ProcessCode<'_> {
        ProcessCode { map: self, pid, time, latest: Code::default() }
    }
}

/// The code of one process at one time.
pub struct ProcessCode<'a> {
    map: &'a mut CodeMap,
    pid: i32,
    time: u64,
    /// A caller is mostly in the same file as its callee.
    latest: Code,
}

impl ProcessCode<'_> {
    #[inline]
    pub fn is_code(&mut self, address: u64) -> bool {
        if !self.latest.addresses.contains(&address) {
            let Some(code) = self.map.find(self.pid, address, self.time) else { return false };
            self.latest = code.clone();
        }
        true
    }

    /// `None` if there is no code there.
    #[inline(always)]
    pub fn rule_at(&mut self, address: u64) -> Option<Rule> {
        if !self.is_code(address) {
            return None;
        }
        let Some(tables) = self.latest.tables else { return Some(Rule::NoTable) };
        let offset = address.wrapping_sub(self.latest.origin);
        Some(self.map.tables[tables].rule_at(offset, &mut self.map.scratch))
    }

    /// Those of the address that was last asked about.
    pub fn latest_tables(&self) -> Option<&Tables> {
        self.map.tables.get(self.latest.tables?)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn an_address_has_the_code_that_was_last_mapped_over_it_by_then(
            mappings in vec((0..40u64, 1..20u64), 0..12),
            time in 0..14u64,
        ) {
            let mut map = CodeMap::new(Arc::default());
            let mut model = [None; 60];
            for (since, &(start, len)) in (1..).zip(&mappings) {
                map.insert(7, Code { addresses: start..start + len, origin: since, since, ..Code::default() });
                if since <= time {
                    model[start as usize..(start + len) as usize].fill(Some(since));
                }
            }
            for (address, expected) in (0..).zip(model) {
                prop_assert_eq!(map.find(7, address, time).map(|code| code.origin), expected);
            }
        }
    }
}
