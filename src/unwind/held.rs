//! Keeps the files that a process runs code from, as they were when it mapped them.
//!
//! A file may be rebuilt, replaced or removed long before a report is made. A mapping of our own outlives
//! all of that, except writing in place, as `cp` does. So small plug-ins are copied, and the other files
//! that this could happen to are checked before each use. No descriptor stays open.

use std::ffi::{CStr, CString, OsStr};
use std::fs::Metadata;
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::sys::os::loader;
use crate::sys::os::lock::Mutex;
use crate::sys::os::mapped_file::MappedFile;
use crate::sys::proc::maps::{self, MappedRange, NamedRange};
use crate::sys::proc::procfs::task_of;

const MOST_VERSIONS: usize = 4096;
const LARGEST_COPY: u64 = 4 << 20;
const MOST_COPIED_BYTES: u64 = 32 << 20;
const FINGERPRINT_BYTES: usize = 4096;
/// Before Linux 6.13 a file's times can be this much too early.
const FILE_TIME_GRAIN: Duration = Duration::from_millis(10);

/// What changes when a file is written.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    bytes: u64,
    modified: Option<SystemTime>,
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        Self { inode: metadata.ino(), bytes: metadata.len(), modified: metadata.modified().ok() }
    }
}

fn path_of(name: &CStr) -> &Path {
    OsStr::from_bytes(name.to_bytes()).as_ref()
}

/// A rename or a new link counts as a change too.
fn changed_at(metadata: &Metadata) -> SystemTime {
    UNIX_EPOCH + Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32)
}

/// The time of modification alone may have been set to the future.
fn written_at(metadata: &Metadata) -> SystemTime {
    metadata.modified().unwrap_or(UNIX_EPOCH).min(changed_at(metadata))
}

/// Package managers replace such a file, and never write into it.
pub fn is_packaged(name: &CStr) -> bool {
    let path = path_of(name);
    let below = path.strip_prefix("/usr").or_else(|_| path.strip_prefix("/"));
    let places = ["lib", "lib64", "libexec", "bin", "sbin"];
    below.is_ok_and(|below| places.iter().any(|place| below.starts_with(place)))
}

enum Content {
    Vdso(&'static [u8]),
    /// A copy, or a file that nobody writes to.
    Fixed(MappedFile),
    /// It is usable for as long as nobody writes to it.
    Watched {
        file: MappedFile,
        path: PathBuf,
        fingerprint: Option<u64>,
    },
}

/// A hash of the start of a file, where its headers and its build id are. `None` if it has been truncated.
fn fingerprint_of(file: &MappedFile) -> Option<u64> {
    file.is_whole().then(|| FxBuildHasher.hash_one(&file[..file.len().min(FINGERPRINT_BYTES)]))
}

pub struct HeldFile(Content);

impl HeldFile {
    /// `None` once it has been overwritten. Reading a mapping of a truncated file would be fatal.
    pub fn bytes(&self) -> Option<&[u8]> {
        match &self.0 {
            Content::Vdso(bytes) => Some(bytes),
            Content::Fixed(file) => Some(file),
            Content::Watched { file, path, fingerprint } => {
                let then = Stamp::of(&file.metadata);
                let is_unchanged = match path.metadata().map(|metadata| Stamp::of(&metadata)) {
                    Ok(now) if now.inode == then.inode => now == then,
                    // It may have been written to before it was removed, or under another name.
                    _ => fingerprint_of(file).is_some_and(|now| Some(now) == *fingerprint),
                };
                is_unchanged.then_some(file)
            }
        }
    }
}

/// An executable mapping, whose file is to be held.
pub struct Wanted<'a> {
    pub pid: i32,
    pub range: MappedRange,
    pub name: &'a CStr,
    /// On the records' clock. It is 0 for a mapping that `/proc` showed.
    pub time: u64,
    /// The same by the calendar, as files are stamped.
    pub date: SystemTime,
    /// The same file has been mapped again since.
    pub is_superseded: bool,
}

impl Wanted<'_> {
    /// A path that leads to the file now.
    fn find(&self) -> Option<PathBuf> {
        let process = Path::new("/proc").join(task_of(self.pid));
        let addresses = self.range.addresses();
        let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
        // The process may be in another mount namespace. If not, the plain path outlives it.
        let in_its_root = process.join("root").join(path_of(self.name).strip_prefix("/").ok()?);
        let is_elsewhere =
            identity(&in_its_root).is_some_and(|its| Some(its) != identity(path_of(self.name)));
        let named = if is_elsewhere { in_its_root } else { path_of(self.name).to_owned() };
        let candidates = [
            named.clone(),
            process.join("exe"),
            // Only root may follow this link.
            process.join(format!("map_files/{:x}-{:x}", addresses.start, addresses.end)),
        ];
        let has_inode =
            |path: &PathBuf| identity(path).is_some_and(|(_, inode)| inode == self.range.inode);
        // On an overlay the kernel may report another inode than `stat` does.
        let is_older = || named.metadata().is_ok_and(|found| changed_at(&found) < self.date);
        candidates.into_iter().find(has_inode).or_else(|| is_older().then(|| named.clone()))
    }

    fn was_written_since(&self, metadata: &Metadata) -> bool {
        let doubt = if self.is_superseded { FILE_TIME_GRAIN } else { Duration::ZERO };
        written_at(metadata) + doubt > self.date
    }
}

