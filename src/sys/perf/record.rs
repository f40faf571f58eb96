//! The one parser of perf records. It borrows from the ring and checks every length.

use std::ffi::CStr;

use perf_event_open_sys::bindings as abi;

use super::event::{Attr, Feature};
use crate::sys::proc::maps::MappedRange;

const IS_X86: bool = cfg!(target_arch = "x86_64");
/// On x86-64 the kernel refuses ds, es, fs and gs.
pub const ALL_REGISTERS: u64 = if IS_X86 { 0xff_0fff } else { (1 << 33) - 1 };

/// A record as the kernel wrote it, header included.
#[derive(Clone, Copy)]
pub struct Raw<'a>(pub &'a [u64]);

/// Which fields an event's samples have. Every layout starts as `BASIC` does, so that one can read any
/// record far enough to find its event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    fields: u32,
    /// A mask of the user registers, by the kernel's numbers.
    registers: u64,
    /// In a group's reading, each count is followed by its event's lost records.
    has_losses: bool,
}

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

impl<'a> UserState<'a> {
    /// The kernel's numbers for the registers of those names.
    const IP: u32 = if IS_X86 { 8 } else { 32 };
    const SP: u32 = if IS_X86 { 7 } else { 31 };
    const FP: u32 = if IS_X86 { 6 } else { 29 };
    const EXTRA: u32 = if IS_X86 { 1 } else { 30 };
    /// Samplers ask for the same ones where they can, as some kernels size the records of all by the first's.
    const FOR_UNWINDING: u64 = 1 << Self::IP | 1 << Self::SP | 1 << Self::FP | 1 << Self::EXTRA;

    /// Also returns all the registers.
    #[inline(always)]
    fn take(words: &mut &'a [u64], layout: Layout) -> Option<(Self, &'a [u64])> {
        let mut state = Self::default();
        let mut registers: &[u64] = &[];
        let register_abi = *words.split_off_first()?;
        if register_abi != 0 {
            (state, registers) = match layout.registers {
                ALL_REGISTERS => Self::take_registers(words, ALL_REGISTERS)?,
                _ => Self::take_registers(words, Self::FOR_UNWINDING)?,
            };
            state.is_32_bit = register_abi == u64::from(abi::PERF_SAMPLE_REGS_ABI_32);
        }
        let bytes = if layout.has_stack_copy() { *words.split_off_first()? } else { 0 };
        if bytes != 0 {
            let room = words.split_off(..bytes as usize / 8)?;
            state.stack = room.get(..*words.split_off_first()? as usize / 8)?;
        }
        Some((state, registers))
    }

