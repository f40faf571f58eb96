//! The structs and constants of sessions.

use std::ffi::{c_char, c_void};

use super::details::perfcore_sample_details;
use crate::ChainGaps;
use crate::capi::arguments::flag_if;

/// As a spec's `tid`: every thread of the process, present and future.
pub const PERFCORE_ALL_THREADS: i32 = -1;

/// When descriptors run short, put them between the soft and the hard RLIMIT_NOFILE. The default.
pub const PERFCORE_FALLBACK_RAISE_RLIMIT: u32 = 1;
/// Fail instead.
pub const PERFCORE_FALLBACK_NONE: u32 = 0x80000000;

/// Record call chains, by the unwind tables.
pub const PERFCORE_SESSION_CALLCHAINS: u32 = 1;
/// Stamp with the kernel's perf clock, not CLOCK_MONOTONIC.
pub const PERFCORE_SESSION_PERF_CLOCK: u32 = 2;
/// Stamp with CLOCK_REALTIME, whose number is 0 and so cannot go in `clock`.
pub const PERFCORE_SESSION_REALTIME_CLOCK: u32 = 4;
/// Deliver in time order across CPUs, not CPU by CPU.
pub const PERFCORE_SESSION_TIME_ORDERED: u32 = 8;
/// Let PERFCORE_ALL_THREADS follow the processes that are forked after the attach.
pub const PERFCORE_SESSION_CHILDREN: u32 = 16;
/// Record weights. An event with the p, P or R modifier turns this on.
pub const PERFCORE_SESSION_WEIGHTS: u32 = 32;
/// Record call chains by frame pointers alone. That takes less time and locked memory, and marks no gaps.
pub const PERFCORE_SESSION_FRAME_POINTERS: u32 = 64;
/// Record the registers of user mode. This and the next four fill a sample's `details`. The attach fails with
/// EOPNOTSUPP if an event cannot give one.
pub const PERFCORE_SESSION_REGISTERS: u32 = 128;
/// Record the sizes of the pages of the data and of the code.
pub const PERFCORE_SESSION_PAGE_SIZES: u32 = 256;
/// Sample only the first event of each spec, and read all of its events with each sample.
pub const PERFCORE_SESSION_GROUP_VALUES: u32 = 512;
/// Record the CPU's last branches.
pub const PERFCORE_SESSION_BRANCHES: u32 = 1024;
/// Record where each access was served, and its weights.
pub const PERFCORE_SESSION_MEMORY_SOURCE: u32 = 2048;

/// A call chain ends before its thread's first function.
pub const PERFCORE_CHAIN_CUT: u32 = 1;
/// Some or all of its callers are those of another sample of the thread, whose stack looked the same.
pub const PERFCORE_CHAIN_BORROWED: u32 = 2;

pub(in crate::capi) fn chain_flags(gaps: ChainGaps) -> u32 {
    flag_if(gaps.is_cut, PERFCORE_CHAIN_CUT) | flag_if(gaps.is_borrowed, PERFCORE_CHAIN_BORROWED)
}

/// The rings are smaller than asked for, because locked memory ran short.
pub const PERFCORE_STATS_RINGS_SHRUNK: u32 = 1;
/// Kernel mode was not permitted, and is left out.
pub const PERFCORE_STATS_USER_ONLY: u32 = 2;
/// `lost` is not an exact count of what was missed.
pub const PERFCORE_STATS_LOST_INEXACT: u32 = 4;
/// One kind of core lacks an event, which is sampled only on the other.
pub const PERFCORE_STATS_SOME_CPUS: u32 = 8;

/// A stream of samples from the threads of a process.
pub struct perfcore_session(());

#[repr(C)]
pub struct perfcore_event_spec {
    /// As for `perf record -e`. If it names several events, their samples share the index.
    pub event: *const c_char,
    /// A thread, 0 for the one that opens the session, or PERFCORE_ALL_THREADS.
    pub tid: i32,
    /// In Hz.
    pub frequency: u32,
    /// If both are zero: every fault, switch or migration, and 1000 Hz for the rest.
    pub period: u64,
    pub reserved: u64,
}

