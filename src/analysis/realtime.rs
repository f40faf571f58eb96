//! What guarded blocks did beside faulting: waiting, being preempted, and making system calls.

use std::collections::BTreeMap;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::durations::Durations;

pub const UNKNOWN: u64 = u64::MAX;

/// Any of these may be `UNKNOWN`, which stays so in a sum.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Costs {
    pub faults: u64,
    pub blocked: u64,
    pub preempted: u64,
    pub syscalls: u64,
    pub wall_ns: u64,
    pub blocked_ns: u64,
    pub preempted_ns: u64,
}

pub fn known(figure: u64) -> Option<u64> {
    Some(figure).filter(|&figure| figure != UNKNOWN)
}

impl Costs {
    pub const FIGURES: usize = size_of::<Self>() / size_of::<u64>();

    #[inline(always)]
    pub fn of_faults(faults: u64) -> Self {
        Self { faults, ..bytemuck::cast([UNKNOWN; Self::FIGURES]) }
    }

    #[inline(always)]
    pub fn figures(self) -> [u64; Self::FIGURES] {
        bytemuck::cast(self)
    }

    #[inline(always)]
    pub fn misses(&self, deadline_ns: Option<u64>) -> bool {
        known(self.wall_ns)
            .zip(deadline_ns)
            .is_some_and(|(wall_ns, deadline_ns)| wall_ns > deadline_ns)
    }
}

/// What a thread did in one place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Call {
    Blocked,
    /// With its number.
    System(u32),
}

#[derive(Clone, Copy, Default)]
pub struct CallSums {
    pub count: u64,
    pub blocked_ns: u64,
}

/// When one block was in faults, and off the CPU. A fault that waits for a disk is both.
#[derive(Clone, Default)]
pub struct Intervals {
    pub timed_faults: u64,
    pub fault_ns: u64,
    /// Those long enough to have had a switch in them.
    pub long_faults: Vec<Range<u64>>,
    pub blocked: Vec<Range<u64>>,
    pub preempted: Vec<Range<u64>>,
}

/// A block's time, with no part counted twice.
pub struct Breakdown {
    pub fault_ns: u64,
    pub blocked_ns: u64,
    pub preempted_ns: u64,
    pub running_ns: u64,
}

impl Intervals {
    fn within_faults(&self, intervals: &[Range<u64>]) -> u64 {
        let overlap = |(one, other): (&Range<u64>, &Range<u64>)| {
            one.end.min(other.end).saturating_sub(one.start.max(other.start))
        };
        intervals
            .iter()
            .flat_map(|one| self.long_faults.iter().map(move |other| (one, other)))
            .map(overlap)
            .sum()
    }

    /// `None` if the times off the CPU are unknown.
    pub fn breakdown(&self, costs: Costs) -> Option<Breakdown> {
        let blocked_ns = known(costs.blocked_ns)?.saturating_sub(self.within_faults(&self.blocked));
        let preempted_ns =
            known(costs.preempted_ns)?.saturating_sub(self.within_faults(&self.preempted));
        let on_cpu_ns = costs.wall_ns.saturating_sub(blocked_ns + preempted_ns);
        let fault_ns = self.fault_ns.min(on_cpu_ns);
        Some(Breakdown { fault_ns, blocked_ns, preempted_ns, running_ns: on_cpu_ns - fault_ns })
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct NumberedBlock {
    pub number: u64,
    pub costs: Costs,
}

/// Of the outermost blocks that have ended.
#[derive(Clone, Default)]
pub struct RealtimeTotals {
    pub deadline_ns: Option<u64>,
    pub blocks: u64,
    pub missed: u64,
    pub sums: Costs,
    pub durations: Durations,
    /// The longest first.
    pub longest: Vec<NumberedBlock>,
    /// By block, for those and for the latest.
    pub intervals: BTreeMap<u64, Intervals>,
    /// With their stacks.
    pub calls: BTreeMap<(Call, u32), CallSums>,
    pub has_blocking_stacks: bool,
    pub sees_syscalls: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_for_a_disk_is_the_faults_time_alone() {
        let intervals = Intervals {
            fault_ns: 320,
            long_faults: vec![100..400, 900..910],
            blocked: vec![150..350, 500..600],
            ..Intervals::default()
        };
        let costs = Costs { wall_ns: 1000, blocked_ns: 300, preempted_ns: 50, ..Costs::default() };
        let parts = intervals.breakdown(costs).unwrap();
        assert_eq!(
            [parts.fault_ns, parts.blocked_ns, parts.preempted_ns, parts.running_ns],
            [320, 100, 50, 530]
        );
    }
}
