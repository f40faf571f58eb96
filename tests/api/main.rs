//! The Rust API against the real kernel, with exact counts.
//!
//! Those that need perf events are ignored by default. `scripts/test` runs them where it can, one at a time,
//! as a fork in one test would make another's memory fault.

#![allow(unsafe_code, clippy::undocumented_unsafe_blocks, clippy::missing_safety_doc)]

mod counting;
mod handles;
mod sampling;
mod support;
