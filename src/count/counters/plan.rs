//! Decides which kernel groups a set of events becomes, and on which CPUs. Series use this too.

use super::value::Column;
use crate::attach::{self, Budget, Reach};
use crate::count::flags::ValueFlags;
use crate::error::{Error, Remedy, Result};
use crate::event::{self, Coverage, Event, Part, Topdown};
use crate::sys::Errno;
use crate::sys::perf::event::{self as sys_event, Attr, Link, Target};
use crate::sys::perf::group::GroupOpener;
use crate::sys::perf::record::GroupReading;
use crate::sys::perf::tagged_fd::OwnedEvent;
use crate::sys::proc::cpus::CpuSet;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Thread(i32),
    Process(i32, Reach),
    Cpus(CpuSet),
}

#[derive(Clone)]
pub struct Member {
    pub column: usize,
    pub name: String,
    pub attr: Attr,
    pub topdown: Option<Topdown>,
}

/// The column of an event that nobody asked for, but that its group needs.
pub const NO_COLUMN: usize = usize::MAX;

impl Member {
    pub fn new(column: usize, name: &str, part: &Part) -> Self {
        Self { column, name: name.into(), attr: part.attr, topdown: part.topdown }
    }
}

/// What keeps events in different groups, beside their PMUs and their CPUs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Separation {
    None,
    /// The number of the braces that they were written in.
    Braces(usize),
    /// A group of its own, for the event at this index.
    Alone(usize),
    /// Top-down metrics count in the modes of their leader.
    TopdownModes(usize),
    PmuType(u32),
}

pub fn separation(event: &Event, index: usize, part: &Part, subject: &Subject) -> Separation {
    if part.hardware.is_some() {
        return match event.group {
            Some(braces) => Separation::Braces(braces),
            None if part.topdown.is_some() => Separation::TopdownModes(modes(&part.attr)),
            None => Separation::Alone(index),
        };
    }
    // Software events never compete, so all of them can share one read. But on a thread that is running,
    // one that joins a group of another PMU waits for a context switch. Each clock is a PMU of its own.
    match subject {
        Subject::Process(..) if event::is_clock(&part.attr) => Separation::Alone(index),
        Subject::Process(..) => Separation::PmuType(part.attr.type_),
        _ => Separation::None,
    }
}

/// Events share a kernel group if they have the same key.
#[derive(Clone, PartialEq, Eq)]
pub struct GroupKey {
    pub apart: Separation,
    pub hardware: Option<u32>,
    /// -1 where the group follows a thread.
    pub cpus: Vec<i32>,
}

#[derive(Clone)]
pub struct GroupPlan {
    pub key: GroupKey,
    pub members: Vec<Member>,
}

/// A part of an event, and the CPUs to open it on.
pub struct Located {
    pub part: Part,
    /// -1 where it follows a thread.
    pub cpus: Vec<i32>,
}

fn cpus_for(name: &str, coverage: &Coverage, subject: &Subject) -> Result<Vec<i32>> {
    let cpus: Vec<u32> = match (subject, coverage) {
        (Subject::Cpus(chosen), Coverage::All) => chosen.iter().copied().collect(),
        (Subject::Cpus(chosen), Coverage::Cores(own) | Coverage::Packages(own)) => {
            chosen.intersection(own).copied().collect()
        }
        (_, Coverage::Packages(_)) => {
            return Err(Error::invalid(format!(
                "{name} counts a whole package, not a thread or a process"
            ))
            .with_remedy(Remedy::UseCpuScope));
        }
        _ => return Ok(vec![-1]),
    };
    Ok(cpus.into_iter().map(|cpu| cpu as i32).collect())
}

/// The parts of `event` that apply to `subject`.
pub fn locate(event: &Event, subject: &Subject) -> Result<Vec<Located>> {
    let mut located = Vec::new();
    for part in &event.parts {
        let cpus = cpus_for(&event.name, &part.coverage, subject)?;
        if !cpus.is_empty() {
            located.push(Located { part: part.clone(), cpus });
        }
    }
    match event.parts.first().map(|part| &part.coverage) {
        Some(Coverage::Cores(own) | Coverage::Packages(own)) if located.is_empty() => {
            Err(Error::new(
                libc::ENODEV,
                format!("{} is read on the CPUs {own:?}, and none of them was chosen", event.name),
            ))
        }
        _ => Ok(located),
    }
}

/// Locates `event`, fits it to the permissions at hand, and flags `column` for what that leaves out.
pub fn fit(event: &Event, subject: &Subject, column: &mut Column) -> Result<Vec<Located>> {
    let mut located = Vec::new();
    let mut flags = ValueFlags::empty();
    let mut absent = None;
    for Located { mut part, cpus } in locate(event, subject)? {
        part.attr.set_freq(0);
        part.attr.sample_period = 0;
        let target = Target::for_trial(cpus[0]);
        let is_host_only = part.attr.exclude_guest() == 1 && part.attr.precise_ip() == 0;
        let was_denied = match event::permit(&event.name, &mut part, target) {
            // A thread's time on that kind of core is made up for as if it had been multiplexed.
            Err(error) if part.is_absent_from_its_cores(&error) => {
                absent = Some(error);
                continue;
            }
            // Some events, such as Intel's top-down metrics, are valid only inside their group.
            Err(error)
                if matches!(error.errno.0, libc::EINVAL | libc::EACCES)
                    && (event.group.and(part.hardware).is_some() || part.topdown.is_some()) =>
            {
                let is_denied =
                    part.attr.exclude_kernel() == 0 && sys_event::check_permission(true).is_err();
                part.attr.set_exclude_kernel(
                    part.attr.exclude_kernel()
                        | u64::from(is_denied && part.attr.exclude_user() == 0),
                );
                is_denied
            }
            outcome => outcome?,
        };
        if part.attr.exclude_kernel() == 1 && event::is_kernel_only(&part.attr) {
            return Err(event::never_happens(&event.name, &part.attr, target, was_denied));
        }
        // The clocks count in both modes whatever they are told.
        flags |= ValueFlags::USER_ONLY.only_if(was_denied && !event::is_clock(&part.attr));
        flags |=
            ValueFlags::MODIFIER_IGNORED.only_if(is_host_only && part.attr.exclude_guest() == 0);
        located.push(Located { part, cpus });
    }
    if let Some(error) = absent.clone().filter(|_| located.is_empty()) {
        return Err(error);
    }
    if let Subject::Cpus(chosen) = subject {
        let is_per_core =
            located.iter().all(|Located { part, .. }| matches!(part.coverage, Coverage::Cores(_)));
        let covered: usize = located.iter().map(|located| located.cpus.len()).sum();
        flags |= ValueFlags::SOME_CPUS.only_if(is_per_core && covered < chosen.len());
    } else if absent.is_some() {
        column.core_kinds = located.len() as u32;
    }
    column.flags |= flags;
    Ok(located)
}

