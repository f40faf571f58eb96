//! Feeds the unwinder, before a pass delivers any sample.
//!
//! A copy of the stack is a hundred times as large as a sample, so a ring that held both would soon lose
//! samples. Where it can, a sampler therefore has a *companion*: a second sampler of the same occurrences,
//! which writes the copies to a ring of their own. Losing one of those only makes a sample borrow its chain.
//!
//! Copying is also most of the cost of a sample. So in a storm the companions' rings are given only as much
//! room as a fixed rate of copies needs, and the kernel drops the rest before making them.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use rustc_hash::FxHashSet;

use super::attachment::KnownMapping;
use super::config::Config;
use super::cpu_ring::CpuRing;
use super::programs::Programs;
use crate::sys::os::clock;
use crate::sys::perf::record::{Body, Layout, Origin, Raw, TaskRecord};
use crate::sys::perf::stack_copy;
use crate::sys::proc::maps::NamedRange;
use crate::unwind::{HeldFiles, NewCode, SampleOrder, Unwinder};

/// So many copies may come at any rate. That allowance comes back at the rate below.
const BURST_COPIES: f64 = 100_000.0;
const COPIES_PER_SECOND: f64 = 50_000.0;
/// How long after a sample its companion may still be writing.
const COMPANION_DELAY: Duration = Duration::from_micros(10);
/// Reading `/proc` may take one part in this many of the time.
const RECHECK_SHARE: u32 = 20;

/// What changes the code of a process.
enum Change {
    Mapped(NewCode),
    Forked(TaskRecord),
    Exited(TaskRecord),
    /// With the pid.
    Executed(i32),
}

#[derive(Clone, Default)]
struct Progress {
    /// How far the main ring has been searched for changes.
    previewed_to: u64,
    samples: SampleOrder,
    head_of_copies: u64,
    /// How many copies the pass in hand found.
    copies: u64,
}

pub struct StackCopies {
    pub unwinder: Unwinder,
    pub programs: Programs,
    pid: i32,
    clock: Option<i32>,
    /// What to add to a stamp, for the time by that clock.
    time_offset: u64,
    follows_children: bool,
    /// For each CPU.
    progress: Vec<Progress>,
    /// With their times, in order.
    changes: Vec<(u64, Change)>,
    /// The processes that have samples in the pass in hand.
    sampled: FxHashSet<i32>,
    /// How many more copies may be made at once.
    allowance: f64,
    copy_bytes: u64,
    last_pass: Instant,
    /// Records were lost, and may have been of mappings.
    pub may_lack_code: bool,
    recheck_after: Instant,
}

impl StackCopies {
    pub fn new(config: &Config, files: Arc<HeldFiles>, time_offset: u64) -> Self {
        Self {
            unwinder: Unwinder::new(files),
            programs: Programs::default(),
            pid: config.pid,
            clock: config.clock,
            time_offset,
            follows_children: config.reach.has_children(),
            progress: Vec::new(),
            changes: Vec::new(),
            sampled: FxHashSet::default(),
            allowance: BURST_COPIES,
            copy_bytes: 0,
            last_pass: Instant::now(),
            may_lack_code: false,
            recheck_after: Instant::now(),
        }
    }

    pub fn add_existing(&mut self, mappings: &[KnownMapping]) {
        for known in mappings.iter().filter(|known| known.range.is_executable()) {
            let listed = NamedRange { range: known.range, name: known.name.clone() };
            self.unwinder.code.add_listed(known.origin.pid, [listed]);
        }
    }

    /// The kernel's own clock cannot be read, so its stamps pass for now.
    fn date_of(&self, stamp: u64) -> SystemTime {
        let now = self.clock.map_or(0, clock::now_ns);
        SystemTime::now()
            - Duration::from_nanos(now.saturating_sub(stamp.wrapping_add(self.time_offset)))
    }

    fn preview(&mut self, cpu_index: usize, raw: Raw<'_>) {
        let Some((origin, body)) = Layout::BASIC.parse(raw) else { return };
        let is_followed = self.follows_children || origin.pid == self.pid;
        let change = match body {
            Body::Sample(_) => {
                self.sampled.extend(is_followed.then_some(origin.pid));
                return self.progress[cpu_index].samples.push(origin);
            }
            Body::Exec(_) if is_followed => Change::Executed(origin.pid),
            Body::Mmap(range, name) if is_followed && range.is_executable() => {
                let date = self.date_of(origin.time);
                Change::Mapped(NewCode {
                    pid: origin.pid,
                    range,
                    name: name.into(),
                    time: origin.time,
                    date,
                })
            }
            Body::Fork(task) if self.follows_children && task.pid != task.parent_pid => {
                Change::Forked(task)
            }
            Body::Exit(task) if task.pid == task.tid && task.pid != self.pid => {
                Change::Exited(task)
            }
            _ => return,
        };
        let place = self.changes.partition_point(|&(time, _)| time <= origin.time);
        self.changes.insert(place, (origin.time, change));
    }

