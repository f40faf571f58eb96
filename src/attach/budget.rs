//! Keeps an attach from taking the host's descriptors.

use crate::error::{Context, Error, Remedy, Result};
use crate::sys::Fd;
use crate::sys::os::descriptor_limit::{LimitLock, grow_descriptor_table};
use crate::sys::os::process::Limit;
use crate::sys::perf::tagged_fd::OwnedEvent;
use crate::sys::proc::procfs::PROC;

/// Growing the descriptor table waits for all CPUs. From this many on, it is grown in one step.
const WORTH_GROWING: u64 = 64;

#[derive(Clone, Copy, Debug)]
pub struct BudgetRules {
    /// The share of the soft limit that the process may have open afterwards.
    pub ratio: f32,
    /// Whether descriptors may go between the soft limit and the hard one.
    pub may_borrow: bool,
}

impl Default for BudgetRules {
    fn default() -> Self {
        Self { ratio: 0.5, may_borrow: true }
    }
}

/// While this lives the soft limit may be raised. Descriptors above it stay usable afterwards.
pub struct Budget {
    rules: BudgetRules,
    limit: Limit,
    /// How many more may stay below the soft limit, and go above it.
    room_below: u64,
    room_above: u64,
    /// How many reserved ones are yet to be placed, below it and above it.
    to_stay: u64,
    to_move: u64,
    /// Searching from the last number keeps each move from scanning the whole table.
    next_above: u64,
    already_open: u64,
    reserved: u64,
    /// One attach at a time may count on free descriptors.
    lock: LimitLock,
}

impl Budget {
    pub fn new(rules: BudgetRules) -> Result<Self> {
        let lock = LimitLock::wait().context("read RLIMIT_NOFILE")?;
        let open = PROC.descriptors().context("list /proc/self/fd")?;
        Ok(Self::beside(&open, lock, rules))
    }

    /// Takes nothing from the host's range. It does not look at what is open, so `place` may fail.
    pub fn above_soft_limit() -> Result<Self> {
        let lock = LimitLock::wait().context("read RLIMIT_NOFILE")?;
        Ok(Self::beside(&[], lock, BudgetRules { ratio: 0.0, may_borrow: true }))
    }

    fn beside(open: &[i32], lock: LimitLock, rules: BudgetRules) -> Self {
        let limit = lock.limit;
        let above = open.iter().filter(|&&fd| fd as u64 >= limit.soft).count() as u64;
        let below = (open.len() as u64 - above).saturating_sub(1);
        Self {
            rules,
            limit,
            room_below: ((limit.soft as f64 * f64::from(rules.ratio)) as u64).saturating_sub(below),
            room_above: if rules.may_borrow {
                (lock.ceiling() - limit.soft).saturating_sub(above)
            } else {
                0
            },
            to_stay: 0,
            to_move: 0,
            next_above: limit.soft,
            already_open: below,
            reserved: 0,
            lock,
        }
    }

    /// Makes room for `count` descriptors, each of which must then go through `place`.
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        let count = count as u64;
        self.reserved += count;
        let above = if count <= self.room_below { 0 } else { count.min(self.room_above) };
        self.room_below =
            self.room_below.checked_sub(count - above).ok_or_else(|| self.exceeded())?;
        self.room_above -= above;
        self.to_move += above;
        self.to_stay += count - above;
        if above > 0 {
            self.lock.raise().context("raise RLIMIT_NOFILE")?;
        }
        if count >= WORTH_GROWING {
            let first = if self.lock.is_raised() { self.limit.soft } else { self.already_open };
            grow_descriptor_table(first + self.reserved);
        }
        Ok(())
    }

    pub fn place(&mut self, mut fd: Fd) -> Result<OwnedEvent> {
        if self.to_move > 0 {
            fd = fd
                .duplicate_from(self.next_above)
                .context("move a descriptor above the soft limit")?;
            self.next_above = fd.raw() as u64 + 1;
            self.to_move -= 1;
        } else {
            self.to_stay = self.to_stay.saturating_sub(1);
        }
        OwnedEvent::new(fd).context("get an event's id")
    }

    /// Closes an event, and takes its room back.
    pub fn release(&mut self, event: OwnedEvent) {
        let number = event.perf_fd().raw() as u64;
        if number >= self.limit.soft {
            self.room_above += 1;
            self.next_above = self.next_above.min(number);
        } else {
            self.room_below += 1;
        }
        self.reserved -= 1;
    }

    /// Undoes `place`: closes the event, and keeps its room reserved for another.
    pub fn unplace(&mut self, event: OwnedEvent) {
        let number = event.perf_fd().raw() as u64;
        if number >= self.limit.soft {
            self.to_move += 1;
            self.next_above = self.next_above.min(number);
        } else {
            self.to_stay += 1;
        }
    }

    /// Takes back what was reserved and not placed.
    pub fn refund(&mut self) {
        self.reserved -= self.to_stay + self.to_move;
        self.room_below += std::mem::take(&mut self.to_stay);
        self.room_above += std::mem::take(&mut self.to_move);
    }

    /// Counts descriptors that will be opened later, below the soft limit.
    pub fn set_aside(&mut self, count: usize) {
        self.room_below = self.room_below.saturating_sub(count as u64);
        self.reserved += count as u64;
    }

    #[cold]
    fn exceeded(&self) -> Error {
        let Self { reserved, already_open, limit: Limit { soft, hard }, rules, .. } = self;
        let message = format!(
            "attaching needs {reserved} descriptors and {already_open} are open, but only {} of the \
             soft RLIMIT_NOFILE of {soft} may be used, and the hard limit is {hard}",
            rules.ratio
        );
        if rules.may_borrow {
            let remedy =
                "Raise the hard limit (`ulimit -Hn`), or measure fewer events, threads or CPUs";
            Error::new(libc::EMFILE, format!("{message}. {remedy}"))
        } else {
            Error::new(libc::EMFILE, message).with_remedy(Remedy::AllowRaisingTheLimit)
        }
    }
}
