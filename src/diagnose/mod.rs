//! Why the kernel refused to open an event, and what to change.

use crate::error::Error;
use crate::sys::Errno;
use crate::sys::os::{environment, process};
use crate::sys::perf::event;
use crate::sys::proc::procfs::{PROC, ProcFs};
use crate::sys::proc::sysfs::SYS;

const CAP_IPC_LOCK: u64 = 1 << 14;
const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_PERFMON: u64 = 1 << 38;

// The highest paranoid levels at which anyone may measure these.
pub const USER_MODE_LEVEL: i64 = 2;
pub const KERNEL_MODE_LEVEL: i64 = 1;
pub const CPU_WIDE_LEVEL: i64 = 0;

/// Whether an open failed for want of permission, or because perf events are absent altogether.
pub fn is_denial(errno: Errno) -> bool {
    matches!(errno.0, libc::EACCES | libc::EPERM | libc::ENOSYS)
}

/// Whether a denial may be answered with numbers from the kernel's other accounts.
pub fn may_fall_back(errno: Errno) -> bool {
    is_denial(errno) && !environment::flag(c"PERFCORE_NO_FALLBACK")
}

/// Why there are no hardware counters at all.
pub fn no_pmu() -> &'static str {
    match PROC.is_virtual_machine() {
        true => {
            "this virtual machine has no PMU. Enable it in the hypervisor (QEMU: `-cpu host,pmu=on`), or use a bare-metal instance"
        }
        false => {
            "the kernel found no PMU. In a virtual machine, enable it in the hypervisor; otherwise see `dmesg | grep -i pmu`"
        }
    }
}

/// What decides whether this thread may use perf events.
#[derive(Clone, Copy, Debug)]
struct Access {
    reaches_kernel: bool,
    paranoid: Option<i64>,
    capabilities: u64,
}

impl Access {
    fn probe(proc: ProcFs<'_>) -> Self {
        Self {
            reaches_kernel: event::open_reaches_kernel(),
            paranoid: proc.kernel_setting("perf_event_paranoid"),
            capabilities: proc
                .capabilities()
                .filter(|_| proc.in_initial_user_namespace())
                .unwrap_or(0),
        }
    }

    /// `needed` is the highest paranoid level at which anyone may open the event.
    fn explain(self, errno: Errno, needed: i64) -> String {
        let lacks = |capabilities: u64| self.capabilities & capabilities == 0;
        let too_paranoid = |level: i64, capability: &str| {
            format!(
                "kernel.perf_event_paranoid is {level} and the process lacks {capability}. Run \
                 `sysctl kernel.perf_event_paranoid={needed}`, or grant {capability}"
            )
        };
        match self.paranoid {
            None if !self.reaches_kernel && errno.0 == libc::ENOSYS => {
                "this kernel has no perf events. Use one built with CONFIG_PERF_EVENTS".into()
            }
            _ if !self.reaches_kernel => "a seccomp filter blocks perf_event_open, as Docker's \
                default profile does. Allow the call in the profile, or run the container with \
                `--cap-add PERFMON`"
                .into(),
            Some(level @ 3..) if lacks(CAP_SYS_ADMIN) => too_paranoid(level, "CAP_SYS_ADMIN"),
            Some(level) if level > needed && lacks(CAP_SYS_ADMIN | CAP_PERFMON) => {
                too_paranoid(level, "CAP_PERFMON")
            }
            _ => format!(
                "{errno}, and kernel.perf_event_paranoid is not the cause. Check the policy of \
                 the security module (SELinux, AppArmor or lockdown)"
            ),
        }
    }
}

/// The error for a failed open of `what`, which anyone may open at paranoid level `needed`.
#[cold]
pub fn open_failed(what: &str, errno: Errno, needed: i64) -> Error {
    let cause = match (errno.0, process::descriptor_limit()) {
        _ if is_denial(errno) => Access::probe(PROC).explain(errno, needed),
        (libc::EMFILE, Ok(limit)) => format!(
            "the process has used all {} descriptors that RLIMIT_NOFILE allows. Close some, or \
             raise the limit with `ulimit -n`",
            limit.soft
        ),
        (libc::ENFILE, _) => "the system is out of open files. Raise fs.file-max".into(),
        _ => errno.to_string(),
    };
    Error::new(errno.0, format!("cannot open {what}: {cause}"))
}

/// The error for a ring that cannot be mapped.
#[cold]
pub fn map_failed(errno: Errno) -> Error {
    match (errno.0, process::locked_memory_limit()) {
        (libc::EPERM | libc::EAGAIN, Ok(limit)) => Error::new(
            errno.0,
            format!(
                "cannot map a ring: this user's kernel.perf_event_mlock_kb and the process's \
                 RLIMIT_MEMLOCK of {} KiB are used up. Raise either, or grant CAP_IPC_LOCK",
                limit.soft / 1024
            ),
        ),
        _ => Error::system("map a ring", errno),
    }
}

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
        const SPARE_BYTES: u64 = 2 << 20;
        let total = self.total_bytes();
        let beside_own_handles = (total - SPARE_BYTES.min(total / 4)) / rings;
        let from_own_limit = self.own_bytes / rings;
        // Each ring also has a header page.
        let from_shared = (self.shared_bytes * 3 / 10 / rings).saturating_sub(page);
        1 << from_own_limit.max(from_shared).min(beside_own_handles).max(page).ilog2()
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

    #[test]
    fn each_denial_names_its_own_cause() {
        let cases = [
            (false, Some(3), 0, libc::EPERM, 2, "seccomp"),
            (false, Some(2), 0, libc::ENOSYS, 2, "seccomp"),
            (false, None, 0, libc::ENOSYS, 2, "CONFIG_PERF_EVENTS"),
            (
                true,
                Some(3),
                CAP_PERFMON,
                libc::EACCES,
                2,
                "is 3 and the process lacks CAP_SYS_ADMIN",
            ),
            (true, Some(4), 0, libc::EACCES, 2, "perf_event_paranoid=2"),
            (true, Some(2), 0, libc::EACCES, 1, "is 2 and the process lacks CAP_PERFMON"),
            (true, Some(2), 0, libc::EACCES, 2, "security module"),
            (true, Some(3), CAP_SYS_ADMIN, libc::EACCES, 1, "security module"),
        ];
        for (reaches_kernel, paranoid, capabilities, errno, needed, expected) in cases {
            let text =
                Access { reaches_kernel, paranoid, capabilities }.explain(Errno(errno), needed);
            assert!(text.contains(expected), "{text:?} lacks {expected:?}");
        }
    }
}
