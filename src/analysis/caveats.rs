//! What a reader should know before trusting the rest of a report.

use super::cause::Cause;
use super::data::{Conditions, Process, ProfileData};
use super::labels::Detail;
use super::reserved::{BORROWED, CUT_OFF};

const MOST_NAMED: usize = 5;
/// Stacks that are marked need no sentence while they are fewer than one in this many.
const FEW_ENOUGH_TO_IGNORE: u64 = 100;

pub const USER_ONLY: &str = "What the kernel did on the program's behalf, such as a read() into fresh memory, is left out. \
    That needs kernel.perf_event_paranoid=1 or CAP_PERFMON.";

pub const LOST_DESCRIPTORS: &str =
    "The program closed some of the profile's descriptors, so samples since then are missing.";

/// "a, b, and 3 more."
fn listed(mut names: Vec<String>) -> Option<String> {
    if names.len() > MOST_NAMED {
        let more = names.split_off(MOST_NAMED).len();
        names.push(format!("and {more} more"));
    }
    (!names.is_empty()).then(|| names.join(", ") + ".")
}

fn about_recording(conditions: Conditions) -> Vec<String> {
    let Conditions { lost, skipped, throttles, .. } = conditions;
    let mut caveats = Vec::new();
    if conditions.is_interim {
        caveats.push("This was written while the program ran, so the end is missing.".into());
    }
    if conditions.ends_at_exec {
        caveats.push("The process became another program, which is not in this profile.".into());
    }
    if lost > 0 {
        caveats
            .push(format!("{lost} records were lost because a ring was full. Their samples are in the totals, under \
 [lost], shared out like those before them."));
    }
    if skipped > 0 {
        caveats.push(format!(
            "{skipped} records are left out, as this kernel gave them the id of another program's \
             sampler. Stop that one."
        ));
    }
    if throttles > 0 {
        caveats.push(format!("The kernel paused the sampling {throttles} times for being too fast, so the totals are too low. \
             Lower the rate, or raise kernel.perf_event_max_sample_rate."));
    }
    if conditions.lost_descriptors {
        caveats.push(LOST_DESCRIPTORS.into());
    }
    if conditions.lacks_page_sizes {
        caveats.push("This kernel does not say which page a fault mapped, so most causes are unknown. That needs Linux 5.11.".into());
    }
    if conditions.has_numa_balancing {
        caveats.push("NUMA balancing is on, so copy-on-write and shared-write include the faults by which the kernel sees who uses a page.".into());
    }
    if conditions.some_cpus {
        caveats.push("One kind of core lacks an event, which is sampled only on the other.".into());
    }
    if conditions.user_only {
        caveats.push(USER_ONLY.into());
    }
    if conditions.stacks_were_cut {
        caveats.push("There were too many different stacks, so some are cut short.".into());
    }
    caveats
}

impl ProfileData {
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = self.notes.clone();
        caveats.extend(self.about_processes());
        // A profile without processes is from version 1, and has its own words for these among its notes.
        if self.first_process().is_some() {
            caveats.extend(about_recording(self.conditions));
        }
        if self.mappings.iter().any(|mapping| mapping.touches.is_uncertain) {
            caveats.push(
                "\"Uncertain\" marks memory that the kernel did not report, as after mremap."
                    .into(),
            );
        }
        if self.durations.contains_key(&Cause::Swap) {
            caveats.push("With swapping, first-touch and retouch include pages that were swapped out but still in memory.".into());
        }
        caveats.extend(self.about_unconfirmed_files());
        let explanations = [
            (CUT_OFF, "starts at [cut off]: its outer callers could not be recorded"),
            (
                BORROWED,
                "starts at [borrowed]: its callers are those of a sample that looked the same",
            ),
        ];
        for (marker, explanation) in explanations {
            let marked = self.samples_with(marker);
            let all: u64 = self.events.iter().map(|event| event.samples).sum();
            if marked > 0 && marked * FEW_ENOUGH_TO_IGNORE >= all {
                caveats.push(format!("For {marked} of {all} samples, the stack {explanation}."));
            }
        }
        caveats
    }

    /// Those that say whose work is missing.
    pub fn about_processes(&self) -> impl Iterator<Item = String> {
        let list = |is_meant: fn(&&Process) -> bool| {
            listed(self.processes.iter().filter(is_meant).map(Process::label).collect())
        };
        let unseen = list(|process| process.is_unseen).map(|names| {
            format!(
                "The kernel hides set-uid and unreadable programs, and other users' processes. These \
                 are missing, with their children: {names}"
            )
        });
        let first_pid = self.first_process().map(|first| first.pid);
        let has_ended = !self
            .processes
            .iter()
            .any(|process| process.is_running && Some(process.pid) == first_pid);
        let running = list(|process| process.is_running).filter(|_| has_ended).map(|names| {
            format!(
                "These descendants were still running, so their further work is missing: {names}"
            )
        });
        unseen.into_iter().chain(running)
    }

    fn about_unconfirmed_files(&self) -> Option<String> {
        let mut files: Vec<String> = (0..)
            .zip(&self.mappings)
            .filter(|(_, mapping)| mapping.touches.is_unconfirmed && !mapping.touches.is_uncertain)
            .map(|(number, _)| self.mapping_label(number, Detail::KindOnly))
            .collect();
        // The dynamic linker unmaps it at once in every program, and a move could take only its few pages.
        files.retain(|file| file != "/etc/ld.so.cache");
        files.sort();
        listed(files).map(|files| {
            format!(
                "These were unmapped too soon to be rechecked, so memory that mremap moved to their \
                 addresses would count as theirs: {files}"
            )
        })
    }

    /// How many samples have a stack with that reserved location near its root.
    pub fn samples_with(&self, marker: u32) -> u64 {
        let has_marker = |stack: u32| {
            self.stacks[stack as usize].iter().rev().take(2).any(|&outer| outer == marker)
        };
        self.table
            .rows()
            .filter(|(row, _)| has_marker(row.key.stack))
            .map(|(_, sums)| sums.samples)
            .sum()
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::made_up::{self, SAMPLES_FILE};

    #[test]
    fn a_complete_profile_has_none_and_each_gap_has_one() {
        let mut data = made_up::profile();
        assert_eq!(data.caveats(), [""; 0]);
        data.conditions.lost = 12;
        data.mappings[SAMPLES_FILE as usize].touches.is_unconfirmed = true;
        let [lost, unconfirmed] = &data.caveats()[..] else { panic!("{:?}", data.caveats()) };
        assert!(lost.starts_with("12 records were lost"));
        assert!(unconfirmed.ends_with("as theirs: /data/piano.wav."));
    }
}
