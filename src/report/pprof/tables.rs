//! Looks things up in the tables of a pprof file that has been decoded. `None` means that it is damaged.

use std::sync::Arc;

use super::proto;
use crate::analysis::data::{Line, SampledEvent};

/// The key of a sample's label.
pub const TOUCHED: &str = "touched";

pub struct Tables {
    strings: Vec<Arc<str>>,
    functions: Vec<proto::Function>,
}

/// We number from 1, in order.
pub fn has_our_ids(ids: impl Iterator<Item = u32>) -> bool {
    ids.zip(1..).all(|(id, expected)| id == expected)
}

impl Tables {
    pub fn take(profile: &mut proto::Profile) -> Option<Self> {
        let strings = profile.string_table.drain(..).map(Arc::from).collect();
        let functions = std::mem::take(&mut profile.function);
        let is_in_order = has_our_ids(functions.iter().map(|function| function.id))
            && has_our_ids(profile.location.iter().map(|location| location.id));
        is_in_order.then_some(Self { strings, functions })
    }

    pub fn string(&self, index: u32) -> Option<&Arc<str>> {
        self.strings.get(index as usize)
    }

    /// Without any samples.
    pub fn events(&self, profile: &proto::Profile) -> Option<Vec<SampledEvent>> {
        let event = |sample_type: &proto::ValueType| {
            let is_time = match &**self.string(sample_type.unit)? {
                "nanoseconds" => true,
                "count" => false,
                _ => return None,
            };
            Some(SampledEvent::new(self.string(sample_type.kind)?.to_string(), is_time))
        };
        profile.sample_type.iter().map(event).collect()
    }

    pub fn lines(&self, location: &proto::Location) -> Option<Arc<[Line]>> {
        let line = |line: &proto::Line| {
            let function = self.functions.get(line.function_id.checked_sub(1)? as usize)?;
            Some(Line {
                function: self.string(function.name)?.clone(),
                file: self.string(function.filename)?.clone(),
                number: line.line,
            })
        };
        location.line.iter().map(line).collect()
    }

    /// Also `None` if it has no such label.
    pub fn label(&self, sample: &proto::Sample, key: &str) -> Option<&str> {
        let has_key =
            |label: &&proto::Label| self.string(label.key).is_some_and(|own| **own == *key);
        Some(self.string(sample.label.iter().find(has_key)?.text)?)
    }
}
