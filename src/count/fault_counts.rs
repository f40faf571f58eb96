//! A count for each of the two kinds of page fault.

use std::sync::atomic::Ordering::{Acquire, Release};

use crate::faultless::sync::AtomicU64;

/// How many page faults of each kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Faults {
    /// Minor faults, which were served from memory.
    pub soft: u64,
    /// Major faults, which had to wait, usually for a disk.
    pub hard: u64,
}

impl Faults {
    /// Both kinds together.
    pub fn total(self) -> u64 {
        self.soft + self.hard
    }
}

/// Each count is atomic by itself, but the pair is not.
#[derive(Default)]
#[repr(C)]
pub struct AtomicFaults {
    soft: AtomicU64,
    hard: AtomicU64,
}

impl AtomicFaults {
    pub fn load(&self) -> Faults {
        Faults { soft: self.soft.load(Acquire), hard: self.hard.load(Acquire) }
    }

    pub fn store(&self, faults: Faults) {
        self.soft.store(faults.soft, Release);
        self.hard.store(faults.hard, Release);
    }
}
