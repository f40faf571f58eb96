//! Samples that carry another event's id.
//!
//! From Linux 6.3 until a fix of November 2026, all samplers of one software event's occurrence get
//! the id of the first. A sample with an id that is not ours is then still a sample of ours.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use perf_event_open_sys::bindings::PERF_TYPE_SOFTWARE;

use super::plan::{Plan, Planned};
use crate::event;
use crate::sys::os::mailbox::Words;
use crate::sys::os::process_local::ProcessLocal;
use crate::sys::perf::event::Attr;
use crate::sys::perf::record::{Body, Origin};

/// This process's latest samplers, each an id above a config. A new one may displace an old one,
/// which matters little, as it is the newest that comes first.
static SAMPLERS: Words = [const { AtomicU64::new(0) }; 1 << 14];
static SHARED_SAMPLERS: ProcessLocal<&Words> = ProcessLocal::new();
const CONFIG_BITS: u32 = 8;

fn place_of(id: u64) -> &'static AtomicU64 {
    &SHARED_SAMPLERS.get().map_or(&SAMPLERS, |shared| shared)[id as usize % SAMPLERS.len()]
}

/// A program and the process that profiles it each get the ids of the other's samplers.
pub fn share_samplers(table: &'static Words) {
    let _ = SHARED_SAMPLERS.get_or_init(|| table);
}

fn can_share(attr: &Attr) -> bool {
    attr.type_ == PERF_TYPE_SOFTWARE && attr.sample_period != 0 && !event::is_clock(attr)
}

pub fn remember(id: u64, attr: &Attr) {
    if can_share(attr) {
        place_of(id).store(id << CONFIG_BITS | attr.config, Relaxed);
    }
}

/// Which software event a sampler of this process has.
pub fn config_of(id: u64) -> Option<u64> {
    place_of(id)
        .load(Relaxed)
        .checked_sub(id << CONFIG_BITS)
        .filter(|config| config >> CONFIG_BITS == 0)
}

pub fn mark_siblings(events: &mut [Planned]) {
    let mut samplers = HashMap::<u64, u32>::new();
    for planned in events.iter().filter(|planned| can_share(&planned.attr)) {
        *samplers.entry(planned.attr.config).or_default() += 1;
    }
    for planned in events.iter_mut().filter(|planned| can_share(&planned.attr)) {
        planned.has_sibling = samplers[&planned.attr.config] > 1;
    }
}

fn candidates(
    plan: &Plan,
    tid: i32,
    config: Option<u64>,
) -> impl Iterator<Item = (usize, &Planned)> {
    plan.events.iter().enumerate().filter(move |(_, planned)| {
        can_share(&planned.attr)
            && planned.thread.is_none_or(|thread| thread == tid)
            && config.is_none_or(|config| config == planned.attr.config)
    })
}

/// Which planned event took the sample, unless it could be of several kinds.
#[cold]
pub fn attribute(id: u64, tid: i32, plan: &Plan) -> Option<usize> {
    let mut candidates = candidates(plan, tid, config_of(id));
    let (index, first) = candidates.next()?;
    candidates.all(|(_, other)| other.attr.config == first.attr.config).then_some(index)
}

/// Shares identical samples out among the specs for one event.
#[derive(Default)]
pub struct Twins {
    last: (Origin, u64),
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
        let this = (origin, body.address());
        self.repeats =
            if std::mem::replace(&mut self.last, this) == this { self.repeats + 1 } else { 0 };
        let siblings =
            candidates(plan, origin.tid, Some(planned.attr.config)).map(|(index, _)| index);
        siblings.filter(|&index| index != named).nth(self.repeats.checked_sub(1)?)
    }
}
