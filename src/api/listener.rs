//! What a session delivers, and to whom.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use super::sample_details::{Decoder, SampleDetails};
use crate::session::{Config, Consumer};
use crate::sys::perf::record::{self, ChainGaps, Latencies, Origin, SampleRecord, TaskRecord};
use crate::sys::proc::maps::{self, MappedRange};

/// One sample.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Sample<'a> {
    /// An index into the specs.
    pub event: usize,
    /// The CPU that it was taken on.
    pub cpu: u32,
    /// The process.
    pub pid: i32,
    /// The thread.
    pub tid: i32,
    /// On the session's clock.
    pub time_ns: u64,
    /// The instruction.
    pub ip: u64,
    /// For a fault, the address that was touched.
    pub addr: u64,
    /// How many events it stands for. It is 0, for unknown, only if one session samples a software event both
    /// by frequency and with a period above 1.
    pub period: u64,
    /// Addresses, innermost first. Empty unless the session records call chains.
    pub callchain: &'a [u64],
    /// Whether that is cut or borrowed.
    pub callchain_gaps: ChainGaps,
    /// The thread was in the kernel.
    pub in_kernel: bool,
    /// Zeros unless the session records them.
    pub latencies: Latencies,
    /// `None` unless the options ask for some.
    pub details: Option<&'a SampleDetails>,
}

/// A range of addresses that a process has mapped. It replaces whatever was there.
#[derive(Clone, Copy, Debug)]
pub struct NewMapping<'a> {
    /// The process.
    pub pid: i32,
    /// The thread that mapped it.
    pub tid: i32,
    /// 0 if it existed before the attach.
    pub time_ns: u64,
    /// Its first address.
    pub addr: u64,
    /// In bytes.
    pub len: u64,
    /// 0 for anonymous memory.
    pub file_offset: u64,
    /// `PROT_READ`, `PROT_WRITE` and `PROT_EXEC`.
    pub prot: u32,
    pub(crate) path: Option<&'a CStr>,
    pub(crate) name: Option<&'a CStr>,
}

impl<'a> NewMapping<'a> {
    /// `None` for anonymous memory.
    pub fn path(&self) -> Option<&'a Path> {
        self.path.map(|path| OsStr::from_bytes(path.to_bytes()).as_ref())
    }

    /// The kernel's name for anonymous memory, such as `[heap]`.
    pub fn name(&self) -> Option<&'a str> {
        self.name?.to_str().ok()
    }
}

/// A thread or a process that has started or exited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Task {
    /// Its process.
    pub pid: i32,
    /// The process of its parent.
    pub parent_pid: i32,
    /// Its own id.
    pub tid: i32,
    /// The thread that is its parent.
    pub parent_tid: i32,
    /// On the session's clock.
    pub time_ns: u64,
}

/// Takes what a [`Session`](crate::Session) delivers, on one thread at a time.
///
/// A closure that takes a [`&Sample`](Sample) is a listener too. After a panic it is not called
/// again, and delivering fails.
pub trait Listener: Send + 'static {
    /// An event has been sampled.
    fn on_sample(&mut self, sample: &Sample<'_>);
    /// Only with [`SessionOptions::mappings`](crate::SessionOptions::mappings).
    fn on_mmap(&mut self, _mapping: &NewMapping<'_>) {}
    /// A thread or a process has started.
    fn on_fork(&mut self, _task: &Task) {}
    /// A thread has exited.
    fn on_exit(&mut self, _task: &Task) {}
    /// That many records did not fit in a ring.
    fn on_lost(&mut self, _records: u64) {}
    /// The last call of each run.
    fn on_stop(&mut self) {}
}

impl<F: FnMut(&Sample<'_>) + Send + 'static> Listener for F {
    fn on_sample(&mut self, sample: &Sample<'_>) {
        self(sample);
    }
}

/// Turns the kernel's records into the types above.
pub(super) struct Adapter<L> {
    listener: CaughtListener<L>,
    /// The call chain in hand, without the kernel's markers.
    frames: Vec<u64>,
    decoder: Option<Box<Decoder>>,
}

impl<L> Adapter<L> {
    pub fn new(listener: L, config: &Config) -> Self {
        Self {
            listener: CaughtListener { listener, has_panicked: false },
            frames: Vec::new(),
            decoder: Decoder::new(config),
        }
    }
}

/// A panic must not unwind through the reader, which would then deliver its batch again.
struct CaughtListener<L> {
    listener: L,
    has_panicked: bool,
}

impl<L> CaughtListener<L> {
    #[inline(always)]
    fn call(&mut self, callback: impl FnOnce(&mut L)) {
        if !self.has_panicked
            && catch_unwind(AssertUnwindSafe(|| callback(&mut self.listener))).is_err()
        {
            self.has_panicked = true;
        }
    }
}

fn task(time_ns: u64, TaskRecord { pid, parent_pid, tid, parent_tid }: TaskRecord) -> Task {
    Task { pid, parent_pid, tid, parent_tid, time_ns }
}

impl<L: Listener> Consumer for Adapter<L> {
    fn attached(&mut self) {
        self.decoder.iter_mut().for_each(|decoder| decoder.forget_counts());
    }

    #[inline(always)]
    fn sample(&mut self, spec: u32, cpu: u32, origin: Origin, sample: &SampleRecord<'_>) {
        let mut callchain: &[u64] = &[];
        if !sample.callchain.is_empty() {
            self.frames.clear();
            self.frames.extend(record::frames(sample.callchain));
            callchain = &self.frames;
        }
        // With a copy, the usual sample can stay in registers.
        let details =
            self.decoder.as_mut().map(|decoder| decoder.decode(spec, cpu, origin, *sample));
        self.listener.call(|listener| {
            listener.on_sample(&Sample {
                event: spec as usize,
                cpu,
                pid: origin.pid,
                tid: origin.tid,
                time_ns: origin.time,
                ip: sample.ip,
                addr: sample.addr,
                period: sample.period,
                callchain,
                callchain_gaps: sample.gaps,
                in_kernel: sample.in_kernel,
                latencies: sample.latencies,
                details,
            })
        });
    }

    fn mapping(&mut self, origin: Origin, range: MappedRange, name: &CStr) {
        let is_file = maps::is_file(name);
        let is_named = !name.is_empty() && !name.to_bytes().starts_with(b"/");
        self.listener.call(|listener| {
            listener.on_mmap(&NewMapping {
                pid: origin.pid,
                tid: origin.tid,
                time_ns: origin.time,
                addr: range.addr,
                len: range.len,
                file_offset: if is_file { range.offset } else { 0 },
                prot: range.prot,
                path: is_file.then_some(name),
                name: is_named.then_some(name),
            })
        });
    }

    fn fork(&mut self, time: u64, record: TaskRecord) {
        self.listener.call(|listener| listener.on_fork(&task(time, record)));
    }

    fn exit(&mut self, time: u64, record: TaskRecord) {
        self.decoder.iter_mut().for_each(|decoder| decoder.note_exit(record.tid, time));
        self.listener.call(|listener| listener.on_exit(&task(time, record)));
    }

    fn lost(&mut self, records: u64) {
        self.listener.call(|listener| listener.on_lost(records));
    }

    fn has_panicked(&self) -> bool {
        self.listener.has_panicked
    }

    fn stop(&mut self) {
        self.listener.call(|listener| listener.on_stop());
    }
}
