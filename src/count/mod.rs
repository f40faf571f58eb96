//! Counting: how many of an event happened, without saying where.

pub mod counters;
pub mod faults;
pub mod regions;
pub mod series;
