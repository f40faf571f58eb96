//! Which processes a measurement covers.

use crate::sys::SysResult;
use crate::sys::perf::event::{Attr, Feature};
use crate::sys::proc::procfs::{PROC, ThreadList};

/// How far a measurement reaches from the process that it is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Its threads, present and future.
    Process,
    /// Also the processes that it forks from now on, and theirs.
    NewChildren,
    /// Also the descendants that it has already, as far as the caller may inspect them.
    Tree,
    /// Not the process, but the next command that the calling thread starts, from its `exec`, and all that
    /// descends from it. The events wait on the caller, disabled, for the command to inherit them.
    NextCommand,
}

impl Reach {
    pub fn has_children(self) -> bool {
        self != Self::Process
    }

    /// Makes an event follow whatever its thread starts, within this reach. Returns whether it follows
    /// forked processes unasked, as it does before Linux 5.13.
    pub fn inherit(self, attr: &mut Attr) -> bool {
        static THREADS_ONLY: Feature = Feature::new(|attr| {
            attr.set_inherit(1);
            attr.set_inherit_thread(1);
        });
        attr.set_inherit(1);
        let is_exact = self.has_children() || THREADS_ONLY.is_supported();
        attr.set_inherit_thread((is_exact && !self.has_children()).into());
        // Enabling at any later time can miss a thread that is being born to an inheriting thread.
        attr.set_disabled((self == Self::NextCommand).into());
        attr.set_enable_on_exec(attr.disabled());
        !is_exact
    }

    /// The processes beside `pid` that are within reach now.
    pub fn other_processes(self, pid: i32) -> Vec<i32> {
        let mut others = if self == Self::Tree { PROC.descendants(pid) } else { Vec::new() };
        others.retain(|&other| PROC.may_inspect(other));
        others
    }

    pub(super) fn threads(self, pid: i32) -> SysResult<ThreadList> {
        let mut all = PROC.threads(pid)?;
        for list in self.other_processes(pid).into_iter().flat_map(|other| PROC.threads(other)) {
            all.threads.extend(list.threads);
            all.is_complete &= list.is_complete;
        }
        Ok(all)
    }
}
