//! Holds back the signals that would end the program before its files are written, and takes them one by one.

use std::mem::zeroed;
use std::ptr::null;
use std::time::Duration;

/// These are about this process itself. Any other may have been sent to ask something of a command.
const OUR_OWN: [i32; 11] = [
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGSEGV,
    libc::SIGSYS,
    libc::SIGTRAP,
    libc::SIGPIPE,
    libc::SIGXCPU,
    libc::SIGXFSZ,
    libc::SIGTTIN,
    libc::SIGTTOU,
];

pub struct Signal {
    pub number: i32,
    /// `None` for the kernel, which gives the terminal's signals to the whole process group.
    sender: Option<i32>,
}

impl Signal {
    /// Whether the command with that pid would have got it in our place, and has not.
    pub fn is_meant_for(&self, command: i32) -> bool {
        // A hang-up goes only to the leader of the session.
        // SAFETY: takes no pointer.
        let is_hang_up =
            self.number == libc::SIGHUP && unsafe { libc::getsid(0) == libc::getpid() };
        self.number != libc::SIGCHLD && self.sender.map_or(is_hang_up, |sender| sender != command)
    }

    pub fn asks_to_stop(&self) -> bool {
        // `nohup` ignores a hang-up for us.
        let is_hang_up = self.number == libc::SIGHUP && !is_ignored(libc::SIGHUP);
        is_hang_up || [libc::SIGINT, libc::SIGQUIT, libc::SIGTERM].contains(&self.number)
    }
}

fn set_of(signals: impl IntoIterator<Item = i32>) -> libc::sigset_t {
    // SAFETY: an empty set is all zeros.
    let mut set = unsafe { zeroed() };
    for signal in signals {
        // SAFETY: the set is initialised.
        unsafe { libc::sigaddset(&mut set, signal) };
    }
    set
}

/// Returns the mask before.
fn change_mask(how: i32, set: &libc::sigset_t) -> libc::sigset_t {
    let mut previous = set_of([]);
    // SAFETY: both sets are initialised.
    unsafe { libc::pthread_sigmask(how, set, &mut previous) };
    previous
}

fn is_ignored(signal: i32) -> bool {
    // SAFETY: the struct is valid as zeros, and nothing is changed.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(signal, null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

fn set_ignored(signal: i32, should: bool) {
    // SAFETY: no handler is involved.
    unsafe { libc::signal(signal, if should { libc::SIG_IGN } else { libc::SIG_DFL }) };
}

/// Lets a signal do to this process what it would have done.
pub fn obey(signal: i32) {
    let previous = change_mask(libc::SIG_UNBLOCK, &set_of([signal]));
    // SAFETY: takes no pointer.
    unsafe { libc::raise(signal) };
    change_mask(libc::SIG_SETMASK, &previous);
}

/// Ends as the command did, but leaves no core dump in the place of its own.
pub fn die_of(signal: i32) -> i32 {
    // SAFETY: takes no pointer.
    unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0) };
    set_ignored(signal, false);
    obey(signal);
    128 + signal
}

/// It remembers what the program inherited, which a command gets too.
#[derive(Clone, Copy)]
pub struct Signals {
    inherited_mask: libc::sigset_t,
    ignored_children: bool,
    ignored_pipes: bool,
}

fn awaited() -> libc::sigset_t {
    // libc keeps its own two out of any set.
    set_of((1..=libc::SIGRTMAX()).filter(|signal| !OUR_OWN.contains(signal)))
}

impl Signals {
    pub fn hold_back() -> Self {
        let signals = Self {
            inherited_mask: change_mask(libc::SIG_BLOCK, &awaited()),
            ignored_children: is_ignored(libc::SIGCHLD),
            ignored_pipes: is_ignored(libc::SIGPIPE),
        };
        // Otherwise the kernel would discard the command's exit status.
        set_ignored(libc::SIGCHLD, false);
        set_ignored(libc::SIGPIPE, true);
        signals
    }

    /// It is safe between `fork` and `exec`.
    pub fn restore(&self) {
        set_ignored(libc::SIGCHLD, self.ignored_children);
        set_ignored(libc::SIGPIPE, self.ignored_pipes);
        change_mask(libc::SIG_SETMASK, &self.inherited_mask);
    }

    pub fn next(&self, timeout: Duration) -> Option<Signal> {
        let timeout = libc::timespec {
            tv_sec: timeout.as_secs() as _,
            tv_nsec: timeout.subsec_nanos().into(),
        };
        // SAFETY: the struct is valid as zeros, and has a pid for a signal that a process sent.
        unsafe {
            let mut info: libc::siginfo_t = zeroed();
            let number = libc::sigtimedwait(&awaited(), &mut info, &timeout);
            let sender = (info.si_code <= libc::SI_USER).then(|| info.si_pid());
            (number > 0).then_some(Signal { number, sender })
        }
    }
}
