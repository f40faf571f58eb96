//! The one parser of perf records. It borrows from the ring and checks every length.

use std::ffi::CStr;

use perf_event_open_sys::bindings as abi;

use super::layout::{ALL_REGISTERS, EXTRA, FOR_UNWINDING, FP, IP, Layout, SP};
use super::{
    Body, GroupReading, Latencies, Origin, Raw, SampleRecord, TaskRecord, UserState, misc,
};
use crate::sys::proc::maps::MappedRange;

fn halves(word: u64) -> (i32, i32) {
    (word as i32, (word >> 32) as i32)
}

impl<'a> UserState<'a> {
    /// Also returns all the registers.
    #[inline(always)]
    fn take(words: &mut &'a [u64], layout: Layout) -> Option<(Self, &'a [u64])> {
        let mut state = Self::default();
        let mut registers: &[u64] = &[];
        let register_abi = *words.split_off_first()?;
        if register_abi != 0 {
            (state, registers) = match layout.registers {
                ALL_REGISTERS => Self::take_registers(words, ALL_REGISTERS)?,
                _ => Self::take_registers(words, FOR_UNWINDING)?,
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
        let [ip, sp, fp, extra] = [IP, SP, FP, EXTRA].map(value);
        Some((Self { ip, sp, fp, extra, ..Self::default() }, registers))
    }
}

impl Layout {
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
            Body::Mmap(region, CStr::from_bytes_until_nul(bytemuck::cast_slice(name)).ok()?)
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
            let name = CStr::from_bytes_until_nul(bytemuck::cast_slice(name)).ok()?;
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
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::super::made_up;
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
