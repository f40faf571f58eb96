//! This process's slots and threads, and their clean-up at thread exit and after a fork.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::idle::{IDLE_DESCRIPTORS, MOST_SHARES_EACH, Shares};
use super::slot::Slot;
use super::thread_state::ThreadState;
use super::watch::Watch;
use crate::faultless::pool::{Lent, Pool};
use crate::sys::SysResult;
use crate::sys::os::epoch::Epoch;
use crate::sys::os::process;
use crate::sys::os::process_local::ProcessLocal;
use crate::sys::os::thread::ExitHook;
use crate::sys::perf::tagged_fd::{TaggedFd, TaggedFdCell};

/// A thread asks for a share each time it has had to open counters this often.
const OPENS_WORTH_A_SHARE: u32 = 16;
/// A thread that loses its shares keeps its rings' locked memory until it measures again, or exits.
const MOST_THREADS_WITH_RINGS: usize = 64;

static REGISTRY: ProcessLocal<Registry> = ProcessLocal::new();
/// Holds the epoch above the index of the thread's state.
static THREAD: ExitHook = ExitHook::new(on_thread_exit);
static WATCHING_FORKS: AtomicBool = AtomicBool::new(false);
/// The idle descriptors as of the last fork. Unlike the registry, a child can read it.
static INHERITED: [TaggedFdCell; IDLE_DESCRIPTORS] =
    [const { TaggedFdCell::empty() }; IDLE_DESCRIPTORS];

#[derive(Default)]
pub struct Registry {
    /// A copy of the process's, which saves the quiet path two loads.
    pub epoch: u32,
    pub slots: Pool<Slot>,
    thread_states: Pool<ThreadState>,
    pub shares: Shares,
    /// Goes up each time a thread begins to count its opens. It shows who has not measured since.
    round: AtomicU32,
}

