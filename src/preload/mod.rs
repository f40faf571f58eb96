//! Profiles a program that knows nothing of it. This file is the program's side.
//!
//! A helper process does the work, so the program gains no thread and no descriptor. It is this
//! library, run by the dynamic linker. Nothing here allocates after `begin`: in a forked child, the
//! program's allocator may still be locked.

#[allow(unsafe_code)]
mod entry;
mod helper;
mod pattern;

use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use once_cell::sync::OnceCell;

use crate::api::output::{format_for, write_failed};
use crate::api::profile::share_samplers;
use crate::error::{Error, Result};
use crate::sys::os::detached_process::Program;
use crate::sys::os::mailbox::{Mailbox, REPLY_BYTES};
use crate::sys::os::output::Destination;
use crate::sys::os::process_local::ProcessLocal;
use crate::sys::os::{environment, loader, process};
use crate::sys::proc::procfs::PROC;
use crate::sys::{Brief, Errno, SysResult};

const HELPER_NAME: &CStr = c"perfcore-helper";
// The helper's environment.
const PATTERN: &str = "PERFCORE_HELPER_FILE";
const HAS_OUTPUT: &str = "PERFCORE_HELPER_HAS_OUTPUT";
const EVENTS: &str = "PERFCORE_PROFILE_EVENTS";
const PASSED_ON: [&str; 3] = [EVENTS, "LD_LIBRARY_PATH", "LIBPFM_"];

/// A descriptor of the program's, and the file that it stood for at the start.
#[derive(Clone, Copy)]
struct OutputDescriptor {
    number: i32,
    inode: process::Inode,
}

/// Noted before the program can change its directory, its environment or its descriptors.
struct Setup {
    helper: Program,
    /// The descriptor that the profile goes to, as for /dev/stdout.
    output: Option<OutputDescriptor>,
    stderr: Option<process::Inode>,
}

static SETUP: OnceCell<Setup> = OnceCell::new();
static MAILBOX: ProcessLocal<&Mailbox> = ProcessLocal::new();

/// An entry of an environment.
pub fn assignment(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> CString {
    CString::new([name.as_ref().as_bytes(), value.as_ref().as_bytes()].join(&b'='))
        .unwrap_or_default()
}

/// Takes this library out of the variable. The dynamic linker of a 32-bit child would complain of it, and
/// musl's would refuse to run the child.
pub fn leave_ld_preload() {
    let file_name =
        |path: &[u8]| path.rsplit(|&byte| byte == b'/').next().unwrap_or_default().to_vec();
    let own = file_name(loader::own_name().to_bytes());
    let Some(list) = environment::with_value(c"LD_PRELOAD", <[u8]>::to_vec) else { return };
    let all = list.split(|byte| b": ".contains(byte)).filter(|path| !path.is_empty());
    let (ours, others): (Vec<&[u8]>, Vec<&[u8]>) = all.partition(|path| file_name(path) == own);
    if !ours.is_empty() {
        let rest = assignment("LD_PRELOAD", OsStr::from_bytes(&others.join(&b':')));
        environment::replace(c"LD_PRELOAD", (!others.is_empty()).then_some(rest));
    }
}

/// Prints the first line of `cause`, if it has one.
fn complain(cause: &[u8]) {
    let cause = cause.split(u8::is_ascii_control).next().unwrap_or_default();
    // Descriptor 2 may by now be a file of the program's.
    let is_stderr = || {
        SETUP.get().is_none_or(|setup| setup.stderr == process::inode_of(libc::STDERR_FILENO).ok())
    };
    if !cause.is_empty() && is_stderr() {
        let mut line = io::Cursor::new([0; 2 * REPLY_BYTES]);
        let pieces = [b"perfcore: no profile: ", &cause[..cause.len().min(REPLY_BYTES)], b"\n"];
        let _ = pieces.iter().try_for_each(|piece| line.write_all(piece));
        process::write_to_stderr(&line.get_ref()[..line.position() as usize]);
    }
}

fn start(setup: &Setup) -> SysResult<()> {
    if setup.output.is_some_and(|output| process::inode_of(output.number) != Ok(output.inode)) {
        complain(b"the program has closed the descriptor that it was to go to");
        return Ok(());
    }
    // In a new namespace the helper would be the first process, whose exit ends all others.
    if !PROC.has_our_numbers() || !PROC.children_share_our_namespace() {
        complain(b"/proc is missing, or is that of another PID namespace");
        return Ok(());
    }
    let (mailbox, file) = Mailbox::create()?;
    let mut buffer = [0; REPLY_BYTES];
    // Whatever would fault comes before the recording.
    loader::touch_own_code();
    share_samplers(&mailbox.words);
    MAILBOX.get_or_init(|| mailbox)?;
    let printed =
        setup.helper.start(&file, setup.output.map(|output| output.number), &mut buffer)?;
    if mailbox.is_served() {
        return Ok(());
    }
    match (mailbox.reply(), printed) {
        ([0, ..], []) => complain(b"the helper process ended at once"),
        ([0, ..], printed) => complain(printed),
        (reply, _) => complain(&reply),
    }
    Ok(())
}

extern "C" fn start_in_this_process() {
    let programs_errno = Errno::last();
    if let Some(Err(errno)) = SETUP.get().map(start) {
        let mut cause = [0; REPLY_BYTES];
        let _ = write!(&mut cause[..], "cannot start the helper process: {}", Brief(errno));
        complain(&cause);
    }
    programs_errno.set();
}

extern "C" fn finish() {
    if let Some(mailbox) = MAILBOX.get().filter(|mailbox| mailbox.is_served()) {
        // Otherwise the profile could land in the middle of one of the program's lines.
        if SETUP.get().is_some_and(|setup| setup.output.is_some()) {
            process::flush_stdout();
        }
        mailbox.leave();
        complain(&mailbox.reply());
    }
}

/// Checks the name, and returns the program's descriptor that it stands for, if any.
fn find_output(pattern: &Path) -> Result<Option<OutputDescriptor>> {
    if pattern.is_relative() {
        return Err(Error::invalid("the name is relative, and the working directory is gone"));
    }
    let destination = Destination::of(pattern).map_err(|error| write_failed(pattern, error))?;
    format_for(pattern, &destination)?;
    let Destination::Descriptor(number) = destination else { return Ok(None) };
    let inode = process::inode_of(number)
        .map_err(|errno| write_failed(pattern, io::Error::from_raw_os_error(errno.0)))?;
    Ok(Some(OutputDescriptor { number, inode }))
}

pub fn begin(pattern: &Path) {
    let output = match find_output(pattern) {
        Ok(output) => output,
        Err(error) => return complain(error.to_string().as_bytes()),
    };
    let is_passed_on =
        |name: &OsStr| PASSED_ON.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()));
    let environment = std::env::vars_os()
        .filter(|(name, _)| is_passed_on(name))
        .map(|(name, value)| assignment(name, value))
        .chain([assignment(PATTERN, pattern)])
        .chain(output.map(|_| assignment(HAS_OUTPUT, "1")));
    let arguments = vec![HELPER_NAME.into(), loader::own_path()];
    let helper = Program::new(loader::linker_path(), arguments, environment.collect());
    SETUP.get_or_init(|| Setup {
        helper,
        output,
        stderr: process::inode_of(libc::STDERR_FILENO).ok(),
    });
    process::at_exit(finish);
    if pattern::is_per_process(pattern) {
        let _ = process::around_fork(None, start_in_this_process);
    }
    start_in_this_process();
}
