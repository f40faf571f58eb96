//! Profiles: who faults, on what, and when.

use std::path::Path;

use super::limits;
use super::output::{self, Output};
use super::snapshot::Snapshot;
use crate::analysis::caveats::LOST_DESCRIPTORS;
use crate::attach::Reach;
use crate::error::{Context, Error, Result};
use crate::event;
use crate::record::profile::Recording;
use crate::record::recorder::Progress;
use crate::report::profile::ProfileFormat;
pub(crate) use crate::report::text::printable;
use crate::session::Rate;
pub(crate) use crate::session::share_samplers;
use crate::sys::os::process;
use crate::sys::os::stack::on_large_stack;
use crate::sys::proc::procfs::PROC;

/// Whose work a profile records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProfileTarget {
    /// The caller's.
    ThisProcess,
    /// The process with this id, which the caller must be allowed to inspect.
    Process(i32),
    /// The next command that the calling thread starts, from its first instruction, with all that descends
    /// from it.
    NextCommand,
}

/// For [`Profile::open_with`]. Start from `default()`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProfileOptions {
    /// As for `perf record -e`. By default minor and major faults.
    pub events: String,
    /// For every event.
    pub rate: Rate,
    /// For each CPU. By default 1 or 2 MiB. Copies of the stack get a second ring, four times as large.
    pub ring_bytes: Option<usize>,
    /// By default the caller's process.
    pub target: ProfileTarget,
    /// Follow forks and execs, into the same profile. For another process, that includes the descendants
    /// that it has already. Otherwise an `exec` ends the profile.
    pub children: bool,
    /// For the preloaded profiler, whose helper may be among those descendants.
    pub(crate) only_new_children: bool,
}

impl Default for ProfileOptions {
    fn default() -> Self {
        Self {
            events: "minor-faults,major-faults".into(),
            rate: Rate::Default,
            ring_bytes: None,
            target: ProfileTarget::ThisProcess,
            children: false,
            only_new_children: false,
        }
    }
}

/// Records who faults, on what, and when, on every thread of a process or of a tree of them.
///
/// ```no_run
/// let profile = perfcore::Profile::open()?;
/// std::hint::black_box(vec![1u8; 1 << 20]);
/// profile.write("faults.html")?;
/// # Ok::<(), perfcore::Error>(())
/// ```
///
/// It has a reader thread of its own, and any thread may use it. Dropping it ends the recording, and writes
/// nothing.
pub struct Profile(Recording);

impl Profile {
    /// Opens it recording minor and major faults.
    pub fn open() -> Result<Self> {
        Self::open_with(&ProfileOptions::default())
    }

    /// The same for any events.
    pub fn open_with(options: &ProfileOptions) -> Result<Self> {
        let events = event::parse(&options.events)?;
        let rate = limits::rate(options.rate)?;
        let ring_bytes = limits::ring_bytes(options.ring_bytes)?;
        let pid = match options.target {
            ProfileTarget::Process(id) => PROC.process_of(limits::task_id(id)?).unwrap_or(id),
            _ => process::id(),
        };
        let reach = match options.target {
            ProfileTarget::NextCommand => Reach::NextCommand,
            _ if !options.children => Reach::Process,
            _ if options.only_new_children || pid == process::id() => Reach::NewChildren,
            _ => Reach::Tree,
        };
        let open = || Recording::open(pid, reach, events, rate, ring_bytes).map(Self);
        on_large_stack(open).context("map a stack")?
    }

    /// Ends the recording and releases its events. It can still be written.
    pub fn stop(&self) -> Result<()> {
        self.0.stop()
    }

    /// Writes everything so far, whole or not at all, stopped or not. The name chooses the
    /// [format](ProfileFormat).
    ///
    /// If the program has closed some of its descriptors, this writes what there is and fails with `EBADF`.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        self.0.unobserved(|| {
            let mut output = Output::open(path)?;
            let lost_descriptors = self.write_to(&mut output, false)?;
            if lost_descriptors {
                return Err(Error::new(
                    libc::EBADF,
                    format!("{LOST_DESCRIPTORS} The rest is in {path:?}"),
                ));
            }
            Ok(())
        })
    }

    /// An interim version says that a later one is meant to replace it. Returns whether the program has
    /// closed some of the descriptors.
    pub(crate) fn write_to(&self, output: &mut Output, is_interim: bool) -> Result<bool> {
        let lost_descriptors = self.0.examine(|mut data| {
            data.conditions.is_interim = is_interim;
            output.prepare(&data).map(|()| data.conditions.lost_descriptors)
        })?;
        output.finish().map(|()| lost_descriptors)
    }

    /// What [`write`](Self::write) would put in a file.
    pub fn render(&self, format: ProfileFormat) -> Result<Vec<u8>> {
        self.0.examine(|data| output::render(format, &data))
    }

    /// Everything so far, with its code named, to write in several formats or to look into.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.0.examine(|data| Ok(Snapshot(data)))
    }

    /// How much it has recorded, up to a tenth of a second ago. This is cheap.
    pub fn progress(&self) -> Result<Progress> {
        self.0.progress()
    }

    /// Whether any of the processes that it follows has yet to end.
    pub fn is_running(&self) -> Result<bool> {
        self.0.is_running(None)
    }

    /// The same for all but that one.
    pub(crate) fn is_running_beside(&self, pid: i32) -> Result<bool> {
        self.0.is_running(Some(pid))
    }
}
