//! What perf records hold.

mod layout;
mod parse;

use std::ffi::CStr;

use perf_event_open_sys::bindings as abi;

pub use self::layout::{ALL_REGISTERS, Layout};
use crate::sys::proc::maps::MappedRange;

/// A record as the kernel wrote it, header included.
#[derive(Clone, Copy)]
pub struct Raw<'a>(pub &'a [u64]);

/// Which event wrote a record, on which thread, and when.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// For an inherited event, the id of the one that was opened.
    pub id: u64,
    pub pid: i32,
    pub tid: i32,
    pub time: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampleRecord<'a> {
    pub ip: u64,
    pub addr: u64,
    pub in_kernel: bool,
    /// How many events it stands for. A session fills that in for an event with a fixed period.
    pub period: u64,
    /// Innermost first, with the kernel's context markers.
    pub callchain: &'a [u64],
    /// What a `read` of the group would have given.
    pub group: GroupReading<'a>,
    /// A tracepoint's fields, after four bytes of their length.
    pub raw: &'a [u64],
    pub latencies: Latencies,
    pub user: UserState<'a>,
    /// Of the page that is mapped at `addr`, which is 0 if none is. `None` if the layout lacks it.
    pub page_bytes: Option<u64>,
    pub code_page_bytes: u64,
    /// Those of the layout's mask, in order. Empty if the thread has no user mode.
    pub registers: &'a [u64],
    /// These two are as the kernel wrote them. `details` decodes them.
    pub branches: &'a [[u64; 3]],
    pub memory_source: u64,
    /// Known once it has been unwound.
    pub gaps: ChainGaps,
}

/// How a call chain falls short of being the sample's own from end to end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ChainGaps {
    /// It ends before the thread's first function.
    pub is_cut: bool,
    /// Some or all of its callers are those of another sample of the thread, whose stack looked the same.
    pub is_borrowed: bool,
}

/// What the kernel calls a sample's weights, in cycles. Zero where the event or the CPU reports none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Latencies {
    /// Of the memory access.
    pub memory: u32,
    /// From the instruction's dispatch to its completion.
    pub instruction: u16,
    /// Since the instruction before it retired.
    pub retirement: u16,
}

/// The event and the thread that wrote a sample.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SampleSource {
    event_id: u64,
    pid_and_tid: u64,
}

/// Where the thread was in user mode, also if the sample is from the kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UserState<'a> {
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
    /// On arm64 the link register. On x86-64 rbx, by which the dynamic linker's resolver finds its caller.
    pub extra: u64,
    /// From `sp` upwards.
    pub stack: &'a [u64],
    pub is_32_bit: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupReading<'a> {
    pub enabled: u64,
    pub running: u64,
    /// The leader's comes first. If the reading has losses, they alternate with those.
    pub counts: &'a [u64],
    has_losses: bool,
}

impl<'a> GroupReading<'a> {
    pub const LONE_FORMAT: u64 =
        (abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING) as u64;
    pub const FORMAT: u64 = Self::LONE_FORMAT | abi::PERF_FORMAT_GROUP as u64;
    /// Those before a group's counts, and all those of a lone event.
    pub const HEADER_WORDS: usize = 3;

    /// The length of a reading of that many events, in `LONE_FORMAT` if there is one.
    #[inline(always)]
    pub fn words_for(events: usize) -> usize {
        Self::HEADER_WORDS + if events == 1 { 0 } else { events }
    }

    /// Takes a reading in `LONE_FORMAT` off the front of `words`.
    #[inline(always)]
    pub fn of_lone_event(words: &mut &'a [u64]) -> Option<Self> {
        let counts = words.split_off(..1)?;
        let enabled = *words.split_off_first()?;
        Some(Self { enabled, running: *words.split_off_first()?, counts, has_losses: false })
    }

    /// Takes it off the front of `words`.
    #[inline(always)]
    pub fn take(words: &mut &'a [u64]) -> Option<Self> {
        Self::take_with(words, false)
    }

    #[inline(always)]
    fn take_with(words: &mut &'a [u64], has_losses: bool) -> Option<Self> {
        let (&[members, enabled, running], rest) = words.split_first_chunk()?;
        *words = rest;
        let length = (members as usize).checked_mul(1 + usize::from(has_losses))?;
        Some(Self { enabled, running, counts: words.split_off(..length)?, has_losses })
    }

    pub fn each_count(&self) -> impl Iterator<Item = u64> {
        self.counts.iter().copied().step_by(1 + usize::from(self.has_losses))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskRecord {
    pub pid: i32,
    pub parent_pid: i32,
    pub tid: i32,
    pub parent_tid: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    Sample(SampleRecord<'a>),
    Mmap(MappedRange, &'a CStr),
    Fork(TaskRecord),
    Exit(TaskRecord),
    /// With the name that the process has from now on.
    Exec(&'a CStr),
    /// A thread's id, and its new name.
    Rename(i32, &'a CStr),
    Lost(u64),
    Throttle,
    SwitchOut,
    /// Well-formed, and only its origin is of use.
    Other,
}

impl<'a> Raw<'a> {
    #[inline(always)]
    pub fn is_sample(self) -> bool {
        self.0.first().is_some_and(|&header| header as u32 == abi::PERF_RECORD_SAMPLE)
    }

    /// For a switch out: the thread could have run on.
    pub fn is_preemption(self) -> bool {
        self.0
            .first()
            .is_some_and(|&header| misc(header) & abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0)
    }

    /// For any other record than a sample.
    pub fn without_origin(self) -> &'a [u64] {
        self.0.split_last_chunk::<3>().map_or(&[], |(rest, _)| rest)
    }

    /// `None` for any other record than a sample.
    #[inline(always)]
    pub fn sample_source(self) -> Option<SampleSource> {
        let &[header, event_id, _ip, pid_and_tid, _time, _addr] = self.0.first_chunk()?;
        (header as u32 == abi::PERF_RECORD_SAMPLE).then_some(SampleSource { event_id, pid_and_tid })
    }
}

impl Body<'_> {
    /// The address that it is about, or 0.
    pub fn address(&self) -> u64 {
        match self {
            Self::Sample(sample) => sample.addr,
            Self::Mmap(region, _) => region.addr,
            _ => 0,
        }
    }
}

fn misc(header: u64) -> u32 {
    u32::from((header >> 32) as u16)
}

/// The addresses in a call chain, without its context markers.
pub fn frames(callchain: &[u64]) -> impl Iterator<Item = u64> {
    callchain.iter().copied().filter(|&entry| entry < abi::PERF_CONTEXT_MAX)
}

/// The kernel's part of a call chain, and then the part in user mode. One without markers is all the latter.
#[inline]
pub fn split_callchain(callchain: &[u64]) -> (&[u64], &[u64]) {
    match callchain.iter().position(|&entry| entry == abi::PERF_CONTEXT_USER) {
        Some(marker) => (&callchain[..marker], &callchain[marker + 1..]),
        None if callchain.first() == Some(&abi::PERF_CONTEXT_KERNEL) => (callchain, &[]),
        None => (&[], callchain),
    }
}

#[cfg(test)]
pub fn made_up(kind: u32, misc: u32, body: &[u64]) -> Vec<u64> {
    let size = 8 * (body.len() as u64 + 1);
    [&[u64::from(kind) | u64::from(misc) << 32 | size << 48], body].concat()
}
