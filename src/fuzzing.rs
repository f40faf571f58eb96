//! What the targets in `fuzz/` call. None may panic, whatever the bytes.

#![allow(missing_docs)]

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::GzEncoder;
use once_cell::sync::Lazy;

use crate::event;
use crate::record::symbols::perf_map;
use crate::report::formula::Formula;
use crate::report::pprof;
use crate::report::profile::ProfileFormat;
use crate::sys::os::process;
use crate::sys::perf::details::{Branch, MemoryAccess};
use crate::sys::perf::record::{Body, Layout, Origin, Raw, SampleRecord, UserState};
use crate::sys::perf::ring::Ring;
use crate::sys::proc::maps::MappedRange;
use crate::sys::proc::sysfs::MadeUp;
use crate::sys::proc::{cpus, maps};
use crate::sys::text::c_string;
use crate::unwind::{NewCode, Unwinder};

static TREE: Lazy<MadeUp> = Lazy::new(|| {
    MadeUp::new(
        "@cpu/type 4\n@cpu/format/event config:0-7,32-35\n@cpu/format/umask config:8-15
        @cpu/events/alias event=1,umask=?\nkernel/tracing/events/sched/switch/id 7",
    )
});

pub fn event_strings(bytes: &[u8]) {
    if let Ok(events) = event::parse_with(TREE.sysfs(), &String::from_utf8_lossy(bytes)) {
        assert!(events.iter().all(|event| !event.parts.is_empty()));
    }
}

pub fn sysfs(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let files = ["format/event", "events/alias", "cpumask", "events/alias.scale", "type"];
    files
        .iter()
        .zip(text.lines())
        .for_each(|(file, line)| TREE.write(&format!("@cpu/{file} {line}")));
    let _ = event::parse_with(TREE.sysfs(), "cpu/alias,event=3/,alias");
    let _ = (cpus::parse(&text), maps::parse(bytes).count());
}

pub fn records(bytes: &[u8]) {
    static LAYOUTS: Lazy<[Layout; 4]> = Lazy::new(|| {
        [
            Layout::BASIC,
            Layout::BASIC.with_group(),
            Layout::BASIC.with_callchain().with_stack_copy().with_weights(),
            Layout::BASIC
                .with_group_and(true)
                .with_branches()
                .with_all_registers()
                .with_memory_source()
                .with_both_page_sizes(),
        ]
    });
    let words = words_of(bytes);
    let parse = |record: Raw<'_>| {
        for layout in *LAYOUTS {
            if let Some((_, Body::Sample(sample))) = layout.parse(record) {
                let _ = MemoryAccess::decode(sample.memory_source);
                sample.branches.iter().for_each(|&branch| _ = Branch::decode(branch));
            }
        }
    };
    parse(Raw(&words));
    // Three times, so that long inputs wrap.
    let mut ring = Ring::made_up();
    for _ in 0..3 {
        ring.write(&words);
        ring.drain(parse);
    }
}

fn words_of(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect()
}

/// The bytes are those inside the gzip. What can be read must give every report, and be read again.
pub fn stored_profiles(bytes: &[u8]) {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
    gzip.write_all(bytes).unwrap();
    let Ok(data) = pprof::read(&gzip.finish().unwrap()[..], pprof::MOST_BYTES) else { return };
    for format in ProfileFormat::ALL {
        let report = format.render(&data).unwrap();
        if format == ProfileFormat::Pprof {
            assert_eq!(
                pprof::read(&report[..], pprof::MOST_BYTES).unwrap().totals(),
                data.totals()
            );
        }
    }
}

pub fn formulas(bytes: &[u8]) {
    let names = ["cycles:u", "page-faults", "msr/tsc/", "calls", "é"].map(String::from);
    if let Ok(formula) = Formula::parse(&String::from_utf8_lossy(bytes), &names) {
        let _ = formula.value(&[1.0, 0.0, -1.0, f64::NAN, f64::MAX]);
    }
}

pub fn perf_maps(bytes: &[u8]) {
    let addresses = [0, 1, 0x1000, 1 << 47, u64::MAX];
    assert_eq!(perf_map::find(bytes, &addresses).len(), addresses.len());
}

/// The bytes are a file of code, and their end is also the registers and the stack.
pub fn unwinding(bytes: &[u8]) {
    const CODE: u64 = 1 << 32;
    const STACK: u64 = 1 << 40;
    const STATE_BYTES: usize = 512;
    let Some((_, state)) = bytes.split_last_chunk::<STATE_BYTES>() else { return };
    let len = bytes.len() as u64;
    // Random words would seldom point at anything.
    let as_address = |word: u64| match word % 4 {
        0 | 1 => CODE + (word >> 2) % len,
        2 => STACK + (word >> 2) % STATE_BYTES as u64 / 8 * 8,
        _ => word,
    };
    let words: Vec<u64> = words_of(state).into_iter().map(as_address).collect();
    let &[ip, fp, extra, ref stack @ ..] = &words[..] else { return };

    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    let inode = file.as_file().metadata().unwrap().ino();
    let range = MappedRange { addr: CODE, len, inode, prot: 5, ..MappedRange::default() };
    let name = c_string(&file.path().to_string_lossy());
    let pid = process::id();
    let date = SystemTime::now() + Duration::from_secs(1);
    let mut unwinder = Unwinder::new(Arc::default());
    unwinder.code.add(&NewCode { pid, range, name, time: 1, date }, false);

    let user = UserState { ip, sp: STACK, fp, extra, stack, is_32_bit: false };
    let sample = SampleRecord { ip, user, callchain: stack, ..SampleRecord::default() };
    // The second sample has no copy of its own, and borrows.
    let origin = Origin { id: 0, pid, tid: pid, time: 2 };
    unwinder.add_copy(origin, &sample, 1);
    for time in [2, 3] {
        assert!(!unwinder.unwind(Origin { time, ..origin }, sample).callchain.is_empty());
    }
}
