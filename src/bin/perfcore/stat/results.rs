//! Where `perfcore stat` writes.

use std::fs::File;
use std::io;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::outcome::Failure;

pub struct Results {
    path: PathBuf,
    /// `None` is stderr.
    file: Option<File>,
    /// It is emptied only when there are results, so that a mistyped command costs no earlier ones.
    has_old_content: bool,
}

fn failure(path: &Path, error: io::Error) -> Failure {
    format!("cannot write {path:?}: {error}").into()
}

impl Results {
    pub fn open(path: Option<&Path>, should_append: bool) -> Result<Self, Failure> {
        let Some(path) = path else {
            return Ok(Self { path: "stderr".into(), file: None, has_old_content: false });
        };
        let file = File::options()
            .append(true)
            .create(true)
            .open(path)
            .map_err(|error| failure(path, error))?;
        // /dev/stdout may lead to a file that the command writes to as well.
        let is_own_file =
            !["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|own| path.starts_with(own))
                && file.metadata().is_ok_and(|found| found.is_file());
        Ok(Self {
            path: path.into(),
            file: Some(file),
            has_old_content: is_own_file && !should_append,
        })
    }

    fn try_write(&mut self, text: &str) -> io::Result<()> {
        let Some(file) = &mut self.file else { return io::stderr().write_all(text.as_bytes()) };
        if std::mem::take(&mut self.has_old_content) {
            file.set_len(0)?;
        }
        file.write_all(text.as_bytes())
    }

    pub fn write(&mut self, text: &str) -> Result<(), Failure> {
        self.try_write(text).map_err(|error| failure(&self.path, error))
    }
}