    fn apply_changes(&mut self) {
        let code = &mut self.unwinder.code;
        for (index, (time, change)) in self.changes.iter().enumerate() {
            match change {
                Change::Mapped(new) => {
                    let is_same_file = |(_, later): &(u64, Change)| {
                        matches!(later, Change::Mapped(later) if later.pid == new.pid
                            && later.range.inode == new.range.inode
                            && later.range.offset == new.range.offset)
                    };
                    code.add(
                        new,
                        new.range.inode != 0 && self.changes[index + 1..].iter().any(is_same_file),
                    );
                }
                Change::Forked(task) => code.fork(task.parent_pid, task.pid),
                Change::Exited(task) => code.exit(task.pid),
                Change::Executed(pid) => self.programs.add_exec(*pid, *time),
            }
        }
        self.changes.clear();
        let now = || self.clock.map_or(0, clock::now_ns).wrapping_sub(self.time_offset);
        self.programs.look_at_proc(now);
        let began = Instant::now();
        let is_recheck =
            self.may_lack_code && !self.sampled.is_empty() && began >= self.recheck_after;
        for pid in self.sampled.drain() {
            // A process that was born during the attach has no record of that.
            if is_recheck || !code.knows(pid) {
                code.look_at_proc(pid);
            }
        }
        if is_recheck {
            self.may_lack_code = false;
            self.recheck_after = Instant::now() + began.elapsed() * RECHECK_SHARE;
        }
    }

    /// Gives each ring of copies its room until the next pass.
    fn ration(&mut self, cpu_rings: &mut [CpuRing]) {
        let copies: u64 = self.progress.iter().map(|progress| progress.copies).sum();
        let elapsed = std::mem::replace(&mut self.last_pass, Instant::now()).elapsed();
        let earned = elapsed.as_secs_f64() * COPIES_PER_SECOND;
        self.allowance = (self.allowance + earned - copies as f64).clamp(0.0, BURST_COPIES);
        let busy = self.progress.iter().filter(|progress| progress.copies > 0).count().max(1);
        // With room for one, a ring shows at the next pass whether it is busy.
        let room = (self.allowance as u64 / busy as u64 + 1) * self.copy_bytes + 8;
        for copies in cpu_rings.iter_mut().flat_map(|cpu_ring| &mut cpu_ring.copies) {
            if copies.ring.bytes() as u64 <= room || self.copy_bytes == 0 {
                copies.ring.unlimit_room();
            } else {
                copies.ring.limit_room(room);
            }
        }
    }

    /// Walks the copies of all samples before each `head_of_pass`. Each step reads a little further than the
    /// one before, so every mapping that a copy needs is known by then.
    pub fn prepare_pass(&mut self, cpu_rings: &mut [CpuRing], is_wanted: impl Fn(Origin) -> bool) {
        self.progress.resize(cpu_rings.len(), Progress::default());
        let has_samples =
            |cpu_ring: &CpuRing| cpu_ring.head_of_pass != cpu_ring.main.ring.position();
        if cpu_rings.iter().any(|cpu_ring| cpu_ring.copies.is_some() && has_samples(cpu_ring)) {
            let began = Instant::now();
            while began.elapsed() < COMPANION_DELAY {
                std::hint::spin_loop();
            }
        }
        for (cpu_ring, progress) in cpu_rings.iter().zip(&mut self.progress) {
            progress.head_of_copies =
                cpu_ring.copies.as_ref().map_or(0, |copies| copies.ring.head());
        }
        for (index, cpu_ring) in cpu_rings.iter_mut().enumerate() {
            self.progress[index].samples.forget_old();
            let from = self.progress[index].previewed_to;
            self.progress[index].previewed_to =
                cpu_ring.main.ring.preview(from, |raw| self.preview(index, raw));
        }
        self.apply_changes();
        for (cpu_ring, progress) in cpu_rings.iter_mut().zip(&mut self.progress) {
            progress.copies = 0;
            let Some(copies) = &mut cpu_ring.copies else { continue };
            copies.ring.drain_to(progress.head_of_copies, |batch| {
                for raw in batch.filter(|raw| raw.is_sample()) {
                    progress.copies += 1;
                    self.copy_bytes = size_of_val(raw.0) as u64;
                    if let Some((origin, copy)) = stack_copy::layout().parse_sample(raw)
                        && is_wanted(origin)
                    {
                        let before_sample = progress.samples.before_sample_of(origin.time);
                        self.unwinder.add_copy(origin, &copy, before_sample);
                        self.programs.add_copy(origin, &copy);
                    }
                }
            });
        }
        self.ration(cpu_rings);
    }
}
