//! The times that the host's threads spend inside the library, whose samples are not the host's.

use std::sync::Arc;

use crate::sys::os::lock::Mutex;
use crate::sys::os::{clock, thread};

/// A call is delivered long before this many more have been made.
const REMEMBERED_CALLS: usize = 8;

/// When a thread was in one call.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct OwnTime {
    pub tid: i32,
    pub began: u64,
    /// `u64::MAX` while the call lasts.
    pub ended: u64,
}

/// The latest calls, the last one first.
pub type OwnTimes = Mutex<[OwnTime; REMEMBERED_CALLS]>;

/// Keeps the calling thread's samples from being delivered, until it is dropped.
pub struct OwnCall {
    times: Arc<OwnTimes>,
    clock: i32,
    open: OwnTime,
}

impl OwnCall {
    pub fn begin(times: Arc<OwnTimes>, clock: i32) -> Self {
        let open = OwnTime { tid: thread::id(), began: clock::now_ns(clock), ended: u64::MAX };
        let mut latest = times.lock();
        latest.rotate_right(1);
        latest[0] = open;
        drop(latest);
        Self { times, clock, open }
    }
}

impl Drop for OwnCall {
    fn drop(&mut self) {
        if let Some(time) = self.times.lock().iter_mut().find(|time| **time == self.open) {
            time.ended = clock::now_ns(self.clock);
        }
    }
}
