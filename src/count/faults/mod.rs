//! Counts the user-mode page faults of one thread, exactly and without causing any.
//!
//! Nothing here takes a lock or uses the heap, except to describe a failed start. All state lives
//! in memory that cannot fault, also after a fork.

mod counter;
mod fallback;
mod idle;
mod kind;
mod lifetime;
mod quiet_event;
mod registry;
mod slot;
mod start;
mod thread_state;
mod watch;

pub use self::kind::{Kind, KindSet};
pub use self::quiet_event::QuietEvent;
use self::registry::Registry;
use self::slot::Slot;
pub use self::start::start;
use super::fault_counts::Faults;
use crate::error::{Error, Remedy, Result};
use crate::sys::Errno;
use crate::sys::perf::tagged_fd::TaggedFd;

/// Where the counts of a [`FaultCounter`](crate::FaultCounter) come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultSource {
    /// The faults that the thread took in user mode.
    PerfEvents,
    /// Perf events are denied. Rusage also includes the faults that the kernel took or resolved for the
    /// thread, as in a `read` or with `MAP_POPULATE`.
    Rusage,
}

/// Names a measurement. Any value is safe to use: a stale or made-up one gives an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Measurement {
    pub epoch: u32,
    pub slot: u32,
    pub serial: u64,
}

pub struct Started {
    pub measurement: Measurement,
    pub source: FaultSource,
    /// The counter of each kind, which no other running measurement uses.
    pub descriptors: [Option<TaggedFd>; 2],
}

pub enum Outcome {
    Running(Faults),
    Ended(Faults),
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Call {
    /// Safe in a signal handler.
    Get,
    End,
}

impl Measurement {
    #[inline(always)]
    fn registry(self) -> Option<&'static Registry> {
        Registry::get().filter(|registry| registry.epoch == self.epoch)
    }

    /// Whether it was started by a process that this one was forked from.
    pub fn is_inherited(self) -> bool {
        self.registry().is_none()
    }

    /// The counts, when they are known without asking the kernel.
    #[inline(always)]
    pub fn quiet_counts(self) -> Option<Faults> {
        self.registry()?.slots.get(self.slot)?.quiet_counts(self.serial)
    }

    /// An error ends the measurement too.
    pub fn read(self, call: Call) -> Result<Outcome> {
        let registry = self.registry().ok_or_else(inherited)?;
        let slot = registry.slots.get(self.slot).ok_or_else(stale)?;
        if !slot.lifetime.pin(self.serial) {
            return slot.lifetime.finals(self.serial).map(Outcome::Ended).ok_or_else(stale);
        }
        let thread_state = slot.thread_state.get().ok_or_else(stale)?;
        let counts = slot.read(thread_state).map_err(|errno| unreadable(slot, errno));
        if call == Call::End || counts.is_err() {
            slot.lifetime.finish(self.serial, counts.as_ref().ok().copied());
        }
        // The counters run on after an end, so a call that raced with one may have read too much.
        let finals = slot.lifetime.finals(self.serial);
        if slot.lifetime.unpin() {
            let on_own_thread = call == Call::End && thread_state.is_caller();
            let reusable = counts.is_ok() && slot.source() == FaultSource::PerfEvents;
            let room = registry.shares.room_of(thread_state.index());
            if on_own_thread && reusable && room > 0 {
                registry.keep_idle(thread_state, self.slot, room);
            } else {
                registry.free_slot(self.slot);
            }
            thread_state.leave(on_own_thread, room > 0);
            registry.drop_hold(thread_state);
        }
        match (finals, call) {
            (Some(finals), _) => Ok(Outcome::Ended(finals)),
            (None, Call::End) => counts.map(Outcome::Ended),
            (None, Call::Get) => counts.map(Outcome::Running),
        }
    }
}

fn inherited() -> Error {
    let message = "this page-fault context was started before a fork, and belongs to the parent. \
                   Start a new one in the child";
    Error::new(libc::ESTALE, message)
}

fn stale() -> Error {
    let message = "this page-fault context is a copy of one that has ended";
    Error::new(libc::ESTALE, message).with_remedy(Remedy::ReadTheEndedOne)
}

#[cold]
fn unreadable(slot: &Slot, Errno(errno): Errno) -> Error {
    match slot.source() {
        FaultSource::Rusage => Error::new(
            errno,
            "cannot read the measured thread's rusage accounts. From another thread that needs \
             /proc and one free descriptor",
        ),
        FaultSource::PerfEvents if matches!(errno, libc::EBADF | libc::EIO) => {
            let message = "cannot read a page-fault counter: its descriptor was closed or replaced";
            Error::new(errno, message).with_remedy(Remedy::LeaveDescriptorsOpen)
        }
        FaultSource::PerfEvents => Error::new(
            errno,
            "cannot read a page-fault counter: the read was refused. Check errno, and allow read \
             in any seccomp filter",
        ),
    }
}
