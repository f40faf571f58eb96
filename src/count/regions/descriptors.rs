//! Opens a thread's events so that, however many threads there are, the host keeps its descriptors.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::attach::Budget;
use crate::count::counters::plan::Subject;
use crate::count::counters::sources::{Descriptors, Sources};
use crate::error::{Context, Error, Result};
use crate::event::{self, Event};
use crate::sys::os::{process, thread};

/// All regions together take one part in this many of the soft limit.
const SHARE_OF_LIMIT: u64 = 4;

static TAKEN: AtomicU64 = AtomicU64::new(0);

/// Some of that share, until it is dropped.
#[derive(Default)]
pub struct Allowance(u64);

impl Allowance {
    fn take(count: u64, soft_limit: u64) -> Option<Self> {
        let taken = TAKEN.fetch_add(count, Relaxed);
        // One thread may always have its events.
        let fits = taken == 0 || taken + count <= soft_limit / SHARE_OF_LIMIT;
        // Dropping it gives the count back.
        let allowance = Self(count);
        fits.then_some(allowance)
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        TAKEN.fetch_sub(self.0, Relaxed);
    }
}

pub struct Opened {
    pub sources: Sources,
    pub allowance: Allowance,
}

fn is_short_of_descriptors<T>(outcome: &Result<T>) -> bool {
    outcome.as_ref().is_err_and(|error| error.errno.0 == libc::EMFILE)
}

/// Within the share if it can, else above the soft limit, else from rusage.
pub fn open_for_caller(events: &[Event]) -> Result<Opened> {
    let subject = Subject::Thread(thread::id());
    let parts =
        || events.iter().filter(|event| event.time.is_none()).flat_map(|event| &event.parts);
    let samplers = parts().filter(|part| event::is_fault(&part.attr)).count();
    let soft_limit = process::descriptor_limit().context("read RLIMIT_NOFILE")?.soft;
    if let Some(allowance) = Allowance::take((parts().count() + samplers) as u64, soft_limit) {
        let opened = Sources::open(events, &subject, Descriptors::Anywhere);
        if !is_short_of_descriptors(&opened) {
            return Ok(Opened { sources: opened?, allowance });
        }
    }
    let mut opened = Budget::above_soft_limit().and_then(|mut budget| {
        budget.reserve(parts().count())?;
        Sources::open(events, &subject, Descriptors::Within(&mut budget))
    });
    if is_short_of_descriptors(&opened) {
        opened = Sources::open(events, &subject, Descriptors::None).map_err(|_| {
            let message = format!(
                "this thread's regions need descriptors, and would leave the program too few: \
                 RLIMIT_NOFILE is {soft_limit}, with no room above. Raise the hard limit \
                 (`ulimit -Hn`), or count fewer events"
            );
            Error::new(libc::EMFILE, message)
        });
    }
    Ok(Opened { sources: opened?, allowance: Allowance::default() })
}
