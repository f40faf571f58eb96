//! The helper process: profiles the program, and keeps the file up to date.

use std::time::{Duration, Instant};

use super::{EVENTS, HAS_OUTPUT, PATTERN, pattern};
use crate::api::output::Output;
use crate::api::profile::{printable, share_samplers};
use crate::error::{Context, Error, Result};
use crate::sys::os::detached_process::EXTRA_DESCRIPTOR;
use crate::sys::os::mailbox::Mailbox;
use crate::sys::os::output::{Destination, Durability};
use crate::sys::os::{loader, process, spawn};
use crate::sys::proc::procfs::PROC;
use crate::{Profile, ProfileOptions, ProfileTarget};

/// The wait between two writes doubles from this to the longest.
const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// How soon it notices that the program has ended without a word.
const LOOK_EVERY: Duration = Duration::from_millis(25);

struct ProfileWriter {
    pid: i32,
    profile: Profile,
    output: Output,
}

impl ProfileWriter {
    fn open(pid: i32) -> Result<Self> {
        let path =
            pattern::path_for(std::env::var_os(PATTERN).ok_or_else(Error::bug)?.as_ref(), pid);
        let mut output = match std::env::var_os(HAS_OUTPUT) {
            Some(_) => Output::at(&path, Destination::Descriptor(EXTRA_DESCRIPTOR)),
            None => Output::open(&path),
        }?;
        output.durability = Durability::Cached;
        let events = std::env::var(EVENTS).ok().filter(|events| !events.trim().is_empty());
        let mut options =
            ProfileOptions { target: ProfileTarget::Process(pid), ..ProfileOptions::default() };
        if let Some(events) = events {
            options.events = events;
        }
        let profile = Profile::open_with(&options)?;
        Ok(Self { pid, profile, output })
    }

    fn program_has_ended(&self) -> bool {
        !self.profile.is_running().unwrap_or(false) || !PROC.is_running(self.pid)
    }

    fn write(&mut self, is_interim: bool) -> Result<()> {
        // Whoever ran the program may by now have removed the file, or run it again.
        if (is_interim && self.output.is_stream())
            || (self.program_has_ended() && self.output.was_taken_away())
        {
            return Ok(());
        }
        self.profile.write_to(&mut self.output, is_interim).map(drop)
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
