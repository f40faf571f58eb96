//! The command that the program starts, and the processes that it only watches.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use crate::outcome::{Exit, Failure};
use crate::signals::Signals;

// As in a shell.
const NOT_EXECUTABLE: i32 = 126;
const NOT_FOUND: i32 = 127;

pub struct RunningCommand {
    child: Child,
    pub exit: Option<Exit>,
}

impl RunningCommand {
    /// `None` for no words.
    pub fn start(words: &[OsString], signals: Signals) -> Result<Option<Self>, Failure> {
        let Some((program, arguments)) = words.split_first() else { return Ok(None) };
        let mut command = Command::new(program);
        let restore = move || {
            signals.restore();
            Ok(())
        };
        // SAFETY: that makes only calls that are safe in a forked child.
        unsafe { command.args(arguments).pre_exec(restore) };
        let child = command.spawn().map_err(|error| Failure {
            message: format!("cannot run {program:?}: {error}"),
            code: if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE },
        })?;
        Ok(Some(Self { child, exit: None }))
    }

    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn has_ended(&mut self) -> bool {
        self.exit = self.child.try_wait().ok().flatten().map(Exit::from);
        self.exit.is_some()
    }

    /// The signal that has stopped it, once for each stop.
    pub fn newly_stopped_by(&self) -> Option<i32> {
        // SAFETY: the struct is valid as zeros, and stays so unless the command has stopped.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            libc::waitid(libc::P_PID, self.child.id(), &mut info, libc::WSTOPPED | libc::WNOHANG);
            (info.si_pid() != 0).then(|| info.si_status())
        }
    }

    pub fn send(&self, signal: i32) {
        if self.exit.is_none() {
            // SAFETY: takes no pointer. The pid is still the command's, as it has not been waited for.
            unsafe { libc::kill(self.pid(), signal) };
        }
    }
}

/// A thread ends by itself. A process lasts until its other threads have ended too.
#[derive(Clone, Copy)]
pub enum Task {
    Process(i32),
    Thread(i32),
}

impl Task {
    pub fn has_ended(self) -> bool {
        let (Self::Process(id) | Self::Thread(id)) = self;
        let Ok(status) = std::fs::read(format!("/proc/{id}/status")) else { return true };
        let status = String::from_utf8_lossy(&status);
        let is_last = matches!(self, Self::Thread(_)) || status.contains("\nThreads:\t1\n");
        is_last && status.contains("\nState:\tZ")
    }
}

/// Lets the other end of a pipe see it close when the command closes it.
pub fn release(stream: i32) {
    if let Ok(nothing) = File::options().read(true).write(true).open("/dev/null") {
        // SAFETY: takes no pointer. One that the program started without may be the library's by now.
        unsafe {
            if libc::fcntl(stream, libc::F_GETFD) == 0 {
                libc::dup2(nothing.as_raw_fd(), stream);
            }
        }
    }
}

/// Whether running it would change the user or the group.
pub fn is_set_id(program: &OsStr) -> bool {
    let search_path =
        std::env::var_os("PATH").filter(|_| !program.as_encoded_bytes().contains(&b'/'));
    let directories: Vec<PathBuf> =
        std::env::split_paths(&search_path.unwrap_or_default()).collect();
    let found = directories.iter().find_map(|directory| directory.join(program).metadata().ok());
    // SAFETY: neither takes a pointer.
    let (user, group) = unsafe { (libc::getuid(), libc::getgid()) };
    found.is_some_and(|file| {
        (file.mode() & libc::S_ISUID != 0 && file.uid() != user)
            || (file.mode() & libc::S_ISGID != 0 && file.gid() != group)
    })
}

/// That of all the commands that have been waited for.
pub fn cpu_time_of_commands() -> Duration {
    // SAFETY: the struct is valid as zeros, and writable.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    let duration =
        |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    duration(usage.ru_utime) + duration(usage.ru_stime)
}
