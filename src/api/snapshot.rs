//! A profile that is no longer tied to a process: taken from a recording, or read from a file.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use super::output::{self, Output};
use crate::analysis::data::ProfileData;
use crate::analysis::filter::Filter;
use crate::error::{Context, Error, Result};
use crate::report::pprof::{self, MOST_BYTES, Unreadable};
use crate::report::profile::ProfileFormat;
use crate::report::summary;
use crate::report::text::printable;
use crate::sys::os::stack::on_large_stack;

/// A profile as plain data, with its code named. It needs neither the processes nor their files.
///
/// ```no_run
/// let stored = perfcore::Snapshot::read("faults.pb.gz")?;
/// stored.write("faults.html")?;
/// # Ok::<(), perfcore::Error>(())
/// ```
#[derive(Clone)]
pub struct Snapshot(pub(super) ProfileData);

fn read_failed(path: &Path, why: Unreadable) -> Error {
    let refuse =
        |errno: i32, cause: &str| Error::new(errno, format!("cannot read {path:?}: {cause}"));
    match why {
        Unreadable::Input(error) => Error::system(&format!("read {path:?}"), error.into()),
        Unreadable::CutShort => refuse(libc::EBADMSG, "it is cut short"),
        Unreadable::Damaged => refuse(libc::EBADMSG, "it is damaged"),
        Unreadable::Foreign => {
            refuse(libc::EINVAL, "it is not a .pb.gz profile that perfcore wrote")
        }
        Unreadable::TooLarge => {
            refuse(libc::EFBIG, "it is too large. A profile may hold at most 1 GiB, uncompressed")
        }
        Unreadable::Newer(version) => refuse(
            libc::ENOTSUP,
            &format!("it is of version {version}, which needs a later perfcore"),
        ),
    }
}

fn read_file(path: &Path) -> std::result::Result<ProfileData, Unreadable> {
    let file = File::open(path)?;
    if file.metadata()?.len() > MOST_BYTES {
        return Err(Unreadable::TooLarge);
    }
    pprof::read(BufReader::new(file), MOST_BYTES)
}

impl Snapshot {
    /// Reads a `.pb.gz` file that this or an earlier perfcore wrote. It may hold up to 1 GiB, uncompressed.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let data = on_large_stack(|| read_file(path)).context("map a stack")?;
        data.map(Self).map_err(|why| read_failed(path, why))
    }

    /// The totals, the top few processes and lines, and the first advice, on one screen that is so wide.
    pub fn summary(&self, columns: usize) -> String {
        summary::brief(&self.0, columns)
    }

    /// A sentence on the processes that were hidden from it, and one on those that outlasted it, if any.
    pub fn missing_processes(&self) -> Vec<String> {
        self.0.about_processes().map(|sentence| printable(&sentence)).collect()
    }

    /// Fails as a write to that path would, as far as can be told without changing it. For before a long run.
    pub fn check_output(path: impl AsRef<Path>) -> Result<()> {
        output::check(path.as_ref())
    }

    /// Only the samples that match. It is an error if a word of the filter matches nothing.
    pub fn filtered(&self, filter: &Filter) -> Result<Self> {
        self.0.filtered(filter).map(Self).map_err(|cause| Error::invalid(printable(&cause)))
    }

    /// As [`Profile::write`](crate::Profile::write) does.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut output = Output::open(path.as_ref())?;
        on_large_stack(|| output.prepare(&self.0)).context("map a stack")??;
        output.finish()
    }

    /// What [`write`](Self::write) would put in a file.
    pub fn render(&self, format: ProfileFormat) -> Result<Vec<u8>> {
        on_large_stack(|| output::render(format, &self.0)).context("map a stack")?
    }
}
