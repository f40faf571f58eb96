//! Cuts a profile down to some of its processes, threads, mappings and time.

use std::collections::BTreeMap;
use std::time::Duration;

use rustc_hash::FxHashSet;

use super::cause::Cause;
use super::data::{ProfileData, SampledEvent, SingleSample};
use super::labels::Detail;
use super::pages::{ANY, Pages};
use super::reserved::MORE_THREADS;
use super::table::{RowKey, Sums, Table};

/// The kernel keeps only this much of a name.
const NAME_BYTES: usize = 15;
const MOST_SUGGESTIONS: usize = 10;

/// Which samples to keep. Start from `default()`, which keeps all.
///
/// A sample must match every field that is set, and any one entry of a list. Letter case does not matter.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Pids, or the names of programs.
    pub processes: Vec<String>,
    /// Thread ids, or names.
    pub threads: Vec<String>,
    /// Parts of the label of what a fault touched, such as "heap" or "libfoo.so".
    pub mappings: Vec<String>,
    /// From the start of the profile. Both ends move outwards to the edge of a time bucket.
    pub from: Option<Duration>,
    /// The same for the end.
    pub to: Option<Duration>,
}

/// A process, a thread or a mapping, as someone might ask for it.
struct Candidate {
    id: Option<i32>,
    name: String,
}

impl Candidate {
    fn is_meant_by(&self, typed: &str) -> bool {
        let name = self.name.to_lowercase();
        match self.id {
            None => name.contains(typed),
            Some(id) if id != 0 && typed.parse() == Ok(id) => true,
            Some(_) => name == typed || (name.len() == NAME_BYTES && typed.starts_with(&name)),
        }
    }
}

/// By place, whether each is wanted. A word that matches none is an error.
fn choose(what: &str, words: &[String], candidates: Vec<Candidate>) -> Result<Vec<bool>, String> {
    let mut is_wanted = vec![words.is_empty(); candidates.len()];
    for word in words {
        let typed = word.trim().to_lowercase();
        let is_meant = |candidate: &Candidate| !typed.is_empty() && candidate.is_meant_by(&typed);
        if !candidates.iter().any(is_meant) {
            let mut names: Vec<&str> = candidates.iter().map(|known| known.name.as_str()).collect();
            names.retain(|name| !name.is_empty());
            names.sort_unstable();
            names.dedup();
            let ending = if names.len() > MOST_SUGGESTIONS { ", and more" } else { "" };
            names.truncate(MOST_SUGGESTIONS);
            let known = if names.is_empty() { "none".into() } else { names.join(", ") };
            return Err(format!(
                "no {what} in the profile matches {word:?}. It has: {known}{ending}"
            ));
        }
        for (is_wanted, candidate) in is_wanted.iter_mut().zip(&candidates) {
            *is_wanted |= is_meant(candidate);
        }
    }
    Ok(is_wanted)
}

/// A filter, applied to the lists of one profile.
struct Selection {
    processes: Vec<bool>,
    threads: Vec<bool>,
    /// `None` also keeps the samples that touched nothing.
    mappings: Option<Vec<bool>>,
    first_bucket: u64,
    last_bucket: u64,
}

impl Selection {
    fn new(data: &ProfileData, filter: &Filter) -> Result<Self, String> {
        let task = |id: i32, name: &str| Candidate { id: Some(id), name: name.into() };
        let processes = data.processes.iter().map(|process| task(process.pid, &process.name));
        let threads = data.threads.iter().map(|thread| task(thread.tid, &thread.name));
        let weights = data.mapping_weights();
        let mappings = (0..).zip(weights).map(|(number, weight)| Candidate {
            id: None,
            name: if weight > 0 {
                data.mapping_label(number, Detail::KindOnly)
            } else {
                String::new()
            },
        });
        let mappings = choose("mapping", &filter.mappings, mappings.collect())?;
        let nanoseconds = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        let from = filter.from.map_or(0, nanoseconds);
        let to = filter.to.map_or(u64::MAX, nanoseconds);
        if filter.from.or(filter.to).is_some() && data.duration_ns == 0 {
            return Err("the profile has no times".into());
        } else if from >= to {
            return Err("the time range must end after it starts".into());
        } else if from > data.duration_ns {
            return Err(format!("the profile is only {:.3} s long", data.duration_ns as f64 / 1e9));
        }
        Ok(Self {
            processes: choose("process", &filter.processes, processes.collect())?,
            threads: choose("thread", &filter.threads, threads.collect())?,
            mappings: (!filter.mappings.is_empty()).then_some(mappings),
            first_bucket: from >> data.table.bucket_shift(),
            last_bucket: (to - 1) >> data.table.bucket_shift(),
        })
    }