#[repr(C)]
pub struct perfcore_session_opts {
    pub size: usize,
    /// PERFCORE_SESSION_*.
    pub flags: u32,
    /// PERFCORE_FALLBACK_*.
    pub fallbacks: u32,
    /// How many times new threads may turn up during the attach. Default 100.
    pub max_attach_iterations: u32,
    /// The share of RLIMIT_NOFILE that may be in use after the attach. Default 0.5.
    pub max_attached_fds_ratio: f32,
    /// For each CPU, rounded up to a power of two. Default 1 MiB, at most 1 GiB.
    pub ring_bytes: usize,
    /// The process to follow. Default: the caller's.
    pub pid: i32,
    /// The clockid_t to stamp with. Default CLOCK_MONOTONIC.
    pub clock: i32,
    /// Such as "0-3,8". Default: every CPU.
    pub cpus: *const c_char,
    /// The longest that a record waits to be delivered. Default 100.
    pub latency_ms: u32,
    pub reserved: u32,
}

#[repr(C)]
pub struct perfcore_sample {
    /// An index into the specs.
    pub event: u32,
    pub cpu: u32,
    pub pid: i32,
    pub tid: i32,
    pub time_ns: u64,
    pub ip: u64,
    /// For a fault, the address that was touched.
    pub addr: u64,
    /// Addresses only, innermost first.
    pub callchain: *const u64,
    pub callchain_len: usize,
    pub in_kernel: u32,
    /// The three weights, in cycles. Zero where the event or the CPU does not report one.
    pub memory_latency: u32,
    pub instruction_latency: u32,
    pub retirement_latency: u32,
    /// How many events it stands for: for a clock, nanoseconds. It is 0, for unknown, only if one session
    /// samples a software event both by frequency and with a period above 1.
    pub period: u64,
    /// PERFCORE_CHAIN_*.
    pub callchain_flags: u32,
    pub reserved: u32,
    /// NULL unless the session's flags ask for some. Valid during the callback.
    pub details: *const perfcore_sample_details,
}

#[repr(C)]
pub struct perfcore_mapping {
    pub pid: i32,
    pub tid: i32,
    /// 0 if it existed before the attach.
    pub time_ns: u64,
    pub addr: u64,
    pub len: u64,
    pub file_offset: u64,
    /// NULL for anonymous memory.
    pub path: *const c_char,
    /// The kernel's name for anonymous memory, such as "[heap]", or else NULL.
    pub name: *const c_char,
    /// PROT_READ, PROT_WRITE and PROT_EXEC.
    pub prot: u32,
    pub reserved: u32,
}

#[repr(C)]
pub struct perfcore_task {
    pub pid: i32,
    pub parent_pid: i32,
    pub tid: i32,
    pub parent_tid: i32,
    pub time_ns: u64,
}

/// Any callback may be NULL. They are called on one thread at a time.
#[repr(C)]
pub struct perfcore_listener {
    pub size: usize,
    pub user: *mut c_void,
    pub on_sample: Option<unsafe extern "C" fn(user: *mut c_void, sample: *const perfcore_sample)>,
    pub on_mmap: Option<unsafe extern "C" fn(user: *mut c_void, mapping: *const perfcore_mapping)>,
    pub on_fork: Option<unsafe extern "C" fn(user: *mut c_void, task: *const perfcore_task)>,
    pub on_exit: Option<unsafe extern "C" fn(user: *mut c_void, task: *const perfcore_task)>,
    pub on_lost: Option<unsafe extern "C" fn(user: *mut c_void, records: u64)>,
    /// The last callback of each run.
    pub on_stop: Option<unsafe extern "C" fn(user: *mut c_void)>,
}

/// Totals since the last attach.
#[repr(C)]
pub struct perfcore_session_stats {
    /// Set this before the call.
    pub size: usize,
    /// Delivered.
    pub samples: u64,
    /// Records that did not fit in a ring.
    pub lost: u64,
    /// How often the kernel paused an event for sampling too fast.
    pub throttles: u64,
    /// Records that were malformed or unknown.
    pub skipped: u64,
    /// Second reports that were dropped, from threads born during the attach.
    pub duplicates: u64,
    /// The size that each ring got.
    pub ring_bytes: usize,
    pub descriptors: usize,
    pub rings: u32,
    /// PERFCORE_STATS_*.
    pub flags: u32,
}
