//! The events that have the same name on every machine. A row's position is its number.

use perf_event_open_sys::bindings as abi;

use super::Time;

type Spellings = &'static [&'static [&'static str]];

pub const HARDWARE: Spellings = &[
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];

pub const SOFTWARE: Spellings = &[
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &["dummy"],
    &["bpf-output"],
    &["cgroup-switches"],
];

pub const TIMES: [(&str, Time); 3] =
    [("duration_time", Time::Wall), ("user_time", Time::User), ("system_time", Time::System)];

const CACHES: Spellings = &[
    &["L1-dcache", "l1-d", "l1d", "l1-data"],
    &["L1-icache", "l1-i", "l1i", "l1-instruction"],
    &["LLC", "l2"],
    &["dTLB", "d-tlb", "data-tlb"],
    &["iTLB", "i-tlb", "instruction-tlb"],
    &["branch", "branches", "bpu", "btb", "bpc"],
    &["node"],
];
const OPERATIONS: Spellings = &[
    &["load", "loads", "read"],
    &["store", "stores", "write"],
    &["prefetch", "prefetches", "speculative-read", "speculative-load"],
];
const RESULTS: Spellings = &[&["refs", "reference", "ops", "access"], &["misses", "miss"]];

/// Takes a whole word of `table` off the front of `name`.
fn take(table: Spellings, name: &mut &str) -> Option<u64> {
    let text = *name;
    let after = |word: &str| {
        let (start, rest) = text.split_at_checked(word.len())?;
        let rest = if rest.is_empty() {
            rest
        } else {
            rest.strip_prefix('-').filter(|rest| !rest.is_empty())?
        };
        start.eq_ignore_ascii_case(word).then_some(rest)
    };
    // The longest word wins.
    let mut found = None;
    for (number, words) in (0..).zip(table) {
        for rest in words.iter().filter_map(|word| after(word)) {
            if rest.len() < name.len() {
                *name = rest;
                found = Some(number);
            }
        }
    }
    found
}

fn whole(table: Spellings, mut name: &str) -> Option<u64> {
    take(table, &mut name).filter(|_| name.is_empty())
}

fn has_operation(cache: u64, operation: u64) -> bool {
    match cache as u32 {
        abi::PERF_COUNT_HW_CACHE_L1I => operation as u32 != abi::PERF_COUNT_HW_CACHE_OP_WRITE,
        abi::PERF_COUNT_HW_CACHE_ITLB | abi::PERF_COUNT_HW_CACHE_BPU => operation == 0,
        _ => true,
    }
}

fn cache(mut name: &str) -> Option<u64> {
    let cache = take(CACHES, &mut name)?;
    let early_result = take(RESULTS, &mut name);
    let operation = take(OPERATIONS, &mut name).unwrap_or(0);
    let result = early_result.or_else(|| take(RESULTS, &mut name)).unwrap_or(0);
    (name.is_empty() && has_operation(cache, operation))
        .then_some(cache | operation << 8 | result << 16)
}

pub fn raw(name: &str) -> Option<u64> {
    let digits = name.strip_prefix(['r', 'R'])?.to_ascii_lowercase();
    u64::from_str_radix(digits.strip_prefix("0x").unwrap_or(&digits), 16)
        .ok()
        .filter(|_| !digits.contains('+'))
}

/// The type and the config of `perf_event_attr`.
#[derive(PartialEq, Eq)]
pub struct Encoding {
    pub kind: u32,
    pub config: u64,
}

pub fn find(name: &str) -> Option<Encoding> {
    let found = |kind: u32, config: Option<u64>| Some(Encoding { kind, config: config? });
    found(abi::PERF_TYPE_SOFTWARE, whole(SOFTWARE, name))
        .or_else(|| found(abi::PERF_TYPE_HARDWARE, whole(HARDWARE, name)))
        .or_else(|| found(abi::PERF_TYPE_HW_CACHE, cache(name)))
        .or_else(|| found(abi::PERF_TYPE_RAW, raw(name)))
}

/// The names that a core PMU may have in sysfs for a generic event: its own, and Arm's.
pub fn in_sysfs(kind: u32, config: u64) -> impl Iterator<Item = &'static str> {
    const ARM: [(&str, &[&str]); 21] = [
        ("cycles", &["cpu_cycles"]),
        ("instructions", &["inst_retired"]),
        ("cache-references", &["l1d_cache"]),
        ("cache-misses", &["l1d_cache_refill"]),
        ("branches", &["pc_write_retired", "br_retired"]),
        ("branch-misses", &["br_mis_pred"]),
        ("bus-cycles", &["bus_cycles"]),
        ("stalled-cycles-frontend", &["stall_frontend"]),
        ("stalled-cycles-backend", &["stall_backend"]),
        ("L1-dcache-loads", &["l1d_cache"]),
        ("L1-dcache-load-misses", &["l1d_cache_refill"]),
        ("L1-icache-loads", &["l1i_cache"]),
        ("L1-icache-load-misses", &["l1i_cache_refill"]),
        ("dTLB-loads", &["l1d_tlb"]),
        ("dTLB-load-misses", &["l1d_tlb_refill"]),
        ("iTLB-loads", &["l1i_tlb"]),
        ("iTLB-load-misses", &["l1i_tlb_refill"]),
        ("LLC-loads", &["ll_cache_rd"]),
        ("LLC-load-misses", &["ll_cache_miss_rd"]),
        ("branch-loads", &["br_pred"]),
        ("branch-load-misses", &["br_mis_pred"]),
    ];
    let own = HARDWARE.get(config as usize).filter(|_| kind == abi::PERF_TYPE_HARDWARE);
    let arm = ARM.iter().find(|(generic, _)| find(generic) == Some(Encoding { kind, config }));
    own.into_iter().chain(arm.map(|(_, names)| names)).flat_map(|names| names.iter().copied())
}

/// The usual name of each cache event.
pub fn cache_names() -> impl Iterator<Item = String> {
    CACHES.iter().zip(0..).flat_map(|(cache, number)| {
        let operations = OPERATIONS
            .iter()
            .zip(0..)
            .filter(move |&(_, operation)| has_operation(number, operation));
        operations.flat_map(|(operation, _)| {
            [
                format!("{}-{}", cache[0], operation[1]),
                format!("{}-{}-misses", cache[0], operation[0]),
            ]
        })
    })
}

/// The first spelling of a generic event, and any other name as it is, in lower case.
pub fn usual_spelling(name: &str) -> String {
    let name = name.trim().to_lowercase();
    let row = HARDWARE.iter().chain(SOFTWARE).find(|row| row.contains(&name.as_str()));
    row.map_or(name, |row| row[0].into())
}
