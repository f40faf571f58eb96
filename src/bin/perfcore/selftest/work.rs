//! Work whose cost is known.

use std::arch::asm;
use std::hint::black_box;
use std::io;
use std::ops::Range;

pub const INSTRUCTIONS_PER_TURN: u64 = 2;
/// More than the caches of most CPUs hold.
const CHASED_WORDS: usize = 1 << 23;

/// Each turn is a subtraction and a taken branch. `turns` must be above zero.
#[inline(never)]
pub fn known_loop(turns: u64) {
    // SAFETY: it changes only that register and the flags.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("2: dec {0}", "jnz 2b", inout(reg) turns => _, options(nomem, nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("2: subs {0}, {0}, 1", "b.ne 2b", inout(reg) turns => _, options(nomem, nostack));
    }
}

/// The addresses of that loop, and a few more.
pub fn loop_code() -> Range<u64> {
    let start = (known_loop as *const ()).addr() as u64;
    start..start + 64
}

/// Pages that fault once each. They stay mapped until the program ends.
pub struct FreshPages {
    next: *mut u8,
    left: usize,
    page_bytes: usize,
}

impl FreshPages {
    pub fn new(count: usize) -> io::Result<Self> {
        // SAFETY: these calls affect only the new mapping.
        unsafe {
            let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let protection = libc::PROT_READ | libc::PROT_WRITE;
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let start =
                libc::mmap(std::ptr::null_mut(), count * page_bytes, protection, flags, -1, 0);
            if start == libc::MAP_FAILED {
                return Err(io::Error::last_os_error());
            }
            libc::madvise(start, count * page_bytes, libc::MADV_NOHUGEPAGE);
            Ok(Self { next: start.cast(), left: count, page_bytes })
        }
    }

    #[inline(never)]
    pub fn touch(&mut self, count: usize) {
        for _ in 0..count.min(self.left) {
            // SAFETY: `left` pages of the mapping follow `next`.
            unsafe { self.next.write_volatile(1) };
            self.next = self.next.wrapping_add(self.page_bytes);
            self.left -= 1;
        }
    }
}

/// Each word holds the index of another, far away, so that its loads miss the caches.
pub struct Chain(Vec<usize>);

impl Chain {
    pub fn new() -> Self {
        // With these constants the sequence visits every index.
        let next = |index: usize| (index * 1_664_525 + 1_013_904_223) % CHASED_WORDS;
        Self((0..CHASED_WORDS).map(next).collect())
    }

    pub fn addresses(&self) -> Range<u64> {
        let Range { start, end } = self.0.as_ptr_range();
        start.addr() as u64..end.addr() as u64
    }

    pub fn follow(&self) {
        black_box((0..CHASED_WORDS / 2).fold(0, |index: usize, _| self.0[index]));
    }
}
