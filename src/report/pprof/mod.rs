//! The pprof format, in which a profile is stored.

mod convert;
mod details;
mod proto;
mod reader;
mod tables;
#[cfg(test)]
mod tests;
mod version_1;
mod writer;

pub use self::reader::{MOST_BYTES, Unreadable, read};
pub use self::writer::write;
