//! The host's `malloc`, if it is glibc's.

use std::arch::global_asm;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::NonNull;

use super::loader::Library;

type Mallopt = unsafe extern "C" fn(c_int, c_int) -> c_int;
type Mallinfo = unsafe extern "C" fn() -> libc::mallinfo;

#[derive(Clone, Copy)]
#[repr(C)]
struct Controls {
    mallopt: Option<Mallopt>,
    mallinfo: Option<Mallinfo>,
}

// An ordinary reference would pull glibc's allocator into a static program that has another, and break its link.
// Rust has no weak symbols.
global_asm!(
    ".pushsection .data.rel.ro.perfcore_malloc_controls,\"aw\"",
    ".weak mallopt",
    ".weak mallinfo",
    ".globl perfcore_malloc_controls",
    ".hidden perfcore_malloc_controls",
    ".balign 8",
    "perfcore_malloc_controls: .quad mallopt, mallinfo",
    ".popsection",
);

unsafe extern "C" {
    safe static perfcore_malloc_controls: Controls;
}

/// It is freed on drop.
pub struct Block {
    start: NonNull<c_void>,
    bytes: usize,
}

impl Block {
    pub fn allocate(bytes: usize) -> Option<Self> {
        // SAFETY: takes no pointer. The compiler must not take out a block that nothing uses.
        NonNull::new(std::hint::black_box(unsafe { libc::malloc(bytes) }))
            .map(|start| Self { start, bytes })
    }

    pub fn addresses(&self) -> Range<u64> {
        let start = self.start.addr().get() as u64;
        start..start + self.bytes as u64
    }

    /// Frees all but its first few bytes, and never those.
    pub fn leave_a_stub(self) {
        // SAFETY: it is from `malloc`, and is not used again.
        std::hint::black_box(unsafe { libc::realloc(ManuallyDrop::new(self).start.as_ptr(), 1) });
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it is from `malloc`.
        unsafe { libc::free(self.start.as_ptr()) };
    }
}

pub struct GlibcMalloc(Mallopt);

impl GlibcMalloc {
    /// `None` if a block from `malloc` does not show in glibc's own accounts.
    pub fn find() -> Option<Self> {
        // SAFETY: nothing is loaded, and those are the functions' types. Other allocators define them too.
        let in_shared_libc = unsafe {
            Library::open(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD).map(|libc| {
                Controls {
                    mallopt: libc.function(c"mallopt"),
                    mallinfo: libc.function(c"mallinfo"),
                }
            })
        };
        let Controls { mallopt, mallinfo } = in_shared_libc.unwrap_or(perfcore_malloc_controls);
        let in_use = || {
            // SAFETY: takes no pointer.
            let info = unsafe { mallinfo?() };
            Some((info.uordblks, info.hblkhd))
        };
        let before = in_use();
        // Too large for the thread's cache, whose blocks count as in use, and too small for `mmap`.
        let _block = Block::allocate(8 << 10)?;
        mallopt.filter(|_| in_use() != before).map(Self)
    }

    /// From now on it gives nothing back to the kernel, and takes large blocks from its heaps too.
    pub fn keep_memory(&self) {
        // SAFETY: takes no pointer. The threshold is unsigned, so this is the largest.
        unsafe {
            (self.0)(libc::M_TRIM_THRESHOLD, -1);
            (self.0)(libc::M_MMAP_MAX, 0);
        }
    }
}
