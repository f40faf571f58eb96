//! Hands records to C callbacks.

use std::ffi::{CStr, c_void};
use std::ptr;

use super::details::{DetailsBuffer, null_if_empty};
use super::types::{
    chain_flags, perfcore_listener, perfcore_mapping, perfcore_sample, perfcore_task,
};
use crate::sys::os::sanitizer;
use crate::{Listener, NewMapping, Sample, Task};

pub struct Callbacks {
    table: perfcore_listener,
    details: DetailsBuffer,
}

// SAFETY: the API says that callbacks run on whichever thread delivers.
unsafe impl Send for Callbacks {}

impl Callbacks {
    /// # Safety
    ///
    /// The callbacks must be safe to call with `user` for as long as this lives.
    pub unsafe fn new(table: perfcore_listener) -> Self {
        Self { table, details: DetailsBuffer::default() }
    }

    #[inline(always)]
    fn call<T>(&self, callback: Option<unsafe extern "C" fn(*mut c_void, T)>, argument: T) {
        if let Some(callback) = callback {
            // SAFETY: by the promise made to `new`.
            sanitizer::checked(|| unsafe { callback(self.table.user, argument) })
        }
    }
}

fn to_c(&Task { pid, parent_pid, tid, parent_tid, time_ns }: &Task) -> perfcore_task {
    perfcore_task { pid, parent_pid, tid, parent_tid, time_ns }
}

impl Listener for Callbacks {
    #[inline(always)]
    fn on_sample(&mut self, sample: &Sample<'_>) {
        let sample = perfcore_sample {
            event: sample.event as u32,
            cpu: sample.cpu,
            pid: sample.pid,
            tid: sample.tid,
            time_ns: sample.time_ns,
            ip: sample.ip,
            addr: sample.addr,
            callchain: null_if_empty(sample.callchain),
            callchain_len: sample.callchain.len(),
            in_kernel: sample.in_kernel.into(),
            memory_latency: sample.latencies.memory,
            instruction_latency: sample.latencies.instruction.into(),
            retirement_latency: sample.latencies.retirement.into(),
            period: sample.period,
            callchain_flags: chain_flags(sample.callchain_gaps),
            reserved: 0,
            details: sample.details.map_or(ptr::null(), |details| self.details.fill(details)),
        };
        self.call(self.table.on_sample, &sample);
    }

    fn on_mmap(&mut self, mapping: &NewMapping<'_>) {
        let mapping = perfcore_mapping {
            pid: mapping.pid,
            tid: mapping.tid,
            time_ns: mapping.time_ns,
            addr: mapping.addr,
            len: mapping.len,
            file_offset: mapping.file_offset,
            path: mapping.path.map_or(ptr::null(), CStr::as_ptr),
            name: mapping.name.map_or(ptr::null(), CStr::as_ptr),
            prot: mapping.prot,
            reserved: 0,
        };
        self.call(self.table.on_mmap, &mapping);
    }

    fn on_fork(&mut self, task: &Task) {
        self.call(self.table.on_fork, &to_c(task));
    }

    fn on_exit(&mut self, task: &Task) {
        self.call(self.table.on_exit, &to_c(task));
    }

    fn on_lost(&mut self, records: u64) {
        self.call(self.table.on_lost, records);
    }

    fn on_stop(&mut self) {
        if let Some(on_stop) = self.table.on_stop {
            // SAFETY: by the promise made to `new`.
            sanitizer::checked(|| unsafe { on_stop(self.table.user) })
        }
    }
}
