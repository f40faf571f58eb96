//! The one attach loop: opens events on every thread of a process while threads come and go.
//!
//! A new thread inherits the events that its parent had when `clone` began, which may be none, some
//! or all of them. So each is opened too, unless its birth shows that it inherited all.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use super::budget::Budget;
use super::reach::Reach;
use crate::error::{Error, Result};
use crate::sys::Errno;
use crate::sys::os::thread;
use crate::sys::proc::procfs::{PROC, ThreadList};

/// A thread that has run this long is no longer in the `clone` that it may have been in.
const LONGEST_CLONE_NS: u64 = 1_000_000;
/// After this long it is taken to have left the `clone`, however little it ran.
const SETTLE_LIMIT: Duration = Duration::from_millis(100);
/// Looking at a thread costs as much as opening it. With more threads than this, one look at the load
/// comes first: if only the caller is runnable, none of them is in `clone`.
const FEW_THREADS: usize = 64;
const MOST_INCOMPLETE_SCANS: u32 = 1000;
const SETTLE_POLL: Duration = Duration::from_micros(200);

pub struct Birth {
    pub parent: i32,
    pub child: i32,
    pub time: u64,
    /// The record itself proves that the parent inherited every event.
    pub parent_inherited_all: bool,
}

pub trait Opener {
    fn descriptors_per_thread(&self) -> usize;

    /// Returns false if the thread exited first. A `late` one may have inherited the same events.
    fn open_thread(&mut self, tid: i32, late: bool, budget: &mut Budget) -> Result<bool>;

    /// Called before threads of unknown descent are opened. Closes the events that are of no use,
    /// or that those threads must not hold twice. Returns the threads to open again.
    fn prune(&mut self, budget: &mut Budget) -> Result<Vec<i32>>;

    /// The births reported since the last call, if these events report any.
    fn births(&mut self) -> Vec<Birth>;
}

/// What the fork records have shown about which threads hold the events.
#[derive(Default)]
struct Lineage {
    /// Threads that need no opening.
    covered: HashSet<i32>,
    /// Fully opened threads that may be in the middle of an older `clone`.
    unsettled: HashSet<i32>,
    /// Threads whose children inherit everything, if born after the given time.
    trusted: HashMap<i32, u64>,
    /// A parent that holds two copies of an event reports each birth twice.
    born: HashSet<i32>,
}

impl Lineage {
    fn learn(&mut self, mut births: Vec<Birth>) {
        births.sort_unstable_by_key(|birth| birth.time);
        for Birth { parent, child, time, parent_inherited_all } in births {
            if parent_inherited_all {
                self.mark_inherited(parent);
            }
            if !self.born.insert(child) {
                continue;
            }
            if self.trusted.get(&parent).is_some_and(|&since| time > since) {
                self.mark_inherited(child);
            } else if self.unsettled.remove(&parent) {
                self.trusted.insert(parent, time);
            }
        }
    }

    fn mark_inherited(&mut self, tid: i32) {
        self.covered.insert(tid);
        self.trusted.insert(tid, 0);
    }

    /// Waits out every `clone` that began too early to inherit, so that the next scan shows its child.
    fn settle(&mut self, opener: &mut impl Opener) {
        let began = Instant::now();
        let caller = thread::id();
        let mut first_cpu_times = HashMap::new();
        let mut has_moved_on = |tid: i32| {
            tid == caller
                || !PROC.is_busy(tid)
                || PROC.cpu_time_ns(tid).is_some_and(|now| {
                    now >= *first_cpu_times.entry(tid).or_insert(now) + LONGEST_CLONE_NS
                })
        };
        while !self.unsettled.is_empty() {
            let is_idle = self.unsettled.len() > FEW_THREADS && PROC.runnable_threads() == Some(1);
            let all = is_idle || began.elapsed() > SETTLE_LIMIT;
            let settled: Vec<i32> =
                self.unsettled.iter().copied().filter(|&tid| all || has_moved_on(tid)).collect();
            // Births from before those looks must not count as trusted.
            self.learn(opener.births());
            for tid in settled {
                if self.unsettled.remove(&tid) {
                    self.trusted.insert(tid, 0);
                }
            }
            if !self.unsettled.is_empty() {
                std::thread::sleep(SETTLE_POLL);
            }
        }
    }
}

