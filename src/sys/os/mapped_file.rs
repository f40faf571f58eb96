//! A whole file, mapped for reading. It holds no descriptor.

use std::fs::{Metadata, OpenOptions};
use std::io;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::mapping::Mmap;
use crate::sys::{Errno, SysResult};

/// As for the program's own code, reading it is fatal if someone truncates the file meanwhile.
pub struct MappedFile {
    mapping: Mmap,
    pub metadata: Metadata,
}

impl MappedFile {
    /// Anything but a regular file is refused, without being opened.
    pub fn open(path: &Path) -> SysResult<Self> {
        let regular = |metadata: io::Result<Metadata>| {
            metadata.ok().filter(Metadata::is_file).ok_or(Errno(libc::ENOENT))
        };
        regular(path.metadata())?;
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        let metadata = regular(file.metadata())?;
        let mapping = Mmap::new(
            metadata.len() as usize,
            libc::PROT_READ,
            libc::MAP_PRIVATE,
            file.as_raw_fd(),
        )?;
        Ok(Self { mapping, metadata })
    }
}

impl Deref for MappedFile {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range is mapped readable for as long as this lives.
        unsafe { std::slice::from_raw_parts(self.mapping.base, self.mapping.len) }
    }
}
