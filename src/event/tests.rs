//! Event strings against made-up sysfs trees, laid out as on real machines.

use perf_event_open_sys::bindings as abi;
use proptest::collection::vec;
use proptest::prelude::*;

use super::{Coverage, Event, Topdown, parse_with};
use crate::sys::proc::sysfs::MadeUp;

const AMD: &str = "@cpu/type 4\n@cpu/format/event config:0-7,32-35\n@cpu/format/umask config:8-15\n@cpu/format/edge config:18
    @cpu/format/ldlat config1:0-15\n@cpu/events/mem-loads event=0xcd,umask=0x1,ldlat=3\n@cpu/events/open event=1,umask=?
    kernel/tracing/events/sched/sched_switch/id 7\nkernel/tracing/events/sched/sched_waking/id 8
    kernel/tracing/events/sched/enable 0\nkernel/tracing/events/x/push/id 9";
const HYBRID: &str =
    "@cpu_core/type 4\n@cpu_core/cpus 0-15\n@cpu_atom/type 10\n@cpu_atom/cpus 16-23
    @cpu_core/format/event config:0-7\n@cpu_core/events/slots event=0x4";
/// Two packages of two dies, with memory controllers that are listed for every CPU.
const SERVER: &str = "@power/type 23\n@power/cpumask 0,2\n@power/format/event config:0-7
    @power/events/energy-pkg event=0x02\n@power/events/energy-pkg.unit Joules
    @power/events/energy-pkg.scale 2.3283064365386962890625e-10
    @uncore_imc_0/type 14\n@uncore_imc_0/cpumask 0-3\n@uncore_imc_1/type 15\n@uncore_imc_1/cpumask 0-3
    @uncore_imc_0/events/reads config=4\n@uncore_imc_1/events/reads config=4\n@uncore_imc_0/events/reads.per-pkg 1
    @msr/type 9\n@msr/events/cpu_thermal_margin config=7\n@msr/events/cpu_thermal_margin.snapshot 1
    devices/system/cpu/cpu0/topology/physical_package_id 0\ndevices/system/cpu/cpu1/topology/physical_package_id 0
    devices/system/cpu/cpu2/topology/physical_package_id 1\ndevices/system/cpu/cpu3/topology/physical_package_id 1";

fn one(tree: &str, text: &str) -> Event {
    let mut events = parse_with(MadeUp::new(tree).sysfs(), text).unwrap();
    assert_eq!(events.len(), 1);
    events.remove(0)
}

fn configs(tree: &str, text: &str) -> Vec<(u32, u64)> {
    one(tree, text).parts.iter().map(|part| (part.attr.type_, part.attr.config)).collect()
}

#[test]
fn terms_fill_split_bit_ranges_and_override_aliases() {
    assert_eq!(configs(AMD, "cpu/event=0x1a0,umask=2,edge/"), [(4, 0x1_0004_02a0)]);
    assert_eq!(configs(AMD, " CPU / Umask = 0X7 , MEM-LOADS / U"), [(4, 0x7cd)]);
    assert_eq!(configs(AMD, "cpu/open,umask=3/"), [(4, 0x301)]);
    assert_eq!(configs(AMD, "cpu/r1a8/"), [(4, 0x1a8)]);
    let event = one(AMD, "mem-loads/ldlat=30,name='a, b',period=7/pp");
    let attr = event.parts[0].attr;
    assert_eq!(
        (event.name.as_str(), attr.config1, attr.sample_period, attr.precise_ip()),
        ("a, b", 30, 7, 2)
    );
}

#[test]
fn tracepoints_take_patterns_and_modifiers() {
    assert_eq!(configs(AMD, "SCHED : Sched_Switch : k"), [(2, 7)]);
    assert_eq!(configs(AMD, "x:push"), [(2, 9)]);
    let events = parse_with(MadeUp::new(AMD).sysfs(), "sched:*").unwrap();
    assert_eq!(
        events.iter().map(|event| &event.name).collect::<Vec<_>>(),
        ["sched:sched_switch", "sched:sched_waking"]
    );
}

