//! The totals of a region, and each thread's share of them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::counter::value::{self, Value};
use crate::sys::SysResult;
use crate::sys::wiped::Wiped;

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
    pub flags: u32,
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
            (self.counted, self.total) = (self.counted + other.counted, self.total + other.total);
        }
    }

    /// Stands in for the calls that were left out, or says that all were.
    fn completed(self, calls: u64) -> Self {
        match self.counted {
            0 => Self {
                total: f64::NAN,
                minimum: f64::NAN,
                maximum: f64::NAN,
                flags: self.flags | value::NOT_COUNTED,
                ..self
            },
            counted if counted >= calls => self,
            counted => Self {
                total: self.total * calls as f64 / counted as f64,
                flags: self.flags & !value::NOT_COUNTED | value::ESTIMATED,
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
        self.summaries.iter_mut().for_each(|summary| summary.flags |= value::OUT_OF_ORDER);
    }

    /// `None` until a call has ended, in order or not.
    pub(super) fn completed(mut self) -> Option<Self> {
        self.summaries.iter_mut().for_each(|summary| *summary = summary.completed(self.calls));
        let is_out_of_order =
            self.summaries.iter().any(|summary| summary.flags & value::OUT_OF_ORDER != 0);
        (self.calls > 0 || is_out_of_order).then_some(self)
    }
}

/// One thread's share of a row. Only that thread writes it, so a report never makes it wait.
#[derive(Clone)]
pub struct Share {
    memory: Arc<Wiped<AtomicU64>>,
    /// The number of calls, then each event's summary.
    words: std::ops::Range<usize>,
}

/// Memory for one thread's shares.
#[derive(Default)]
pub struct Shelf {
    memory: Option<Arc<Wiped<AtomicU64>>>,
    used: usize,
}

impl Shelf {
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
        flags: flags as u32,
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
        let (calls, summaries) = self.cells();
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
                all.flags.into(),
            ];
            cells.iter().zip(words).for_each(|(cell, word)| cell.store(word, Relaxed));
        }
        calls.store(calls.load(Relaxed) + 1, Release);
    }

    pub fn add_to(&self, row: &mut Row) {
        let (calls, summaries) = self.cells();
        row.calls += calls.load(Acquire);
        let cells = row.summaries.iter_mut().zip(summaries);
        cells.for_each(|(summary, cells)| summary.merge(load(cells)));
    }
}
