//! The one reader of perf rings.
//!
//! The kernel writes records at the *head* and we take them at the *tail*. Both count bytes since the first
//! record, and only grow. The kernel never writes between the tail and the head, so records there are read in
//! place. When a record does not fit, the kernel drops it, and says so only with the next one that does.
//! So a ring remembers whether it was ever *crowded*: too full to be sure that nothing was dropped.

use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::event::PerfFd;
use super::record::{Layout, Raw};
use super::ring_mapping::RingMapping;
use crate::sys::os::mapping::{Mmap, page_size};
use crate::sys::{Errno, Fd, SysResult};

/// Space goes back to the kernel after each batch, which costs a cache miss.
const BATCH_WORDS: usize = 1 << 12;
/// Without a copy of the stack no record is this large.
const LARGEST_PLAIN_RECORD: u64 = 1 << 14;
/// On some kernels, other samplers' copies of the stack can make any sample this large.
const LARGEST_RECORD: u64 = 1 << 16;
/// The largest sample that a guard's events write. Only a guard's ring has an observer.
const LARGEST_SAMPLE: u64 = 1 << 10;

#[derive(Clone)]
struct Memory {
    _mapping: Arc<RingMapping>,
    header: *mut perf_event_mmap_page,
    data: *const u64,
    bytes: u64,
}

// SAFETY: the mapping belongs to the process, not to a thread.
unsafe impl Send for Memory {}
// SAFETY: by itself it gives access only to atomics.
unsafe impl Sync for Memory {}

impl Memory {
    fn over(mapping: RingMapping) -> Self {
        Self {
            header: mapping.base.cast(),
            data: mapping.base.wrapping_add(page_size()).cast(),
            bytes: (mapping.len - page_size()) as u64,
            _mapping: Arc::new(mapping),
        }
    }

    /// With less room than this, a record may have been lost. Our own samples are never so large.
    fn margin(&self) -> u64 {
        (self.bytes / 4).clamp(LARGEST_PLAIN_RECORD, LARGEST_RECORD)
    }

    #[inline(always)]
    fn head(&self) -> &AtomicU64 {
        // SAFETY: it is an aligned word of the mapped header page.
        unsafe { AtomicU64::from_ptr(&raw mut (*self.header).data_head) }
    }

    fn tail(&self) -> &AtomicU64 {
        // SAFETY: as in `head`.
        unsafe { AtomicU64::from_ptr(&raw mut (*self.header).data_tail) }
    }

    fn word(&self, position: u64) -> &AtomicU64 {
        // SAFETY: the position is wrapped into the mapping.
        unsafe {
            AtomicU64::from_ptr(
                self.data.add((position & (self.bytes - 1)) as usize / 8).cast_mut(),
            )
        }
    }
}

/// Lets another thread see what is in a ring, and takes nothing out.
pub struct RingObserver(Memory);

pub struct RingSnapshot {
    /// That of the first word.
    pub position: u64,
    pub words: Vec<u64>,
    pub is_full: bool,
}

#[derive(Default)]
pub struct RecordCounts {
    pub samples: u64,
    pub others: u64,
}

impl RingObserver {
    #[inline(always)]
    pub fn head(&self) -> u64 {
        self.0.head().load(Acquire)
    }

    /// Whether the next records will fit.
    pub fn has_room(&self) -> bool {
        self.head() - self.position() + self.0.margin() <= self.0.bytes
    }

    /// Counts the records since an earlier head, while the reader stands still. `None` if some may
    /// not have fitted.
    pub fn count_since(&self, mut position: u64) -> Option<RecordCounts> {
        let head = self.head();
        let mut counts = RecordCounts::default();
        while position < head {
            let header = self.0.word(position).load(Relaxed);
            if Raw(&[header]).is_sample() {
                counts.samples += 1;
            } else {
                counts.others += 1;
            }
            position += 8 * Some(record_words(header)).filter(|&words| words > 0)? as u64;
        }
        self.has_room().then_some(counts)
    }

    /// Everything before this has been drained.
    pub fn position(&self) -> u64 {
        self.0.tail().load(Acquire)
    }

