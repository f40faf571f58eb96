//! Lets a program on Linux measure itself through perf events, without the measuring changing the answer.
//!
//! ```
//! let counter = perfcore::FaultCounter::start()?;
//! std::hint::black_box(vec![1u8; 1 << 20]);
//! let faults = counter.read()?;
//! println!("{} soft, {} hard", faults.soft, faults.hard);
//! # Ok::<(), perfcore::Error>(())
//! ```
//!
//! | Question | Handle |
//! |---|---|
//! | How many page faults did this code take? | [`FaultCounter`] |
//! | How many cycles, cache misses or other events? | [`Counters`] |
//! | What do these named parts cost, over all threads? | [`Regions`] |
//! | How does a counter move over time? | [`Series`] |
//! | Did this real-time block fault, and where? | [`Guard`] |
//! | Which lines fault, and on what? | [`Profile`] |
//! | How do I take those faults in advance? | [`prefault()`] and its kin |
//! | Give me each sample | [`Session`] |
//! | What may I measure here? | [`diagnose()`], [`list_events`] |
//!
//! A handle belongs to the process that opened it. In a forked child its calls fail with `ESTALE`.
//!
//! C and C++ get the same through `perfcore.h`. `docs/architecture.md` describes the layers.

#![warn(missing_docs)]
// Some of the lower layers serve only the C ABI and the preload.
#![cfg_attr(not(c_abi), allow(dead_code, unused_imports))]

#[cfg(not(all(
    target_os = "linux",
    target_pointer_width = "64",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("perfcore supports 64-bit Linux on x86-64 and arm64");

mod analysis;
mod api;
mod attach;
#[cfg(c_abi)]
#[allow(unsafe_code)]
mod capi;
mod clock;
mod count;
mod diagnose;
mod error;
mod event;
#[allow(unsafe_code)]
mod faultless;
#[cfg(fuzzing)]
pub mod fuzzing;
mod guard;
mod prefault;
#[cfg(c_abi)]
mod preload;
mod record;
mod report;
mod session;
#[allow(unsafe_code)]
mod sys;
mod unwind;

pub use self::analysis::cause::Cause;
pub use self::analysis::compare::{Change, Comparison};
pub use self::analysis::filter::Filter;
pub use self::api::count_report::CountReport;
pub use self::api::counters::{CounterOptions, Counters, EventLabel, Scope};
pub use self::api::diagnosis::{diagnose, list_events};
pub use self::api::diff::Diff;
pub use self::api::faults::{FaultCounter, FaultKinds};
pub use self::api::guard::{Block, BlockCosts, Guard, GuardOptions, GuardedFault};
pub use self::api::listener::{Listener, NewMapping, Sample, Task};
pub use self::api::prefault::{
    PrefaultFlags, prefault, prefault_heap, prefault_program, prefault_stack,
};
pub use self::api::profile::{Profile, ProfileOptions, ProfileTarget};
pub use self::api::regions::{Region, RegionFormat, RegionStats, Regions};
pub use self::api::sample_details::SampleDetails;
pub use self::api::series::{Series, Tick};
pub use self::api::session::{EventSpec, Session, SessionOptions, Threads};
pub use self::api::snapshot::Snapshot;
pub use self::api::symbolizer::{Frame, Symbolizer};
pub use self::clock::{Clock, ClockOffset, clock_offset};
pub use self::count::counters::LatencyMode;
pub use self::count::counters::value::Value;
pub use self::count::fault_counts::Faults;
pub use self::count::faults::FaultSource;
pub use self::count::flags::ValueFlags;
pub use self::error::{Error, Result};
pub use self::guard::Capabilities;
pub use self::record::recorder::Progress;
pub use self::report::counts::CountFormat;
pub use self::report::profile::ProfileFormat;
pub use self::session::{Rate, SessionStats};
pub use self::sys::perf::details::{Branch, MemoryAccess, MemoryLevel, MemoryOperation};
pub use self::sys::perf::record::{ChainGaps, Latencies};

#[cfg(feature = "own-heap")]
#[global_allocator]
static HEAP: sys::os::heap::Heap = sys::os::heap::Heap;

/// The settings of every property test: the same cases on every run.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
