//! Calls of libc's `mremap`, by which `realloc` grows a large block.
//!
//! The kernel writes no record for them, and fills locked memory that grows this way without a
//! fault event. A hardware breakpoint on the function shows each call and its sizes.

use std::sync::{Arc, Weak};

use perf_event_open_sys::bindings as abi;

use crate::sys::os::loader;
use crate::sys::os::mapping::page_size;
use crate::sys::os::robust_lock::RobustLock;
use crate::sys::perf::event::{self, Link, Target};
use crate::sys::perf::ring::OverwriteRing;

const IS_X86: bool = cfg!(target_arch = "x86_64");
/// Those of the second and the third argument.
const REGISTERS: u64 = if IS_X86 { 0b11 << 3 } else { 0b11 << 1 };
// A record is a header, the registers' ABI, and then the registers in the order of their numbers.
const RECORD_BYTES: u64 = 32;
const OLD_SIZE_AT: u64 = if IS_X86 { 24 } else { 16 };
const NEW_SIZE_AT: u64 = if IS_X86 { 16 } else { 24 };

struct Shared {
    tid: i32,
    ring: Weak<OverwriteRing>,
}

/// A thread has as few as four breakpoints, so its guards share one.
static SHARED: RobustLock<Vec<Shared>> =
    RobustLock::new(Vec::new(), |half_changed| std::mem::forget(std::mem::take(half_changed)));

pub struct Remaps {
    ring: Arc<OverwriteRing>,
    position: u64,
}

fn set_breakpoint(tid: i32, address: usize) -> Option<OverwriteRing> {
    let mut attr = event::new_attr(abi::PERF_TYPE_BREAKPOINT, 0);
    attr.bp_type = abi::HW_BREAKPOINT_X;
    attr.bp_addr = address as u64;
    attr.bp_len = if IS_X86 { 8 } else { 4 };
    attr.sample_period = 1;
    attr.sample_type = abi::PERF_SAMPLE_REGS_USER.into();
    attr.sample_regs_user = REGISTERS;
    attr.set_exclude_kernel(1);
    attr.set_disabled(0);
    OverwriteRing::map(event::open(&attr, Target { tid, cpu: -1 }, Link::Alone).ok()?).ok()
}

impl Remaps {
    /// `None` where the thread has no breakpoint to spare.
    pub fn watch(tid: i32) -> Option<Self> {
        let address = loader::address_of_libcs_mremap();
        let ring = SHARED.with(|shared| {
            shared.retain(|shared| shared.ring.strong_count() > 0);
            let existing = shared.iter().find(|shared| shared.tid == tid);
            existing.and_then(|shared| shared.ring.upgrade()).or_else(|| {
                let ring = Arc::new(set_breakpoint(tid, address)?);
                shared.push(Shared { tid, ring: Arc::downgrade(&ring) });
                Some(ring)
            })
        })?;
        Some(Self { position: ring.head(), ring })
    }

    pub fn ring(&self) -> Arc<OverwriteRing> {
        self.ring.clone()
    }

    /// By how many pages the calls since the last look asked to grow. `u64::MAX` if there were too
    /// many to tell.
    pub fn take_growth(&mut self) -> u64 {
        let head = self.ring.head();
        let first = std::mem::replace(&mut self.position, head);
        if head - first > self.ring.bytes() {
            return u64::MAX;
        }
        let growth = |record: u64| {
            let old_size = self.ring.word(record + OLD_SIZE_AT);
            self.ring
                .word(record + NEW_SIZE_AT)
                .saturating_sub(old_size)
                .div_ceil(page_size() as u64)
        };
        (first..head).step_by(RECORD_BYTES as usize).map(growth).fold(0, u64::saturating_add)
    }
}
