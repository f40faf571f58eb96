//! A whole file, mapped for reading. It holds no descriptor.

use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, Read};
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::mapping::Mmap;
use super::populate::{self, Access};
use crate::sys::{Errno, SysResult};

/// As for the program's own code, reading it is fatal if someone truncates the file meanwhile.
pub struct MappedFile {
    mapping: Mmap,
    pub metadata: Metadata,
}

/// Anything but a regular file is refused, without being opened.
fn open_regular(path: &Path) -> SysResult<(File, Metadata)> {
    let regular = |metadata: io::Result<Metadata>| {
        metadata.ok().filter(Metadata::is_file).ok_or(Errno(libc::ENOENT))
    };
    regular(path.metadata())?;
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let metadata = regular(file.metadata())?;
    Ok((file, metadata))
}

impl MappedFile {
    pub fn open(path: &Path) -> SysResult<Self> {
        let (file, metadata) = open_regular(path)?;
        let mapping = Mmap::of_file(file.as_raw_fd(), metadata.len() as usize)?;
        Ok(Self { mapping, metadata })
    }

    /// The same in memory of its own, which no later write reaches. Filling that raises no fault events.
    pub fn copy(path: &Path) -> SysResult<Self> {
        let (mut file, metadata) = open_regular(path)?;
        let mapping = Mmap::populated(metadata.len() as usize)?;
        // SAFETY: the range is mapped writable, and nothing else refers to it.
        file.read_exact(unsafe { std::slice::from_raw_parts_mut(mapping.base, mapping.len) })?;
        Ok(Self { mapping, metadata })
    }

    /// Whether its last page can still be read. Where we would get `SIGBUS`, the kernel gives an error.
    pub fn is_whole(&self) -> bool {
        let last_byte = self.mapping.base.addr() + self.mapping.len.saturating_sub(1);
        populate::touch(last_byte as u64, Access::Read) != Err(Errno(libc::EFAULT))
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range is mapped readable for as long as this lives.
        unsafe { std::slice::from_raw_parts(self.mapping.base, self.mapping.len) }
    }
}
