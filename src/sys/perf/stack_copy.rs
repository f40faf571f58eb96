//! Samplers that copy the stack for the samples of another.

use super::event::Attr;
use super::record::Layout;

/// What such a sampler's records have.
pub fn layout() -> Layout {
    Layout::BASIC.with_stack_copy()
}

/// Turns a sampler's attributes into those of its *companion*, which fires just after it.
///
/// From Linux 6.3 until a fix of November 2026, a software event's samplers each make the records of those
/// after them larger by their own size. The kernel runs them in the reverse of the order in which it put
/// them on the CPU, and it puts pinned ones there first. So a pinned companion harms nobody.
pub fn make_companion(attr: &mut Attr) -> Layout {
    layout().apply(attr);
    attr.set_pinned(1);
    layout()
}
