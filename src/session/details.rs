//! What a sample has on request, and whether an event can give it.

use crate::error::{Error, Result};
use crate::event::{self, Event, Part, Pmu};
use crate::sys::Errno;
use crate::sys::perf::event::{self as sys_event, Attr, Link, Target};
use crate::sys::perf::record::{GroupReading, Layout};
use crate::sys::proc::sysfs::SYS;

/// A precise event must sample, but nobody wants its samples. Every x86 counter can hold this.
const AUXILIARY_PERIOD: u64 = (1 << 31) - 1;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Details {
    pub registers: bool,
    pub page_sizes: bool,
    pub group_values: bool,
    pub branches: bool,
    pub memory_source: bool,
}

/// An event in a sampler's group whose own samples are not wanted.
#[derive(Clone)]
pub struct Member {
    pub name: String,
    pub attr: Attr,
}

fn try_layout(mut attr: Attr, layout: Layout, target: Target) -> Option<Errno> {
    layout.apply(&mut attr);
    if layout.has_group() {
        attr.read_format = GroupReading::FORMAT;
    }
    sys_event::open(&attr, target, Link::Alone).err()
}

/// AMD's sampling of single operations, which is precise without being asked.
pub fn is_instruction_based(part: &Part) -> bool {
    part.hardware.is_some()
        && Pmu::all(SYS).iter().any(|pmu| pmu.kind == part.attr.type_ && pmu.name == "ibs_op")
}

impl Details {
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub(super) fn added_to(self, mut layout: Layout, counts_losses: bool) -> Layout {
        if self.registers {
            layout = layout.with_all_registers();
        }
        if self.page_sizes {
            layout = layout.with_both_page_sizes();
        }
        if self.group_values {
            layout = layout.with_group_and(counts_losses);
        }
        if self.branches {
            layout = layout.with_branches();
        }
        if self.memory_source {
            layout = layout.with_memory_source().with_weights();
        }
        layout
    }

    /// The event that leads the part's group, if its PMU has one. It is as precise as the part, as in `perf mem`.
    /// Group values rule it out, as its own would come first.
    pub(super) fn auxiliary(self, part: &Part) -> Option<Member> {
        let pmus = (self.memory_source && !self.group_values).then(|| Pmu::all(SYS))?;
        let mut attr = part.attr;
        attr.config = pmus.iter().find_map(|pmu| pmu.auxiliary_for_loads(&part.attr))?;
        attr.config1 = 0;
        attr.set_disabled(0);
        attr.set_freq(0);
        attr.sample_period = AUXILIARY_PERIOD;
        Layout::BASIC.apply(&mut attr);
        Some(Member { name: "mem-loads-aux".into(), attr })
    }

    /// The kernel would fill some of these with zeros, and refuse others without saying which.
    pub(super) fn check(
        self,
        name: &str,
        part: &Part,
        is_inherited: bool,
        target: Target,
    ) -> Result<()> {
        let lacks = |what: &str, why: &str| {
            Err(Error::new(
                libc::EOPNOTSUPP,
                format!("the samples of {name} cannot have {what}: {why}"),
            ))
        };
        let refusal = |layout: Layout| try_layout(part.attr, layout, target);
        let is_unsupported = |layout: Layout| {
            matches!(refusal(layout), Some(Errno(libc::EINVAL | libc::EOPNOTSUPP | libc::ENOENT)))
        };
        let not_the_cpus = "it is not an event of the CPU's";
        if self.page_sizes && is_unsupported(Layout::BASIC.with_both_page_sizes()) {
            return lacks("page sizes", "that needs Linux 5.11");
        }
        if self.branches && part.hardware.is_none() {
            return lacks("branches", not_the_cpus);
        } else if self.branches && is_unsupported(Layout::BASIC.with_branches()) {
            return lacks(
                "branches",
                "its PMU keeps no record of them, as is usual in a virtual machine",
            );
        }
        if self.memory_source {
            let what = "a memory source";
            if part.hardware.is_none() {
                return lacks(what, not_the_cpus);
            } else if part.attr.precise_ip() == 0 && !is_instruction_based(part) {
                return lacks(
                    what,
                    "it is not precise. Use mem-loads:P or mem-stores:P on Intel, or ibs_op// on AMD",
                );
            } else if self.group_values
                && refusal(Layout::BASIC.with_memory_source()) == Some(Errno(libc::ENODATA))
            {
                return lacks(
                    "both group values and a memory source",
                    "on this CPU the source needs mem-loads-aux to lead the group",
                );
            }
        }
        let mut inherited = part.attr;
        inherited.set_inherit(1);
        if self.group_values
            && is_inherited
            && try_layout(inherited, Layout::BASIC.with_group(), target)
                == Some(Errno(libc::EINVAL))
        {
            return lacks("group values on all threads", "that needs Linux 6.12. Name each thread");
        }
        Ok(())
    }
}

/// Fits an event to its leader. Also returns whether kernel mode had to be left out.
pub(super) fn member(
    clock: Option<i32>,
    event: &Event,
    leader: &Part,
    target: Target,
) -> Result<(Member, bool)> {
    let name = &event.name;
    let is_with_leader = |part: &&Part| part.coverage == leader.coverage;
    let part = match &event.parts[..] {
        [only] => Some(only),
        parts => parts.iter().find(is_with_leader),
    };
    let Some(part) = part.filter(|_| event.time.is_none() && !event.is_retirement_latency) else {
        return Err(Error::invalid(format!(
            "{name} cannot be read with the samples of another event"
        )));
    };
    let mut part = part.clone();
    part.attr.sample_period = 0;
    part.attr.set_freq(0);
    sys_event::set_clock(&mut part.attr, clock);
    let was_denied = event::permit(name, &mut part, target)?;
    if part.attr.exclude_kernel() == 1 && event::is_kernel_only(&part.attr) {
        return Err(event::never_happens(name, &part.attr, target, was_denied));
    }
    Ok((Member { name: name.clone(), attr: part.attr }, was_denied))
}
