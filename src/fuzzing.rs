//! What the targets in `fuzz/` call. None may panic, whatever the bytes.

use once_cell::sync::Lazy;

use crate::event;
use crate::sys::perf::record::{Layout, Raw};
use crate::sys::perf::ring::Ring;
use crate::sys::proc::sysfs::MadeUp;
use crate::sys::proc::{cpus, maps};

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
    static LAYOUTS: Lazy<[Layout; 3]> = Lazy::new(|| {
        [
            Layout::BASIC,
            Layout::BASIC.with_group(),
            Layout::BASIC.with_callchain().with_stack_copy().with_weights(),
        ]
    });
    let words: Vec<u64> = bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
    let parse = |record: Raw<'_>| LAYOUTS.iter().for_each(|layout| _ = layout.parse(record));
    parse(Raw(&words));
    // Three times, so that long inputs wrap.
    let mut ring = Ring::made_up();
    for _ in 0..3 {
        ring.write(&words);
        ring.drain(parse);
    }
}