/// A number below 4 for whether it counts in user mode, and in kernel mode.
pub fn modes(attr: &Attr) -> usize {
    (2 * attr.exclude_user() + attr.exclude_kernel()) as usize
}

pub fn add_member(groups: &mut Vec<GroupPlan>, key: GroupKey, member: Member) {
    match groups.iter_mut().find(|group| group.key == key) {
        Some(group) => group.members.push(member),
        None => groups.push(GroupPlan { key, members: vec![member] }),
    }
}

impl GroupPlan {
    /// Gives a group that has top-down metrics the leader that they need. Returns whether it has any.
    pub fn lead_with_slots(&mut self) -> bool {
        let needed_leader = self.members.iter().find_map(|member| {
            let Topdown::Metric { slots_config } = member.topdown? else { return None };
            let attr = Attr { config: slots_config, ..member.attr };
            Some(Member {
                column: NO_COLUMN,
                name: "slots".into(),
                attr,
                topdown: Some(Topdown::Slots),
            })
        });
        let Some(needed_leader) = needed_leader else { return false };
        let asked_for =
            self.members.iter().position(|member| member.topdown == Some(Topdown::Slots));
        let leader = asked_for.map_or(needed_leader, |index| self.members.remove(index));
        self.members.insert(0, leader);
        true
    }

    /// The top-down metrics that asked for other modes than their `slots`, whose modes they get.
    pub fn columns_in_leaders_modes(&self) -> impl Iterator<Item = usize> {
        let leaders = modes(&self.members[0].attr);
        let is_overruled = move |member: &&Member| {
            matches!(member.topdown, Some(Topdown::Metric { .. })) && modes(&member.attr) != leaders
        };
        self.members.iter().filter(is_overruled).map(|member| member.column)
    }

    /// Whether the PMU has no room for it beside what is pinned there, as the NMI watchdog's counter
    /// is. The kernel checks a group only against an empty PMU, and would let this one wait for ever.
    pub fn would_never_run(&self) -> bool {
        let mut pinned = self.clone();
        pinned.members[0].attr.set_pinned(1);
        let Ok(events) = pinned.open(Target::for_trial(self.key.cpus[0]), None) else {
            return false;
        };
        // A pinned event that finds no room reads as empty.
        let mut words = vec![0; GroupReading::words_for(events.len())];
        let leader = events[0].perf_fd();
        leader.enable().and_then(|()| leader.read(&mut words)) == Err(Errno(libc::EIO))
    }

    /// The leader comes first. Fails with ESRCH if the thread has exited.
    pub fn open(&self, target: Target, mut budget: Option<&mut Budget>) -> Result<Vec<OwnedEvent>> {
        let read_format =
            if self.members.len() == 1 { GroupReading::LONE_FORMAT } else { GroupReading::FORMAT };
        let mut group = GroupOpener::default();
        let mut events = Vec::with_capacity(self.members.len());
        for member in &self.members {
            let open = |attr: &Attr, link: Link| {
                attach::open(&member.name, attr, target, link, budget.as_deref_mut())
            };
            events.push(group.add(Attr { read_format, ..member.attr }, open)?);
        }
        Ok(events)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::proc::sysfs::MadeUp;

    fn cpus_of(text: &str, subject: &Subject) -> Result<Vec<(Option<u32>, Vec<i32>)>> {
        let tree = MadeUp::new(
            "@cpu_core/type 4\n@cpu_core/cpus 0-15\n@cpu_atom/type 10\n@cpu_atom/cpus 16-23
            @power/type 23\n@power/cpumask 0,2\n@power/events/energy-pkg config=2",
        );
        let located = locate(&event::parse_with(tree.sysfs(), text)?[0], subject)?;
        Ok(located.into_iter().map(|Located { part, cpus }| (part.hardware, cpus)).collect())
    }

    #[test]
    fn each_kind_of_core_gets_its_own_cpus() {
        let located = cpus_of("cycles", &Subject::Cpus([1, 16, 17].into())).unwrap();
        assert_eq!(located, [(Some(10), vec![16, 17]), (Some(4), vec![1])]);
    }

    #[test]
    fn a_package_event_is_opened_only_on_its_cpumask() {
        let energy = |subject: Subject| cpus_of("power/energy-pkg/", &subject);
        assert_eq!(energy(Subject::Cpus((0..4).collect())).unwrap()[0].1, [0, 2]);
        assert_eq!(energy(Subject::Cpus([1].into())).unwrap_err().errno.0, libc::ENODEV);
        assert_eq!(energy(Subject::Thread(1)).unwrap_err().remedy, Some(Remedy::UseCpuScope));
    }
}
