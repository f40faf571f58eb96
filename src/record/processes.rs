//! Follows the processes of a profile through their forks, execs and exits.
//!
//! No record says that a process with threads has ended: one thread's exit may leave others, and records can be lost. So
//! `/proc` is asked. It is ahead of the records, so a process that is gone is kept until those reach that time.

use rustc_hash::FxHashMap;

use super::address_space::AddressSpace;
use super::causes::AnonymousPages;
use super::mapping_list::MappingList;
use super::mappings::{MappingTracker, Reported};
use crate::analysis::data::{Process, ProfileData};
use crate::analysis::reserved::MORE_PROCESSES;
use crate::session::Program;
use crate::sys::os::clock;
use crate::sys::perf::record::TaskRecord;
use crate::sys::proc::maps::{self, NamedRange};
use crate::sys::proc::procfs::PROC;

const MOST_PROCESSES: usize = 1 << 14;
/// Beyond that limit, the processes that have one name share a place.
const MOST_FURTHER_NAMES: usize = 1 << 10;
const FEWEST_WORTH_SWEEPING: usize = 256;

/// How far a program has got since its `exec`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It has no mapping yet.
    Begun,
    /// It has not run in user mode, so its registers may still be those of the program before.
    Loading,
    Running,
}

pub struct LiveProcess {
    /// Its place in the profile.
    pub number: u32,
    pub mappings: MappingTracker,
    pub stage: Stage,
    pub anonymous_pages: AnonymousPages,
    /// Otherwise the exit of its main thread is its last record.
    may_have_other_threads: bool,
    main_thread_has_exited: bool,
    /// It has no records after this time.
    gone_by: Option<u64>,
}

impl LiveProcess {
    /// Asks `/proc`.
    fn is_running(&mut self, pid: i32) -> bool {
        if self.gone_by.is_none() && !PROC.is_running(pid) {
            self.gone_by = Some(clock::now_ns(libc::CLOCK_MONOTONIC));
        }
        self.gone_by.is_none()
    }
}

/// The arguments as a shell would take them.
fn command_line(arguments: &[u8]) -> String {
    let is_plain = |letter: char| letter.is_alphanumeric() || "%+,-./:=@_".contains(letter);
    let quoted = |argument: &str| match !argument.is_empty() && argument.chars().all(is_plain) {
        true => argument.to_owned(),
        false => format!("'{}'", argument.replace('\'', r"'\''")),
    };
    let text = String::from_utf8_lossy(arguments);
    // A program that rewrites its arguments pads them with NULs.
    let words: Vec<String> =
        text.trim_end_matches('\0').split_terminator('\0').map(quoted).collect();
    words.join(" ")
}

fn push(data: &mut ProfileData, process: Process) -> u32 {
    data.processes.push(Process { weights: vec![0; data.events.len()], ..process });
    data.processes.len() as u32 - 1
}

#[derive(Default)]
pub struct Processes {
    /// By pid.
    pub live: FxHashMap<i32, LiveProcess>,
    /// How many there have been.
    pub started: usize,
    further: FxHashMap<String, u32>,
    /// How many were left after the last sweep.
    swept_to: usize,
}

impl Processes {
    /// Gives it a place in the profile.
    pub fn number(&mut self, data: &mut ProfileData, process: Process) -> u32 {
        if data.processes.len() >= MOST_PROCESSES {
            self.further(data, &process.name)
        } else {
            push(data, process)
        }
    }

    /// The place that stands for several processes of that name.
    pub fn further(&mut self, data: &mut ProfileData, name: &str) -> u32 {
        match self.further.get(name) {
            Some(&number) => number,
            None if self.further.len() == MOST_FURTHER_NAMES => MORE_PROCESSES,
            None => {
                let number = push(data, Process { name: name.into(), ..Process::default() });
                self.further.insert(name.into(), number);
                number
            }
        }
    }

    pub fn insert(&mut self, pid: i32, number: u32, mappings: MappingTracker, stage: Stage) {
        let process = LiveProcess {
            number,
            mappings,
            stage,
            anonymous_pages: AnonymousPages::default(),
            may_have_other_threads: false,
            main_thread_has_exited: false,
            gone_by: None,
        };
        self.live.insert(pid, process);
        self.started += 1;
    }

    fn start(
        &mut self,
        data: &mut ProfileData,
        process: Process,
        program: Program,
        time: u64,
        stage: Stage,
    ) {
        let pid = process.pid;
        let command_line = command_line(&program.arguments);
        let number = self.number(data, Process { command_line, ..process });
        let space = AddressSpace::new(number, program.heap_start);
        self.insert(pid, number, MappingTracker::new(pid, Reported::All, space, time), stage);
    }