#[test]
fn a_hybrid_cpu_gets_a_part_for_each_kind_of_core() {
    assert_eq!(configs(HYBRID, "instructions"), [(0, 10 << 32 | 1), (0, 4 << 32 | 1)]);
    assert_eq!(
        configs(HYBRID, "LLC-load-misses"),
        [(3, 10 << 32 | 0x10002), (3, 4 << 32 | 0x10002)]
    );
    assert_eq!(configs(HYBRID, "r3c"), [(10, 0x3c), (4, 0x3c)]);
    assert_eq!(configs(HYBRID, "cpu_atom/cycles/"), [(0, 10 << 32)]);
    assert_eq!(configs(HYBRID, "slots"), [(4, 4)]);
    assert_eq!(configs(HYBRID, "cs"), [(1, 3)]);
}

#[test]
fn package_events_follow_the_cpumask_with_scale_and_unit() {
    let energy = one(SERVER, "power/energy-pkg/");
    assert_eq!((energy.scale, energy.unit.as_str()), (0.5f64.powi(32), "Joules"));
    assert_eq!(energy.parts[0].coverage, Coverage::Packages([0, 2].into()));
    assert_eq!(configs(SERVER, "imc/reads/"), [(14, 4), (15, 4)]);
    assert_eq!(
        one(SERVER, "uncore_imc_0/reads/").parts[0].coverage,
        Coverage::Packages([0, 2].into())
    );
    assert!(one(SERVER, "cpu_thermal_margin").is_level);
}

#[test]
fn pmus_match_by_family_and_by_pattern() {
    assert_eq!(configs(SERVER, "uncore_imc_*/reads/"), [(14, 4), (15, 4)]);
    assert_eq!(configs(SERVER, "IMC_[1-9]/reads/"), [(15, 4)]);
    assert_eq!(configs(SERVER, "uncore_*/reads/"), [(14, 4), (15, 4)]);
    let arm = "@arm_dmc620_10008c000/type 20\n@arm_dmc620_10008c400/type 21\n@arm_dmc620_ab/type 22
        @i915/type 30\n@cpum_cf/type 31\n@uncore_type_0_1/type 32\n@uncore_type_0_1/alias uncore_cha_1";
    assert_eq!(configs(arm, "arm_dmc620/config=3/"), [(20, 3), (21, 3)]);
    assert_eq!(configs(arm, "cha/config=3/"), [(32, 3)]);
    assert!(parse_with(MadeUp::new(arm).sysfs(), "cpum/config=3/").is_err());
    let both =
        format!("{HYBRID}\n@cpu_atom/format/event config:0-7\n@cpu_core/format/umask config:8-15");
    assert_eq!(configs(&both, "cpu/event=0xd0/"), [(10, 0xd0), (4, 0xd0)]);
    assert_eq!(configs(&both, "cpu/event=0xd0,umask=0x81/R"), [(4, 0x81d0)]);
}

#[test]
fn topdown_events_count_only_where_there_are_slots() {
    let tree = "@cpu_core/type 4\n@cpu_core/cpus 0-15\n@cpu_atom/type 10\n@cpu_atom/cpus 16-23
        @cpu_core/events/slots config=0x400\n@cpu_core/events/topdown-retiring config=0x8000
        @cpu_atom/events/topdown-retiring config=0xc2";
    let roles = |text| {
        one(tree, text).parts.iter().map(|part| (part.attr.type_, part.topdown)).collect::<Vec<_>>()
    };
    let metric = Some(Topdown::Metric { slots_config: 0x400 });
    assert_eq!(roles("topdown-retiring"), [(4, metric)]);
    assert_eq!(roles("cpu_core/r8100/"), [(4, metric)]);
    assert_eq!(roles("slots"), [(4, Some(Topdown::Slots))]);
    assert_eq!(roles("cpu_atom/topdown-retiring/"), [(10, None)]);
}

