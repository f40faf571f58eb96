//! Hands records to C callbacks.

use std::ffi::{CStr, c_void};
use std::ptr;

use super::types::{perfcore_listener, perfcore_mapping, perfcore_sample, perfcore_task};
use crate::session::Consumer;
use crate::sys::os::sanitizer;
use crate::sys::perf::record::{self, Origin, SampleRecord, TaskRecord};
use crate::sys::proc::maps::{self, MappedRange};

pub struct Callbacks {
    table: perfcore_listener,
    frames: Vec<u64>,
}

// SAFETY: the API says that callbacks run on whichever thread delivers.
unsafe impl Send for Callbacks {}

impl Callbacks {
    /// # Safety
    ///
    /// The callbacks must be safe to call with `user` for as long as this lives.
    pub unsafe fn new(table: perfcore_listener) -> Self {
        Self { table, frames: Vec::new() }
    }

    #[inline(always)]
    fn call<T>(&self, callback: Option<unsafe extern "C" fn(*mut c_void, T)>, argument: T) {
        if let Some(callback) = callback {
            // SAFETY: by the promise made to `new`.
            sanitizer::checked(|| unsafe { callback(self.table.user, argument) })
        }
    }
}

fn to_c(
    time_ns: u64,
    TaskRecord { pid, parent_pid, tid, parent_tid }: TaskRecord,
) -> perfcore_task {
    perfcore_task { pid, parent_pid, tid, parent_tid, time_ns }
}

impl Consumer for Callbacks {
    #[inline(always)]
    fn sample(&mut self, spec: u32, cpu: u32, origin: Origin, sample: &SampleRecord<'_>) {
        let mut callchain = ptr::null();
        let mut callchain_len = 0;
        if !sample.callchain.is_empty() {
            self.frames.clear();
            self.frames.extend(record::frames(sample.callchain));
            callchain = self.frames.as_ptr();
            callchain_len = self.frames.len();
        }
        let sample = perfcore_sample {
            event: spec,
            cpu,
            pid: origin.pid,
            tid: origin.tid,
            time_ns: origin.time,
            ip: sample.ip,
            addr: sample.addr,
            callchain,
            callchain_len,
            in_kernel: sample.in_kernel.into(),
            memory_latency: sample.latencies.memory,
            instruction_latency: sample.latencies.instruction.into(),
            retirement_latency: sample.latencies.retirement.into(),
        };
        self.call(self.table.on_sample, &sample);
    }

    fn mapping(&mut self, origin: Origin, region: MappedRange, name: &CStr) {
        let is_file = maps::is_file(name);
        let is_named = !name.is_empty() && !name.to_bytes().starts_with(b"/");
        let mapping = perfcore_mapping {
            pid: origin.pid,
            tid: origin.tid,
            time_ns: origin.time,
            addr: region.addr,
            len: region.len,
            file_offset: if is_file { region.offset } else { 0 },
            path: if is_file { name.as_ptr() } else { ptr::null() },
            name: if is_named { name.as_ptr() } else { ptr::null() },
            prot: region.prot,
            reserved: 0,
        };
        self.call(self.table.on_mmap, &mapping);
    }

    fn fork(&mut self, time: u64, task: TaskRecord) {
        self.call(self.table.on_fork, &to_c(time, task));
    }

    fn exit(&mut self, time: u64, task: TaskRecord) {
        self.call(self.table.on_exit, &to_c(time, task));
    }

    fn lost(&mut self, records: u64) {
        self.call(self.table.on_lost, records);
    }

    fn stop(&mut self) {
        if let Some(on_stop) = self.table.on_stop {
            // SAFETY: by the promise made to `new`.
            sanitizer::checked(|| unsafe { on_stop(self.table.user) })
        }
    }
}
