//! The formats of a profile.

use std::io;
use std::path::Path;

use super::{folded, html, pprof, summary, trace};
use crate::analysis::data::ProfileData;

/// How a profile is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProfileFormat {
    /// `.txt`: tables by function, source line, mapping and thread.
    Text,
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
    const ALL: [Self; 5] = [Self::Text, Self::Html, Self::Folded, Self::Pprof, Self::Trace];

    fn ending(self) -> &'static str {
        match self {
            Self::Text => ".txt",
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

    pub(crate) fn render(self, data: &ProfileData) -> io::Result<Vec<u8>> {
        Ok(match self {
            Self::Text => summary::text(data).into(),
            Self::Html => html::page(data).into(),
            Self::Folded => folded::text(data).into(),
            Self::Pprof => pprof::gzipped(data)?,
            Self::Trace => trace::json(data).into(),
        })
    }
}
