//! `perfcore stat`

mod events;
mod results;

use std::time::{Duration, Instant};

use perfcore::{CountFormat, CountReport, Counters, Scope, Series, Value, ValueFlags};

use self::results::Results;
use crate::arguments::Stat;
use crate::outcome::{Exit, Failure, Outcome};
use crate::process::{self, RunningCommand, Task};
use crate::signals::Signals;
use crate::watch::Watch;

/// What `/proc` knows of a process ends with it, so it is read this often.
const READ_EVERY: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const HIDDEN_WORK: &str = "The command used far more CPU time than was counted. The kernel hides set-uid and \
    unreadable programs from perf events.";
const STALE_VALUES: &str = "The thread ended up to 0.1 s after these were read.";

struct Counting {
    arguments: Stat,
    scope: Scope,
    format: CountFormat,
    signals: Signals,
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

    fn start_watching(&self) -> Result<Watch, Failure> {
        let task = self.arguments.pid.map(Task::Process).or(self.arguments.tid.map(Task::Thread));
        Ok(Watch::new(
            self.signals,
            RunningCommand::start(&self.arguments.command, self.signals)?,
            task,
        ))
    }

    fn interval(&self) -> Option<Duration> {
        self.arguments.interval_print.map(Duration::from_millis)
    }

    fn time_limit(&self) -> Option<Duration> {
        self.arguments.duration.or(self.arguments.timeout.map(Duration::from_millis))
    }

    fn is_over(&self, watch: &Watch, elapsed: Duration) -> bool {
        watch.has_ended()
            || watch.is_interrupted
            || self.time_limit().is_some_and(|limit| elapsed >= limit)
    }

    fn finish(&self, watch: &mut Watch) -> Exit {
        // As perf does.
        let ends_command = self.arguments.timeout.or(self.arguments.interval_count).is_some();
        match watch.command.as_ref().filter(|_| ends_command && watch.command_is_running()) {
            Some(command) => {
                command.send(libc::SIGTERM);
                Some(watch.finish())
                    .filter(|&exit| exit != Exit::Signal(libc::SIGTERM))
                    .unwrap_or(Exit::SUCCESS)
            }
            None => watch.finish(),
        }
    }

    /// Intervals on CPUs, where a kernel timer reads the counters.
    fn count_by_series(&mut self, events: &str, interval: Duration) -> Outcome {
        let mut series = Series::open(events, interval, &self.scope)?;
        let mut report = CountReport::new(series.events(), self.format);
        let began = Instant::now();
        let mut watch = self.start_watching()?;
        let mut first_tick_ns = None;
        let mut ticks_left = self.arguments.interval_count.unwrap_or(u64::MAX);
        let mut is_over = false;
        while !is_over && ticks_left > 0 {
            watch.wait_until(Instant::now() + (interval / 4).min(READ_EVERY));
            is_over = self.is_over(&watch, began.elapsed());
            while ticks_left > 0
                && let Some(tick) = series.next_tick(Some(Duration::ZERO))?
            {
                let since_first = tick.time_ns - *first_tick_ns.get_or_insert(tick.time_ns);
                self.results.write(
                    &report.interval(tick.values, interval + Duration::from_nanos(since_first))?,
                )?;
                ticks_left -= 1;
            }
        }
        Ok(self.finish(&mut watch))
    }

    /// Reads until the end, and returns the last values. A thread's timer stops while it sleeps, so a series
    /// cannot give intervals for a command or a process.
    fn read_to_the_end(
        &mut self,
        counters: &mut Counters,
        watch: &mut Watch,
        began: Instant,
    ) -> Result<Vec<Value>, Failure> {
        let is_of_task = self.arguments.pid.or(self.arguments.tid).is_some();
        let mut values = Vec::new();
        let mut intervals_left = self.arguments.interval_count.unwrap_or(u64::MAX);
        let mut interval_end = self.interval();
        let mut next_read = if is_of_task { Duration::ZERO } else { LONGEST_WAIT };
        loop {
            let ends = [interval_end, self.time_limit()].into_iter().flatten();
            watch.wait_until(began + ends.fold(next_read, Duration::min));
            let elapsed = began.elapsed();
            let is_over = self.is_over(watch, elapsed);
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
                // Intervals that went by while the program was suspended are not made up for.
                interval_end =
                    Some(interval.mul_f64(elapsed.div_duration_f64(interval).floor() + 1.0));
            }
            if is_over || intervals_left == 0 {
                return Ok(values);
            }
            next_read = elapsed + if is_of_task { READ_EVERY } else { LONGEST_WAIT };
        }
    }

    fn has_hidden_work(counters: &Counters, values: &[Value], cpu_time: Duration) -> bool {
        let mut clocks =
            counters.events().zip(values).filter(|(event, _)| event.name() == "task-clock");
        clocks.any(|(_, clock)| {
            let is_from_perf = !clock.flags.contains(ValueFlags::FROM_RUSAGE);
            is_from_perf
                && cpu_time > 2 * Duration::from_nanos(clock.raw) + Duration::from_millis(50)
        })
    }

    /// The watch says how the run ended.
    fn count_once(&mut self, events: &str) -> Result<Watch, Failure> {
        let mut counters = events::open(events, &self.scope)?;
        self.report.get_or_insert_with(|| CountReport::new(counters.events(), self.format));
        let cpu_time_before = process::cpu_time_of_commands();
        counters.start()?;
        let began = Instant::now();
        let mut watch = self.start_watching()?;
        let values = self.read_to_the_end(&mut counters, &mut watch, began)?;
        if let Some(report) = &mut self.report {
            report.add_run(&values, began.elapsed())?;
        }
        let cpu_time = process::cpu_time_of_commands() - cpu_time_before;
        if self.scope == Scope::NextCommand && Self::has_hidden_work(&counters, &values, cpu_time) {
            self.note(HIDDEN_WORK);
        }
        Ok(watch)
    }

    fn summarise(&mut self) -> Result<(), Failure> {
        match self.report.as_ref().filter(|_| self.interval().is_none()) {
            Some(report) => self.results.write(&report.summary(&self.title(), &self.notes)),
            None => Ok(()),
        }
    }

    fn count_all_runs(&mut self, events: &str) -> Outcome {
        let mut exit = Exit::SUCCESS;
        for runs_left in (0..self.arguments.repeat.unwrap_or(1)).rev() {
            let mut watch = self.count_once(events)?;
            let is_last = runs_left == 0 || watch.is_interrupted || watch.command_was_interrupted;
            // The command may run on for long.
            if is_last {
                self.summarise()?;
            }
            let ended = self.finish(&mut watch);
            exit = if exit == Exit::SUCCESS { ended } else { exit };
            if is_last {
                break;
            }
        }
        Ok(exit)
    }
}

pub fn run(arguments: Stat) -> Outcome {
    let scope = scope(&arguments);
    let events = events::choose(&arguments, &scope)?;
    let mut counting = Counting {
        scope,
        format: format(&arguments),
        results: Results::open(arguments.output.as_deref(), arguments.append)?,
        signals: Signals::hold_back(),
        report: None,
        notes: Vec::new(),
        arguments,
    };
    match counting.interval().filter(|_| events::is_of_cpus(&counting.scope)) {
        Some(interval) => counting.count_by_series(&events, interval),
        None => counting.count_all_runs(&events),
    }
}
