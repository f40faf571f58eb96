//! What the lock-free structures are built from.

pub use std::sync::atomic::AtomicU64;