struct Version {
    /// When it was first mapped.
    since: u64,
    stamp: Option<Stamp>,
    /// `None` if it had gone or changed before it could be held.
    file: Option<Arc<HeldFile>>,
}

#[derive(PartialEq, Eq, Hash)]
struct FileName {
    path: CString,
    inode: u64,
}

#[derive(Default)]
struct Files {
    versions: FxHashMap<FileName, Vec<Version>>,
    count: usize,
    copied_bytes: u64,
}

impl Files {
    fn keep(&mut self, wanted: &Wanted<'_>, file: MappedFile, path: PathBuf) -> Content {
        let bytes = file.metadata.len();
        if is_packaged(wanted.name) {
            return Content::Fixed(file);
        }
        // What was there from the start mostly stays loaded, and cannot be overwritten without harm.
        if wanted.time != 0
            && bytes <= LARGEST_COPY
            && self.copied_bytes + bytes <= MOST_COPIED_BYTES
            && let Ok(copy) = MappedFile::copy(&path)
            && path.metadata().is_ok_and(|now| Stamp::of(&now) == Stamp::of(&file.metadata))
        {
            self.copied_bytes += bytes;
            return Content::Fixed(copy);
        }
        Content::Watched { fingerprint: fingerprint_of(&file), file, path }
    }
}

/// The reader adds to it, while a report may look things up.
#[derive(Default)]
pub struct HeldFiles(Mutex<Files>);

impl HeldFiles {
    /// Mappings must come in the order in which they were made.
    pub fn hold(&self, wanted: &Wanted<'_>) -> Option<Arc<HeldFile>> {
        if !maps::is_file(wanted.name) {
            return None;
        }
        let path = wanted.find();
        let metadata = path.as_ref().and_then(|path| path.metadata().ok());
        let stamp =
            metadata.filter(|found| !wanted.was_written_since(found)).as_ref().map(Stamp::of);
        let name = FileName { path: wanted.name.into(), inode: wanted.range.inode };
        let mut files = self.0.lock();
        let latest = files.versions.get(&name).and_then(|versions| versions.last());
        // A file that has been removed can no longer be written to.
        if let Some(latest) =
            latest.filter(|latest| latest.stamp == stamp || (path.is_none() && wanted.time == 0))
        {
            return latest.file.clone();
        }
        if files.count >= MOST_VERSIONS {
            return None;
        }
        files.count += 1;
        let file = path.and_then(|path| {
            let file = MappedFile::open(&path)
                .ok()
                .filter(|file| Some(Stamp::of(&file.metadata)) == stamp)?;
            Some(Arc::new(HeldFile(files.keep(wanted, file, path))))
        });
        let version = Version { since: wanted.time, stamp, file: file.clone() };
        files.versions.entry(name).or_default().push(version);
        file
    }

    /// For a mapping that `/proc` shows now.
    pub fn hold_listed(&self, pid: i32, NamedRange { range, name }: &NamedRange) {
        let date = SystemTime::now();
        self.hold(&Wanted { pid, range: *range, name, time: 0, date, is_superseded: false });
    }

    /// Every 64-bit process has the same one.
    pub fn vdso() -> Option<Arc<HeldFile>> {
        Some(Arc::new(HeldFile(Content::Vdso(loader::vdso_image()?))))
    }

    /// Which of the contents that a file has had was mapped at `time`, counted from 0. For a time of 0, the
    /// latest.
    pub fn version_at(&self, path: &CStr, inode: u64, time: u64) -> u32 {
        let files = self.0.lock();
        let versions = files.versions.get(&FileName { path: path.into(), inode });
        let is_earlier = |version: &Version| time == 0 || version.since <= time;
        versions.and_then(|versions| versions.iter().rposition(is_earlier)).unwrap_or(0) as u32
    }

    pub fn get(&self, path: &CStr, inode: u64, version: u32) -> Option<Arc<HeldFile>> {
        let files = self.0.lock();
        let versions = files.versions.get(&FileName { path: path.into(), inode })?;
        versions.get(version as usize)?.file.clone()
    }
}
