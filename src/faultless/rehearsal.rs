//! Runs the calls that measure once in advance, so that none faults on its own code inside a measurement.
//!
//! That brings into memory exactly the code and data that they use, wherever the linker put it. Prefaulting
//! a whole segment would, in a static link, hide the host's own faults. Each front end has entry points of
//! its own, so a handle's script makes its calls through a table that the front end supplies.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::sys::os::process_local::ProcessLocal;
use crate::sys::os::thread;

/// Lets a front end do something around a script. C keeps the script's failures out of its last error.
pub type Runner = fn(script: &mut dyn FnMut());

/// What one front end has rehearsed of one kind of handle. A forked child has to map the code again, and
/// starts afresh.
pub struct Rehearsal {
    /// A bit for each variant.
    done: ProcessLocal<AtomicU32>,
    runner: Runner,
}

/// Handles of the same variant run the same code. It is below 32.
pub type Variant = u32;

impl Rehearsal {
    pub const fn new() -> Self {
        Self::run_by(|script| script())
    }

    pub const fn run_by(runner: Runner) -> Self {
        Self { done: ProcessLocal::new(), runner }
    }

    #[inline(always)]
    pub fn is_done(&self, variant: Variant) -> bool {
        self.done.get().is_some_and(|done| done.load(Acquire) & 1 << variant != 0)
    }

    /// Runs `script`, unless it has returned true for this variant before. With `None` it always runs.
    pub fn run(&self, variant: Option<Variant>, mut script: impl FnMut() -> bool) {
        // The calls go a little deeper than this one, on a stack that may be new.
        thread::touch_stack::<1024>();
        if variant.is_some_and(|variant| self.is_done(variant)) {
            return;
        }
        // Made first, so that nothing is left to set up once the script has run.
        let done = variant.and_then(|_| self.done.get_or_init(AtomicU32::default).ok());
        let mut has_worked = false;
        (self.runner)(&mut || has_worked = script());
        if has_worked && let Some((done, variant)) = done.zip(variant) {
            done.fetch_or(1 << variant, Release);
        }
    }
}
