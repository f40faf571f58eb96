//! Gives each sample its call chain.
//!
//! Copies of the stack are large, so they may travel apart from their samples, and are the first to be
//! dropped. Each is walked as it arrives, and its chain waits for the sample. Two things can be missing:
//!
//! - The outer part, if the stack is deeper than the copy. Frame pointers supply it where there are any.
//!   Otherwise it is *borrowed* from the thread's previous stack, if the two share a frame.
//! - The whole copy. The chain is then borrowed from samples of the same thread, instruction and stack
//!   pointer. Two callers can look alike in that way. So the latest run of such samples is replayed in
//!   turn, which keeps the callers in proportion.

use std::collections::VecDeque;
use std::hash::Hasher;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet, FxHasher};

use super::code_map::{CodeMap, ProcessCode};
use super::held::HeldFiles;
use super::tables::Rule;
use super::walk::{self, DEEPEST, End, Frame};
use crate::sys::os::stack::without_signature;
use crate::sys::perf::record::{self, ChainGaps, Origin, SampleRecord};

/// Only the copies whose samples were lost stay waiting for long.
const MOST_WAITING: usize = 1 << 14;
const MOST_THREADS: usize = 1 << 12;
const MOST_SITES: usize = 1 << 14;
const LONGEST_RUN: usize = 256;
const MOST_SHARED_FRAMES: usize = 1 << 18;
/// How far ahead to look for a copy of the same site.
const LOOK_AHEAD: usize = 64;

#[derive(Clone)]
struct Chain {
    addresses: Arc<[u64]>,
    gaps: ChainGaps,
}

/// Chains repeat, so they share their memory.
#[derive(Default)]
struct SharedChains {
    known: FxHashSet<Arc<[u64]>>,
    frames: usize,
}

impl SharedChains {
    fn get(&mut self, addresses: &[u64]) -> Arc<[u64]> {
        if let Some(known) = self.known.get(addresses) {
            return known.clone();
        }
        if self.frames > MOST_SHARED_FRAMES {
            *self = Self::default();
        }
        let new: Arc<[u64]> = addresses.into();
        self.frames += addresses.len();
        self.known.insert(new.clone());
        new
    }
}

/// A copy that has been walked.
#[derive(Clone)]
struct Walked {
    time: u64,
    /// Its sample is later than this.
    before_sample: u64,
    addr: u64,
    sp: u64,
    chain: Chain,
    /// How many of the chain's frames are from the copy itself.
    own_frames: usize,
    end: End,
}

#[derive(Default)]
struct Thread {
    /// In time order.
    waiting: VecDeque<Walked>,
    previous: Vec<Frame>,
    previous_is_cut: bool,
    latest_time: u64,
}

impl Thread {
    /// Extends a cut stack with the previous one, and makes it the previous one.
    fn join(&mut self, frames: &mut Vec<Frame>, end: End) -> ChainGaps {
        let mut gaps = ChainGaps { is_cut: end != End::Root, is_borrowed: false };
        if gaps.is_cut
            && let Some(outermost) = frames.last()
            && let Some(shared) = self.previous.iter().position(|frame| frame == outermost)
            && shared + 1 < self.previous.len()
        {
            frames.extend(&self.previous[shared + 1..]);
            gaps = ChainGaps {
                is_cut: self.previous_is_cut || frames.len() > DEEPEST,
                is_borrowed: true,
            };
            frames.truncate(DEEPEST);
        }
        if frames.len() > 1 {
            self.previous.clone_from(frames);
            self.previous_is_cut = gaps.is_cut;
        }
        gaps
    }
}

/// All that a sample without a copy tells of its stack.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Site {
    tid: i32,
    ip: u64,
    sp: u64,
    /// A hash of the callers that the frame pointers gave.
    callers: u64,
}

/// The chains of a site's latest unbroken run of samples with copies.
#[derive(Default)]
struct Run {
    chains: VecDeque<Chain>,
    /// The one to lend next. `None` while the run lasts.
    next: Option<usize>,
}

impl Run {
    fn add(&mut self, chain: Chain) {
        if self.next.take().is_some() {
            self.chains.clear();
        } else if self.chains.len() == LONGEST_RUN {
            self.chains.pop_front();
        }
        self.chains.push_back(chain);
    }

