//! Starts a process that the host cannot notice: no `wait` returns it, and no SIGCHLD tells of it.
//!
//! `exec` makes any child an ordinary one, so a go-between that never calls it does the starting.
//! That shares the host's memory, which a `fork` would make copy-on-write.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::mapping::Mapping;
use super::process::{self, close_descriptors_from};
use super::spawn::with_signals_blocked;
use super::thread::pthread_result;
use super::{Errno, Fd, SysResult, syscall};

const STACK_BYTES: usize = 64 << 10;
const ABOVE_STANDARD: u64 = 3;

struct Order<'a> {
    program: &'a CStr,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    input: Fd,
    output: i32,
    /// An orphan would be handed to the host, so the go-between has to stay.
    host_adopts: bool,
    errno: AtomicI32,
}

fn terminated(strings: &[CString]) -> Vec<*const c_char> {
    strings.iter().map(|string| string.as_ptr()).chain([null()]).collect()
}

fn adopts_orphans() -> bool {
    let mut is_reaper: c_int = 0;
    // SAFETY: the kernel writes one int.
    let _ = unsafe { syscall!(SYS_prctl, libc::PR_GET_CHILD_SUBREAPER, &raw mut is_reaper) };
    is_reaper != 0 || process::id() == 1
}

/// Runs with the thread-local data of the host's thread, which makes only raw system calls meanwhile.
extern "C" fn go_between(order: *mut c_void) -> c_int {
    // SAFETY: the host keeps the order until this has closed its descriptors. The descriptor table
    // is a copy, and both arrays are terminated.
    unsafe {
        let order = &*order.cast::<Order<'_>>();
        let _ = syscall!(SYS_setsid);
        let _ = syscall!(SYS_chdir, c"/".as_ptr());
        let spawned = [(order.input.raw(), 0), (order.output, 1), (order.output, 2)]
            .into_iter()
            .try_for_each(|(from, to)| syscall!(SYS_dup3, from, to, 0).map(drop))
            .and_then(|()| {
                pthread_result(libc::posix_spawn(
                    null_mut(),
                    order.program.as_ptr(),
                    null(),
                    null(),
                    order.arguments.as_ptr().cast(),
                    order.environment.as_ptr().cast(),
                ))
            });
        order.errno.store(spawned.err().map_or(0, |errno| errno.0), Release);
        if order.host_adopts {
            close_descriptors_from(0);
            let _ = syscall!(SYS_wait4, -1isize, 0, 0, 0);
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
    let (mut length, mut overflow) = (0, [0; 64]);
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

/// Starts `program` in a session of its own, with all signals blocked and `input` as its standard
/// input. Returns what it printed, once it has closed its standard output and error.
pub fn start(
    program: &CStr,
    arguments: &[CString],
    environment: &[CString],
    input: &Fd,
) -> SysResult<String> {
    let [from_it, output] = pipe()?;
    let outputs = [output.duplicate_from(ABOVE_STANDARD)?, output];
    let order = Order {
        program,
        arguments: terminated(arguments),
        environment: terminated(environment),
        input: input.duplicate_from(ABOVE_STANDARD)?,
        output: outputs[0].raw(),
        host_adopts: adopts_orphans(),
        errno: AtomicI32::new(0),
    };
    let (stack, mut buffer) = (Mapping::anonymous(STACK_BYTES)?, [0; 512]);
    let printed = with_signals_blocked(|| {
        let (top, argument) = (stack.base.wrapping_add(STACK_BYTES), &raw const order);
        // SAFETY: the stack outlives the go-between. Without an exit signal, only a wait with
        // __WALL or __WCLONE sees it.
        let pid = unsafe {
            libc::clone(go_between, top.cast(), libc::CLONE_VM, argument.cast_mut().cast())
        };
        if pid < 0 {
            return Err(Errno::from(std::io::Error::last_os_error()));
        }
        drop(outputs);
        let printed = read_to_end(&from_it, &mut buffer);
        // SAFETY: takes no pointer.
        if order.host_adopts || unsafe { syscall!(SYS_wait4, pid, 0, libc::__WALL, 0) }.is_err() {
            stack.leak();
        }
        Ok(printed)
    })?;
    pthread_result(order.errno.load(Acquire))?;
    Ok(String::from_utf8_lossy(printed).into_owned())
}
