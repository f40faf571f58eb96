//! Why the kernel refused, what the limits are, and the report on both.

mod refusal;
pub mod report;
mod ring_allowance;

pub use self::refusal::{
    CPU_WIDE_LEVEL, KERNEL_MODE_LEVEL, USER_MODE_LEVEL, is_denial, map_failed, may_fall_back,
    no_pmu, open_failed,
};
pub use self::ring_allowance::RingAllowance;
