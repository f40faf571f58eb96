//! Waiting on several descriptors: epoll, a timer and a doorbell.
//!
//! The timer and the doorbell are never read. A thread of the library's waits on them, and the host
//! could put its own file at that number between a check and the `read`. They are polled
//! edge-triggered instead, so that each tick or ring is reported once.

use std::mem::MaybeUninit;
use std::time::Duration;

use super::marked_fd::MarkedFd;
use crate::sys::{Errno, Fd, SysResult, syscall};

fn descriptor(result: SysResult<usize>) -> SysResult<MarkedFd> {
    MarkedFd::new(Fd(result? as i32))
}

pub struct Ready {
    pub token: u64,
    pub has_hung_up: bool,
}

/// Each call fails with EBADF if the host has closed or replaced the descriptor.
pub struct Epoll(MarkedFd);

impl Epoll {
    pub fn new() -> SysResult<Self> {
        // SAFETY: takes no pointer.
        descriptor(unsafe { syscall!(SYS_epoll_create1, libc::EPOLL_CLOEXEC) }).map(Self)
    }

    pub fn fd(&self) -> SysResult<i32> {
        self.0.checked()
    }

    fn control(&self, operation: i32, fd: i32, events: i32, token: u64) -> SysResult<()> {
        let event = libc::epoll_event { events: events as u32, u64: token };
        // SAFETY: `event` is readable.
        unsafe { syscall!(SYS_epoll_ctl, self.fd()?, operation, fd, &raw const event) }.map(drop)
    }

    pub fn add(&self, fd: i32, token: u64) -> SysResult<()> {
        self.control(libc::EPOLL_CTL_ADD, fd, libc::EPOLLIN, token)
    }

    pub fn add_edge_triggered(&self, fd: i32, token: u64) -> SysResult<()> {
        self.control(libc::EPOLL_CTL_ADD, fd, libc::EPOLLIN | libc::EPOLLET, token)
    }

    pub fn remove(&self, fd: i32) -> SysResult<()> {
        self.control(libc::EPOLL_CTL_DEL, fd, 0, 0)
    }

    /// A signal yields none.
    pub fn wait(&self, timeout_ms: i32) -> SysResult<impl Iterator<Item = Ready> + use<>> {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; 64];
        // SAFETY: `events` is writable for its length, and there is no signal mask.
        let ready = unsafe {
            syscall!(SYS_epoll_pwait, self.fd()?, events.as_mut_ptr(), events.len(), timeout_ms)
        };
        let ready = if ready == Err(Errno(libc::EINTR)) { 0 } else { ready? };
        let hung_up = (libc::EPOLLHUP | libc::EPOLLERR) as u32;
        Ok(events
            .into_iter()
            .take(ready)
            .map(move |event| Ready { token: event.u64, has_hung_up: event.events & hung_up != 0 }))
    }
}

/// An eventfd by which one thread wakes another.
pub struct Doorbell(MarkedFd);

impl Doorbell {
    pub fn new() -> SysResult<Self> {
        // SAFETY: takes no pointer.
        descriptor(unsafe { syscall!(SYS_eventfd2, 0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) })
            .map(Self)
    }

    pub fn fd(&self) -> SysResult<i32> {
        self.0.checked()
    }

    pub fn ring(&self) -> SysResult<()> {
        let one: u64 = 1;
        // SAFETY: `one` is readable. This would fail only after 2^64 rings.
        let _ = unsafe { syscall!(SYS_write, self.fd()?, &raw const one, 8) };
        Ok(())
    }
}

/// A periodic timerfd.
pub struct Timer(MarkedFd);

impl Timer {
    pub fn every(interval: Duration) -> SysResult<Self> {
        let time = libc::timespec {
            tv_sec: interval.as_secs() as i64,
            tv_nsec: interval.subsec_nanos().into(),
        };
        let setting = libc::itimerspec { it_interval: time, it_value: time };
        let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
        // SAFETY: `setting` is readable.
        unsafe {
            let timer = descriptor(syscall!(SYS_timerfd_create, libc::CLOCK_MONOTONIC, flags))?;
            syscall!(SYS_timerfd_settime, timer.checked()?, 0, &raw const setting)?;
            Ok(Self(timer))
        }
    }

    pub fn fd(&self) -> SysResult<i32> {
        self.0.checked()
    }

    /// After a tick, the kernel schedules the next only when asked about the timer. Unlike a `read`,
    /// this question changes no file of the host's.
    pub fn rearm(&self) -> SysResult<()> {
        let mut setting = MaybeUninit::<libc::itimerspec>::uninit();
        // SAFETY: `setting` is writable.
        let asked = unsafe { syscall!(SYS_timerfd_gettime, self.fd()?, setting.as_mut_ptr()) };
        // The host may have replaced it since the check.
        asked.map(drop).map_err(|errno| self.fd().err().unwrap_or(errno))
    }
}
