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
struct Record {
    tid: AtomicI32,
    epoch: Epoch,
    memberships: TryLock<Vec<Membership>>,
}

#[derive(Default)]
struct Records {
    all: Vec<&'static Record>,
    unused: Vec<&'static Record>,
    next_to_sweep: usize,
}

static RECORDS: RobustLock<Records> = RobustLock::new(
    Records { all: Vec::new(), unused: Vec::new(), next_to_sweep: 0 },
    |half_changed| std::mem::forget(std::mem::take(half_changed)),
);
/// Holds the number of the next round of destructors.
static EXIT: ExitHook = ExitHook::new(on_thread_exit);

#[derive(Clone, Copy)]
struct Caller {
    record: Option<&'static Record>,
    is_exiting: bool,
}

thread_local! {
    static CALLER: Cell<Caller> = const { Cell::new(Caller { record: None, is_exiting: false }) };
}

#[cold]
fn take_record(epoch: Epoch) -> SysResult<&'static Record> {
    let unused = RECORDS.with(|records| records.unused.pop());
    let record = match unused.filter(|record| record.epoch == epoch) {
        Some(record) => record,
        None => {
            let memberships = TryLock::new(Vec::new())?;
            let record: &Record =
                Box::leak(Box::new(Record { tid: UNUSED.into(), epoch, memberships }));
            RECORDS.with(|records| records.all.push(record));
            record
        }
    };
    record.tid.store(thread::id(), Relaxed);
    let is_exiting = CALLER.get().is_exiting;
    CALLER.set(Caller { record: Some(record), is_exiting });
    if !is_exiting {
        // This may call the host's malloc, and so come back here. Without it there is still step 3.
        record.memberships.try_with(|_| EXIT.set(1));
    }
    Ok(record)
}

fn give_back(record: &'static Record) {
    record.tid.store(UNUSED, Relaxed);
    RECORDS.with(|records| records.unused.push(record));
}

/// Releases the caller's sets for which `should_stay` is false, and its record after the last.
/// Returns whether any stays.
#[cold]
fn release(record: &'static Record, should_stay: fn(&Membership) -> bool) -> bool {
    let retain = |memberships: &mut Vec<Membership>| {
        memberships.retain(should_stay);
        !memberships.is_empty()
    };
    let any_stays = record.memberships.try_with(retain).unwrap_or(true);
    CALLER.set(Caller { record: any_stays.then_some(record), is_exiting: true });
    if !any_stays {
        give_back(record);
    }
    any_stays
}

extern "C" fn on_thread_exit(round: *mut c_void) {
    let Some(record) = CALLER.get().record.filter(|record| record.epoch.is_current()) else {
        return;
    };
    sanitizer::unchecked(|| {
        // A later destructor may yet leave a region that is open.
        let is_last = round.addr() >= LAST_DESTRUCTOR_ROUND;
        if release(record, if is_last { |_| false } else { Membership::has_open_region }) {
            let _ = EXIT.set(round.addr() + 1);
        }
    });
}

/// Looks at the next few threads, and releases the sets of those that are gone.
pub fn sweep() {
    let caller = thread::cached_id();
    for _ in 0..THREADS_PER_SWEEP {
        let next = RECORDS.with(|records| {
            records.next_to_sweep = (records.next_to_sweep + 1).checked_rem(records.all.len())?;
            Some(records.all[records.next_to_sweep])
        });
        let Some(record) = next.filter(|record| record.epoch.is_current()) else { continue };
        let tid = record.tid.load(Relaxed);
        if tid != UNUSED
            && tid != caller
            && !thread::exists(tid)
            && record.tid.compare_exchange(tid, UNUSED, Relaxed, Relaxed).is_ok()
            && record.memberships.try_with(Vec::clear).is_some()
        {
            give_back(record);
        }
    }
}

/// `epoch` is the current one. `None` if the caller has interrupted another such call.
#[inline(always)]
pub fn with_memberships<T>(
    epoch: Epoch,
    work: impl FnOnce(&mut Vec<Membership>) -> T,
) -> SysResult<Option<T>> {
    let caller = CALLER.get();
    let record = match caller.record {
        Some(record) if record.epoch == epoch => record,
        _ => take_record(epoch)?,
    };
    let outcome = record.memberships.try_with(work);
    if caller.is_exiting {
        release(record, Membership::has_open_region);
    }
    Ok(outcome)
}
