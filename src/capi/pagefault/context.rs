//! What the library keeps inside a caller's `struct page_fault_ctx`.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};

use perf_event_open_sys::bindings::PERF_ATTR_SIZE_VER0;

use super::page_fault_ctx;
use crate::api::faults::{AtomicFaults, Kind, KindSet, Measurement, Started};
use crate::sys::Errno;
use crate::sys::os::epoch::EPOCH_BITS;
use crate::sys::perf::tagged_fd::TaggedFd;
use crate::{FaultSource, Faults};

/// The size of `perf_event_attr` in the oldest kernel headers.
const SMALLEST_ATTR: usize = PERF_ATTR_SIZE_VER0 as usize;
/// How much of an attribute describes our events: up to and including the flag bits.
const ATTR_PREFIX: usize = 48;
const ATTRS_OFFSET: usize = 16;

// The low byte of `ContextFields::state`. All clear is a context that was never started.
const RUNNING: u64 = 1;
const FAILED: u64 = 2;
const FROM_PERF_EVENTS: u64 = 4;
const FROM_RUSAGE: u64 = 8;
const EPOCH_SHIFT: u32 = 32 - EPOCH_BITS;

/// The start of a `page_fault_ctx`, which is there whatever the size of the caller's attributes.
/// The private fields lie on fields of `soft_attr` that the kernel ignores for these events.
/// All are atomic, because one thread may read a context while another ends it.
#[repr(C)]
pub struct ContextFields {
    descriptors: [AtomicI32; 2],
    failed: AtomicI32,
    flags: AtomicU32,
    soft_attr: [AtomicU64; ATTR_PREFIX / 8],
    /// The bits above, the epoch, and then the slot or, after a failure, the errno.
    state: AtomicU64,
    serial: AtomicU64,
    /// With these a forked child recognises its copies of the descriptors.
    event_ids: [AtomicU32; 2],
    finals: AtomicFaults,
}

const _: () = assert!(size_of::<ContextFields>() <= ATTRS_OFFSET + 2 * SMALLEST_ATTR);

impl ContextFields {
    /// Lays out a context that has not started. This touches all its pages before counting begins.
    ///
    /// # Safety
    ///
    /// `out` must point to a `page_fault_ctx` with attributes of `attr_size`, or of any size if
    /// that is 0. Then `hard_attr` cannot be found, and is left out.
    pub unsafe fn init<'a>(
        out: *mut page_fault_ctx,
        attr_size: usize,
        flags: u32,
        kinds: KindSet,
    ) -> &'a Self {
        let size = attr_size.max(SMALLEST_ATTR);
        // SAFETY: every write stays within two attributes of `size`, which the caller has.
        let context = unsafe {
            let attrs = out.cast::<u8>().add(ATTRS_OFFSET);
            attrs.write_bytes(0, 2 * size);
            for kind in kinds.iter().filter(|&kind| kind == Kind::Soft || attr_size != 0) {
                let mut attr = kind.attr();
                attr.size = size as u32;
                attrs.add(kind as usize * size).copy_from(ptr::from_ref(&attr).cast(), ATTR_PREFIX);
            }
            &*out.cast::<Self>()
        };
        context.flags.store(flags, Relaxed);
        context.failed.store(0, Relaxed);
        context.forget_descriptors();
        context
    }

    pub fn set_running(&self, started: &Started) {
        for (index, tagged) in started.descriptors.into_iter().enumerate() {
            self.descriptors[index]
                .store(tagged.map_or(-1, |tagged| tagged.unchecked().raw()), Relaxed);
            self.event_ids[index].store(tagged.map_or(0, TaggedFd::id), Relaxed);
        }
        let Measurement { epoch, slot, serial } = started.measurement;
        let source = match started.source {
            FaultSource::PerfEvents => FROM_PERF_EVENTS,
            FaultSource::Rusage => FROM_RUSAGE,
        };
        self.serial.store(serial, Relaxed);
        self.state.store(
            u64::from(slot) << 32 | u64::from(epoch << EPOCH_SHIFT) | source | RUNNING,
            Release,
        );
    }

    pub fn set_ended(&self, counts: Faults) {
        self.forget_descriptors();
        self.finals.store(counts);
        self.state.fetch_and(!RUNNING, Release);
    }

    pub fn set_failed(&self, errno: Errno) {
        self.forget_descriptors();
        self.failed.store(1, Relaxed);
        self.state.store((errno.0 as u64) << 32 | FAILED, Release);
    }

    fn forget_descriptors(&self) {
        self.descriptors.iter().for_each(|fd| fd.store(-1, Relaxed));
    }

    /// For a forked child, whose copies nothing else knows of.
    pub fn close_descriptors(&self) {
        for (fd, id) in self.descriptors.iter().zip(&self.event_ids) {
            TaggedFd::from_parts(fd.load(Relaxed), id.load(Relaxed)).close();
        }
    }

    #[inline(always)]
    pub fn running(&self) -> Option<Measurement> {
        let state = self.state.load(Acquire);
        (state & RUNNING != 0).then(|| Measurement {
            epoch: state as u32 >> EPOCH_SHIFT,
            slot: (state >> 32) as u32,
            serial: self.serial.load(Relaxed),
        })
    }

    /// How a context that is not running turned out.
    pub fn outcome(&self) -> Result<Faults, Errno> {
        match self.state.load(Acquire) {
            state if state & FAILED != 0 => Err(Errno((state >> 32) as i32)),
            _ => Ok(self.finals.load()),
        }
    }

    pub fn source(&self) -> Option<FaultSource> {
        match self.state.load(Acquire) & (FROM_PERF_EVENTS | FROM_RUSAGE) {
            FROM_PERF_EVENTS => Some(FaultSource::PerfEvents),
            FROM_RUSAGE => Some(FaultSource::Rusage),
            _ => None,
        }
    }
}
