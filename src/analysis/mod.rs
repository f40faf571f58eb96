//! A finished profile as plain data, and the questions that reports ask of it.
//!
//! Nothing here touches a live process, a file or the kernel, and nothing here imports another layer.

pub mod advice;
pub mod blame;
pub mod cause;
pub mod caveats;
pub mod compare;
mod consistency;
pub mod data;
pub mod durations;
pub mod filter;
pub mod frames;
pub mod histogram;
pub mod interner;
pub mod labels;
#[cfg(test)]
pub mod made_up;
pub mod pages;
pub mod quantiles;
pub mod rank;
pub mod realtime;
pub mod reserved;
pub mod table;
