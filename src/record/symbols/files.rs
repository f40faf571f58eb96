//! Opens an ELF file and those that hold its debug information, wherever distributions put them.

use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use elsa::FrozenMap;
use lzma_rust2::XzReader;
use object::{CompressionFormat, Object, ObjectSection};
use rustc_hash::FxBuildHasher;
use typed_arena::Arena;

use crate::sys::os::mapped_file::MappedFile;

/// A child of the process may be a 32-bit program.
pub type Elf<'a> = object::File<'a>;

const DEBUG_ROOT: &str = "/usr/lib/debug";
/// A table of function names is far smaller.
const LARGEST_MINI_DEBUG_INFO: u64 = 256 << 20;
/// Debug information shrinks to a fifth or so. A size far beyond that is corrupt, and would all be allocated.
const HIGHEST_COMPRESSION: u64 = 200;

/// Keeps all the bytes that are borrowed while one module is named.
#[derive(Default)]
pub struct Files {
    mapped: Arena<MappedFile>,
    /// By a hash of the compressed bytes.
    decompressed: FrozenMap<u64, Vec<u8>>,
}

/// A file that was found by a search.
pub struct Found<'a> {
    pub elf: Elf<'a>,
    pub path: PathBuf,
}

pub fn path_of(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}

pub fn build_id<'a>(elf: &Elf<'a>) -> Option<&'a [u8]> {
    elf.build_id().ok().flatten().filter(|id| !id.is_empty())
}

fn bytes_of<'a>(elf: &Elf<'a>) -> &'a [u8] {
    match elf {
        Elf::Elf32(file) => file.data(),
        Elf::Elf64(file) => file.data(),
        _ => &[],
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn path_by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_at_checked(1)?;
    Some(format!("{DEBUG_ROOT}/.build-id/{}/{}.debug", hex(first), hex(rest)).into())
}

impl Files {
    pub fn map(&self, path: &Path) -> Option<&MappedFile> {
        Some(self.mapped.alloc(MappedFile::open(path).ok()?))
    }

    pub fn open(&self, path: &Path) -> Option<Elf<'_>> {
        Elf::parse(self.map(path)?).ok()
    }

    /// Empty if it is missing or cannot be decompressed.
    pub fn section<'a>(&'a self, elf: &Elf<'a>, name: &str) -> &'a [u8] {
        let stored = elf.section_by_name(name).and_then(|section| section.compressed_data().ok());
        let stored = stored.filter(|stored| {
            stored.uncompressed_size / HIGHEST_COMPRESSION <= stored.data.len() as u64
        });
        match stored {
            Some(stored) if stored.format == CompressionFormat::None => stored.data,
            Some(stored) => {
                self.decompress(stored.data, || Some(stored.decompress().ok()?.into_owned()))
            }
            None => &[],
        }
    }

    fn decompress(&self, compressed: &[u8], run: impl FnOnce() -> Option<Vec<u8>>) -> &[u8] {
        let key = FxBuildHasher.hash_one(compressed);
        self.decompressed
            .get(&key)
            .unwrap_or_else(|| self.decompressed.insert(key, run().unwrap_or_default()))
    }

    /// What has been decompressed stays, for the next time.
    pub fn unmap(&mut self) {
        self.mapped = Arena::new();
    }

    fn first_that<'a>(
        &'a self,
        paths: impl IntoIterator<Item = PathBuf>,
        fits: impl Fn(&Elf<'a>) -> bool,
    ) -> Option<Found<'a>> {
        paths
            .into_iter()
            .find_map(|path| Some(Found { elf: self.open(&path).filter(&fits)?, path }))
    }

    /// The file that `objcopy --only-keep-debug` made of it: by build id, or else by its `.gnu_debuglink`.
    pub fn separate_debug_file<'a>(&'a self, elf: &Elf<'a>, path: &Path) -> Option<Found<'a>> {
        let id = build_id(elf);
        let by_id = self.first_that(id.and_then(path_by_build_id), |debug| build_id(debug) == id);
        by_id.or_else(|| {
            let (name, checksum) = elf.gnu_debuglink().ok()??;
            let directory = path.parent()?;
            let mirrored = Path::new(DEBUG_ROOT).join(directory.strip_prefix("/").ok()?);
            let candidates = [directory.into(), directory.join(".debug"), mirrored]
                .map(|place| place.join(path_of(name)));
            // A build id saves reading the whole file. A link may have the stripped file's own name.
            let fits = |debug: &Elf<'a>| match id.zip(build_id(debug)) {
                Some((own, theirs)) => own == theirs,
                None => crc32fast::hash(bytes_of(debug)) == checksum,
            };
            self.first_that(candidates.into_iter().filter(|candidate| candidate != path), fits)
        })
    }

    /// The file into which `dwz` moved what several share.
    pub fn supplementary_file<'a>(&'a self, elf: &Elf<'a>, path: &Path) -> Option<Elf<'a>> {
        let Some((name, id)) = elf.gnu_debugaltlink().ok()? else {
            // DWARF 5 has a section for that: a version, a flag, and then the name.
            let name = self.section(elf, ".debug_sup").get(3..)?.split(|&byte| byte == 0).next()?;
            return self.open(&path.canonicalize().ok()?.parent()?.join(path_of(name)));
        };
        // A relative name starts from the file itself, not from a link to it.
        let named =
            path.canonicalize().ok().and_then(|path| Some(path.parent()?.join(path_of(name))));
        let found = self.first_that(named.into_iter().chain(path_by_build_id(id)), |shared| {
            build_id(shared) == Some(id)
        });
        found.map(|found| found.elf)
    }

    /// The table of function names that Fedora and others keep inside a stripped file.
    pub fn mini_debug_info<'a>(&'a self, elf: &Elf<'a>) -> Option<Elf<'a>> {
        let compressed =
            Some(self.section(elf, ".gnu_debugdata")).filter(|bytes| !bytes.is_empty())?;
        let inflate = || {
            let mut bytes = Vec::new();
            let mut reader = XzReader::new(compressed, false).take(LARGEST_MINI_DEBUG_INFO);
            reader.read_to_end(&mut bytes).ok().map(|_| bytes)
        };
        Elf::parse(self.decompress(compressed, inflate)).ok()
    }
}
