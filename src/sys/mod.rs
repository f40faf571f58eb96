//! Safe wrappers around the kernel and libc.

pub mod cancellation;
pub mod os;
pub mod perf;
pub mod proc;
pub mod text;

use std::{fmt, io};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub i32);

pub type SysResult<T> = Result<T, Errno>;

impl Errno {
    pub fn last() -> Self {
        io::Error::last_os_error().into()
    }

    pub fn set(self) {
        // SAFETY: libc returns a valid pointer to the calling thread's errno.
        unsafe { *libc::__errno_location() = self.0 }
    }
}

impl fmt::Display for Errno {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        io::Error::from_raw_os_error(self.0).fmt(formatter)
    }
}

/// Shows an errno in fewer words, for code that may not allocate.
pub struct Brief(pub Errno);

impl fmt::Display for Brief {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Errno(errno) = self.0;
        write!(formatter, "{} (os error {errno})", io::Error::from_raw_os_error(errno).kind())
    }
}

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        Self(error.raw_os_error().unwrap_or(libc::EIO))
    }
}

/// Makes a system call and leaves errno as it was.
///
/// libc's wrappers do not suit a measured block. Several are cancellation points, which would
/// unwind through Rust, and each is another page of code or thread data that could fault.
macro_rules! syscall {
    ($number:ident $(, $argument:expr)* $(,)?) => {
        $crate::sys::raw_syscall(libc::$number, [$($argument as usize),*])
    };
}
pub(crate) use syscall;

/// # Safety
///
/// The arguments must be valid for that call, and what it does must break no rule of Rust's.
#[inline(always)]
unsafe fn raw_syscall<const N: usize>(number: i64, given: [usize; N]) -> SysResult<usize> {
    let argument = |index: usize| given.get(index).copied().unwrap_or(0);
    let result: isize;
    // SAFETY: this is the kernel's calling convention; the caller vouches for the arguments.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "syscall", inlateout("rax") number => result,
            in("rdi") argument(0), in("rsi") argument(1), in("rdx") argument(2),
            in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _, options(nostack),
        );
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            "svc 0", in("x8") number, inlateout("x0") argument(0) => result,
            in("x1") argument(1), in("x2") argument(2), in("x3") argument(3),
            in("x4") argument(4), in("x5") argument(5), options(nostack),
        );
    }
    match result {
        -4095..=-1 => Err(Errno(-result as i32)),
        _ => Ok(result as usize),
    }
}

/// A descriptor that this library opened, closed on drop.
#[derive(Debug)]
pub struct Fd(i32);

impl Fd {
    pub fn raw(&self) -> i32 {
        self.0
    }

    /// A close-on-exec copy with the first free number from `lowest` on.
    pub fn duplicate_from(&self, lowest: u64) -> SysResult<Self> {
        // SAFETY: takes no pointer.
        unsafe { syscall!(SYS_fcntl, self.0, libc::F_DUPFD_CLOEXEC, lowest) }
            .map(|fd| Self(fd as i32))
    }
}

impl Drop for Fd {
    fn drop(&mut self) {
        // SAFETY: takes no pointer. Linux frees the descriptor whatever it returns.
        let _ = unsafe { syscall!(SYS_close, self.0) };
    }
}
