//! Did this block fault, and where? A guard has two sides, which this file opens.
//!
//! `Blocks` is for the guarded thread, and takes no lock. It moves the records of its faults from its own
//! ring into a `Channel`. A `Collector` takes them from there, on any thread.

mod blocks;
mod channel;
mod collector;
mod entries;
mod events;
mod fills;
mod interrupting;
mod realtime;
mod record;
mod remaps;
mod stack_copies;
mod total;

use std::sync::Arc;

pub use self::blocks::{BlockId, Blocks, LeftBlock, Unknown};
use self::channel::Channel;
pub use self::collector::Collector;
pub use self::entries::Entry;
use self::events::Events;
pub use self::realtime::OffCpu;
use self::realtime::Timing;
pub use self::record::{Record, RecordBody};
use crate::error::{Context, Result};
use crate::sys::os::{process, thread};
use crate::sys::perf::record::Layout;
use crate::sys::proc::procfs::PROC;
use crate::{attach, diagnose};

pub const DEEPEST_CHAIN: usize = 32;
/// How deep blocks nest.
const DEEPEST: usize = 32;

#[derive(Clone, Copy)]
pub struct Settings {
    pub tid: i32,
    pub callchains: bool,
    pub capacity: usize,
    pub realtime: bool,
    pub deadline_ns: Option<u64>,
}

/// What a guard can tell on this machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// It records where each fault happened.
    pub has_locations: bool,
    /// Entering and leaving make no system call, unless a ring has filled up or its thread has itself mapped memory.
    pub makes_no_syscalls: bool,
    /// It is a real-time guard that knows for how long a block was off the CPU, and not only how often.
    pub times_switches: bool,
    /// It also knows where a block waited.
    pub has_blocking_stacks: bool,
    /// It counts and names a block's system calls.
    pub sees_syscalls: bool,
    /// It includes the faults that the kernel takes for the thread, as in a `read` into fresh memory.
    pub sees_kernel: bool,
}

pub fn open(options: Settings) -> Result<(Blocks, Collector)> {
    if options.tid != thread::id() && PROC.process_of(options.tid) != Some(process::id()) {
        return Err(attach::no_such_thread(process::id(), options.tid));
    }
    let layout = if options.callchains { Layout::BASIC.with_callchain() } else { Layout::BASIC }
        .with_registers()
        .with_page_size();
    let sampling = match Events::open(options, layout) {
        Err(error) if diagnose::may_fall_back(error.errno) => None,
        opened => opened?,
    };
    let events = sampling.as_ref().map(|sampling| sampling.events.clone());
    let capacity = if events.is_some() { options.capacity } else { 1 };
    let depth = if options.callchains { DEEPEST_CHAIN } else { 0 };
    let channel = Arc::new(Channel::new(capacity, depth).context("map memory")?);
    let (timing, journal) =
        options.realtime.then(|| Timing::open(options)).transpose().context("map memory")?.unzip();
    let collector = Collector::new(events, channel.clone(), journal, options);
    Ok((Blocks::new(sampling, timing, channel).context("map memory")?, collector))
}
