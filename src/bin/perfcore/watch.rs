//! Waits for a command or a process to end, and meanwhile deals with signals.

use std::ffi::OsString;
use std::time::{Duration, Instant};

use crate::outcome::{Exit, Failure};
use crate::process::{RunningCommand, Task};
use crate::signals::{self, Signals};
use crate::status_line::{self, StatusLine};

/// No signal tells of the end of a process that is not our child.
const LOOK_EVERY: Duration = Duration::from_millis(20);

pub struct Watch {
    signals: Signals,
    pub command: Option<RunningCommand>,
    task: Option<Task>,
    has_ended: bool,
    /// Someone asked for a stop, and no command was there to decide what that means.
    pub is_interrupted: bool,
    /// Someone asked the command to stop.
    pub command_was_interrupted: bool,
    pub status_line: StatusLine,
}

impl Watch {
    /// From now on, signals wait for it.
    pub fn new(task: Option<Task>) -> Self {
        Self {
            signals: Signals::hold_back(),
            command: None,
            task,
            has_ended: false,
            is_interrupted: false,
            command_was_interrupted: false,
            status_line: StatusLine::default(),
        }
    }

    /// No words start nothing.
    pub fn start(&mut self, words: &[OsString]) -> Result<(), Failure> {
        self.command = RunningCommand::start(words, self.signals)?;
        self.has_ended = false;
        Ok(())
    }

    /// Whether the command or the task has.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn take_signal(&mut self, timeout: Duration) {
        let Some(signal) = self.signals.next(timeout) else { return };
        let stop = match self.command.as_ref().filter(|command| command.exit.is_none()) {
            Some(command) => {
                if signal.is_meant_for(command.pid()) {
                    command.send(signal.number);
                }
                self.command_was_interrupted |= signal.asks_to_stop();
                // A shell sees only this process stop. Without one, whoever sent a SIGSTOP continues only the command.
                command
                    .newly_stopped_by()
                    .filter(|&stop| stop != libc::SIGSTOP || status_line::is_in_foreground())
            }
            None => {
                self.is_interrupted |= signal.asks_to_stop();
                Some(signal.number).filter(|&number| number == libc::SIGTSTP)
            }
        };
        if stop.is_some() || signal.number == libc::SIGWINCH {
            self.status_line.hide();
        }
        stop.into_iter().for_each(signals::obey);
    }

    /// Returns early if it ends meanwhile, or is interrupted.
    pub fn wait_until(&mut self, deadline: Instant) {
        let had_ended = self.has_ended;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            self.take_signal(if self.task.is_some() { left.min(LOOK_EVERY) } else { left });
            self.has_ended |= self.command.as_mut().is_some_and(RunningCommand::has_ended);
            self.has_ended |= self.task.is_some_and(Task::has_ended);
            if self.has_ended != had_ended || self.is_interrupted || Instant::now() >= deadline {
                return;
            }
        }
    }

    pub fn command_is_running(&self) -> bool {
        self.command.as_ref().is_some_and(|command| command.exit.is_none())
    }

    /// Waits for the command, if there is one, and gives its exit.
    pub fn finish(&mut self) -> Exit {
        self.task = None;
        while self.command_is_running() {
            self.has_ended = false;
            self.wait_until(Instant::now() + Duration::from_secs(60));
        }
        self.command.as_ref().and_then(|command| command.exit).unwrap_or(Exit::SUCCESS)
    }
}