    /// It has no words if the ring was drained meanwhile, as they may have been overwritten.
    pub fn snapshot(&self) -> RingSnapshot {
        let Self(memory) = self;
        let tail = self.position();
        let head = memory.head().load(Acquire).min(tail + memory.bytes);
        let mut words: Vec<u64> =
            (tail..head).step_by(8).map(|position| memory.word(position).load(Relaxed)).collect();
        fence(Acquire);
        let position = self.position();
        if position != tail {
            words.clear();
        }
        let is_full = size_of_val(&words[..]) as u64 + LARGEST_SAMPLE > memory.bytes;
        RingSnapshot { position, words, is_full }
    }
}

/// The heads of up to three rings, laid out to be read with the fewest loads.
pub struct Heads {
    words: [&'static AtomicU64; 3],
    /// These keep the words mapped.
    _memories: Vec<Memory>,
}

impl Default for Heads {
    fn default() -> Self {
        static ZERO: AtomicU64 = AtomicU64::new(0);
        Self { words: [&ZERO; 3], _memories: Vec::new() }
    }
}

impl Heads {
    pub fn of(first: &RingObserver, others: [Option<&OverwriteRing>; 2]) -> Self {
        let others = others.into_iter().flatten().map(|ring| ring.0.clone());
        let memories: Vec<Memory> = others.chain([first.0.clone()]).collect();
        let mut words = Self::default().words;
        for (word, memory) in words.iter_mut().zip(&memories) {
            // SAFETY: the reference never leaves this struct, which keeps the mapping.
            *word = unsafe { &*std::ptr::from_ref(memory.head()) };
        }
        Self { words, _memories: memories }
    }

    #[inline(always)]
    pub fn sum(&self) -> u64 {
        self.words.iter().map(|word| word.load(Relaxed)).sum()
    }
}

/// A ring of one page, in which the kernel overwrites the oldest records. It keeps its event alive
/// with no descriptor, so the host cannot end that.
pub struct OverwriteRing(Memory);

impl OverwriteRing {
    pub fn map(fd: Fd) -> SysResult<Self> {
        let ring =
            Self(Memory::over(RingMapping::new(fd.perf_fd(), page_size(), libc::PROT_READ)?));
        // On some kernels the first read of each page faults.
        std::hint::black_box([ring.head(), ring.word(0)]);
        Ok(ring)
    }

    /// A relaxed load may be made from read-only memory.
    #[inline(always)]
    pub fn head(&self) -> u64 {
        self.0.head().load(Relaxed)
    }

    pub fn bytes(&self) -> u64 {
        self.0.bytes
    }

    pub fn word(&self, position: u64) -> u64 {
        self.0.word(position).load(Relaxed)
    }
}

pub struct Ring {
    memory: Memory,
    tail: u64,
    /// The tail that the kernel sees, which lags by up to `withheld` bytes. It must never go back.
    published_tail: u64,
    withheld: u64,
    /// A record that straddles the end is put together here.
    whole: Vec<u64>,
    /// Or here, where no fork can make that fault.
    wiped_whole: Option<Mmap>,
    was_crowded: bool,
}

impl Ring {
    /// `bytes` must be a power of two, and at least a page.
    pub fn map(event: PerfFd, bytes: usize) -> SysResult<Self> {
        RingMapping::new(event, bytes, libc::PROT_READ | libc::PROT_WRITE).map(Self::over)
    }

    /// It is EAGAIN under `mlockall`.
    pub fn may_fit_smaller(errno: Errno, bytes: usize) -> bool {
        matches!(errno.0, libc::EPERM | libc::ENOMEM | libc::EAGAIN) && bytes > page_size()
    }

    /// Halves the size until it fits in the locked memory that is left.
    pub fn map_at_most(event: PerfFd, bytes: usize) -> SysResult<Self> {
        match Self::map(event, bytes.max(page_size())) {
            Err(errno) if Self::may_fit_smaller(errno, bytes) => {
                Self::map_at_most(event, bytes / 2)
            }
            outcome => outcome,
        }
    }

    fn over(mapping: RingMapping) -> Self {
        let mut ring = Self {
            memory: Memory::over(mapping),
            tail: 0,
            published_tail: 0,
            withheld: 0,
            whole: Vec::new(),
            wiped_whole: None,
            was_crowded: false,
        };
        // It is written now, so that it does not fault later.
        ring.whole = vec![u64::MAX; LARGEST_PLAIN_RECORD.min(ring.memory.bytes) as usize / 8];
        // The first write to the header page faults.
        ring.release(0);
        ring
    }

    pub fn bytes(&self) -> usize {
        self.memory.bytes as usize
    }

    pub fn observer(&self) -> RingObserver {
        RingObserver(self.memory.clone())
    }

