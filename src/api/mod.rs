//! The safe API that `lib.rs` exports, and that the other front ends are built on.
//!
//! A handle checks its arguments, rehearses, and joins a measurement to its reports. The calls that run
//! inside a measurement are `#[inline(never)]` and not generic, so that callers run the very code that
//! was rehearsed. What is `pub(crate)` here is for C: callers with buffers, handles and entry points of
//! their own.

pub mod count_report;
pub mod counters;
pub mod diagnosis;
pub mod diff;
pub mod faults;
pub mod guard;
mod limits;
pub mod listener;
pub mod output;
pub mod prefault;
pub mod profile;
pub mod regions;
pub mod sample_details;
pub mod series;
pub mod session;
pub mod snapshot;
pub mod symbolizer;

pub(crate) use crate::faultless::rehearsal::Rehearsal;
