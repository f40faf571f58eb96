//! Tries every interleaving of the lock-free structures, with loom.
//!
//! The modules below are the library's own files. Only what they are built from is replaced: the
//! atomics by loom's, and wiped memory by a vector.

#![allow(dead_code)]

mod models;

#[path = "../../src/count"]
mod count {
    pub mod fault_counts;
    pub mod flags;

    pub mod faults {
        pub mod lifetime;
    }

    pub mod regions {
        pub mod share;
        pub mod totals;
    }
}

#[path = "../../src/faultless"]
mod faultless {
    pub mod free_list;
    pub mod queue;

    pub mod sync {
        // Loom's atomics are not valid as zeros, so this stands in as a derive that does no harm.
        pub use std::fmt::Debug as Zeroable;

        pub use loom::sync::atomic::{AtomicU32, AtomicU64, fence};

        pub fn back_off(_attempts_so_far: u32) {
            loom::thread::yield_now();
        }
    }

    pub mod wiped {
        pub struct Wiped<T>(Vec<T>);

        impl<T: Default> Wiped<T> {
            pub fn new(count: usize) -> crate::sys::SysResult<Self> {
                Ok(Self((0..count).map(|_| T::default()).collect()))
            }
        }

        impl<T> std::ops::Deref for Wiped<T> {
            type Target = [T];

            fn deref(&self) -> &[T] {
                &self.0
            }
        }
    }
}

mod sys {
    pub type SysResult<T> = Result<T, std::convert::Infallible>;
}
