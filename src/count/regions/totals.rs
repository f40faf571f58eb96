//! The totals of a region, and each thread's share of them.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};
use std::time::Duration;

use crate::count::counters::value::Value;
use crate::count::flags::ValueFlags;
use crate::faultless::wiped::Wiped;
use crate::sys::SysResult;

const ATTEMPTS_WITHOUT_SLEEP: u32 = 100;
/// About a second's worth. A writer that a signal handler has interrupted may never go on.
const MOST_ATTEMPTS: u32 = 10_000;
const SUMMARY_WORDS: usize = 5;
/// The first memory for a thread's shares. Each further piece is twice the one before.
const FIRST_WORDS: usize = 120;

/// One event in one region. Calls in which the event never ran are left out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    pub counted: u64,
    pub total: f64,
    pub minimum: f64,
    pub maximum: f64,
    pub flags: ValueFlags,
}

impl Summary {
    #[inline(always)]
    fn merge(&mut self, other: Self) {
        self.flags |= other.flags;
        if other.counted > 0 {
            let is_first = self.counted == 0;
            self.minimum =
                if is_first || other.minimum < self.minimum { other.minimum } else { self.minimum };
            self.maximum =
                if is_first || other.maximum > self.maximum { other.maximum } else { self.maximum };
            self.counted += other.counted;
            self.total += other.total;
        }
    }

    /// Stands in for the calls that were left out, or says that all were.
    fn completed(self, calls: u64) -> Self {
        match self.counted {
            0 => Self {
                total: f64::NAN,
                minimum: f64::NAN,
                maximum: f64::NAN,
                flags: self.flags | ValueFlags::NOT_COUNTED,
                ..self
            },
            counted if counted >= calls => self,
            counted => Self {
                total: self.total * calls as f64 / counted as f64,
                flags: self.flags & !ValueFlags::NOT_COUNTED | ValueFlags::ESTIMATED,
                ..self
            },
        }
    }
}

#[derive(Clone, Debug)]
pub struct Row {
    pub name: String,
    pub calls: u64,
    pub summaries: Vec<Summary>,
}

impl Row {
    pub fn flag_out_of_order(&mut self) {
        self.summaries.iter_mut().for_each(|summary| summary.flags |= ValueFlags::OUT_OF_ORDER);
    }

    /// `None` until a call has ended, in order or not.
    pub(super) fn completed(mut self) -> Option<Self> {
        self.summaries.iter_mut().for_each(|summary| *summary = summary.completed(self.calls));
        let is_out_of_order =
            self.summaries.iter().any(|summary| summary.flags.contains(ValueFlags::OUT_OF_ORDER));
        (self.calls > 0 || is_out_of_order).then_some(self)
    }
}

/// One thread's share of a row. Only that thread writes it, so a report never makes it wait.
///
/// A report must not see part of a call. So the first word is a sequence lock: twice the number of
/// calls, plus one while a call is being added. A reader tries again if it was odd or has changed.
#[derive(Clone)]
pub struct Share {
    memory: Arc<Wiped<AtomicU64>>,
    /// The sequence, then each event's summary.
    words: std::ops::Range<usize>,
}

/// Memory for one thread's shares.
#[derive(Default)]
pub struct ShareAllocator {
    memory: Option<Arc<Wiped<AtomicU64>>>,
    used: usize,
}

impl ShareAllocator {
    pub fn new_share(&mut self, columns: usize) -> SysResult<Share> {
        let count = 1 + columns * SUMMARY_WORDS;
        let memory = match self.memory.clone() {
            Some(memory) if self.used + count <= memory.len() => memory,
            full => {
                let memory =
                    Wiped::new(full.map_or(FIRST_WORDS.max(count), |full| 2 * full.len()))?;
                self.used = 0;
                self.memory.insert(Arc::new(memory)).clone()
            }
        };
        let share = Share { memory, words: self.used..self.used + count };
        self.used += count;
        Ok(share)
    }
}

#[inline(always)]
fn load(cells: &[AtomicU64; SUMMARY_WORDS]) -> Summary {
    let [counted, total, minimum, maximum, flags] = cells.each_ref().map(|cell| cell.load(Relaxed));
    Summary {
        counted,
        total: f64::from_bits(total),
        minimum: f64::from_bits(minimum),
        maximum: f64::from_bits(maximum),
        flags: ValueFlags::from_bits_retain(flags as u32),
    }
}

impl Share {
    #[inline(always)]
    fn cells(&self) -> (&AtomicU64, &[[AtomicU64; SUMMARY_WORDS]]) {
        let words = &self.memory[self.words.clone()];
        (&words[0], words[1..].as_chunks().0)
    }

    #[inline(always)]
    pub fn add_call(&self, values: impl Iterator<Item = Value>) {
        let (sequence, summaries) = self.cells();
        let before = sequence.load(Relaxed) & !1;
        sequence.store(before + 1, Relaxed);
        fence(Release);
        for (cells, Value { value, flags, .. }) in summaries.iter().zip(values) {
            let mut all = load(cells);
            all.merge(Summary {
                counted: (!value.is_nan()).into(),
                total: value,
                minimum: value,
                maximum: value,
                flags,
            });
            let words = [
                all.counted,
                all.total.to_bits(),
                all.minimum.to_bits(),
                all.maximum.to_bits(),
                all.flags.bits().into(),
            ];
            cells.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
        }
        sequence.store(before + 2, Release);
    }

    pub fn add_to(&self, row: &mut Row) {
        let (sequence, cells) = self.cells();
        let mut calls = 0;
        let mut summaries = Vec::with_capacity(cells.len());
        for attempt in 0..MOST_ATTEMPTS {
            let before = sequence.load(Acquire);
            calls = before / 2;
            summaries.clear();
            summaries.extend(cells.iter().map(load));
            fence(Acquire);
            if before % 2 == 0 && sequence.load(Relaxed) == before {
                break;
            }
            // The writer may be waiting for this CPU.
            if attempt >= ATTEMPTS_WITHOUT_SLEEP {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        row.calls += calls;
        for (total, summary) in row.summaries.iter_mut().zip(summaries) {
            total.merge(summary);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_sees_only_whole_calls() {
        const COLUMNS: usize = 8;
        const CALLS: u64 = 100_000;
        let share = ShareAllocator::default().new_share(COLUMNS).unwrap();
        let one = Value { value: 1.0, ..Value::default() };
        std::thread::scope(|scope| {
            scope.spawn(|| (0..CALLS).for_each(|_| share.add_call([one; COLUMNS].into_iter())));
            loop {
                let mut row = Row {
                    name: String::new(),
                    calls: 0,
                    summaries: vec![Summary::default(); COLUMNS],
                };
                share.add_to(&mut row);
                for summary in &row.summaries {
                    assert_eq!((summary.counted, summary.total), (row.calls, row.calls as f64));
                }
                if row.calls == CALLS {
                    break;
                }
            }
        });
    }
}