    fn lend(&mut self) -> Option<&Chain> {
        let index = self.next.filter(|&next| next < self.chains.len()).unwrap_or(0);
        self.next = Some(index + 1);
        self.chains.get(index)
    }
}

pub struct Unwinder {
    pub code: CodeMap,
    threads: FxHashMap<i32, Thread>,
    runs: FxHashMap<Site, Run>,
    shared: SharedChains,
    /// These two hold the stack in hand, to save allocations.
    frames: Vec<Frame>,
    addresses: Vec<u64>,
}

/// Adds callers from the kernel's walk, for as long as each function has a frame pointer that leads to the
/// next. Returns whether that reached the root.
fn add_by_frame_pointers(
    code: &mut ProcessCode<'_>,
    callers: &[u64],
    addresses: &mut Vec<u64>,
) -> bool {
    for address in callers.iter().copied().map(without_signature) {
        let Some(rule) = code.rule_at(address.wrapping_sub(1)) else { break };
        addresses.push(address);
        if !rule.has_frame_pointer() {
            return matches!(rule, Rule::Root | Rule::Entry);
        }
    }
    false
}

impl Unwinder {
    pub fn new(files: Arc<HeldFiles>) -> Self {
        Self {
            code: CodeMap::new(files),
            threads: FxHashMap::default(),
            runs: FxHashMap::default(),
            shared: SharedChains::default(),
            frames: Vec::new(),
            addresses: Vec::new(),
        }
    }

    /// Forgets the half of the threads that have been quiet for longest.
    #[cold]
    fn forget_threads(&mut self) {
        let mut times: Vec<u64> = self.threads.values().map(|thread| thread.latest_time).collect();
        let middle = *times.select_nth_unstable(MOST_THREADS / 2).1;
        self.threads.retain(|_, thread| thread.latest_time > middle);
    }

    fn walk(&mut self, origin: Origin, copy: &SampleRecord<'_>) -> Walked {
        if self.threads.len() >= MOST_THREADS {
            self.forget_threads();
        }
        let end =
            walk::walk(&mut self.code.at(origin.pid, origin.time), &copy.user, &mut self.frames);
        let own_frames = self.frames.len();
        let thread = self.threads.entry(origin.tid).or_default();
        thread.latest_time = origin.time;
        let gaps = thread.join(&mut self.frames, end);
        self.addresses.clear();
        self.addresses.extend(self.frames.iter().map(|frame| frame.address));
        let chain = Chain { addresses: self.shared.get(&self.addresses), gaps };
        Walked {
            time: origin.time,
            before_sample: 0,
            addr: copy.addr,
            sp: copy.user.sp,
            chain,
            own_frames,
            end,
        }
    }

    /// Takes a record with a copy of the stack. Its sample is stamped after `before_sample`, and no later
    /// than the copy is.
    pub fn add_copy(&mut self, origin: Origin, copy: &SampleRecord<'_>, before_sample: u64) {
        let walked = Walked { before_sample, ..self.walk(origin, copy) };
        let waiting = &mut self.threads.entry(origin.tid).or_default().waiting;
        if waiting.len() >= MOST_WAITING {
            waiting.pop_front();
        }
        waiting.insert(waiting.partition_point(|other| other.time <= walked.time), walked);
    }

    /// The sample's own copy or, with `look_ahead`, a later one of the same site.
    fn find_copy(
        &mut self,
        origin: Origin,
        sample: &SampleRecord<'_>,
        look_ahead: bool,
    ) -> Option<Walked> {
        let waiting = &mut self.threads.get_mut(&origin.tid)?.waiting;
        let first = waiting.partition_point(|copy| copy.time < origin.time);
        let is_same_site =
            |copy: &&Walked| copy.sp == sample.user.sp && copy.chain.addresses[0] == sample.user.ip;
        if look_ahead {
            return waiting.range(first..).take(LOOK_AHEAD).find(is_same_site).cloned();
        }
        let is_own = |copy: &&Walked| copy.addr == sample.addr && copy.before_sample < origin.time;
        waiting.get(first).filter(is_same_site).filter(is_own)?;
        waiting.remove(first)
    }

