//! Memory that faults a known number of times, and processes to start afresh in.

use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Fresh pages, each of which faults once.
pub struct Pages {
    next: *mut u8,
    end: *mut u8,
    page_bytes: usize,
}

unsafe impl Send for Pages {}

impl Pages {
    pub fn new(count: usize) -> Self {
        unsafe {
            let page_bytes = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let bytes = (count + 1) * page_bytes;
            let protection = libc::PROT_READ | libc::PROT_WRITE;
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            let start = libc::mmap(std::ptr::null_mut(), bytes, protection, flags, -1, 0);
            assert_ne!(start, libc::MAP_FAILED);
            libc::madvise(start, bytes, libc::MADV_NOHUGEPAGE);
            let mut pages = Self { next: start.cast(), end: start.add(bytes).cast(), page_bytes };
            // The test's own code must not fault either.
            pages.touch(1);
            pages
        }
    }

    pub fn next_address(&self) -> u64 {
        self.next as u64
    }

    /// Those that are left, in order.
    pub fn addresses(&self) -> Vec<u64> {
        (self.next as u64..self.end as u64).step_by(self.page_bytes).collect()
    }

    #[inline(never)]
    pub fn touch(&mut self, mut count: usize) {
        while count > 0 {
            assert!(self.next < self.end);
            unsafe {
                *self.next = 1;
                self.next = self.next.add(self.page_bytes);
            }
            count -= 1;
        }
    }
}

/// Maps the pages of a function's first bytes, and some stack, as a real-time program would.
#[inline(never)]
pub fn prefault(code: fn()) {
    black_box(&mut [0u8; 64 << 10]);
    for offset in (0..8192).step_by(1024) {
        unsafe { (code as *const u8).add(offset).read_volatile() };
    }
}

/// A forked child has none of the program's code mapped, so what the library fails to rehearse faults.
pub fn in_child(body: impl FnOnce()) {
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into());
        }
        let mut status = 0;
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        assert_eq!(status, 0, "the child failed");
    }
}

/// Runs it here, and as a new process's first use of the library.
pub fn here_and_in_child(body: fn()) {
    let run = || {
        prefault(body);
        body();
    };
    run();
    in_child(run);
}

pub fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

pub fn own_tid() -> i32 {
    unsafe { libc::gettid() }
}
