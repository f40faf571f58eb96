//! Takes page faults in advance. No call changes what memory holds, even while other threads write to it.

use std::ops::Range;

use crate::error::{Context, Error, Result};
use crate::sys::Errno;
use crate::sys::os::host_malloc::{Block, GlibcMalloc};
use crate::sys::os::mapping::page_size;
use crate::sys::os::populate::{self, Access};
use crate::sys::os::{clock, loader, process, residency, stack};
use crate::sys::proc::maps::{self, NamedRange};

/// Each fits in any of glibc's heaps, of which a thread's have 64 MiB.
const HEAP_PIECE_BYTES: usize = 1 << 20;
/// Blocks that follow one another have only a header in between.
const MOST_HEADER_BYTES: u64 = 64;

bitflags::bitflags! {
    /// How memory is prefaulted. Without any, reading it will not fault.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct PrefaultFlags: u32 {
        /// Writing will not fault either. The stack, the heap and the program always get this.
        const WRITE = 1;
        /// It is also kept in memory.
        const LOCK = 2;
    }
}

fn whole_pages(range: Range<u64>) -> Option<Range<u64>> {
    let page = page_size() as u64;
    Some(range.start / page * page..range.end.checked_next_multiple_of(page)?)
}

fn lock_failed(errno: Errno, bytes: u64) -> Error {
    match (errno.0, process::locked_memory_limit()) {
        (libc::ENOMEM | libc::EPERM, Ok(limit)) => Error::new(
            errno.0,
            format!(
                "cannot lock {} KiB more: RLIMIT_MEMLOCK allows {} KiB in all. Raise it with `ulimit -l`, or grant CAP_IPC_LOCK",
                bytes >> 10,
                limit.soft >> 10
            ),
        ),
        _ => Error::system("lock memory", errno),
    }
}

pub fn range(start: u64, bytes: u64, flags: PrefaultFlags) -> Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    let refuse = |errno: i32, cause: &str| {
        Error::new(errno, format!("cannot prefault {bytes} bytes at {start:#x}: {cause}"))
    };
    let pages = start.checked_add(bytes).and_then(|end| whole_pages(start..end));
    let Some(pages) = pages.filter(|pages| residency::is_mapped(pages.clone())) else {
        return Err(refuse(libc::ENOMEM, "the range has a hole, where nothing is mapped"));
    };
    let access = if flags.contains(PrefaultFlags::WRITE) { Access::Write } else { Access::Read };
    populate::populate(pages.clone(), access).map_err(|errno| match (errno.0, access) {
        (libc::EFAULT, Access::Write) => {
            refuse(libc::EFAULT, "some of it is not writable, or lies beyond the end of its file")
        }
        (libc::EFAULT, Access::Read) => {
            refuse(libc::EFAULT, "some of it is not readable, or lies beyond the end of its file")
        }
        _ => refuse(errno.0, &errno.to_string()),
    })?;
    if flags.contains(PrefaultFlags::LOCK) {
        populate::lock(pages.clone())
            .map_err(|errno| lock_failed(errno, pages.end - pages.start))?;
    }
    Ok(())
}

/// Prefaults that much of this thread's stack, below the caller.
///
/// It fails with `ERANGE` if the stack has less left, and with `EINVAL` on a fiber's or a signal's stack.
#[inline(never)]
pub fn prefault_stack(bytes: usize, flags: PrefaultFlags) -> Result<()> {
    let bounds = stack::of_this_thread().context("find this thread's stack")?;
    let here = (&raw const bounds).addr() as u64;
    if !bounds.contains(&here) {
        return Err(Error::invalid(
            "this is not the thread's own stack, so its size is unknown. Prefault it as a range",
        ));
    }
    let left = here - bounds.start;
    let too_small = || {
        let message = format!(
            "the stack is too small: it has {} KiB left, not {}. Raise `ulimit -s`, or the thread's stack size",
            left >> 10,
            bytes.div_ceil(1024)
        );
        Error::new(libc::ERANGE, message)
    };
    if bytes as u64 > left {
        return Err(too_small());
    }
    let lowest = here - bytes as u64;
    // Only a read makes the kernel grow the main thread's stack for us.
    populate::touch(lowest, Access::Read).map_err(|_| too_small())?;
    range(lowest, bytes as u64 + 1, flags | PrefaultFlags::WRITE)
}

