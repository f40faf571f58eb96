//! Counting: how many of an event happened, without saying where.

pub mod counters;
pub mod fault_counts;
pub mod faults;
pub mod flags;
pub mod regions;
pub mod rusage;
pub mod series;
mod tree_usage;
