//! The two kinds of page fault, and the events that count them.

use perf_event_open_sys::bindings as abi;

use crate::count::fault_counts::Faults;
use crate::sys::perf::event::{Attr, new_attr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Soft,
    Hard,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Soft, Self::Hard];

    pub fn of(self, faults: Faults) -> u64 {
        match self {
            Self::Soft => faults.soft,
            Self::Hard => faults.hard,
        }
    }

    /// Counts this kind in user mode.
    #[inline]
    pub fn attr(self) -> Attr {
        let config = match self {
            Self::Soft => abi::PERF_COUNT_SW_PAGE_FAULTS_MIN,
            Self::Hard => abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ,
        };
        let mut attr = new_attr(abi::PERF_TYPE_SOFTWARE, config.into());
        attr.set_exclude_kernel(1);
        attr
    }
}

/// A set of kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KindSet(pub(super) u8);

impl KindSet {
    pub fn new(soft: bool, hard: bool) -> Self {
        Self(u8::from(soft) << Kind::Soft as u8 | u8::from(hard) << Kind::Hard as u8)
    }

    #[inline(always)]
    pub fn contains(self, kind: Kind) -> bool {
        self.0 & 1 << kind as u8 != 0
    }

    #[inline(always)]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = Kind> {
        Kind::ALL.into_iter().filter(move |&kind| self.contains(kind))
    }

    /// Asks `read` for each kind in the set. The other counts zero.
    #[inline(always)]
    pub(super) fn count<E>(self, read: impl Fn(Kind) -> Result<u64, E>) -> Result<Faults, E> {
        let soft = if self.contains(Kind::Soft) { read(Kind::Soft)? } else { 0 };
        let hard = if self.contains(Kind::Hard) { read(Kind::Hard)? } else { 0 };
        Ok(Faults { soft, hard })
    }

    /// The kind whose counter leads the group. A disabled leader stops its members, and callers
    /// are less likely to pause hard faults alone than soft ones.
    pub(super) fn leader(self) -> Kind {
        if self.contains(Kind::Hard) { Kind::Hard } else { Kind::Soft }
    }
}
