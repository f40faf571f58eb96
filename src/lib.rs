//! Lets a C or C++ program on Linux measure itself through perf events.
//!
//! The interface is the C ABI in `capi`. `docs/architecture.md` describes the layers under it.

#[cfg(not(all(
    target_os = "linux",
    target_pointer_width = "64",
    target_endian = "little",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("perfcore supports 64-bit Linux on x86-64 and arm64");

mod attach;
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
mod preload;
mod profile;
mod report;
mod session;
#[allow(unsafe_code)]
mod sys;

pub use self::sys::os::heap::Heap;

#[cfg(feature = "own-heap")]
#[global_allocator]
static HEAP: Heap = Heap;

/// The settings of every property test: the same cases on every run.
#[cfg(test)]
fn seeded_cases() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
