//! Lists a directory without libc, whose `opendir` calls the host's `malloc`.

use std::ffi::CStr;
use std::fs::File;
use std::io::Seek;
use std::os::fd::AsRawFd;
use std::path::Path;

use crate::sys::{SysResult, syscall};

/// The bytes of a `linux_dirent64` before its name. They end with its length and its type.
const ENTRY_HEADER_BYTES: usize = 19;

/// Hands over the names in the batches that the kernel made them in, each with the position that
/// the kernel had reached. "." and ".." are left out, and the last batch is empty.
pub fn list_in_batches(path: &Path, mut visit: impl FnMut(&[&str], u64)) -> SysResult<()> {
    let mut directory = File::open(path)?;
    let mut buffer = Vec::<u8>::with_capacity(1 << 16);
    loop {
        // SAFETY: the kernel initialises as many bytes of the buffer as it returns.
        unsafe {
            let length = syscall!(
                SYS_getdents64,
                directory.as_raw_fd(),
                buffer.as_mut_ptr(),
                buffer.capacity()
            )?;
            buffer.set_len(length);
        }
        let mut names = Vec::new();
        let mut entries = &buffer[..];
        while let Some((&[.., low, high, _], name)) =
            entries.split_first_chunk::<ENTRY_HEADER_BYTES>()
        {
            let name = CStr::from_bytes_until_nul(name).unwrap_or_default();
            names.extend(name.to_str().ok().filter(|&name| name != "." && name != ".."));
            entries = &entries[usize::from(u16::from_ne_bytes([low, high]))..];
        }
        visit(&names, directory.stream_position()?);
        if buffer.is_empty() {
            return Ok(());
        }
    }
}
