//! What a sample has on request, in C's form.

use std::ptr;

use crate::capi::arguments::flag_if;
use crate::{Branch, MemoryAccess, MemoryLevel, MemoryOperation, SampleDetails};

/// A branch has one of these two, or neither if the CPU does not say.
pub const PERFCORE_BRANCH_PREDICTED: u32 = 1;
pub const PERFCORE_BRANCH_MISPREDICTED: u32 = 2;

/// What the instruction did.
pub const PERFCORE_MEMORY_LOAD: u32 = 1;
pub const PERFCORE_MEMORY_STORE: u32 = 2;
pub const PERFCORE_MEMORY_PREFETCH: u32 = 4;
pub const PERFCORE_MEMORY_EXECUTE: u32 = 8;
/// It missed its level, and the CPU does not say which one served it.
pub const PERFCORE_MEMORY_MISS: u32 = 16;
/// The level belongs to another node or another cluster of cores.
pub const PERFCORE_MEMORY_REMOTE: u32 = 32;
/// Another core had modified the line, as in false sharing.
pub const PERFCORE_MEMORY_MODIFIED_ELSEWHERE: u32 = 64;
pub const PERFCORE_MEMORY_TLB_MISS: u32 = 128;
/// The instruction was atomic.
pub const PERFCORE_MEMORY_LOCKED: u32 = 256;

/// The CPU does not say where the access was served.
pub const PERFCORE_LEVEL_UNKNOWN: u32 = 0;
pub const PERFCORE_LEVEL_L1: u32 = 1;
/// A line that was already on its way, after an earlier miss.
pub const PERFCORE_LEVEL_FILL_BUFFER: u32 = 2;
pub const PERFCORE_LEVEL_L2: u32 = 3;
pub const PERFCORE_LEVEL_L3: u32 = 4;
/// A further cache, or one that the CPU does not name.
pub const PERFCORE_LEVEL_OTHER_CACHE: u32 = 5;
pub const PERFCORE_LEVEL_RAM: u32 = 6;
/// Persistent memory, or memory behind CXL.
pub const PERFCORE_LEVEL_FAR_MEMORY: u32 = 7;
/// A device, or memory that is not cached.
pub const PERFCORE_LEVEL_UNCACHED: u32 = 8;

/// A branch that was taken.
#[repr(C)]
pub struct perfcore_branch {
    pub from: u64,
    pub to: u64,
    /// Since the branch before it, or 0 if the CPU does not say.
    pub cycles: u32,
    /// PERFCORE_BRANCH_*.
    pub flags: u32,
}

/// Where a sampled access was served. Its address and its latency are in the sample.
#[repr(C)]
pub struct perfcore_memory_access {
    /// PERFCORE_LEVEL_*.
    pub level: u32,
    /// PERFCORE_MEMORY_*.
    pub flags: u32,
    /// The kernel's `perf_mem_data_src`.
    pub raw: u64,
}

/// What was not asked for is NULL or 0.
#[repr(C)]
pub struct perfcore_sample_details {
    /// Those of user mode, by the numbers in <asm/perf_regs.h>. On x86-64, ds to gs read 0.
    pub registers: *const u64,
    pub registers_len: usize,
    /// Of the pages at the sample's `addr` and `ip`, or 0 if none is mapped there.
    pub data_page_bytes: u64,
    pub code_page_bytes: u64,
    /// For each event of the spec, what it has counted since the thread's previous sample on this CPU.
    pub group_values: *const u64,
    pub group_values_len: usize,
    /// The latest first.
    pub branches: *const perfcore_branch,
    pub branches_len: usize,
    /// NULL if the sample is not of an access.
    pub memory: *const perfcore_memory_access,
}

fn branch_for_c(branch: &Branch) -> perfcore_branch {
    let flags = match branch.is_mispredicted {
        Some(true) => PERFCORE_BRANCH_MISPREDICTED,
        Some(false) => PERFCORE_BRANCH_PREDICTED,
        None => 0,
    };
    perfcore_branch {
        from: branch.from,
        to: branch.to,
        cycles: branch.cycles.unwrap_or(0).into(),
        flags,
    }
}

fn access_for_c(access: MemoryAccess) -> perfcore_memory_access {
    let operation = match access.operation {
        Some(MemoryOperation::Load) => PERFCORE_MEMORY_LOAD,
        Some(MemoryOperation::Store) => PERFCORE_MEMORY_STORE,
        Some(MemoryOperation::Prefetch) => PERFCORE_MEMORY_PREFETCH,
        Some(MemoryOperation::Execute) => PERFCORE_MEMORY_EXECUTE,
        None => 0,
    };
    let level = match access.level {
        Some(MemoryLevel::L1) => PERFCORE_LEVEL_L1,
        Some(MemoryLevel::FillBuffer) => PERFCORE_LEVEL_FILL_BUFFER,
        Some(MemoryLevel::L2) => PERFCORE_LEVEL_L2,
        Some(MemoryLevel::L3) => PERFCORE_LEVEL_L3,
        Some(MemoryLevel::OtherCache) => PERFCORE_LEVEL_OTHER_CACHE,
        Some(MemoryLevel::Ram) => PERFCORE_LEVEL_RAM,
        Some(MemoryLevel::FarMemory) => PERFCORE_LEVEL_FAR_MEMORY,
        Some(MemoryLevel::Uncached) => PERFCORE_LEVEL_UNCACHED,
        None => PERFCORE_LEVEL_UNKNOWN,
    };
    let flags = operation
        | flag_if(access.is_miss, PERFCORE_MEMORY_MISS)
        | flag_if(access.is_remote, PERFCORE_MEMORY_REMOTE)
        | flag_if(access.was_modified_elsewhere, PERFCORE_MEMORY_MODIFIED_ELSEWHERE)
        | flag_if(access.is_tlb_miss, PERFCORE_MEMORY_TLB_MISS)
        | flag_if(access.is_locked, PERFCORE_MEMORY_LOCKED);
    perfcore_memory_access { level, flags, raw: access.raw }
}

pub(super) fn null_if_empty<T>(items: &[T]) -> *const T {
    if items.is_empty() { ptr::null() } else { items.as_ptr() }
}

/// Holds what the details of the sample in hand point to.
#[derive(Default)]
pub(super) struct DetailsBuffer {
    branches: Vec<perfcore_branch>,
    memory: Option<perfcore_memory_access>,
    details: Option<perfcore_sample_details>,
}

impl DetailsBuffer {
    /// The result holds while neither this nor `details` changes.
    #[inline(never)]
    pub fn fill(&mut self, details: &SampleDetails) -> *const perfcore_sample_details {
        self.branches.clear();
        self.branches.extend(details.branches.iter().map(branch_for_c));
        self.memory = details.memory.map(access_for_c);
        self.details.insert(perfcore_sample_details {
            registers: null_if_empty(&details.registers),
            registers_len: details.registers.len(),
            data_page_bytes: details.data_page_bytes.unwrap_or(0),
            code_page_bytes: details.code_page_bytes.unwrap_or(0),
            group_values: null_if_empty(&details.group_values),
            group_values_len: details.group_values.len(),
            branches: null_if_empty(&self.branches),
            branches_len: self.branches.len(),
            memory: null_if_empty(self.memory.as_slice()),
        })
    }
}
