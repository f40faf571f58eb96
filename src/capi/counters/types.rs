//! The structs and constants that counters and series share.

use std::ffi::c_char;
use std::mem::MaybeUninit;

use crate::capi::arguments::{self, known_flags, optional_text, task_id};
use crate::{CounterOptions, Error, LatencyMode, Result, Scope, Value, ValueFlags};

/// One thread; by default the caller.
pub const PERFCORE_SCOPE_THREAD: u32 = 0;
/// Every thread of a process, present and future.
pub const PERFCORE_SCOPE_PROCESS: u32 = 1;
/// Everything that runs on some CPUs.
pub const PERFCORE_SCOPE_CPUS: u32 = 2;

/// It never ran, or had no samples: `value` is NaN.
pub const PERFCORE_VALUE_NOT_COUNTED: u32 = 1;
/// It shared a counter and was scaled up, or some of its samples were lost.
pub const PERFCORE_VALUE_ESTIMATED: u32 = 2;
/// Kernel mode was not permitted, and is left out.
pub const PERFCORE_VALUE_USER_ONLY: u32 = 4;
/// Perf events or descriptors were not to be had, so it is from the kernel's other accounts: rusage, or powercap.
pub const PERFCORE_VALUE_FROM_RUSAGE: u32 = 8;
/// Forked children are counted too, as the kernel is older than 5.13.
pub const PERFCORE_VALUE_WITH_CHILDREN: u32 = 16;
/// Some calls of the region ended out of order and are left out, or overlapped one that did.
pub const PERFCORE_VALUE_OUT_OF_ORDER: u32 = 32;
/// The kernel counts this event as if one of its modifiers were not there, as for task-clock:k.
pub const PERFCORE_VALUE_MODIFIER_IGNORED: u32 = 64;
/// Only one kind of core has this event, so some of the chosen CPUs are left out.
pub const PERFCORE_VALUE_SOME_CPUS: u32 = 128;

const _: () = assert!(
    PERFCORE_VALUE_NOT_COUNTED == ValueFlags::NOT_COUNTED.bits()
        && PERFCORE_VALUE_ESTIMATED == ValueFlags::ESTIMATED.bits()
        && PERFCORE_VALUE_USER_ONLY == ValueFlags::USER_ONLY.bits()
        && PERFCORE_VALUE_FROM_RUSAGE == ValueFlags::FROM_RUSAGE.bits()
        && PERFCORE_VALUE_WITH_CHILDREN == ValueFlags::WITH_CHILDREN.bits()
        && PERFCORE_VALUE_OUT_OF_ORDER == ValueFlags::OUT_OF_ORDER.bits()
        && PERFCORE_VALUE_MODIFIER_IGNORED == ValueFlags::MODIFIER_IGNORED.bits()
        && PERFCORE_VALUE_SOME_CPUS == ValueFlags::SOME_CPUS.bits()
);

/// How the samples of an event with the R modifier become its value.
pub const PERFCORE_LATENCY_MEAN: u32 = 0;
pub const PERFCORE_LATENCY_MIN: u32 = 1;
pub const PERFCORE_LATENCY_MAX: u32 = 2;
pub const PERFCORE_LATENCY_LAST: u32 = 3;

/// Each read of a retirement latency covers the samples since the one before, not since the start.
pub const PERFCORE_COUNTERS_LATENCY_SINCE_READ: u32 = 1;

#[repr(C)]
pub struct perfcore_counters_opts {
    pub size: usize,
    /// PERFCORE_SCOPE_*.
    pub scope: u32,
    /// A tid or a pid; 0 is the caller's.
    pub id: i32,
    /// For PERFCORE_SCOPE_CPUS, such as "0-3,8". NULL is every online CPU that the PMU covers.
    pub cpus: *const c_char,
    /// PERFCORE_COUNTERS_*.
    pub flags: u32,
    /// PERFCORE_LATENCY_*.
    pub latency_mode: u32,
}

#[repr(C)]
pub struct perfcore_value {
    pub raw: u64,
    /// Scaled for multiplexing, in the event's unit.
    pub value: f64,
    /// The share of the enabled time that it was counting, 0 to 1.
    pub running: f64,
    /// PERFCORE_VALUE_*.
    pub flags: u32,
    pub reserved: u32,
    /// The samples behind a retirement latency, or the ticks that a series has delivered.
    pub samples: u64,
    /// How many more were lost.
    pub lost: u64,
}

impl From<Value> for MaybeUninit<perfcore_value> {
    #[inline(always)]
    fn from(value: Value) -> Self {
        Self::new(value.into())
    }
}

impl From<Value> for perfcore_value {
    #[inline(always)]
    fn from(Value { raw, value, running, flags, samples, lost }: Value) -> Self {
        Self { raw, value, running, flags: flags.bits(), reserved: 0, samples, lost }
    }
}

/// # Safety
///
/// `opts` must be NULL or as large as it states, with terminated strings.
pub unsafe fn options(opts: *const perfcore_counters_opts) -> Result<CounterOptions> {
    // SAFETY: by the caller's promise.
    let opts = unsafe { arguments::options(opts, "opts") }?;
    // SAFETY: the same.
    let cpus = unsafe { optional_text(opts.cpus, "opts->cpus") }?;
    known_flags(opts.flags, PERFCORE_COUNTERS_LATENCY_SINCE_READ, "opts->flags")?;
    let scope = match (opts.scope, opts.id, cpus) {
        (PERFCORE_SCOPE_THREAD, id, None) => {
            task_id(id, "opts->id")?.map_or(Scope::ThisThread, Scope::Thread)
        }
        (PERFCORE_SCOPE_PROCESS, id, None) => {
            task_id(id, "opts->id")?.map_or(Scope::ThisProcess, Scope::Process)
        }
        (PERFCORE_SCOPE_CPUS, 0, None) => Scope::AllCpus,
        (PERFCORE_SCOPE_CPUS, 0, Some(list)) => Scope::Cpus(list.into()),
        _ => {
            return Err(Error::invalid(
                "opts->scope must be a thread or a process, with an id, or CPUs, with cpus",
            ));
        }
    };
    let latency_mode = match opts.latency_mode {
        PERFCORE_LATENCY_MEAN => LatencyMode::Mean,
        PERFCORE_LATENCY_MIN => LatencyMode::Minimum,
        PERFCORE_LATENCY_MAX => LatencyMode::Maximum,
        PERFCORE_LATENCY_LAST => LatencyMode::Last,
        _ => return Err(Error::invalid("opts->latency_mode is not one of PERFCORE_LATENCY_*")),
    };
    Ok(CounterOptions {
        scope,
        latency_mode,
        latency_since_read: opts.flags != 0,
        allow_unavailable: false,
    })
}
