//! The text of the diagnosis: what was tried, and then the limits that this process is under.

use std::fmt::Write;

use super::refusal::open_failed;
use super::ring_allowance::RingAllowance;
use crate::error::{Result, Wording};
use crate::sys::Errno;
use crate::sys::os::process;
use crate::sys::proc::procfs::PROC;

/// One line of the report.
pub struct Trial {
    pub subject: &'static str,
    pub outcome: Result<String>,
}

fn descriptors() -> Result<String> {
    let full = |errno: Errno| open_failed("a descriptor", errno, 0);
    let limit = process::descriptor_limit().map_err(full)?;
    let open = PROC.descriptors().map_err(full)?.len() - 1;
    Ok(format!(
        "{open} open. RLIMIT_NOFILE is {} (hard limit {}); a session takes threads x CPUs x events",
        limit.soft, limit.hard
    ))
}

fn locked_memory() -> String {
    match RingAllowance::find().map(RingAllowance::total_bytes) {
        Some(bytes) => format!(
            "{} KiB for all rings, from kernel.perf_event_mlock_kb and RLIMIT_MEMLOCK. CAP_IPC_LOCK lifts the limit",
            bytes / 1024
        ),
        None => "no limit on rings".into(),
    }
}

pub fn text(mut trials: Vec<Trial>, wording: Wording) -> String {
    trials.push(Trial { subject: "Descriptors", outcome: descriptors() });
    trials.push(Trial { subject: "Locked memory", outcome: Ok(locked_memory()) });
    let level = PROC.kernel_setting("perf_event_paranoid");
    let level = level.map_or("not readable".into(), |level| level.to_string());
    let mut text =
        format!("perfcore {}; kernel.perf_event_paranoid is {level}\n", env!("CARGO_PKG_VERSION"));
    for Trial { subject, outcome } in trials {
        let outcome = outcome
            .unwrap_or_else(|error| ["no: "].into_iter().chain(error.pieces(wording)).collect());
        let _ = writeln!(text, "{:20}{outcome}", format!("{subject}:"));
    }
    text
}
