//! The C library's own heap, apart from the host's `malloc`.
//!
//! The host may call us from inside its allocator, which would then deadlock on its own lock. Under
//! `mlockall`, its `malloc` fails once the limit on locked memory is reached, and Rust aborts. And a
//! report would leave the host's heap warm, which hides the faults that the next block should show.
//!
//! One live block keeps a whole segment mapped. So once most of the heap has been freed, as when a profile is
//! closed, its free pages go back to the kernel.
//!
//! A fork can come while another thread is changing the heap. The child then starts a new one. Each
//! small block ends with the number of its heap, so that none is freed into another.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::ptr::null_mut;

use dlmalloc::Dlmalloc;

use super::mapping::{Mmap, discard_whole_pages, page_size};
use super::robust_lock::RobustLock;
use super::{process, sanitizer};

/// From this size on, a block is a mapping of its own, and needs no tag.
const LARGE_BYTES: usize = 2 << 20;
/// Under `mlockall`, the heap takes one part in this many of the limit. The rest is not locked.
const LOCKED_SHARE: u64 = 8;
/// Free pages go back when the heap has shrunk to one part in this many, and by at least this much.
const SHRUNK_SHARE: usize = 4;
const SHRUNK_BYTES: usize = 1 << 20;

/// The number of the heap that a small block is from.
type BlockTag = u32;

/// Where the small blocks' memory comes from.
struct Segments {
    mapped_bytes: Cell<usize>,
    may_grow: bool,
}

// SAFETY: it hands out fresh mappings, and unmaps only what it is told to.
unsafe impl dlmalloc::Allocator for Segments {
    fn alloc(&self, bytes: usize) -> (*mut u8, usize, u32) {
        if !self.may_grow {
            return (null_mut(), 0, 0);
        }
        let total = self.mapped_bytes.get() + bytes;
        let limit = process::locked_memory_limit().map_or(0, |limit| limit.soft);
        let mapping = if total as u64 <= limit / LOCKED_SHARE {
            Mmap::anonymous(bytes)
        } else {
            Mmap::unlocked(bytes)
        };
        let Ok(mapping) = mapping else { return (null_mut(), 0, 0) };
        self.mapped_bytes.set(total);
        (mapping.leak(), bytes, 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        null_mut()
    }

    fn free_part(&self, base: *mut u8, bytes: usize, kept_bytes: usize) -> bool {
        self.free(base.wrapping_add(kept_bytes), bytes - kept_bytes)
    }

    fn free(&self, base: *mut u8, bytes: usize) -> bool {
        drop(Mmap { base, len: bytes });
        self.mapped_bytes.set(self.mapped_bytes.get() - bytes);
        true
    }

    fn can_release_part(&self, _flags: u32) -> bool {
        true
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        page_size()
    }
}

struct SmallBlocks {
    tag: BlockTag,
    blocks: Dlmalloc<Segments>,
    live_bytes: usize,
    /// Since free pages were last given back.
    peak_bytes: usize,
}

/// The start of a free block that `give_back_free_pages` has taken.
struct TakenBlock {
    next: *mut TakenBlock,
    bytes: usize,
}

impl SmallBlocks {
    const fn new(tag: BlockTag) -> Self {
        let segments = Segments { mapped_bytes: Cell::new(0), may_grow: true };
        Self { tag, blocks: Dlmalloc::new_with_allocator(segments), live_bytes: 0, peak_bytes: 0 }
    }

    /// Notes that a block has changed its size. One that does not exist has no bytes.
    fn note_resize(&mut self, old_bytes: usize, new_bytes: usize) {
        self.live_bytes = self.live_bytes + new_bytes - old_bytes;
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);
        if self.peak_bytes >= (self.live_bytes * SHRUNK_SHARE).max(self.live_bytes + SHRUNK_BYTES) {
            self.give_back_free_pages();
            self.peak_bytes = self.live_bytes;
        }
    }

    /// dlmalloc does not list its free blocks. So this allocates all that are large, and frees them again.
    #[cold]
    fn give_back_free_pages(&mut self) {
        let alignment = align_of::<TakenBlock>();
        let mut taken: *mut TakenBlock = null_mut();
        let mut bytes = self.blocks.allocator().mapped_bytes.get();
        self.blocks.allocator_mut().may_grow = false;
        // SAFETY: each block is ours from `malloc` to `free`, and only what follows its start is discarded.
        unsafe {
            while bytes > 2 * page_size() {
                let block = self.blocks.malloc(bytes, alignment).cast::<TakenBlock>();
                if block.is_null() {
                    bytes -= bytes / 4;
                    continue;
                }
                block.write(TakenBlock { next: taken, bytes });
                discard_whole_pages(block.add(1).cast(), bytes - size_of::<TakenBlock>());
                taken = block;
            }
            while !taken.is_null() {
                let TakenBlock { next, bytes } = taken.read();
                self.blocks.free(taken.cast(), bytes, alignment);
                taken = next;
            }
        }
        self.blocks.allocator_mut().may_grow = true;
    }
}