    /// That of the next record, in bytes since the first.
    pub fn position(&self) -> u64 {
        self.tail
    }

    /// Where the kernel has written up to.
    #[inline(always)]
    pub fn head(&self) -> u64 {
        self.memory.head().load(Acquire)
    }

    /// Whether the ring may ever have been too full for a record.
    pub fn was_crowded(&mut self) -> bool {
        self.release(self.tail);
        self.was_crowded
    }

    /// The same, since the last call.
    pub fn take_crowded(&mut self) -> bool {
        std::mem::take(&mut self.was_crowded)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.head() == self.tail
    }

    fn release(&mut self, tail: u64) {
        self.published_tail = self.published_tail.max(tail.saturating_sub(self.withheld));
        self.memory.tail().store(self.published_tail, SeqCst);
        fence(SeqCst);
        self.was_crowded |= self.head() - self.tail + self.memory.margin() > self.memory.bytes;
        self.tail = tail;
    }

    /// Makes sure that `drain` never allocates or faults, whatever the size of a record.
    pub fn reserve_for_any_record(&mut self) -> SysResult<()> {
        let mapping = Mmap::wiped_on_fork(LARGEST_RECORD.min(self.memory.bytes) as usize)?;
        // SAFETY: it is mapped, and nothing else has it.
        unsafe { mapping.as_ptr().write_bytes(0, mapping.len) };
        self.wiped_whole = Some(mapping);
        self.whole = Vec::new();
        Ok(())
    }

    fn joined(&mut self, start: &[u64], end: &[u64]) -> &[u64] {
        let words = start.len() + end.len();
        let whole = match &mut self.wiped_whole {
            // SAFETY: it is mapped and aligned, and `self` is borrowed for as long.
            Some(mapping) if 8 * words <= mapping.len => unsafe {
                slice::from_raw_parts_mut(mapping.as_ptr().cast(), words)
            },
            _ => {
                self.whole.resize(words, 0);
                &mut self.whole
            }
        };
        whole[..start.len()].copy_from_slice(start);
        whole[start.len()..].copy_from_slice(end);
        whole
    }

    /// Leaves the kernel only this much room, unless it already has more. Reading gives it none back.
    pub fn limit_room(&mut self, bytes: u64) {
        self.withheld = self.memory.bytes.saturating_sub(bytes);
        self.release(self.tail);
        self.withheld = self.memory.bytes;
    }

    /// Room goes back to the kernel as soon as it has been read, as it does at first.
    pub fn unlimit_room(&mut self) {
        self.withheld = 0;
        self.release(self.tail);
    }

    /// Drops what it holds, unread.
    pub fn skip(&mut self) {
        self.release(self.head());
    }

