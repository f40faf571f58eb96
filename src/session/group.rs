//! Opens one sampler on one thread and CPU, with the rest of its group.

use super::details::Member;
use super::plan::Planned;
use super::sampler_ids;
use crate::attach::{self, Budget};
use crate::error::{Context, Result};
use crate::sys::perf::event::{self, Attr, Link, PerfFd, Target};
use crate::sys::perf::group::GroupOpener;
use crate::sys::perf::tagged_fd::OwnedEvent;

const ATTEMPTS: u32 = 100;

pub struct Sampler<'a> {
    pub planned: &'a Planned,
    pub attr: Attr,
    pub target: Target,
    /// The event that has the ring mapped.
    pub ring: PerfFd,
}

pub struct Group {
    pub event: OwnedEvent,
    pub members: Vec<OwnedEvent>,
}

impl Sampler<'_> {
    /// The kernel refuses to complete a group on a thread that has started another, or begun to exit, since the
    /// leader was opened. So that is tried again.
    pub fn open(&self, budget: &mut Budget) -> Result<Group> {
        let mut attempts_left = if self.planned.descriptors() > 1 { ATTEMPTS } else { 1 };
        loop {
            let opened = match &self.planned.auxiliary {
                Some(leader) => self.open_behind(leader, budget),
                None => self.open_as_leader(budget),
            };
            attempts_left -= 1;
            match opened {
                Err(error)
                    if matches!(error.errno.0, libc::EINVAL | libc::ENODEV)
                        && attempts_left > 0 => {}
                opened => return opened,
            }
        }
    }

    fn open_as_leader(&self, budget: &mut Budget) -> Result<Group> {
        let Self { planned, ref attr, target, ring } = *self;
        let event = attach::open(&planned.name, attr, target, Link::WritingTo(ring), Some(budget))?;
        sampler_ids::remember(event.id, attr);
        let mut group = GroupOpener::behind(event.perf_fd());
        let mut members = Vec::new();
        for member in &planned.members {
            match self.add_to(&mut group, &member.name, member.attr, budget) {
                Ok(opened) => members.push(opened),
                Err(error) => {
                    members.into_iter().chain([event]).for_each(|opened| budget.unplace(opened));
                    return Err(error);
                }
            }
        }
        if !members.is_empty() {
            // A member of another PMU would not start until the thread's next switch. Any new event of the
            // leader's PMU starts it now, and unlike enabling the leader late that cannot miss a new thread.
            let mut attr = planned.attr;
            attr.sample_period = 0;
            attr.set_freq(0);
            attr.set_inherit(0);
            attr.set_inherit_thread(0);
            let _ = event::open(&attr, target, Link::Alone);
        }
        Ok(Group { event, members })
    }

    fn open_behind(&self, leader: &Member, budget: &mut Budget) -> Result<Group> {
        let mut group = GroupOpener::default();
        let leader = self.add_to(&mut group, &leader.name, leader.attr, budget)?;
        let event = match self.add_to(&mut group, &self.planned.name, self.attr, budget) {
            Ok(event) => event,
            Err(error) => {
                budget.unplace(leader);
                return Err(error);
            }
        };
        event.perf_fd().redirect_to(self.ring).context("share a ring")?;
        // From Linux 6.16 on, only a group's leader reports throttling.
        leader.perf_fd().redirect_to(self.ring).context("share a ring")?;
        Ok(Group { event, members: vec![leader] })
    }

    fn add_to(
        &self,
        group: &mut GroupOpener,
        name: &str,
        attr: Attr,
        budget: &mut Budget,
    ) -> Result<OwnedEvent> {
        group.add(attr, |attr, link| attach::open(name, attr, self.target, link, Some(budget)))
    }
}
