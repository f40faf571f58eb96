//! `perfcore stat`

mod events;
mod results;

use std::time::{Duration, Instant};

use perfcore::{CountFormat, CountReport, Counters, EventLabel, Scope, Series, Value, ValueFlags};

use self::results::Results;
use crate::arguments::Stat;
use crate::outcome::{Exit, Failure, Outcome, say};
use crate::process::{self, Task};
use crate::watch::Watch;

/// What `/proc` knows of a process ends with it, so it is read this often.
const READ_EVERY: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// A command takes far less before its `exec` and after its exit.
const UNCOUNTED_CPU_TIME: Duration = Duration::from_millis(50);
const HIDDEN_WORK: &str =
    "The kernel hides set-uid programs from perf events, so some of the work is missing.";
const FROM_PROC: &str =
    "What is from rusage was read every 0.1 s, and misses the last moment of each thread.";
const STALE_VALUES: &str = "The thread ended up to 0.1 s after these were read.";

struct Counting {
    arguments: Stat,
    scope: Scope,
    format: CountFormat,
    watch: Watch,
    results: Results,
    /// It is made from the first run's events.
    report: Option<CountReport>,
    notes: Vec<String>,
}

fn scope(arguments: &Stat) -> Scope {
    match arguments {
        Stat { pid: Some(pid), .. } => Scope::Tree(*pid),
        Stat { tid: Some(tid), .. } => Scope::Thread(*tid),
        Stat { cpu: Some(list), .. } => Scope::Cpus(list.clone()),
        Stat { all_cpus: true, .. } => Scope::AllCpus,
        _ => Scope::NextCommand,
    }
}

fn format(arguments: &Stat) -> CountFormat {
    match arguments {
        Stat { json: true, .. } => CountFormat::Json,
        Stat { csv: true, .. } => CountFormat::Csv,
        Stat { field_separator: Some(separator), .. } => CountFormat::Separated(*separator),
        _ => CountFormat::Text,
    }
}

/// The next after `elapsed`. Those that went by while the program was suspended are not made up for.
fn end_of_interval(interval: Duration, elapsed: Duration) -> Duration {
    interval.mul_f64(elapsed.div_duration_f64(interval).floor() + 1.0)
}

impl Counting {
    fn title(&self) -> String {
        let words = || self.arguments.command.iter().map(|word| word.to_string_lossy());
        match &self.scope {
            Scope::Tree(pid) => format!("process {pid} and its descendants"),
            Scope::Thread(tid) => format!("thread {tid}"),
            Scope::Cpus(list) => format!("CPUs {list}"),
            Scope::AllCpus => "all CPUs".into(),
            _ => words().collect::<Vec<_>>().join(" "),
        }
    }

    fn note(&mut self, sentence: &str) {
        if !self.notes.iter().any(|known| known == sentence) {
            self.notes.push(sentence.into());
        }
    }

    fn start_command(&mut self) -> Result<(), Failure> {
        self.watch.start(&self.arguments.command)?;
        if self.arguments.repeat.is_none() {
            process::release(libc::STDIN_FILENO);
            process::release(libc::STDOUT_FILENO);
        }
        Ok(())
    }

    fn interval(&self) -> Option<Duration> {
        self.arguments.interval_print.map(Duration::from_millis)
    }

    fn time_limit(&self) -> Option<Duration> {
        self.arguments.duration.or(self.arguments.timeout.map(Duration::from_millis))
    }

    fn is_over(&self, elapsed: Duration) -> bool {
        self.watch.has_ended()
            || self.watch.is_interrupted
            || self.time_limit().is_some_and(|limit| elapsed >= limit)
    }

    fn finish(&mut self) -> Exit {
        // As perf does.
        let ends_command = self.arguments.timeout.or(self.arguments.interval_count).is_some();
        let Some(command) =
            self.watch.command.as_ref().filter(|command| ends_command && command.exit.is_none())
        else {
            return self.watch.finish();
        };
        command.send(libc::SIGTERM);
        match self.watch.finish() {
            Exit::Signal(libc::SIGTERM) => Exit::SUCCESS,
            exit => exit,
        }
    }