    /// Shows the records from `position` on, and leaves them in the ring. A sample is cut to the basic layout.
    /// Returns the position to go on from.
    pub fn preview(&mut self, position: u64, mut visit: impl FnMut(Raw<'_>)) -> u64 {
        let head = self.head();
        let mut position = position.max(self.tail);
        while position < head {
            let header = self.memory.word(position).load(Relaxed);
            let end = position + 8 * record_words(header) as u64;
            if end == position || end > head {
                break;
            }
            let words = (position..end).step_by(8).map(|at| self.memory.word(at).load(Relaxed));
            let shown = if Raw(&[header]).is_sample() { Layout::BASIC_WORDS } else { usize::MAX };
            self.whole.clear();
            self.whole.extend(words.take(shown));
            visit(Raw(&self.whole));
            position = end;
        }
        head
    }

    /// Hands over the records up to `head`, which came from `head()`, a batch at a time. `visit`
    /// must take them all. Returns false if a record's size was impossible; the rest is then skipped.
    pub fn drain_to(&mut self, head: u64, mut visit: impl FnMut(&mut Records<'_>)) -> bool {
        let head = head.clamp(self.tail, self.head());
        let data = self.memory.data;
        let capacity = self.bytes() / 8;
        // SAFETY: each range lies in the ring, between the tail and the head, where the kernel does
        // not write.
        let words =
            |first: usize, count: usize| unsafe { slice::from_raw_parts(data.add(first), count) };
        while (8..=self.memory.bytes).contains(&(head - self.tail)) {
            let first = (self.tail / 8) as usize & (capacity - 1);
            let waiting = (head - self.tail) as usize / 8;
            let first_record = record_words(words(first, 1)[0]);
            let count = (capacity - first).min(BATCH_WORDS).max(first_record).min(waiting);
            let mut batch = Records(if first + count <= capacity {
                words(first, count)
            } else {
                self.joined(words(first, capacity - first), words(0, first + count - capacity))
            });
            visit(&mut batch);
            match count - batch.0.len() {
                0 => break,
                taken => self.release(self.tail + 8 * taken as u64),
            }
        }
        let is_intact = self.tail == head;
        if !is_intact {
            self.release(head);
        }
        is_intact
    }

    pub fn drain(&mut self, mut visit: impl FnMut(Raw<'_>)) -> bool {
        self.drain_to(self.head(), |batch| batch.for_each(&mut visit))
    }

    /// The same for the earliest few.
    pub fn drain_at_most(&mut self, records: usize, mut visit: impl FnMut(Raw<'_>)) -> bool {
        let head = self.head();
        let mut end = self.tail;
        for _ in 0..records {
            if end >= head {
                break;
            }
            end = match record_words(self.memory.word(end).load(Relaxed)) {
                0 => head,
                words => end + 8 * words as u64,
            };
        }
        self.drain_to(end, |batch| batch.for_each(&mut visit))
    }
}

/// Zero for a size that no record can have.
#[inline(always)]
fn record_words(header: u64) -> usize {
    if header >> 48 & 7 == 0 { (header >> 51) as usize } else { 0 }
}

/// Records that lie one after another. It ends before the first that is not all there.
#[derive(Clone)]
pub struct Records<'a>(pub &'a [u64]);

impl<'a> Iterator for Records<'a> {
    type Item = Raw<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Raw<'a>> {
        let (record, rest) = self.0.split_at_checked(record_words(*self.0.first()?))?;
        self.0 = rest;
        (!record.is_empty()).then_some(Raw(record))
    }
}

/// A ring in ordinary memory, in which a test plays the kernel.
#[cfg(any(test, fuzzing))]
impl Ring {
    pub fn made_up() -> Self {
        let memory = Mmap::anonymous(2 * page_size());
        Self::over(memory.and_then(RingMapping::own).unwrap())
    }

    /// Returns false if there is no room.
    pub fn write(&mut self, record: &[u64]) -> bool {
        let head = self.head();
        let end = self.head() + 8 * record.len() as u64;
        let fits = end - self.memory.tail().load(Acquire) <= self.memory.bytes;
        if fits {
            for (position, &word) in (head..).step_by(8).zip(record) {
                self.memory.word(position).store(word, Relaxed);
            }
            self.memory.head().store(end, SeqCst);
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::sys::perf::record::made_up;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn records_come_out_whole_across_the_end(batches in vec(vec(vec(any::<u64>(), 0..90), 0..12), 0..12)) {
            let mut ring = Ring::made_up();
            for batch in batches {
                let written: Vec<_> = batch.iter().map(|body| made_up(99, 0, body)).filter(|record| ring.write(record)).collect();
                let mut read = Vec::new();
                prop_assert!(ring.drain(|record| read.push(record.0.to_vec())));
                prop_assert_eq!(read, written);
            }
        }

        #[test]
        fn records_come_out_a_few_at_a_time(batches in vec(vec(vec(any::<u64>(), 0..90), 0..12), 0..12), most in 1..5usize) {
            let mut ring = Ring::made_up();
            for batch in batches {
                let written: Vec<_> = batch.iter().map(|body| made_up(99, 0, body)).filter(|record| ring.write(record)).collect();
                for expected in written.chunks(most) {
                    let mut read = Vec::new();
                    prop_assert!(ring.drain_at_most(most, |record| read.push(record.0.to_vec())));
                    prop_assert_eq!(read, expected);
                }
                prop_assert!(ring.is_empty());
            }
        }

        #[test]
        fn reading_resumes_after_an_impossible_size(size in prop_oneof![0..8u64, 9..16u64, 25..65536u64]) {
            let mut ring = Ring::made_up();
            let good = made_up(99, 0, &[7]);
            ring.write(&good);
            ring.write(&[size << 48, 0, 0]);
            let mut read = Vec::new();
            prop_assert!(!ring.drain(|record| read.push(record.0.to_vec())));
            ring.write(&good);
            prop_assert!(ring.drain(|record| read.push(record.0.to_vec())));
            prop_assert_eq!(read, [good.clone(), good]);
        }
    }
}
