//! Each format of a made-up profile. No kernel is involved.

use std::path::Path;

use serde_json::Value;

use super::guard;
use super::profile::ProfileFormat;
use crate::analysis::cause::Cause;
use crate::analysis::data::{GuardTotals, Line, ProfileData};
use crate::analysis::made_up::{self, BUFFER};
use crate::error::Remedy;

const HOSTILE_NAME: &str = "a;b</script>\n\"\u{1b}[2J";

fn text_of(format: ProfileFormat, data: &ProfileData) -> String {
    String::from_utf8(format.render(data).unwrap()).unwrap()
}

fn with_hostile_names() -> ProfileData {
    let mut data = made_up::profile();
    for location in &mut data.locations {
        location.lines =
            [Line { function: HOSTILE_NAME.into(), ..location.lines[0].clone() }].into();
    }
    data.threads[1].name = HOSTILE_NAME.into();
    data
}

#[test]
fn a_name_chooses_the_format_as_people_type_it() {
    let format = |name| ProfileFormat::of_path(Path::new(name));
    assert_eq!(format("out/Faults.PB.gz "), Some(ProfileFormat::Pprof));
    assert_eq!(format("faults.gz"), None);
}

#[test]
fn the_text_ranks_each_table() {
    let expected = "\
Samples: 90 minor-faults, 5 major-faults; 0 lost

minor-faults  major-faults  function
          60             0  memset
          30             0  mix
           0             5  load

minor-faults  major-faults  source line
          60             0  memset, called from mix (mixer.c:41)
          30             0  mix (mixer.c:41)
           0             5  the kernel, for load (main.c:7)

minor-faults  major-faults  mapping
          90             0  anonymous memory (16 MiB at 0x7000)
           0             5  /data/piano.wav

minor-faults  major-faults  process
          90             5  player (10): player piano.wav

minor-faults  major-faults  thread
          70             0  audio (11)
          20             5  player (10)

File offsets, in the order that their pages first faulted
  /data/piano.wav
    0x0-0x2000 0x8000 0x4000
";
    assert_eq!(text_of(ProfileFormat::FullText, &made_up::profile()), expected);
}

#[test]
fn few_slow_faults_rank_above_many_quick_ones() {
    let data = made_up::timed(&[
        (Cause::FirstTouch, BUFFER, 4096, 0, 1000),
        (Cause::Disk, made_up::SAMPLES_FILE, 256, 0, 1_000_000),
    ]);
    let text = text_of(ProfileFormat::Text, &data);
    let expected = [
        "Faults took 260 ms, 26.0% of the run's 1.0 s: median 1.0 us, 99th percentile 1.0 ms.\n",
        "1. A file is read from disk as it is touched: 256 ms in 256 faults.\n",
        "           0           256  256.000  load\n        4096             0    4.096  memset\n",
        "  1.0 ms, disk: the kernel, for load (main.c:7), touching /data/piano.wav\n      from play < main\n",
    ];
    for part in expected {
        assert!(text.contains(part), "{part} is not in {text}");
    }
}

#[test]
fn folded_stacks_start_at_the_event() {
    let expected = "\
minor-faults;main;play;mix;memset 60
minor-faults;main;play;mix 30
major-faults;main;play;load;[kernel] 5
";
    assert_eq!(text_of(ProfileFormat::Folded, &made_up::profile()), expected);
}

#[test]
fn several_programs_stay_apart() {
    let data = made_up::tree();
    let folded = text_of(ProfileFormat::Folded, &data);
    assert!(folded.contains("minor-faults;player;main;play;mix 30\n"), "{folded}");
    assert!(folded.contains("minor-faults;encoder;main;play;mix 7\n"), "{folded}");
    let text = text_of(ProfileFormat::Text, &data);
    assert!(text.contains(" 7             0  encoder (20): encoder --fast\n"), "{text}");
    assert!(text.contains(" 7             0  the heap, in encoder (20)\n"), "{text}");
}

#[test]
fn the_trace_has_each_sample_once_in_a_counter_and_once_by_itself() {
    let trace: Value =
        serde_json::from_str(&text_of(ProfileFormat::Trace, &with_hostile_names())).unwrap();
    let of_phase = |phase| {
        trace["traceEvents"].as_array().unwrap().iter().filter(move |event| event["ph"] == phase)
    };
    assert_eq!(
        of_phase("C").map(|event| event["args"]["samples"].as_u64().unwrap()).sum::<u64>(),
        95
    );
    assert_eq!(of_phase("i").filter(|event| event["name"] == HOSTILE_NAME).count(), 95);
}

#[test]
fn names_stay_text() {
    let data = with_hostile_names();
    let plain = made_up::profile();
    let closing_tags = |data| text_of(ProfileFormat::Html, data).matches("</script>").count();
    assert_eq!(closing_tags(&data), closing_tags(&plain));
    assert!(!text_of(ProfileFormat::Text, &data).contains('\u{1b}'));
    let folded = text_of(ProfileFormat::Folded, &data);
    let depths: Vec<usize> = folded.lines().map(|line| line.split(';').count()).collect();
    assert_eq!(depths, [5, 4, 5]);
}

#[test]
fn a_guards_report_accounts_for_every_fault() {
    let filled = [(Some(BUFFER), 3)].into();
    let totals = GuardTotals { faults: 99, filled, has_locations: true, ..GuardTotals::default() };
    let mut data = made_up::profile();
    data.events[0].name = "minor".into();
    data.events[1].name = "major".into();
    let text = guard::text(&data, &totals, Remedy::in_plain_words);
    let lines: Vec<&str> = text.lines().filter(|line| !line.starts_with("    from")).collect();
    let starts = [
        "3 faults as the kernel filled anonymous memory (16 MiB at 0x7000)",
        "60 minor faults in memset, called from mix (mixer.c:41), touching anonymous memory",
        "30 minor faults in mix (mixer.c:41), touching anonymous memory",
        "5 major faults in the kernel, for load (main.c:7), touching /data/piano.wav",
        "1 more fault without a record",
    ];
    assert_eq!(lines.len(), starts.len());
    for (line, start) in lines.iter().zip(starts) {
        assert!(line.starts_with(start), "{line}");
    }
}

#[test]
fn a_cpu_profile_is_in_time() {
    let mut data = made_up::with_period(250_000);
    data.events[0].name = "cpu-clock".into();
    data.events[0].is_time = true;
    let text = text_of(ProfileFormat::Text, &data);
    assert!(
        text.starts_with(
            "Samples: 90 cpu-clock (for 22.5 ms), 5 major-faults (for 1250000 events); 0 lost"
        ),
        "{text}"
    );
    assert!(text.contains("15.0             0  memset\n"), "{text}");
    assert!(text_of(ProfileFormat::Folded, &data).contains(";memset 15000000\n"));
}

#[test]
fn skipped_records_are_a_frame_and_throttling_is_a_caveat() {
    let mut data = made_up::with_period(10);
    data.conditions.skipped = 7;
    data.conditions.throttles = 2;
    assert!(text_of(ProfileFormat::Folded, &data).ends_with("\n[lost] 70\n"));
    assert!(text_of(ProfileFormat::Text, &data).contains("paused the sampling 2 times"));
}
