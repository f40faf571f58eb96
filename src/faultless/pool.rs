//! Wiped values that are lent out by number, with no lock.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::free_list::{FreeLink, FreeList};
use crate::sys::os::process_local::AtomicRef;
use crate::sys::{Errno, SysResult};

const FIRST_CHUNK: u32 = 32;
const CHUNKS: usize = 17;

/// Numbered values that are lent out and come back as they were left. Any number ever given out
/// stays safe to look up, so a stale handle can be recognised instead of followed.
#[derive(Default)]
pub struct Pool<T: 'static> {
    /// Each is twice the size of the one before.
    chunks: [AtomicRef<Entry<T>>; CHUNKS],
    used: AtomicU32,
    free: FreeList,
}

pub struct Lent<T: 'static> {
    pub index: u32,
    pub value: &'static T,
}

/// Aligned so that threads working on neighbours share no cache line.
#[derive(Default)]
#[repr(C, align(128))]
struct Entry<T> {
    value: T,
    link: FreeLink,
}

struct ChunkOffset {
    chunk: usize,
    offset: usize,
}

#[inline(always)]
fn locate(index: u32) -> ChunkOffset {
    let shifted = index as usize + FIRST_CHUNK as usize;
    let bits = shifted.ilog2();
    ChunkOffset { chunk: (bits - FIRST_CHUNK.ilog2()) as usize, offset: shifted - (1 << bits) }
}

impl<T: Default> Pool<T> {
    #[inline(always)]
    fn entry(&self, index: u32) -> Option<&'static Entry<T>> {
        let ChunkOffset { chunk, offset } = locate(index);
        let first = self.chunks.get(chunk)?.as_ptr();
        // SAFETY: a chunk is never freed, and holds every offset that `locate` gives for it.
        (!first.is_null()).then(|| unsafe { &*first.add(offset) })
    }

    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<&'static T> {
        self.entry(index).map(|entry| &entry.value)
    }

    pub fn take(&self) -> SysResult<Lent<T>> {
        let exhausted = Errno(libc::ENOMEM);
        let index = match self.free.pop(|index| self.entry(index).map(|entry| &entry.link)) {
            Some(index) => index,
            None => {
                let index = self.used.fetch_add(1, Relaxed);
                let chunk = locate(index).chunk;
                let entries = self.chunks.get(chunk).ok_or(exhausted)?;
                entries.get_or_map((FIRST_CHUNK as usize) << chunk, Entry::default)?;
                index
            }
        };
        Ok(Lent { index, value: self.get(index).ok_or(exhausted)? })
    }

    pub fn give_back(&self, index: u32) {
        if let Some(entry) = self.entry(index) {
            self.free.push(index, &entry.link);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::{AcqRel, Release};

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn lends_each_value_once_and_reuses_before_growing(steps: Vec<Option<u8>>, first in 0..200usize) {
            let pool = Pool::<AtomicU32>::default();
            let mut lent = Vec::new();
            let mut most = 0;
            for step in std::iter::repeat_n(None, first).chain(steps) {
                match step {
                    Some(pick) if !lent.is_empty() => {
                        pool.give_back(lent.swap_remove(pick as usize % lent.len()));
                    }
                    _ => lent.push(pool.take().unwrap().index),
                }
                most = most.max(lent.len());
            }
            let places: HashSet<_> = lent.iter().map(|&index| pool.get(index).unwrap().as_ptr()).collect();
            prop_assert_eq!(places.len(), lent.len());
            prop_assert!(lent.iter().all(|&index| (index as usize) < most));
            prop_assert!(pool.get(u32::MAX).is_none());
        }
    }

    #[test]
    fn racing_threads_never_share_a_value() {
        let pool = Pool::<AtomicBool>::default();
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..50_000 {
                        let Lent { index, value: busy } = pool.take().unwrap();
                        assert!(!busy.swap(true, AcqRel));
                        busy.store(false, Release);
                        pool.give_back(index);
                    }
                });
            }
        });
    }
}