    #[inline(always)]
    fn take_registers(words: &mut &'a [u64], mask: u64) -> Option<(Self, &'a [u64])> {
        let registers = words.split_off(..mask.count_ones() as usize)?;
        let value = |number: u32| registers[(mask & ((1 << number) - 1)).count_ones() as usize];
        let [ip, sp, fp, extra] = [Self::IP, Self::SP, Self::FP, Self::EXTRA].map(value);
        Some((Self { ip, sp, fp, extra, ..Self::default() }, registers))
    }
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

fn halves(word: u64) -> (i32, i32) {
    (word as i32, (word >> 32) as i32)
}

fn as_bytes(words: &[u64]) -> &[u8] {
    // SAFETY: the same memory, at a smaller alignment.
    unsafe { std::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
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

impl Layout {
    pub const BASIC: Self = Self::of(
        abi::PERF_SAMPLE_IDENTIFIER
            | abi::PERF_SAMPLE_IP
            | abi::PERF_SAMPLE_TID
            | abi::PERF_SAMPLE_TIME
            | abi::PERF_SAMPLE_ADDR,
    );

    /// Those of a sample in that layout, with its header.
    pub const BASIC_WORDS: usize = 1 + Self::BASIC.fields.count_ones() as usize;

    pub(super) const fn of(fields: u32) -> Self {
        Self { fields, registers: UserState::FOR_UNWINDING, has_losses: false }
    }

    fn with(self, fields: u32) -> Self {
        Self { fields: self.fields | fields, ..self }
    }

    pub fn with_all_registers(self) -> Self {
        Self { registers: ALL_REGISTERS, ..self.with_registers() }
    }

    /// Those of the data and of the code. This needs Linux 5.11.
    pub fn with_both_page_sizes(self) -> Self {
        self.with(abi::PERF_SAMPLE_DATA_PAGE_SIZE | abi::PERF_SAMPLE_CODE_PAGE_SIZE)
    }

    pub fn with_branches(self) -> Self {
        self.with(abi::PERF_SAMPLE_BRANCH_STACK)
    }

    pub fn with_memory_source(self) -> Self {
        self.with(abi::PERF_SAMPLE_DATA_SRC)
    }

    /// For an event whose read format has `PERF_FORMAT_LOST`, if `has_losses`.
    pub fn with_group_and(self, has_losses: bool) -> Self {
        Self { has_losses, ..self.with_group() }
    }

    pub fn has_group(self) -> bool {
        self.fields & abi::PERF_SAMPLE_READ != 0
    }

    pub fn with_callchain(self) -> Self {
        self.with(abi::PERF_SAMPLE_CALLCHAIN)
    }

    pub fn with_raw(self) -> Self {
        self.with(abi::PERF_SAMPLE_RAW)
    }

    pub fn with_registers(self) -> Self {
        self.with(abi::PERF_SAMPLE_REGS_USER)
    }

    /// The attribute's `sample_stack_user` says how much.
    pub fn with_stack_copy(self) -> Self {
        self.with_registers().with(abi::PERF_SAMPLE_STACK_USER)
    }

    pub fn has_stack_copy(self) -> bool {
        self.fields & abi::PERF_SAMPLE_STACK_USER != 0
    }

    /// For samplers in frequency mode, whose period the kernel keeps changing. With a fixed period, a
    /// software event would then sample every occurrence.
    pub fn with_period(self) -> Self {
        self.with(abi::PERF_SAMPLE_PERIOD)
    }

    /// The samples of `page-faults`, which fires as a fault begins. They only need matching to its end.
    pub fn of_fault_entries() -> Self {
        Self::of(abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_ADDR).with_page_size()
    }

    /// Before Linux 5.11 it stays as it is.
    pub fn with_page_size(self) -> Self {
        static PAGE_SIZE: Feature =
            Feature::new(|attr| attr.sample_type = abi::PERF_SAMPLE_DATA_PAGE_SIZE.into());
        self.with(if PAGE_SIZE.is_supported() { abi::PERF_SAMPLE_DATA_PAGE_SIZE } else { 0 })
    }

    pub fn with_group(self) -> Self {
        self.with(abi::PERF_SAMPLE_READ)
    }

    /// Before Linux 5.12 that is only the first weight.
    pub fn with_weights(self) -> Self {
        static WEIGHT_STRUCT: Feature =
            Feature::new(|attr| attr.sample_type = abi::PERF_SAMPLE_WEIGHT_STRUCT.into());
        let has_struct = WEIGHT_STRUCT.is_supported();
        self.with(if has_struct { abi::PERF_SAMPLE_WEIGHT_STRUCT } else { abi::PERF_SAMPLE_WEIGHT })
    }

    pub fn apply(self, attr: &mut Attr) {
        attr.sample_type = self.fields.into();
        attr.set_sample_id_all(1);
        attr.set_exclude_callchain_kernel(attr.exclude_kernel());
        if self.fields & abi::PERF_SAMPLE_REGS_USER != 0 {
            attr.sample_regs_user = self.registers;
        }
        if self.fields & abi::PERF_SAMPLE_BRANCH_STACK != 0 {
            // The kernel adds the event's own modes.
            attr.branch_sample_type = abi::PERF_SAMPLE_BRANCH_ANY.into();
        }
    }

    /// `None` for a record that is malformed or of an unknown type.
    #[inline(always)]
    pub fn parse(self, record: Raw<'_>) -> Option<(Origin, Body<'_>)> {
        let (&header, words) = record.0.split_first()?;
        match header as u32 {
            abi::PERF_RECORD_SAMPLE => {
                self.parse_sample(record).map(|(origin, sample)| (origin, Body::Sample(sample)))
            }
            kind => parse_side_band(kind, misc(header), words),
        }
    }

    /// The record must be a sample.
    #[inline(always)]
    pub fn parse_sample(self, record: Raw<'_>) -> Option<(Origin, SampleRecord<'_>)> {
        let (&header, mut words) = record.0.split_first()?;
        let mut word = |field: u32| {
            if self.fields & field == 0 { Some(0) } else { words.split_off_first().copied() }
        };
        let id = word(abi::PERF_SAMPLE_IDENTIFIER)?;
        let ip = word(abi::PERF_SAMPLE_IP)?;
        let thread = word(abi::PERF_SAMPLE_TID)?;
        let time = word(abi::PERF_SAMPLE_TIME)?;
        let addr = word(abi::PERF_SAMPLE_ADDR)?;
        let _ = word(abi::PERF_SAMPLE_ID)?;
        let _ = word(abi::PERF_SAMPLE_CPU)?;
        let period = word(abi::PERF_SAMPLE_PERIOD)?;
        let in_kernel =
            misc(header) & abi::PERF_RECORD_MISC_CPUMODE_MASK == abi::PERF_RECORD_MISC_KERNEL;
        let mut sample = SampleRecord { ip, addr, in_kernel, period, ..SampleRecord::default() };
        if self.fields & abi::PERF_SAMPLE_READ != 0 {
            sample.group = GroupReading::take_with(&mut words, self.has_losses)?;
        }
        if self.fields & abi::PERF_SAMPLE_CALLCHAIN != 0 {
            let depth = *words.split_off_first()?;
            sample.callchain = words.split_off(..depth as usize)?;
        }
        if self.fields & abi::PERF_SAMPLE_RAW != 0 {
            let bytes = 4 + *words.first()? as u32 as usize;
            sample.raw = words.split_off(..bytes.div_ceil(8))?;
        }
        if self.fields & abi::PERF_SAMPLE_BRANCH_STACK != 0 {
            let branches = *words.split_off_first()? as usize;
            sample.branches = words.split_off(..branches.checked_mul(3)?)?.as_chunks().0;
        }
        if self.fields & abi::PERF_SAMPLE_REGS_USER != 0 {
            (sample.user, sample.registers) = UserState::take(&mut words, self)?;
        }
        if self.fields & (abi::PERF_SAMPLE_WEIGHT | abi::PERF_SAMPLE_WEIGHT_STRUCT) != 0 {
            let weights = *words.split_off_first()?;
            sample.latencies = Latencies {
                memory: weights as u32,
                instruction: (weights >> 32) as u16,
                retirement: (weights >> 48) as u16,
            };
        }
        if self.fields & abi::PERF_SAMPLE_DATA_SRC != 0 {
            sample.memory_source = *words.split_off_first()?;
        }
        if self.fields & abi::PERF_SAMPLE_DATA_PAGE_SIZE != 0 {
            sample.page_bytes = Some(*words.split_off_first()?);
        }
        if self.fields & abi::PERF_SAMPLE_CODE_PAGE_SIZE != 0 {
            sample.code_page_bytes = *words.first()?;
        }
        // Words may be left over: on some kernels another sampler inflates the size.
        let (pid, tid) = halves(thread);
        Some((Origin { id, pid, tid, time }, sample))
    }

    /// Puts in `short` the record of a parsed sample, as if its copy of the stack had been empty.
    pub fn without_stack_copy(record: Raw<'_>, sample: &SampleRecord<'_>, short: &mut Vec<u64>) {
        short.clear();
        let copy = sample.user.stack.as_ptr();
        if !record.0.as_ptr_range().contains(&copy) {
            return short.extend_from_slice(record.0);
        }
        // The copy's room lies between its size and how much of it is used.
        let start = (copy.addr() - record.0.as_ptr().addr()) / 8;
        let room = record.0[start - 1] as usize / 8;
        short.extend_from_slice(&record.0[..start - 1]);
        short.push(0);
        short.extend_from_slice(&record.0[start + room + 1..]);
    }
}

#[inline(always)]
fn parse_side_band(kind: u32, misc: u32, words: &[u64]) -> Option<(Origin, Body<'_>)> {
    let (words, &[thread, time, id]) = words.split_last_chunk()?;
    let task = |processes: u64, threads: u64| {
        let (pid, parent_pid) = halves(processes);
        let (tid, parent_tid) = halves(threads);
        TaskRecord { pid, parent_pid, tid, parent_tid }
    };
    let body = match (kind, words) {
        (abi::PERF_RECORD_MMAP2, &[_, addr, len, offset, _, inode, _, access, ref name @ ..]) => {
            let (prot, flags) = halves(access);
            let is_locked = flags & libc::MAP_LOCKED != 0;
            let is_shared = flags & libc::MAP_SHARED != 0;
            let region =
                MappedRange { addr, len, offset, inode, prot: prot as u32, is_locked, is_shared };
            Body::Mmap(region, CStr::from_bytes_until_nul(as_bytes(name)).ok()?)
        }
        (abi::PERF_RECORD_FORK, &[processes, threads, _]) => Body::Fork(task(processes, threads)),
        (abi::PERF_RECORD_EXIT, &[processes, threads, _]) => Body::Exit(task(processes, threads)),
        (abi::PERF_RECORD_LOST, &[_, records]) => Body::Lost(records),
        (abi::PERF_RECORD_THROTTLE, _) => Body::Throttle,
        (abi::PERF_RECORD_SWITCH, []) if misc & abi::PERF_RECORD_MISC_SWITCH_OUT != 0 => {
            Body::SwitchOut
        }
        (abi::PERF_RECORD_COMM, &[renamed, ref name @ ..]) => {
            let (_, tid) = halves(renamed);
            let name = CStr::from_bytes_until_nul(as_bytes(name)).ok()?;
            let is_exec = misc & abi::PERF_RECORD_MISC_COMM_EXEC != 0;
            if is_exec { Body::Exec(name) } else { Body::Rename(tid, name) }
        }
        (abi::PERF_RECORD_SWITCH | abi::PERF_RECORD_UNTHROTTLE, _) => Body::Other,
        _ => return None,
    };
    let (pid, tid) = halves(thread);
    Some((Origin { id, pid, tid, time }, body))
}

#[cfg(test)]
pub fn made_up(kind: u32, misc: u32, body: &[u64]) -> Vec<u64> {
    let size = 8 * (body.len() as u64 + 1);
    [&[u64::from(kind) | u64::from(misc) << 32 | size << 48], body].concat()
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_sample_parses_only_when_it_is_all_there(id: u64, ip: u64, time: u64, addr: u64, chain in vec(any::<u64>(), 0..9), padding in 0..3usize) {
            let body = [&[id, ip, 7 | 9 << 32, time, addr, chain.len() as u64], &chain[..]].concat();
            let layout = Layout::BASIC.with_callchain();
            for short in 0..body.len() {
                let record = made_up(abi::PERF_RECORD_SAMPLE, 1, &body[..short]);
                prop_assert_eq!(layout.parse(Raw(&record)), None);
            }
            let record = made_up(abi::PERF_RECORD_SAMPLE, 1, &[body, vec![0; padding]].concat());
            let sample = SampleRecord { ip, addr, in_kernel: true, callchain: &chain, ..SampleRecord::default() };
            prop_assert_eq!(layout.parse(Raw(&record)), Some((Origin { id, pid: 7, tid: 9, time }, Body::Sample(sample))));
        }

        #[test]
        fn arbitrary_records_are_refused_or_stay_in_bounds(kind in 0..40u32, misc: u16, body in vec(prop_oneof![any::<u64>(), 0..9u64], 0..16), optional: u32) {
            let record = made_up(kind, misc.into(), &body);
            match Layout::BASIC.with(optional & (abi::PERF_SAMPLE_BRANCH_STACK | abi::PERF_SAMPLE_DATA_SRC | abi::PERF_SAMPLE_REGS_USER | abi::PERF_SAMPLE_STACK_USER | abi::PERF_SAMPLE_READ | abi::PERF_SAMPLE_CALLCHAIN | abi::PERF_SAMPLE_WEIGHT_STRUCT)).parse(Raw(&record)) {
                Some((_, Body::Sample(sample))) => prop_assert!(sample.callchain.len() + 5 <= body.len()),
                Some((_, Body::Mmap(_, name))) => prop_assert!(name.count_bytes() < 8 * (body.len() - 11)),
                Some((origin, _)) => prop_assert!(kind < 15 && Some(&origin.id) == body.last()),
                None => {}
            }
        }
    }
}
