//! How much locked memory this process may use for rings.

use super::refusal::Access;
use crate::sys::os::process;
use crate::sys::proc::procfs::PROC;
use crate::sys::proc::sysfs::SYS;

const CAP_IPC_LOCK: u64 = 1 << 14;

/// How much memory rings may take. The kernel charges the shared part first.
#[derive(Clone, Copy)]
pub struct RingAllowance {
    /// `perf_event_mlock_kb` for each CPU, which all of this user's processes share.
    pub shared_bytes: u64,
    /// This process's `RLIMIT_MEMLOCK`.
    pub own_bytes: u64,
}

impl RingAllowance {
    /// `None` if there is no limit.
    pub fn find() -> Option<Self> {
        let access = Access::probe(PROC);
        let per_cpu = PROC.kernel_setting("perf_event_mlock_kb")? as u64 * 1024;
        let shared_bytes = per_cpu * SYS.cpus("online").ok()?.len() as u64;
        let own_bytes = process::locked_memory_limit().ok()?.soft;
        let is_limited = access.capabilities & CAP_IPC_LOCK == 0
            && access.paranoid != Some(-1)
            && shared_bytes.checked_add(own_bytes).is_some();
        is_limited.then_some(Self { shared_bytes, own_bytes })
    }

    pub fn total_bytes(self) -> u64 {
        self.shared_bytes + self.own_bytes
    }

    /// The most that a session should give each of its rings unasked. It takes either what any other
    /// process can match from its own limit, or under a third of what they all share. And it leaves
    /// some for this process's other measurements.
    pub fn default_ring_bytes(self, rings: u64, page: u64) -> u64 {
        let from_own_limit = self.own_bytes / rings;
        // Each ring also has a header page.
        let from_shared = (self.shared_bytes * 3 / 10 / rings).saturating_sub(page);
        self.largest_ring_bytes(rings, page)
            .min(1 << from_own_limit.max(from_shared).max(page).ilog2())
    }

    /// The most for each ring that leaves some for this process's other measurements. Other processes
    /// still have their own limits.
    pub fn largest_ring_bytes(self, rings: u64, page: u64) -> u64 {
        const SPARE_BYTES: u64 = 2 << 20;
        let total = self.total_bytes();
        1 << ((total - SPARE_BYTES.min(total / 4)) / rings).max(page).ilog2()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// By the kernel's arithmetic, on machines that cannot be had.
    #[test]
    fn three_processes_get_default_rings_on_any_machine() {
        for (page, cpus) in [4 << 10, 16 << 10, 64 << 10]
            .into_iter()
            .flat_map(|page| [2, 8, 64, 256, 1024].map(|cpus| (page, cpus)))
        {
            let allowance =
                RingAllowance { shared_bytes: ((512 << 10) + page) * cpus, own_bytes: 8 << 20 };
            let first = allowance.default_ring_bytes(cpus, page);
            let mut shared_left = allowance.shared_bytes;
            for process in 1..=3 {
                let needed = |ring: u64| (ring + page) * cpus;
                let fitting = (0..2)
                    .map(|halvings| first >> halvings)
                    .find(|&ring| needed(ring) <= shared_left + allowance.own_bytes);
                let ring = fitting
                    .unwrap_or_else(|| panic!("process {process}, {cpus} CPUs, pages of {page}"));
                assert!(
                    ring >= 64 << 10,
                    "{ring} for process {process}, {cpus} CPUs, pages of {page}"
                );
                shared_left = shared_left.saturating_sub(needed(ring));
            }
        }
    }
}
