//! The helper process: profiles the program and its descendants, and keeps the file up to date.

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::{EVENTS, HAS_OUTPUT, PATTERN, pattern};
use crate::api::output::{Output, Sparing};
use crate::api::profile::{printable, share_samplers};
use crate::error::{Context, Error, Result};
use crate::sys::os::detached_process::EXTRA_DESCRIPTOR;
use crate::sys::os::mailbox::{Mailbox, Serving};
use crate::sys::os::output::{Destination, Durability};
use crate::sys::os::{loader, process, spawn};
use crate::sys::proc::procfs::PROC;
use crate::{Profile, ProfileOptions, ProfileTarget, Progress};

/// The wait between two writes doubles from this to the longest.
const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// Writing may take one part in this many of the time.
const WRITING_SHARE: u32 = 20;
/// How soon it notices that the program has ended without a word.
const LOOK_EVERY: Duration = Duration::from_millis(25);
/// The same while the file has every sample, so that only its last note is out of date.
const LOOK_WHEN_IDLE: Duration = Duration::from_millis(200);

struct ProfileWriter {
    pid: i32,
    follows_children: bool,
    profile: Profile,
    output: Output,
    /// What the file has, at least.
    written: Progress,
    wait: Duration,
    due: Instant,
}

impl ProfileWriter {
    fn open(pid: i32) -> Result<Self> {
        let pattern = PathBuf::from(std::env::var_os(PATTERN).ok_or_else(Error::bug)?);
        let path = pattern::path_for(&pattern, pid);
        let mut output = match std::env::var_os(HAS_OUTPUT) {
            Some(_) => Output::at(&path, Destination::Descriptor(EXTRA_DESCRIPTOR)),
            None => Output::open(&path),
        }?;
        output.durability = Durability::Cached;
        let follows_children = !pattern::is_per_process(&pattern);
        let mut options = ProfileOptions {
            target: ProfileTarget::Process(pid),
            children: follows_children,
            only_new_children: true,
            ..ProfileOptions::default()
        };
        if let Some(events) = std::env::var(EVENTS).ok().filter(|events| !events.trim().is_empty())
        {
            options.events = events;
        }
        let profile = Profile::open_with(&options)?;
        let due = Instant::now() + FIRST_WAIT;
        Ok(Self {
            pid,
            follows_children,
            profile,
            output,
            written: Progress::default(),
            wait: FIRST_WAIT,
            due,
        })
    }

    fn program_is_running(&self) -> bool {
        match self.follows_children {
            true => PROC.is_running(self.pid),
            false => self.profile.is_running().unwrap_or(false),
        }
    }

    fn write(&mut self, is_interim: bool) -> Result<()> {
        self.written = self.profile.progress()?;
        // Whoever ran the program may by now have removed the file, or run it again.
        self.output.sparing = match self.program_is_running() {
            true => Sparing::AfterExitOf(self.pid),
            false => Sparing::Now,
        };
        self.profile.write_to(&mut self.output, is_interim).map(drop)
    }

    /// Returns how long to wait before the next call.
    fn write_if_due(&mut self) -> Duration {
        if self.output.is_stream() {
            return LOOK_EVERY;
        } else if self.profile.progress().is_ok_and(|progress| progress == self.written) {
            return if self.wait == FIRST_WAIT { LOOK_EVERY } else { LOOK_WHEN_IDLE };
        }
        let began = Instant::now();
        if began >= self.due {
            // A failure that lasts is reported by the last write.
            let _ = self.write(true);
            self.wait = (2 * self.wait).min(LONGEST_WAIT);
            self.due = Instant::now() + self.wait.max(began.elapsed() * WRITING_SHARE);
        }
        LOOK_EVERY
    }

    /// Returns whether descendants run on.
    fn follow_program(&mut self, mailbox: &Mailbox) -> Result<bool> {
        while !mailbox.wait_for_leaving(self.write_if_due()) && self.program_is_running() {}
        let others_run = self.follows_children && self.profile.is_running_beside(self.pid)?;
        self.write(others_run)?;
        // A stream is written once. Its reader would wait for as long as a daemon lives.
        Ok(others_run && !self.output.is_stream())
    }

    fn follow_descendants(&mut self) -> Result<()> {
        while self.profile.is_running_beside(self.pid)? {
            std::thread::sleep(self.write_if_due());
            if self.output.was_taken_away() {
                return Ok(());
            }
        }
        self.write(false)
    }
}

/// Returns the writer if descendants run on.
fn serve_program(mailbox: &Mailbox) -> Result<Option<&'static mut ProfileWriter>> {
    // Closing the events is left to the exit, so that the program need not wait for it.
    let writer = Box::leak(Box::new(ProfileWriter::open(mailbox.program())?));
    // A path that cannot be written is reported while the program still has its stderr.
    if !writer.output.is_stream() {
        writer.write(true)?;
    }
    mailbox.set_reply("the helper process was killed, so the file ends early");
    mailbox.announce_ready();
    process::release_standard_streams().context("open /")?;
    loader::load_cxx_runtime();
    Ok(writer.follow_program(mailbox)?.then_some(writer))
}

pub fn serve(mailbox: &'static Mailbox, serving: Serving<'_>) -> Result<()> {
    process::set_name(super::HELPER_NAME);
    share_samplers(&mailbox.words);
    let (is_serving, has_served) = mpsc::channel::<()>();
    let work = move || {
        let outcome = serve_program(mailbox);
        mailbox.set_reply(
            &outcome.as_ref().err().map_or("".into(), |error| printable(&error.to_string())),
        );
        drop(is_serving);
        if let Ok(Some(writer)) = outcome {
            // Nobody is left to tell of a failure.
            let _ = writer.follow_descendants();
        }
    };
    // This thread has the program's priority and pinning.
    let thread = spawn::spawn(c"perfcore-writer", work).context("start a thread")?;
    let _ = has_served.recv();
    drop(serving);
    thread.join();
    Ok(())
}
