//! The helper process: profiles the program, and keeps the file up to date.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::{EVENTS, PATTERN, pattern};
use crate::error::{Context, Error, Result};
use crate::event;
use crate::profile::findings::Findings;
use crate::profile::{self, Options, Profile};
use crate::report::profile::{Durability, render, replace};
use crate::report::text::printable;
use crate::session::{self, Rate};
use crate::sys::mailbox::Mailbox;
use crate::sys::procfs::PROC;
use crate::sys::{loader, process, spawn};

/// The wait between two writes doubles from the first to the second of these.
const WAITS: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];
/// How soon it notices that the program has ended without a word.
const LOOK_EVERY: Duration = Duration::from_millis(25);

struct Errand {
    pid: i32,
    profile: Profile,
    path: PathBuf,
    /// Kept open, so that no other file gets its inode number.
    written: Option<File>,
}

impl Errand {
    fn open(pid: i32) -> Result<Self> {
        let path =
            pattern::path_for(std::env::var_os(PATTERN).ok_or_else(Error::bug)?.as_ref(), pid);
        let events = std::env::var(EVENTS).ok().filter(|events| !events.trim().is_empty());
        let events = event::parse(events.as_deref().unwrap_or(profile::DEFAULT_EVENTS))?;
        let profile =
            Profile::open(events, Options { pid, rate: Rate::Default, ring_bytes: None })?;
        Ok(Self { pid, profile, path, written: None })
    }

    fn program_has_ended(&self) -> bool {
        self.profile.has_ended() || !PROC.is_running(self.pid)
    }

    fn file_is_ours(&self) -> bool {
        let written = self.written.as_ref().and_then(|file| file.metadata().ok());
        written.zip(self.path.metadata().ok()).is_some_and(|(then, now)| then.ino() == now.ino())
    }

    fn write(&mut self, is_interim: bool) -> Result<()> {
        let bytes = self
            .profile
            .examine(|findings| render(&Findings { is_interim, ..*findings }, &self.path))?;
        // Whoever ran the program may by now have removed the file, or run it again.
        if !self.program_has_ended() || self.file_is_ours() {
            self.written = Some(replace(&self.path, &bytes, Durability::Cached)?);
        }
        Ok(())
    }

    fn keep_writing(&mut self, mailbox: &Mailbox) -> Result<()> {
        let (mut wait, mut due) = (WAITS[0], Instant::now() + WAITS[0]);
        while !mailbox.wait_for_leaving(LOOK_EVERY) && !self.program_has_ended() {
            let began = Instant::now();
            if began >= due {
                // A failure that lasts is reported by the last write.
                let _ = self.write(true);
                wait = (2 * wait).max(began.elapsed()).min(WAITS[1]);
                due = Instant::now() + wait;
            }
        }
        self.write(false)
    }
}

fn work(mailbox: &Mailbox) -> Result<()> {
    // The program would have to wait while the events are closed, so that is left to the exit.
    let errand = Box::leak(Box::new(Errand::open(mailbox.program())?));
    // A path that cannot be written is reported while the program still has its stderr.
    errand.write(true)?;
    mailbox.set_reply("the helper process was killed, so the file ends early");
    mailbox.announce_ready();
    process::release_standard_streams().to("open /")?;
    loader::load_cxx_runtime();
    errand.keep_writing(mailbox)
}

fn serve() -> Result<()> {
    process::close_descriptors_from(3);
    process::set_name(super::HELPER_NAME);
    let mailbox = Mailbox::open(0).to("map shared memory")?;
    mailbox.serve().to("lock a robust mutex")?;
    session::share_samplers(&mailbox.words);
    // This thread has the program's priority and pinning.
    let reply = || {
        mailbox.set_reply(&work(mailbox).err().map_or("".into(), |error| printable(&error.message)))
    };
    spawn::spawn(c"perfcore-writer", reply).to("start a thread")?.join();
    Ok(())
}

/// The exit is what lets the program go on.
pub fn run() -> ! {
    if let Err(error) = serve() {
        eprint!("{}", error.message);
    }
    process::exit_at_once()
}
