//! Tells which samples a copy of the stack cannot belong to.
//!
//! A copy is made just after its sample, and nothing else links the two. If a sample's copy was dropped, the
//! next copy may look like its own: a loop faults again and again at one instruction and address. But the
//! same event has then sampled once more in between.

use crate::sys::perf::record::Origin;

/// More samplers than this never fire between a sample and its copy.
const MOST_RECENT: usize = 32;

/// The latest samples of one ring, in its order.
#[derive(Clone, Default)]
pub struct SampleOrder(Vec<Origin>);

impl SampleOrder {
    pub fn push(&mut self, sample: Origin) {
        self.0.push(sample);
    }

    /// Keeps only those that a copy which has yet to come may follow.
    pub fn forget_old(&mut self) {
        self.0.drain(..self.0.len().saturating_sub(MOST_RECENT));
    }

    /// The sample of a copy from that time is later than this.
    pub fn before_sample_of(&self, copy_time: u64) -> u64 {
        let earlier = &self.0[..self.0.partition_point(|sample| sample.time <= copy_time)];
        let recent = &earlier[earlier.len().saturating_sub(MOST_RECENT)..];
        let is_followed = |&(index, sample): &(usize, &Origin)| {
            recent[index..].iter().any(|later| later.id == sample.id && later.time > sample.time)
        };
        recent.iter().enumerate().rfind(is_followed).map_or(0, |(_, sample)| sample.time)
    }
}
