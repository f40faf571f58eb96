//! The totals of a region.

use std::collections::BTreeMap;

use crate::count::flags::ValueFlags;

/// One event in one region. Calls in which the event never ran are left out.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    /// The calls in which it ran.
    pub counted: u64,
    pub total: f64,
    pub minimum: f64,
    pub maximum: f64,
    pub flags: ValueFlags,
}

impl Summary {
    /// A value of NaN is a call in which the event never ran.
    #[inline(always)]
    pub fn of_one_call(value: f64, flags: ValueFlags) -> Self {
        Self {
            counted: (!value.is_nan()).into(),
            total: value,
            minimum: value,
            maximum: value,
            flags,
        }
    }

    #[inline(always)]
    pub(super) fn merge(&mut self, other: Self) {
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

    /// Scales the total up for the calls in which the event never ran. NaN if it ran in none.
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
    /// For each event, the calls in each cell of `analysis::quantiles`, before the event's scale. It may be empty.
    pub distributions: Vec<BTreeMap<usize, u64>>,
}

impl Row {
    pub fn new(name: String, events: usize) -> Self {
        Self {
            name,
            calls: 0,
            summaries: vec![Summary::default(); events],
            distributions: Vec::new(),
        }
    }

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
