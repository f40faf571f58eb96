//! The one error type: an errno for the program and a sentence for the person.

use std::borrow::Cow;

use crate::sys::os::epoch::Epoch;
use crate::sys::{Errno, SysResult};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug)]
pub struct Error {
    pub errno: Errno,
    /// The cause and, where there is one, the remedy.
    pub message: Cow<'static, str>,
}

impl Error {
    /// Allocates nothing when given a literal, which signal-safe paths rely on.
    pub fn new(errno: i32, message: impl Into<Cow<'static, str>>) -> Self {
        Self { errno: Errno(errno), message: message.into() }
    }

    #[cold]
    pub fn invalid(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(libc::EINVAL, message)
    }

    /// A panic was caught.
    #[cold]
    pub fn bug() -> Self {
        Self::new(
            libc::ENOTRECOVERABLE,
            "perfcore hit an internal error. Please report it as a bug",
        )
    }

    /// Refuses a handle that was made in `epoch`, if that was before a fork.
    #[inline(always)]
    pub fn unless_inherited(epoch: Epoch) -> Result<()> {
        let message = "this handle was opened before a fork, and belongs to the parent. Open a new one in the child";
        if epoch.is_current() { Ok(()) } else { Err(Self::new(libc::ESTALE, message)) }
    }

    /// A system call failed, and nothing more is known than its errno.
    #[cold]
    pub fn system(action: &str, errno: Errno) -> Self {
        let remedy = match errno.0 {
            libc::EMFILE => ". Close some, or raise RLIMIT_NOFILE",
            libc::EBADF => {
                ". The program closed or replaced one of this handle's descriptors. Close the handle and open another"
            }
            _ => "",
        };
        Self::new(errno.0, format!("cannot {action}: {errno}{remedy}"))
    }
}

pub trait Context<T> {
    /// Says what a failed system call was for: "cannot {action}".
    fn context(self, action: &str) -> Result<T>;
}

impl<T> Context<T> for SysResult<T> {
    #[inline]
    fn context(self, action: &str) -> Result<T> {
        self.map_err(|errno| Error::system(action, errno))
    }
}
