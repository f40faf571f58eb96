//! Records a profile: a session on every thread within its reach, whose reader thread feeds a recorder.

use std::ffi::CStr;
use std::sync::Arc;

use perf_event_open_sys::bindings::PERF_COUNT_SW_PAGE_FAULTS;

use super::recorder::{Progress, RecordedEvent, Recorder, SampleKind};
use super::symbols::Symbols;
use super::timing;
use crate::analysis::data::{Conditions, ProfileData};
use crate::attach::Reach;
use crate::error::{Context, Result};
use crate::event::{self, Event};
use crate::session::{Config, Consumer, Program, Rate, SampleStream, SessionStats, Spec};
use crate::sys::os::lock::Mutex;
use crate::sys::os::stack;
use crate::sys::perf::event::Attr;
use crate::sys::perf::record::{Origin, SampleRecord, TaskRecord};
use crate::sys::proc::maps::MappedRange;
use crate::sys::proc::procfs::PROC;
use crate::sys::proc::sysfs::SYS;
use crate::unwind::HeldFiles;

/// On few CPUs the reader has to wait for one, so it needs larger rings.
const ALL_RINGS_BYTES: usize = 8 << 20;

struct SharedRecorder(Arc<Mutex<Recorder>>);

impl Consumer for SharedRecorder {
    fn sample(&mut self, spec: u32, _cpu: u32, origin: Origin, sample: &SampleRecord<'_>) {
        self.0.lock().add_sample(spec, origin, sample, None);
    }

    fn mapping(&mut self, origin: Origin, range: MappedRange, name: &CStr) {
        self.0.lock().add_mapping(origin, range, name);
    }

    fn fork(&mut self, time: u64, task: TaskRecord) {
        self.0.lock().add_fork(time, task);
    }

    fn exit(&mut self, _time: u64, task: TaskRecord) {
        self.0.lock().add_exit(task);
    }

    fn exec(&mut self, origin: Origin, name: &CStr, program: Program) {
        self.0.lock().add_exec(origin, name, program);
    }

    fn rename(&mut self, tid: i32, name: &CStr) {
        self.0.lock().rename_thread(tid, name);
    }

    fn lost(&mut self, records: u64) {
        self.0.lock().add_lost(records);
    }

    fn gap(&mut self, time: u64) {
        self.0.lock().gaps.add(time);
    }

    fn lost_samples(&mut self, spec: u32, total: u64) {
        self.0.lock().losses.set_lost_samples(spec, total);
    }

    fn stop(&mut self) {
        self.0.lock().stop();
    }
}

/// The spec that times faults, if each one is sampled as it ends.
fn fault_entries(events: &[Event], rate: Rate) -> Result<Option<Spec>> {
    let attrs = || events.iter().flat_map(|event| &event.parts).map(|part| &part.attr);
    let faults = || attrs().filter(|attr| event::is_fault(attr));
    let is_each_end = |attr: &Attr| {
        let is_each = attr.freq() == 0 && attr.sample_period <= 1;
        is_each && !event::is_software(attr, PERF_COUNT_SW_PAGE_FAULTS)
    };
    let can_time = matches!(rate, Rate::Default | Rate::Period(1))
        && faults().count() > 0
        && faults().all(is_each_end);
    let spec =
        || Ok(Spec { events: event::parse("page-faults")?, thread: None, rate: Rate::Period(1) });
    can_time.then(spec).transpose()
}

pub struct Recording {
    session: Arc<SampleStream<SharedRecorder>>,
    recorder: Arc<Mutex<Recorder>>,
    /// The lock also keeps a stop from coming in the middle of a flush.
    symbols: Mutex<Symbols>,
}

