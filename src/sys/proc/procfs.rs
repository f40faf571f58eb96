//! What `/proc` says about threads and permissions.

use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fmt, fs};

use super::cpus::CpuSet;
use super::directory;
use crate::sys::cancellation::Uncancellable;
use crate::sys::{Errno, Fd, SysResult, syscall};

/// The kernel fixes its number.
const INITIAL_TIME_NAMESPACE: &[u8] = b"time:[4026531834]";
const LINK_BYTES: usize = 32;

/// `/proc` counts CPU time in hundredths of a second.
pub(super) const NANOSECONDS_PER_TICK: u64 = 10_000_000;

/// CPU time, by the mode that it was spent in.
#[derive(Clone, Copy, Default)]
pub struct ModeTimes {
    pub user_ns: u64,
    pub system_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskFaults {
    pub minor: u64,
    pub major: u64,
}

pub struct ThreadList {
    pub threads: Vec<i32>,
    pub is_complete: bool,
}

/// The path of a procfs.
#[derive(Clone, Copy)]
pub struct ProcFs<'a>(pub &'a str);

pub const PROC: ProcFs<'static> = ProcFs("/proc");

/// For files that claim no size, where `fs::read` starts with a few bytes at a time.
pub(in crate::sys) fn read_file(path: &Path) -> SysResult<Vec<u8>> {
    let _held_off = Uncancellable::begin();
    let mut bytes = Vec::with_capacity(1 << 13);
    fs::File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A directory that shows what the threads of a process share. Our own main thread may have exited.
pub fn task_of(pid: i32) -> String {
    if pid == std::process::id() as i32 { "thread-self".into() } else { pid.to_string() }
}

impl ProcFs<'_> {
    pub(super) fn read(self, path: impl AsRef<Path>) -> SysResult<String> {
        Ok(String::from_utf8_lossy_owned(read_file(&Path::new(self.0).join(path))?))
    }

    /// The start of a link's target, padded with zeros. Allocates nothing.
    fn link(self, path: &str) -> Option<[u8; LINK_BYTES]> {
        let mut whole = [0u8; 320];
        let mut target = [0; LINK_BYTES];
        write!(&mut whole[..], "{}/{path}\0", self.0).ok()?;
        // SAFETY: the path is terminated, and `target` is as long as stated.
        unsafe {
            syscall!(
                SYS_readlinkat,
                libc::AT_FDCWD,
                whole.as_ptr(),
                target.as_mut_ptr(),
                LINK_BYTES
            )
        }
        .ok()
        .map(|_| target)
    }

    /// A number in `/proc/sys/kernel`.
    pub fn kernel_setting(self, name: &str) -> Option<i64> {
        self.read(format!("sys/kernel/{name}")).ok()?.trim().parse().ok()
    }

    pub fn kernel_release(self) -> Option<String> {
        Some(self.read("sys/kernel/osrelease").ok()?.trim().to_owned())
    }

    /// The calling thread's effective capabilities, one bit each.
    pub fn capabilities(self) -> Option<u64> {
        u64::from_str_radix(&self.status_field("thread-self", "CapEff:")?, 16).ok()
    }

    /// Whether capabilities count for perf events, which they do not in a user namespace.
    pub fn in_initial_user_namespace(self) -> bool {
        let everyone = ["0", "0", "4294967295"];
        self.read("self/uid_map").map_or(true, |map| map.split_whitespace().eq(everyone))
    }

    /// The entries of a directory that are numbers, in the batches that the kernel made them in, each
    /// with the position that the kernel had reached.
    pub(super) fn numbered_entries(
        self,
        directory: &str,
        mut visit: impl FnMut(&[i32], u64),
    ) -> SysResult<()> {
        directory::list_in_batches(&Path::new(self.0).join(directory), |names, position| {
            let numbers: Vec<i32> = names.iter().filter_map(|name| name.parse().ok()).collect();
            visit(&numbers, position);
        })
    }

    /// The kernel loses its place in the list when the
    /// thread that it has reached exits, just before or just after it is listed.
    pub fn threads(self, pid: i32) -> SysResult<ThreadList> {
        let mut threads = Vec::new();
        let mut is_complete = true;
        self.numbered_entries(&format!("{pid}/task"), |batch, position| {
            threads.extend(batch);
            let listed_all_reached = position == (threads.len() + [".", ".."].len()) as u64;
            is_complete &=
                listed_all_reached && batch.last().is_none_or(|&last| self.has_thread(pid, last));
        })?;
        Ok(ThreadList { threads, is_complete })
    }

    /// The process that a thread belongs to.
    pub fn process_of(self, tid: i32) -> Option<i32> {
        self.status_field(&tid.to_string(), "Tgid:")?.parse().ok()
    }

    /// Zero for a process that does not exist.
    pub fn thread_count(self, pid: i32) -> usize {
        // A directory has two links, and one for each directory in it.
        let tasks = fs::metadata(Path::new(self.0).join(format!("{pid}/task")));
        tasks.map_or(0, |tasks| tasks.nlink().saturating_sub(2) as usize)
    }

    pub fn context_switches(self, tid: i32) -> Option<u64> {
        let status = self.read(format!("{tid}/task/{tid}/status")).ok()?;
        status
            .lines()
            .filter_map(|line| line.split_once("voluntary_ctxt_switches:"))
            .map(|(_, count)| count.trim().parse::<u64>().ok())
            .sum()
    }

    pub fn thread_name(self, pid: i32, tid: i32) -> Option<String> {
        Some(self.read(format!("{pid}/task/{tid}/comm")).ok()?.trim_end_matches('\n').to_owned())
    }

    /// A field of a task's `stat`, numbered as in proc(5).
    pub(super) fn stat_field(self, task: &str, number: usize) -> Option<String> {
        Some(
            self.read(format!("{task}/stat"))
                .ok()?
                .rsplit_once(") ")?
                .1
                .split(' ')
                .nth(number - 3)?
                .trim()
                .to_owned(),
        )
    }

    pub fn mode_times(self, task: &str) -> Option<ModeTimes> {
        let time = |field: usize| {
            Some(self.stat_field(task, field)?.parse::<u64>().ok()? * NANOSECONDS_PER_TICK)
        };
        Some(ModeTimes { user_ns: time(14)?, system_ns: time(15)? })
    }

    pub fn mode_times_of_cpus(self, cpus: &CpuSet) -> Option<ModeTimes> {
        let mut times = ModeTimes::default();
        for line in self.read("stat").ok()?.lines() {
            let Some((cpu, ticks)) = line.strip_prefix("cpu").and_then(|line| line.split_once(' '))
            else {
                continue;
            };
            if cpu.parse().is_ok_and(|cpu| cpus.contains(&cpu)) {
                let ticks: Vec<u64> = ticks.split(' ').flat_map(str::parse).collect();
                let &[user, nice, system, ..] = &ticks[..] else { return None };
                times.user_ns += (user + nice) * NANOSECONDS_PER_TICK;
                times.system_ns += system * NANOSECONDS_PER_TICK;
            }
        }
        Some(times)
    }

    pub fn heap_start(self, pid: i32) -> Option<u64> {
        self.stat_field(&task_of(pid), 47)?.parse().ok()
    }

    /// The main thread stays, as a zombie, until all others have exited and it has been waited for.
    pub fn is_running(self, pid: i32) -> bool {
        self.stat_field(&format!("{pid}/task/{pid}"), 3)
            .is_some_and(|state| state != "Z" || self.thread_count(pid) > 1)
    }

    /// Whether it is mounted, and numbers threads as the caller's PID namespace does.
    pub fn has_our_numbers(self) -> bool {
        let mut pid = [0; LINK_BYTES];
        let _ = write!(&mut pid[..], "{}", std::process::id());
        self.link("self") == Some(pid)
    }

    pub fn children_share_our_namespace(self) -> bool {
        self.link("thread-self/ns/pid") == self.link("thread-self/ns/pid_for_children")
    }

    pub fn has_swap(self) -> bool {
        // The first line has the headings.
        self.read("swaps").is_ok_and(|areas| areas.lines().count() > 1)
    }

    pub fn is_virtual_machine(self) -> bool {
        self.read("cpuinfo")
            .is_ok_and(|info| info.split_whitespace().any(|flag| flag == "hypervisor"))
    }

    fn status_field(self, task: &str, field: &str) -> Option<String> {
        let status = self.read(format!("{task}/status")).ok()?;
        Some(status.lines().find_map(|line| line.strip_prefix(field))?.trim().to_owned())
    }

    pub fn has_thread(self, pid: i32, tid: i32) -> bool {
        Path::new(self.0).join(format!("{pid}/task/{tid}")).exists()
    }

    /// Includes the one that reads the list.
    pub fn descriptors(self) -> SysResult<Vec<i32>> {
        let mut descriptors = Vec::new();
        self.numbered_entries("thread-self/fd", |batch, _| descriptors.extend(batch))?;
        Ok(descriptors)
    }

    /// Whether a thread is running, waiting for a CPU, or blocked uninterruptibly.
    pub fn is_busy(self, tid: i32) -> bool {
        self.stat_field(&format!("{tid}/task/{tid}"), 3)
            .is_some_and(|state| state == "R" || state == "D")
    }

    pub fn cpu_time_ns(self, tid: i32) -> Option<u64> {
        self.read(format!("{tid}/task/{tid}/schedstat")).ok()?.split(' ').next()?.parse().ok()
    }

    /// How many threads of the whole system are running or waiting for a CPU.
    pub fn runnable_threads(self) -> Option<u32> {
        self.read("loadavg").ok()?.split([' ', '/']).nth(3)?.parse().ok()
    }

    /// Lines of an address, a kind and a name. The addresses are zeros for a caller who may not know them.
    pub fn kernel_symbols(self) -> SysResult<Vec<u8>> {
        read_file(&Path::new(self.0).join("kallsyms"))
    }

    pub fn maps(self, task: &str) -> SysResult<Vec<u8>> {
        read_file(&Path::new(self.0).join(format!("{task}/maps")))
    }

    /// What a time namespace adds to a clock. Perf events do not apply it.
    pub fn time_namespace_offset(self, clock: i32) -> i64 {
        let name = match clock {
            libc::CLOCK_MONOTONIC | libc::CLOCK_MONOTONIC_RAW => "monotonic",
            libc::CLOCK_BOOTTIME => "boottime",
            _ => return 0,
        };
        // The file describes the namespace for children, which is ours unless we have unshared it.
        let shifted =
            self.link("self/ns/time").filter(|own| !own.starts_with(INITIAL_TIME_NAMESPACE));
        if shifted.is_none() || shifted != self.link("self/ns/time_for_children") {
            return 0;
        }
        let offsets = self.read("self/timens_offsets").unwrap_or_default();
        let parts = offsets.lines().find_map(|line| line.strip_prefix(name)).unwrap_or("");
        parts
            .split_whitespace()
            .flat_map(str::parse::<i64>)
            .fold(0, |seconds, part| seconds * 1_000_000_000 + part)
    }

    /// The minor and major faults of the thread or process in a directory. Safe in a signal handler.
    #[inline(never)]
    pub fn faults(self, task: fmt::Arguments<'_>) -> SysResult<TaskFaults> {
        let mut buffer = [0u8; 320];
        parse_stat_faults(self.read_start(format_args!("{task}/stat"), &mut buffer)?)
            .ok_or(Errno(libc::EIO))
    }

    /// Allocates nothing. Before Linux 6.15 it needs `CONFIG_SCHED_DEBUG`.
    pub fn migrations(self, tid: i32) -> Option<u64> {
        let mut buffer = [0u8; 640];
        let text = self.read_start(format_args!("{tid}/task/{tid}/sched"), &mut buffer).ok()?;
        let line = text
            .rsplit(|&byte| byte == b'\n')
            .find(|line| line.starts_with(b"se.nr_migrations "))?;
        str::from_utf8(line).ok()?.rsplit(' ').next()?.parse().ok()
    }

    fn read_start<'a>(self, path: fmt::Arguments<'_>, buffer: &'a mut [u8]) -> SysResult<&'a [u8]> {
        if !self.has_our_numbers() {
            return Err(Errno(libc::ESRCH));
        }
        write!(&mut buffer[..], "{}/{path}\0", self.0)?;
        let flags = libc::O_RDONLY | libc::O_CLOEXEC;
        // SAFETY: `buffer` holds a terminated path, and is then written within its length.
        let length = unsafe {
            let file = Fd(syscall!(SYS_openat, libc::AT_FDCWD, buffer.as_ptr(), flags)? as i32);
            syscall!(SYS_read, file.raw(), buffer.as_mut_ptr(), buffer.len())?
        };
        Ok(&buffer[..length])
    }
}

fn parse_stat_faults(stat: &[u8]) -> Option<TaskFaults> {
    // The name before this parenthesis may hold any byte.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    let mut fields = str::from_utf8(after_name).ok()?.split_ascii_whitespace();
    // They are fields 10 and 12 of proc(5), and the first after the name is field 3.
    let minor = fields.nth(7)?.parse().ok()?;
    let major = fields.nth(1)?.parse().ok()?;
    Some(TaskFaults { minor, major })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn stat_faults_are_found_after_any_name(name in "[ ()0-9a-z\n]{0,15}", minor: u64, major: u64) {
            let stat = format!("77 ({name}) S 1 77 77 0 -1 4194368 {minor} 5 {major} 6 0 0");
            prop_assert_eq!(parse_stat_faults(stat.as_bytes()), Some(TaskFaults { minor, major }));
        }

        #[test]
        fn short_stat_lines_are_refused(bytes in prop::collection::vec(any::<u8>(), 0..18)) {
            prop_assert_eq!(parse_stat_faults(&bytes), None);
        }
    }
}
