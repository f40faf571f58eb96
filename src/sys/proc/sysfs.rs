//! What `/sys` says about CPUs, PMUs and tracepoints.

use std::path::Path;

use super::cpus::{self, CpuSet};
use super::directory;
use super::procfs::read_file;
use crate::sys::{Errno, SysResult};

#[derive(Clone, Copy)]
pub struct SysFs<'a>(pub &'a str);

pub const SYS: SysFs<'static> = SysFs("/sys");

impl SysFs<'_> {
    pub fn read(self, path: &str) -> SysResult<String> {
        Ok(String::from_utf8_lossy(&read_file(&Path::new(self.0).join(path))?).trim().to_owned())
    }

    /// The names in a directory, sorted. None if it cannot be read.
    pub fn list(self, path: &str) -> Vec<String> {
        let mut names = Vec::new();
        let _ = directory::list_in_batches(&Path::new(self.0).join(path), |batch, _| {
            names.extend(batch.iter().map(|&name| name.to_owned()));
        });
        names.sort_unstable();
        names
    }

    /// The CPUs that are "online", "present" or "isolated".
    pub fn cpus(self, state: &str) -> SysResult<CpuSet> {
        cpus::parse(&self.read(&format!("devices/system/cpu/{state}"))?).ok_or(Errno(libc::EIO))
    }
}

/// A made-up sysfs, for hardware that cannot be had.
#[cfg(any(test, fuzzing))]
pub struct MadeUp(tempfile::TempDir);

#[cfg(any(test, fuzzing))]
impl MadeUp {
    /// Each line is a path and then its content. "@" stands for the directory of PMUs.
    pub fn new(files: &str) -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        tree.write(files);
        tree
    }

    pub fn write(&self, files: &str) {
        for (path, content) in files.lines().filter_map(|line| line.trim().split_once(' ')) {
            let path = self.0.path().join(path.replace('@', "bus/event_source/devices/"));
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{content}\n")).unwrap();
        }
    }

    pub fn sysfs(&self) -> SysFs<'_> {
        SysFs(self.0.path().to_str().unwrap())
    }
}
