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

#[derive(Clone, Copy, Debug)]
pub struct Offset {
    pub nanoseconds: i64,
    /// The true offset is no further away than this.
    pub bound: u64,
}

/// Accepts the clocks that perf events can be stamped with.
pub fn check(clock: i32) -> Result<i32> {
    use libc::{CLOCK_BOOTTIME, CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, CLOCK_REALTIME, CLOCK_TAI};
    match clock {
        CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_BOOTTIME | CLOCK_REALTIME | CLOCK_TAI => {
            Ok(clock)
        }
        _ => Err(Error::invalid(format!(
            "clock {clock} is not supported. Use CLOCK_MONOTONIC, CLOCK_MONOTONIC_RAW, \
             CLOCK_BOOTTIME, CLOCK_REALTIME or CLOCK_TAI"
        ))),
    }
}

/// `clock` minus the perf clock.
pub fn offset(clock: i32) -> Result<Offset> {
    let mut offset = measure(check(clock)?, None)?;
    offset.nanoseconds += PROC.time_namespace_offset(clock);
    Ok(offset)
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

fn measure(outer_clock: i32, middle_clock: Option<i32>) -> Result<Offset> {
    let first = open_stamper(Some(outer_clock))?;
    let middle = open_stamper(middle_clock)?;
    let last = open_stamper(Some(outer_clock))?;
    let map = |fd: &Fd| Ring::map(fd.perf_fd(), page_size()).map_err(diagnose::map_failed);
    let mut outer_ring = map(&first)?;
    let mut middle_ring = map(&middle)?;
    last.perf_fd().redirect_to(first.perf_fd()).context("share a ring")?;
    let now = || [libc::CLOCK_MONOTONIC, libc::CLOCK_MONOTONIC_RAW].map(clock::now_ns);
    let began = now();
    let mut tightest: Option<(u64, u64)> = None;
    for _ in 0..ROUNDS {
        thread::announce_name()
            .context("call prctl(PR_SET_NAME), which the clock offset is timed by")?;
        if let (&[before, after], &[middle]) =
            (&stamps(&mut outer_ring)[..], &stamps(&mut middle_ring)[..])
        {
            // A clock that was set back in between gives a huge width.
            let width = after.wrapping_sub(before);
            if tightest.is_none_or(|(best, _)| width < best) {
                tightest = Some((width, before.wrapping_add(width / 2).wrapping_sub(middle)));
            }
        }
    }
    let (width, offset) =
        tightest.ok_or_else(|| Error::new(libc::EIO, "the kernel stamped no record"))?;
    let resolution = clock::resolution_ns(outer_clock).context("get the clock's resolution")?;
    drop((outer_ring, middle_ring, first, middle, last));
    let ended = now();
    let slewed = ended[0] - began[0];
    let raw = ended[1] - began[1];
    let drift = slewed.abs_diff(raw) + raw.div_ceil(CALIBRATION_ERROR);
    Ok(Offset { nanoseconds: offset as i64, bound: width.div_ceil(2) + 2 * resolution + drift })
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
            let Offset { nanoseconds, bound } = measure(clock, Some(clock)).unwrap();
            assert!(
                nanoseconds.unsigned_abs() <= bound,
                "{nanoseconds} ns off, with a bound of {bound}"
            );
        }
    }
}