    fn has_all_but_thread(&self, process: u32, mapping: Option<u32>, bucket: u64) -> bool {
        let has_mapping =
            |wanted: &Vec<bool>| mapping.is_some_and(|mapping| wanted[mapping as usize]);
        self.processes[process as usize]
            && self.mappings.as_ref().is_none_or(has_mapping)
            && (self.first_bucket..=self.last_bucket).contains(&bucket)
    }

    /// They all go if they lack the detail to tell, which leaves more than the `weight` that the table has.
    fn keep_pages(&self, pages: &mut Pages, bucket_shift: u32, weight: u64) {
        let has = |wanted: &[bool], number: u32| number == ANY || wanted[number as usize];
        pages.rows.retain(|key, _| {
            let first_ns = u64::from(key.bucket) << pages.bucket_shift;
            let last_ns = first_ns + ((1 << pages.bucket_shift) - 1);
            has(&self.processes, key.process)
                && has(&self.threads, key.thread)
                && first_ns >> bucket_shift <= self.last_bucket
                && last_ns >> bucket_shift >= self.first_bucket
        });
        if pages.rows.values().map(|sums| sums.weight).sum::<u64>() > weight {
            pages.rows.clear();
        }
    }

    fn has_row(&self, &RowKey { key, bucket }: &RowKey) -> bool {
        self.threads[key.thread as usize]
            && self.has_all_but_thread(key.process, key.mapping, bucket.into())
    }
}

impl ProfileData {
    fn mapping_weights(&self) -> Vec<u64> {
        let mut weights = vec![0; self.mappings.len()];
        for (row, sums) in self.table.rows() {
            if let Some(mapping) = row.key.mapping {
                weights[mapping as usize] += sums.weight;
            }
        }
        weights
    }

    fn describe(&self, filter: &Filter, selection: &Selection) -> Vec<String> {
        let lists = [
            ("process", &filter.processes),
            ("thread", &filter.threads),
            ("mapping", &filter.mappings),
        ];
        let mut parts = Vec::new();
        for (what, words) in lists.into_iter().filter(|(_, words)| !words.is_empty()) {
            parts.push(format!("{what} {}", words.join(" or ")));
        }
        if filter.from.or(filter.to).is_some() {
            let bucket_ns = (1u64 << self.table.bucket_shift()) as f64;
            let from = selection.first_bucket as f64 * bucket_ns;
            let to =
                ((selection.last_bucket as f64 + 1.0) * bucket_ns).min(self.duration_ns as f64);
            parts.push(format!("{:.6} s to {:.6} s", from / 1e9, to / 1e9));
        }
        let mut notes =
            Vec::from_iter((!parts.is_empty()).then(|| format!("Only: {}.", parts.join("; "))));
        // The totals of processes and threads are exact, so they show what the table has merged away.
        let mut in_table = vec![0; self.processes.len()];
        let mut has_merged_threads = false;
        for (row, sums) in self.table.rows() {
            in_table[row.key.process as usize] += sums.weight;
            has_merged_threads |=
                row.key.thread == MORE_THREADS && selection.processes[row.key.process as usize];
        }
        let wanted = || (0..self.processes.len()).filter(|&number| selection.processes[number]);
        let exact: u64 = wanted()
            .flat_map(|number| &self.processes[number].weights[..self.sampled_events().len()])
            .sum();
        let is_short = wanted().map(|number| in_table[number]).sum::<u64>() < exact;
        if is_short || (has_merged_threads && !filter.threads.is_empty()) {
            notes.push("The profile was too large to keep the process and the thread of every sample. Those without are left out.".into());
        }
        notes
    }

