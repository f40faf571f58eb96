//! What `/proc` says about whole processes: their arguments, accounts and descendants.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::procfs::{ModeTimes, NANOSECONDS_PER_TICK, ProcFs, TaskFaults, task_of};
use crate::sys::cancellation::Uncancellable;

/// Of a longer command line, only the start is kept.
pub const MOST_ARGUMENT_BYTES: usize = 4096;

impl ProcFs<'_> {
    /// Each ends in a NUL. There are none in the middle of an `exec`, or after the exit.
    pub fn arguments(self, pid: i32) -> Option<Vec<u8>> {
        let _held_off = Uncancellable::begin();
        let file = File::open(Path::new(self.0).join(task_of(pid)).join("cmdline")).ok()?;
        let mut bytes = Vec::with_capacity(MOST_ARGUMENT_BYTES);
        file.take(MOST_ARGUMENT_BYTES as u64).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    /// Its own, plus those of the children that it has waited for.
    pub fn accounts_with_children(self, pid: i32) -> Option<(TaskFaults, ModeTimes)> {
        let stat = self.read(format!("{pid}/stat")).ok()?;
        // They are fields 10 to 17 of proc(5), and the first after the name is field 3.
        let fields = stat.rsplit_once(") ")?.1.split(' ').skip(7).take(8);
        let numbers: Vec<u64> = fields.map(|field| field.parse().ok()).collect::<Option<_>>()?;
        let &[minor, their_minor, major, their_major, user, system, their_user, their_system] =
            &numbers[..]
        else {
            return None;
        };
        let faults = TaskFaults { minor: minor + their_minor, major: major + their_major };
        let modes = ModeTimes {
            user_ns: (user + their_user) * NANOSECONDS_PER_TICK,
            system_ns: (system + their_system) * NANOSECONDS_PER_TICK,
        };
        Some((faults, modes))
    }

    /// The kernel asks the same of whoever opens an event on it.
    pub fn may_inspect(self, pid: i32) -> bool {
        Path::new(self.0).join(format!("{pid}/ns/pid")).read_link().is_ok()
    }

    /// Parents come before their children. If the caller is among them, it is left out with its own.
    pub fn descendants(self, pid: i32) -> Vec<i32> {
        let mut children = HashMap::<i32, Vec<i32>>::new();
        // Not every kernel has the `children` files, and those may miss a child.
        let _ = self.numbered_entries("", |batch, _| {
            for &other in batch.iter().filter(|&&other| other != std::process::id() as i32) {
                let parent = self.stat_field(&other.to_string(), 4);
                if let Some(parent) = parent.and_then(|parent| parent.parse().ok()) {
                    children.entry(parent).or_default().push(other);
                }
            }
        });
        let mut found = children.remove(&pid).unwrap_or_default();
        let mut searched = 0;
        while let Some(parent) = found.get(searched) {
            found.extend(children.remove(parent).unwrap_or_default());
            searched += 1;
        }
        found
    }
}
