//! One open kernel group of a set of counters, and how it is read.

use std::time::Duration;

use super::plan::GroupPlan;
use super::value;
use crate::attach::Budget;
use crate::error::{Error, Result};
use crate::sys::cancellation::Uncancellable;
use crate::sys::perf::event::Target;
use crate::sys::perf::rdpmc::Reading;
use crate::sys::perf::record::GroupReading;
use crate::sys::perf::tagged_fd::{OwnedEvent, TaggedFd};
use crate::sys::{Errno, SysResult};

/// A group cannot be read while a thread that inherits it is half set up or half torn down.
const READ_ATTEMPTS: u32 = 10_000;

pub struct Group {
    pub events: Vec<OwnedEvent>,
    pub columns: Vec<usize>,
    pub is_hardware: bool,
    /// Or the kernel will enable it.
    pub is_enabled: bool,
}

impl Group {
    #[inline(always)]
    pub fn leader(&self) -> TaggedFd {
        self.events[0].tagged()
    }

    /// Adds its counts to `readings`.
    #[inline(always)]
    pub fn read(&self, scratch: &mut [u64], readings: &mut [Reading]) -> Result<()> {
        let group = self.reading(scratch).map_err(unreadable)?;
        for (&column, &count) in self.columns.iter().zip(group.counts) {
            if let Some(reading) = readings.get_mut(column) {
                value::add(reading, count, group.enabled, group.running);
            }
        }
        Ok(())
    }

    /// A thread's events are enabled only while it is on a CPU. True if that cannot be read.
    pub fn may_have_run(&self) -> bool {
        let mut scratch = vec![0; GroupReading::words_for(self.columns.len())];
        self.reading(&mut scratch).map_or(true, |group| group.enabled > 0)
    }

    #[inline(always)]
    fn reading<'a>(&self, scratch: &'a mut [u64]) -> SysResult<GroupReading<'a>> {
        let words = &mut scratch[..GroupReading::words_for(self.columns.len())];
        match self.leader().read(words) {
            Err(Errno(libc::ECHILD)) => self.read_patiently(words)?,
            outcome => outcome?,
        }
        // The kernel allocates memory to read a group, so a lone event is read as such.
        let is_alone = self.columns.len() == 1;
        let take = if is_alone { GroupReading::of_lone_event } else { GroupReading::take };
        take(&mut &*words).ok_or(Errno(libc::EIO))
    }

    #[cold]
    fn read_patiently(&self, words: &mut [u64]) -> SysResult<()> {
        let _held_off = Uncancellable::begin();
        let mut attempts = (0..READ_ATTEMPTS).map(|_| {
            std::thread::sleep(Duration::from_micros(10));
            self.leader().read(words)
        });
        attempts
            .find(|outcome| *outcome != Err(Errno(libc::ECHILD)))
            .unwrap_or(Err(Errno(libc::ECHILD)))
    }
}

#[cold]
fn unreadable(errno: Errno) -> Error {
    match errno.0 {
        libc::EIO => Error::new(
            errno.0,
            "cannot read a counter: a pinned event found no room on the PMU, or the program closed a descriptor of its group",
        ),
        _ => Error::system("read a counter", errno),
    }
}

/// Appends the groups of one thread, or of every thread with `tid` -1. Fails with ESRCH if it has exited.
pub fn open_groups(
    plans: &[GroupPlan],
    tid: i32,
    mut budget: Option<&mut Budget>,
    groups: &mut Vec<Group>,
) -> Result<()> {
    for plan in plans {
        for &cpu in &plan.key.cpus {
            let events = plan.open(Target { tid, cpu }, budget.as_deref_mut())?;
            let leader = &plan.members[0].attr;
            groups.push(Group {
                events,
                columns: plan.members.iter().map(|member| member.column).collect(),
                is_hardware: plan.key.hardware.is_some(),
                is_enabled: leader.disabled() == 0 || leader.enable_on_exec() == 1,
            });
        }
    }
    Ok(())
}

pub fn descriptors_per_thread(plans: &[GroupPlan]) -> usize {
    plans.iter().map(|plan| plan.members.len() * plan.key.cpus.len()).sum()
}
