//! The command line. The man page and the shell completions are generated from it by `scripts/headers`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};
use clap::{ArgAction, ArgGroup, Args, Parser, Subcommand, ValueHint, value_parser};

const LONGEST_TIME: Duration = Duration::from_secs(366 * 24 * 60 * 60);

/// Shows where a program faults, on what, and what else it costs
#[derive(Parser)]
#[command(name = "perfcore", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub action: Action,
}

#[derive(Subcommand)]
pub enum Action {
    /// Profile a command or a running process, with all its descendants
    ///
    /// The command keeps its input, output and signals, and its exit status is that of perfcore.
    /// Without -o, a summary goes to stderr, and the profile to perfcore.pb.gz and perfcore.html.
    Record(Record),
    /// Show a stored profile, or write it in other formats
    ///
    /// It needs neither the programs nor the machine that it was recorded on.
    Report(Report),
    /// Rank what grew and shrank between two stored profiles
    ///
    /// It exits with 1 if a total grew by more than --fail-above, and with 2 on an error.
    Diff(Diff),
    /// Count events for a command, a process or all CPUs
    ///
    /// Results go to stderr. With -p, -t, -a or -C, a command only sets how long the count lasts.
    Stat(Stat),
    /// List this machine's events
    List {
        /// Only those with this in their names
        pattern: Option<String>,
    },
    /// Say what can be measured here, and what to change for more
    Diagnose,
    /// Check this machine's counters against work whose answer is known
    ///
    /// It prints a table for a bug report, and exits with 1 if a check failed. What the machine lacks is skipped.
    Selftest,
}

#[derive(Args)]
#[command(group = ArgGroup::new("target").multiple(true).required(true))]
pub struct Record {
    /// The events to sample, as for perf record [default: minor-faults,major-faults]
    #[arg(short, long = "event", value_name = "EVENTS")]
    pub events: Vec<String>,
    /// A file to write, ending in .txt, .html, .folded, .pb.gz or .json, or - for text on stdout. It may be repeated
    #[arg(short, long = "output", value_name = "FILE", value_parser = output(), value_hint = ValueHint::FilePath)]
    pub outputs: Vec<PathBuf>,
    /// Record this running process, until it ends or until Ctrl-C. A command only sets how long that lasts
    #[arg(short, long, group = "target", value_parser = id)]
    pub pid: Option<i32>,
    /// Stop recording after this long, or when all descendants have ended. A command runs on
    #[arg(long, value_name = "SECONDS", value_parser = length_of_time)]
    pub duration: Option<Duration>,
    /// Go on until all descendants have ended too, as for a daemon
    #[arg(long)]
    pub wait: bool,
    /// Take a sample once in this many events
    #[arg(short, long, value_name = "PERIOD", value_parser = value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Take this many samples a second
    #[arg(short = 'F', long, value_name = "HZ", conflicts_with = "count", value_parser = value_parser!(u32).range(1..))]
    pub freq: Option<u32>,
    /// Accepted as by perf. Stacks are always recorded
    #[arg(short = 'g', hide = true)]
    pub call_graph: bool,
    /// Show no status line and no summary
    #[arg(short, long)]
    pub quiet: bool,
    /// The command to run, with its arguments
    #[arg(group = "target", trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Report {
    /// A .pb.gz file that any version of perfcore wrote
    #[arg(default_value = "perfcore.pb.gz", value_hint = ValueHint::FilePath)]
    pub profile: PathBuf,
    /// A file to write, ending in .txt, .html, .folded, .pb.gz or .json. It may be repeated [default: text on stdout]
    #[arg(short, long = "output", value_name = "FILE", value_parser = output(), value_hint = ValueHint::FilePath)]
    pub outputs: Vec<PathBuf>,
    /// Only this process, by its pid or its program's name. It may be repeated
    #[arg(
        short,
        long = "process",
        visible_alias = "pid",
        value_name = "PID|NAME",
        value_delimiter = ','
    )]
    pub processes: Vec<String>,
    /// Only this thread, by its id or its name. It may be repeated
    #[arg(
        short,
        long = "thread",
        visible_alias = "tid",
        value_name = "TID|NAME",
        value_delimiter = ','
    )]
    pub threads: Vec<String>,
    /// Only faults on memory with this in its label, such as heap or libfoo.so. It may be repeated
    #[arg(short, long = "mapping", value_name = "TEXT")]
    pub mappings: Vec<String>,
    /// Only from this long after the start
    #[arg(long, value_name = "SECONDS", value_parser = time)]
    pub from: Option<Duration>,
    /// Only up to this long after the start
    #[arg(long, value_name = "SECONDS", value_parser = length_of_time)]
    pub to: Option<Duration>,
}

/// How much a total may grow.
#[derive(Clone, Copy)]
pub enum Allowance {
    Amount(f64),
    Percent(f64),
}

#[derive(Args)]
pub struct Diff {
    /// The earlier .pb.gz file
    #[arg(value_hint = ValueHint::FilePath)]
    pub before: PathBuf,
    /// The later one
    #[arg(value_hint = ValueHint::FilePath)]
    pub after: PathBuf,
    /// Also write it to this .txt file, or to this .html page with a differential flame graph. It may be repeated
    #[arg(short, long = "output", value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub outputs: Vec<PathBuf>,
    /// Exit with 1 if a total grew by more than this many events or milliseconds, or this percentage
    #[arg(long, value_name = "N|P%", value_parser = allowance)]
    pub fail_above: Option<Allowance>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("scope"), group = ArgGroup::new("format"))]
