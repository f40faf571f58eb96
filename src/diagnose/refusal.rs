//! Why the kernel refused to open an event, and what to change.

use crate::error::Error;
use crate::sys::Errno;
use crate::sys::os::{environment, process};
use crate::sys::perf::event;
use crate::sys::proc::procfs::{PROC, ProcFs};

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
pub(super) struct Access {
    reaches_kernel: bool,
    pub paranoid: Option<i64>,
    pub capabilities: u64,
}

impl Access {
    pub fn probe(proc: ProcFs<'_>) -> Self {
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

#[cfg(test)]
mod tests {
    use super::*;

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
