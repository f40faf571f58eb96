//! Writes a profile in the format that the file's name asks for.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use super::{folded, html, pprof, summary, trace};
use crate::error::{Error, Result};
use crate::profile::Profile;
use crate::profile::findings::Findings;

type Render = fn(&Findings<'_>) -> io::Result<Vec<u8>>;

const FORMATS: [(&str, Render); 5] = [
    (".txt", |findings| Ok(summary::text(findings).into())),
    (".html", |findings| Ok(html::page(findings).into())),
    (".folded", |findings| Ok(folded::text(findings).into())),
    (".pb.gz", pprof::gzipped),
    (".json", |findings| Ok(trace::json(findings).into())),
];

pub fn format_of(path: &Path) -> Result<Render> {
    let name = path.to_string_lossy().to_lowercase();
    let found = FORMATS.iter().find(|(ending, _)| name.trim_end().ends_with(ending));
    found.map(|&(_, render)| render).ok_or_else(|| {
        Error::invalid(format!(
            "the name {path:?} must end in .txt, .html, .folded, .pb.gz or .json"
        ))
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    OnDisk,
    /// For a file that is rewritten often, while a program waits.
    Cached,
}

fn write_failed(path: &Path, error: io::Error) -> Error {
    Error::system(&format!("write {path:?}"), error.into())
}

pub fn render(findings: &Findings<'_>, path: &Path) -> Result<Vec<u8>> {
    format_of(path)?(findings).map_err(|error| write_failed(path, error))
}

/// Writes it whole or not at all.
pub fn replace(path: &Path, bytes: &[u8], durability: Durability) -> Result<File> {
    let write = || {
        let path = std::path::absolute(path)?;
        let create = |temporary: &Path| File::create_new(temporary);
        let mut file = tempfile::Builder::new()
            .prefix(".perfcore")
            .make_in(path.parent().unwrap_or(&path), create)?;
        file.as_file_mut().write_all(bytes)?;
        if durability == Durability::OnDisk {
            file.as_file().sync_data()?;
        }
        file.persist(&path).map_err(|failure| failure.error)
    };
    write().map_err(|error| write_failed(path, error))
}

pub fn write(profile: &Profile, path: &Path) -> Result<()> {
    format_of(path)?;
    profile
        .examine(|findings| replace(path, &render(findings, path)?, Durability::OnDisk).map(drop))
}
