//! Why a fault happened.

/// Stored profiles have these numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Cause {
    /// It cannot be told, or the sample is not of a fault.
    #[default]
    Unknown = 0,
    /// Anonymous memory, used for the first time.
    FirstTouch = 1,
    /// Anonymous memory that had faulted before, and was given back to the kernel since.
    Retouch = 2,
    /// A write to a private page that was present, for neither of the next two reasons: as in a private file.
    CopyOnWrite = 3,
    /// The same after a fork.
    CopyAfterFork = 4,
    /// The same after a first read, which maps a shared page of zeros.
    CopyAfterRead = 5,
    /// A write to a present page of a shared mapping.
    SharedWrite = 6,
    /// It installed a huge page.
    HugePage = 7,
    /// A file's page that was in memory.
    PageCache = 8,
    /// A file's page that had to be read.
    Disk = 9,
    /// An anonymous page that had to be read.
    Swap = 10,
}

impl Cause {
    pub(crate) const ALL: [Self; 11] = [
        Self::Unknown,
        Self::FirstTouch,
        Self::Retouch,
        Self::CopyOnWrite,
        Self::CopyAfterFork,
        Self::CopyAfterRead,
        Self::SharedWrite,
        Self::HugePage,
        Self::PageCache,
        Self::Disk,
        Self::Swap,
    ];

    pub(crate) fn from_number(number: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|&cause| cause as u32 == number)
    }

    /// The three kinds of copy-on-write are one.
    pub(crate) fn general(self) -> Self {
        match self {
            Self::CopyAfterFork | Self::CopyAfterRead => Self::CopyOnWrite,
            other => other,
        }
    }

    pub(crate) fn c_name(self) -> &'static std::ffi::CStr {
        match self {
            Self::Unknown => c"unknown",
            Self::FirstTouch => c"first-touch",
            Self::Retouch => c"retouch",
            Self::CopyOnWrite | Self::CopyAfterFork | Self::CopyAfterRead => c"copy-on-write",
            Self::SharedWrite => c"shared-write",
            Self::HugePage => c"huge-page",
            Self::PageCache => c"page-cache",
            Self::Disk => c"disk",
            Self::Swap => c"swap",
        }
    }

    /// As reports show it. The three kinds of copy-on-write have one.
    pub fn name(self) -> &'static str {
        self.c_name().to_str().unwrap_or_default()
    }
}

/// What one fault cost, and why it happened.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub cause: Cause,
    /// `None` if the sample from its start is missing.
    pub duration_ns: Option<u64>,
}
