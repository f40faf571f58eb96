//! Taking page faults in advance.

use crate::error::Result;

pub use crate::prefault::{PrefaultFlags, prefault_heap, prefault_program, prefault_stack};

/// Takes now the page faults that using a value or a slice would. It does not change what memory holds.
///
/// ```
/// use perfcore::PrefaultFlags;
///
/// let mut samples = Vec::<f32>::with_capacity(1 << 20);
/// perfcore::prefault(samples.spare_capacity_mut(), PrefaultFlags::WRITE)?;
/// # Ok::<(), perfcore::Error>(())
/// ```
pub fn prefault<T: ?Sized>(memory: &T, flags: PrefaultFlags) -> Result<()> {
    prefault_addresses(std::ptr::from_ref(memory).addr(), size_of_val(memory), flags)
}

pub(crate) fn prefault_addresses(start: usize, bytes: usize, flags: PrefaultFlags) -> Result<()> {
    crate::prefault::range(start as u64, bytes as u64, flags)
}
