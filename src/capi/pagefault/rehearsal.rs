//! Runs every page-fault call once before a process's first measurement.
//!
//! That brings into memory exactly the code and data that the calls use, wherever the linker put
//! them. Prefaulting a whole segment would, in a static link, hide the host's own faults.

use std::hint::black_box;
use std::mem::MaybeUninit;

use super::{
    SOFT, end_pagefault_counter, get_pagefault_counter, page_fault_ctx, perfcore_pagefault_source,
    start_rehearsed,
};
use crate::count::faults;
use crate::sys::os::mapping::ScratchPage;
use crate::sys::perf::event::Attr;

#[cold]
#[inline(never)]
pub fn run(flags: u32) {
    let Ok(page) = ScratchPage::new() else { return };
    let fault = || {
        let _ = page.discard();
        page.touch();
    };
    // Through pointers, or the compiler would rehearse inlined copies.
    type Call<T> = unsafe extern "C" fn(*mut page_fault_ctx) -> T;
    let [get, end]: [Call<_>; 2] = black_box([get_pagefault_counter, end_pagefault_counter]);
    let source: unsafe extern "C" fn(_) -> _ = black_box(perfcore_pagefault_source);
    let mut contexts = [const { MaybeUninit::<page_fault_ctx>::uninit() }; 2];
    let [outer, inner] = contexts.each_mut().map(MaybeUninit::as_mut_ptr);
    // SAFETY: both contexts are writable and have attributes of this size.
    unsafe {
        let start = |context| start_rehearsed(context, flags | SOFT, size_of::<Attr>());
        start(outer);
        // New counters, then kept ones, then kept ones with nothing left to set up.
        for _ in 0..3 {
            start(inner);
            fault();
            get(inner);
            get(inner);
            fault();
            end(inner);
        }
        end(outer);
        get(outer);
        if source(outer.cast_const()) != super::PERFCORE_SOURCE_NONE {
            faults::set_rehearsed();
        }
    }
}
