//! Samples of a process to functions, lines and mappings.

mod demangle;
pub mod findings;
mod histogram;
pub mod interner;
pub mod space;
mod stacks;
pub mod symbols;
pub mod tally;

use std::ffi::CStr;
use std::sync::Arc;

use self::findings::Findings;
use self::symbols::Symbols;
use self::tally::{Kind, Tally};
use crate::error::{Context, Result};
use crate::event::{self, Event};
use crate::session::{Config, Consumer, Rate, Session, Spec, Stats};
use crate::sys::os::lock::Mutex;
use crate::sys::os::{clock, stack};
use crate::sys::perf::record::{Origin, SampleRecord};
use crate::sys::proc::maps::MappedRange;
use crate::sys::proc::procfs::PROC;
use crate::sys::proc::sysfs::SYS;

pub const DEFAULT_EVENTS: &str = "minor-faults,major-faults";
/// Samples with stacks are large. On few CPUs the reader also has to wait for one, so it needs more.
const ALL_RINGS_BYTES: usize = 16 << 20;

struct Tallier(Arc<Mutex<Tally>>);

impl Consumer for Tallier {
    fn sample(&mut self, spec: u32, _cpu: u32, origin: Origin, sample: &SampleRecord<'_>) {
        self.0.lock().add_sample(spec, origin, sample);
    }

    fn mapping(&mut self, origin: Origin, region: MappedRange, name: &CStr) {
        self.0.lock().add_mapping(origin.time, region, name);
    }

    fn exec(&mut self) {
        self.0.lock().end();
    }

    fn lost(&mut self, records: u64) {
        self.0.lock().lost += records;
    }

    fn stop(&mut self) {
        let mut tally = self.0.lock();
        tally.look_at_proc();
        tally.catch_up(u64::MAX);
    }
}

#[derive(Clone, Copy)]
pub struct Options {
    pub pid: i32,
    pub rate: Rate,
    pub ring_bytes: Option<usize>,
}

pub struct Profile {
    session: Arc<Session<Tallier>>,
    tally: Arc<Mutex<Tally>>,
    /// The lock also keeps a stop from coming in the middle of a flush.
    symbols: Mutex<Symbols>,
}

impl Profile {
    pub fn open(events: Vec<Event>, options: Options) -> Result<Self> {
        let kind = |event: &Event| Kind {
            name: event.name.clone(),
            is_fault: event.parts.iter().all(|part| event::is_fault(&part.attr)),
        };
        let mut tally = Tally::new(options.pid, events.iter().map(kind).collect());
        tally.program = PROC.thread_name(options.pid, options.pid).unwrap_or_default();
        let tally = Arc::new(Mutex::new(tally));
        let specs = events.into_iter().map(|event| Spec {
            events: vec![event],
            thread: None,
            rate: options.rate,
        });
        let mut config = Config::new(specs.collect(), options.pid);
        config.layout = config.layout.with_callchain().with_user_frame();
        config.mappings = true;
        config.execs = true;
        config.time_ordered = true;
        config.ring_bytes = config
            .ring_bytes
            .max(ALL_RINGS_BYTES / SYS.cpus("present").map_or(1, |cpus| cpus.len()).max(4));
        config.ask_for_ring_bytes(options.ring_bytes);
        let profile = Self {
            session: Session::new(config, Tallier(tally.clone()))?,
            tally,
            symbols: Mutex::default(),
        };
        profile.session.attach()?;
        profile.tally.lock().began = clock::now_ns(libc::CLOCK_MONOTONIC);
        profile.session.start()?;
        Ok(profile)
    }

    pub fn stop(&self) -> Result<()> {
        self.session.unobserved(|| {
            let _no_flush = self.symbols.lock();
            let began = clock::now_ns(libc::CLOCK_MONOTONIC);
            self.session.detach().inspect(|()| self.rename_threads_named_before(began))
        })
    }

    /// Whether the process has become another program.
    pub fn has_ended(&self) -> bool {
        self.tally.lock().has_ended
    }

    /// A thread is often named after its first fault.
    fn rename_threads_named_before(&self, time: u64) {
        let tally = self.tally.lock();
        let stale =
            tally.threads.iter().filter(|(_, thread)| !tally.has_ended && thread.named_at < time);
        let (pid, tids): (_, Vec<i32>) = (tally.pid, stale.map(|(&tid, _)| tid).collect());
        drop(tally);
        for (tid, name) in
            tids.into_iter().filter_map(|tid| Some((tid, PROC.thread_name(pid, tid)?)))
        {
            self.tally.lock().threads.entry(tid).and_modify(|thread| thread.name = name);
        }
    }

    /// Runs work of the library's on this thread, and leaves its samples out.
    pub fn unobserved<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.session.unobserved(work)
    }

    /// Looks at everything so far. Recording goes on meanwhile, but not of this.
    pub fn examine<T>(&self, look: impl FnOnce(&Findings<'_>) -> Result<T>) -> Result<T> {
        self.unobserved(|| {
            let mut symbols = self.symbols.lock();
            if self.session.is_attached() {
                let began = clock::now_ns(libc::CLOCK_MONOTONIC);
                self.tally.lock().look_at_proc();
                match self.session.flush() {
                    // What was recorded until then is worth having.
                    Err(error) if error.errno.0 == libc::EBADF => _ = self.session.detach(),
                    outcome => outcome?,
                }
                self.tally.lock().catch_up(u64::MAX);
                self.rename_threads_named_before(began);
            }
            let Stats { user_only, skipped, some_cpus, lost_descriptors, .. } =
                self.session.stats()?;
            let tally = self.tally.lock().clone();
            let symbolize_and_look = || {
                symbols.update(&tally);
                look(&Findings {
                    user_only,
                    skipped,
                    some_cpus,
                    lost_descriptors,
                    ..Findings::new(&tally, &symbols)
                })
            };
            stack::on_large_stack(symbolize_and_look).context("map a stack")?
        })
    }
}

impl Drop for Profile {
    fn drop(&mut self) {
        self.session.clone().close();
    }
}
