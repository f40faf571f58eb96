//! Sessions.

mod details;
mod listener;
mod options;
pub(super) mod types;

use std::ffi::c_int;
use std::sync::Arc;

use self::listener::Callbacks;
use self::types::*;
use super::arguments::{self, flag_if, output, reference, write_sized};
use super::error::{count, silence_panics, status};
use crate::{Result, Session};

/// A reference of the call's own, since a callback may close the handle.
///
/// # Safety
///
/// `session` must be NULL or an open handle.
unsafe fn held(session: *mut perfcore_session) -> Result<Arc<Session<Callbacks>>> {
    // SAFETY: a handle that is not NULL came from `Arc::into_raw`, and is still open.
    unsafe {
        reference(session, "session")?;
        Arc::increment_strong_count(session.cast::<Session<Callbacks>>());
        Ok(Arc::from_raw(session.cast()))
    }
}

/// Checks and copies the arguments. Nothing is recorded until the attach.
///
/// # Safety
///
/// `specs` must be NULL or point to `count` of them, with terminated strings. `opts` must be NULL
/// or as large as it states, with terminated strings. `listener` must be NULL or as large as it
/// states, with callbacks that are safe to call until the close. `out` must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_session_open(
    specs: *const perfcore_event_spec,
    count: usize,
    opts: *const perfcore_session_opts,
    listener: *const perfcore_listener,
    out: *mut *mut perfcore_session,
) -> c_int {
    silence_panics();
    // SAFETY: the caller passes valid pointers or NULL.
    status(|| unsafe {
        let write = output(out, "out")?;
        let listener = arguments::options(listener, "listener")?;
        let options = options::options(&arguments::options(opts, "opts")?, &listener)?;
        let specs = options::specs(specs, count)?;
        let session = Session::open_with(&specs, &options, Callbacks::new(listener))?;
        write(Arc::into_raw(Arc::new(session)).cast_mut().cast());
        Ok(())
    })
}

/// Opens the events, all or nothing. They record from now until the detach.
///
/// # Safety
///
/// `session` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_session_attach(session: *mut perfcore_session) -> c_int {
    // SAFETY: the caller passes an open handle or NULL.
    status(|| unsafe { held(session) }?.attach())
}

/// Delivers on this thread until the session is stopped.
///
/// # Safety
///
/// `session` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_session_run(session: *mut perfcore_session) -> c_int {
    // SAFETY: the caller passes an open handle or NULL.
    status(|| unsafe { held(session) }?.run())
}

/// Delivers on a thread of its own until the session is stopped.
///
/// # Safety
///
/// `session` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_session_start(session: *mut perfcore_session) -> c_int {
    // SAFETY: the caller passes an open handle or NULL.
    status(|| unsafe { held(session) }?.start())
}

/// For an event loop: a descriptor that is readable when perfcore_session_drain is due. It is valid
/// until the detach. Do not read or close it.
///
/// # Safety
///
/// `session` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_session_fd(session: *mut perfcore_session) -> c_int {
    // SAFETY: the caller passes an open handle or NULL.
    count(|| Ok(unsafe { held(session) }?.fd()? as usize))
}

/// Delivers what is waiting, without blocking. Returns the number of samples.
///
/// # Safety
///
/// `session` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_session_drain(session: *mut perfcore_session) -> c_int {
    // SAFETY: the caller passes an open handle or NULL.
    count(|| Ok(unsafe { held(session) }?.drain()? as usize))
}

/// Returns once everything so far is delivered. From a callback it returns at once, and the rest is
/// delivered afterwards. Safe at any time and from any thread, but not in a signal handler.
///
/// # Safety
///
/// `session` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_session_stop(session: *mut perfcore_session) -> c_int {
    // SAFETY: the caller passes an open handle or NULL.
    status(|| unsafe { held(session) }?.stop())
}

/// The totals as of the last batch of callbacks. They remain after the detach.
///
/// # Safety
///
/// `session` must be NULL or an open handle. `stats` must be NULL, or writable and as large as it
/// states.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_session_get_stats(
    session: *mut perfcore_session,
    stats: *mut perfcore_session_stats,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL.
    status(|| unsafe {
        let totals = held(session)?.stats()?;
        let value = perfcore_session_stats {
            size: 0,
            samples: totals.samples,
            lost: totals.lost,
            throttles: totals.throttles,
            skipped: totals.skipped,
            duplicates: totals.duplicates,
            ring_bytes: totals.ring_bytes,
            descriptors: totals.descriptors,
            rings: totals.rings as u32,
            flags: flag_if(totals.rings_shrunk, PERFCORE_STATS_RINGS_SHRUNK)
                | flag_if(totals.user_only, PERFCORE_STATS_USER_ONLY)
                | flag_if(totals.lost_is_inexact, PERFCORE_STATS_LOST_INEXACT)
                | flag_if(totals.some_cpus, PERFCORE_STATS_SOME_CPUS),
        };
        write_sized(stats, "stats", value)
    })
}

/// Stops the session and closes its events. It can be attached again.
///
/// # Safety
///
/// `session` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_session_detach(session: *mut perfcore_session) -> c_int {
    // SAFETY: the caller passes an open handle or NULL.
    status(|| unsafe { held(session) }?.detach())
}

/// Detaches and frees the session. From a callback, that happens after the run's last callback.
///
/// # Safety
///
/// `session` must be NULL or an open handle, and must not be used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_session_close(session: *mut perfcore_session) {
    if !session.is_null() {
        // SAFETY: the handle came from `Arc::into_raw`, and the caller gives it up.
        let session: Arc<Session<Callbacks>> = unsafe { Arc::from_raw(session.cast()) };
        status(|| {
            session.close();
            drop(session);
            Ok(())
        });
    }
}
