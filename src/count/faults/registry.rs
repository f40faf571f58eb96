//! This process's slots and threads, and their clean-up at thread exit and after a fork.
//!
//! Opening counters costs far more than a measurement. So a thread caches its events between
//! measurements, but only the first few threads do, which bounds the descriptors that lie idle.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::slot::Slot;
use super::thread_state::ThreadState;
use crate::faultless::pool::{Lent, Pool};
use crate::sys::SysResult;
use crate::sys::os::epoch::Epoch;
use crate::sys::os::process;
use crate::sys::os::process_local::ProcessLocal;
use crate::sys::os::thread::ExitHook;
use crate::sys::perf::tagged_fd::{TaggedFd, TaggedFdCell};

const IDLE_DESCRIPTORS: usize = 64;
/// A counter and a sampler for each kind.
const DESCRIPTORS_PER_THREAD: usize = 4;
const MOST_CACHING_THREADS: usize = IDLE_DESCRIPTORS / DESCRIPTORS_PER_THREAD;

static REGISTRY: ProcessLocal<Registry> = ProcessLocal::new();
/// Holds the epoch above the index of the thread's state.
static THREAD: ExitHook = ExitHook::new(on_thread_exit);
static WATCHING_FORKS: AtomicBool = AtomicBool::new(false);
/// The idle descriptors as of the last fork. Unlike the registry, a child can read it.
static INHERITED: [[TaggedFdCell; DESCRIPTORS_PER_THREAD]; MOST_CACHING_THREADS] =
    [const { [const { TaggedFdCell::empty() }; DESCRIPTORS_PER_THREAD] }; MOST_CACHING_THREADS];

#[derive(Default)]
pub struct Registry {
    /// A copy of the process's, which saves the quiet path two loads.
    pub epoch: u32,
    pub slots: Pool<Slot>,
    thread_states: Pool<ThreadState>,
    /// The states of the threads that cache their events, each index plus one.
    caching_threads: [AtomicU32; MOST_CACHING_THREADS],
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
            self.thread_states.give_back(thread_state.index.load(Relaxed));
        }
    }

    pub fn has_room_to_cache(&self, thread_state: &ThreadState) -> bool {
        thread_state.caches_events.load(Relaxed)
            || self.caching_threads.iter().any(|place| place.load(Relaxed) == 0)
    }

    /// Lets the thread cache its events between measurements, if the process has room.
    pub fn let_cache_events(&self, thread_state: &ThreadState) {
        if !thread_state.caches_events.load(Relaxed) {
            let entry = thread_state.index.load(Relaxed) + 1;
            let claim =
                |place: &AtomicU32| place.compare_exchange(0, entry, AcqRel, Acquire).is_ok();
            let mut free = self.caching_threads.iter().filter(|place| place.load(Relaxed) == 0);
            thread_state.caches_events.store(free.any(claim), Relaxed);
        }
    }

    #[inline(never)]
    pub fn free_slot(&self, index: u32) {
        if let Some(slot) = self.slots.get(index) {
            slot.close_counters();
            self.slots.give_back(index);
        }
    }

    pub fn free_idle_slot(&self, thread_state: &ThreadState) {
        if let Some(index) = thread_state.idle() {
            thread_state.set_idle(None);
            self.free_slot(index);
        }
    }

    fn idle_descriptors(
        &self,
        caching_thread: &AtomicU32,
    ) -> Option<[Option<TaggedFd>; DESCRIPTORS_PER_THREAD]> {
        let thread_state = self.thread_states.get(caching_thread.load(Acquire).checked_sub(1)?)?;
        let idle = thread_state.idle().and_then(|index| self.slots.get(index));
        let counter = |index: usize| idle?.counters[index].descriptor.get();
        Some([
            counter(0),
            counter(1),
            thread_state.watches[0].descriptor(),
            thread_state.watches[1].descriptor(),
        ])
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
    registry.free_idle_slot(thread_state);
    let entry = thread_state.index.load(Relaxed) + 1;
    if let Some(place) = registry.caching_threads.iter().find(|place| place.load(Relaxed) == entry)
    {
        place.store(0, Release);
    }
    registry.drop_hold(thread_state);
}

extern "C" fn list_idle_descriptors() {
    let Some(registry) = Registry::get() else { return };
    for (caching_thread, cells) in registry.caching_threads.iter().zip(&INHERITED) {
        let descriptors = registry.idle_descriptors(caching_thread).unwrap_or_default();
        cells.iter().zip(descriptors).for_each(|(cell, tagged)| cell.set(tagged));
    }
}

extern "C" fn close_inherited_descriptors() {
    INHERITED
        .as_flattened()
        .iter()
        .filter(|cell| cell.get().is_some())
        .for_each(TaggedFdCell::close);
}
