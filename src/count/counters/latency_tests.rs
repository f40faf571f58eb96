//! No machine at hand has retirement latencies, so these use made-up records and sysfs trees.

use perf_event_open_sys::bindings as abi;
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::count::flags::ValueFlags;
use crate::event::{parse, parse_with};
use crate::sys::os::mapping::ScratchPage;
use crate::sys::os::thread;
use crate::sys::perf::record::{Body, Layout, made_up};
use crate::sys::perf::ring::Ring;
use crate::sys::proc::sysfs::MadeUp;

fn column() -> Column {
    Column::new(&parse("faults:R").unwrap()[0], true)
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn latencies_from_a_ring_are_summed_up(batches in vec(vec(prop_oneof![Just(0), any::<u16>()], 1..50), 1..8)) {
        let mut ring = Ring::made_up();
        let mut consumer = LatencyConsumer(Arc::default());
        let layout = Layout::BASIC.with_weights();
        let mut time = 0;
        for batch in &batches {
            for &latency in batch {
                time += 1;
                let weights = u64::from(latency) << 48 | 0x1234_5678_9abc;
                prop_assert!(ring.write(&made_up(abi::PERF_RECORD_SAMPLE, 2, &[1, 2, 3, time, 0, weights])));
            }
            ring.drain(|raw| {
                let Some((origin, Body::Sample(sample))) = layout.parse(raw) else { panic!() };
                assert_eq!((sample.latencies.memory, sample.latencies.instruction), (0x5678_9abc, 0x1234));
                consumer.sample(0, 0, origin, &sample);
            });
        }
        let all: Vec<f64> = batches.concat().into_iter().map(f64::from).collect();
        let least = all.iter().copied().fold(f64::MAX, f64::min);
        let most = all.iter().copied().fold(0.0, f64::max);
        let mean = all.iter().sum::<f64>() / all.len() as f64;
        for (mode, expected) in [(LatencyMode::Mean, mean), (LatencyMode::Minimum, least), (LatencyMode::Maximum, most), (LatencyMode::Last, all[all.len() - 1])] {
            let value = consumer.0.lock().value(&column(), mode);
            prop_assert_eq!((value.samples, value.flags), (all.len() as u64, ValueFlags::NOT_COUNTED.only_if(most == 0.0)));
            prop_assert!(value.value == expected || (most == 0.0 && value.value.is_nan()));
        }
    }
}

#[test]
fn cpus_without_it_are_refused_with_the_reason() {
    let check = |files: &str, text: &str| {
        let tree = MadeUp::new(files);
        let mut event = parse_with(tree.sysfs(), text).unwrap().remove(0);
        keep_capable_parts(&mut event, tree.sysfs())
            .map(|()| event.parts.iter().map(|part| part.hardware).collect::<Vec<_>>())
    };
    let intel = |name: &str, precision: u32| {
        format!("@cpu/type 4\n@cpu/caps/pmu_name {name}\n@cpu/caps/max_precise {precision}")
    };
    let refusals = [
        (intel("granite_rapids", 3), "faults:R", "software event"),
        (intel("granite_rapids", 0), "r1d0:R", "PEBS"),
        (intel("sapphire_rapids", 3), "r1d0:R", "predates"),
        ("@cpu/type 4\n@cpu/caps/max_precise 0".into(), "cycles:R", "Intel"),
        (String::new(), "cycles:R", "no PMU"),
    ];
    for (files, text, cause) in refusals {
        assert!(check(&files, text).unwrap_err().message.contains(cause), "{cause}");
    }
    assert_eq!(check(&intel("granite_rapids", 3), "r1d0:R").unwrap(), [Some(4)]);
    let misnamed = intel("sapphire_rapids", 3)
        + "\ndevices/system/cpu/modalias cpu:type:x86,ven0000fam0006mod00AD:feature:";
    assert!(check(&misnamed, "r1d0:R").is_ok());
    let core = intel("meteorlake_hybrid", 3).replace("@cpu", "@cpu_core");
    let hybrid = format!(
        "{core}\n{}\n@cpu_core/cpus 0\n@cpu_atom/cpus 1",
        core.replace("core", "atom").replace("type 4", "type 10")
    );
    assert_eq!(check(&hybrid, "cycles:R").unwrap(), [Some(4)]);
}

/// Far more samples than a ring holds, with no read in between.
#[test]
#[ignore = "needs perf events"]
fn a_software_event_goes_the_whole_way_and_reads_as_not_counted() {
    const FAULTS: u64 = 30_000;
    let page = ScratchPage::new().unwrap();
    for since_last_read in [false, true] {
        let event = parse("minor-faults/period=1/R").unwrap().remove(0);
        let mut column = column();
        let options = LatencyOptions { mode: LatencyMode::Mean, since_last_read };
        let mut latency =
            Latency::open(event, 0, &mut column, &Subject::Thread(thread::id()), options).unwrap();
        latency.restart().unwrap();
        for reads in 1..=2 {
            for _ in 0..FAULTS {
                page.fault();
            }
            latency.settle().unwrap();
            let value = latency.value(&column);
            let expected = if since_last_read { FAULTS } else { reads * FAULTS };
            assert!((expected..expected + 20).contains(&(value.samples + value.lost)), "{value:?}");
            assert!(
                value.value.is_nan()
                    && value.flags.contains(ValueFlags::NOT_COUNTED)
                    && value.samples > FAULTS / 2
            );
        }
    }
}
