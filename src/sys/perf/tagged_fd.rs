//! Event descriptors that outlive a call, which the host may close and reuse behind our back.
//!
//! Each is checked before it is used. `PERF_EVENT_IOC_ID` settles whether it is ours.
//! That costs half as much as a `read`, so the counters that are read often have two cheaper ways:
//!
//! - Above the soft limit, the host can reuse a number only after raising the limit. There a check
//!   holds until the coarse clock ticks, a few milliseconds later.
//! - Elsewhere the file carries a mark that no host would give its own, which `fcntl` reads at the
//!   least cost of a system call. A table says which of our marked events last had that number.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use bytemuck::Zeroable;

use super::event::PerfFd;
use crate::sys::os::marked_fd::{COUNTER_MARK, mark_of, set_mark};
use crate::sys::os::process_local::{ProcessLocal, wiped_slice};
use crate::sys::os::{clock, descriptor_limit, process};
use crate::sys::{Errno, Fd, SysResult};

/// The marked event that last had a number.
#[derive(Default)]
struct Owner {
    id: AtomicU32,
    /// `IN_HOSTS_RANGE`, or else the tick in which it was last checked.
    checked_in: AtomicU32,
}

/// Ticks are odd, so neither of these is one.
const IN_HOSTS_RANGE: u32 = 0;
const NEVER: u32 = 2;

/// Numbers that are this far apart share an entry, and the earlier one is checked the slow way.
const OWNERS_COUNT: usize = 1 << 10;
static OWNERS: ProcessLocal<&[Owner]> = ProcessLocal::new();

#[inline(always)]
fn current_tick() -> u32 {
    (clock::now_ns(libc::CLOCK_MONOTONIC_COARSE) >> 16) as u32 | 1
}

/// The tick in the upper half, and the soft limit as of that tick in the lower.
static SOFT_LIMIT: ProcessLocal<AtomicU64> = ProcessLocal::new();

/// Asks the kernel once in each tick, for all descriptors.
fn soft_limit_in(tick: u32) -> u32 {
    let Some(known) = SOFT_LIMIT.get() else { return u32::MAX };
    let word = known.load(Relaxed);
    if (word >> 32) as u32 == tick {
        return word as u32;
    }
    let soft =
        process::descriptor_limit().map_or(u64::MAX, |limit| limit.soft).min(u32::MAX.into());
    known.store(u64::from(tick) << 32 | soft, Relaxed);
    soft as u32
}

/// A descriptor number with the low half of its event's id. One word, so that it moves atomically.
#[derive(Clone, Copy, Debug)]
pub struct TaggedFd(u64);

impl TaggedFd {
    pub fn new(fd: Fd) -> SysResult<Self> {
        OwnedEvent::new(fd).map(OwnedEvent::into_tagged)
    }

    pub fn from_parts(fd: i32, id: u32) -> Self {
        // The number is stored plus one, which leaves zero for an empty cell.
        Self(u64::from(id) << 32 | u64::from((fd as u32).wrapping_add(1)))
    }

    pub fn id(self) -> u32 {
        (self.0 >> 32) as u32
    }

    /// For the call that opened it, or that has just checked it.
    pub fn unchecked(self) -> PerfFd {
        PerfFd((self.0 as u32).wrapping_sub(1) as i32)
    }

    /// The descriptor, if it still names the event that we opened.
    pub fn checked(self) -> SysResult<PerfFd> {
        let event = self.unchecked();
        match event.id() {
            Ok(id) if id as u32 == self.id() => Ok(event),
            _ => Err(Errno(libc::EBADF)),
        }
    }

    fn place_in_owners(self) -> usize {
        self.unchecked().raw() as usize % OWNERS_COUNT
    }

    /// Makes the checks of `read` cheap. It must have just been opened.
    pub fn mark_for_reading(self) {
        let _ = SOFT_LIMIT.get_or_init(AtomicU64::default);
        if let Ok(owners) = OWNERS.get_or_try_init(|| wiped_slice(OWNERS_COUNT, Owner::default)) {
            let owner = &owners[self.place_in_owners()];
            owner.checked_in.store(NEVER, Relaxed);
            owner.id.store(self.id(), Release);
            let _ = set_mark(self.unchecked().raw(), COUNTER_MARK);
        }
    }

