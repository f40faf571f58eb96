//! Turns the records of a live process into the plain data of `analysis`.
//!
//! This is the only place where a profile reads `/proc` or the program's files.

mod address_space;
pub mod guard;
mod losses;
mod mappings;
pub mod process_symbols;
pub mod profile;
mod recorder;
mod stacks;
mod symbols;