#[command(group = ArgGroup::new("subject").args(["pid", "tid", "all_cpus", "cpu", "command"]).multiple(true).required(true))]
pub struct Stat {
    /// The events to count, as for perf stat. It may be repeated
    #[arg(short, long = "event", value_name = "EVENTS")]
    pub events: Vec<String>,
    /// Also show this figure, such as 'ipc=instructions/cycles'. It may be repeated
    #[arg(long = "metric", value_name = "NAME=FORMULA", value_parser = metric)]
    pub metrics: Vec<Metric>,
    /// Also count the first and the last level of cache. Twice, also the instruction cache and the TLBs
    #[arg(short, long, action = ArgAction::Count)]
    pub detailed: u8,
    /// Count this running process and its descendants, until it ends or until Ctrl-C
    #[arg(short, long, group = "scope", value_parser = id)]
    pub pid: Option<i32>,
    /// Count this running thread
    #[arg(short, long, group = "scope", value_parser = id)]
    pub tid: Option<i32>,
    /// Count everything on all CPUs
    #[arg(short, long, group = "scope")]
    pub all_cpus: bool,
    /// Count everything on these CPUs, such as 0-3,8
    #[arg(short = 'C', long, value_name = "LIST", conflicts_with_all = ["pid", "tid"])]
    pub cpu: Option<String>,
    /// Run the command this many times, and give the mean and the spread
    #[arg(short, long, value_name = "RUNS", requires = "command", value_parser = value_parser!(u32).range(1..=100_000))]
    pub repeat: Option<u32>,
    /// Print what was counted in each interval of this many milliseconds
    #[arg(short = 'I', long, value_name = "MS", conflicts_with = "repeat", value_parser = value_parser!(u64).range(1..=86_400_000))]
    pub interval_print: Option<u64>,
    /// Stop counting after this many intervals
    #[arg(long, value_name = "COUNT", requires = "interval_print", value_parser = value_parser!(u64).range(1..))]
    pub interval_count: Option<u64>,
    /// Stop counting after this long. A command runs on
    #[arg(long, value_name = "SECONDS", conflicts_with = "repeat", value_parser = length_of_time)]
    pub duration: Option<Duration>,
    /// Stop counting after this many milliseconds, and send a command SIGTERM
    #[arg(long, value_name = "MS", conflicts_with = "duration", value_parser = value_parser!(u64).range(1..=86_400_000))]
    pub timeout: Option<u64>,
    /// Write JSON, one line for each report
    #[arg(short, long, group = "format")]
    pub json: bool,
    /// Write CSV, with headings
    #[arg(long, group = "format")]
    pub csv: bool,
    /// Write the columns of perf stat with this separator
    #[arg(short = 'x', long, value_name = "SEPARATOR", group = "format", value_parser = separator)]
    pub field_separator: Option<u8>,
    /// Write to this file instead of stderr, or with - to stdout
    #[arg(short, long, value_name = "FILE", value_parser = output(), value_hint = ValueHint::FilePath)]
    pub output: Option<PathBuf>,
    /// Add to the end of that file
    #[arg(long, requires = "output")]
    pub append: bool,
    /// The command to run, with its arguments
    #[arg(trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

fn output() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new()
        .map(|path| if path.as_os_str() == "-" { "/dev/stdout".into() } else { path })
}

#[derive(Clone)]
pub struct Metric {
    pub name: String,
    pub formula: String,
}

fn metric(text: &str) -> Result<Metric, String> {
    let (name, formula) =
        text.split_once('=').ok_or("give a name, an equals sign and a formula")?;
    Ok(Metric { name: name.into(), formula: formula.into() })
}

fn id(text: &str) -> Result<i32, String> {
    text.trim().parse().ok().filter(|&id| id > 0).ok_or("give one id, such as 1234".into())
}

fn separator(text: &str) -> Result<u8, String> {
    match text.as_bytes() {
        br"\t" => Ok(b'\t'),
        &[byte] => Ok(byte),
        _ => Err("give one ASCII character, such as a comma".into()),
    }
}

fn amount(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0)
}

pub fn time(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match &text[number.len()..] {
        "us" => Some(1e-6),
        "ms" => Some(1e-3),
        "" | "s" | "sec" => Some(1.0),
        "m" | "min" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    };
    let seconds = unit.zip(amount(number)).map(|(unit, number)| unit * number);
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|&time| time <= LONGEST_TIME)
        .ok_or("give a time of up to a year, such as 2.5, 500ms or 10min".into())
}

fn length_of_time(text: &str) -> Result<Duration, String> {
    Some(time(text)?).filter(|time| !time.is_zero()).ok_or("it must be above zero".into())
}

pub fn allowance(text: &str) -> Result<Allowance, String> {
    let allowance = match text.trim().strip_suffix('%') {
        Some(number) => amount(number).map(Allowance::Percent),
        None => amount(text).map(Allowance::Amount),
    };
    allowance.ok_or("give a number or a percentage that is not negative, such as 100 or 5%".into())
}