    /// Goes on by the frame pointers where the copy ended.
    fn complete(&mut self, origin: Origin, walked: Walked, callers: &[u64]) -> Chain {
        let End::Cut { continues_after: Some(skipped) } = walked.end else { return walked.chain };
        self.addresses.clear();
        self.addresses.extend(&walked.chain.addresses[..walked.own_frames]);
        let code = &mut self.code.at(origin.pid, origin.time);
        let further = callers.get(skipped..).unwrap_or_default();
        let is_whole = add_by_frame_pointers(code, further, &mut self.addresses);
        if !is_whole && walked.chain.addresses.starts_with(&self.addresses) {
            return walked.chain;
        }
        let gaps = ChainGaps { is_cut: !is_whole, is_borrowed: false };
        Chain { addresses: self.shared.get(&self.addresses), gaps }
    }

    fn site_of(&mut self, origin: Origin, sample: &SampleRecord<'_>, callers: &[u64]) -> Site {
        let mut code = self.code.at(origin.pid, origin.time);
        let mut hasher = FxHasher::default();
        for &address in
            callers.iter().take_while(|&&address| code.is_code(without_signature(address)))
        {
            hasher.write_u64(address);
        }
        Site { tid: origin.tid, ip: sample.user.ip, sp: sample.user.sp, callers: hasher.finish() }
    }

    fn user_chain(&mut self, origin: Origin, sample: &SampleRecord<'_>, callers: &[u64]) -> Chain {
        let site = self.site_of(origin, sample, callers);
        if let Some(own) = self.find_copy(origin, sample, false) {
            let chain = self.complete(origin, own, callers);
            if self.runs.len() >= MOST_SITES {
                self.runs.clear();
            }
            self.runs.entry(site).or_default().add(chain.clone());
            return chain;
        }
        let lent = self.runs.get_mut(&site).and_then(Run::lend).cloned();
        let later = || self.find_copy(origin, sample, true).map(|copy| copy.chain);
        if let Some(Chain { addresses, gaps }) = lent.or_else(later) {
            // Where all code has frame pointers, the sample's own walk confirms every caller.
            let is_borrowed = gaps.is_cut || !callers.starts_with(&addresses[1..]);
            return Chain { addresses, gaps: ChainGaps { is_borrowed, ..gaps } };
        }
        let from_registers = self.walk(origin, sample);
        self.complete(origin, from_registers, callers)
    }

    /// The sample with its whole call chain in place of the kernel's.
    pub fn unwind<'a>(&'a mut self, origin: Origin, sample: SampleRecord<'a>) -> SampleRecord<'a> {
        // It has no user mode, or is exiting.
        if sample.user.ip == 0 {
            return sample;
        }
        let (kernel, user) = record::split_callchain(sample.callchain);
        let chain = if sample.user.is_32_bit {
            // Only the kernel's walk of the frame pointers knows such a stack, and it may have ended early.
            Chain {
                addresses: self.shared.get(user),
                gaps: ChainGaps { is_cut: true, is_borrowed: false },
            }
        } else {
            self.user_chain(origin, &sample, user.get(1..).unwrap_or_default())
        };
        self.addresses.clear();
        self.addresses.extend_from_slice(kernel);
        self.addresses.extend_from_slice(&chain.addresses);
        SampleRecord { callchain: &self.addresses, gaps: chain.gaps, ..sample }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::sys::perf::record::UserState;
    use crate::unwind::SampleOrder;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn of_samples_that_look_alike_just_those_without_a_copy_borrow(kept in vec(any::<bool>(), 1..80)) {
            let user = UserState { ip: 0x1000, sp: 0x8000, ..UserState::default() };
            let sample = SampleRecord { addr: 0x5000, user, ..SampleRecord::default() };
            let origin = |time| Origin { id: 1, pid: 1, tid: 1, time };
            let samples = || (10..).step_by(10).zip([true].into_iter().chain(kept.clone()));
            let mut order = SampleOrder::default();
            samples().for_each(|(time, _)| order.push(origin(time)));
            let mut unwinder = Unwinder::new(Arc::default());
            for (time, _) in samples().filter(|&(_, has_copy)| has_copy) {
                unwinder.add_copy(origin(time + 1), &sample, order.before_sample_of(time + 1));
            }
            for (time, has_copy) in samples() {
                prop_assert_eq!(unwinder.unwind(origin(time), sample).gaps.is_borrowed, !has_copy);
            }
        }
    }
}
