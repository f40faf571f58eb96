//! What a counter's value says about itself.

use bytemuck::Zeroable;

/// Why a value is partial, estimated, or from another source. An exact one has none of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Zeroable)]
#[repr(transparent)]
pub struct ValueFlags(u32);

bitflags::bitflags! {
    impl ValueFlags: u32 {
        /// It never ran, or had no samples, so the value is NaN.
        const NOT_COUNTED = 1;
        /// It shared a counter and was scaled up, or some of its samples were lost.
        const ESTIMATED = 2;
        /// Kernel mode was not permitted, and is left out.
        const USER_ONLY = 4;
        /// Perf events or descriptors were not to be had, so it is from rusage, or from powercap.
        const FROM_RUSAGE = 8;
        /// Forked children are counted too, as the kernel is older than 5.13.
        const WITH_CHILDREN = 16;
        /// Some calls of the region ended out of order and are left out, or overlapped one that did.
        const OUT_OF_ORDER = 32;
        /// The kernel counts this event as if one of its modifiers were not there, as for `task-clock:k`.
        const MODIFIER_IGNORED = 64;
        /// Only one kind of core has this event, so some of the chosen CPUs are left out.
        const SOME_CPUS = 128;
    }
}

impl ValueFlags {
    /// These flags if the condition holds, and otherwise none.
    pub(crate) fn only_if(self, condition: bool) -> Self {
        if condition { self } else { Self::empty() }
    }
}
