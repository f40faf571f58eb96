//! Starts a process that the host cannot notice: no `wait` returns it, and no SIGCHLD tells of it.
//!
//! `exec` makes any child an ordinary one, so a go-between that never calls it does the starting.
//! If it can exit at once, it shares the host's memory, which a copy would make copy-on-write.

use std::ffi::{CString, c_char, c_int, c_void};
use std::io::Write;
use std::mem::ManuallyDrop;
use std::ptr::{null, null_mut};

use super::mapping::Mmap;
use super::process::{self, close_descriptors_from};
use super::signals::with_signals_blocked;
use super::thread::pthread_result;
use crate::sys::{Brief, Errno, Fd, SysResult, syscall};

const STACK_BYTES: usize = 64 << 10;
/// The number that the program finds its extra descriptor under.
pub const EXTRA_DESCRIPTOR: i32 = 3;
const ABOVE_STANDARD: u64 = EXTRA_DESCRIPTOR as u64 + 1;

/// Everything is prepared, so that starting it allocates nothing.
pub struct Program {
    path: CString,
    arguments: Strings,
    environment: Strings,
}

struct Strings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

// SAFETY: the pointers are to strings that it owns and never changes.
unsafe impl Send for Strings {}
// SAFETY: the same.
unsafe impl Sync for Strings {}

impl From<Vec<CString>> for Strings {
    fn from(owned: Vec<CString>) -> Self {
        let pointers = owned.iter().map(|string| string.as_ptr()).chain([null()]).collect();
        Self { pointers, _owned: owned }
    }
}

struct Launch<'a> {
    program: &'a Program,
    input: Fd,
    output: i32,
    extra: Option<Fd>,
    /// The host, if an orphan would be handed to it. The go-between then has to stay.
    adopter: Option<i32>,
}

fn adopts_orphans() -> bool {
    let mut is_reaper: c_int = 0;
    // SAFETY: the kernel writes one int.
    let _ = unsafe { syscall!(SYS_prctl, libc::PR_GET_CHILD_SUBREAPER, &raw mut is_reaper) };
    is_reaper != 0 || process::id() == 1
}

/// Allocates nothing, as it may be a copy of a process whose other threads held locks.
extern "C" fn go_between(launch: *mut c_void) -> c_int {
    // SAFETY: the launch is a copy, or the host is suspended. The descriptor table is a copy,
    // and both arrays are terminated.
    unsafe {
        let launch = &*launch.cast::<Launch<'_>>();
        let _ = syscall!(SYS_setsid);
        let _ = syscall!(SYS_chdir, c"/".as_ptr());
        let spawned = [(launch.input.raw(), 0), (launch.output, 1), (launch.output, 2)]
            .into_iter()
            .chain(launch.extra.as_ref().map(|extra| (extra.raw(), EXTRA_DESCRIPTOR)))
            .try_for_each(|(from, to)| syscall!(SYS_dup3, from, to, 0).map(drop))
            .and_then(|()| {
                pthread_result(libc::posix_spawn(
                    null_mut(),
                    launch.program.path.as_ptr(),
                    null(),
                    null(),
                    launch.program.arguments.pointers.as_ptr().cast(),
                    launch.program.environment.pointers.as_ptr().cast(),
                ))
            });
        if let Err(errno) = spawned {
            let mut line = [0; 128];
            let _ = writeln!(&mut line[..], "cannot run the helper process: {}", Brief(errno));
            let _ = syscall!(SYS_write, launch.output, line.as_ptr(), line.len());
        }
        if let Some(host) = launch.adopter {
            close_descriptors_from(0);
            let _ = syscall!(SYS_wait4, -1isize, 0, 0, 0);
            // Once the host has called `exec`, an exit would send it a SIGCHLD after all.
            while syscall!(SYS_getppid) == Ok(host as usize) {
                let second = libc::timespec { tv_sec: 1, tv_nsec: 0 };
                let _ = syscall!(SYS_nanosleep, &raw const second, 0);
            }
        }
    }
    0
}

fn pipe() -> SysResult<[Fd; 2]> {
    let mut ends = [0; 2];
    // SAFETY: the kernel writes two descriptors.
    unsafe { syscall!(SYS_pipe2, ends.as_mut_ptr(), libc::O_CLOEXEC) }.map(|_| ends.map(Fd))
}

/// Returns the start of what was written.
fn read_to_end<'a>(from: &Fd, buffer: &'a mut [u8]) -> &'a [u8] {
    let mut length = 0;
    let mut overflow = [0; 64];
    loop {
        let room = if length < buffer.len() { &mut buffer[length..] } else { &mut overflow[..] };
        // SAFETY: `room` is writable.
        match unsafe { syscall!(SYS_read, from.raw(), room.as_mut_ptr(), room.len()) } {
            Ok(read @ 1..) => length += read,
            Err(Errno(libc::EINTR)) => {}
            _ => return &buffer[..length.min(buffer.len())],
        }
    }
}

impl Program {
    pub fn new(path: CString, arguments: Vec<CString>, environment: Vec<CString>) -> Self {
        Self { path, arguments: arguments.into(), environment: environment.into() }
    }

    /// Starts it in a session of its own, with all signals blocked and `input` as its standard
    /// input. It also gets a copy of the descriptor `extra`. Returns what it printed, once it has
    /// closed its standard output and error.
    pub fn start<'a>(
        &self,
        input: &Fd,
        extra: Option<i32>,
        buffer: &'a mut [u8],
    ) -> SysResult<&'a [u8]> {
        let copy = |number: i32| ManuallyDrop::new(Fd(number)).duplicate_from(ABOVE_STANDARD);
        let extra = extra.map(copy).transpose()?;
        let [from_it, output] = pipe()?;
        let outputs = [output.duplicate_from(ABOVE_STANDARD)?, output];
        let launch = Launch {
            program: self,
            input: input.duplicate_from(ABOVE_STANDARD)?,
            output: outputs[0].raw(),
            extra,
            adopter: adopts_orphans().then(process::id),
        };
        let stack = Mmap::anonymous(STACK_BYTES)?;
        let stays = launch.adopter.is_some();
        // One that stays is a copy. Sharing would keep the host's memory alive after an `exec`, and
        // would let the host regain privileges that it drops.
        let flags = if stays { 0 } else { libc::CLONE_VM | libc::CLONE_VFORK };
        with_signals_blocked(|| {
            let top = stack.base.wrapping_add(STACK_BYTES);
            let argument = &raw const launch;
            // SAFETY: the go-between has a copy of the stack, or exits before this returns.
            // Without an exit signal, only a wait with __WALL or __WCLONE sees it.
            let pid =
                unsafe { libc::clone(go_between, top.cast(), flags, argument.cast_mut().cast()) };
            if pid < 0 {
                return Err(Errno::last());
            }
            drop(outputs);
            let printed = read_to_end(&from_it, buffer);
            if !stays {
                // SAFETY: takes no pointer.
                let _ = unsafe { syscall!(SYS_wait4, pid, 0, libc::__WALL, 0) };
            }
            Ok(printed)
        })
    }
}
