//! Opens a group: events that the kernel schedules together, and that one call enables or reads.

use super::event::{Attr, Link, PerfFd};
use super::tagged_fd::OwnedEvent;

/// The first event that is added leads the group. It must stay open until the last has been added.
#[derive(Default)]
pub struct GroupOpener {
    leader: Option<PerfFd>,
}

impl GroupOpener {
    /// For a leader that is open already.
    pub fn behind(leader: PerfFd) -> Self {
        Self { leader: Some(leader) }
    }

    /// `open` makes the system call, and gives the descriptor its final number. Allocates nothing.
    pub fn add<E>(
        &mut self,
        mut attr: Attr,
        open: impl FnOnce(&Attr, Link) -> Result<OwnedEvent, E>,
    ) -> Result<OwnedEvent, E> {
        let Some(leader) = self.leader else {
            return open(&attr, Link::Alone).inspect(|event| self.leader = Some(event.perf_fd()));
        };
        // A member runs whenever its leader does, and only a leader may be pinned or exclusive.
        attr.set_disabled(0);
        attr.set_pinned(0);
        attr.set_exclusive(0);
        open(&attr, Link::InGroupOf(leader))
    }
}
