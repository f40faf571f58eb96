//! Profiles: who faults, on what, and when.

use std::io;
use std::path::Path;

use super::limits;
use crate::analysis::caveats::LOST_DESCRIPTORS;
use crate::attach::Reach;
use crate::error::{Error, Result};
use crate::event;
use crate::record::profile::Recording;
use crate::record::recorder::Progress;
use crate::report::profile::ProfileFormat;
pub(crate) use crate::report::text::printable;
use crate::session::Rate;
pub(crate) use crate::session::share_samplers;
use crate::sys::os::output::{Destination, Durability};
use crate::sys::os::process;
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

/// A stream, such as /dev/stdout, gets text unless its name asks for more.
pub(crate) fn format_for(path: &Path, is_stream: bool) -> Result<ProfileFormat> {
    ProfileFormat::of_path(path).or(is_stream.then_some(ProfileFormat::Text)).ok_or_else(|| {
        Error::invalid(format!(
            "the name {path:?} must end in .txt, .html, .folded, .pb.gz or .json"
        ))
    })
}

pub(crate) fn write_failed(path: &Path, error: io::Error) -> Error {
    match error.raw_os_error() {
        Some(libc::ENXIO) => {
            Error::new(libc::ENXIO, format!("cannot write {path:?}: nothing reads it"))
        }
        Some(libc::EBADF) => {
            Error::new(libc::EBADF, format!("cannot write {path:?}: it is not open for writing"))
        }
        _ => Error::system(&format!("write {path:?}"), error.into()),
    }
}

/// A profile in one format.
pub(crate) struct Rendered {
    pub bytes: Vec<u8>,
    lost_descriptors: bool,
}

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
        Recording::open(pid, reach, events, rate, ring_bytes).map(Self)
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
            let failed = |error: io::Error| write_failed(path, error);
            let destination = Destination::of(path).map_err(failed)?;
            let format = format_for(path, !matches!(destination, Destination::File(_)))?;
            let rendered = self.render_version(format, false)?;
            destination.write(&rendered.bytes, Durability::OnDisk).map_err(failed)?;
            if rendered.lost_descriptors {
                return Err(Error::new(
                    libc::EBADF,
                    format!("{LOST_DESCRIPTORS} The rest is in {path:?}"),
                ));
            }
            Ok(())
        })
    }

    /// What [`write`](Self::write) would put in a file.
    pub fn render(&self, format: ProfileFormat) -> Result<Vec<u8>> {
        self.render_version(format, false).map(|rendered| rendered.bytes)
    }

    /// An interim version says that a later one is meant to replace it.
    pub(crate) fn render_version(
        &self,
        format: ProfileFormat,
        is_interim: bool,
    ) -> Result<Rendered> {
        self.0.examine(|mut data| {
            data.conditions.is_interim = is_interim;
            let bytes = format
                .render(&data)
                .map_err(|error| Error::system("compress the profile", error.into()))?;
            Ok(Rendered { bytes, lost_descriptors: data.conditions.lost_descriptors })
        })
    }

    /// How much it has recorded, up to a tenth of a second ago. This is cheap.
    pub fn progress(&self) -> Result<Progress> {
        self.0.progress()
    }

    /// Whether any of the processes that it follows has yet to end.
    pub fn is_running(&self) -> Result<bool> {
        self.0.is_running()
    }
}
