//! `perfcore selftest`: measures work whose answer is known, and prints a table for a bug report.

mod checks;
#[allow(unsafe_code)]
mod work;

use std::fs;

use self::checks::{CHECKS, Verdict};
use crate::outcome::{Exit, Outcome, print};

/// The lines of `/proc/cpuinfo` that name a CPU, on x86-64 and on arm64.
const CPU_FIELDS: [&str; 6] =
    ["model name", "cpu family", "model", "microcode", "CPU implementer", "CPU part"];

fn kernel_setting(name: &str) -> String {
    let text = fs::read_to_string(format!("/proc/sys/kernel/{name}"));
    text.map_or_else(|_| "unknown".into(), |text| text.trim().into())
}

fn cpu() -> String {
    let text = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let fields = || text.lines().filter_map(|line| line.split_once(':'));
    let described = CPU_FIELDS.iter().filter_map(|&wanted| {
        let (_, value) = fields().find(|(name, _)| name.trim() == wanted)?;
        Some(format!("{wanted} {}", value.trim()))
    });
    described.collect::<Vec<String>>().join(", ")
}

fn print_row(check: &str, result: &str, detail: &str) -> Outcome {
    print(&format!("| {check:<18} | {result:<7} | {detail} |\n"))
}

pub fn run() -> Outcome {
    print(&format!(
        "perfcore {} on Linux {} ({}), perf_event_paranoid {}\nCPU: {}\n\n",
        env!("CARGO_PKG_VERSION"),
        kernel_setting("osrelease"),
        std::env::consts::ARCH,
        kernel_setting("perf_event_paranoid"),
        cpu(),
    ))?;
    print_row("Check", "Result", "Detail")?;
    print_row(&"-".repeat(18), &"-".repeat(7), "---")?;
    let mut passed = 0;
    let mut failed = 0;
    for (name, check) in CHECKS {
        let (result, detail) = match check() {
            Ok(detail) => {
                passed += 1;
                ("passed", detail)
            }
            Err(Verdict::Failed(detail)) => {
                failed += 1;
                ("FAILED", detail)
            }
            Err(Verdict::Skipped(reason)) => ("skipped", reason),
        };
        print_row(name, result, &detail)?;
    }
    let skipped = CHECKS.len() - passed - failed;
    print(&format!("\n{passed} passed, {failed} failed, {skipped} skipped."))?;
    print(if skipped > 0 { " `perfcore diagnose` says what to change for more.\n" } else { "\n" })?;
    Ok(Exit::Code((failed > 0).into()))
}