/// `malloc` hands out the small blocks that are free in it before any of ours.
fn heap_in_use(flags: PrefaultFlags) -> Result<()> {
    let Some(block) = Block::allocate(HEAP_PIECE_BYTES) else { return Ok(()) };
    let listing = maps::of_process(process::id()).context("read the mappings in /proc")?;
    let holds_block =
        |listed: &NamedRange| listed.range.addresses().contains(&block.addresses().start);
    let is_main = |listed: &NamedRange| listed.name.as_c_str() == c"[heap]";
    let is_in_main = listing.iter().any(|listed| holds_block(listed) && is_main(listed));
    let is_part = |listed: &&NamedRange| holds_block(listed) || (is_in_main && is_main(listed));
    let mut parts = listing.iter().filter(is_part).map(|listed| listed.range);
    parts.try_for_each(|part| match part.prot & libc::PROT_WRITE as u32 {
        0 => Ok(()),
        _ => range(part.addr, part.len, flags | PrefaultFlags::WRITE),
    })
}

fn fill_heap(bytes: usize, flags: PrefaultFlags, pieces: &mut Vec<Block>) -> Result<()> {
    // One more makes up for the headers and the stubs.
    for _ in 0..bytes.div_ceil(HEAP_PIECE_BYTES) + 1 {
        let out_of_memory =
            || Error::new(libc::ENOMEM, format!("malloc has no {} KiB to give", bytes >> 10));
        let piece = Block::allocate(HEAP_PIECE_BYTES).ok_or_else(out_of_memory)?;
        // Its header is touched already.
        range(piece.addresses().start, HEAP_PIECE_BYTES as u64, flags | PrefaultFlags::WRITE)?;
        pieces.push(piece);
    }
    Ok(())
}

/// Prefaults this thread's heap with room for that much more, and has `malloc` keep all its memory from now on.
/// Outside the main thread, glibc still maps each block of 64 MiB or more anew.
///
/// It fails with `ENOTSUP` if `malloc` is not glibc's.
pub fn prefault_heap(bytes: usize, flags: PrefaultFlags) -> Result<()> {
    let machine_bytes = populate::machine_memory_bytes().context("ask how much memory there is")?;
    if bytes as u64 > machine_bytes {
        let message = format!(
            "cannot prefault {} MiB: this machine has {} MiB",
            bytes >> 20,
            machine_bytes >> 20
        );
        return Err(Error::new(libc::ENOMEM, message));
    }
    let message = "this program's malloc is not glibc's. Tell that allocator to keep its memory, and prefault its blocks as ranges";
    GlibcMalloc::find().ok_or(Error::new(libc::ENOTSUP, message))?.keep_memory();
    heap_in_use(flags)?;
    let mut pieces = Vec::with_capacity(bytes / HEAP_PIECE_BYTES + 2);
    let outcome = fill_heap(bytes, flags, &mut pieces);
    let mut previous_end = None;
    for piece in pieces {
        let addresses = piece.addresses();
        let follows = |end: u64| addresses.start.wrapping_sub(end) <= MOST_HEADER_BYTES;
        let starts_a_heap = !previous_end.replace(addresses.end).is_none_or(follows);
        if outcome.is_err() && flags.contains(PrefaultFlags::LOCK) {
            whole_pages(addresses).into_iter().for_each(populate::unlock);
        } else if starts_a_heap {
            // glibc unmaps a thread's further heaps once they are empty, whatever it has been told.
            piece.leave_a_stub();
        }
    }
    outcome
}

/// Prefaults all loaded code, and for writing all static data and this thread's thread-local data.
pub fn prefault_program(flags: PrefaultFlags) -> Result<()> {
    let loaded = loader::loaded_ranges();
    let listing = maps::of_process(process::id()).context("read the mappings in /proc")?;
    for segment in loaded.segments.into_iter().chain(loaded.thread_locals) {
        // Part of a writable segment becomes read-only once it has been relocated.
        let first = listing.partition_point(|listed| listed.range.addresses().end <= segment.start);
        for listed in listing[first..].iter().take_while(|listed| listed.range.addr < segment.end) {
            let may = |access: i32| listed.range.prot & access as u32 != 0;
            let mut flags = flags;
            flags.set(PrefaultFlags::WRITE, may(libc::PROT_WRITE));
            let start = segment.start.max(listed.range.addr);
            let end = segment.end.min(listed.range.addresses().end);
            let outcome =
                if may(libc::PROT_READ) { range(start, end - start, flags) } else { Ok(()) };
            // Another thread may have unloaded it.
            if whole_pages(start..end).is_some_and(residency::is_mapped) {
                outcome?;
            }
        }
    }
    // The vDSO's data is in no segment.
    clock::now_ns(libc::CLOCK_MONOTONIC);
    Ok(())
}
