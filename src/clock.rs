//! The offset of a POSIX clock from the kernel's perf clock.
//!
//! The kernel stamps a record once for each event that wants it, in turn. Three events report the
//! same rename: the outer two on the POSIX clock, and the middle one on the perf clock. So the
//! middle stamp lies between the others, some tens of nanoseconds from each.

use crate::diagnose::{self, USER_MODE_LEVEL};
use crate::error::{Context, Error, Result};
use crate::sys::Fd;
use crate::sys::os::mapping::page_size;
use crate::sys::os::{clock, thread};
use crate::sys::perf::event::{self, Link, Target};
use crate::sys::perf::record::Layout;
use crate::sys::perf::ring::Ring;
use crate::sys::proc::procfs::PROC;

const ROUNDS: usize = 16;
/// The raw clock and the perf clock run at rates within one part in this many.
const CALIBRATION_ERROR: u64 = 2000;

/// A POSIX clock minus the kernel's perf clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockOffset {
    /// Add this to a perf time to get the clock's.
    pub nanoseconds: i64,
    /// When the call returns, the true offset is no further away than this.
    pub bound_ns: u64,
}

/// The POSIX clocks that perf events can be stamped with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Clock {
    /// `CLOCK_MONOTONIC`, which `Instant` uses.
    Monotonic = libc::CLOCK_MONOTONIC,
    /// `CLOCK_MONOTONIC_RAW`.
    MonotonicRaw = libc::CLOCK_MONOTONIC_RAW,
    /// `CLOCK_BOOTTIME`.
    Boottime = libc::CLOCK_BOOTTIME,
    /// `CLOCK_REALTIME`, which `SystemTime` uses.
    Realtime = libc::CLOCK_REALTIME,
    /// `CLOCK_TAI`.
    Tai = libc::CLOCK_TAI,
}

impl TryFrom<libc::clockid_t> for Clock {
    type Error = Error;

    fn try_from(id: libc::clockid_t) -> Result<Self> {
        let all = [Self::Monotonic, Self::MonotonicRaw, Self::Boottime, Self::Realtime, Self::Tai];
        all.into_iter().find(|&clock| clock as i32 == id).ok_or_else(|| {
            Error::invalid(format!(
                "clock {id} is not supported. Use CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, \
                 CLOCK_BOOTTIME, CLOCK_REALTIME or CLOCK_TAI"
            ))
        })
    }
}

/// Measures `clock` minus the kernel's perf clock, with which `perf record` stamps its samples.
///
/// ```no_run
/// let offset = perfcore::clock_offset(perfcore::Clock::Monotonic)?;
/// println!("{} ns, give or take {}", offset.nanoseconds, offset.bound_ns);
/// # Ok::<(), perfcore::Error>(())
/// ```
pub fn clock_offset(clock: Clock) -> Result<ClockOffset> {
    let mut offset = measure(clock as i32, None)?;
    offset.nanoseconds += PROC.time_namespace_offset(clock as i32);
    Ok(offset)
}

/// One round's estimate.
#[derive(Clone, Copy)]
struct Bracket {
    /// The time between the outer stamps.
    width: u64,
    offset: u64,
}

fn open_stamper(clock: Option<i32>) -> Result<Fd> {
    let mut attr = event::dummy_attr();
    Layout::BASIC.apply(&mut attr);
    event::set_clock(&mut attr, clock);
    attr.set_comm(1);
    attr.set_disabled(0);
    event::open(&attr, Target::CALLER, Link::Alone).map_err(|errno| {
        diagnose::open_failed("an event to read the perf clock", errno, USER_MODE_LEVEL)
    })
}

fn stamps(ring: &mut Ring) -> Vec<u64> {
    let mut stamps = Vec::new();
    ring.drain(|record| stamps.extend(Layout::BASIC.parse(record).map(|(origin, _)| origin.time)));
    stamps
}

fn measure(outer_clock: i32, middle_clock: Option<i32>) -> Result<ClockOffset> {
    let first = open_stamper(Some(outer_clock))?;
    let middle = open_stamper(middle_clock)?;
    let last = open_stamper(Some(outer_clock))?;
    let map = |fd: &Fd| Ring::map(fd.perf_fd(), page_size()).map_err(diagnose::map_failed);
    let mut outer_ring = map(&first)?;
    let mut middle_ring = map(&middle)?;
    last.perf_fd().redirect_to(first.perf_fd()).context("share a ring")?;
    let began_slewed = clock::now_ns(libc::CLOCK_MONOTONIC);
    let began_raw = clock::now_ns(libc::CLOCK_MONOTONIC_RAW);
    let mut tightest: Option<Bracket> = None;
    for _ in 0..ROUNDS {
        thread::announce_name()
            .context("call prctl(PR_SET_NAME), which the clock offset is timed by")?;
        if let (&[before, after], &[middle]) =
            (&stamps(&mut outer_ring)[..], &stamps(&mut middle_ring)[..])
        {
            // A clock that was set back in between gives a huge width.
            let width = after.wrapping_sub(before);
            if tightest.is_none_or(|best| width < best.width) {
                let offset = before.wrapping_add(width / 2).wrapping_sub(middle);
                tightest = Some(Bracket { width, offset });
            }
        }
    }
    let Bracket { width, offset } =
        tightest.ok_or_else(|| Error::new(libc::EIO, "the kernel stamped no record"))?;
    let resolution = clock::resolution_ns(outer_clock).context("get the clock's resolution")?;
    drop((outer_ring, middle_ring, first, middle, last));
    let slewed = clock::now_ns(libc::CLOCK_MONOTONIC) - began_slewed;
    let raw = clock::now_ns(libc::CLOCK_MONOTONIC_RAW) - began_raw;
    let drift = slewed.abs_diff(raw) + raw.div_ceil(CALIBRATION_ERROR);
    Ok(ClockOffset {
        nanoseconds: offset as i64,
        bound_ns: width.div_ceil(2) + 2 * resolution + drift,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With the middle event on the same clock as the others, the truth is zero.
    #[test]
    #[ignore = "needs perf events"]
    fn the_bound_holds_against_a_known_truth() {
        let clocks = [
            libc::CLOCK_MONOTONIC,
            libc::CLOCK_MONOTONIC_RAW,
            libc::CLOCK_BOOTTIME,
            libc::CLOCK_REALTIME,
            libc::CLOCK_TAI,
        ];
        for clock in clocks.repeat(100) {
            let ClockOffset { nanoseconds, bound_ns: bound } = measure(clock, Some(clock)).unwrap();
            assert!(
                nanoseconds.unsigned_abs() <= bound,
                "{nanoseconds} ns off, with a bound of {bound}"
            );
        }
    }
}
