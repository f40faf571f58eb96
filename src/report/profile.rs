//! Writes a profile in the format that the file's name asks for.

use std::io;
use std::path::Path;

use super::{folded, html, pprof, summary, trace};
use crate::error::{Error, Result};
use crate::profile::Profile;
use crate::profile::findings::{Findings, LOST_DESCRIPTORS};
use crate::sys::os::output::{Destination, Durability};

pub type Render = fn(&Findings<'_>) -> io::Result<Vec<u8>>;

const FORMATS: [(&str, Render); 5] = [
    (".txt", |findings| Ok(summary::text(findings).into())),
    (".html", |findings| Ok(html::page(findings).into())),
    (".folded", |findings| Ok(folded::text(findings).into())),
    (".pb.gz", pprof::gzipped),
    (".json", |findings| Ok(trace::json(findings).into())),
];

/// A stream, such as /dev/stdout, gets text unless its name asks for more.
pub fn format_of(path: &Path, is_stream: bool) -> Result<Render> {
    let name = path.to_string_lossy().to_lowercase();
    let named = FORMATS.iter().find(|(ending, _)| name.trim_end().ends_with(ending));
    let format = named.or(FORMATS.first().filter(|_| is_stream));
    format.map(|&(_, render)| render).ok_or_else(|| {
        Error::invalid(format!(
            "the name {path:?} must end in .txt, .html, .folded, .pb.gz or .json"
        ))
    })
}

pub fn write_failed(path: &Path, error: io::Error) -> Error {
    match error.raw_os_error() {
        Some(libc::ENXIO) => {
            Error::new(libc::ENXIO, format!("cannot write {path:?}: nothing reads it"))
        }
        Some(libc::EBADF) => {
            Error::new(libc::EBADF, format!("cannot write {path:?}: it is not open for writing"))
        }
        _ => Error::system(&format!("write {path:?}"), error.into()),
    }
}

pub fn write(profile: &Profile, path: &Path) -> Result<()> {
    profile.unobserved(|| {
        let failed = |error: io::Error| write_failed(path, error);
        let destination = Destination::of(path).map_err(failed)?;
        let render = format_of(path, !matches!(destination, Destination::File(_)))?;
        let (bytes, lost_descriptors) = profile.examine(|findings| {
            Ok((render(findings).map_err(failed)?, findings.lost_descriptors))
        })?;
        destination.write(&bytes, Durability::OnDisk).map_err(failed)?;
        if lost_descriptors {
            return Err(Error::new(
                libc::EBADF,
                format!("{LOST_DESCRIPTORS} The rest is in {path:?}"),
            ));
        }
        Ok(())
    })
}
