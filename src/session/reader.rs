//! Waits for records and makes passes over the rings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::attachment::{Attachment, KnownMapping};
use super::config::{Config, Consumer, SessionStats};
use super::cpu_ring::Writer;
use super::delivery::{Delivery, ReaderThread};
use super::order::Tag;
use super::own_time::{OwnCall, OwnTimes};
use super::ring_sizes;
use crate::error::{Context, Error, Result};
use crate::sys::Errno;
use crate::sys::os::lock::{Condvar, Mutex};
use crate::sys::os::poll::{Doorbell, Epoll, Ready, Timer};
use crate::sys::perf::record::Raw;

// Other epoll tokens are twice the index of a CPU, plus one for its ring of stack copies.
const TIMER: u64 = u64::MAX;
const DOORBELL: u64 = u64::MAX - 1;
/// The epoll descriptor, the timer and the doorbell.
const OWN_DESCRIPTORS: usize = 3;

/// What other threads need of a reader while it delivers.
pub struct SharedState {
    pub doorbell: Doorbell,
    pub epoll: Epoll,
    timer: Timer,
    pub stats: Mutex<SessionStats>,
    pub own_times: Arc<OwnTimes>,
    pub flushes: Mutex<Flushes>,
    pub flushed: Condvar,
    /// `Reader::close` comes next and checks each event, so the last pass need not.
    pub is_closing: AtomicBool,
}

#[derive(Default)]
pub struct Flushes {
    pub asked: u64,
    pub done: u64,
}

impl SharedState {
    pub fn check(&self) -> Result<()> {
        let descriptors = [self.epoll.fd(), self.timer.fd(), self.doorbell.fd()];
        descriptors.into_iter().try_for_each(|fd| fd.map(drop)).context("use the session")
    }
}

pub struct Reader {
    pub shared: Arc<SharedState>,
    attachment: Attachment,
    delivery: Delivery,
    /// The mappings from before the attach, until they are delivered.
    mappings: Vec<KnownMapping>,
}

fn report_lost_samples(attachment: &Attachment, consumer: &mut impl Consumer) {
    let mut by_spec = BTreeMap::<u32, u64>::new();
    for cpu_ring in &attachment.cpu_rings {
        for (totals, planned) in cpu_ring.writers.totals.iter().zip(&attachment.plan.events) {
            *by_spec.entry(planned.spec).or_default() += totals.lost_samples();
        }
    }
    by_spec.into_iter().for_each(|(spec, total)| consumer.lost_samples(spec, total));
}

fn lost_descriptors() -> Error {
    Error::system("record every sample", Errno(libc::EBADF))
}

impl Reader {
    pub fn attach(config: &Config) -> Result<Box<Self>> {
        let attachment = Attachment::open(config, OWN_DESCRIPTORS)?;
        let epoll = Epoll::new().context("create an epoll descriptor")?;
        let doorbell = Doorbell::new().context("create an eventfd")?;
        let timer = Timer::every(config.tick()).context("create a timer")?;
        for (cpu_ring, index) in attachment.cpu_rings.iter().zip(0..) {
            for (ring, token) in cpu_ring.rings().zip(2 * index..) {
                epoll
                    .add(ring.owner.perf_fd().raw(), token)
                    .context("add a descriptor to epoll")?;
            }
        }
        for (fd, token) in [(timer.fd(), TIMER), (doorbell.fd(), DOORBELL)] {
            fd.and_then(|fd| epoll.add_edge_triggered(fd, token))
                .context("add a descriptor to epoll")?;
        }
        let events: usize = attachment
            .cpu_rings
            .iter()
            .map(|cpu_ring| {
                cpu_ring.rings().count()
                    + cpu_ring.writers.all.iter().flat_map(Writer::events).count()
            })
            .sum();
        let stats = SessionStats {
            ring_bytes: attachment.sizes.main,
            rings: attachment.cpu_rings.len(),
            descriptors: events + OWN_DESCRIPTORS,
            rings_shrunk: attachment.sizes.main < ring_sizes::wanted_ring_bytes(config),
            user_only: attachment.plan.user_only,
            some_cpus: attachment.plan.some_cpus,
            ..SessionStats::default()
        };

        let shared = Arc::new(SharedState {
            doorbell,
            epoll,
            timer,
            flushes: Mutex::default(),
            flushed: Condvar::default(),
            is_closing: AtomicBool::new(false),
            stats: Mutex::new(stats),
            own_times: Arc::default(),
        });
        let delivery = Delivery::new(config, &attachment.plan, stats);
        let mut reader = Box::new(Self { shared, attachment, delivery, mappings: Vec::new() });
        let _own = config.clock.map(|clock| OwnCall::begin(reader.shared.own_times.clone(), clock));
        reader.mappings = reader.attachment.begin(config.pid, config.reach)?;
        if let Some(copies) = &mut reader.delivery.outlet.stack_copies {
            copies.add_existing(&reader.mappings);
        }
        if !config.mappings {
            reader.mappings.clear();
        }
        Ok(reader)
    }

