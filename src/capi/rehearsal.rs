//! Calls are run once before they measure, so that none faults on its own code inside a measurement.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::error::keeping_last_error;
use crate::sys::os::process_local::ProcessLocal;
use crate::sys::os::thread;

/// A forked child has to map the code again.
static REHEARSED: ProcessLocal<AtomicU32> = ProcessLocal::new();

/// Handles whose calls run the same code.
#[derive(Clone, Copy)]
pub enum Piece {
    /// Of one shape, or of none.
    Counters(Option<u32>),
    Regions,
}

/// Runs `rehearse`, unless it has succeeded in this process for the same piece.
pub fn once(piece: Piece, rehearse: impl FnOnce() -> bool) {
    thread::touch_stack::<1024>();
    let bit = match piece {
        Piece::Regions => 1,
        Piece::Counters(shape) => shape.map_or(0, |shape| 2 << shape),
    };
    let rehearsed = REHEARSED.get_or_init(AtomicU32::default).ok();
    if rehearsed.is_none_or(|rehearsed| rehearsed.load(Relaxed) & bit == 0) {
        keeping_last_error(|| {
            let done = if rehearse() { bit } else { 0 };
            rehearsed.map(|rehearsed| rehearsed.fetch_or(done, Relaxed));
        });
    }
}
