//! What keeps the library out of its own numbers: memory that cannot fault, also after a fork, and
//! ways to share it that take no lock.

mod free_list;
pub mod pool;
pub mod queue;
pub mod rehearsal;
pub mod sync;
pub mod thread_cell;
pub mod try_lock;
pub mod wiped;
