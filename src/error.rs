//! The one error type: an errno for the program and a sentence for the person.

use std::borrow::Cow;
use std::{fmt, io};

use crate::sys::os::epoch::Epoch;
use crate::sys::{Errno, SysResult};

/// The result of any call that can fail.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. Its text gives the cause and, where there is one, the remedy.
#[derive(Clone, Debug)]
pub struct Error {
    pub(crate) errno: Errno,
    pub(crate) message: Cow<'static, str>,
    pub(crate) remedy: Option<Remedy>,
    /// The message starts with the name of a field of the options.
    pub(crate) starts_with_option: bool,
}

/// A remedy that names a call or an option, which each front end spells in its own way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    AllowRaisingTheLimit,
    AttachFirst,
    Diagnose,
    LeaveDescriptorsOpen,
    ListEvents,
    OpenOnTheGuardedThread,
    ReadTheEndedOne,
    UseCpuScope,
}

/// One front end's sentences.
pub type Wording = fn(Remedy) -> &'static str;

impl Remedy {
    pub fn in_plain_words(self) -> &'static str {
        match self {
            Self::AllowRaisingTheLimit => {
                "Allow descriptors above the soft limit, raise the limit (`ulimit -n`), or measure fewer events, threads or CPUs"
            }
            Self::AttachFirst => "Attach it first",
            Self::Diagnose => "The diagnosis says why",
            Self::LeaveDescriptorsOpen => "Leave its descriptors open until it has ended",
            Self::ListEvents => "The list of events names those that it has",
            Self::OpenOnTheGuardedThread => {
                "Open the guard on the thread that runs the blocks, or give that thread's id in its options"
            }
            Self::ReadTheEndedOne => "Start a new one",
            Self::UseCpuScope => "Use a scope of CPUs",
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pieces(Remedy::in_plain_words).try_for_each(|piece| formatter.write_str(piece))
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(Self::from_raw_os_error(error.errno()).kind(), error)
    }
}

impl Error {
    /// The errno that classifies it, such as `EACCES`. A C caller gets the same.
    pub fn errno(&self) -> i32 {
        self.errno.0
    }

    /// Allocates nothing when given a literal, which signal-safe paths rely on.
    pub(crate) fn new(errno: i32, message: impl Into<Cow<'static, str>>) -> Self {
        Self {
            errno: Errno(errno),
            message: message.into(),
            remedy: None,
            starts_with_option: false,
        }
    }

    pub(crate) fn with_remedy(self, remedy: Remedy) -> Self {
        Self { remedy: Some(remedy), ..self }
    }

    /// Its whole text, without allocating.
    pub(crate) fn pieces(&self, wording: Wording) -> impl Iterator<Item = &str> {
        let remedy = self.remedy.into_iter().flat_map(move |remedy| [". ", wording(remedy)]);
        [&*self.message].into_iter().chain(remedy)
    }

    #[cold]
    pub(crate) fn invalid(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(libc::EINVAL, message)
    }

    #[cold]
    pub(crate) fn invalid_option(name: &str, complaint: impl fmt::Display) -> Self {
        Self { starts_with_option: true, ..Self::invalid(format!("{name} {complaint}")) }
    }

    /// A panic was caught.
    #[cold]
    pub(crate) fn bug() -> Self {
        Self::new(
            libc::ENOTRECOVERABLE,
            "perfcore hit an internal error. Please report it as a bug",
        )
    }

    /// Refuses a handle that was made in `epoch`, if that was before a fork.
    #[inline(always)]
    pub(crate) fn unless_inherited(epoch: Epoch) -> Result<()> {
        let message = "this handle was opened before a fork, and belongs to the parent. Open a new one in the child";
        if epoch.is_current() { Ok(()) } else { Err(Self::new(libc::ESTALE, message)) }
    }

    /// A system call failed, and nothing more is known than its errno.
    #[cold]
    pub(crate) fn system(action: &str, errno: Errno) -> Self {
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
