//! `perfcore record`

use std::path::PathBuf;
use std::time::{Duration, Instant};

use perfcore::{Profile, ProfileOptions, ProfileTarget, Progress, Rate, Snapshot};

use crate::arguments::Record;
use crate::outcome::{ERROR_CODE, Exit, Outcome, say, write_to_stderr};
use crate::process::{self, Task};
use crate::report::{is_same_file, write_all};
use crate::status_line::terminal_columns;
use crate::watch::Watch;

const DEFAULT_OUTPUTS: [&str; 2] = ["perfcore.pb.gz", "perfcore.html"];
const USUAL_COLUMNS: usize = 100;
const LOOK_EVERY: Duration = Duration::from_millis(100);
const STATUS_AFTER: Duration = Duration::from_secs(1);

fn options(arguments: &Record) -> ProfileOptions {
    let mut options = ProfileOptions::default();
    if !arguments.events.is_empty() {
        options.events = arguments.events.join(",");
    }
    options.rate = arguments
        .count
        .map(Rate::Period)
        .or(arguments.freq.map(Rate::Frequency))
        .unwrap_or_default();
    options.target = arguments.pid.map_or(ProfileTarget::NextCommand, ProfileTarget::Process);
    options.children = true;
    options
}

fn status(elapsed: Duration, progress: Progress) -> String {
    let Progress { samples, lost, processes, .. } = progress;
    let noun = if processes == 1 { "process" } else { "processes" };
    format!(
        "perfcore: recording for {} s: {samples} samples, {lost} lost, {processes} {noun}",
        elapsed.as_secs()
    )
}

fn record_to_the_end(
    arguments: &Record,
    profile: &Profile,
    watch: &mut Watch,
) -> perfcore::Result<()> {
    let began = Instant::now();
    let deadline = arguments.duration.map(|duration| began + duration);
    let waits_for_all = arguments.wait || deadline.is_some();
    loop {
        let next_look = Instant::now() + LOOK_EVERY;
        watch.wait_until(deadline.map_or(next_look, |deadline| deadline.min(next_look)));
        let is_done = watch.has_ended()
            && (!waits_for_all || watch.command_was_interrupted || !profile.is_running()?);
        if is_done
            || watch.is_interrupted
            || deadline.is_some_and(|deadline| Instant::now() >= deadline)
        {
            return profile.stop();
        }
        if !arguments.quiet && began.elapsed() >= STATUS_AFTER {
            watch.status_line.show(&status(began.elapsed(), profile.progress()?));
        }
    }
}

pub fn run(arguments: Record) -> Outcome {
    let has_default_outputs = arguments.outputs.is_empty();
    let outputs = if has_default_outputs {
        DEFAULT_OUTPUTS.map(PathBuf::from).into()
    } else {
        arguments.outputs.clone()
    };
    outputs.iter().try_for_each(Snapshot::check_output)?;
    let mut watch = Watch::new(arguments.pid.map(Task::Process));
    let profile = Profile::open_with(&options(&arguments))?;
    watch.start(&arguments.command)?;
    process::release(libc::STDIN_FILENO);
    if !outputs.iter().any(|output| is_same_file(output, "/dev/stdout".as_ref())) {
        process::release(libc::STDOUT_FILENO);
    }

    // From here on an error must not cost what was recorded, nor leave the command behind.
    let recorded = record_to_the_end(&arguments, &profile, &mut watch);
    watch.status_line.hide();
    let mut has_failed = recorded.inspect_err(|error| say(&error.to_string())).is_err();
    match profile.snapshot() {
        Ok(snapshot) => {
            has_failed |= !write_all(&snapshot, &outputs);
            if has_default_outputs && !arguments.quiet && !has_failed {
                write_to_stderr(&format!(
                    "{}Wrote {}.\n",
                    snapshot.summary(terminal_columns().unwrap_or(USUAL_COLUMNS)),
                    DEFAULT_OUTPUTS.join(" and ")
                ));
            } else {
                snapshot.missing_processes().iter().for_each(|sentence| say(sentence));
            }
        }
        Err(error) => {
            say(&error.to_string());
            has_failed = true;
        }
    }
    if watch.command_is_running() && !arguments.quiet {
        say("The recording has ended. Waiting for the command.");
    }
    Ok(watch.finish().and(if has_failed { Exit::Code(ERROR_CODE) } else { Exit::SUCCESS }))
}
