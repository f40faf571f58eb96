//! Asks the kernel about single mappings of this process, which it can since Linux 6.11.
//!
//! Listing them all takes a millisecond for every thousand, and each thread's stack is two.

use std::ffi::CStr;

use super::maps::{MappedRange, NamedRange};
use crate::sys::{Errno, Fd, SysResult, syscall};

const PATH: &CStr = c"/proc/thread-self/maps";
const PROCMAP_QUERY: u32 = 0xc068_6611;
/// The kernel's first three flags are those of `PROT_READ`, `PROT_WRITE` and `PROT_EXEC`.
const PROTECTION: u64 = 0x07;
const EXECUTABLE: u64 = 0x04;
const SHARED: u64 = 0x08;
const COVERING_OR_NEXT: u64 = 0x10;

/// The kernel's `struct procmap_query`.
#[derive(Default)]
#[repr(C)]
struct Query {
    size: u64,
    query_flags: u64,
    query_address: u64,
    start: u64,
    end: u64,
    flags: u64,
    page_bytes: u64,
    offset: u64,
    inode: u64,
    device: [u32; 2],
    name_bytes: u32,
    build_id_bytes: u32,
    name_address: u64,
    build_id_address: u64,
}

pub struct MapQuery(Fd);

impl MapQuery {
    pub fn open() -> SysResult<Self> {
        let flags = libc::O_RDONLY | libc::O_CLOEXEC;
        // SAFETY: the path is terminated.
        unsafe { syscall!(SYS_openat, libc::AT_FDCWD, PATH.as_ptr(), flags) }
            .map(|fd| Self(Fd(fd as i32)))
    }

    /// `None` if nothing is mapped there.
    pub fn covering(&self, address: u64) -> SysResult<Option<NamedRange>> {
        self.ask(address, 0)
    }

    /// The first executable mapping that ends after the address.
    pub fn next_code(&self, address: u64) -> SysResult<Option<NamedRange>> {
        self.ask(address, EXECUTABLE | COVERING_OR_NEXT)
    }

    fn ask(&self, query_address: u64, query_flags: u64) -> SysResult<Option<NamedRange>> {
        let size = size_of::<Query>() as u64;
        let mut name = vec![0u8; libc::PATH_MAX as usize];
        let mut query = Query {
            size,
            query_flags,
            query_address,
            name_bytes: name.len() as u32,
            name_address: name.as_mut_ptr().expose_provenance() as u64,
            ..Query::default()
        };
        // SAFETY: it is as long as it says, and so is the buffer that it names.
        match unsafe { syscall!(SYS_ioctl, self.0.raw(), PROCMAP_QUERY, &raw mut query) } {
            Ok(_) => {
                let range = MappedRange {
                    addr: query.start,
                    len: query.end - query.start,
                    offset: query.offset,
                    inode: query.inode,
                    prot: (query.flags & PROTECTION) as u32,
                    is_locked: false,
                    is_shared: query.flags & SHARED != 0,
                };
                let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().into();
                Ok(Some(NamedRange { range, name }))
            }
            Err(Errno(libc::ENOENT)) => Ok(None),
            Err(errno) => Err(errno),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::os::process;
    use crate::sys::proc::maps;

    #[test]
    #[ignore = "needs Linux 6.11"]
    fn a_query_agrees_with_the_listing() {
        let query = MapQuery::open().unwrap();
        let listing = maps::of_process(process::id()).unwrap();
        let code = listing.iter().find(|listed| listed.range.is_executable()).unwrap();
        assert_eq!(query.next_code(0), Ok(Some(code.clone())));
        assert_eq!(query.covering(code.range.addr + 1), Ok(Some(code.clone())));
        assert_eq!(query.covering(0), Ok(None));
    }
}