impl Recording {
    #[inline(never)]
    pub fn open(
        pid: i32,
        reach: Reach,
        mut events: Vec<Event>,
        rate: Rate,
        ring_bytes: Option<usize>,
    ) -> Result<Self> {
        let recorded: Vec<RecordedEvent> = events.iter().map(RecordedEvent::of).collect();
        let is_of_loads = |recorded: &RecordedEvent| recorded.kind == SampleKind::Load;
        for (event, _) in
            events.iter_mut().zip(&recorded).filter(|(_, recorded)| is_of_loads(recorded))
        {
            // Only a precise sample has an address and a latency.
            event
                .parts
                .iter_mut()
                .for_each(|part| part.most_precise |= part.attr.precise_ip() == 0);
        }
        let files = Arc::<HeldFiles>::default();
        let entries = fault_entries(&events, rate)?;
        if entries.is_some() {
            timing::calibrate();
        }
        let mut recorder = Recorder::new(&recorded, entries.is_some(), files.clone());
        recorder.follows_execs = reach.has_children();
        let recorder = Arc::new(Mutex::new(recorder));

        let specs =
            events.into_iter().map(|event| Spec { events: vec![event], thread: None, rate });
        let mut config = Config::new(specs.collect(), pid);
        config.unwind(files.clone());
        if recorded.iter().any(is_of_loads) {
            config.layout = config.layout.with_weights();
        }
        config.fault_entries = entries.as_ref().map(|_| config.specs.len() as u32);
        config.specs.extend(entries);
        config.reach = reach;
        config.kernel_chains = false;
        config.mappings = true;
        config.execs = true;
        config.counts_lost_samples = true;
        config.time_ordered = true;
        let cpus = SYS.cpus("present").map_or(1, |cpus| cpus.len());
        config.ring_bytes = config.ring_bytes.max(ALL_RINGS_BYTES / cpus.max(4));
        config.ask_for_ring_bytes(ring_bytes);

        let session = SampleStream::new(config, SharedRecorder(recorder.clone()))?;
        let recording = Self { session, recorder, symbols: Mutex::new(Symbols::new(files)) };
        recording.session.attach()?;
        recording.recorder.lock().begin();
        recording.session.start()?;
        // The faults of starting would otherwise take the room that the program's first stacks need.
        recording.unobserved(|| recording.session.flush())?;
        if reach == Reach::Tree {
            let is_hidden = |&other: &i32| !PROC.may_inspect(other) && PROC.is_running(other);
            for hidden in PROC.descendants(pid).into_iter().filter(is_hidden) {
                recording.recorder.lock().add_unseen(hidden);
            }
        }
        Ok(recording)
    }

    pub fn stop(&self) -> Result<()> {
        self.session.unobserved(|| {
            let _no_flush = self.symbols.lock();
            self.session.detach()
        })
    }

    pub fn progress(&self) -> Result<Progress> {
        // This refuses a handle from before a fork, whose lock may be taken for good.
        self.session.stats()?;
        Ok(self.recorder.lock().progress())
    }

    /// Whether any process that it records can make further records.
    pub fn is_running(&self, except: Option<i32>) -> Result<bool> {
        loop {
            let known = self.progress()?.processes;
            if self.recorder.lock().is_running(except) {
                return Ok(true);
            }
            // Those that are gone may have left children, whose records are still on their way.
            let _no_stop = self.symbols.lock();
            if self.session.is_attached() {
                self.catch_up()?;
            }
            if self.progress()?.processes == known {
                return Ok(false);
            }
        }
    }

    /// Runs work of the library's on this thread, and leaves its samples out.
    pub fn unobserved<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.session.unobserved(work)
    }

    /// Has the recorder take in all that has happened so far.
    fn catch_up(&self) -> Result<()> {
        self.recorder.lock().look_at_proc();
        match self.session.flush() {
            // What was recorded until then is worth having.
            Err(error) if error.errno.0 == libc::EBADF => _ = self.session.detach(),
            outcome => outcome?,
        }
        self.recorder.lock().settle_mappings();
        Ok(())
    }

    /// Work of the library's can overflow a ring too. What is lost meanwhile is taken to be its own in the same
    /// proportion as what is not.
    fn without_own_losses<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let before = self.session.stats()?;
        let lost_before = self.recorder.lock().losses.lost_samples();
        let outcome = work();
        if self.session.is_attached() && self.session.flush().is_ok() {
            let after = self.session.stats()?;
            let own = after.own_samples - before.own_samples;
            let all = own + after.samples - before.samples;
            self.recorder.lock().disown_losses(
                &lost_before,
                after.lost - before.lost,
                own as f64 / all.max(1) as f64,
            );
        }
        Ok(outcome)
    }

    /// Runs `look` on everything so far, on a large stack. Recording goes on meanwhile, but not of this.
    pub fn examine<T>(&self, look: impl FnOnce(ProfileData) -> Result<T>) -> Result<T> {
        self.unobserved(|| {
            let mut symbols = self.symbols.lock();
            if self.session.is_attached() {
                self.catch_up()?;
            }
            let SessionStats { throttles, user_only, skipped, some_cpus, lost_descriptors, .. } =
                self.session.stats()?;
            let name_and_look = || {
                let mut data = self.recorder.lock().snapshot();
                data.conditions = Conditions {
                    throttles,
                    user_only,
                    skipped,
                    some_cpus,
                    lost_descriptors,
                    ..data.conditions
                };
                symbols.name_locations(&mut data);
                look(data)
            };
            self.without_own_losses(|| stack::on_large_stack(name_and_look))?
                .context("map a stack")?
        })
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.session.close();
    }
}
