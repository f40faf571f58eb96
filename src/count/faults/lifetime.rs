//! Decides when a measurement has ended, and who releases its slot.
//!
//! A context may be copied, read and ended by several threads at once, and in signal handlers, so no
//! lock can be used. One word holds the measurement's serial number, whether it runs, and how many calls
//! have it pinned. The invariants:
//!
//! - A pinned slot keeps its descriptors, and is not given to another measurement.
//! - Of the calls that end a measurement, only the first sets its final counts.
//! - Exactly one call sees the last pin of an ended measurement go, and releases the slot.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::count::fault_counts::{AtomicFaults, Faults};
use crate::faultless::sync::AtomicU64;

const RUNNING: u64 = 1 << 23;
const PINS: u64 = RUNNING - 1;
const SERIAL_SHIFT: u32 = 24;

#[derive(Default)]
pub struct Lifetime {
    /// The serial, then `RUNNING`, then the number of pins.
    state: AtomicU64,
    /// The serial of the last measurement that a call set out to finish.
    finishing: AtomicU64,
    finals: AtomicFaults,
    /// The serial that `finals` belongs to, or zero while they change.
    finals_serial: AtomicU64,
}

impl Lifetime {
    /// Marks it running under a new serial, which it returns. Nothing may have it pinned.
    pub fn begin(&self) -> u64 {
        let serial = ((self.state.load(Relaxed) >> SERIAL_SHIFT) + 1) & (u64::MAX >> SERIAL_SHIFT);
        self.state.store(serial << SERIAL_SHIFT | RUNNING, Release);
        serial
    }

    #[inline(always)]
    pub fn is_running(&self, serial: u64) -> bool {
        self.state.load(Acquire) & !PINS == serial << SERIAL_SHIFT | RUNNING
    }

    /// Fails once the measurement is released.
    pub fn pin(&self, serial: u64) -> bool {
        let add_pin = |state: u64| {
            (state >> SERIAL_SHIFT == serial && state & (RUNNING | PINS) != 0).then_some(state + 1)
        };
        self.state.try_update(AcqRel, Acquire, add_pin).is_ok()
    }

    /// Returns whether the measurement has ended and the caller must release it.
    pub fn unpin(&self) -> bool {
        self.state.fetch_sub(1, AcqRel) & (RUNNING | PINS) == 1
    }

    /// It must be pinned. `None` is a measurement that failed.
    pub fn finish(&self, serial: u64, counts: Option<Faults>) {
        if self.finishing.swap(serial, AcqRel) == serial {
            return;
        }
        if let Some(counts) = counts {
            self.finals_serial.store(0, Relaxed);
            self.finals.store(counts);
            self.finals_serial.store(serial, Release);
        }
        self.state.fetch_and(!RUNNING, AcqRel);
    }

    /// The counts that a measurement ended with, until the next one in this slot ends.
    pub fn finals(&self, serial: u64) -> Option<Faults> {
        let matches = || self.finals_serial.load(Acquire) == serial;
        matches().then(|| self.finals.load()).filter(|_| matches())
    }
}
