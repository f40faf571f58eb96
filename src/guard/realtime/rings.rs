//! The events that show a thread's context switches and system calls. Each ring keeps its event alive.

use std::ops::Range;

use bytemuck::Zeroable;
use perf_event_open_sys::bindings as abi;

use super::journal::{COPY_BYTES, Journal, OffCpu};
use crate::analysis::realtime::{Call, UNKNOWN};
use crate::faultless::wiped::Wiped;
use crate::sys::perf::event::{self as sys_event, Attr, Link, Target};
use crate::sys::perf::record::{Body, Layout, Origin, Raw, SampleRecord};
use crate::sys::perf::ring::Ring;
use crate::sys::perf::stack_copy;
use crate::sys::perf::tagged_fd::OwnedEvent;
use crate::sys::proc::sysfs::SYS;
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
    /// The guard's own, where reading the clock takes one.
    ignored: Option<u32>,
}

#[derive(Clone, Copy)]
struct SwitchOut {
    time_ns: u64,
    is_preemption: bool,
}

/// A time that the thread blocked. Its copy of the stack is from between the switch before and its own.
#[derive(Clone, Copy, Default, Zeroable)]
struct Wait {
    previous_switch_ns: u64,
    time_ns: u64,
    nanoseconds: u64,
}

pub struct Rings {
    switches: Ring,
    /// A copy of the stack at each switch. It needs kernel mode.
    switch_stacks: Option<Ring>,
    syscalls: Option<SystemCalls>,
    /// Room for those of one drain.
    waits: Wiped<Wait>,
}

/// User space cannot read these sources.
pub fn clock_needs_syscall() -> bool {
    let source =
        SYS.read("devices/system/clocksource/clocksource0/current_clocksource").unwrap_or_default();
    ["hpet", "acpi_pm", "pit", "jiffies", "refined-jiffies"].contains(&source.trim())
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
        Some(Self {
            event,
            ring,
            counted: Wiped::new(1).ok()?,
            ignored: clock_needs_syscall().then_some(libc::SYS_clock_gettime as u32),
        })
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
        Some(Self {
            switches,
            switch_stacks,
            syscalls: SystemCalls::open(tid),
            waits: Wiped::new(COPY_RING_BYTES / COPY_BYTES).ok()?,
        })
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

    fn drain_switches(
        &mut self,
        journal: &Journal,
        block: u64,
        span: &Range<u64>,
        visit: &mut impl FnMut(Option<u64>, Happened),
    ) {
        let mut out = None;
        let mut previous_switch_ns = 0;
        let mut waits = 0;
        // The thread is running, so each switch out has its switch in.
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
                    if let Some(wait) = self.waits.get_mut(waits).filter(|_| !is_preemption) {
                        *wait = Wait { previous_switch_ns, time_ns, nanoseconds };
                        waits += 1;
                    }
                }
                previous_switch_ns = time_ns;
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
        let Some(ring) = &mut self.switch_stacks else { return };
        ring.drain(|raw| {
            let Some((origin, copy)) = parse_sample(stack_copy::layout(), raw) else { return };
            let is_its =
                |wait: &&Wait| (wait.previous_switch_ns + 1..=wait.time_ns).contains(&origin.time);
            if let Some(wait) = self.waits[..waits].iter().find(is_its) {
                journal.push_call(block, origin.time, Call::Blocked, wait.nanoseconds, copy.user);
            }
        });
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
        self.drain_switches(journal, block, &span, &mut visit);
        let Some(syscalls) = &mut self.syscalls else { return };
        let ignored = syscalls.ignored;
        syscalls.drain(|raw| {
            let Some((origin, sample)) = parse_sample(syscall_layout(), raw) else { return };
            let Some(number) = syscall_number(&sample).filter(|&number| Some(number) != ignored)
            else {
                return;
            };
            if span.contains(&origin.time) {
                journal.push_call(block, origin.time, Call::System(number), 0, sample.user);
            }
            visit(Some(origin.time), Happened::SystemCalls { count: 1 });
        });
        if syscalls.ring.take_crowded() {
            visit(None, Happened::SystemCalls { count: syscalls.count_lost() });
        }
    }
}

fn parse_sample(layout: Layout, raw: Raw<'_>) -> Option<(Origin, SampleRecord<'_>)> {
    layout.parse_sample(Some(raw).filter(|raw| raw.is_sample())?)
}
