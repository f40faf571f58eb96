//! Follows the threads of a profile and their names. One gets its place with its first sample.

use rustc_hash::FxHashMap;

use super::timing::FaultEntry;
use crate::analysis::data::{ProfileData, Thread};
use crate::analysis::reserved::MORE_THREADS;
use crate::sys::perf::record::{Origin, TaskRecord};
use crate::sys::proc::procfs::PROC;

const MOST_THREADS: usize = 1 << 15;

#[derive(Default)]
pub struct LiveThread {
    number: Option<u32>,
    /// `None` until a record or `/proc` has given it.
    name: Option<String>,
    /// The page of its stack that it was last seen on.
    pub stack_page: u64,
    /// Of the fault that it is in.
    pub entry: Option<FaultEntry>,
    /// Another thread had a fault on that page just then.
    pub came_second: bool,
    /// The last page of each of its latest runs of faults. A copy or a merge has several at once.
    runs: [u64; 4],
}

impl LiveThread {
    /// Returns whether the fault goes on with a run, upwards or downwards.
    pub fn add_fault(&mut self, page: u64) -> bool {
        let run = self.runs.iter().position(|last| last.abs_diff(page) == 1);
        let replaced = run.unwrap_or(self.runs.len() - 1);
        self.runs[..=replaced].rotate_right(1);
        self.runs[0] = page;
        run.is_some()
    }

    /// Its place in the profile.
    #[inline]
    pub fn number(&mut self, data: &mut ProfileData, origin: Origin, process: u32) -> u32 {
        *self.number.get_or_insert_with(|| {
            if data.threads.len() > MOST_THREADS {
                return MORE_THREADS;
            }
            let from_proc = || PROC.thread_name(origin.pid, origin.tid).unwrap_or_default();
            let name = self.name.get_or_insert_with(from_proc).clone();
            let weights = vec![0; data.events.len()];
            data.threads.push(Thread { tid: origin.tid, process, name, weights });
            data.threads.len() as u32 - 1
        })
    }
}

#[derive(Default)]
pub struct Threads {
    /// By tid. A thread whose exit was lost stays until its id is used again.
    live: FxHashMap<i32, LiveThread>,
}

impl Threads {
    #[inline]
    pub fn find(&mut self, tid: i32) -> &mut LiveThread {
        self.live.entry(tid).or_default()
    }

    /// For a new thread, or the one that is left after an `exec`.
    pub fn start(&mut self, tid: i32, name: Option<String>) {
        self.live.insert(tid, LiveThread { name, ..LiveThread::default() });
    }

    /// A thread starts with the name of the one that made it.
    pub fn fork(&mut self, task: TaskRecord) {
        let name = self.live.get(&task.parent_tid).and_then(|parent| parent.name.clone());
        self.start(task.tid, name);
    }

    pub fn exit(&mut self, tid: i32) {
        self.live.remove(&tid);
    }

    pub fn rename(&mut self, data: &mut ProfileData, tid: i32, name: String) {
        let thread = self.find(tid);
        if let Some(number) = thread.number.filter(|&number| number != MORE_THREADS) {
            data.threads[number as usize].name.clone_from(&name);
        }
        thread.name = Some(name);
    }
}
