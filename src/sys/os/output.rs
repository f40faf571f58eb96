//! Writing to a path as a shell's `>` would, but never leaving half a file.

use std::fs::{File, Metadata, Permissions};
use std::io::{BufWriter, ErrorKind, Write};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use super::{clock, process, thread};
use crate::sys::syscall;
use crate::sys::text::c_path;

/// As in the kernel.
const MOST_LINKS: usize = 40;
/// How long a FIFO's reader may take to turn up. Waiting for ever would hang the host.
const FIFO_PATIENCE: Duration = Duration::from_secs(5);

const BUFFER_BYTES: usize = 64 << 10;

/// Writes what a file is to hold. It may be called a second time, for another attempt.
pub type Content<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    OnDisk,
    /// For a file that is rewritten often, while a program waits.
    Cached,
}

/// What a path leads to, after its symbolic links.
pub enum Destination {
    /// A regular file, or nothing yet.
    File(PathBuf),
    /// A FIFO, a device or the like.
    Stream(PathBuf),
    /// One of this process's descriptors, as for /dev/stdout.
    Descriptor(i32),
}

fn own_descriptor(path: &Path) -> Option<i32> {
    let number = path.file_name()?.to_str()?.parse().ok()?;
    let directory = path.parent()?.canonicalize().ok()?;
    let is_ours = directory.starts_with(format!("/proc/{}", process::id()));
    (is_ours && directory.ends_with("fd")).then_some(number)
}

