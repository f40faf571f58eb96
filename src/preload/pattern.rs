//! The name of the profile, in which "%p" stands for the process and "%%p" for "%p".

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::sys::text;

fn replace(path: &Path, pairs: &[(&str, &str)]) -> PathBuf {
    OsString::from_vec(text::replace(path.as_os_str().as_bytes(), pairs)).into()
}

fn expand(pattern: &Path, id: &str) -> PathBuf {
    replace(pattern, &[("%%p", "%p"), ("%p", id)])
}

/// It stays relative if the working directory is gone.
pub fn absolute(pattern: &Path) -> PathBuf {
    replace(&std::env::current_dir().unwrap_or_default(), &[("%p", "%%p")]).join(pattern)
}

pub fn is_per_process(pattern: &Path) -> bool {
    expand(pattern, "1") != expand(pattern, "2")
}

/// After an exec the pid is the same, so the next program gets "PID-2".
pub fn path_for(pattern: &Path, pid: i32) -> PathBuf {
    let ids = (1..).map(|turn| if turn == 1 { pid.to_string() } else { format!("{pid}-{turn}") });
    let mut paths = ids.map(|id| expand(pattern, &id));
    paths.find(|path| !is_per_process(pattern) || !path.exists()).unwrap_or_default()
}
