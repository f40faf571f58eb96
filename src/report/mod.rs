//! Results as text and as bytes. These functions are pure: they read no file and ask the kernel nothing.

mod costs;
pub mod counts;
pub mod diff;
mod file_order;
mod folded;
pub mod formula;
pub mod guard;
pub mod metrics;
pub mod page;
pub mod pprof;
pub mod profile;
mod prometheus;
mod realtime;
pub mod regions;
mod short_names;
pub mod summary;
#[cfg(test)]
mod tests;
pub mod text;
mod trace;
mod values;
