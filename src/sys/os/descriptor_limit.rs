//! The numbers between the soft and the hard `RLIMIT_NOFILE`.
//!
//! A descriptor there stays usable once the soft limit is back in place. It costs the host none of
//! its range, and if the host closes it, no file of the host's can get its number.

use super::lock::{Mutex, MutexGuard};
use super::process::{self, Limit};
use super::process_local::ProcessLocal;
use crate::sys::{Fd, SysResult, syscall};

/// Beyond this, growing the descriptor table would slow every `fork` of the host's.
const HIGHEST_LIMIT_WORTH_PASSING: u64 = 1 << 15;

static CHANGING: ProcessLocal<Mutex<()>> = ProcessLocal::new();

/// The right to raise the soft limit, which one thread has at a time. Dropping it puts the limit back.
pub struct LimitLock {
    /// As the host has set it.
    pub limit: Limit,
    raised_to: Option<Limit>,
    _exclusive: MutexGuard<'static, ()>,
}

impl LimitLock {
    pub fn wait() -> SysResult<Self> {
        Self::new(CHANGING.get_or_init(Mutex::default)?.lock())
    }

    fn new(exclusive: MutexGuard<'static, ()>) -> SysResult<Self> {
        Ok(Self { limit: process::descriptor_limit()?, raised_to: None, _exclusive: exclusive })
    }

    /// One below the hard limit, so that it can be told from what a host would raise it to.
    pub fn ceiling(&self) -> u64 {
        self.limit.hard.saturating_sub(1).max(self.limit.soft)
    }

    pub fn is_raised(&self) -> bool {
        self.raised_to.is_some()
    }

    pub fn raise(&mut self) -> SysResult<()> {
        if !self.is_raised() {
            let raised = Limit { soft: self.ceiling(), ..self.limit };
            self.limit = process::replace_descriptor_limit(raised)?;
            self.raised_to = Some(raised);
        }
        Ok(())
    }
}

impl Drop for LimitLock {
    fn drop(&mut self) {
        if let Some(raised) = self.raised_to
            && let Ok(replaced) = process::replace_descriptor_limit(self.limit)
            && replaced != raised
        {
            // A limit that the host set meanwhile stands.
            let _ = process::replace_descriptor_limit(replaced);
        }
    }
}

/// Gives it a number above the soft limit, if there is room and that takes no waiting.
pub fn move_above_soft_limit(fd: Fd) -> Fd {
    let copy = || {
        let mut lock =
            LimitLock::new(CHANGING.get_or_init(Mutex::default).ok()?.try_lock()?).ok()?;
        let soft = lock.limit.soft;
        if fd.raw() as u64 >= soft || soft == lock.ceiling() || soft > HIGHEST_LIMIT_WORTH_PASSING {
            return None;
        }
        lock.raise().ok()?;
        fd.duplicate_from(soft).ok()
    };
    copy().unwrap_or(fd)
}

/// Grows the descriptor table to hold that number. Each growth waits for all CPUs.
pub fn grow_descriptor_table(number: u64) {
    // SAFETY: takes no pointer.
    let spare = unsafe { syscall!(SYS_eventfd2, 0, libc::EFD_CLOEXEC) }.map(|fd| Fd(fd as i32));
    let _ = spare.and_then(|spare| spare.duplicate_from(number));
}
