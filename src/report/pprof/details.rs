//! What our reports show and pprof has no field for. It travels in field 1000 of pprof's messages, which
//! other readers skip.
//!
//! Users have stored these. So a field keeps its tag and its meaning for good, and a new one may be absent.
//! The fields are those of `analysis::data`, and their numbers are places in its lists.

use prost::Message;

/// Files without details are version 1. It goes up only if an older reader would misread a file.
pub const VERSION: u32 = 2;

#[derive(Message)]
pub struct ProfileDetails {
    #[prost(uint32, tag = 1)]
    pub version: u32,
    #[prost(uint64, tag = 2)]
    pub began_ns: u64,
    #[prost(uint64, tag = 3)]
    pub page_bytes: u64,
    #[prost(uint32, tag = 4)]
    pub bucket_shift: u32,
    #[prost(message, required, tag = 5)]
    pub conditions: Conditions,
    #[prost(string, repeated, tag = 6)]
    pub notes: Vec<String>,
    /// One for each sample type.
    #[prost(message, repeated, tag = 7)]
    pub events: Vec<Event>,
    #[prost(message, repeated, tag = 8)]
    pub processes: Vec<Process>,
    #[prost(message, repeated, tag = 9)]
    pub threads: Vec<Thread>,
    #[prost(message, repeated, tag = 10)]
    pub mappings: Vec<Mapping>,
    /// Their offsets are in pages.
    #[prost(message, repeated, tag = 11)]
    pub first_touches: Vec<Place>,
    #[prost(message, repeated, tag = 12)]
    pub earliest: Vec<SingleSample>,
    /// Those that only single samples and pages have.
    #[prost(message, repeated, tag = 13)]
    pub further_stacks: Vec<Stack>,
    #[prost(message, repeated, tag = 14)]
    pub slowest: Vec<SingleSample>,
    #[prost(message, repeated, tag = 15)]
    pub durations: Vec<Durations>,
    #[prost(string, tag = 16)]
    pub kernel: String,
}

#[derive(Message)]
pub struct SampleDetails {
    #[prost(uint32, tag = 1)]
    pub process: u32,
    #[prost(uint32, tag = 2)]
    pub thread: u32,
    #[prost(uint32, tag = 3)]
    pub stack: u32,
    #[prost(uint32, optional, tag = 4)]
    pub mapping: Option<u32>,
    #[prost(message, repeated, tag = 5)]
    pub rows: Vec<Row>,
    #[prost(uint32, tag = 6)]
    pub cause: u32,
}

/// One event's part of a sample, in one time bucket.
#[derive(Message)]
pub struct Row {
    #[prost(uint32, tag = 1)]
    pub event: u32,
    #[prost(uint32, tag = 2)]
    pub bucket: u32,
    #[prost(uint64, tag = 3)]
    pub samples: u64,
    #[prost(uint64, tag = 4)]
    pub weight: u64,
    #[prost(uint64, tag = 5)]
    pub fault_ns: u64,
    #[prost(uint64, tag = 6)]
    pub in_order: u64,
}

#[derive(Message)]
pub struct Place {
    #[prost(uint32, tag = 1)]
    pub mapping: u32,
    #[prost(uint64, tag = 2)]
    pub offset: u64,
}

pub type LocationDetails = Place;

#[derive(Message)]
pub struct Conditions {
    #[prost(uint64, tag = 1)]
    pub lost: u64,
    #[prost(uint64, tag = 2)]
    pub skipped: u64,
    #[prost(uint64, tag = 3)]
    pub throttles: u64,
    #[prost(bool, tag = 4)]
    pub user_only: bool,
    #[prost(bool, tag = 5)]
    pub some_cpus: bool,
    #[prost(bool, tag = 6)]
    pub lost_descriptors: bool,
    #[prost(bool, tag = 7)]
    pub stacks_were_cut: bool,
    #[prost(bool, tag = 8)]
    pub ends_at_exec: bool,
    #[prost(bool, tag = 9)]
    pub is_interim: bool,
    #[prost(bool, tag = 10)]
    pub lacks_page_sizes: bool,
    #[prost(bool, tag = 11)]
    pub has_numa_balancing: bool,
}

#[derive(Message)]
pub struct Histogram {
    #[prost(uint64, repeated, tag = 1)]
    pub cells: Vec<u64>,
    #[prost(uint32, tag = 2)]
    pub shift: u32,
}

