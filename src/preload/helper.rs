//! The helper process: profiles the program, and keeps the file up to date.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{EVENTS, HAS_OUTPUT, PATTERN, pattern};
use crate::api::profile::{format_for, printable, share_samplers, write_failed};
use crate::error::{Context, Error, Result};
use crate::sys::os::detached_process::EXTRA_DESCRIPTOR;
use crate::sys::os::mailbox::Mailbox;
use crate::sys::os::output::{self, Destination, Durability};
use crate::sys::os::{loader, process, spawn};
use crate::sys::proc::procfs::PROC;
use crate::{Profile, ProfileFormat, ProfileOptions, ProfileTarget};

/// The wait between two writes doubles from this to the longest.
const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// How soon it notices that the program has ended without a word.
const LOOK_EVERY: Duration = Duration::from_millis(25);

enum Output {
    /// Rewritten now and then. The last version is kept open, so that no other file gets its inode number.
    File { path: PathBuf, written: Option<File> },
    /// Written once, at the end.
    Stream(File),
}

impl Output {
    fn open(path: &Path) -> io::Result<Self> {
        let destination = match std::env::var_os(HAS_OUTPUT) {
            Some(_) => Destination::Descriptor(EXTRA_DESCRIPTOR),
            None => Destination::of(path)?,
        };
        match destination {
            Destination::File(path) => Ok(Self::File { path, written: None }),
            Destination::Stream(path) => output::open_when_read(&path).map(Self::Stream),
            Destination::Descriptor(number) => output::copy_descriptor(number).map(Self::Stream),
        }
    }
}

struct ProfileWriter {
    pid: i32,
    profile: Profile,
    path: PathBuf,
    format: ProfileFormat,
    output: Output,
}

fn is_same_file(written: Option<&File>, path: &Path) -> bool {
    let then = written.and_then(|file| file.metadata().ok());
    then.zip(path.metadata().ok()).is_some_and(|(then, now)| then.ino() == now.ino())
}

impl ProfileWriter {
    fn open(pid: i32) -> Result<Self> {
        let path =
            pattern::path_for(std::env::var_os(PATTERN).ok_or_else(Error::bug)?.as_ref(), pid);
        let output = Output::open(&path).map_err(|error| write_failed(&path, error))?;
        let format = format_for(&path, matches!(output, Output::Stream(_)))?;
        let events = std::env::var(EVENTS).ok().filter(|events| !events.trim().is_empty());
        let mut options =
            ProfileOptions { target: ProfileTarget::Process(pid), ..ProfileOptions::default() };
        if let Some(events) = events {
            options.events = events;
        }
        let profile = Profile::open_with(&options)?;
        Ok(Self { pid, profile, path, format, output })
    }

    fn program_has_ended(&self) -> bool {
        !self.profile.is_running().unwrap_or(false) || !PROC.is_running(self.pid)
    }

    fn write(&mut self, is_interim: bool) -> Result<()> {
        if is_interim && matches!(self.output, Output::Stream(_)) {
            return Ok(());
        }
        let failed = |error: io::Error| write_failed(&self.path, error);
        let bytes = self.profile.render_version(self.format, is_interim)?.bytes;
        let has_ended = self.program_has_ended();
        match &mut self.output {
            Output::Stream(stream) => output::write_all(stream, &bytes).map_err(failed)?,
            // Whoever ran the program may by now have removed the file, or run it again.
            Output::File { path, written }
                if has_ended && !is_same_file(written.as_ref(), path) => {}
            Output::File { path, written } => {
                *written =
                    Some(output::write_file(path, &bytes, Durability::Cached).map_err(failed)?);
            }
        }
        Ok(())
    }

    fn keep_writing(&mut self, mailbox: &Mailbox) -> Result<()> {
        let mut wait = FIRST_WAIT;
        let mut due = Instant::now() + FIRST_WAIT;
        while !mailbox.wait_for_leaving(LOOK_EVERY) && !self.program_has_ended() {
            let began = Instant::now();
            if began >= due {
                // A failure that lasts is reported by the last write.
                let _ = self.write(true);
                wait = (2 * wait).max(began.elapsed()).min(LONGEST_WAIT);
                due = Instant::now() + wait;
            }
        }
        self.write(false)
    }
}

fn work(mailbox: &Mailbox) -> Result<()> {
    // The program would have to wait while the events are closed, so that is left to the exit.
    let writer = Box::leak(Box::new(ProfileWriter::open(mailbox.program())?));
    // A path that cannot be written is reported while the program still has its stderr.
    writer.write(true)?;
    mailbox.set_reply("the helper process was killed, so the file ends early");
    mailbox.announce_ready();
    process::release_standard_streams().context("open /")?;
    loader::load_cxx_runtime();
    writer.keep_writing(mailbox)
}

pub fn serve(mailbox: &'static Mailbox) -> Result<()> {
    process::set_name(super::HELPER_NAME);
    share_samplers(&mailbox.words);
    // This thread has the program's priority and pinning.
    let reply = || {
        mailbox.set_reply(
            &work(mailbox).err().map_or("".into(), |error| printable(&error.to_string())),
        )
    };
    spawn::spawn(c"perfcore-writer", reply).context("start a thread")?.join();
    Ok(())
}
