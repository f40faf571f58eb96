//! Which software event each of this process's samplers counts, by id. `foreign` says why.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use perf_event_open_sys::bindings::PERF_TYPE_SOFTWARE;

use crate::event;
use crate::sys::os::mailbox::Words;
use crate::sys::os::process_local::ProcessLocal;
use crate::sys::perf::event::Attr;

/// This process's latest samplers, each as its id shifted left by `CONFIG_BITS`, plus its config.
/// A new one may displace an old one. That matters little: it is the newest sampler's id that the kernel
/// gives to the others' samples.
static SAMPLERS: Words = [const { AtomicU64::new(0) }; 1 << 14];
static SHARED_SAMPLERS: ProcessLocal<&Words> = ProcessLocal::new();
const CONFIG_BITS: u32 = 8;

fn place_of(id: u64) -> &'static AtomicU64 {
    &SHARED_SAMPLERS.get().map_or(&SAMPLERS, |shared| shared)[id as usize % SAMPLERS.len()]
}

/// A program and the process that profiles it each get the ids of the other's samplers.
pub fn share_samplers(table: &'static Words) {
    let _ = SHARED_SAMPLERS.get_or_init(|| table);
}

/// Whether its samples may carry another id, and other samples its id.
pub fn can_share(attr: &Attr) -> bool {
    attr.type_ == PERF_TYPE_SOFTWARE && attr.sample_period != 0 && !event::is_clock(attr)
}

pub fn remember(id: u64, attr: &Attr) {
    if can_share(attr) {
        place_of(id).store(id << CONFIG_BITS | attr.config, Relaxed);
    }
}

/// Which software event a sampler of this process has.
pub fn config_of(id: u64) -> Option<u64> {
    place_of(id)
        .load(Relaxed)
        .checked_sub(id << CONFIG_BITS)
        .filter(|config| config >> CONFIG_BITS == 0)
}
