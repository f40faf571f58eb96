//! Writing and reading back. `c-tests/program` has the files of earlier versions.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use proptest::collection::vec;
use proptest::prelude::*;
use prost::Message;

use super::reader::decode;
use super::{MOST_BYTES, Unreadable, proto, read};
use crate::analysis::cause::Cause;
use crate::analysis::data::ProfileData;
use crate::analysis::made_up;
use crate::analysis::table::{Key, Sums};
use crate::report::profile::ProfileFormat;

fn gzipped(data: &ProfileData) -> Vec<u8> {
    ProfileFormat::Pprof.render(data).unwrap()
}

fn plain(data: &ProfileData) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(&gzipped(data)[..]).read_to_end(&mut bytes).unwrap();
    bytes
}

fn message(data: &ProfileData) -> proto::Profile {
    proto::Profile::decode(&plain(data)[..]).unwrap()
}

fn all_formats(data: &ProfileData) -> Vec<Vec<u8>> {
    ProfileFormat::ALL.iter().map(|format| format.render(data).unwrap()).collect()
}

#[test]
fn other_readers_get_each_stack_with_its_lines_and_labels() {
    let profile = message(&made_up::profile());
    let string = |index: u32| profile.string_table[index as usize].as_str();
    let describe = |sample: &proto::Sample| {
        let line = &profile.location[sample.location_id[1] as usize - 1].line[0];
        let caller = string(profile.function[line.function_id as usize - 1].name);
        let labels: Vec<&str> = sample.label.iter().map(|label| string(label.text)).collect();
        format!("{:?} from {caller}:{}: {}", sample.value, line.line, labels.join(", "))
    };
    let samples: Vec<String> = profile.sample.iter().map(describe).collect();
    let expected = [
        "[20, 0] from mix:41: anonymous memory, unknown, player (10), player (10)",
        "[0, 5] from load:7: /data/piano.wav, unknown, player (10), player (10)",
        "[30, 0] from play:12: anonymous memory, unknown, player (10), audio (11)",
        "[40, 0] from mix:41: anonymous memory, unknown, player (10), audio (11)",
    ];
    assert_eq!(samples, expected);
}

#[test]
fn a_file_that_is_cut_anywhere_says_so() {
    let bytes = gzipped(&made_up::profile());
    for length in 0..bytes.len() {
        let outcome = read(&bytes[..length], MOST_BYTES).map(drop);
        assert!(matches!(outcome, Err(Unreadable::CutShort)), "{length}: {outcome:?}");
    }
}

#[test]
fn other_files_are_refused_for_what_they_are() {
    let data = made_up::profile();
    assert!(matches!(read(&b"PERFILE2"[..], MOST_BYTES), Err(Unreadable::Foreign)));
    assert!(matches!(read(&gzipped(&data)[..], 100), Err(Unreadable::TooLarge)));
    let mut text = GzEncoder::new(Vec::new(), Compression::fast());
    text.write_all(b"\nsome text").unwrap();
    assert!(matches!(read(&text.finish().unwrap()[..], MOST_BYTES), Err(Unreadable::Foreign)));
    let of_go = proto::Profile { time_nanos: 1, details: None, ..message(&data) };
    assert!(matches!(decode(of_go.encode_to_vec()), Err(Unreadable::Foreign)));
    let mut later = message(&data);
    later.details.as_mut().unwrap().version = 99;
    assert!(matches!(decode(later.encode_to_vec()), Err(Unreadable::Newer(99))));
}

#[test]
fn times_and_causes_are_stored_and_other_readers_get_them() {
    let data = made_up::timed(&[(Cause::CopyAfterFork, made_up::BUFFER, 300, 0, 2000)]);
    assert!(all_formats(&read(&gzipped(&data)[..], MOST_BYTES).unwrap()) == all_formats(&data));
    let profile = message(&data);
    let string = |index: u32| profile.string_table[index as usize].as_str();
    assert_eq!(
        [profile.sample_type[2].kind, profile.sample_type[2].unit].map(string),
        ["fault-time", "nanoseconds"]
    );
    assert_eq!(profile.sample[0].value, [300, 0, 600_000]);
    assert_eq!(string(profile.sample[0].label[1].text), "copy-on-write");
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn every_format_is_the_same_after_storing(
        rows in vec((0..2u32, 0..3u32, 0..4u32, 0..8u32, prop::option::of(0..9u32), any::<bool>(), 0..1u64 << 40, 1..99u64), 0..9),
        lost in 0..3u64,
    ) {
        let mut data = made_up::tree();
        data.conditions.lost = lost;
        data.processes[2].is_running = lost == 1;
        for (event, process, thread, stack, mapping, is_disk, time, weight) in rows {
            let cause = if is_disk && mapping.is_some() { Cause::Disk } else { Cause::Unknown };
            data.add(Key { event, process, thread, stack, mapping, cause }, time, Sums::of(1, weight));
        }
        let stored = read(&gzipped(&data)[..], MOST_BYTES).unwrap();
        prop_assert!(all_formats(&stored) == all_formats(&data));
    }

    #[test]
    fn a_changed_file_is_refused_or_can_be_shown(changes in vec(any::<(prop::sample::Index, u8)>(), 1..4), is_version_1: bool) {
        let mut profile = message(&made_up::tree());
        profile.details.as_mut().unwrap().earliest.truncate(2);
        if is_version_1 {
            profile.details = None;
            profile.sample.iter_mut().for_each(|sample| sample.label.truncate(1));
        }
        let mut bytes = profile.encode_to_vec();
        prop_assert!(decode(bytes.clone()).is_ok());
        for (place, byte) in changes {
            *place.get_mut(&mut bytes) = byte;
        }
        if let Ok(data) = decode(bytes) {
            prop_assert!(all_formats(&data)[0].starts_with(b"Samples: "));
        }
    }
}
