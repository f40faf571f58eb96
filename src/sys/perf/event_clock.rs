//! The clock that records are stamped with.

use crate::sys::os::clock::now_ns;
use crate::sys::proc::procfs::PROC;

/// CLOCK_MONOTONIC as perf events stamp it, outside any time namespace.
#[derive(Clone, Copy)]
pub struct EventClock {
    namespace_offset: i64,
}

impl EventClock {
    pub fn new() -> Self {
        Self { namespace_offset: PROC.time_namespace_offset(libc::CLOCK_MONOTONIC) }
    }

    pub fn now_ns(self) -> u64 {
        now_ns(libc::CLOCK_MONOTONIC).wrapping_add_signed(-self.namespace_offset)
    }

    /// As the program's own clock would have it.
    pub fn to_monotonic(self, stamp: u64) -> u64 {
        stamp.wrapping_add_signed(self.namespace_offset)
    }
}