    fn new_report<'a>(
        &self,
        events: impl Iterator<Item = EventLabel<'a>>,
    ) -> Result<CountReport, Failure> {
        let mut report = CountReport::new(events, self.format);
        for metric in &self.arguments.metrics {
            report.add_metric(&metric.name, &metric.formula)?;
        }
        Ok(report)
    }

    /// Intervals on CPUs, where a kernel timer reads the counters. A long interval has several ticks, so
    /// that one soon follows the end.
    fn count_by_series(&mut self, events: &str, interval: Duration) -> Outcome {
        let period = interval / interval.div_duration_f64(READ_EVERY).ceil() as u32;
        let mut series = Series::open(events, period, &self.scope)?;
        let mut report = self.new_report(series.events())?;
        let began = Instant::now();
        self.start_command()?;
        let mut first_tick_ns = None;
        let mut intervals_left = self.arguments.interval_count.unwrap_or(u64::MAX);
        let mut interval_end = interval;
        let mut ended = None;
        while intervals_left > 0 {
            let Some(tick) = series.next_tick(Some(Duration::ZERO))? else {
                self.watch.wait_until(Instant::now() + period / 4);
                ended = ended.or(Some(began.elapsed()).filter(|&elapsed| self.is_over(elapsed)));
                continue;
            };
            let elapsed = period
                + Duration::from_nanos(tick.time_ns - *first_tick_ns.get_or_insert(tick.time_ns));
            let is_last = ended.is_some_and(|ended| elapsed >= ended);
            if is_last || elapsed + period / 2 >= interval_end {
                self.results.write(&report.interval(tick.values, elapsed)?)?;
                intervals_left = if is_last { 0 } else { intervals_left - 1 };
                interval_end = end_of_interval(interval, elapsed + period / 2);
            }
        }
        Ok(self.finish())
    }

    /// Reads until the end, and returns the last values. A thread's timer stops while it sleeps, so a series
    /// cannot give intervals for a command or a process.
    fn read_to_the_end(
        &mut self,
        counters: &mut Counters,
        began: Instant,
    ) -> Result<Vec<Value>, Failure> {
        let is_of_task = self.arguments.pid.or(self.arguments.tid).is_some();
        let mut values = Vec::new();
        let mut intervals_left = self.arguments.interval_count.unwrap_or(u64::MAX);
        let mut interval_end = self.interval();
        let mut next_read = if is_of_task { Duration::ZERO } else { LONGEST_WAIT };
        loop {
            let ends = [interval_end, self.time_limit()].into_iter().flatten();
            self.watch.wait_until(began + ends.fold(next_read, Duration::min));
            let elapsed = began.elapsed();
            let is_over = self.is_over(elapsed);
            match counters.read() {
                Ok(read) => values = read.to_vec(),
                Err(error) if error.errno() == libc::ESRCH && !values.is_empty() => {
                    self.note(STALE_VALUES)
                }
                Err(error) => return Err(error.into()),
            }
            if let Some((interval, report)) = self.interval().zip(self.report.as_mut())
                && (is_over || interval_end <= Some(elapsed))
            {
                self.results.write(&report.interval(&values, elapsed)?)?;
                intervals_left -= 1;
                interval_end = Some(end_of_interval(interval, elapsed));
            }
            if is_over || intervals_left == 0 {
                return Ok(values);
            }
            next_read = elapsed + if is_of_task { READ_EVERY } else { LONGEST_WAIT };
        }
    }

    /// The command's own file shows that. A descendant shows only by using CPU time that was not counted.
    fn has_hidden_work(&self, counters: &Counters, values: &[Value], cpu_time: Duration) -> bool {
        let is_from_perf = |value: &Value| {
            !value.flags.intersects(ValueFlags::FROM_RUSAGE | ValueFlags::NOT_COUNTED)
        };
        let mut from_perf = counters
            .events()
            .zip(values)
            .filter(|(event, value)| is_from_perf(value) && !event.name().ends_with("_time"));
        let is_set_id =
            self.arguments.command.first().is_some_and(|program| process::is_set_id(program));
        from_perf.any(|(event, value)| {
            is_set_id
                || (event.name() == "task-clock"
                    && cpu_time > 2 * Duration::from_nanos(value.raw) + UNCOUNTED_CPU_TIME)
        })
    }

    fn count_once(&mut self, events: &str) -> Result<(), Failure> {
        let mut counters = events::open(events, &self.scope)?;
        if self.report.is_none() {
            self.report = Some(self.new_report(counters.events())?);
        }
        let cpu_time_before = process::cpu_time_of_commands();
        counters.start()?;
        let began = Instant::now();
        self.start_command()?;
        let values = self.read_to_the_end(&mut counters, began)?;
        if let Some(report) = &mut self.report {
            report.add_run(&values, began.elapsed())?;
        }
        if self.arguments.pid.is_some()
            && values.iter().any(|value| value.flags.contains(ValueFlags::FROM_RUSAGE))
        {
            self.note(FROM_PROC);
        }
        let cpu_time = process::cpu_time_of_commands() - cpu_time_before;
        if self.scope == Scope::NextCommand && self.has_hidden_work(&counters, &values, cpu_time) {
            self.note(HIDDEN_WORK);
        }
        Ok(())
    }

    fn summarise(&mut self) -> Result<(), Failure> {
        let report = self.report.as_ref().filter(|_| self.interval().is_none());
        if let Some(report) = report {
            self.results.write(&report.summary(&self.title(), &self.notes))?;
        }
        if report.is_none() || !matches!(self.format, CountFormat::Text | CountFormat::Json) {
            self.notes.iter().for_each(|note| say(note));
        }
        Ok(())
    }

    fn count_all_runs(&mut self, events: &str) -> Outcome {
        let mut exit = Exit::SUCCESS;
        for runs_left in (0..self.arguments.repeat.unwrap_or(1)).rev() {
            self.count_once(events)?;
            if runs_left == 0 || self.watch.is_interrupted || self.watch.command_was_interrupted {
                break;
            }
            exit = exit.and(self.finish());
        }
        // The command may run on for long.
        self.summarise()?;
        Ok(exit.and(self.finish()))
    }
}

pub fn run(arguments: Stat) -> Outcome {
    let scope = scope(&arguments);
    let events = events::choose(&arguments, &scope)?;
    let mut counting = Counting {
        scope,
        format: format(&arguments),
        results: Results::open(arguments.output.as_deref(), arguments.append)?,
        watch: Watch::new(arguments.pid.map(Task::Process).or(arguments.tid.map(Task::Thread))),
        report: None,
        notes: Vec::new(),
        arguments,
    };
    let outcome = match counting.interval().filter(|_| events::is_of_cpus(&counting.scope)) {
        Some(interval) => counting.count_by_series(&events, interval),
        None => counting.count_all_runs(&events),
    };
    // An error must not leave the command behind.
    outcome.or_else(|failure| {
        say(&failure.message);
        Ok(counting.finish().and(Exit::Code(failure.code)))
    })
}
