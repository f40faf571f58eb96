//! Did this block fault, and where? This file opens a guard's two sides.

mod blocks;
mod channel;
mod events;
mod fills;
mod interrupting;
mod log;
mod record;
mod remaps;
mod total;

use std::sync::Arc;

pub use self::blocks::{BlockId, Blocks, Unknown};
use self::channel::Channel;
use self::events::Events;
pub use self::log::{Log, Total};
pub use self::record::RecordBody;
use crate::error::{Context, Result};
use crate::sys::os::{process, thread};
use crate::sys::perf::record::Layout;
use crate::sys::proc::procfs::PROC;
use crate::{attach, diagnose};

pub const DEEPEST_CHAIN: usize = 32;

#[derive(Clone, Copy)]
pub struct Options {
    pub tid: i32,
    pub callchains: bool,
    pub capacity: usize,
}

#[derive(Clone, Copy)]
pub struct Capabilities {
    /// It then also makes no system call.
    pub has_ring: bool,
    pub sees_kernel: bool,
}

pub fn open(options: Options) -> Result<(Blocks, Log)> {
    if options.tid != thread::id() && PROC.process_of(options.tid) != Some(process::id()) {
        return Err(attach::no_such_thread(process::id(), options.tid));
    }
    let layout = if options.callchains { Layout::BASIC.with_callchain() } else { Layout::BASIC }
        .with_user_frame();
    let sampling = match Events::open(options.tid, layout, options.capacity) {
        Err(error) if diagnose::may_fall_back(error.errno) => None,
        opened => opened?.map(|(events, readers)| (Arc::new(events), readers)),
    };
    let events = sampling.as_ref().map(|(events, _)| events.clone());
    let capacity = if events.is_some() { options.capacity } else { 1 };
    let depth = if options.callchains { DEEPEST_CHAIN } else { 0 };
    let channel = Arc::new(Channel::new(capacity, depth).context("map memory")?);
    let log = Log::new(events, channel.clone(), options).context("map memory")?;
    Ok((Blocks::new(sampling, channel).context("map memory")?, log))
}
