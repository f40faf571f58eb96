//! Regions inside the global allocator, which regions themselves then allocate from.

#![allow(unsafe_code, clippy::undocumented_unsafe_blocks)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::sync::OnceLock;

use perfcore::{RegionFormat, Regions};

const MARKED_BYTES: usize = 12_345;

static REGIONS: OnceLock<Regions> = OnceLock::new();

struct Measured;

// With that feature the library brings a global allocator of its own.
#[cfg_attr(not(feature = "own-heap"), global_allocator)]
#[allow(dead_code)]
static ALLOCATOR: Measured = Measured;

unsafe impl GlobalAlloc for Measured {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // Many names, so that some are new when a report allocates.
        let letters = "abcdefghijklmnopqrstuvwxyz";
        let name =
            if layout.size() == MARKED_BYTES { "marked" } else { &letters[layout.size() % 26..] };
        let _region = REGIONS.get().map(|regions| regions.enter(name));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let _region = REGIONS.get().map(|regions| regions.enter("free"));
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
#[cfg_attr(feature = "own-heap", ignore = "needs its own global allocator")]
fn each_allocation_of_the_program_is_one_call() {
    let regions = REGIONS.get_or_init(|| Regions::open("minor-faults").unwrap());
    for _ in 0..20 {
        std::thread::spawn(|| drop(black_box(Vec::<u8>::with_capacity(MARKED_BYTES))))
            .join()
            .unwrap();
        regions.report(RegionFormat::Json).unwrap();
    }
    assert_eq!(regions.stats("marked").unwrap()[0].calls, 20);
}
