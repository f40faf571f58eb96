//! Profiles.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

use super::arguments::{
    self, close_box, known_flags, nonzero, optional_text, output, rate, reference, task_id,
};
use super::error::{silence_panics, status};
use crate::{Profile, ProfileOptions, ProfileTarget};

/// Follow forks and execs, into the same profile. For another process, that includes the descendants
/// that it has already.
pub const PERFCORE_PROFILE_CHILDREN: u32 = 1;

/// Who faults, on what, and when. Any thread may use it.
pub struct perfcore_profile(Profile);

#[repr(C)]
pub struct perfcore_profile_opts {
    pub size: usize,
    /// PERFCORE_PROFILE_*
    pub flags: u32,
    /// As in perfcore_event_spec, for every event.
    pub frequency: u32,
    pub period: u64,
    /// For each CPU. Default 1 or 2 MiB. Copies of the stack get a second ring, four times as large.
    pub ring_bytes: usize,
    /// The process to record. 0 is the caller's.
    pub pid: i32,
    /// Must be 0.
    pub reserved: u32,
}

/// Opens recording every thread, with a reader thread of its own. NULL `events` is minor and major
/// faults.
///
/// # Safety
///
/// `events` must be NULL or a terminated string. `opts` must be NULL or as large as it states.
/// `out` must be NULL or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_profile_open(
    events: *const c_char,
    opts: *const perfcore_profile_opts,
    out: *mut *mut perfcore_profile,
) -> c_int {
    silence_panics();
    // SAFETY: the caller passes valid pointers or NULL.
    status(|| unsafe {
        let write = output(out, "out")?;
        let opts = arguments::options(opts, "opts")?;
        known_flags(opts.flags, PERFCORE_PROFILE_CHILDREN, "opts->flags")?;
        known_flags(opts.reserved, 0, "opts->reserved")?;
        let pid = task_id(opts.pid, "opts->pid")?;
        let mut options = ProfileOptions {
            rate: rate(opts.frequency, opts.period)?,
            ring_bytes: nonzero(opts.ring_bytes),
            target: pid.map_or(ProfileTarget::ThisProcess, ProfileTarget::Process),
            children: opts.flags & PERFCORE_PROFILE_CHILDREN != 0,
            ..ProfileOptions::default()
        };
        if let Some(events) = optional_text(events, "events")? {
            options.events = events.into();
        }
        write(Box::into_raw(Box::new(perfcore_profile(Profile::open_with(&options)?))));
        Ok(())
    })
}

/// Ends the recording and releases its events. It can still be written.
///
/// # Safety
///
/// `profile` must be NULL or an open handle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_profile_stop(profile: *mut perfcore_profile) -> c_int {
    // SAFETY: the caller passes an open handle or NULL.
    status(|| unsafe { reference(profile, "profile") }?.0.stop())
}

/// Writes everything so far, whole or not at all, stopped or not. The format follows the name:
/// .txt, .html, .folded, .pb.gz (pprof) or .json (Perfetto).
///
/// # Safety
///
/// `profile` must be NULL or an open handle. `path` must be NULL or a terminated string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_profile_write(
    profile: *mut perfcore_profile,
    path: *const c_char,
) -> c_int {
    // SAFETY: the caller passes valid pointers or NULL.
    status(|| unsafe {
        let path =
            reference(path, "path").map(|_| OsStr::from_bytes(CStr::from_ptr(path).to_bytes()))?;
        reference(profile, "profile")?.0.write(path)
    })
}

/// # Safety
///
/// `profile` must be NULL or an open handle, and must not be used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn perfcore_profile_close(profile: *mut perfcore_profile) {
    // SAFETY: the caller gives up an open handle, or passes NULL.
    unsafe { close_box(profile) }
}
