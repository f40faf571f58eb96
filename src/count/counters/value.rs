//! What a counter reports, and how that follows from two readings.

use std::ffi::CString;

use bytemuck::Zeroable;

use crate::count::flags::ValueFlags;
use crate::error::Error;
use crate::event::{Coverage, Event};
use crate::sys::perf::rdpmc::Reading;
use crate::sys::text::c_string;

/// The parts of a hybrid event are read one after another, so their times never add up exactly.
const HYBRID_SLACK_NS: f64 = 20_000.0;

/// What one event counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Zeroable)]
#[non_exhaustive]
pub struct Value {
    /// The kernel's count.
    pub raw: u64,
    /// Scaled for multiplexing, in the event's unit.
    pub value: f64,
    /// The share of the enabled time that it was counting, 0 to 1.
    pub running: f64,
    /// Why it is partial, estimated, or from another source.
    pub flags: ValueFlags,
    /// The samples behind a retirement latency, or the ticks that a series has delivered.
    pub samples: u64,
    /// How many more were lost.
    pub lost: u64,
}

/// One event of a set.
#[derive(Clone, Debug, Default)]
pub struct Column {
    pub name: CString,
    pub unit: CString,
    pub scale: f64,
    pub flags: ValueFlags,
    pub is_level: bool,
    /// Why it cannot be counted here, if it is optional.
    pub refusal: Option<Box<Error>>,
    /// Among how many kinds of core a thread's time is divided. Each part is enabled for all of it.
    pub core_kinds: u32,
}

impl Column {
    pub fn new(event: &Event, follows_threads: bool) -> Self {
        let kinds =
            event.parts.iter().filter(|part| matches!(part.coverage, Coverage::Cores(_))).count();
        Self {
            name: c_string(&event.name),
            unit: c_string(if event.is_retirement_latency { "cycles" } else { &event.unit }),
            scale: event.scale,
            flags: ValueFlags::MODIFIER_IGNORED
                .only_if(event.has_ignored_modifier(follows_threads)),
            is_level: event.is_level,
            refusal: None,
            core_kinds: if follows_threads { kinds.max(1) as u32 } else { 1 },
        }
    }

    /// Makes every value read as not counted, with no test on the path of the others.
    pub fn refuse(&mut self, why: Error) {
        self.scale = f64::NAN;
        self.flags = ValueFlags::NOT_COUNTED;
        self.refusal = Some(Box::new(why));
    }

    #[inline(always)]
    pub fn exact(&self, raw: u64) -> Value {
        Value {
            raw,
            value: raw as f64 * self.scale,
            running: 1.0,
            flags: self.flags,
            samples: 0,
            lost: 0,
        }
    }

    pub fn not_counted(&self) -> Value {
        Value { value: f64::NAN, flags: self.flags | ValueFlags::NOT_COUNTED, ..Value::default() }
    }

    #[inline(always)]
    pub fn between(&self, start: Reading, end: Reading) -> Value {
        // A CPU time from /proc is cut to whole ticks, and can be behind an earlier one from rusage.
        let growth = (end.raw.wrapping_sub(start.raw) as i64).max(0) as u64;
        let value = self.exact(if self.is_level { end.raw } else { growth });
        // Times from user space can be a little behind the kernel's, but both by the same.
        let waiting = |reading: Reading| reading.enabled.wrapping_sub(reading.running);
        if waiting(start) == waiting(end) || self.is_level {
            value
        } else {
            self.scaled(value, start, end)
        }
    }

    #[cold]
    fn scaled(&self, value: Value, start: Reading, end: Reading) -> Value {
        let enabled = end.enabled.saturating_sub(start.enabled) as f64 / f64::from(self.core_kinds);
        let running = end.running.saturating_sub(start.running) as f64 / enabled;
        let slack = if self.core_kinds > 1 { HYBRID_SLACK_NS } else { 0.0 };
        if running == 0.0 {
            self.not_counted()
        } else if running.is_nan() || (1.0 - running) * enabled <= slack {
            value
        } else {
            Value {
                value: value.value / running,
                running,
                flags: value.flags | ValueFlags::ESTIMATED,
                ..value
            }
        }
    }
}

#[inline(always)]
pub fn add(total: &mut Reading, raw: u64, enabled: u64, running: u64) {
    *total = Reading {
        raw: total.raw.wrapping_add(raw),
        enabled: total.enabled.wrapping_add(enabled),
        running: total.running.wrapping_add(running),
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(core_kinds: u32, raw: u64, enabled: u64, running: u64) -> Value {
        let column = Column {
            name: c"".into(),
            unit: c"".into(),
            scale: 0.5,
            flags: ValueFlags::empty(),
            is_level: false,
            refusal: None,
            core_kinds,
        };
        let start = Reading { raw: u64::MAX - 3, enabled: 900, running: 400 };
        let mut end = start;
        add(&mut end, raw, enabled, running);
        column.between(start, end)
    }

    #[test]
    fn counts_are_scaled_only_for_time_spent_waiting() {
        let summary = |value: Value| (value.raw, value.value, value.running, value.flags);
        assert_eq!(summary(value(1, 100, 40, 40)), (100, 50.0, 1.0, ValueFlags::empty()));
        assert_eq!(summary(value(1, 0, 0, 0)), (0, 0.0, 1.0, ValueFlags::empty()));
        assert_eq!(summary(value(1, 100, 40, 10)), (100, 200.0, 0.25, ValueFlags::ESTIMATED));
        assert!(
            value(1, 0, 40, 0).value.is_nan()
                && value(1, 0, 40, 0).flags == ValueFlags::NOT_COUNTED
        );
        // A thread that spent 1 ms on two kinds of core, and was counted throughout or for half.
        assert_eq!(
            summary(value(2, 100, 2_000_000, 995_000)),
            (100, 50.0, 1.0, ValueFlags::empty())
        );
        assert_eq!(
            summary(value(2, 100, 2_000_000, 500_000)),
            (100, 100.0, 0.5, ValueFlags::ESTIMATED)
        );
    }
}
