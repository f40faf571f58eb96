//! How long a fault took.
//!
//! `page-faults` fires as the kernel begins to handle a fault, and `minor-faults` or `major-faults` as it is
//! done. The time between their stamps includes the rest of the first sample, and leaves out the CPU's way
//! into the kernel and back. Both are much the same for any fault. So a process measures once how the time that
//! some faults take without sampling differs from that between their stamps, and adds that to every other.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use perf_event_open_sys::bindings as abi;

use crate::sys::os::clock;
use crate::sys::os::mapping::{ScratchPages, page_size};
use crate::sys::perf::event::{self, Link, Target};
use crate::sys::perf::record::Layout;
use crate::sys::perf::ring::Ring;
use crate::sys::perf::tagged_fd::OwnedEvent;
use crate::{attach, session};

const PAGES: usize = 16;
const ROUNDS: usize = 3;
const RING_BYTES: usize = 16 << 10;
const NOT_MEASURED: i64 = i64::MIN;

static CORRECTION_NS: AtomicI64 = AtomicI64::new(NOT_MEASURED);

/// The sample from the start of a fault.
#[derive(Clone, Copy)]
pub struct FaultEntry {
    pub time: u64,
    pub addr: u64,
    /// Of the page that was mapped there, or 0.
    pub page_bytes: Option<u64>,
}

fn mean_without_sampling(pages: &ScratchPages) -> Option<u64> {
    pages.discard().ok()?;
    let began = clock::now_ns(libc::CLOCK_MONOTONIC);
    pages.read_each();
    Some((clock::now_ns(libc::CLOCK_MONOTONIC) - began) / PAGES as u64)
}

fn open_sampler(config: u32, link: Link) -> Option<OwnedEvent> {
    let mut attr = event::new_attr(abi::PERF_TYPE_SOFTWARE, config.into());
    attr.sample_period = 1;
    attr.set_exclude_kernel(1);
    attr.set_disabled(0);
    Layout::BASIC.with_page_size().apply(&mut attr);
    event::set_clock(&mut attr, Some(libc::CLOCK_MONOTONIC));
    let event = attach::open("", &attr, Target::CALLER, link, None).ok()?;
    session::remember(event.id, &attr);
    Some(event)
}

fn median_between_stamps(pages: &ScratchPages) -> Option<u64> {
    let entries = open_sampler(abi::PERF_COUNT_SW_PAGE_FAULTS, Link::Alone)?;
    let mut ring = Ring::map(entries.perf_fd(), RING_BYTES.max(page_size())).ok()?;
    let _exits =
        open_sampler(abi::PERF_COUNT_SW_PAGE_FAULTS_MIN, Link::WritingTo(entries.perf_fd()))?;
    let mut stamps = Vec::with_capacity(4 * ROUNDS * PAGES);
    for _ in 0..ROUNDS {
        pages.discard().ok()?;
        pages.read_each();
    }
    ring.drain(|raw| {
        let sample = Layout::BASIC.parse_sample(raw).filter(|_| raw.is_sample());
        stamps.extend(sample.map(|(origin, sample)| (sample.addr, origin.time)));
    });
    let of_one_fault =
        stamps.array_windows().filter(|[(entry_addr, _), (exit_addr, _)]| entry_addr == exit_addr);
    let mut times: Vec<u64> =
        of_one_fault.filter_map(|&[(_, began), (_, ended)]| ended.checked_sub(began)).collect();
    times.sort_unstable();
    times.get(times.len() / 2).copied()
}

fn measure_correction() -> Option<i64> {
    let pages = ScratchPages::new(PAGES).ok()?;
    let unsampled = (0..ROUNDS).filter_map(|_| mean_without_sampling(&pages)).min()?;
    Some(unsampled as i64 - median_between_stamps(&pages)? as i64)
}

/// Call this before the first sampler of faults is opened. Where it fails, times stay as they were stamped.
pub fn calibrate() {
    if CORRECTION_NS.load(Relaxed) == NOT_MEASURED
        && let Some(correction) = measure_correction()
    {
        CORRECTION_NS.store(correction, Relaxed);
    }
}

impl FaultEntry {
    /// `None` if it is not the start of the fault that ended then, at that address.
    pub fn duration_until(self, time: u64, addr: u64, page_bytes: u64) -> Option<u64> {
        let between_stamps =
            time.checked_sub(self.time).filter(|_| self.addr ^ addr < page_bytes)?;
        let correction = Some(CORRECTION_NS.load(Relaxed)).filter(|&known| known != NOT_MEASURED);
        Some(
            between_stamps
                .saturating_add_signed(correction.unwrap_or(0))
                .max(between_stamps / 4)
                .max(1),
        )
    }
}