/// Returns false if threads of unknown descent still appeared after `max_rounds` of opening.
pub fn follow_threads(
    pid: i32,
    reach: Reach,
    max_rounds: u32,
    budget: &mut Budget,
    opener: &mut impl Opener,
) -> Result<bool> {
    if !PROC.has_our_numbers() {
        let message = "cannot list the threads: /proc is missing, or is that of another PID namespace. Mount its own";
        return Err(Error::new(libc::ESRCH, message));
    }
    // If the caller is the only thread to open, no other can start meanwhile.
    let is_alone = || pid == thread::id() && reach != Reach::Tree && PROC.thread_count(pid) == 1;
    if reach == Reach::NextCommand || (max_rounds > 0 && is_alone()) {
        budget.refund();
        budget.reserve(opener.descriptors_per_thread())?;
        return opener.open_thread(thread::id(), false, budget);
    }
    let mut lineage = Lineage::default();
    let mut rounds = 0;
    let mut incomplete_scans = 0;
    let mut any_opened = false;
    while incomplete_scans < MOST_INCOMPLETE_SCANS {
        let ThreadList { mut threads, is_complete } =
            reach.threads(pid).map_err(|errno| match errno {
                Errno(libc::ENOENT) => no_such_thread(pid, pid),
                _ => Error::system("list the threads in /proc", errno),
            })?;
        lineage.learn(opener.births());
        threads.retain(|&tid| lineage.covered.insert(tid));
        match (threads.is_empty(), is_complete) {
            (true, true) if any_opened => return Ok(true),
            (true, true) => return Err(no_such_thread(pid, pid)),
            (true, false) => incomplete_scans += 1,
            (false, _) if rounds == max_rounds => break,
            (false, _) => {
                threads.extend(opener.prune(budget)?);
                budget.refund();
                budget.reserve(threads.len() * opener.descriptors_per_thread())?;
                let mut opened = HashSet::with_capacity(threads.len());
                for tid in threads {
                    if opener.open_thread(tid, rounds > 0, budget)? {
                        opened.insert(tid);
                    }
                }
                rounds += 1;
                any_opened = any_opened || !opened.is_empty();
                lineage.learn(opener.births());
                lineage.unsettled = opened;
                lineage.settle(opener);
            }
        }
    }
    Ok(false)
}

#[cold]
pub fn no_such_thread(pid: i32, tid: i32) -> Error {
    let message = match pid == tid {
        true => format!("there is no running process or thread {pid} in /proc"),
        false => format!("process {pid} has no running thread {tid}"),
    };
    Error::new(libc::ESRCH, message)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        /// Thread 0 was opened in the middle of a clone, so its first child inherited nothing.
        #[test]
        fn only_threads_that_inherited_are_covered(parents in vec(any::<prop::sample::Index>(), 1..30), drains in vec(0..3u8, 30), in_order: bool) {
            let mut lineage = Lineage { unsettled: [0].into(), ..Lineage::default() };
            let mut inherited = vec![true];
            let mut batches = [const { Vec::new() }; 3];
            for (index, parent) in parents.iter().enumerate() {
                let parent = parent.index(index + 1);
                inherited.push(index > 0 && inherited[parent]);
                let birth = Birth { parent: parent as i32, child: index as i32 + 1, time: 2 * index as u64 + 1, parent_inherited_all: false };
                let twin = Birth { time: birth.time + 1, ..birth };
                batches[if in_order { 0 } else { drains[index] as usize }].extend([birth, twin]);
            }
            batches.into_iter().for_each(|batch| lineage.learn(batch));
            for (tid, &inherited) in inherited.iter().enumerate().skip(1) {
                let covered = lineage.covered.contains(&(tid as i32));
                prop_assert!(covered == inherited || (inherited && !in_order));
            }
        }
    }
}
