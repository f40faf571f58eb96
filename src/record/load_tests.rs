//! Profiles of loads. No test machine samples them, so the records are made up, or from a recording.

use super::*;
use crate::analysis::labels::Detail;
use crate::sys::perf::record::{Body, Latencies, Layout, UserState};
use crate::sys::perf::recording::Recording;
use crate::sys::proc::sysfs::MadeUp;

/// Above any real one, so that `/proc` has nothing to add.
const PID: i32 = i32::MAX;

fn recorder_of_loads() -> Recorder {
    let tree =
        MadeUp::new("@cpu/type 4\n@cpu/format/event config:0-7\n@cpu/events/mem-loads event=0xcd");
    let events = event::parse_with(tree.sysfs(), "mem-loads").unwrap();
    Recorder::new(&[RecordedEvent::of(&events[0])], false, Arc::default())
}

fn cycles_by_mapping(recorder: &mut Recorder) -> Vec<(String, u64)> {
    let data = recorder.snapshot();
    assert!(data.first_touches.is_empty() && data.slowest.is_empty());
    let rows = data.ranked_mappings().into_iter();
    rows.map(|row| (data.mapping_label(row.key, Detail::KindOnly), row.weights[0])).collect()
}

#[test]
fn a_few_slow_loads_rank_above_many_quick_ones() {
    let mut recorder = recorder_of_loads();
    let origin = Origin { id: 0, pid: PID, tid: PID, time: 1 };
    for (addr, name) in [(1 << 20, c"/quick"), (2 << 20, c"/slow")] {
        let range =
            MappedRange { addr, len: 1 << 20, inode: addr, prot: 1, ..MappedRange::default() };
        recorder.add_mapping(origin, range, name);
    }
    for (addr, memory, count) in [(1 << 20, 5, 20), (2 << 20, 300, 2), (u64::MAX, 7, 1), (0, 0, 9)]
    {
        let latencies = Latencies { memory, ..Latencies::default() };
        let sample = SampleRecord { addr, latencies, period: 10, ..SampleRecord::default() };
        (0..count).for_each(|_| _ = recorder.add_sample(0, origin, &sample, None));
    }
    let expected = [("/slow".into(), 6000), ("/quick".into(), 1000), ("the kernel".into(), 70)];
    assert_eq!(cycles_by_mapping(&mut recorder), expected);
    assert!(recorder.snapshot().events[0].is_latency());
}

/// The expected sums are of what `perf report --mem-mode` prints.
#[test]
#[ignore = "needs the path of perf.data.weight_struct in PERFCORE_TEST_WEIGHTS"]
fn recorded_loads_are_ranked_by_what_they_touched() {
    let recording = Recording::named_by("PERFCORE_TEST_WEIGHTS");
    let mut recorder = recorder_of_loads();
    let origin_of = |pid: i32| Origin { id: 0, pid: PID - pid, tid: PID - pid, time: 1 };
    for raw in recording.records().filter(|raw| !raw.is_sample()) {
        if let Some((_, Body::Mmap(range, name))) = Layout::BASIC.parse(raw) {
            recorder.add_mapping(origin_of((raw.0[1] as i32).max(0)), range, name);
        }
    }
    for (origin, sample) in recording.samples() {
        let user = UserState { ip: sample.ip, ..sample.user };
        let sample = SampleRecord { period: recording.period, user, ..sample };
        recorder.add_sample(0, origin_of(origin.pid), &sample, None);
    }
    let rows = cycles_by_mapping(&mut recorder);
    let rows: Vec<(&str, u64)> =
        rows.iter().map(|(name, cycles)| (&name[..], cycles / recording.period)).collect();
    assert_eq!(rows[0], ("the kernel", 813));
    let anonymous =
        rows.iter().filter(|(name, _)| *name == "anonymous memory").map(|&(_, cycles)| cycles);
    assert_eq!(anonymous.collect::<Vec<u64>>(), [240, 168, 117, 70]);
    assert!(rows.iter().any(|&(name, cycles)| name.ends_with("/borglet") && cycles == 92));
    assert_eq!(rows.iter().map(|&(_, cycles)| cycles).sum::<u64>(), 1725);
}
