//! Samples that carry another event's id.
//!
//! From Linux 6.3 until a fix of November 2026, all samplers of one software event's occurrence get
//! the id of the first. A sample with an id that is not ours is then still a sample of ours.

use super::dedup::Occurrence;
use super::plan::{Plan, Planned};
use super::sampler_ids::{can_share, config_of};
use crate::sys::perf::record::{Body, Layout, Origin, Raw};

fn candidates(
    plan: &Plan,
    tid: i32,
    config: Option<u64>,
) -> impl Iterator<Item = (usize, &Planned)> {
    plan.events.iter().enumerate().filter(move |(_, planned)| {
        can_share(&planned.attr)
            && !planned.is_companion
            && planned.thread.is_none_or(|thread| thread == tid)
            && config.is_none_or(|config| config == planned.attr.config)
    })
}

/// Which planned event took the sample, unless it could be of several kinds.
#[cold]
pub fn attribute(origin: Origin, raw: Raw<'_>, plan: &Plan) -> Option<usize> {
    let config = config_of(origin.id);
    // Where there are entries of faults, every other sample has registers.
    let is_short = raw.0.len() <= Layout::BASIC_WORDS + 1;
    let has_entries = plan.events.iter().any(|planned| planned.is_fault_entry);
    let fits = |(_, planned): &(usize, &Planned)| {
        config.is_some() || !has_entries || planned.is_fault_entry == is_short
    };
    let mut candidates = candidates(plan, origin.tid, config).filter(fits);
    let (index, first) = candidates.next()?;
    candidates.all(|(_, other)| other.attr.config == first.attr.config).then_some(index)
}

/// When several specs sample one software event, their samples of an occurrence may all carry the id of
/// the first. This gives each repeat to the next of the other specs.
#[derive(Default)]
pub struct Twins {
    last: Occurrence,
    repeats: usize,
}

impl Twins {
    pub fn reassign(
        &mut self,
        plan: &Plan,
        named: usize,
        origin: Origin,
        body: &Body<'_>,
    ) -> Option<usize> {
        let planned = Some(&plan.events[named])
            .filter(|planned| planned.has_sibling && matches!(body, Body::Sample(_)))?;
        let this = Occurrence { origin, address: body.address() };
        self.repeats =
            if std::mem::replace(&mut self.last, this) == this { self.repeats + 1 } else { 0 };
        let siblings =
            candidates(plan, origin.tid, Some(planned.attr.config)).map(|(index, _)| index);
        siblings.filter(|&index| index != named).nth(self.repeats.checked_sub(1)?)
    }
}
