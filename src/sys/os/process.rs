//! The calling process: its limits, its descriptors, its forks and its exit.

use std::ffi::CStr;
use std::os::fd::AsRawFd;

use super::thread::pthread_result;
use crate::sys::cancellation::Uncancellable;
use crate::sys::{SysResult, syscall};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Limit {
    pub soft: u64,
    pub hard: u64,
}

pub fn id() -> i32 {
    std::process::id() as i32
}

/// Running or not. None is reaped.
pub fn has_children() -> bool {
    let options = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: both pointers may be null.
    unsafe { syscall!(SYS_waitid, libc::P_ALL, 0, 0, options, 0) }.is_ok()
}

/// The owner of the files that it creates.
pub fn user() -> u32 {
    // SAFETY: takes no pointer.
    unsafe { libc::geteuid() }
}

fn limit(resource: u32) -> SysResult<Limit> {
    let mut limit = Limit { soft: 0, hard: 0 };
    // SAFETY: `Limit` has the layout of `struct rlimit64`.
    unsafe { syscall!(SYS_prlimit64, 0, resource, 0, &raw mut limit) }.map(|_| limit)
}

pub fn descriptor_limit() -> SysResult<Limit> {
    limit(libc::RLIMIT_NOFILE)
}

pub fn locked_memory_limit() -> SysResult<Limit> {
    limit(libc::RLIMIT_MEMLOCK)
}

pub fn file_size_limit() -> SysResult<Limit> {
    limit(libc::RLIMIT_FSIZE)
}

/// Returns the limit that it replaced.
pub fn replace_descriptor_limit(limit: Limit) -> SysResult<Limit> {
    let mut replaced = Limit { soft: 0, hard: 0 };
    // SAFETY: as in `limit`.
    unsafe { syscall!(SYS_prlimit64, 0, libc::RLIMIT_NOFILE, &raw const limit, &raw mut replaced) }
        .map(|_| replaced)
}

pub fn around_fork(before: Option<extern "C" fn()>, in_child: extern "C" fn()) -> SysResult<()> {
    // SAFETY: both are safe functions, and libc forgets them if this library is unloaded.
    pthread_result(unsafe {
        libc::pthread_atfork(before.map(|before| before as _), None, Some(in_child))
    })
}

/// Whether it runs set-uid or with file capabilities, and must not trust its environment.
pub fn is_privileged_by_exec() -> bool {
    // SAFETY: takes no pointer.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// For the shared library. `atexit` would run it with that library's destructors, before those of the others.
pub fn at_exit(handler: extern "C" fn()) {
    unsafe extern "C" {
        fn __cxa_atexit(handler: extern "C" fn(), argument: usize, library: usize) -> i32;
    }
    // SAFETY: it is a safe function that ignores the argument, and the library is never unloaded.
    unsafe { __cxa_atexit(handler, 0, 0) };
}

/// Calls nothing in libc.
///
/// # Safety
///
/// Nothing in this process may use any of those descriptors again.
pub unsafe fn close_descriptors_from(first: u64) {
    // SAFETY: takes no pointer.
    unsafe {
        // The seccomp filters of older containers refuse that call.
        if syscall!(SYS_close_range, first, u32::MAX, 0).is_err() {
            for descriptor in first..descriptor_limit().map_or(0, |limit| limit.soft.min(1 << 20)) {
                let _ = syscall!(SYS_close, descriptor);
            }
        }
    }
}

/// Sends out what stdio holds back, unless another thread is writing.
pub fn flush_stdout() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
        fn ftrylockfile(stream: *mut libc::FILE) -> i32;
        fn funlockfile(stream: *mut libc::FILE);
    }
    let _held_off = Uncancellable::begin();
    // SAFETY: libc never frees its standard streams, even when they are closed.
    unsafe {
        if ftrylockfile(stdout) == 0 {
            libc::fflush(stdout);
            funlockfile(stdout);
        }
    }
}

/// Takes no lock, and is no cancellation point.
pub fn write_to_stderr(bytes: &[u8]) {
    // SAFETY: `bytes` is readable.
    let _ = unsafe { syscall!(SYS_write, 2, bytes.as_ptr(), bytes.len()) };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Inode {
    device: u64,
    number: u64,
}

/// The file that a descriptor stands for now.
pub fn inode_of(descriptor: i32) -> SysResult<Inode> {
    // SAFETY: the struct is valid as zeros, and writable.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        syscall!(SYS_fstat, descriptor, &raw mut status)?;
        Ok(Inode { device: status.st_dev, number: status.st_ino })
    }
}

/// Lets whoever reads them see their end. Their numbers stay taken.
pub fn release_standard_streams() -> SysResult<()> {
    let root = std::fs::File::open("/")?;
    // SAFETY: takes no pointer.
    (0..3)
        .try_for_each(|stream| unsafe { syscall!(SYS_dup3, root.as_raw_fd(), stream, 0) }.map(drop))
}

pub fn set_name(name: &CStr) {
    // SAFETY: the name is terminated.
    let _ = unsafe { syscall!(SYS_prctl, libc::PR_SET_NAME, name.as_ptr()) };
}

pub fn exit_at_once() -> ! {
    // SAFETY: takes no pointer.
    unsafe { libc::_exit(0) }
}
