//! This process's slots and threads, and their clean-up at thread exit and after a fork.

use std::ffi::c_void;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::home::Home;
use super::slot::Slot;
use crate::sys::kept::{Kept, KeptCell};
use crate::sys::process::Epoch;
use crate::sys::thread::ExitHook;
use crate::sys::wiped::{Pool, ProcessLocal};
use crate::sys::{SysResult, process};

const IDLE_DESCRIPTORS: usize = 64;
/// A counter and a sampler for each kind.
const DESCRIPTORS_PER_THREAD: usize = 4;
const KEEPERS: usize = IDLE_DESCRIPTORS / DESCRIPTORS_PER_THREAD;

static REGISTRY: ProcessLocal<Registry> = ProcessLocal::new();
/// Holds the epoch above the index of the thread's home.
static THREAD: ExitHook = ExitHook::new(on_thread_exit);
static WATCHING_FORKS: AtomicBool = AtomicBool::new(false);
/// The idle descriptors as of the last fork. Unlike the registry, a child can read it.
static INHERITED: [[KeptCell; DESCRIPTORS_PER_THREAD]; KEEPERS] =
    [const { [const { KeptCell::empty() }; DESCRIPTORS_PER_THREAD] }; KEEPERS];

#[derive(Default)]
pub struct Registry {
    /// A copy of the process's, which saves the quiet path two loads.
    pub epoch: u32,
    pub slots: Pool<Slot>,
    homes: Pool<Home>,
    /// The homes that keep their events, each index plus one.
    keepers: [AtomicU32; KEEPERS],
    pub rehearsed: AtomicBool,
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

    fn home_named(&self, word: usize) -> Option<&'static Home> {
        self.homes.get(word as u32).filter(|_| word >> 32 == self.epoch as usize)
    }

    pub fn caller_home(&self) -> SysResult<&'static Home> {
        if let Some(home) = self.home_named(THREAD.get()) {
            return Ok(home);
        }
        let (index, home) = self.homes.take()?;
        THREAD
            .set((self.epoch as usize) << 32 | index as usize)
            .inspect_err(|_| self.homes.give_back(index))?;
        home.move_in(index);
        Ok(home)
    }

    pub fn drop_hold(&self, home: &Home) {
        if home.drop_hold() {
            self.homes.give_back(home.index.load(Relaxed));
        }
    }

    pub fn has_room_to_keep(&self, home: &Home) -> bool {
        home.keeps_events.load(Relaxed) || self.keepers.iter().any(|place| place.load(Relaxed) == 0)
    }

    /// Lets the thread keep its events between measurements, if the process has room.
    pub fn admit_keeper(&self, home: &Home) {
        if !home.keeps_events.load(Relaxed) {
            let entry = home.index.load(Relaxed) + 1;
            let claim =
                |place: &AtomicU32| place.compare_exchange(0, entry, AcqRel, Acquire).is_ok();
            let mut free = self.keepers.iter().filter(|place| place.load(Relaxed) == 0);
            home.keeps_events.store(free.any(claim), Relaxed);
        }
    }

    #[inline(never)]
    pub fn free_slot(&self, index: u32) {
        if let Some(slot) = self.slots.get(index) {
            slot.close_counters();
            self.slots.give_back(index);
        }
    }

    pub fn free_idle_slot(&self, home: &Home) {
        if let Some(index) = home.idle() {
            home.set_idle(None);
            self.free_slot(index);
        }
    }

    fn idle_descriptors(
        &self,
        keeper: &AtomicU32,
    ) -> Option<[Option<Kept>; DESCRIPTORS_PER_THREAD]> {
        let home = self.homes.get(keeper.load(Acquire).checked_sub(1)?)?;
        let idle = home.idle().and_then(|index| self.slots.get(index));
        let counter = |index: usize| idle?.counters[index].descriptor.get();
        Some([counter(0), counter(1), home.watches[0].descriptor(), home.watches[1].descriptor()])
    }
}

extern "C" fn on_thread_exit(word: *mut c_void) {
    let Some(registry) = Registry::get() else { return };
    let Some(home) = registry.home_named(word.addr()) else { return };
    let first_round = !home.exit_deferred.swap(true, Relaxed);
    if first_round && home.is_measuring() && THREAD.set(word.addr()).is_ok() {
        return;
    }
    home.move_out();
    registry.free_idle_slot(home);
    let entry = home.index.load(Relaxed) + 1;
    if let Some(place) = registry.keepers.iter().find(|place| place.load(Relaxed) == entry) {
        place.store(0, Release);
    }
    registry.drop_hold(home);
}

extern "C" fn list_idle_descriptors() {
    let Some(registry) = Registry::get() else { return };
    for (keeper, cells) in registry.keepers.iter().zip(&INHERITED) {
        let descriptors = registry.idle_descriptors(keeper).unwrap_or_default();
        cells.iter().zip(descriptors).for_each(|(cell, kept)| cell.set(kept));
    }
}

extern "C" fn close_inherited_descriptors() {
    INHERITED.as_flattened().iter().filter(|cell| cell.get().is_some()).for_each(KeptCell::close);
}
