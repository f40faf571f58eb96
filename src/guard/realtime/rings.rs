//! The events that show a thread's context switches and system calls. Each ring keeps its event alive.

use std::ops::Range;

use perf_event_open_sys::bindings as abi;

use super::journal::{COPY_BYTES, Journal, OffCpu};
use crate::analysis::realtime::{Call, UNKNOWN};
use crate::faultless::wiped::Wiped;
use crate::sys::perf::event::{self as sys_event, Attr, Link, Target};
use crate::sys::perf::record::{Body, Layout, Raw, SampleRecord};
use crate::sys::perf::ring::Ring;
use crate::sys::perf::stack_copy;
use crate::sys::perf::tagged_fd::OwnedEvent;
use crate::{attach, event, session};

/// Some 1,500 switches in one block, or some 45 copies of the stack.
const SWITCH_RING_BYTES: usize = 128 << 10;
const COPY_RING_BYTES: usize = 256 << 10;
/// A smaller one is always crowded.
const LEAST_RING_BYTES: usize = 32 << 10;
/// A system call's number lies before its six arguments, whatever fields a kernel puts first.
const WORDS_AFTER_NUMBER: usize = 7;

#[derive(Clone, Copy)]
pub enum Happened {
    Blocked { nanoseconds: u64 },
    Preempted { nanoseconds: u64 },
    SystemCalls { count: u64 },
    TooManySwitches,
}

struct SystemCalls {
    event: OwnedEvent,
    ring: Ring,
    /// What the event has counted up to the ring's tail, as far as its records tell.
    counted: Wiped<u64>,
}

struct SwitchOut {
    time_ns: u64,
    is_preemption: bool,
}

pub struct Rings {
    switches: Ring,
    /// A copy of the stack at each switch. It needs kernel mode.
    switch_stacks: Option<Ring>,
    syscalls: Option<SystemCalls>,
}

fn syscall_layout() -> Layout {
    stack_copy::layout().with_raw()
}

fn syscall_number(sample: &SampleRecord<'_>) -> Option<u32> {
    // The fields start in the middle of a word.
    Some((sample.raw.iter().nth_back(WORDS_AFTER_NUMBER)? >> 32) as u32)
}

fn open_ring(mut attr: Attr, tid: i32, bytes: usize) -> Option<(OwnedEvent, Ring)> {
    sys_event::set_clock(&mut attr, Some(libc::CLOCK_MONOTONIC));
    let event = attach::open("", &attr, Target { tid, cpu: -1 }, Link::Alone, None).ok()?;
    session::remember(event.id, &attr);
    let mut ring = Ring::map_at_most(event.perf_fd(), bytes)
        .ok()
        .filter(|ring| ring.bytes() >= LEAST_RING_BYTES)?;
    ring.reserve_for_any_record().ok()?;
    event.perf_fd().enable().ok()?;
    Some((event, ring))
}

fn copying(mut attr: Attr, layout: Layout) -> Attr {
    stack_copy::make_companion(&mut attr);
    layout.apply(&mut attr);
    attr.sample_period = 1;
    attr.sample_stack_user = COPY_BYTES as u32;
    attr
}

impl SystemCalls {
    fn open(tid: i32) -> Option<Self> {
        let attr = event::parse("raw_syscalls:sys_enter").ok()?.first()?.parts.first()?.attr;
        let attr = copying(sys_event::new_attr(attr.type_, attr.config), syscall_layout());
        let (event, ring) = open_ring(attr, tid, COPY_RING_BYTES)?;
        Some(Self { event, ring, counted: Wiped::new(1).ok()? })
    }