    /// The error is a sentence.
    pub fn filtered(&self, filter: &Filter) -> Result<Self, String> {
        let selection = Selection::new(self, filter)?;
        let notes = self.describe(filter, &selection);
        let mut data = self.clone();
        if notes.is_empty() {
            return Ok(data);
        }
        data.notes.extend(notes);
        let shift = self.table.bucket_shift();
        for event in &mut data.events {
            *event = SampledEvent::new(std::mem::take(&mut event.name), event.is_time);
            event.timeline.widen_to(shift);
        }
        data.processes.iter_mut().for_each(|process| process.weights.fill(0));
        data.threads.iter_mut().for_each(|thread| thread.weights.fill(0));
        let rows = self.table.rows().filter(|(row, _)| selection.has_row(row));
        let rows: Vec<(RowKey, Sums)> = rows.map(|(&row, &sums)| (row, sums)).collect();
        for &(row, sums) in &rows {
            data.add_to_totals(row.key, self.table.time_of(row.bucket), sums);
        }
        data.table = Table::from_rows(shift, rows);

        let weights = data.mapping_weights();
        let is_whole: Vec<bool> = weights
            .iter()
            .copied()
            .zip(self.mapping_weights())
            .map(|(left, all)| left == all)
            .collect();
        for (number, mapping) in data.mappings.iter_mut().enumerate() {
            if !is_whole[number] {
                selection.keep_pages(&mut mapping.touches.pages, shift, weights[number]);
            }
        }
        data.first_touches.retain(|touch| is_whole[touch.mapping as usize]);

        let threads =
            self.threads.iter().zip(&selection.threads).filter(|&(_, &is_wanted)| is_wanted);
        let threads: FxHashSet<(u32, i32)> =
            threads.map(|(thread, _)| (thread.process, thread.tid)).collect();
        let is_kept = |&SingleSample { time_ns, process, tid, touched, .. }: &SingleSample| {
            let bucket = time_ns.saturating_sub(self.began_ns) >> shift;
            threads.contains(&(process, tid))
                && selection.has_all_but_thread(
                    process,
                    touched.map(|touched| touched.mapping),
                    bucket,
                )
        };
        data.earliest.retain(is_kept);
        data.slowest.retain(is_kept);
        // Nor can durations be told apart within one cause.
        let counts = |data: &Self| -> BTreeMap<Cause, Vec<u64>> {
            data.ranked_causes().into_iter().map(|row| (row.key, row.weights)).collect()
        };
        let left = counts(&data);
        let all = counts(self);
        data.durations.retain(|cause, _| left.get(cause) == all.get(cause));
        Ok(data)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::made_up;

    fn filtered(change: impl FnOnce(&mut Filter)) -> Result<ProfileData, String> {
        let mut filter = Filter::default();
        change(&mut filter);
        made_up::tree().filtered(&filter)
    }

    fn totals(change: impl FnOnce(&mut Filter)) -> Vec<u64> {
        filtered(change).unwrap().totals()
    }

    #[test]
    fn each_field_keeps_just_its_samples_as_people_type_it() {
        assert_eq!(totals(|_| ()), [97, 5]);
        assert_eq!(totals(|filter| filter.processes = vec![" Encoder ".into()]), [7, 0]);
        assert_eq!(totals(|filter| filter.processes = vec!["10".into()]), [90, 5]);
        assert_eq!(totals(|filter| filter.threads = vec!["AUDIO".into(), "20".into()]), [77, 0]);
        assert_eq!(totals(|filter| filter.mappings = vec!["Piano".into()]), [0, 5]);
        assert_eq!(totals(|filter| filter.from = Some(Duration::from_millis(500))), [7, 0]);
        assert_eq!(totals(|filter| filter.to = Some(Duration::from_millis(500))), [90, 5]);
    }

    #[test]
    fn single_samples_and_pages_never_show_what_was_left_out() {
        let data = filtered(|filter| filter.threads = vec!["player".into()]).unwrap();
        assert_eq!(data.earliest.len(), 25);
        assert_eq!(data.first_touches.len(), 5);
        let pages = &data.mappings[made_up::BUFFER as usize].touches.pages;
        assert_eq!(pages.rows.values().map(|sums| sums.cells).sum::<u64>(), (1 << 20) - 1);
        assert_eq!(data.caveats(), ["Only: thread player."]);
    }

    #[test]
    fn a_word_that_matches_nothing_says_what_there_is() {
        let error = filtered(|filter| filter.processes = vec!["play".into()]).err().unwrap();
        assert_eq!(error, "no process in the profile matches \"play\". It has: encoder, player");
    }
}
