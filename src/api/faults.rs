//! The page-fault counter.

use std::hint::black_box;

use super::Rehearsal;
pub(crate) use crate::count::fault_counts::AtomicFaults;
use crate::count::fault_counts::Faults;
use crate::count::faults::FaultSource;
pub(crate) use crate::count::faults::{
    Call, Kind, KindSet, Measurement, Outcome, Started, start as start_unrehearsed,
};
use crate::error::{Error, Result};
use crate::sys::os::mapping::ScratchPage;

/// Which page faults a [`FaultCounter`] counts. The other kind reads 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FaultKinds {
    /// Soft and hard.
    #[default]
    Both,
    /// Those that are served from memory.
    Soft,
    /// Those that have to wait, usually for a disk.
    Hard,
}

/// Counts the page faults that one thread takes in user mode, exactly and without causing any.
///
/// ```
/// let counter = perfcore::FaultCounter::start()?;
/// std::hint::black_box(vec![1u8; 1 << 20]);
/// let faults = counter.read()?;
/// println!("{} soft, {} hard", faults.soft, faults.hard);
/// # Ok::<(), perfcore::Error>(())
/// ```
///
/// Counters nest, and any thread may read or end one. Dropping it ends it.
pub struct FaultCounter(Started);

/// One front end's calls on its kind of counter, for the rehearsal.
pub(crate) struct FaultCalls<Counter> {
    pub rehearsal: Rehearsal,
    pub start: fn(KindSet) -> Counter,
    pub read: fn(&mut Counter),
    /// Ends it without asking for the counts.
    pub discard: fn(Counter),
    /// Returns whether it had counted.
    pub end: fn(Counter) -> bool,
}

impl<Counter> FaultCalls<Counter> {
    /// Must come before each start.
    #[inline(always)]
    pub fn prepare(&self, kinds: KindSet) {
        if !self.rehearsal.is_done(0) {
            self.rehearse(kinds);
        }
    }

    #[cold]
    #[inline(never)]
    fn rehearse(&self, kinds: KindSet) {
        // Only soft faults can be caused at will.
        let kinds = KindSet::new(true, kinds.contains(Kind::Hard));
        self.rehearsal.run(Some(0), || {
            let Ok(page) = ScratchPage::new() else { return false };
            let outer = (self.start)(kinds);
            // New counters, then kept ones, then kept ones with nothing left to set up.
            for _ in 0..3 {
                let mut inner = (self.start)(kinds);
                page.fault();
                (self.read)(&mut inner);
                (self.read)(&mut inner);
                page.fault();
                (self.discard)(inner);
            }
            (self.end)(outer)
        });
    }
}

static CALLS: FaultCalls<Result<FaultCounter>> = FaultCalls {
    rehearsal: Rehearsal::new(),
    start: FaultCounter::start_rehearsed,
    read: |counter| {
        drop(black_box(counter.as_ref().map(|counter| (counter.read(), counter.source()))))
    },
    discard: drop,
    end: |counter| black_box(counter.and_then(FaultCounter::end)).is_ok(),
};

impl FaultCounter {
    /// Starts counting both kinds of fault on the calling thread.
    ///
    /// Where perf events are denied, it counts from rusage, as [`source`](Self::source) then says.
    #[inline(always)]
    pub fn start() -> Result<Self> {
        Self::start_with(FaultKinds::Both)
    }

    /// The same for one kind, or for both.
    #[inline(never)]
    pub fn start_with(kinds: FaultKinds) -> Result<Self> {
        let kinds = KindSet::new(kinds != FaultKinds::Hard, kinds != FaultKinds::Soft);
        CALLS.prepare(kinds);
        Self::start_rehearsed(kinds)
    }

    #[inline(never)]
    fn start_rehearsed(kinds: KindSet) -> Result<Self> {
        start_unrehearsed(kinds).map(Self)
    }

    /// The faults since the start. It allocates nothing, takes no lock, and is safe in a signal handler.
    /// On the counted thread it makes no system call unless there was a fault.
    ///
    /// A failure ends the counting, as in a forked child or when the program has closed its descriptors.
    #[inline(never)]
    pub fn read(&self) -> Result<Faults> {
        match self.0.measurement.quiet_counts() {
            Some(faults) => Ok(faults),
            None => self.ask(Call::Get),
        }
    }

    /// Stops counting, and returns the final counts.
    #[inline(never)]
    pub fn end(self) -> Result<Faults> {
        std::mem::ManuallyDrop::new(self).ask(Call::End)
    }

    /// Where the counts come from.
    #[inline(never)]
    pub fn source(&self) -> FaultSource {
        self.0.source
    }

    #[inline(never)]
    fn ask(&self, call: Call) -> Result<Faults> {
        match self.0.measurement.read(call) {
            Ok(Outcome::Running(faults) | Outcome::Ended(faults)) => Ok(faults),
            Err(error) => Err(self.after_failure(error)),
        }
    }

    #[cold]
    fn after_failure(&self, error: Error) -> Error {
        if self.0.measurement.is_inherited() {
            // Nothing else in a forked child knows of its copies.
            self.0.descriptors.into_iter().flatten().for_each(|descriptor| descriptor.close());
        } else if error.errno() == libc::ESTALE {
            return Error::new(
                libc::ESTALE,
                "this page-fault counter has failed before. Start a new one",
            );
        }
        error
    }
}

impl Drop for FaultCounter {
    #[inline(never)]
    fn drop(&mut self) {
        let _ = self.ask(Call::End);
    }
}
