//! Tells what this process made from what it inherited at a fork.

use std::sync::atomic::{AtomicU32, Ordering};

use super::process_local::ProcessLocal;
use crate::sys::SysResult;

pub const EPOCH_BITS: u32 = 24;

static EPOCH: ProcessLocal<u32> = ProcessLocal::new();
/// A child inherits this, so its epoch differs from those of all its ancestors.
static LAST_EPOCH: AtomicU32 = AtomicU32::new(0);

/// Names the process that made something, so that a forked child can tell it is not its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epoch(pub u32);

impl Epoch {
    /// Never zero.
    pub fn current() -> SysResult<Self> {
        let next = || LAST_EPOCH.fetch_add(1, Ordering::Relaxed) % ((1 << EPOCH_BITS) - 1) + 1;
        EPOCH.get_or_init(next).map(|&epoch| Self(epoch))
    }

    #[inline(always)]
    pub fn is_current(self) -> bool {
        EPOCH.get() == Some(&self.0)
    }
}
