//! Opens each CPU's rings, as large as locked memory allows.

use super::config::Config;
use super::cpu_ring::{CpuRing, OwnedRing};
use super::plan::{Plan, Planned};
use crate::attach::Budget;
use crate::diagnose::{self, RingAllowance};
use crate::error::Result;
use crate::sys::Errno;
use crate::sys::os::mapping::page_size;
use crate::sys::perf::ring::Ring;
use crate::sys::proc::cpus::CpuSet;

/// That is the whole stack of nearly all samples of a compiler or an interpreter.
const LARGEST_STACK_COPY: usize = 16 << 10;
const FEWEST_COPIES_IN_A_RING: usize = 32;
const LEAST_BYTES_FOR_COPIES: usize = 512 << 10;
const MOST_BYTES_FOR_COPIES: usize = 64 << 20;
const WAKE_AT_FRACTION_OF_COPIES: usize = 16;

/// For each CPU.
#[derive(Clone, Copy)]
pub struct RingSizes {
    pub main: usize,
    /// Zero without companions.
    pub copies: usize,
}

/// What is asked for, rounded up to what the kernel accepts.
pub fn wanted_ring_bytes(config: &Config) -> usize {
    config.ring_bytes.max(page_size()).next_power_of_two()
}

impl RingSizes {
    /// By default a session leaves some locked memory for the next, and for the other measurements.
    fn first(config: &Config, plan: &Plan, cpus: usize) -> Self {
        let wanted = wanted_ring_bytes(config);
        let allowance = config.is_ring_size_default.then(RingAllowance::find).flatten();
        let page = page_size() as u64;
        let share =
            allowance.map_or(u64::MAX, |all| all.default_ring_bytes(cpus as u64, page)) as usize;
        // Few copies of the stack fit even in a large ring, so they get more than a fair share.
        let for_copies = |rings: usize| {
            let most = allowance.map_or(u64::MAX, |all| all.largest_ring_bytes(rings as u64, page));
            (4 * wanted).clamp(LEAST_BYTES_FOR_COPIES, MOST_BYTES_FOR_COPIES).min(most as usize)
        };
        if plan.has_companions() {
            let copies = for_copies((3 * cpus).div_ceil(2));
            let main = if allowance.is_some() {
                wanted.min(copies / 2).max(page as usize)
            } else {
                wanted
            };
            Self { main, copies }
        } else if plan.has_large_samples() && config.is_ring_size_default {
            Self { main: for_copies(cpus), copies: 0 }
        } else {
            Self { main: wanted.min(share), copies: 0 }
        }
    }

    /// Samples count for more than their stacks do.
    fn smaller(self) -> Self {
        match self.copies > self.main {
            true => Self { copies: self.copies / 2, ..self },
            false => Self { main: self.main / 2, ..self },
        }
    }

    pub fn stack_copy_bytes(self, planned: &Planned) -> usize {
        let ring = if planned.is_companion { self.copies } else { self.main };
        LARGEST_STACK_COPY.min(ring / FEWEST_COPIES_IN_A_RING)
    }
}

/// Maps a ring for every CPU. If the kernel refuses one, `opened` has those before it.
fn open_rings(
    config: &Config,
    cpus: &CpuSet,
    sizes: RingSizes,
    budget: &mut Budget,
    opened: &mut Vec<OwnedRing>,
) -> Result<Option<Errno>> {
    let main = (sizes.main, OwnedRing::wake_at_bytes(config, sizes.main));
    let copies = (sizes.copies, sizes.copies / WAKE_AT_FRACTION_OF_COPIES);
    for &cpu in cpus {
        for (bytes, wake_at_bytes) in [main, copies].into_iter().filter(|&(bytes, _)| bytes > 0) {
            budget.reserve(1)?;
            let owner = budget.place(OwnedRing::open_owner(config, cpu, wake_at_bytes)?)?;
            match Ring::map(owner.perf_fd(), bytes) {
                Ok(ring) => opened.push(OwnedRing::new(ring, owner)),
                Err(errno) => {
                    budget.release(owner);
                    return Ok(Some(errno));
                }
            }
        }
    }
    Ok(None)
}

/// Halves the rings until they fit in the locked memory that is left.
pub fn open_cpu_rings(
    config: &Config,
    plan: &Plan,
    cpus: &CpuSet,
    budget: &mut Budget,
) -> Result<(Vec<CpuRing>, RingSizes)> {
    let mut sizes = RingSizes::first(config, plan, cpus.len());
    let mut rings = Vec::new();
    while let Some(errno) = open_rings(config, cpus, sizes, budget, &mut rings)? {
        if !Ring::may_fit_smaller(errno, sizes.main.max(sizes.copies)) {
            return Err(diagnose::map_failed(errno));
        }
        rings.drain(..).for_each(|ring| budget.release(ring.owner));
        sizes = sizes.smaller();
    }
    let mut rings = rings.into_iter();
    let mut cpu_rings = Vec::new();
    for &cpu in cpus {
        let Some(main) = rings.next() else { break };
        let copies = if sizes.copies > 0 { rings.next() } else { None };
        cpu_rings.push(CpuRing::new(cpu, main, copies, plan));
    }
    Ok((cpu_rings, sizes))
}