    /// As `checked`, in the cheapest way that its number allows.
    #[inline(always)]
    pub fn checked_cheaply(self) -> SysResult<PerfFd> {
        let owner = OWNERS.get().map(|owners| &owners[self.place_in_owners()]);
        let Some(owner) = owner.filter(|owner| owner.id.load(Acquire) == self.id()) else {
            return self.checked();
        };
        match owner.checked_in.load(Relaxed) {
            IN_HOSTS_RANGE => self.checked_by_mark(),
            tick if tick == current_tick() => Ok(self.unchecked()),
            _ => self.check_for_this_tick(owner),
        }
    }

    #[inline(always)]
    fn checked_by_mark(self) -> SysResult<PerfFd> {
        let event = self.unchecked();
        if mark_of(event.raw()) == Ok(COUNTER_MARK) { Ok(event) } else { self.checked() }
    }

    #[inline(never)]
    fn check_for_this_tick(self, owner: &Owner) -> SysResult<PerfFd> {
        let tick = current_tick();
        let is_above = self.unchecked().raw() as u32 >= soft_limit_in(tick);
        let event = self.checked_by_mark()?;
        owner.checked_in.store(if is_above { tick } else { IN_HOSTS_RANGE }, Relaxed);
        Ok(event)
    }

    /// Fills `words`, whose length must match the event's read format.
    #[inline(always)]
    pub fn read(self, words: &mut [u64]) -> SysResult<()> {
        self.checked_cheaply()?.read(words).map_err(|errno| self.checked().err().unwrap_or(errno))
    }

    /// Closes the descriptor, or forgets it if it is no longer ours.
    pub fn close(self) {
        if let Ok(event) = self.checked() {
            drop(Fd(event.raw()));
        }
    }
}

/// An event that a handle owns. Dropping it closes the descriptor, if that is still ours.
pub struct OwnedEvent {
    tagged: TaggedFd,
    pub id: u64,
}

impl OwnedEvent {
    pub fn new(fd: Fd) -> SysResult<Self> {
        let id = fd.perf_fd().id()?;
        let tagged = TaggedFd::from_parts(fd.raw(), id as u32);
        std::mem::forget(fd);
        Ok(Self { tagged, id })
    }

    #[inline(always)]
    pub fn tagged(&self) -> TaggedFd {
        self.tagged
    }

    /// The caller must close it.
    pub fn into_tagged(self) -> TaggedFd {
        ManuallyDrop::new(self).tagged
    }

    /// For the call that opened it.
    pub fn perf_fd(&self) -> PerfFd {
        self.tagged.unchecked()
    }

    /// A forked child may hold it too, and closing ours would then not stop it. Fails if it is no longer ours.
    pub fn disable_and_close(self) -> SysResult<()> {
        let event = self.into_tagged().checked()?;
        let _ = event.disable();
        drop(Fd(event.raw()));
        Ok(())
    }

    /// For a counter that has just been opened, and will be read often.
    pub fn prepare_for_reading(&mut self) {
        let fd = descriptor_limit::move_above_soft_limit(Fd(self.perf_fd().raw()));
        self.tagged = TaggedFd::from_parts(ManuallyDrop::new(fd).raw(), self.tagged.id());
        self.tagged.mark_for_reading();
    }
}

impl Drop for OwnedEvent {
    fn drop(&mut self) {
        self.tagged.close();
    }
}

#[derive(Default, Zeroable)]
pub struct TaggedFdCell(AtomicU64);

impl TaggedFdCell {
    pub const fn empty() -> Self {
        Self(AtomicU64::new(0))
    }

    pub fn get(&self) -> Option<TaggedFd> {
        Self::unpack(self.0.load(Acquire))
    }

    pub fn take(&self) -> Option<TaggedFd> {
        Self::unpack(self.0.swap(0, AcqRel))
    }

    /// Writes only a change, so that a copy-on-write page stays untouched.
    pub fn set(&self, tagged: Option<TaggedFd>) {
        let word = tagged.map_or(0, |tagged| tagged.0);
        if self.0.load(Relaxed) != word {
            self.0.store(word, Release);
        }
    }

    pub fn close(&self) {
        if let Some(tagged) = self.take() {
            tagged.close();
        }
    }

    fn unpack(word: u64) -> Option<TaggedFd> {
        (word != 0).then_some(TaggedFd(word))
    }
}
