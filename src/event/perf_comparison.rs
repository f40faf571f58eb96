//! The attributes for a string are those that the `perf` tool makes of it.

use std::collections::HashMap;
use std::process::Command;

use super::syntax::number;

const STRINGS: &str = "cycles cpu-cycles:u instructions:k cache-references:uk cache-misses:h branches:H branch-misses:G \
    bus-cycles:I stalled-cycles-frontend:D idle-cycles-backend:e ref-cycles cycles:p cycles:ppu cpu-clock task-clock:u \
    faults cs migrations minor-faults:u major-faults alignment-faults emulation-faults dummy L1-dcache-loads \
    l1d-store-misses L1-icache-prefetches L2-loads LLC-prefetch-misses dTLB-misses iTLB-load-misses btb-read-access \
    node-stores r1a8 rdeadbeef00:u mem:0x1000 mem:0x1000/8:w mem:4096:x mem:0x1000/2:rw:u software/config=5/ \
    software/config=2,config1=7/u {cs,faults}:u {cs:k,faults}:u";

/// The first attribute that perf tries.
fn from_perf(text: &str) -> HashMap<String, u64> {
    let output =
        Command::new("perf").args(["stat", "-vv", "-e", text, "true"]).output().unwrap().stderr;
    let output = String::from_utf8(output).unwrap();
    let (_, attr) =
        output.split_once("perf_event_attr:\n").unwrap_or_else(|| panic!("{text}: {output}"));
    let field = |line: &str| {
        let (name, value) = line.rsplit_once("  ")?;
        Some((name.trim().to_owned(), number(value.split(' ').next()?)?))
    };
    attr.lines().take_while(|line| line.starts_with(' ')).filter_map(field).collect()
}

#[test]
#[ignore = "needs the perf tool, as root, on a CPU that is not hybrid"]
fn attributes_match_those_of_perf_stat() {
    let of_this_machine = super::list()
        .unwrap()
        .into_iter()
        .filter(|name| name.starts_with("msr/") || name.starts_with("cpu/"));
    for text in STRINGS.split_whitespace().map(String::from).chain(of_this_machine) {
        let attr = super::parse(&text).unwrap()[0].parts[0].attr;
        let theirs = from_perf(&text);
        let ours = [
            ("type", attr.type_.into()),
            ("config", attr.config),
            ("{ bp_addr, config1 }", attr.config1),
            ("{ bp_len, config2 }", attr.config2),
            ("bp_type", attr.bp_type.into()),
            ("exclude_user", attr.exclude_user()),
            ("exclude_kernel", attr.exclude_kernel()),
            ("exclude_hv", attr.exclude_hv()),
            ("exclude_idle", attr.exclude_idle()),
            ("exclude_host", attr.exclude_host()),
            ("pinned", attr.pinned()),
            ("exclusive", attr.exclusive()),
            ("precise_ip", attr.precise_ip()),
        ];
        // Whether perf leaves out guests by default depends on its version.
        let guests = text.contains([':', 'H']) && text.ends_with(['G', 'H', 'p']);
        for (name, value) in
            ours.into_iter().chain(guests.then_some(("exclude_guest", attr.exclude_guest())))
        {
            assert_eq!(value, theirs.get(name).copied().unwrap_or(0), "{name} of {text}");
        }
    }
}
