//! Makes room in the table of a tree that has thousands of processes.
//!
//! Each process has some hundred rows, however little it does. The table would give up time, and then even the
//! programs' names. Small processes of one name are much alike, so they are merged first.

use super::address_space::MOST_MAPPINGS;
use super::mapping_list::MappingList;
use super::processes::Processes;
use crate::analysis::data::{MappingKind, ProfileData};
use crate::analysis::reserved::{MORE_ANONYMOUS_MAPPINGS, MORE_MAPPINGS, MORE_THREADS};
use crate::analysis::table::Key;

/// The largest ones keep their own rows.
const KEPT_APART: usize = 256;

/// What stands for a mapping of one of the processes in `group`.
fn shared_mapping(list: &mut MappingList, mapping: u32, group: u32) -> u32 {
    match list.kind(mapping) {
        MappingKind::Anonymous { .. } => MORE_ANONYMOUS_MAPPINGS,
        kind @ (MappingKind::Heap | MappingKind::MainStack) => {
            list.within(MOST_MAPPINGS, kind.clone(), group).unwrap_or(MORE_MAPPINGS)
        }
        _ => mapping,
    }
}

#[cold]
pub fn merge_small_processes(
    data: &mut ProfileData,
    processes: &mut Processes,
    list: &mut MappingList,
) {
    let mut single: Vec<usize> =
        (0..data.processes.len()).filter(|&number| data.processes[number].pid != 0).collect();
    single.sort_by_key(|&number| data.processes[number].weights.iter().sum::<u64>());
    single.truncate(single.len().saturating_sub(KEPT_APART));
    let mut groups: Vec<Option<u32>> = vec![None; data.processes.len()];
    for number in single {
        let name = data.processes[number].name.clone();
        groups[number] = Some(processes.further(data, &name));
    }
    let is_group = |number: u32| data.processes[number as usize].pid == 0;
    let merged = |key: Key| {
        let own = Some(key.process).filter(|&process| is_group(process));
        let Some(group) = groups.get(key.process as usize).copied().flatten().or(own) else {
            return key;
        };
        let mapping = key.mapping.map(|mapping| shared_mapping(list, mapping, group));
        Key { process: group, thread: MORE_THREADS, mapping, ..key }
    };
    if data.processes.len() > KEPT_APART {
        data.table.change_keys(merged);
    }
    data.table.make_room();
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::cause::Cause;
    use crate::analysis::data::Process;
    use crate::analysis::filter::Filter;
    use crate::analysis::made_up::{self, IN_LIBC};
    use crate::analysis::table::Sums;

    #[test]
    fn small_processes_keep_their_name_and_their_time_and_a_large_one_its_pid() {
        let mut data = made_up::tree();
        let mut processes = Processes::default();
        for pid in 100..1100 {
            let process = processes
                .number(&mut data, Process { pid, name: "ls".into(), ..Process::default() });
            let key = Key {
                event: 0,
                process,
                thread: 0,
                stack: IN_LIBC,
                mapping: None,
                cause: Cause::Unknown,
            };
            data.add(key, 1_200_000_000, Sums::of(1, 1));
        }
        merge_small_processes(&mut data, &mut processes, &mut MappingList::new(Default::default()));
        assert!(data.table.rows().count() < 300);
        let kept = |word: &str| {
            data.filtered(&Filter { processes: vec![word.into()], ..Filter::default() }).unwrap()
        };
        assert_eq!(kept("ls").totals(), [1000, 0]);
        assert_eq!(kept("ls").caveats(), ["Only: process ls."]);
        assert_eq!(kept("20").totals(), [7, 0]);
        assert!(kept("100").caveats()[1].contains("left out"));
    }
}