impl Registry {
    #[inline(always)]
    pub fn get() -> Option<&'static Self> {
        REGISTRY.get()
    }

    pub fn get_or_init() -> SysResult<&'static Self> {
        let Epoch(epoch) = Epoch::current()?;
        REGISTRY.get_or_init(|| {
            if !WATCHING_FORKS.swap(true, AcqRel) {
                // Without the handlers a child merely holds a few descriptors until exec.
                let _ =
                    process::around_fork(Some(list_idle_descriptors), close_inherited_descriptors);
            }
            Self { epoch, ..Self::default() }
        })
    }

    fn state_named(&self, word: usize) -> Option<&'static ThreadState> {
        self.thread_states.get(word as u32).filter(|_| word >> 32 == self.epoch as usize)
    }

    pub fn caller_state(&self) -> SysResult<&'static ThreadState> {
        if let Some(thread_state) = self.state_named(THREAD.get()) {
            return Ok(thread_state);
        }
        let Lent { index, value: thread_state } = self.thread_states.take()?;
        THREAD
            .set((self.epoch as usize) << 32 | index as usize)
            .inspect_err(|_| self.thread_states.give_back(index))?;
        thread_state.assign_to_caller(index);
        Ok(thread_state)
    }

    pub fn drop_hold(&self, thread_state: &ThreadState) {
        if thread_state.drop_hold() {
            self.thread_states.give_back(thread_state.index());
        }
    }

    /// For before a thread's outermost measurement, as this code may fault.
    #[inline]
    pub fn note_start(&self, thread_state: &ThreadState) {
        thread_state.started_in.store(self.round.load(Relaxed), Relaxed);
        if thread_state.opens.load(Relaxed) >= OPENS_WORTH_A_SHARE {
            thread_state.opens.store(0, Relaxed);
            self.find_share(thread_state);
        }
    }

    /// Counts the open, and gives the thread its first share if one is free.
    pub fn note_open(&self, thread_state: &ThreadState) {
        if thread_state.opens.fetch_add(1, Relaxed) == 0 {
            let round = self.round.fetch_add(1, Relaxed).wrapping_add(1);
            thread_state.opening_since.store(round, Relaxed);
        }
        if self.shares.held_by(thread_state.index()) == 0 {
            self.shares.transfer(None, Some(thread_state.index()));
        }
    }

    /// Takes a free share, or else that of a thread that has not measured during all of those opens.
    #[cold]
    fn find_share(&self, thread_state: &ThreadState) {
        let own = thread_state.index();
        if self.shares.held_by(own) >= MOST_SHARES_EACH || self.shares.transfer(None, Some(own)) {
            return;
        }
        let since = thread_state.opening_since.load(Relaxed);
        let is_dormant = |other: &&ThreadState| {
            (other.started_in.load(Relaxed).wrapping_sub(since) as i32) < 0 && !other.is_measuring()
        };
        let mut holders = self.shares.holders().filter_map(|index| self.thread_states.get(index));
        let all_states = (0..).map_while(|index| self.thread_states.get(index));
        if let Some(dormant) = holders.find(is_dormant)
            && all_states.filter(|state| state.has_rings()).count() < MOST_THREADS_WITH_RINGS
            && self.shares.transfer(Some(dormant.index()), Some(own))
        {
            self.shares.release_all(dormant.index());
            self.free_idle_slots(dormant);
            dormant.watches.iter().for_each(Watch::close_descriptor);
        }
    }

    /// Keeps the counters of an ended measurement for the caller's next. It must have room.
    #[inline]
    pub fn keep_idle(&self, thread_state: &ThreadState, slot: u32, room: usize) {
        if let Some(displaced) = thread_state.idle.put(slot, room) {
            self.free_slot(displaced);
        }
        // Another thread may have taken its shares meanwhile.
        if self.shares.room_of(thread_state.index()) < room {
            self.free_idle_slots(thread_state);
        }
    }

    #[inline(never)]
    pub fn free_slot(&self, index: u32) {
        if let Some(slot) = self.slots.get(index) {
            slot.close_counters();
            self.slots.give_back(index);
        }
    }

    #[inline(never)]
    pub fn free_idle_slots(&self, thread_state: &ThreadState) {
        while let Some(index) = thread_state.idle.take(|_| true) {
            self.free_slot(index);
        }
    }

    /// Closes all that the caller keeps and no running measurement needs. A nested start may call it, so it has no
    /// code apart, which could fault.
    #[inline(always)]
    pub fn close_idle_events(&self, thread_state: &ThreadState) {
        self.free_idle_slots(thread_state);
        if !thread_state.is_measuring() {
            thread_state.close_watches();
        }
    }

    fn idle_descriptors(&self) -> impl Iterator<Item = TaggedFd> {
        let holders = self.shares.holders();
        let is_new = move |&(place, holder): &(usize, u32)| {
            !holders.clone().take(place).any(|earlier| earlier == holder)
        };
        let distinct = self.shares.holders().enumerate().filter(is_new);
        distinct.filter_map(|(_, holder)| self.thread_states.get(holder)).flat_map(|thread_state| {
            let slots = thread_state.idle.iter().filter_map(|index| self.slots.get(index));
            let counters = slots.flat_map(|slot| &slot.counters);
            let samplers = thread_state.watches.iter().filter_map(Watch::descriptor);
            counters.filter_map(|counter| counter.descriptor.get()).chain(samplers)
        })
    }
}

extern "C" fn on_thread_exit(word: *mut c_void) {
    let Some(registry) = Registry::get() else { return };
    let Some(thread_state) = registry.state_named(word.addr()) else { return };
    let first_round = !thread_state.exit_deferred.swap(true, Relaxed);
    if first_round && thread_state.is_measuring() && THREAD.set(word.addr()).is_ok() {
        return;
    }
    thread_state.note_exit();
    registry.free_idle_slots(thread_state);
    registry.shares.release_all(thread_state.index());
    registry.drop_hold(thread_state);
}

extern "C" fn list_idle_descriptors() {
    let Some(registry) = Registry::get() else { return };
    let mut descriptors = registry.idle_descriptors().fuse();
    INHERITED.iter().for_each(|cell| cell.set(descriptors.next()));
}

extern "C" fn close_inherited_descriptors() {
    INHERITED.iter().filter(|cell| cell.get().is_some()).for_each(TaggedFdCell::close);
}
