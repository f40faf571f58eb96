//! Turns the records of live processes into the plain data of `analysis`.
//!
//! This is the only place where a profile reads `/proc` or the program's files.

mod address_space;
mod causes;
pub mod guard;
mod losses;
mod mapping_list;
mod mappings;
mod pairing;
pub mod process_symbols;
mod processes;
pub mod profile;
pub mod recorder;
mod small_processes;
mod stacks;
pub mod symbols;
mod threads;
pub mod timing;
