//! What `/proc` and `/sys` say.

pub mod cpus;
pub mod directory;
pub mod map_query;
pub mod maps;
pub mod processes;
pub mod procfs;
pub mod sysfs;
