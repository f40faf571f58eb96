//! The C ABI: checks pointers, calls the safe API, and turns errors and panics into codes.
//!
//! Doc comments on public items become the headers' comments, without their `# Safety` sections.

#![allow(non_camel_case_types)]

mod arguments;
mod clock;
mod counters;
pub mod error;
mod guard;
mod machine;
mod pagefault;
mod prefault;
mod profile;
mod regions;
mod series;
mod session;
mod symbolizer;
mod version;
