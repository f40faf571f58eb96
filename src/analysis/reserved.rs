//! The places in a profile's lists that mean the same in every profile.

// These mappings are in the order of `MappingKind::FIRST`.
pub const UNKNOWN_MAPPING: u32 = 0;
pub const MORE_ANONYMOUS_MAPPINGS: u32 = 1;
pub const MORE_MAPPINGS: u32 = 2;
pub const KERNEL_CODE: u32 = 3;

/// The location that stands for all of the kernel, as for a fault, and the stack of just that.
pub const KERNEL: u32 = 0;
/// The location that stands for those beyond the limit, and the stack of just that.
pub const TOO_MANY: u32 = 1;
/// The location that ends a stack whose outer frames were not recorded.
pub const CUT_OFF: u32 = 2;
/// The location that ends a stack whose callers are another sample's.
pub const BORROWED: u32 = 3;
/// The location that ends a stack whose weight is an estimate for lost samples, and the stack of just that.
pub const LOST: u32 = 4;
/// In order.
pub const LOCATIONS: [u32; 5] = [KERNEL, TOO_MANY, CUT_OFF, BORROWED, LOST];
pub const LOCATION_NAMES: [&str; 5] =
    ["[kernel]", "[too many to list]", "[cut off]", "[borrowed]", "[lost]"];

/// The process that stands for those beyond the limit, and for samples whose process is not known.
pub const MORE_PROCESSES: u32 = 0;
/// The process that the recording began with.
pub const FIRST_PROCESS: u32 = 1;

/// The thread that stands for those beyond the limit.
pub const MORE_THREADS: u32 = 0;
