//! Memory that a program shares with the process that serves it. It takes no descriptor, so the
//! program may close any.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

use super::mapping::Mmap;
use super::process;
use super::thread::pthread_result;
use crate::sys::{Errno, Fd, SysResult, syscall};

pub const REPLY_BYTES: usize = 512;

pub type Words = [AtomicU64; 1 << 14];

#[repr(C)]
pub struct Mailbox {
    /// The server holds it until the program may exit. If the server dies first, the kernel unlocks it.
    server_is_busy: UnsafeCell<libc::pthread_mutex_t>,
    program: AtomicI32,
    is_served: AtomicU32,
    is_leaving: AtomicU32,
    reply: [AtomicU8; REPLY_BYTES],
    pub words: Words,
}

// SAFETY: the mutex is used only through libc, and the rest is atomic.
unsafe impl Sync for Mailbox {}

/// Dropping it lets the program exit. Only the thread that locked a mutex may unlock it, so it is not `Send`.
pub struct Serving<'a>(&'a UnsafeCell<libc::pthread_mutex_t>);

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        // SAFETY: this thread has it locked.
        unsafe { libc::pthread_mutex_unlock(self.0.get()) };
    }
}

impl Mailbox {
    /// With the descriptor by which the server finds it.
    pub fn create() -> SysResult<(&'static Self, Fd)> {
        // Growing it beyond that limit would raise SIGXFSZ.
        if process::file_size_limit()?.soft < size_of::<Self>() as u64 {
            return Err(Errno(libc::EFBIG));
        }
        // SAFETY: the name is terminated.
        let file = unsafe {
            let file =
                Fd(syscall!(SYS_memfd_create, c"perfcore".as_ptr(), libc::MFD_CLOEXEC)? as i32);
            syscall!(SYS_ftruncate, file.raw(), size_of::<Self>())?;
            file
        };
        // SAFETY: it has just been made.
        let mailbox = unsafe { Self::open(file.raw()) }?;
        mailbox.program.store(process::id(), Relaxed);
        // Zeros are a free mutex. This maps libc's code, which would otherwise fault in `leave`.
        mailbox.wait_for_server();
        Ok((mailbox, file))
    }

    /// A forked child does not get it.
    ///
    /// # Safety
    ///
    /// The descriptor must be one that `create` made, in this process or another.
    pub unsafe fn open(descriptor: i32) -> SysResult<&'static Self> {
        let mapping = Mmap::shared(descriptor, size_of::<Self>())?;
        // SAFETY: it is never unmapped, and any bytes make a valid value.
        Ok(unsafe { &*mapping.leak().cast() })
    }

    /// # Safety
    ///
    /// This may be called once for each mailbox, before `announce_ready`.
    pub unsafe fn serve(&self) -> SysResult<Serving<'_>> {
        // SAFETY: the attributes are initialised before use, and the program does not touch the
        // mutex before `is_served`.
        unsafe {
            let mut attributes = std::mem::zeroed();
            libc::pthread_mutexattr_init(&mut attributes);
            libc::pthread_mutexattr_setpshared(&mut attributes, libc::PTHREAD_PROCESS_SHARED);
            libc::pthread_mutexattr_setrobust(&mut attributes, libc::PTHREAD_MUTEX_ROBUST);
            pthread_result(libc::pthread_mutex_init(self.server_is_busy.get(), &attributes))?;
            pthread_result(libc::pthread_mutex_lock(self.server_is_busy.get()))?;
        }
        Ok(Serving(&self.server_is_busy))
    }

    pub fn program(&self) -> i32 {
        self.program.load(Relaxed)
    }

    pub fn announce_ready(&self) {
        self.is_served.store(1, Release);
    }

    pub fn is_served(&self) -> bool {
        self.is_served.load(Acquire) != 0
    }

    /// Returns whether the program is waiting in `leave`.
    pub fn wait_for_leaving(&self, most: Duration) -> bool {
        let timeout =
            libc::timespec { tv_sec: most.as_secs() as _, tv_nsec: most.subsec_nanos().into() };
        // SAFETY: both pointers are live.
        let _ = unsafe {
            syscall!(SYS_futex, self.is_leaving.as_ptr(), libc::FUTEX_WAIT, 0, &raw const timeout)
        };
        self.is_leaving.load(Acquire) != 0
    }

    pub fn set_reply(&self, text: &str) {
        let bytes = text.bytes().chain(std::iter::repeat(0));
        self.reply.iter().zip(bytes).for_each(|(cell, byte)| cell.store(byte, Relaxed));
    }

    /// Tells the server, and waits until it is done or dead.
    pub fn leave(&self) {
        self.is_leaving.store(1, Release);
        // SAFETY: the word is live.
        let _ = unsafe { syscall!(SYS_futex, self.is_leaving.as_ptr(), libc::FUTEX_WAKE, 1) };
        self.wait_for_server();
    }

    fn wait_for_server(&self) {
        // SAFETY: the mutex is zeros, or the server has initialised it.
        unsafe {
            libc::pthread_mutex_lock(self.server_is_busy.get());
            libc::pthread_mutex_unlock(self.server_is_busy.get());
        }
    }

    /// Padded with zeros.
    pub fn reply(&self) -> [u8; REPLY_BYTES] {
        self.reply.each_ref().map(|cell| cell.load(Relaxed))
    }
}
