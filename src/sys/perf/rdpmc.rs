//! Reads a hardware counter from user space, on the thread that it counts.

use std::arch::asm;
use std::sync::atomic::{Ordering, compiler_fence};

use bytemuck::Zeroable;
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::event::{Attr, PerfFd};
use super::ring_mapping::RingMapping;
use crate::sys::SysResult;
use crate::sys::proc::procfs::PROC;

const CAN_READ: u64 = 1 << 2;
const HAS_TIME: u64 = 1 << 3;
const HAS_SHORT_TIME: u64 = 1 << 5;

/// A count, and for how many nanoseconds its event was enabled and really counting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
pub struct Reading {
    pub raw: u64,
    pub enabled: u64,
    pub running: u64,
}

/// On arm64 an event of the core PMU has to ask for it.
pub fn request_access(attr: &mut Attr) {
    if cfg!(target_arch = "aarch64") && PROC.kernel_setting("perf_user_access") == Some(1) {
        attr.config1 |= 1 << 1;
    }
}

/// The index of the page, which is the counter's number plus one.
///
/// # Safety
///
/// The event's page must say that this thread may read the counter.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn read_counter(index: u32) -> Option<u64> {
    /// Top-down metrics are fractions packed into one register, which the kernel has to unpack.
    const METRICS: u32 = 1 << 29;
    let number = index.checked_sub(1).filter(|number| number & METRICS == 0)?;
    let low: u64;
    let high: u64;
    // SAFETY: the caller has seen that the kernel allows it.
    unsafe {
        asm!("rdpmc", in("ecx") number, out("rax") low, out("rdx") high, options(nostack, preserves_flags))
    };
    Some(high << 32 | low)
}

/// # Safety
///
/// The event's page must say that this thread may read the counter.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
unsafe fn read_counter(index: u32) -> Option<u64> {
    let number = u64::from(index).checked_sub(1).filter(|&number| number < 32)?;
    let value: u64;
    // SAFETY: the caller has seen that the kernel allows it, and the jump stays in the table. The
    // register's number is part of the instruction, so there is an entry for each.
    unsafe {
        asm!(
            "adr {value}, 2f", "add {value}, {value}, {number}, lsl 3", "br {value}", "2:",
            ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30",
            "mrs {value}, pmevcntr\\n\\()_el0", "b 3f", ".endr",
            "mrs {value}, pmccntr_el0", "3:",
            value = out(reg) value, number = in(reg) number, options(nostack, preserves_flags),
        );
    }
    Some(value)
}

#[inline(always)]
fn cycles() -> u64 {
    // SAFETY: called only where the kernel offers this clock to user space.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        return std::arch::x86_64::_rdtsc();
        #[cfg(target_arch = "aarch64")]
        {
            let cycles: u64;
            asm!("mrs {}, cntvct_el0", out(reg) cycles, options(nostack, preserves_flags));
            cycles
        }
    }
}

/// An event's header page.
pub struct UserPage(RingMapping);

macro_rules! field {
    ($page:expr, $($name:tt)+) => {
        // SAFETY: the page is mapped, and the kernel may change it at any time.
        unsafe { (&raw const (*$page.0.base.cast::<perf_event_mmap_page>()).$($name)+).read_volatile() }
    };
}

/// A reading that holds if the page's sequence number is still the same afterwards.
struct Attempt {
    reading: Reading,
    sequence: u32,
}

impl UserPage {
    /// `None` if user space may not read this event.
    pub fn map(event: PerfFd) -> SysResult<Option<Self>> {
        let page = Self::map_any(event)?;
        Ok((field!(page, __bindgen_anon_1.capabilities) & CAN_READ != 0).then_some(page))
    }

    /// For `sequence` alone.
    pub fn map_any(event: PerfFd) -> SysResult<Self> {
        let page = Self(RingMapping::new(event, 0, libc::PROT_READ)?);
        // On some kernels the first read faults.
        page.sequence();
        Ok(page)
    }

    /// Changes whenever the event is put on a CPU.
    #[inline(always)]
    pub fn sequence(&self) -> u32 {
        compiler_fence(Ordering::SeqCst);
        field!(self, lock)
    }

    /// The count with the times as of when the event was last put on the CPU.
    #[inline(always)]
    fn attempt(&self) -> Option<Attempt> {
        let sequence = field!(self, lock);
        compiler_fence(Ordering::SeqCst);
        if field!(self, __bindgen_anon_1.capabilities) & CAN_READ == 0 {
            return None;
        }
        let index = field!(self, index);
        let unused_bits = u32::from(field!(self, pmc_width)).wrapping_neg();
        // SAFETY: the page says that it is allowed, and 0 is refused.
        let counter = unsafe { read_counter(index) }? as i64;
        let raw = counter
            .wrapping_shl(unused_bits)
            .wrapping_shr(unused_bits)
            .wrapping_add(field!(self, offset));
        let reading = Reading {
            raw: raw as u64,
            enabled: field!(self, time_enabled),
            running: field!(self, time_running),
        };
        Some(Attempt { reading, sequence })
    }

    #[inline(always)]
    fn is_unchanged(&self, sequence: u32) -> bool {
        self.sequence() == sequence
    }

    /// The count, if the event has never had to share its counter.
    #[inline(always)]
    pub fn unshared_count(&self) -> Option<u64> {
        let Attempt { reading, sequence } = self.attempt()?;
        (reading.enabled == reading.running && self.is_unchanged(sequence)).then_some(reading.raw)
    }

    /// `None` where only the kernel can tell. The times lag if they are equal and there is no clock.
    pub fn read(&self) -> Option<Reading> {
        let Attempt { reading: Reading { raw, enabled, running }, sequence } = self.attempt()?;
        let capabilities = field!(self, __bindgen_anon_1.capabilities);
        let since = if capabilities & HAS_TIME != 0 {
            let mut cycles = cycles();
            let base = field!(self, time_cycles);
            if capabilities & HAS_SHORT_TIME != 0 {
                cycles = base.wrapping_add(cycles.wrapping_sub(base) & field!(self, time_mask));
            }
            let scaled = (u128::from(cycles) * u128::from(field!(self, time_mult)))
                >> field!(self, time_shift);
            field!(self, time_offset).wrapping_add(scaled as u64)
        } else {
            (enabled == running).then_some(0)?
        };
        self.is_unchanged(sequence).then(|| Reading {
            raw,
            enabled: enabled.wrapping_add(since),
            running: running.wrapping_add(since),
        })
    }
}
