//! The times that the host's threads spend inside the library, whose samples are not the host's.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::reader::SharedState;
use crate::sys::os::{clock, thread};

pub type OwnTime = (i32, RangeInclusive<u64>);

/// The latest first. A call is delivered long before this many more have been made.
pub type OwnTimes = [OwnTime; 8];

/// Keeps the calling thread's samples from being delivered, until it is dropped.
pub struct OwnCall {
    shared: Arc<SharedState>,
    clock: i32,
    open: OwnTime,
}

impl OwnCall {
    pub fn begin(shared: Arc<SharedState>, clock: i32) -> Self {
        let open = (thread::id(), clock::now_ns(clock)..=u64::MAX);
        let mut times = shared.own_times.lock();
        times.rotate_right(1);
        times[0] = open.clone();
        drop(times);
        Self { shared, clock, open }
    }
}

impl Drop for OwnCall {
    fn drop(&mut self) {
        if let Some((_, during)) =
            self.shared.own_times.lock().iter_mut().find(|time| **time == self.open)
        {
            *during = *during.start()..=clock::now_ns(self.clock);
        }
    }
}
