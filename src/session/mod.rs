//! A stream of samples from the threads of a process. This file decides who delivers, and when.
//!
//! Records may be delivered by the caller of `run`, `drain` or `stop`, or by a thread of the session's.
//! One of them at a time has the *turn*: it takes the reader and the consumer out of the lock, so that a
//! callback can call the session again. Every run ends with one last pass and one `Consumer::stop`.

mod attachment;
mod config;
mod cpu_ring;
mod dedup;
mod delivery;
mod details;
mod foreign;
mod group;
mod order;
mod own_time;
mod plan;
mod programs;
mod reader;
mod ring_sizes;
mod sampler_ids;
mod stack_copies;

use std::panic;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use self::config::{Config, Consumer, Rate, SessionStats, Spec};
pub use self::details::{Details, is_instruction_based};
use self::own_time::OwnCall;
pub use self::programs::Program;
use self::reader::{Reader, SharedState};
pub use self::sampler_ids::{config_of, remember, share_samplers};
use crate::error::{Context, Error, Remedy, Result};
use crate::sys::cancellation::Uncancellable;
use crate::sys::os::epoch::Epoch;
use crate::sys::os::lock::{Condvar, Mutex, MutexGuard};
use crate::sys::os::spawn::{self, JoinHandle};
use crate::sys::os::thread;

/// Nothing else wakes a reader whose descriptors the host has closed.
const LONGEST_WAIT_MS: i32 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// Attached, and nothing has delivered yet.
    Fresh,
    /// Stopped while fresh. A `run` that lost the race with that stop returns at once.
    StoppedEarly,
    /// A run has begun, and must end with a `Consumer::stop`.
    Running,
    Stopped,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    UntilStopped,
    /// One pass over the rings, as for an event loop.
    Once,
    /// The pass that ends a run.
    Last,
}

struct Control<L> {
    /// Whoever delivers takes these two out, so callbacks run with no lock held.
    reader: Option<Box<Reader>>,
    consumer: Option<L>,
    shared: Option<Arc<SharedState>>,
    phase: Phase,
    /// The thread pointer of whoever delivers; zero for a thread that is still starting.
    deliverer: Option<usize>,
    turns_ended: u64,
    thread: Option<JoinHandle>,
    /// What went wrong on the reader thread, for `stop` to return.
    failure: Option<Error>,
    stats_at_detach: SessionStats,
}

pub struct SampleStream<L> {
    config: Config,
    epoch: Epoch,
    control: Mutex<Control<L>>,
    turn_ended: Condvar,
    stopping: AtomicBool,
}

type Locked<'a, L> = MutexGuard<'a, Control<L>>;

fn not_attached() -> Error {
    Error::new(libc::ENOTCONN, "the session is not attached").with_remedy(Remedy::AttachFirst)
}

impl<L: Consumer> SampleStream<L> {
    pub fn new(config: Config, consumer: L) -> Result<Arc<Self>> {
        let control = Mutex::new(Control {
            reader: None,
            consumer: Some(consumer),
            shared: None,
            phase: Phase::Stopped,
            deliverer: None,
            turns_ended: 0,
            thread: None,
            failure: None,
            stats_at_detach: SessionStats::default(),
        });
        let epoch = Epoch::current().context("map memory")?;
        Ok(Arc::new(Self {
            config,
            epoch,
            control,
            turn_ended: Condvar::default(),
            stopping: AtomicBool::new(false),
        }))
    }

