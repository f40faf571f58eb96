//! Which sets of regions each thread has joined, from its first region until it is gone.
//!
//! A thread may use regions at any stage of its life, so this state has no destructor of Rust's:
//! `exit` would run that before the static destructors. It is released in three steps instead.
//!
//! 1. A pthread key's destructor releases every set in which no region is open.
//! 2. From then on, the thread releases a set whenever it leaves its outermost region there.
//! 3. A thread whose first region comes after its last destructor gets no such call. Other threads
//!    find it gone, a few at each join and each report.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use super::Membership;
use crate::faultless::try_lock::TryLock;
use crate::sys::SysResult;
use crate::sys::os::epoch::Epoch;
use crate::sys::os::robust_lock::RobustLock;
use crate::sys::os::sanitizer;
use crate::sys::os::thread::{self, ExitHook};

/// libc runs the destructors four times, and a sanitizer ends its own record of the thread in the last.
const LAST_DESTRUCTOR_ROUND: usize = 3;
const THREADS_PER_SWEEP: usize = 4;
const UNUSED: i32 = 0;

/// Never freed, but used again by later threads.
struct ThreadEntry {
    tid: AtomicI32,
    epoch: Epoch,
    memberships: TryLock<Vec<Membership>>,
}

#[derive(Default)]
struct ThreadEntries {
    all: Vec<&'static ThreadEntry>,
    unused: Vec<&'static ThreadEntry>,
    next_to_sweep: usize,
}

static ENTRIES: RobustLock<ThreadEntries> = RobustLock::new(
    ThreadEntries { all: Vec::new(), unused: Vec::new(), next_to_sweep: 0 },
    |half_changed| std::mem::forget(std::mem::take(half_changed)),
);
/// Holds the number of the next round of destructors.
static EXIT: ExitHook = ExitHook::new(on_thread_exit);

#[derive(Clone, Copy)]
struct Caller {
    entry: Option<&'static ThreadEntry>,
    is_exiting: bool,
}

thread_local! {
    static CALLER: Cell<Caller> = const { Cell::new(Caller { entry: None, is_exiting: false }) };
}

thread_local! {
    static IS_BUSY: Cell<bool> = const { Cell::new(false) };
}

/// Runs work that allocates while it holds a lock of the regions'. A Rust program's allocator may itself
/// use regions, and is refused meanwhile. The C libraries have a heap of their own.
pub fn refusing_reentry<T>(work: impl FnOnce() -> T) -> T {
    let was_busy = IS_BUSY.replace(true);
    let outcome = work();
    IS_BUSY.set(was_busy);
    outcome
}

#[cold]
fn take_entry(epoch: Epoch) -> SysResult<&'static ThreadEntry> {
    let unused = ENTRIES.with(|entries| entries.unused.pop());
    let entry = match unused.filter(|entry| entry.epoch == epoch) {
        Some(entry) => entry,
        None => {
            let memberships = TryLock::new(Vec::new())?;
            let entry: &ThreadEntry =
                Box::leak(Box::new(ThreadEntry { tid: UNUSED.into(), epoch, memberships }));
            ENTRIES.with(|entries| entries.all.push(entry));
            entry
        }
    };
    entry.tid.store(thread::id(), Relaxed);
    let is_exiting = CALLER.get().is_exiting;
    CALLER.set(Caller { entry: Some(entry), is_exiting });
    if !is_exiting {
        // This may call the host's malloc, and so come back here. Without it there is still step 3.
        entry.memberships.try_with(|_| EXIT.set(1));
    }
    Ok(entry)
}

fn give_back(entry: &'static ThreadEntry) {
    entry.tid.store(UNUSED, Relaxed);
    refusing_reentry(|| ENTRIES.with(|entries| entries.unused.push(entry)));
}

/// Releases the caller's sets for which `should_stay` is false, and its entry after the last.
/// Returns whether any stays.
#[cold]
fn release(entry: &'static ThreadEntry, should_stay: fn(&Membership) -> bool) -> bool {
    let retain = |memberships: &mut Vec<Membership>| {
        memberships.retain(should_stay);
        !memberships.is_empty()
    };
    let any_stays = entry.memberships.try_with(retain).unwrap_or(true);
    CALLER.set(Caller { entry: any_stays.then_some(entry), is_exiting: true });
    if !any_stays {
        give_back(entry);
    }
    any_stays
}

extern "C" fn on_thread_exit(round: *mut c_void) {
    let Some(entry) = CALLER.get().entry.filter(|entry| entry.epoch.is_current()) else {
        return;
    };
    sanitizer::unchecked(|| {
        // A later destructor may yet leave a region that is open.
        let is_last = round.addr() >= LAST_DESTRUCTOR_ROUND;
        if release(entry, if is_last { |_| false } else { Membership::has_open_region }) {
            let _ = EXIT.set(round.addr() + 1);
        }
    });
}

/// Looks at the next few threads, and releases the sets of those that are gone.
pub fn sweep() {
    let caller = thread::cached_id();
    for _ in 0..THREADS_PER_SWEEP {
        let next = ENTRIES.with(|entries| {
            entries.next_to_sweep = (entries.next_to_sweep + 1).checked_rem(entries.all.len())?;
            Some(entries.all[entries.next_to_sweep])
        });
        let Some(entry) = next.filter(|entry| entry.epoch.is_current()) else { continue };
        let tid = entry.tid.load(Relaxed);
        if tid != UNUSED
            && tid != caller
            && !thread::exists(tid)
            && entry.tid.compare_exchange(tid, UNUSED, Relaxed, Relaxed).is_ok()
            && refusing_reentry(|| entry.memberships.try_with(Vec::clear)).is_some()
        {
            give_back(entry);
        }
    }
}

/// `epoch` is the current one. `None` if the caller has interrupted another such call.
#[inline(always)]
pub fn with_memberships<T>(
    epoch: Epoch,
    work: impl FnOnce(&mut Vec<Membership>) -> T,
) -> SysResult<Option<T>> {
    if !cfg!(feature = "own-heap") && IS_BUSY.get() {
        return Ok(None);
    }
    let caller = CALLER.get();
    let entry = match caller.entry {
        Some(entry) if entry.epoch == epoch => entry,
        _ => refusing_reentry(|| take_entry(epoch))?,
    };
    let outcome = entry.memberships.try_with(work);
    if caller.is_exiting {
        release(entry, Membership::has_open_region);
    }
    Ok(outcome)
}
