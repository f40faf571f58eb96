//! The formats of a profile.

use std::io;
use std::io::Write;
use std::path::Path;

use super::summary::{self, Length};
use super::{folded, page, pprof, trace};
use crate::analysis::data::ProfileData;

/// How a profile is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProfileFormat {
    /// `.txt`: on two screens, advice and tables by cause, function, source line, mapping and thread.
    Text,
    /// `.full.txt`: longer tables, and the whole order in which files' pages first faulted.
    FullText,
    /// `.html`: one page that works offline.
    Html,
    /// `.folded`: folded stacks, for flame-graph tools.
    Folded,
    /// `.pb.gz`: for `pprof`.
    Pprof,
    /// `.json`: a timeline for Perfetto and Chrome.
    Trace,
}

impl ProfileFormat {
    pub(crate) const ALL: [Self; 6] =
        [Self::FullText, Self::Text, Self::Html, Self::Folded, Self::Pprof, Self::Trace];

    fn ending(self) -> &'static str {
        match self {
            Self::Text => ".txt",
            Self::FullText => ".full.txt",
            Self::Html => ".html",
            Self::Folded => ".folded",
            Self::Pprof => ".pb.gz",
            Self::Trace => ".json",
        }
    }

    /// The one that a file's name asks for, in any letter case.
    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.to_string_lossy().to_lowercase();
        Self::ALL.into_iter().find(|format| name.trim_end().ends_with(format.ending()))
    }

    /// It makes many small writes. Long names make some formats far larger than the profile is.
    pub(crate) fn write(self, data: &ProfileData, out: &mut dyn Write) -> io::Result<()> {
        match self {
            Self::Text => out.write_all(summary::text(data, Length::TwoScreens).as_bytes()),
            Self::FullText => out.write_all(summary::text(data, Length::Full).as_bytes()),
            Self::Html => page::write_profile(data, out),
            Self::Folded => folded::write(data, out),
            Self::Pprof => pprof::write(data, out),
            Self::Trace => out.write_all(trace::json(data).as_bytes()),
        }
    }

    pub(crate) fn render(self, data: &ProfileData) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.write(data, &mut bytes).map(|()| bytes)
    }
}