    /// Returns how many samples there were.
    fn drain(&mut self, mut visit: impl FnMut(Raw<'_>)) -> u64 {
        let mut samples = 0;
        let mut lost = 0;
        self.ring.drain(|raw| {
            if raw.is_sample() {
                samples += 1;
                visit(raw);
            } else if let Some((_, Body::Lost(records))) = Layout::BASIC.parse(raw) {
                lost += records;
            }
        });
        *self.counted.only_mut() += samples + lost;
        samples
    }

    /// How many did not fit in the ring that has just been drained.
    #[cold]
    fn count_lost(&mut self) -> u64 {
        let before = *self.counted.only();
        let mut total = [0];
        let outcome = self.event.tagged().read(&mut total);
        let own_calls = self.drain(|_| ());
        outcome.map_or(UNKNOWN, |()| total[0].saturating_sub(before + own_calls))
    }
}

impl Rings {
    /// `None` where perf events are denied, or locked memory has run out.
    pub fn open(tid: i32) -> Option<Self> {
        let mut attr = sys_event::dummy_attr();
        attr.set_context_switch(1);
        Layout::BASIC.apply(&mut attr);
        let (_, switches) = open_ring(attr, tid, SWITCH_RING_BYTES)?;
        let attr = sys_event::new_attr(
            abi::PERF_TYPE_SOFTWARE,
            abi::PERF_COUNT_SW_CONTEXT_SWITCHES.into(),
        );
        let switch_stacks = open_ring(copying(attr, stack_copy::layout()), tid, COPY_RING_BYTES)
            .map(|(_, ring)| ring);
        Some(Self { switches, switch_stacks, syscalls: SystemCalls::open(tid) })
    }

    pub fn has_blocking_stacks(&self) -> bool {
        self.switch_stacks.is_some()
    }

    pub fn sees_syscalls(&self) -> bool {
        self.syscalls.is_some()
    }

    #[inline(always)]
    pub fn are_empty(&self) -> bool {
        self.switches.is_empty()
            && self.syscalls.as_ref().is_none_or(|syscalls| syscalls.ring.is_empty())
    }

    #[inline(never)]
    pub fn discard(&mut self) {
        self.switch_stacks.iter_mut().for_each(Ring::skip);
        self.switches.skip();
        self.switches.take_crowded();
        if let Some(syscalls) = &mut self.syscalls {
            syscalls.drain(|_| ());
            syscalls.ring.take_crowded();
        }
    }

    /// Shows what happened, with its time if that is known. What did so during `span` also goes to the journal.
    #[inline(never)]
    pub fn drain(
        &mut self,
        journal: &Journal,
        block: u64,
        span: Range<u64>,
        mut visit: impl FnMut(Option<u64>, Happened),
    ) {
        let push_call = |layout: Layout,
                         raw: Raw<'_>,
                         call: fn(&SampleRecord<'_>) -> Option<Call>| {
            let (origin, sample) = layout.parse_sample(Some(raw).filter(|raw| raw.is_sample())?)?;
            if span.contains(&origin.time) {
                journal.push_call(block, origin.time, call(&sample)?, sample.user);
            }
            Some(origin.time)
        };
        if let Some(ring) = &mut self.switch_stacks {
            ring.drain(|raw| _ = push_call(stack_copy::layout(), raw, |_| Some(Call::Blocked)));
        }
        // The thread is running, so each switch out has its switch in.
        let mut out = None;
        self.switches.drain(|raw| match Layout::BASIC.parse(raw) {
            Some((origin, Body::SwitchOut)) => {
                out = Some(SwitchOut { time_ns: origin.time, is_preemption: raw.is_preemption() })
            }
            Some((origin, Body::Other)) => {
                let Some(SwitchOut { time_ns, is_preemption }) = out.take() else { return };
                let nanoseconds = origin.time.saturating_sub(time_ns);
                if span.contains(&time_ns) {
                    journal.push_off_cpu(OffCpu {
                        block,
                        time_ns,
                        nanoseconds,
                        is_preemption: is_preemption.into(),
                    });
                }
                let happened = if is_preemption {
                    Happened::Preempted { nanoseconds }
                } else {
                    Happened::Blocked { nanoseconds }
                };
                visit(Some(time_ns), happened);
            }
            _ => {}
        });
        if self.switches.take_crowded() {
            visit(None, Happened::TooManySwitches);
        }
        let Some(syscalls) = &mut self.syscalls else { return };
        syscalls.drain(|raw| {
            let time_ns =
                push_call(syscall_layout(), raw, |sample| syscall_number(sample).map(Call::System));
            visit(time_ns, Happened::SystemCalls { count: 1 });
        });
        if syscalls.ring.take_crowded() {
            visit(None, Happened::SystemCalls { count: syscalls.count_lost() });
        }
    }
}
