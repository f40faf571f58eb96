//! Threads, processes, memory, descriptors and the loader.

pub mod clock;
pub mod descriptor_limit;
pub mod detached_process;
pub mod environment;
pub mod epoch;
#[cfg_attr(not(feature = "own-heap"), allow(dead_code))]
pub mod heap;
pub mod host_malloc;
pub mod loader;
pub mod lock;
pub mod mailbox;
pub mod mapped_file;
pub mod mapping;
pub mod marked_fd;
pub mod output;
pub mod poll;
pub mod populate;
pub mod process;
pub mod process_local;
pub mod residency;
pub mod robust_lock;
pub mod sanitizer;
mod signals;
pub mod spawn;
pub mod stack;
pub mod thread;