#[derive(Message)]
pub struct Event {
    #[prost(uint64, tag = 1)]
    pub samples: u64,
    #[prost(message, required, tag = 2)]
    pub timeline: Histogram,
}

#[derive(Message)]
pub struct Process {
    #[prost(int32, tag = 1)]
    pub pid: i32,
    #[prost(string, tag = 2)]
    pub name: String,
    #[prost(string, tag = 3)]
    pub command_line: String,
    #[prost(uint64, repeated, tag = 4)]
    pub weights: Vec<u64>,
    #[prost(bool, tag = 5)]
    pub is_unseen: bool,
    #[prost(bool, tag = 6)]
    pub is_running: bool,
}

#[derive(Message)]
pub struct Thread {
    #[prost(int32, tag = 1)]
    pub tid: i32,
    #[prost(uint32, tag = 2)]
    pub process: u32,
    #[prost(string, tag = 3)]
    pub name: String,
    #[prost(uint64, repeated, tag = 4)]
    pub weights: Vec<u64>,
}

#[derive(Message)]
pub struct Mapping {
    #[prost(message, required, tag = 1)]
    pub kind: MappingKind,
    #[prost(uint32, optional, tag = 2)]
    pub process: Option<u32>,
    #[prost(uint64, tag = 8)]
    pub bytes: u64,
    #[prost(message, repeated, tag = 9)]
    pub pages: Vec<PageRow>,
    #[prost(uint32, tag = 10)]
    pub cell_shift: u32,
    #[prost(uint32, tag = 11)]
    pub bucket_shift: u32,
    #[prost(bool, tag = 4)]
    pub is_uncertain: bool,
    #[prost(bool, tag = 5)]
    pub is_unconfirmed: bool,
    #[prost(string, optional, tag = 6)]
    pub build_id: Option<String>,
    #[prost(message, optional, tag = 7)]
    pub code: Option<LoadedCode>,
}

/// It has the fields that its kind has.
#[derive(Message)]
pub struct MappingKind {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(bytes = "vec", tag = 2)]
    pub path: Vec<u8>,
    #[prost(uint64, tag = 3)]
    pub inode: u64,
    #[prost(uint32, tag = 4)]
    pub version: u32,
    #[prost(uint64, tag = 5)]
    pub start: u64,
    #[prost(uint64, tag = 6)]
    pub len: u64,
}

#[derive(Message)]
pub struct LoadedCode {
    #[prost(uint64, tag = 1)]
    pub origin: u64,
    #[prost(uint64, tag = 2)]
    pub start: u64,
    #[prost(uint64, tag = 3)]
    pub end: u64,
}

#[derive(Message)]
pub struct SingleSample {
    #[prost(uint64, tag = 1)]
    pub elapsed_ns: u64,
    #[prost(uint32, tag = 2)]
    pub process: u32,
    #[prost(int32, tag = 3)]
    pub tid: i32,
    #[prost(uint32, tag = 4)]
    pub event: u32,
    #[prost(uint32, tag = 5)]
    pub stack: u32,
    #[prost(message, optional, tag = 6)]
    pub touched: Option<Place>,
    #[prost(uint32, tag = 7)]
    pub cause: u32,
    #[prost(uint64, optional, tag = 8)]
    pub duration_ns: Option<u64>,
}

#[derive(Message)]
pub struct Stack {
    #[prost(uint32, tag = 1)]
    pub number: u32,
    #[prost(uint32, repeated, tag = 2)]
    pub locations: Vec<u32>,
}

#[derive(Message)]
pub struct Durations {
    #[prost(uint32, tag = 1)]
    pub cause: u32,
    #[prost(uint64, repeated, tag = 2)]
    pub cells: Vec<u64>,
}

#[derive(Message)]
pub struct PageRow {
    #[prost(uint32, tag = 1)]
    pub event: u32,
    #[prost(uint32, tag = 2)]
    pub cause: u32,
    #[prost(uint32, tag = 3)]
    pub process: u32,
    #[prost(uint32, tag = 4)]
    pub thread: u32,
    #[prost(uint32, tag = 5)]
    pub stack: u32,
    #[prost(uint64, tag = 6)]
    pub chunk: u64,
    #[prost(uint32, tag = 7)]
    pub bucket: u32,
    #[prost(uint64, tag = 8)]
    pub cells: u64,
    #[prost(uint64, tag = 9)]
    pub weight: u64,
    #[prost(uint64, tag = 10)]
    pub fault_ns: u64,
}
