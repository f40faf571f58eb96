//! Where a profile is written, and in which format.

use std::fs::File;
use std::io;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::analysis::data::ProfileData;
use crate::error::{Error, Result};
use crate::report::profile::ProfileFormat;
use crate::sys::os::output::{self, Content, Destination, Durability};
use crate::sys::proc::procfs::PROC;

/// A stream, such as /dev/stdout, gets text unless its name asks for more.
pub fn format_for(path: &Path, destination: &Destination) -> Result<ProfileFormat> {
    let is_stream = !matches!(destination, Destination::File(_));
    ProfileFormat::of_path(path).or(is_stream.then_some(ProfileFormat::Text)).ok_or_else(|| {
        Error::invalid(format!(
            "the name {path:?} must end in .txt, .html, .folded, .pb.gz or .json"
        ))
    })
}

pub fn write_failed(path: &Path, error: io::Error) -> Error {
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

pub fn check(path: &Path) -> Result<()> {
    let failed = |error: io::Error| write_failed(path, error);
    let destination = Destination::of(path).map_err(failed)?;
    format_for(path, &destination)?;
    match destination {
        Destination::File(target) => output::check_writable(&target).map_err(failed),
        Destination::Descriptor(number) => {
            output::copy_descriptor(number).map(drop).map_err(failed)
        }
        // Opening a FIFO would end its reader's input.
        Destination::Stream(_) => Ok(()),
    }
}

pub fn render(format: ProfileFormat, data: &ProfileData) -> Result<Vec<u8>> {
    format.render(data).map_err(|error| Error::system("compress the profile", error.into()))
}

enum Sink {
    /// The last version is kept open, so that no other file gets its inode number.
    File { target: PathBuf, written: Option<File> },
    /// Its reader may keep us waiting, which must not be on the large stack, where signals are blocked.
    Stream { stream: File, pending: Vec<u8> },
}

/// From when on a write does nothing, if the file has been taken away.
#[derive(Clone, Copy)]
pub enum Sparing {
    Never,
    /// That may be in the middle of a write.
    AfterExitOf(i32),
    Now,
}

pub struct Output {
    path: PathBuf,
    format: ProfileFormat,
    sink: Sink,
    pub durability: Durability,
    pub sparing: Sparing,
}

impl Output {
    pub fn open(path: &Path) -> Result<Self> {
        Self::at(path, Destination::of(path).map_err(|error| write_failed(path, error))?)
    }

    /// `path` gives the format, and the name in messages.
    pub fn at(path: &Path, destination: Destination) -> Result<Self> {
        let format = format_for(path, &destination)?;
        let stream = |stream: File| Sink::Stream { stream, pending: Vec::new() };
        let sink = match destination {
            Destination::File(target) => Ok(Sink::File { target, written: None }),
            Destination::Stream(target) => output::open_when_read(&target).map(stream),
            Destination::Descriptor(number) => output::copy_descriptor(number).map(stream),
        };
        let sink = sink.map_err(|error| write_failed(path, error))?;
        Ok(Self {
            path: path.into(),
            format,
            sink,
            durability: Durability::OnDisk,
            sparing: Sparing::Never,
        })
    }

    pub fn is_stream(&self) -> bool {
        matches!(self.sink, Sink::Stream { .. })
    }

    /// Whether the file that was last written has been removed or replaced since.
    pub fn was_taken_away(&self) -> bool {
        let Sink::File { target, written: Some(written) } = &self.sink else { return false };
        let inode = |found: io::Result<std::fs::Metadata>| found.ok().map(|found| found.ino());
        inode(written.metadata()) != inode(target.metadata())
    }

    fn must_spare_file(&self) -> bool {
        let is_sparing = match self.sparing {
            Sparing::Never => false,
            Sparing::AfterExitOf(pid) => !PROC.is_running(pid),
            Sparing::Now => true,
        };
        is_sparing && self.was_taken_away()
    }

    /// Returns the new file, or `None` if another was to be spared.
    fn write_file(&self, target: &Path, content: Content<'_>) -> io::Result<Option<File>> {
        if self.must_spare_file() {
            return Ok(None);
        }
        // Making the content takes a while, so this looks again just before the rename.
        let checked_content = |out: &mut dyn Write| {
            content(out)?;
            if self.must_spare_file() { Err(io::ErrorKind::AlreadyExists.into()) } else { Ok(()) }
        };
        match output::write_file(target, &checked_content, self.durability) {
            Err(_) if self.must_spare_file() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// The part of a write that needs a large stack. `finish` must follow.
    pub fn prepare(&mut self, data: &ProfileData) -> Result<()> {
        let format = self.format;
        self.prepare_with(&|out| format.write(data, out))
    }

    pub fn prepare_with(
        &mut self,
        content: &dyn Fn(&mut dyn Write) -> io::Result<()>,
    ) -> Result<()> {
        let outcome = match &mut self.sink {
            Sink::File { target, .. } => {
                let target = target.clone();
                self.write_file(&target, content).map(|file| {
                    if file.is_some() {
                        self.sink = Sink::File { target, written: file };
                    }
                })
            }
            Sink::Stream { pending, .. } => {
                pending.clear();
                content(pending)
            }
        };
        outcome.map_err(|error| write_failed(&self.path, error))
    }

    pub fn finish(&mut self) -> Result<()> {
        let Sink::Stream { stream, pending } = &mut self.sink else { return Ok(()) };
        output::write_all(stream, &std::mem::take(pending))
            .map_err(|error| write_failed(&self.path, error))
    }
}