    fn lock(&self) -> Result<Locked<'_, L>> {
        Error::unless_inherited(self.epoch)?;
        Ok(self.control.lock())
    }

    /// Locks a session that is attached and that nobody is delivering.
    fn lock_idle(&self) -> Result<Locked<'_, L>> {
        let mut control = self.lock()?;
        // A stop that came first is about to finish.
        self.turn_ended.wait_while(&mut control, |control| {
            matches!(control.phase, Phase::Fresh | Phase::StoppedEarly)
                && control.deliverer.is_some_and(|other| other != thread::pointer())
        });
        match (&control.shared, control.deliverer) {
            (None, _) => Err(not_attached()),
            (_, Some(_)) => {
                Err(Error::new(libc::EBUSY, "the session is already delivering. Stop it first"))
            }
            _ => {
                // One that stopped itself from a callback has not been joined yet.
                control.thread.take().into_iter().for_each(JoinHandle::join);
                Ok(control)
            }
        }
    }

    pub fn attach(&self) -> Result<()> {
        let mut control = self.lock()?;
        if control.shared.is_some() {
            return Err(Error::new(libc::EALREADY, "the session is already attached"));
        }
        let reader = Reader::attach(&self.config)?;
        control.consumer.iter_mut().for_each(L::attached);
        control.shared = Some(reader.shared.clone());
        control.phase = Phase::Fresh;
        control.reader = Some(reader);
        Ok(())
    }

    /// Delivers on this thread until the session is stopped.
    pub fn run(&self) -> Result<()> {
        let mut control = self.lock_idle()?;
        let turn =
            if control.phase == Phase::StoppedEarly { Turn::Last } else { Turn::UntilStopped };
        control.phase = Phase::Running;
        self.take_turn(&mut control, turn).map(drop)
    }

    /// Delivers what is there, and returns how many samples that was.
    pub fn drain(&self) -> Result<u64> {
        let mut control = self.lock_idle()?;
        control.phase = Phase::Running;
        self.take_turn(&mut control, Turn::Once)
    }

    /// Delivers on a thread of its own.
    pub fn start(self: &Arc<Self>) -> Result<()> {
        let mut control = self.lock_idle()?;
        let _own = self.own_call(&control);
        control.shared.as_deref().map_or(Ok(()), SharedState::check)?;
        let session = self.clone();
        let body = move || {
            let mut control = session.control.lock();
            control.reader.iter_mut().for_each(|reader| reader.hide_thread(thread::id()));
            control.failure = session.take_turn(&mut control, Turn::UntilStopped).err();
        };
        let thread = spawn::spawn(c"perfcore-reader", body).context("start the reader thread")?;
        control.deliverer = Some(0);
        control.phase = Phase::Running;
        control.thread = Some(thread);
        Ok(())
    }

    fn take_turn(&self, control: &mut Locked<'_, L>, turn: Turn) -> Result<u64> {
        let mut reader = control.reader.take().ok_or_else(not_attached)?;
        let mut consumer = control.consumer.take().ok_or_else(Error::bug)?;
        control.deliverer = Some(thread::pointer());
        let mut unlocked =
            |control: &mut Locked<'_, L>, work: &dyn Fn(&mut Reader, &mut L) -> Result<u64>| {
                let guarded =
                    || panic::catch_unwind(AssertUnwindSafe(|| work(&mut reader, &mut consumer)));
                MutexGuard::unlocked(control, guarded).unwrap_or_else(|_| Err(Error::bug()))
            };
        let mut outcome = unlocked(control, &|reader, consumer| {
            while turn == Turn::UntilStopped && !self.stopping.load(Ordering::Acquire) {
                let flushes = reader.shared.flushes.lock().asked;
                let is_flush = flushes != reader.shared.flushes.lock().done;
                reader.pass(consumer, is_flush)?;
                if is_flush {
                    reader.shared.flushes.lock().done = flushes;
                    reader.shared.flushed.notify_all();
                }
                reader.wait(LONGEST_WAIT_MS)?;
            }
            if turn == Turn::Once {
                reader.wait(0).and_then(|()| reader.pass(consumer, false))
            } else {
                Ok(0)
            }
        });
        let is_last = turn != Turn::Once || self.stopping.load(Ordering::Acquire);
        if is_last {
            let owes_stop = control.phase == Phase::Running;
            control.phase = if owes_stop { Phase::Stopped } else { Phase::StoppedEarly };
            let last = unlocked(control, &|reader, consumer| {
                let samples = reader.pass(consumer, true);
                if owes_stop {
                    consumer.stop();
                }
                samples
            });
            outcome = outcome.and_then(|samples| Ok(samples + last?));
        }
        self.stopping.store(false, Ordering::Release);
        control.reader = Some(reader);
        control.consumer = Some(consumer);
        control.deliverer = None;
        control.turns_ended += 1;
        self.turn_ended.notify_all();
        outcome
    }

    /// Returns once everything so far is delivered or, from a callback, at once.
    pub fn stop(&self) -> Result<()> {
        let mut control = self.lock()?;
        self.stop_locked(&mut control)
    }

    fn stop_locked(&self, control: &mut Locked<'_, L>) -> Result<()> {
        let mut outcome = Ok(());
        if let Some(deliverer) = control.deliverer
            && let Some(shared) = control.shared.clone()
        {
            let from_callback = deliverer == thread::pointer();
            let _own = (!from_callback).then(|| self.own_call(control));
            self.stopping.store(true, Ordering::Release);
            // Without a doorbell the reader wakes a little later, and reports that itself.
            let _ = shared.doorbell.ring();
            if from_callback {
                return Ok(());
            }
            let turn = control.turns_ended;
            self.turn_ended.wait_while(control, |control| control.turns_ended == turn);
        } else if control.shared.is_some() && control.phase != Phase::Stopped {
            let _own = self.own_call(control);
            outcome = self.take_turn(control, Turn::Last).map(drop);
        }
        if control.deliverer.is_none() {
            // The reader thread will not take the lock again, so this cannot deadlock.
            control.thread.take().into_iter().for_each(JoinHandle::join);
        }
        control.failure.take().map_or(outcome, Err)
    }

    /// Has the thread that `start` made deliver everything so far, and carry on.
    pub fn flush(&self) -> Result<()> {
        let shared = self.lock()?.shared.clone().ok_or_else(not_attached)?;
        let mut flushes = shared.flushes.lock();
        flushes.asked += 1;
        let asked = flushes.asked;
        shared.doorbell.ring().context("wake the reader thread")?;
        while shared.flushed.wait_while_for(
            &mut flushes,
            |flushes| flushes.done < asked,
            self.config.latency,
        ) {
            if MutexGuard::unlocked(&mut flushes, || self.control.lock().deliverer.is_none()) {
                drop(flushes);
                let _held_off = Uncancellable::begin();
                return self.stop();
            }
        }
        Ok(())
    }

    /// Stops, and closes the events.
    pub fn detach(&self) -> Result<()> {
        let mut control = self.lock()?;
        if control.deliverer == Some(thread::pointer()) {
            return Err(Error::new(
                libc::EDEADLK,
                "a callback cannot detach its session. Stop it instead",
            ));
        }
        // A `run` on another thread must still find out for itself.
        let makes_last_pass = match control.deliverer {
            Some(_) => control.thread.is_some(),
            None => control.phase != Phase::Stopped,
        };
        if let Some(shared) = control.shared.as_ref().filter(|_| makes_last_pass) {
            shared.is_closing.store(true, Ordering::Relaxed);
        }
        let mut outcome = self.stop_locked(&mut control);
        while control.deliverer.is_some() {
            outcome = self.stop_locked(&mut control);
        }
        if let Some((mut reader, shared)) = control.reader.take().zip(control.shared.take()) {
            outcome = outcome.and(reader.close());
            control.stats_at_detach = *shared.stats.lock();
        }
        outcome
    }

    /// Prepares for the last reference to go. Whoever is delivering holds one of their own.
    pub fn close(self: &Arc<Self>) {
        if self.epoch.is_current() {
            // A callback cannot detach.
            let _ = self.detach().or_else(|_| self.stop());
        } else if let Some(mut control) = self.control.try_lock() {
            // In a forked child the thread does not exist, and the events are the parent's.
            std::mem::forget(control.thread.take());
            control.reader = None;
            control.shared = None;
        } else {
            std::mem::forget(self.clone());
        }
    }

    /// Becomes readable when `drain` is due. Asking for it begins the event loop's run.
    pub fn descriptor(&self) -> Result<i32> {
        let mut control = self.lock()?;
        if control.phase == Phase::Fresh && control.deliverer.is_none() {
            control.phase = Phase::Running;
        }
        let shared = control.shared.as_ref().ok_or_else(not_attached)?;
        shared.check()?;
        shared.epoll.fd().context("use the session")
    }

    pub fn is_attached(&self) -> bool {
        self.lock().is_ok_and(|control| control.shared.is_some())
    }

    pub fn stats(&self) -> Result<SessionStats> {
        let control = self.lock()?;
        Ok(control.shared.as_ref().map_or(control.stats_at_detach, |shared| *shared.stats.lock()))
    }

    /// Runs work of the library's on this thread, and leaves its samples out.
    pub fn unobserved<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _own = self.own_call(&*self.lock()?);
        work()
    }

    fn own_call(&self, control: &Control<L>) -> Option<OwnCall> {
        let times = control.shared.as_ref()?.own_times.clone();
        Some(OwnCall::begin(times, self.config.clock?))
    }
}