static SMALL_BLOCKS: RobustLock<SmallBlocks> =
    RobustLock::new(SmallBlocks::new(0), |heap| *heap = SmallBlocks::new(heap.tag + 1));

fn is_large(layout: Layout) -> bool {
    layout.size() >= LARGE_BYTES && layout.align() <= page_size()
}

/// The layout with room for the tag.
fn tagged(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size() + size_of::<BlockTag>(), layout.align()).unwrap_or(layout)
}

fn tag_of(block: *mut u8, layout: Layout) -> *mut BlockTag {
    block.wrapping_add(layout.size()).cast()
}

/// The allocator of the C libraries. It never calls `malloc`, and works under `mlockall` at any limit.
pub struct Heap;

// SAFETY: each block goes back to where it came from: its size and its tag say where that is.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the size is not zero, and a tagged block has room for its tag.
        unsafe {
            // A leak checker must see the pointers that we keep for the host.
            if sanitizer::has_allocator() {
                return System.alloc(layout);
            }
            if is_large(layout) {
                return Mmap::unlocked(layout.size()).map_or(null_mut(), Mmap::leak);
            }
            let whole = tagged(layout);
            SMALL_BLOCKS.with(|heap| {
                let block = heap.blocks.malloc(whole.size(), whole.align());
                if !block.is_null() {
                    tag_of(block, layout).write_unaligned(heap.tag);
                    heap.note_resize(0, layout.size());
                }
                block
            })
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the block has that size.
        unsafe {
            let block = self.alloc(layout);
            let is_fresh_mapping = is_large(layout) && !sanitizer::has_allocator();
            if !block.is_null() && !is_fresh_mapping {
                block.write_bytes(0, layout.size());
            }
            block
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block came from `alloc` with this layout.
        unsafe {
            if sanitizer::has_allocator() {
                return System.dealloc(block, layout);
            }
            if is_large(layout) {
                return drop(Mmap { base: block, len: layout.size() });
            }
            let whole = tagged(layout);
            let tag = tag_of(block, layout).read_unaligned();
            SMALL_BLOCKS.with(|heap| {
                if heap.tag == tag {
                    heap.blocks.free(block, whole.size(), whole.align());
                    heap.note_resize(layout.size(), 0);
                }
            });
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the block and the new size.
        unsafe {
            let new_layout = Layout::from_size_align_unchecked(bytes, layout.align());
            if is_large(layout) && is_large(new_layout) && !sanitizer::has_allocator() {
                let mut mapping = Mmap { base: block, len: layout.size() };
                let outcome = mapping.resize(bytes);
                let base = mapping.leak();
                if outcome.is_ok() {
                    return base;
                }
            }
            if !is_large(layout) && !is_large(new_layout) && !sanitizer::has_allocator() {
                let whole = tagged(layout);
                let tag = tag_of(block, layout).read_unaligned();
                let new_bytes = tagged(new_layout).size();
                let resized = SMALL_BLOCKS.with(|heap| {
                    if heap.tag != tag {
                        return null_mut();
                    }
                    let resized =
                        heap.blocks.realloc(block, whole.size(), whole.align(), new_bytes);
                    if !resized.is_null() {
                        heap.note_resize(layout.size(), bytes);
                    }
                    resized
                });
                if !resized.is_null() {
                    tag_of(resized, new_layout).write_unaligned(tag);
                    return resized;
                }
            }
            let moved = self.alloc(new_layout);
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, bytes.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn blocks_keep_their_bytes_through_every_size(histories in vec((0..9u32, vec(prop_oneof![1..300usize, 1..100_000usize, LARGE_BYTES - 9..LARGE_BYTES + 9999], 1..5)), 1..5)) {
            let mut live = Vec::new();
            // SAFETY: each block is used within its layout, and freed once.
            unsafe {
                for (filler, (shift, sizes)) in (1..).zip(histories) {
                    let mut layout = Layout::from_size_align(sizes[0], 1 << shift).unwrap();
                    let mut block = Heap.alloc_zeroed(layout);
                    prop_assert!(std::slice::from_raw_parts(block, sizes[0]) == vec![0; sizes[0]]);
                    for size in sizes {
                        block.write_bytes(filler, layout.size());
                        block = Heap.realloc(block, layout, size);
                        let kept = size.min(layout.size());
                        prop_assert!(std::slice::from_raw_parts(block, kept) == vec![filler; kept]);
                        prop_assert_eq!(block.addr() % layout.align(), 0);
                        layout = Layout::from_size_align(size, layout.align()).unwrap();
                    }
                    block.write_bytes(filler, layout.size());
                    live.push((block, layout, filler));
                }
                for (block, layout, filler) in live {
                    prop_assert!(std::slice::from_raw_parts(block, layout.size()) == vec![filler; layout.size()]);
                    Heap.dealloc(block, layout);
                }
            }
        }
    }
}
