//! Results as text and as files.

pub mod diagnosis;
mod folded;
pub mod guard;
mod html;
mod pprof;
pub mod profile;
pub mod regions;
mod summary;
pub mod text;
mod trace;
