//! Decodes what a CPU reports with a sample: its last branches, and where a memory access was served.

use perf_event_open_sys::bindings as abi;

/// A branch that was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Branch {
    /// The address of the instruction.
    pub from: u64,
    /// Its target.
    pub to: u64,
    /// `None` if the CPU does not say.
    pub is_mispredicted: Option<bool>,
    /// Since the branch before it. `None` if the CPU does not say.
    pub cycles: Option<u16>,
}

impl Branch {
    pub(crate) fn decode([from, to, flags]: [u64; 3]) -> Self {
        let is_mispredicted = flags & 1 != 0;
        let is_predicted = flags & 2 != 0;
        let cycles = (flags >> 4) as u16;
        Self {
            from,
            to,
            is_mispredicted: (is_mispredicted || is_predicted).then_some(is_mispredicted),
            cycles: (cycles != 0).then_some(cycles),
        }
    }
}

/// What an instruction did with memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryOperation {
    /// It read.
    Load,
    /// It wrote.
    Store,
    /// It asked for a line in advance.
    Prefetch,
    /// It was fetched from there itself.
    Execute,
}

/// A level of the memory hierarchy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryLevel {
    /// The first level of cache.
    L1,
    /// A line that was already on its way, after an earlier miss.
    FillBuffer,
    /// The second level.
    L2,
    /// The third.
    L3,
    /// A further cache, or one that the CPU does not name.
    OtherCache,
    /// Main memory.
    Ram,
    /// Persistent memory, or memory behind CXL.
    FarMemory,
    /// A device, or memory that is not cached.
    Uncached,
}

/// Where a sampled access was served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryAccess {
    /// `None` if the CPU does not say.
    pub operation: Option<MemoryOperation>,
    /// `None` if the CPU does not say.
    pub level: Option<MemoryLevel>,
    /// It missed that level, and the CPU does not say which one served it.
    pub is_miss: bool,
    /// The level belongs to another node or another cluster of cores.
    pub is_remote: bool,
    /// Another core had modified the line, as in false sharing.
    pub was_modified_elsewhere: bool,
    /// The address was not in the TLB.
    pub is_tlb_miss: bool,
    /// The instruction was atomic.
    pub is_locked: bool,
    /// The kernel's `perf_mem_data_src`.
    pub raw: u64,
}

const OPERATIONS: [(u32, MemoryOperation); 4] = [
    (abi::PERF_MEM_OP_LOAD, MemoryOperation::Load),
    (abi::PERF_MEM_OP_STORE, MemoryOperation::Store),
    (abi::PERF_MEM_OP_PFETCH, MemoryOperation::Prefetch),
    (abi::PERF_MEM_OP_EXEC, MemoryOperation::Execute),
];

const REMOTE_RAM: u32 = abi::PERF_MEM_LVL_REM_RAM1 | abi::PERF_MEM_LVL_REM_RAM2;
const REMOTE_CACHE: u32 = abi::PERF_MEM_LVL_REM_CCE1 | abi::PERF_MEM_LVL_REM_CCE2;

/// Older drivers set these bits and give no number. They may set several, so the farthest comes first.
const LEVEL_BITS: [(u32, MemoryLevel); 7] = [
    (abi::PERF_MEM_LVL_IO | abi::PERF_MEM_LVL_UNC, MemoryLevel::Uncached),
    (abi::PERF_MEM_LVL_LOC_RAM | REMOTE_RAM, MemoryLevel::Ram),
    (REMOTE_CACHE, MemoryLevel::OtherCache),
    (abi::PERF_MEM_LVL_L3, MemoryLevel::L3),
    (abi::PERF_MEM_LVL_L2, MemoryLevel::L2),
    (abi::PERF_MEM_LVL_LFB, MemoryLevel::FillBuffer),
    (abi::PERF_MEM_LVL_L1, MemoryLevel::L1),
];

fn numbered_level(number: u32) -> Option<MemoryLevel> {
    Some(match number {
        abi::PERF_MEM_LVLNUM_L1 => MemoryLevel::L1,
        abi::PERF_MEM_LVLNUM_LFB | abi::PERF_MEM_LVLNUM_L2_MHB => MemoryLevel::FillBuffer,
        abi::PERF_MEM_LVLNUM_L2 => MemoryLevel::L2,
        abi::PERF_MEM_LVLNUM_L3 => MemoryLevel::L3,
        abi::PERF_MEM_LVLNUM_L4 | abi::PERF_MEM_LVLNUM_MSC | abi::PERF_MEM_LVLNUM_ANY_CACHE => {
            MemoryLevel::OtherCache
        }
        abi::PERF_MEM_LVLNUM_RAM => MemoryLevel::Ram,
        abi::PERF_MEM_LVLNUM_PMEM | abi::PERF_MEM_LVLNUM_CXL => MemoryLevel::FarMemory,
        abi::PERF_MEM_LVLNUM_IO | abi::PERF_MEM_LVLNUM_UNC => MemoryLevel::Uncached,
        _ => return None,
    })
}