    pub fn hide_thread(&mut self, tid: i32) {
        self.delivery.readers = [ReaderThread { tid, exited: u64::MAX }, self.delivery.readers[0]];
    }

    /// Returns when a ring reaches its watermark, the timer ticks or the doorbell rings.
    pub fn wait(&mut self, timeout_ms: i32) -> Result<()> {
        let epoll = &self.shared.epoll;
        let ready = epoll.wait(timeout_ms).context("wait for records")?;
        // A tick is reported only once, so an error must not leave it unseen.
        let mut outcome = Ok(());
        for Ready { token, has_hung_up } in ready {
            if token == TIMER {
                outcome = outcome.and(self.shared.timer.rearm().context("restart the timer"));
            } else if has_hung_up
                && let Some(cpu_ring) = self.attachment.cpu_rings.get_mut(token as usize / 2)
            {
                let polled = cpu_ring.poll_next(token % 2 == 1, epoll, token);
                outcome = outcome.and(polled.context("poll an event"));
            }
        }
        outcome
    }

    /// Delivers what the rings hold now, and returns how many samples that was. The `last` pass of
    /// a run holds nothing back, and asks the kernel about losses that it has not yet reported.
    pub fn pass(&mut self, consumer: &mut impl Consumer, last: bool) -> Result<u64> {
        let began = Instant::now();
        let samples_before = self.delivery.outlet.stats.samples;
        for KnownMapping { origin, range, name } in self.mappings.drain(..) {
            consumer.mapping(origin, range, &name);
        }
        let Attachment { cpu_rings, plan, .. } = &mut self.attachment;
        let mut outcome = Ok(());
        for cpu_ring in cpu_rings.iter_mut() {
            if last {
                outcome = outcome.and(cpu_ring.read_totals(plan));
            }
            cpu_ring.head_of_pass = cpu_ring.main.ring.head();
        }
        let own_times = *self.shared.own_times.lock();
        self.delivery.prepare_pass(cpu_rings, &own_times);
        for cpu_ring in cpu_rings.iter_mut() {
            self.delivery.drain(cpu_ring, plan, &own_times, consumer);
            let outlet = &mut self.delivery.outlet;
            if last && cpu_ring.main.ring.was_crowded() {
                outlet.report_lost(consumer, cpu_ring.settle_losses(plan));
                outlet.stats.lost_is_inexact |= cpu_ring.has_partial_totals();
                outlet.stats.lost_is_inexact |= !plan.counts_losses
                    && plan.events.iter().any(|event| !event.samples_every_occurrence());
            }
            let counts_extra = || {
                cpu_ring.writers.may_duplicate
                    || (plan.records_children && self.delivery.saw_child)
                    || plan.events.iter().any(|event| event.switch_period.is_some())
            };
            outlet.stats.lost_is_inexact |= outlet.stats.lost > 0 && counts_extra();
        }
        let Delivery { outlet, order, .. } = &mut self.delivery;
        let send = |tag: Tag, raw: Raw<'_>| outlet.send(consumer, tag, raw);
        match order {
            Some(order) if last => order.release_to(u64::MAX, send),
            Some(order) => order.release(began, send),
            None => {}
        }
        if last && outlet.stats.lost > 0 {
            report_lost_samples(&self.attachment, consumer);
        }
        if last && !outlet.stats.lost_descriptors {
            // An event ends with its descriptor, and the kernel reports no loss for it.
            let mut writers =
                self.attachment.cpu_rings.iter().flat_map(|cpu_ring| &cpu_ring.writers.all);
            let is_closing = self.shared.is_closing.load(Relaxed);
            let lost_event = !is_closing && writers.any(|writer| writer.check().is_err());
            outlet.stats.lost_descriptors = lost_event || self.shared.check().is_err();
        }
        *self.shared.stats.lock() = outlet.stats;
        if consumer.has_panicked() {
            return Err(Error::new(
                libc::ENOTRECOVERABLE,
                "the listener panicked, and is not called again",
            ));
        }
        if outlet.stats.lost_descriptors {
            return Err(lost_descriptors());
        }
        outcome.map(|()| outlet.stats.samples - samples_before)
    }

    /// Fails if the host has closed an event, and the last pass left it to this call to say so.
    pub fn close(&mut self) -> Result<()> {
        let mut has_lost = false;
        for cpu_ring in &mut self.attachment.cpu_rings {
            for writer in cpu_ring.writers.all.drain(..) {
                has_lost |= writer.close().is_err();
            }
        }
        let mut stats = self.shared.stats.lock();
        if has_lost && self.shared.is_closing.load(Relaxed) && !stats.lost_descriptors {
            stats.lost_descriptors = true;
            return Err(lost_descriptors());
        }
        Ok(())
    }
}
