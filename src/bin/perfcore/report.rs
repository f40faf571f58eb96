//! `perfcore report`

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use perfcore::{Error, Filter, ProfileFormat, Snapshot};

use crate::arguments::Report;
use crate::outcome::{ERROR_CODE, Exit, Outcome, print, say};

/// One that fails does not stop the others. Returns whether all were written.
pub fn write_all(snapshot: &Snapshot, outputs: &[PathBuf]) -> bool {
    let write = |paths: Vec<&PathBuf>| -> Vec<Error> {
        paths.into_iter().filter_map(|path| snapshot.write(path).err()).collect()
    };
    // Compressing takes as long as any two other formats.
    let (stored, others) =
        outputs.iter().partition(|path| ProfileFormat::of_path(path) == Some(ProfileFormat::Pprof));
    let errors = std::thread::scope(|scope| {
        let storing = scope.spawn(|| write(stored));
        [write(others), storing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))]
            .concat()
    });
    // A reader such as `head` has seen all that it wants.
    let errors = errors.into_iter().filter(|error| error.errno() != libc::EPIPE);
    errors.map(|error| say(&error.to_string())).count() == 0
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    identity(one).is_some_and(|found| Some(found) == identity(other))
}

pub fn run(arguments: Report) -> Outcome {
    if arguments.outputs.iter().any(|output| is_same_file(output, &arguments.profile)) {
        return Err(format!(
            "{:?} is the profile itself. Write to another file",
            arguments.profile
        )
        .into());
    }
    arguments.outputs.iter().try_for_each(Snapshot::check_output)?;
    let mut filter = Filter::default();
    filter.processes = arguments.processes;
    filter.threads = arguments.threads;
    filter.mappings = arguments.mappings;
    filter.from = arguments.from;
    filter.to = arguments.to;
    let snapshot = Snapshot::read(&arguments.profile)?.filtered(&filter)?;
    if arguments.outputs.is_empty() {
        return print(&String::from_utf8_lossy(&snapshot.render(ProfileFormat::Text)?));
    }
    Ok(if write_all(&snapshot, &arguments.outputs) {
        Exit::SUCCESS
    } else {
        Exit::Code(ERROR_CODE)
    })
}
