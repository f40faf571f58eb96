//! Which fields a sampler asks the kernel for.

use perf_event_open_sys::bindings as abi;

use crate::sys::perf::event::{Attr, Feature};

const IS_X86: bool = cfg!(target_arch = "x86_64");
/// On x86-64 the kernel refuses ds, es, fs and gs.
pub const ALL_REGISTERS: u64 = if IS_X86 { 0xff_0fff } else { (1 << 33) - 1 };

/// The kernel's numbers for the registers of those names.
pub(super) const IP: u32 = if IS_X86 { 8 } else { 32 };
pub(super) const SP: u32 = if IS_X86 { 7 } else { 31 };
pub(super) const FP: u32 = if IS_X86 { 6 } else { 29 };
pub(super) const EXTRA: u32 = if IS_X86 { 1 } else { 30 };
/// Samplers ask for the same ones where they can, as some kernels size the records of all by the first's.
pub(super) const FOR_UNWINDING: u64 = 1 << IP | 1 << SP | 1 << FP | 1 << EXTRA;

/// Which fields an event's samples have. Every layout starts as `BASIC` does, so that one can read any
/// record far enough to find its event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub(super) fields: u32,
    /// A mask of the user registers, by the kernel's numbers.
    pub(super) registers: u64,
    /// In a group's reading, each count is followed by its event's lost records.
    pub(super) has_losses: bool,
}

impl Layout {
    pub const BASIC: Self = Self::of(
        abi::PERF_SAMPLE_IDENTIFIER
            | abi::PERF_SAMPLE_IP
            | abi::PERF_SAMPLE_TID
            | abi::PERF_SAMPLE_TIME
            | abi::PERF_SAMPLE_ADDR,
    );

    /// Those of a sample in that layout, with its header.
    pub const BASIC_WORDS: usize = 1 + Self::BASIC.fields.count_ones() as usize;

    pub(in crate::sys::perf) const fn of(fields: u32) -> Self {
        Self { fields, registers: FOR_UNWINDING, has_losses: false }
    }

    pub(super) fn with(self, fields: u32) -> Self {
        Self { fields: self.fields | fields, ..self }
    }

    pub fn with_all_registers(self) -> Self {
        Self { registers: ALL_REGISTERS, ..self.with_registers() }
    }

    /// Those of the data and of the code. This needs Linux 5.11.
    pub fn with_both_page_sizes(self) -> Self {
        self.with(abi::PERF_SAMPLE_DATA_PAGE_SIZE | abi::PERF_SAMPLE_CODE_PAGE_SIZE)
    }

    pub fn with_branches(self) -> Self {
        self.with(abi::PERF_SAMPLE_BRANCH_STACK)
    }

    pub fn with_memory_source(self) -> Self {
        self.with(abi::PERF_SAMPLE_DATA_SRC)
    }

    /// For an event whose read format has `PERF_FORMAT_LOST`, if `has_losses`.
    pub fn with_group_and(self, has_losses: bool) -> Self {
        Self { has_losses, ..self.with_group() }
    }

    pub fn has_group(self) -> bool {
        self.fields & abi::PERF_SAMPLE_READ != 0
    }

    pub fn with_callchain(self) -> Self {
        self.with(abi::PERF_SAMPLE_CALLCHAIN)
    }

    pub fn with_raw(self) -> Self {
        self.with(abi::PERF_SAMPLE_RAW)
    }

    pub fn with_registers(self) -> Self {
        self.with(abi::PERF_SAMPLE_REGS_USER)
    }

    /// The attribute's `sample_stack_user` says how much.
    pub fn with_stack_copy(self) -> Self {
        self.with_registers().with(abi::PERF_SAMPLE_STACK_USER)
    }

    pub fn has_stack_copy(self) -> bool {
        self.fields & abi::PERF_SAMPLE_STACK_USER != 0
    }

    /// For samplers in frequency mode, whose period the kernel keeps changing. With a fixed period, a
    /// software event would then sample every occurrence.
    pub fn with_period(self) -> Self {
        self.with(abi::PERF_SAMPLE_PERIOD)
    }

    /// The samples of `page-faults`, which fires as a fault begins. They only need matching to its end.
    pub fn of_fault_entries() -> Self {
        Self::of(abi::PERF_SAMPLE_TIME | abi::PERF_SAMPLE_ADDR).with_page_size()
    }

    /// Before Linux 5.11 it stays as it is.
    pub fn with_page_size(self) -> Self {
        static PAGE_SIZE: Feature =
            Feature::new(|attr| attr.sample_type = abi::PERF_SAMPLE_DATA_PAGE_SIZE.into());
        self.with(if PAGE_SIZE.is_supported() { abi::PERF_SAMPLE_DATA_PAGE_SIZE } else { 0 })
    }

    pub fn with_group(self) -> Self {
        self.with(abi::PERF_SAMPLE_READ)
    }

    /// Before Linux 5.12 that is only the first weight.
    pub fn with_weights(self) -> Self {
        static WEIGHT_STRUCT: Feature =
            Feature::new(|attr| attr.sample_type = abi::PERF_SAMPLE_WEIGHT_STRUCT.into());
        let has_struct = WEIGHT_STRUCT.is_supported();
        self.with(if has_struct { abi::PERF_SAMPLE_WEIGHT_STRUCT } else { abi::PERF_SAMPLE_WEIGHT })
    }

    pub fn apply(self, attr: &mut Attr) {
        attr.sample_type = self.fields.into();
        attr.set_sample_id_all(1);
        attr.set_exclude_callchain_kernel(attr.exclude_kernel());
        if self.fields & abi::PERF_SAMPLE_REGS_USER != 0 {
            attr.sample_regs_user = self.registers;
        }
        if self.fields & abi::PERF_SAMPLE_BRANCH_STACK != 0 {
            // The kernel adds the event's own modes.
            attr.branch_sample_type = abi::PERF_SAMPLE_BRANCH_ANY.into();
        }
    }
}
