//! Turns copies of a thread's stack into call chains, by the unwind tables of the process's files.
//!
//! `held` keeps those files, `tables` reads their rules, and `code_map` says which file was at an address.
//! `walk` follows one copy, and `chains` gives each sample its chain, also where a copy is short or missing.

mod chains;
mod code_map;
mod held;
mod sample_order;
mod tables;
mod walk;

pub use self::chains::Unwinder;
pub use self::code_map::NewCode;
pub use self::held::HeldFiles;
pub use self::sample_order::SampleOrder;
pub use self::tables::PLT_SECTIONS;