impl Destination {
    pub fn of(path: &Path) -> io::Result<Self> {
        let given = std::path::absolute(path)?;
        // The kernel goes first, as it refuses loops and other users' links in /tmp.
        let is_stream = match given.metadata() {
            Ok(found) => !found.is_file() && !found.is_dir(),
            Err(error) if error.kind() == ErrorKind::NotFound => false,
            Err(error) => return Err(error),
        };
        let mut path = given.clone();
        for _ in 0..MOST_LINKS {
            if let Some(descriptor) = own_descriptor(&path) {
                return Ok(Self::Descriptor(descriptor));
            }
            match path.read_link() {
                Ok(target) => path.set_file_name(target),
                // It is no link, or is not there.
                Err(error)
                    if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound) =>
                {
                    break;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(if is_stream { Self::Stream(given) } else { Self::File(path) })
    }
}

/// A copy shares the position, so the host's next write follows ours.
pub fn copy_descriptor(number: i32) -> io::Result<File> {
    // SAFETY: it is only copied, which fails if it is not open.
    unsafe { BorrowedFd::borrow_raw(number.max(0)) }.try_clone_to_owned().map(File::from)
}

pub fn open_when_read(path: &Path) -> io::Result<File> {
    let is_fifo = path.metadata()?.file_type().is_fifo();
    let began = Instant::now();
    loop {
        match File::options().write(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
        {
            Err(error) if is_fifo && error.raw_os_error() == Some(libc::ENXIO) => {
                if began.elapsed() > FIFO_PATIENCE {
                    return Err(error);
                }
                std::thread::sleep(Duration::from_millis(5));
            }
            outcome => return outcome,
        }
    }
}

/// A closed pipe or a limit on file size gives an error, and not the signal that would end the host.
pub fn write_all(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    super::signals::discarding(&[libc::SIGPIPE, libc::SIGXFSZ], || {
        while !bytes.is_empty() {
            match file.write(bytes) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => bytes = &bytes[written..],
                Err(error) if error.kind() == ErrorKind::WouldBlock => wait_for_room(file),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    })
}

fn wait_for_room(file: &File) {
    let mut poll = libc::pollfd { fd: file.as_raw_fd(), events: libc::POLLOUT, revents: 0 };
    // SAFETY: the struct is valid, and there is no timeout or signal mask.
    let _ = unsafe { syscall!(SYS_ppoll, &raw mut poll, 1, 0, 0) };
}

/// Gives `file` the owner, mode and access list of the one at `path`, and never wider access. If that
/// is not permitted and the old file can be overwritten instead, this fails.
fn copy_access(path: &Path, old: &Metadata, file: &File) -> io::Result<()> {
    let has_same_owner = fchown(file, Some(old.uid()), Some(old.gid())).is_ok();
    if !has_same_owner && File::options().write(true).open(path).is_ok() {
        return Err(ErrorKind::PermissionDenied.into());
    }
    let has_same_group = has_same_owner || fchown(file, None, Some(old.gid())).is_ok();
    let mut list = vec![0u8; 1 << 16];
    let path = c_path(path);
    let name = c"system.posix_acl_access".as_ptr();
    // SAFETY: the strings are terminated, and `list` is as long as stated.
    let has_same_list = unsafe {
        match syscall!(SYS_getxattr, path.as_ptr(), name, list.as_mut_ptr(), list.len()) {
            Ok(length) => {
                syscall!(SYS_fsetxattr, file.as_raw_fd(), name, list.as_ptr(), length, 0).is_ok()
            }
            Err(_) => {
                // The directory may have given the new file a list that the old one lacks.
                let _ = syscall!(SYS_fremovexattr, file.as_raw_fd(), name);
                true
            }
        }
    };
    let kept_bits = if has_same_group && has_same_list { 0o777 } else { 0o707 };
    let mode = old.mode() & kept_bits;
    // Some file systems have one mode for all files, and refuse to set it.
    if file.metadata()?.mode() & 0o777 == mode {
        return Ok(());
    }
    file.set_permissions(Permissions::from_mode(mode))
}

fn fill(file: &File, content: Content<'_>, durability: Durability) -> io::Result<()> {
    super::signals::discarding(&[libc::SIGXFSZ], || {
        let mut buffered = BufWriter::with_capacity(BUFFER_BYTES, file);
        content(&mut buffered).and_then(|()| buffered.flush())
    })?;
    if durability == Durability::OnDisk { file.sync_data() } else { Ok(()) }
}

/// The `tempfile` crate would have `std` call the host's `malloc`, and abort if that fails.
fn temporary_beside(path: &Path) -> PathBuf {
    path.with_file_name(format!(
        ".perfcore-{}-{}",
        thread::id(),
        clock::now_ns(libc::CLOCK_REALTIME)
    ))
}

/// Whether `write_file` could overwrite it or replace it. This changes nothing.
pub fn check_writable(path: &Path) -> io::Result<()> {
    match File::options().write(true).open(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
            let temporary = temporary_beside(path);
            File::create_new(&temporary).and_then(|_| fs::remove_file(&temporary))
        }
        opened => opened.map(drop),
    }
}

fn replace(
    path: &Path,
    old: Option<&Metadata>,
    content: Content<'_>,
    durability: Durability,
) -> io::Result<File> {
    let mode = if old.is_some() { 0o600 } else { 0o666 };
    let temporary = temporary_beside(path);
    let file = File::options().write(true).create_new(true).mode(mode).open(&temporary)?;
    let finish = || {
        old.map_or(Ok(()), |old| copy_access(path, old, &file))?;
        fill(&file, content, durability)?;
        fs::rename(&temporary, path)
    };
    finish().inspect_err(|_| _ = fs::remove_file(&temporary))?;
    Ok(file)
}

/// Writes a new file and renames it. One that cannot be replaced is overwritten: it has other names,
/// an owner or group that we cannot give, is a mount point, or is in a directory that may not be changed.
pub fn write_file(path: &Path, content: Content<'_>, durability: Durability) -> io::Result<File> {
    let old = match fs::metadata(path) {
        Ok(old) if old.is_file() => old,
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => return replace(path, None, content, durability),
    };
    if old.nlink() == 1 {
        let irreplaceable =
            [ErrorKind::PermissionDenied, ErrorKind::ResourceBusy, ErrorKind::ReadOnlyFilesystem];
        match replace(path, Some(&old), content, durability) {
            Err(error) if irreplaceable.contains(&error.kind()) => {}
            outcome => return outcome,
        }
    }
    let file = File::options().write(true).truncate(true).open(path)?;
    fill(&file, content, durability)?;
    Ok(file)
}