impl MemoryAccess {
    /// `None` if the sample was not of an access, or the CPU says nothing about it.
    pub(crate) fn decode(raw: u64) -> Option<Self> {
        let has = |shift: u32, bits: u32| (raw >> shift) as u32 & bits != 0;
        let has_level = |bits: u32| has(abi::PERF_MEM_LVL_SHIFT, bits);
        let operation = OPERATIONS.into_iter().find(|&(bit, _)| has(abi::PERF_MEM_OP_SHIFT, bit));
        let by_bits = LEVEL_BITS.into_iter().find(|&(bits, _)| has_level(bits));
        let number = (raw >> abi::PERF_MEM_LVLNUM_SHIFT) as u32 & 0xf;
        let level = numbered_level(number).or(by_bits.map(|(_, level)| level));
        // AMD sets this bit beside L3's for a cache of the core's own cluster.
        let is_remote_cache = has_level(REMOTE_CACHE) && !has_level(abi::PERF_MEM_LVL_L3);
        (operation.is_some() || level.is_some()).then(|| Self {
            operation: operation.map(|(_, operation)| operation),
            level,
            is_miss: has_level(abi::PERF_MEM_LVL_MISS) && !has_level(abi::PERF_MEM_LVL_HIT),
            is_remote: has(abi::PERF_MEM_REMOTE_SHIFT, abi::PERF_MEM_REMOTE_REMOTE)
                || has_level(REMOTE_RAM)
                || is_remote_cache,
            was_modified_elsewhere: has(abi::PERF_MEM_SNOOP_SHIFT, abi::PERF_MEM_SNOOP_HITM),
            is_tlb_miss: has(abi::PERF_MEM_TLB_SHIFT, abi::PERF_MEM_TLB_MISS)
                && !has(abi::PERF_MEM_TLB_SHIFT, abi::PERF_MEM_TLB_HIT),
            is_locked: has(abi::PERF_MEM_LOCK_SHIFT, abi::PERF_MEM_LOCK_LOCKED),
            raw,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::perf::recording::Recording;

    #[test]
    fn a_source_that_says_nothing_is_no_access() {
        // What the kernel writes for an event that has no source.
        assert_eq!(MemoryAccess::decode(0x1e_0508_0021), None);
        assert_eq!(MemoryAccess::decode(0), None);
    }

    #[test]
    fn the_bits_of_older_drivers_name_a_level() {
        let level = abi::PERF_MEM_LVL_HIT | abi::PERF_MEM_LVL_REM_CCE1;
        let raw = abi::PERF_MEM_OP_LOAD
            | level << abi::PERF_MEM_LVL_SHIFT
            | abi::PERF_MEM_SNOOP_HITM << abi::PERF_MEM_SNOOP_SHIFT;
        let access = MemoryAccess::decode(raw.into()).unwrap();
        assert_eq!(access.level, Some(MemoryLevel::OtherCache));
        assert!(access.is_remote && access.was_modified_elsewhere && !access.is_miss);
        let on_zen = raw | abi::PERF_MEM_LVL_L3 << abi::PERF_MEM_LVL_SHIFT;
        assert!(!MemoryAccess::decode(on_zen.into()).unwrap().is_remote);
    }

    /// The expected values in these two are those that `perf script` prints.
    #[test]
    #[ignore = "needs the path of perf.data.weight_struct in PERFCORE_TEST_WEIGHTS"]
    fn recorded_loads_have_their_levels_and_latencies() {
        use MemoryLevel::{FillBuffer, L1, L2, L3};
        let recording = Recording::named_by("PERFCORE_TEST_WEIGHTS");
        let mut loads: Vec<(u32, MemoryAccess)> = recording
            .samples()
            .map(|(_, sample)| {
                (sample.latencies.memory, MemoryAccess::decode(sample.memory_source).unwrap())
            })
            .collect();
        loads.sort_by_key(|&(latency, _)| latency);
        let latencies_where = |has: &dyn Fn(&MemoryAccess) -> bool| -> Vec<u32> {
            loads.iter().filter(|(_, access)| has(access)).map(|&(latency, _)| latency).collect()
        };
        let served_by = |level| latencies_where(&|access| access.level == Some(level));
        assert_eq!(served_by(L1), [71, 81, 92, 168]);
        assert_eq!(served_by(FillBuffer), [70, 89, 96, 225, 249]);
        assert_eq!(served_by(L2), [77]);
        assert_eq!(served_by(L3), [70, 80, 117, 240]);
        assert_eq!(latencies_where(&|access| access.is_locked), [81, 92]);
        assert_eq!(latencies_where(&|access| access.is_tlb_miss), [240]);
        assert_eq!(
            latencies_where(&|access| access.operation == Some(MemoryOperation::Load)).len(),
            14
        );
        assert!(latencies_where(&|access| access.is_miss || access.is_remote).is_empty());
    }

    #[test]
    #[ignore = "needs the path of perf.data.branch-4.14 in PERFCORE_TEST_BRANCHES"]
    fn recorded_branches_have_their_targets_and_predictions() {
        let recording = Recording::named_by("PERFCORE_TEST_BRANCHES");
        let branches: Vec<Branch> = recording
            .samples()
            .flat_map(|(_, sample)| sample.branches.iter().copied().map(Branch::decode))
            .collect();
        let first = Branch {
            from: 0xffff_ffff_b420_8e16,
            to: 0xffff_ffff_b420_71e3,
            is_mispredicted: Some(false),
            cycles: Some(4),
        };
        assert_eq!(branches[0], first);
        assert_eq!(branches.len(), 416);
        assert_eq!(
            branches.iter().filter(|branch| branch.is_mispredicted == Some(true)).count(),
            21
        );
    }
}