/// As in perf's `intel-tpebs.c`, where R becomes one p.
#[test]
fn the_retirement_modifier_asks_for_the_least_precision() {
    let event = one(AMD, "cpu/event=0xd0/R");
    assert!(event.is_retirement_latency && event.parts[0].attr.precise_ip() == 1);
}

#[test]
fn errors_give_the_place_or_the_nearest_name() {
    let tree = MadeUp::new(AMD);
    let cases = [
        ("", "expected an event at position 1 "),
        ("cs,,cs", "position 4 "),
        ("{cs,{cs}}", "do not nest, at position 5 "),
        ("{cs,cs", "expected ',' or '}' at position 7 "),
        ("cs}", "position 3 "),
        ("cs,cpu/event=1", "expected ',' or '/' at position 15 "),
        ("cs, cycles:uq", "modifier 'q' on the event at position 5 "),
        ("cycles:pppp", "more than three"),
        ("mem:here", "mem:ADDRESS"),
        ("instrutions", "nearest is \"instructions\""),
        ("minor faults:u", "nearest is \"minor-faults\""),
        ("L1-icache-stores", "unknown event"),
        ("sched:sched_swich", "nearest is \"sched:sched_switch\""),
        ("cpx/event=1/", "nearest is \"cpu\""),
        ("cpu/umsk=1/", "nearest is \"umask\""),
        ("cpu/event=0x1000/", "at most 0xfff"),
        ("cpu/event=z/", "needs a number"),
        ("cpu/open/", "\"umask\" of cpu/open/ needs a value"),
        (&"{".repeat(20_000), "do not nest"),
        (&"cs,".repeat(1 << 20), "bytes long"),
        (&("cs,".repeat(2000) + "cs"), "more than 1024"),
    ];
    for (text, expected) in cases {
        let message = parse_with(tree.sysfs(), text).err().unwrap().message;
        assert!(message.contains(expected), "{text:.40}: {message}");
    }
}

proptest! {
    #![proptest_config(crate::seeded_cases())]

    #[test]
    fn spaces_and_case_change_nothing(groups in vec((vec((0..5usize, "[uk]?"), 1..4), any::<bool>()), 1..4), gap in "[ \t]{0,2}", shout: bool) {
        let known = [("cs", 1, 3), ("cpu-cycles", 0, 0), ("dTLB-store-misses", 3, 0x10103), ("r1Ab", 4, 0x1ab), ("mem : 0x10 / 2 : w", abi::PERF_TYPE_BREAKPOINT, 0)];
        let mut texts = Vec::new();
        let mut expected = Vec::new();
        for (members, braces) in groups {
            let group = braces.then_some(expected.len());
            expected.extend(members.iter().map(|(which, mode)| (known[*which].1, known[*which].2, u64::from(mode == "u"), group)));
            let written: Vec<_> = members.iter().map(|(which, mode)| format!("{}{}{mode}", known[*which].0, if mode.is_empty() { "" } else { " : " })).collect();
            texts.push(if braces { format!(" {{ {} }} ", written.join(" , ")) } else { written.join(" , ") });
        }
        let text = texts.join(",").replace(' ', &gap);
        let events = parse_with(MadeUp::new("").sysfs(), &if shout { text.to_uppercase() } else { text }).unwrap();
        let found: Vec<_> = events.iter().map(|event| (event.parts[0].attr, event.group)).map(|(attr, group)| (attr.type_, attr.config, attr.exclude_kernel(), group)).collect();
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn any_string_gives_events_or_an_error(text in "(cpu|cs|mem|L1d|event|0x1|r|é|[-,:/{}=' *u]){0,12}") {
        match parse_with(MadeUp::new(AMD).sysfs(), &text) {
            Ok(events) => prop_assert!(!events.is_empty() && events.iter().all(|event| !event.parts.is_empty())),
            Err(error) => prop_assert!([libc::EINVAL, libc::ENOENT].contains(&error.errno.0)),
        }
    }
}