    /// A process whose start has no record is taken from `/proc`. So are its mappings, unless `time` is 0,
    /// which says that it was there at the attach, and they are about to be delivered.
    #[inline]
    pub fn find(
        &mut self,
        data: &mut ProfileData,
        list: &mut MappingList,
        pid: i32,
        time: u64,
    ) -> Option<&mut LiveProcess> {
        if !self.live.contains_key(&pid) {
            self.adopt(data, list, pid, time);
        }
        self.live.get_mut(&pid)
    }

    #[cold]
    fn adopt(&mut self, data: &mut ProfileData, list: &mut MappingList, pid: i32, time: u64) {
        let name = PROC.thread_name(pid, pid).unwrap_or_default();
        let process = Process { pid, name, ..Process::default() };
        self.start(data, process, Program::from_proc(pid), time, Stage::Running);
        let Some(process) = self.live.get_mut(&pid) else { return };
        process.may_have_other_threads = true;
        if time != 0 {
            for NamedRange { range, name } in maps::of_process(pid).unwrap_or_default() {
                process.mappings.add_reported(list, 0, range, &name);
            }
        }
    }

    pub fn fork(&mut self, data: &mut ProfileData, task: TaskRecord, time: u64) {
        if task.pid == task.parent_pid {
            self.live.entry(task.pid).and_modify(|process| process.may_have_other_threads = true);
            return;
        }
        self.live.remove(&task.pid);
        self.sweep_if_due(time);
        let Some(parent) = self.live.get(&task.parent_pid) else { return };
        let Process { name, command_line, .. } = data.processes[parent.number as usize].clone();
        let number =
            self.number(data, Process { pid: task.pid, name, command_line, ..Process::default() });
        let space = self.live[&task.parent_pid].mappings.space.forked(number);
        let mappings = MappingTracker::new(task.pid, Reported::All, space, time);
        self.insert(task.pid, number, mappings, Stage::Running);
        self.live.entry(task.pid).and_modify(|child| child.anonymous_pages.forks = 1);
    }

    /// For the parent, also if the child is not followed.
    pub fn note_fork(&mut self, task: TaskRecord) {
        if let Some(parent) = self.live.get_mut(&task.parent_pid) {
            parent.anonymous_pages.forking_thread = Some(task.parent_tid);
        }
    }

    pub fn exec(
        &mut self,
        data: &mut ProfileData,
        pid: i32,
        name: String,
        program: Program,
        time: u64,
    ) {
        self.start(data, Process { pid, name, ..Process::default() }, program, time, Stage::Begun);
    }

    pub fn exit(&mut self, data: &mut ProfileData, task: TaskRecord) {
        let Some(process) = self.live.get_mut(&task.pid) else { return };
        process.main_thread_has_exited |= task.tid == task.pid;
        // The kernel takes the events from a set-uid program as if it had exited, before its first mapping.
        if process.stage == Stage::Begun && task.tid == task.pid {
            data.processes[process.number as usize].is_unseen = true;
        }
        if task.tid == task.pid && !process.may_have_other_threads {
            self.live.remove(&task.pid);
        } else if process.main_thread_has_exited {
            process.is_running(task.pid);
        }
    }

    /// Each sweep lets the number double before the next, so the cost for each process stays constant.
    fn sweep_if_due(&mut self, time: u64) {
        if self.live.len() >= FEWEST_WORTH_SWEEPING.max(2 * self.swept_to) {
            self.live
                .retain(|&pid, process| process.is_running(pid) || process.gone_by > Some(time));
            self.swept_to = self.live.len();
        }
    }

    /// Those that `/proc` still has.
    pub fn running(&mut self) -> impl Iterator<Item = &mut LiveProcess> {
        self.live
            .iter_mut()
            .filter_map(|(&pid, process)| process.is_running(pid).then_some(process))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::made_up;

    #[test]
    fn a_command_line_can_be_pasted_into_a_shell() {
        assert_eq!(command_line(b"sh\0-c\0echo it's\0\0x\0"), r"sh -c 'echo it'\''s' '' x");
        assert_eq!(command_line(b""), "");
    }

    #[test]
    fn beyond_the_limit_processes_merge_by_name() {
        let mut data = made_up::profile();
        let mut processes = Processes::default();
        for pid in 1..20_000 {
            let name = ["cc1", "as"][pid as usize % 2].into();
            processes.number(&mut data, Process { pid, name, ..Process::default() });
        }
        let further: Vec<String> =
            data.processes[MOST_PROCESSES..].iter().map(Process::label).collect();
        assert_eq!(further, ["further as processes", "further cc1 processes"]);
    }
}
