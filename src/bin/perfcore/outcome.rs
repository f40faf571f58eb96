//! How the program ends, and what it says.

use std::io;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

pub const ERROR_CODE: i32 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    pub const SUCCESS: Self = Self::Code(0);

    /// The first failure counts.
    pub fn and(self, later: Self) -> Self {
        if self == Self::SUCCESS { later } else { self }
    }
}

impl From<ExitStatus> for Exit {
    fn from(status: ExitStatus) -> Self {
        status.signal().map_or(Self::Code(status.code().unwrap_or(ERROR_CODE)), Self::Signal)
    }
}

pub struct Failure {
    pub message: String,
    pub code: i32,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, code: ERROR_CODE }
    }
}

impl From<perfcore::Error> for Failure {
    fn from(error: perfcore::Error) -> Self {
        error.to_string().into()
    }
}

pub type Outcome = Result<Exit, Failure>;

/// A closed stderr is no reason to stop.
pub fn write_to_stderr(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

pub fn say(sentence: &str) {
    write_to_stderr(&format!("perfcore: {sentence}\n"));
}

pub fn print(text: &str) -> Outcome {
    let mut stdout = io::stdout();
    let written = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
    written.map_err(|error| format!("cannot write to stdout: {error}"))?;
    Ok(Exit::SUCCESS)
}
