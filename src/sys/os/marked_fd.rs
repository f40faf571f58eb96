//! Recognises a descriptor of ours that has no event id, after the host may have reused its number.
//!
//! The file gets a mark that no host would give its own: the signal that it would send with `O_ASYNC`,
//! which ours never have. `fcntl` reads that at the least cost of a system call.

use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::process;
use crate::sys::{Errno, Fd, SysResult, syscall};

const F_SETSIG: i32 = 10;
const F_GETSIG: i32 = 11;
/// The mark of every counter. libc keeps this signal for itself.
pub(in crate::sys) const COUNTER_MARK: usize = 33;
const HIGHEST_SIGNAL: usize = 64;

pub(in crate::sys) fn set_mark(fd: i32, mark: usize) -> SysResult<()> {
    // SAFETY: takes no pointer.
    unsafe { syscall!(SYS_fcntl, fd, F_SETSIG, mark) }.map(drop)
}

#[inline(always)]
pub(in crate::sys) fn mark_of(fd: i32) -> SysResult<usize> {
    // SAFETY: takes no pointer.
    unsafe { syscall!(SYS_fcntl, fd, F_GETSIG) }
}

/// An epoll, timer or eventfd descriptor that a handle owns. These have no id and share one inode,
/// so each gets the next of the marks in turn. Dropping it closes it, if it is still ours.
pub struct MarkedFd {
    fd: ManuallyDrop<Fd>,
    mark: usize,
    inode: process::Inode,
}

impl MarkedFd {
    pub fn new(fd: Fd) -> SysResult<Self> {
        static MARKED: AtomicU32 = AtomicU32::new(0);
        let turn = MARKED.fetch_add(1, Relaxed) as usize % (HIGHEST_SIGNAL - 1);
        let mark = (COUNTER_MARK + turn) % HIGHEST_SIGNAL + 1;
        set_mark(fd.raw(), mark)?;
        let inode = process::inode_of(fd.raw())?;
        Ok(Self { fd: ManuallyDrop::new(fd), mark, inode })
    }

    /// Its number, if that is still ours. Only a closed descriptor can fail either question.
    pub fn checked(&self) -> SysResult<i32> {
        let fd = self.fd.raw();
        let closed = Errno(libc::EBADF);
        let is_ours = mark_of(fd).map_or_else(|errno| errno != closed, |mark| mark == self.mark)
            && process::inode_of(fd).map_or_else(|errno| errno != closed, |now| now == self.inode);
        if is_ours { Ok(fd) } else { Err(closed) }
    }
}

impl Drop for MarkedFd {
    fn drop(&mut self) {
        if let Ok(fd) = self.checked() {
            drop(Fd(fd));
        }
    }
}
