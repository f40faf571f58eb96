//! The calling thread: who it is, what it has used, and when it exits.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::loader::pin_object;
use crate::sys::{Errno, SysResult, syscall};

/// Tells living threads apart in one instruction. A new thread may get an exited one's value.
#[inline(always)]
pub fn pointer() -> usize {
    let pointer: usize;
    // SAFETY: reads the thread pointer as each architecture's TLS ABI defines it.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(pure, nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(pure, nomem, nostack, preserves_flags));
    }
    pointer
}

pub fn id() -> i32 {
    // SAFETY: takes no argument.
    unsafe { syscall!(SYS_gettid) }.map_or(0, |tid| tid as i32)
}

/// The same as libc remembers it, with no system call.
#[inline(always)]
pub fn cached_id() -> i32 {
    let mut clock: libc::clockid_t = 0;
    // SAFETY: the calling thread is alive, and `clock` is writable.
    unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
    // The number of a thread's CPU clock is made from its id.
    !(clock >> 3)
}

/// Reads `cached_id` with one load, where the kernel says where libc keeps it.
#[derive(Clone, Copy)]
pub struct IdReader {
    /// From the thread pointer, and the same in every thread. Zero if it is not known.
    offset: isize,
}

impl IdReader {
    pub fn new() -> Self {
        let mut address: usize = 0;
        // SAFETY: the kernel writes one pointer.
        let _ = unsafe { syscall!(SYS_prctl, libc::PR_GET_TID_ADDRESS, &raw mut address) };
        let offset = address.wrapping_sub(pointer()) as isize;
        // libc's record of a thread lies beside its thread pointer, and is smaller than this.
        let reader = Self { offset: if offset.unsigned_abs() < 4096 { offset } else { 0 } };
        if reader.id() == cached_id() { reader } else { Self { offset: 0 } }
    }

    #[inline(always)]
    pub fn id(self) -> i32 {
        self.id_by_load().unwrap_or_else(cached_id)
    }

    #[inline(always)]
    pub fn id_by_load(self) -> Option<i32> {
        let address = pointer().wrapping_add_signed(self.offset);
        // SAFETY: it lies in libc's record of the calling thread.
        (self.offset != 0).then(|| unsafe { ptr::with_exposed_provenance::<i32>(address).read() })
    }
}

/// Long enough to leave the CPU. It is no cancellation point.
pub fn sleep_briefly() {
    let time = libc::timespec { tv_sec: 0, tv_nsec: 20_000 };
    // SAFETY: the struct is valid, and the rest of the time is not asked for.
    let _ = unsafe { syscall!(SYS_nanosleep, &raw const time, 0) };
}

/// Whether this process has such a thread.
pub fn exists(tid: i32) -> bool {
    // SAFETY: takes no pointer, and signal 0 is not sent.
    let answer = unsafe { syscall!(SYS_tgkill, std::process::id(), tid, 0) };
    answer != Err(Errno(libc::ESRCH))
}

/// `who` is RUSAGE_THREAD or RUSAGE_SELF.
pub fn usage(who: i32) -> SysResult<libc::rusage> {
    let mut usage = MaybeUninit::<libc::rusage>::uninit();
    // SAFETY: the kernel fills the whole struct when it succeeds.
    unsafe { syscall!(SYS_getrusage, who, usage.as_mut_ptr()).map(|_| usage.assume_init()) }
}

/// Sets the thread's name to what it is, which changes nothing but makes the kernel report it.
pub fn announce_name() -> SysResult<()> {
    let mut name = [0u8; 16];
    // SAFETY: a name takes at most 16 bytes with its terminator.
    unsafe {
        syscall!(SYS_prctl, libc::PR_GET_NAME, name.as_mut_ptr())?;
        syscall!(SYS_prctl, libc::PR_SET_NAME, name.as_ptr()).map(drop)
    }
}

/// Takes now any fault that the next `BYTES` of stack would cause. At most one page's worth.
#[inline(never)]
pub fn touch_stack<const BYTES: usize>() {
    let mut area = MaybeUninit::<[u8; BYTES]>::uninit();
    // Without this the compiler may shrink the area to the byte that is written.
    let lowest = std::hint::black_box(area.as_mut_ptr().cast::<u8>());
    // SAFETY: points into `area`.
    unsafe { lowest.write_volatile(0) }
}

/// One word for each thread, handed to a function when the thread exits.
///
/// This is a pthread key, because `exit` runs `thread_local!` destructors before the host's
/// `atexit` handlers, which may still be measuring.
pub struct ExitHook {
    /// The key plus one.
    key: AtomicU64,
    on_exit: extern "C" fn(*mut c_void),
}

impl ExitHook {
    pub const fn new(on_exit: extern "C" fn(*mut c_void)) -> Self {
        Self { key: AtomicU64::new(0), on_exit }
    }

    /// Zero until it is set.
    pub fn get(&self) -> usize {
        match self.key.load(Acquire).checked_sub(1) {
            // SAFETY: the key was created and is never deleted.
            Some(key) => unsafe { libc::pthread_getspecific(key as libc::pthread_key_t) }.addr(),
            None => 0,
        }
    }

    pub fn set(&self, word: usize) -> SysResult<()> {
        // SAFETY: the key is live, and the value is never dereferenced.
        pthread_result(unsafe {
            libc::pthread_setspecific(self.key()?, ptr::without_provenance(word))
        })
    }

    fn key(&self) -> SysResult<libc::pthread_key_t> {
        if self.key.load(Acquire) == 0 {
            pin_object(self.on_exit as *const c_void);
            let mut key = 0;
            // SAFETY: `key` is writable, and is deleted only if no thread has seen it.
            unsafe {
                pthread_result(libc::pthread_key_create(&mut key, Some(self.on_exit)))?;
                if self.key.compare_exchange(0, u64::from(key) + 1, AcqRel, Acquire).is_err() {
                    libc::pthread_key_delete(key);
                }
            }
        }
        Ok((self.key.load(Acquire) - 1) as libc::pthread_key_t)
    }
}

pub(in crate::sys) fn pthread_result(code: i32) -> SysResult<()> {
    if code == 0 { Ok(()) } else { Err(Errno(code)) }
}
