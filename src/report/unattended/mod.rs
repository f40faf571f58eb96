//! Profiles a program that knows nothing of it. This file is the program's side.
//!
//! A helper process does the work, so the program gains no thread and no descriptor. It is this
//! library, run by the dynamic linker.

pub mod helper;

use std::ffi::{CStr, CString, OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::profile::format_of;
use super::text::printable;
use crate::error::{Context, Error, Result};
use crate::session;
use crate::sys::mailbox::Mailbox;
use crate::sys::procfs::PROC;
use crate::sys::wiped::ProcessLocal;
use crate::sys::{Errno, loader, process, stranger};

const HELPER_NAME: &CStr = c"perfcore-helper";
// The helper's environment.
const PID: &str = "PERFCORE_HELPER_PID";
const FILE: &str = "PERFCORE_HELPER_FILE";
const EVENTS: &str = "PERFCORE_PROFILE_EVENTS";
const PASSED_ON: [&str; 3] = [EVENTS, "LD_LIBRARY_PATH", "LIBPFM_"];

/// What a forked child also needs, noted before the program can change its directory or environment.
struct Setup {
    pattern: PathBuf,
    linker: CString,
    library: CString,
    environment: Vec<CString>,
}

static SETUP: OnceLock<Setup> = OnceLock::new();
static MAILBOX: ProcessLocal<&Mailbox> = ProcessLocal::new();

pub fn is_per_process(pattern: &Path) -> bool {
    pattern.as_os_str().as_bytes().windows(2).any(|pair| pair == b"%p")
}

/// After an exec the pid is the same, so the next program gets "PID-2".
fn path_for_this_process(pattern: &Path) -> PathBuf {
    let with = |id: String| {
        let (mut path, mut rest) = (Vec::new(), pattern.as_os_str().as_bytes());
        while let Some((first, others)) = rest.split_first() {
            let (piece, after) = rest
                .strip_prefix(b"%p")
                .map_or((std::slice::from_ref(first), others), |after| (id.as_bytes(), after));
            path.extend(piece);
            rest = after;
        }
        PathBuf::from(OsString::from_vec(path))
    };
    let pid = process::id();
    let mut paths =
        (1..).map(|turn| with(if turn == 1 { pid.to_string() } else { format!("{pid}-{turn}") }));
    paths.find(|path| !is_per_process(pattern) || !path.exists()).unwrap_or_default()
}

fn assignment(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> CString {
    CString::new([name.as_ref().as_bytes(), value.as_ref().as_bytes()].join(&b'='))
        .unwrap_or_default()
}

fn complain(cause: &str) {
    let line = format!("perfcore: no profile: {}\n", printable(cause.trim()));
    let _ = std::io::stderr().write_all(line.as_bytes());
}

fn start(setup: &Setup) -> Result<()> {
    // In a new namespace the helper would be the first process, whose exit ends all others.
    if !PROC.numbers_our_children() {
        return Err(Error::invalid("/proc is missing, or is that of another PID namespace"));
    }
    let (mailbox, file) = Mailbox::create().to("map shared memory")?;
    // Whatever would fault comes before the recording.
    loader::touch_own_code();
    session::share_samplers(&mailbox.words);
    MAILBOX.get_or_init(|| mailbox).to("map memory")?;
    let errand = [
        assignment(PID, process::id().to_string()),
        assignment(FILE, path_for_this_process(&setup.pattern)),
    ];
    let (arguments, environment) =
        ([HELPER_NAME.into(), setup.library.clone()], [&setup.environment[..], &errand].concat());
    let printed = stranger::start(&setup.linker, &arguments, &environment, &file)
        .to("start the helper process")?;
    if mailbox.is_served() {
        return Ok(());
    }
    let cause = [mailbox.reply(), printed].into_iter().find(|cause| !cause.is_empty());
    Err(Error::invalid(cause.unwrap_or_else(|| "the helper process ended at once".into())))
}

extern "C" fn start_in_this_process() {
    let errno = std::io::Error::last_os_error();
    if let Some(Err(error)) = SETUP.get().map(start) {
        complain(&error.message);
    }
    Errno::from(errno).set();
}

extern "C" fn finish() {
    if let Some(mailbox) = MAILBOX.get().filter(|mailbox| mailbox.is_served()) {
        mailbox.leave();
        Some(mailbox.reply()).filter(|reply| !reply.is_empty()).inspect(|reply| complain(reply));
    }
}

pub fn begin(pattern: PathBuf) {
    if let Err(error) = format_of(&pattern) {
        return complain(&error.message);
    }
    let environment = std::env::vars_os()
        .filter(|(name, _)| {
            PASSED_ON.iter().any(|start| name.as_bytes().starts_with(start.as_bytes()))
        })
        .map(|(name, value)| assignment(name, value))
        .collect();
    let (linker, library) = (loader::linker_path(), loader::own_path());
    let setup = SETUP.get_or_init(|| Setup { pattern, linker, library, environment });
    process::at_exit(finish);
    if is_per_process(&setup.pattern) {
        let _ = process::around_fork(None, start_in_this_process);
    }
    start_in_this_process();
}
