//! A small profile for the tests of analysis and reports, which need no kernel.

use super::cause::Cause;
use super::data::{
    FAULT_TIME, Line, Location, MappedOffset, MappedPage, Mapping, MappingKind, Process,
    ProfileData, SampledEvent, SingleSample, Thread,
};
use super::reserved::{BORROWED, CUT_OFF, FIRST_PROCESS, KERNEL, LOST, MORE_MAPPINGS, TOO_MANY};
use super::table::{Key, Sums};

const PROGRAM: u32 = 4;
pub const LIBC: u32 = 5;
pub const BUFFER: u32 = 6;
pub const SAMPLES_FILE: u32 = 7;

pub const IN_OWN_CODE: u32 = 5;
pub const IN_LIBC: u32 = 6;
pub const IN_KERNEL: u32 = 7;

fn location(mapping: u32, offset: u64, function: &str, file: &str, number: u32) -> Location {
    let line = Line { function: function.into(), file: file.into(), number };
    Location { code: MappedOffset { mapping, offset }, lines: [line].into() }
}

fn process(pid: i32, name: &str, command_line: &str) -> Process {
    let name = name.into();
    Process {
        pid,
        name,
        command_line: command_line.into(),
        weights: vec![0; 2],
        ..Process::default()
    }
}

fn thread(tid: i32, process: u32, name: &str) -> Thread {
    Thread { tid, process, name: name.into(), weights: vec![0; 2] }
}

fn without_samples() -> ProfileData {
    let event = |name: &str| SampledEvent::new(name.into(), false);
    let mut data =
        ProfileData::new(vec![event("minor-faults"), event("major-faults")], 5_000_000, 4096);
    data.processes.push(process(10, "player", "player piano.wav"));
    data.threads.extend([thread(10, FIRST_PROCESS, "player"), thread(11, FIRST_PROCESS, "audio")]);
    let file =
        |path: &std::ffi::CStr| MappingKind::File { path: path.into(), inode: 1, version: 0 };
    let kinds = MappingKind::FIRST.into_iter().chain([
        file(c"/bin/player"),
        file(c"/lib/libc.so.6"),
        MappingKind::Anonymous { start: 0x7000, len: 16 << 20 },
        file(c"/data/piano.wav"),
    ]);
    ProfileData {
        mappings: kinds.map(|kind| Mapping::new(kind, None)).collect(),
        locations: vec![
            location(MORE_MAPPINGS, 0, "[kernel]", "", 0),
            location(MORE_MAPPINGS, 1, "[too many to list]", "", 0),
            location(MORE_MAPPINGS, 2, "[cut off]", "", 0),
            location(MORE_MAPPINGS, 3, "[borrowed]", "", 0),
            location(MORE_MAPPINGS, 4, "[lost]", "", 0),
            location(PROGRAM, 0x100, "main", "/src/main.c", 20),
            location(PROGRAM, 0x200, "play", "/src/main.c", 12),
            location(PROGRAM, 0x300, "mix", "/src/mixer.c", 41),
            location(LIBC, 0x400, "memset", "", 0),
            location(PROGRAM, 0x500, "load", "/src/main.c", 7),
        ],
        stacks: vec![
            vec![KERNEL],
            vec![TOO_MANY],
            vec![CUT_OFF],
            vec![BORROWED],
            vec![LOST],
            vec![7, 6, 5],
            vec![8, 7, 6, 5],
            vec![KERNEL, 9, 6, 5],
        ],
        first_touches: [0, 1, 2, 8, 4]
            .map(|page| MappedPage { mapping: SAMPLES_FILE, page })
            .into(),
        ..data
    }
}

/// 90 minor faults in a buffer, and 5 major ones in a file, on two threads.
pub fn profile() -> ProfileData {
    with_period(1)
}

/// The same, and a second later 7 minor faults in the heap of another process.
pub fn tree() -> ProfileData {
    let mut data = profile();
    let number = data.processes.len() as u32;
    data.processes.push(process(20, "encoder", "encoder --fast"));
    data.threads.push(thread(20, number, "encoder"));
    data.mappings.push(Mapping::new(MappingKind::Heap, Some(number)));
    let key = Key {
        event: 0,
        process: number,
        thread: data.threads.len() as u32 - 1,
        stack: IN_OWN_CODE,
        mapping: Some(data.mappings.len() as u32 - 1),
        cause: Cause::Unknown,
    };
    data.duration_ns = 1_500_000_000;
    data.add(key, 1_000_000_000, Sums::of(7, 7));
    data
}

/// A second in which faults were timed. Each row is a cause, a mapping, a count, how many of those were in
/// order, and the duration of each.
pub fn timed(rows: &[(Cause, u32, u64, u64, u64)]) -> ProfileData {
    let mut data = without_samples();
    data.events.push(SampledEvent::new(FAULT_TIME.into(), true));
    data.processes.iter_mut().for_each(|process| process.weights.push(0));
    data.threads.iter_mut().for_each(|thread| thread.weights.push(0));
    data.duration_ns = 1_000_000_000;
    for &(cause, mapping, count, in_order, each_ns) in rows {
        let event = matches!(cause, Cause::Disk | Cause::Swap).into();
        let stack = if event == 1 { IN_KERNEL } else { IN_LIBC };
        let key =
            Key { event, process: FIRST_PROCESS, thread: 1, stack, mapping: Some(mapping), cause };
        data.add(
            key,
            0,
            Sums { samples: count, weight: count, fault_ns: count * each_ns, in_order },
        );
        (0..count).for_each(|_| data.durations.entry(cause.general()).or_default().add(each_ns));
        let touched = Some(MappedOffset { mapping, offset: 0 });
        let duration_ns = Some(each_ns);
        data.slowest.push(SingleSample {
            time_ns: data.began_ns,
            process: FIRST_PROCESS,
            tid: 10,
            event,
            stack,
            touched,
            cause,
            duration_ns,
        });
    }
    data.slowest.sort_by_key(|sample| std::cmp::Reverse(sample.duration_ns));
    data
}

/// The same samples, each of which stands for that many events.
pub fn with_period(period: u64) -> ProfileData {
    let mut data = without_samples();
    let mut time = 0;
    for (count, event, thread, stack, mapping) in [
        (5, 1, 1, IN_KERNEL, SAMPLES_FILE),
        (20, 0, 1, IN_LIBC, BUFFER),
        (40, 0, 2, IN_LIBC, BUFFER),
        (30, 0, 2, IN_OWN_CODE, BUFFER),
    ] {
        for page in 0..count {
            time += 1000;
            let key = Key {
                event,
                process: FIRST_PROCESS,
                thread,
                stack,
                mapping: Some(mapping),
                cause: Cause::Unknown,
            };
            data.add(key, time, Sums::of(1, period));
            data.mappings[mapping as usize].touches.pages.add(key, page, time, Sums::of(1, period));
            let touched = Some(MappedOffset { mapping, offset: page * 4096 });
            let tid = data.threads[thread as usize].tid;
            data.earliest.push(SingleSample {
                time_ns: data.began_ns + time,
                process: FIRST_PROCESS,
                tid,
                event,
                stack,
                touched,
                cause: Cause::Unknown,
                duration_ns: None,
            });
        }
    }
    data
}
