//! The `perfcore` program: records, reports, compares and counts, through the library's Rust API.

// Rust's own `main` would ignore SIGPIPE and open any closed standard stream, which a command would inherit.
#![no_main]

mod arguments;
mod diff;
mod outcome;
#[allow(unsafe_code)]
mod process;
mod record;
mod report;
mod selftest;
#[allow(unsafe_code)]
mod signals;
mod stat;
#[allow(unsafe_code)]
mod status_line;
mod watch;

use std::ffi::{OsString, c_int};

use clap::Parser;

use self::arguments::{Action, Arguments};
use self::outcome::{Exit, Outcome, print, say};

fn list(pattern: Option<String>) -> Outcome {
    let wanted = pattern.unwrap_or_default().trim().to_lowercase();
    let mut names = perfcore::list_events()?;
    names.retain(|name| name.to_lowercase().contains(&wanted));
    if names.is_empty() {
        return Err(format!("no event of this machine has {wanted:?} in its name").into());
    }
    print(&(names.join("\n") + "\n"))
}

fn run() -> Outcome {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    if let Some(action) = words.get_mut(1).filter(|word| !word.as_encoded_bytes().starts_with(b"-"))
    {
        action.make_ascii_lowercase();
    }
    match Arguments::parse_from(words).action {
        Action::Record(arguments) => record::run(arguments),
        Action::Report(arguments) => report::run(arguments),
        Action::Diff(arguments) => diff::run(arguments),
        Action::Stat(arguments) => stat::run(arguments),
        Action::List { pattern } => list(pattern),
        Action::Selftest => selftest::run(),
        Action::Diagnose => print(&perfcore::diagnose()?),
    }
}

#[allow(unsafe_code)]
#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    match run() {
        Ok(Exit::Code(code)) => code,
        Ok(Exit::Signal(signal)) => signals::die_of(signal),
        Err(failure) => {
            say(&failure.message);
            failure.code
        }
    }
}
