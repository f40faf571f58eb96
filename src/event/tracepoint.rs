//! Tracepoints, from tracefs.

use crate::sys::proc::sysfs::SysFs;
use crate::sys::text::matches_glob;

const MOUNTS: [&str; 2] = ["kernel/tracing/events", "kernel/debug/tracing/events"];

pub const UNAVAILABLE: &str =
    "tracefs cannot be read. Run as root after `mount -t tracefs none /sys/kernel/tracing`";

pub struct Tracepoint {
    pub name: String,
    pub id: u64,
}

/// Those that match. `None` if tracefs is not there to be read.
#[inline(never)]
pub fn find(sysfs: SysFs<'_>, system: &str, name: &str) -> Option<Vec<Tracepoint>> {
    let (mount, systems) = MOUNTS
        .into_iter()
        .map(|mount| (mount, sysfs.list(mount)))
        .find(|(_, systems)| !systems.is_empty())?;
    let mut found = Vec::new();
    for system in systems.iter().filter(|candidate| matches_glob(system, candidate)) {
        for name in sysfs
            .list(&format!("{mount}/{system}"))
            .iter()
            .filter(|candidate| matches_glob(name, candidate))
        {
            let id = sysfs
                .read(&format!("{mount}/{system}/{name}/id"))
                .ok()
                .and_then(|id| id.parse().ok());
            found.extend(id.map(|id| Tracepoint { name: format!("{system}:{name}"), id }));
        }
    }
    Some(found)
}
