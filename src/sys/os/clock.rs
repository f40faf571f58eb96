//! POSIX clocks.

use crate::sys::{SysResult, syscall};

const ZERO: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 0 };

fn nanoseconds(time: libc::timespec) -> u64 {
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Zero for a clock that does not exist.
pub fn now_ns(clock: i32) -> u64 {
    let mut now = ZERO;
    // SAFETY: `now` is writable. libc's version avoids a system call.
    unsafe { libc::clock_gettime(clock, &mut now) };
    nanoseconds(now)
}

pub fn resolution_ns(clock: i32) -> SysResult<u64> {
    let mut resolution = ZERO;
    // SAFETY: `resolution` is writable.
    unsafe { syscall!(SYS_clock_getres, clock, &raw mut resolution) }
        .map(|_| nanoseconds(resolution))
}

/// The CPU time of a whole process, or of one thread of this process.
pub fn cpu_time_ns(id: i32, is_thread: bool) -> SysResult<u64> {
    const SCHEDULER_TIME: i32 = 2;
    let clock = !id << 3 | i32::from(is_thread) << 2 | SCHEDULER_TIME;
    let mut time = ZERO;
    // SAFETY: `time` is writable.
    unsafe { syscall!(SYS_clock_gettime, clock, &raw mut time) }.map(|_| nanoseconds(time))
}
