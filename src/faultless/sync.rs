//! What the lock-free structures are built from. `tests/loom` compiles those structures against its
//! own version of this module, and tries every interleaving.

pub use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::time::Duration;

pub use bytemuck::Zeroable;

const ATTEMPTS_WITHOUT_SLEEP: u32 = 100;

/// Lets another thread go on, before the caller looks once more. That thread may be waiting for this CPU.
pub fn back_off(attempts_so_far: u32) {
    if attempts_so_far >= ATTEMPTS_WITHOUT_SLEEP {
        std::thread::sleep(Duration::from_micros(100));
    }
}
