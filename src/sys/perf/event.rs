//! Opening a perf event, and the calls on its descriptor.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use perf_event_open_sys::bindings as abi;

use crate::sys::{Errno, Fd, SysResult, syscall};

pub type Attr = abi::perf_event_attr;

/// Whose work an event measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub tid: i32,
    pub cpu: i32,
}

impl Target {
    pub const CALLER: Self = Self { tid: 0, cpu: -1 };

    /// Where to try an event: on a whole CPU or, for -1, on the caller.
    pub fn for_trial(cpu: i32) -> Self {
        if cpu < 0 { Self::CALLER } else { Self { tid: -1, cpu } }
    }
}

/// A disabled event with every other attribute at the kernel's default.
#[inline]
pub fn new_attr(kind: u32, config: u64) -> Attr {
    let mut attr = Attr { type_: kind, size: size_of::<Attr>() as u32, config, ..Attr::default() };
    attr.set_disabled(1);
    attr
}

/// An event that counts nothing and that anyone may open, for its ring or its other records.
pub fn dummy_attr() -> Attr {
    let mut attr = new_attr(abi::PERF_TYPE_SOFTWARE, abi::PERF_COUNT_SW_DUMMY.into());
    attr.set_exclude_kernel(1);
    attr
}

pub fn report_mappings(attr: &mut Attr, should: bool) {
    attr.set_mmap(should.into());
    attr.set_mmap2(should.into());
    attr.set_mmap_data(should.into());
}

/// `None` is the kernel's own perf clock.
pub fn set_clock(attr: &mut Attr, clock: Option<i32>) {
    attr.set_use_clockid(clock.is_some().into());
    attr.clockid = clock.unwrap_or(0);
}

/// An attribute that only newer kernels know.
pub struct Feature {
    turn_on: fn(&mut Attr),
    /// A failure may have other causes, so only success is remembered.
    has_worked: AtomicBool,
}

impl Feature {
    pub const fn new(turn_on: fn(&mut Attr)) -> Self {
        Self { turn_on, has_worked: AtomicBool::new(false) }
    }

    pub fn is_supported(&self) -> bool {
        if !self.has_worked.load(Relaxed) {
            let mut attr = dummy_attr();
            (self.turn_on)(&mut attr);
            self.has_worked.fetch_or(open(&attr, Target::CALLER, Link::Alone).is_ok(), Relaxed);
        }
        self.has_worked.load(Relaxed)
    }
}

/// Whether the caller may measure itself, at a tenth of the cost of trying. The kernel checks that
/// before it rejects an impossible period.
pub fn check_permission(in_kernel: bool) -> SysResult<()> {
    let mut attr = dummy_attr();
    attr.set_exclude_kernel((!in_kernel).into());
    attr.sample_period = u64::MAX;
    match open(&attr, Target::CALLER, Link::Alone) {
        Ok(_) | Err(Errno(libc::EINVAL)) => Ok(()),
        Err(errno) => Err(errno),
    }
}

/// How a new event relates to one that is open.
#[derive(Clone, Copy)]
pub enum Link {
    Alone,
    InGroupOf(PerfFd),
    /// It writes to that event's ring from its first record on.
    WritingTo(PerfFd),
}

/// The only call of `perf_event_open` that can yield a descriptor. It is close-on-exec.
pub fn open(attr: &Attr, target: Target, link: Link) -> SysResult<Fd> {
    // On E2BIG the kernel writes its own size into the struct.
    let mut attr = *attr;
    let other = match link {
        Link::Alone => -1,
        Link::InGroupOf(other) | Link::WritingTo(other) => other.0,
    };
    let mut flags = abi::PERF_FLAG_FD_CLOEXEC;
    if let Link::WritingTo(_) = link {
        flags |= abi::PERF_FLAG_FD_OUTPUT | abi::PERF_FLAG_FD_NO_GROUP;
    }
    // SAFETY: `attr` is writable and as long as it says.
    unsafe { syscall!(SYS_perf_event_open, &raw mut attr, target.tid, target.cpu, other, flags) }
        .map(|fd| Fd(fd as i32))
}

/// Whether `perf_event_open` reaches the kernel's implementation. That rejects unknown flags
/// before it checks any permission, so another answer comes from a filter or a missing call.
pub fn open_reaches_kernel() -> bool {
    // The kernel does not get as far as the attribute, but valgrind reads it.
    let mut attr = dummy_attr();
    // SAFETY: `attr` is writable and as long as it says.
    let answer =
        unsafe { syscall!(SYS_perf_event_open, &raw mut attr, 0, -1i32, -1i32, usize::MAX) };
    answer == Err(Errno(libc::EINVAL))
}

/// A borrowed perf event descriptor.
#[derive(Clone, Copy, Debug)]
pub struct PerfFd(pub(super) i32);

impl Fd {
    pub fn perf_fd(&self) -> PerfFd {
        PerfFd(self.0)
    }
}

impl PerfFd {
    pub fn raw(self) -> i32 {
        self.0
    }

    fn control(self, request: u32, value: usize) -> SysResult<()> {
        // SAFETY: the callers below pass only requests that take an integer.
        unsafe { syscall!(SYS_ioctl, self.0, request, value) }.map(drop)
    }

    pub fn enable(self) -> SysResult<()> {
        self.control(abi::ENABLE, 0)
    }

    pub fn disable(self) -> SysResult<()> {
        self.control(abi::DISABLE, 0)
    }

    pub fn enable_group(self) -> SysResult<()> {
        self.control(abi::ENABLE, abi::PERF_IOC_FLAG_GROUP as usize)
    }

    pub fn reset(self) -> SysResult<()> {
        self.control(abi::RESET, 0)
    }

    /// Enables a sampler, and adds `samples` to the number after which it disables itself.
    pub fn refresh(self, samples: u32) -> SysResult<()> {
        self.control(abi::REFRESH, samples as usize)
    }

    /// Makes this event write to the ring that `owner` has mapped.
    pub fn redirect_to(self, owner: PerfFd) -> SysResult<()> {
        self.control(abi::SET_OUTPUT, owner.0 as usize)
    }

    /// The number that the kernel gave this event, and gives no other until it reboots.
    pub fn id(self) -> SysResult<u64> {
        let mut id: u64 = 0;
        // SAFETY: this request writes one u64.
        unsafe { syscall!(SYS_ioctl, self.0, abi::ID, &raw mut id) }.map(|_| id)
    }

    /// Whether its thread has exited, and so has every thread that inherited it.
    pub fn has_hung_up(self) -> bool {
        let mut poll = libc::pollfd { fd: self.0, events: 0, revents: 0 };
        let at_once = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: both structs are valid, and there is no signal mask.
        let _ = unsafe { syscall!(SYS_ppoll, &raw mut poll, 1, &raw const at_once) };
        poll.revents & libc::POLLHUP != 0
    }

    /// Fills `words`, whose length must match the event's read format.
    pub fn read(self, words: &mut [u64]) -> SysResult<()> {
        let bytes = size_of_val(words);
        // SAFETY: `words` is writable for `bytes`.
        let read = unsafe { syscall!(SYS_read, self.0, words.as_mut_ptr(), bytes) }?;
        if read == bytes { Ok(()) } else { Err(Errno(libc::EIO)) }
    }
}
