//! Checks a profile that came from a file, so that the rest can index and add without a doubt.

use super::cause::Cause;
use super::data::ProfileData;
use super::histogram::{self, Histogram};
use super::pages::{self, ANY, PageKey, Pages};
use super::quantiles::MOST_CELLS;
use super::reserved::LOCATIONS;
use super::table::Key;

/// These leave room for the sums and the products that reports form.
const MOST_WEIGHT: u128 = 1 << 63;
const MOST_SAMPLES: u128 = 1 << 56;
const LATEST_NS: u64 = 1 << 62;
const MOST_TIME_SHIFT: u32 = 52;
const MOST_EVENTS: usize = 1024;

fn sum<'a>(numbers: impl IntoIterator<Item = &'a u64>) -> u128 {
    numbers.into_iter().map(|&number| u128::from(number)).sum()
}

fn is_sound(timeline: &Histogram) -> bool {
    timeline.cells.len() <= histogram::CELLS
        && timeline.shift <= MOST_TIME_SHIFT
        && sum(&timeline.cells) < MOST_WEIGHT
}

fn has<T>(list: &[T], place: u32) -> bool {
    (place as usize) < list.len()
}

impl ProfileData {
    fn has_all_of(&self, key: Key) -> bool {
        has(&self.events, key.event)
            && has(&self.processes, key.process)
            && has(&self.threads, key.thread)
            && has(&self.stacks, key.stack)
            && key.mapping.is_none_or(|mapping| has(&self.mappings, mapping))
    }

    fn refers_only_to_itself(&self) -> bool {
        let is_stack = |stack: &Vec<u32>| {
            !stack.is_empty() && stack.iter().all(|&location| has(&self.locations, location))
        };
        self.table.rows().all(|(row, _)| self.has_all_of(row.key))
            && self.stacks.iter().all(is_stack)
            && self.locations.len() >= LOCATIONS.len()
            && self
                .locations
                .iter()
                .all(|at| !at.lines.is_empty() && has(&self.mappings, at.code.mapping))
            && self
                .mappings
                .iter()
                .flat_map(|mapping| mapping.process)
                .all(|owner| has(&self.processes, owner))
            && self.threads.iter().all(|thread| has(&self.processes, thread.process))
            && self.first_touches.iter().all(|touch| has(&self.mappings, touch.mapping))
            && self.earliest.iter().chain(&self.slowest).all(|sample| {
                self.has_all_of(Key {
                    event: sample.event,
                    process: sample.process,
                    thread: 0,
                    stack: sample.stack,
                    mapping: sample.touched.map(|touched| touched.mapping),
                    cause: Cause::Unknown,
                })
            })
    }

    fn has_sound_sums(&self) -> bool {
        let of_processes = self.processes.iter().map(|process| &process.weights);
        let of_threads = self.threads.iter().map(|thread| &thread.weights);
        let of_rows = || self.table.rows().map(|(_, sums)| sums);
        of_processes
            .clone()
            .chain(of_threads.clone())
            .all(|weights| weights.len() == self.events.len())
            && sum(of_processes.flatten()) < MOST_WEIGHT
            && sum(of_threads.flatten()) < MOST_WEIGHT
            && sum(of_rows().flat_map(|sums| [&sums.weight, &sums.fault_ns, &sums.in_order]))
                < MOST_WEIGHT
            && sum(self.durations.values().flat_map(|durations| &durations.cells)) < MOST_WEIGHT
            && self.durations.values().all(|durations| durations.cells.len() <= MOST_CELLS)
            && sum(of_rows().map(|sums| &sums.samples)) < MOST_SAMPLES
            && sum(self.events.iter().map(|event| &event.samples)) < MOST_SAMPLES
    }

    fn has_sound_pages(&self, pages: &Pages) -> bool {
        let or_first = |number: u32| if number == ANY { 0 } else { number };
        let is_sound = |key: &PageKey| {
            let PageKey { event, cause, process, thread, stack, chunk, bucket } = *key;
            let [process, thread, stack] = [process, thread, stack].map(or_first);
            self.has_all_of(Key { event, process, thread, stack, mapping: None, cause })
                && bucket < pages::MOST_BUCKETS
                && chunk < u64::MAX / pages::CHUNK_CELLS
        };
        pages.bucket_shift <= MOST_TIME_SHIFT
            && pages.cell_shift < u64::BITS
            && pages.rows.keys().all(is_sound)
            && sum(pages.rows.values().flat_map(|sums| [&sums.weight, &sums.fault_ns]))
                < MOST_WEIGHT
    }

    fn has_sound_scales(&self) -> bool {
        let last_page = u64::MAX.checked_div(self.page_bytes).unwrap_or(0);
        self.page_bytes.is_power_of_two()
            && self.page_bytes > 1
            && self.began_ns < LATEST_NS
            && self.table.bucket_shift() <= MOST_TIME_SHIFT
            && self.table.rows().all(|(row, _)| row.bucket < 1 << 10)
            && self.events.iter().all(|event| is_sound(&event.timeline))
            && self.mappings.iter().all(|mapping| self.has_sound_pages(&mapping.touches.pages))
            && self.first_touches.iter().all(|touch| touch.page <= last_page)
    }

    pub fn is_consistent(&self) -> bool {
        (1..=MOST_EVENTS).contains(&self.sampled_events().len())
            && self.refers_only_to_itself()
            && self.has_sound_sums()
            && self.has_sound_scales()
    }
}
