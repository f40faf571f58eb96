//! In sentences, how long guarded blocks took, and what held them up beside faults.

use std::collections::BTreeMap;

use syscalls::Sysno;

use super::text::{counted, shortened};
use crate::analysis::data::ProfileData;
use crate::analysis::durations::readable;
use crate::analysis::realtime::{
    Breakdown, Call, CallSums, Costs, NumberedBlock, RealtimeTotals, known,
};

fn off_cpu(verb: &str, count: u64, nanoseconds: u64) -> Option<String> {
    let Some(count) = known(count) else {
        return Some(format!("{verb} an unknown number of times"));
    };
    let time =
        known(nanoseconds).map(|time| format!(" for {}", readable(time))).unwrap_or_default();
    (count > 0).then(|| format!("{verb} {}{time}", counted(count, "time")))
}

/// "blocked 2 times for 20 ms, and made 3 system calls"
fn what_happened(totals: &RealtimeTotals, costs: Costs) -> Vec<String> {
    let syscalls = match known(costs.syscalls) {
        Some(0) => None,
        Some(count) => Some(format!("made {}", counted(count, "system call"))),
        None => totals.sees_syscalls.then(|| "made an unknown number of system calls".into()),
    };
    let blocked = off_cpu("blocked", costs.blocked, costs.blocked_ns);
    let preempted = off_cpu("was preempted", costs.preempted, costs.preempted_ns);
    [blocked, preempted, syscalls].into_iter().flatten().collect()
}

/// For a failed assertion.
pub fn about_one_block(totals: &RealtimeTotals) -> String {
    let mut parts = vec![format!("The block took {}", readable(totals.sums.wall_ns))];
    let missed = totals.deadline_ns.filter(|_| totals.sums.misses(totals.deadline_ns));
    parts.extend(
        missed.map(|deadline_ns| format!("missed its deadline of {}", readable(deadline_ns))),
    );
    parts.extend(what_happened(totals, totals.sums));
    parts.join(", ") + "."
}

pub fn about_all_blocks(totals: &RealtimeTotals) -> Vec<String> {
    let Some(longest) = totals.longest.first().map(|block| block.costs.wall_ns) else {
        return vec!["No block has ended.".into()];
    };
    let [median, p99, p999] = [0.5, 0.99, 0.999]
        .map(|share| readable(totals.durations.quantile(share).unwrap_or(0).min(longest)));
    let mut first = format!(
        "{}: median {median}, 99th percentile {p99}, 99.9th {p999}, longest {}.",
        counted(totals.blocks, "block"),
        readable(longest)
    );
    first.extend(totals.deadline_ns.map(|deadline_ns| {
        format!(" {} missed the deadline of {}.", totals.missed, readable(deadline_ns))
    }));
    let happened = what_happened(totals, totals.sums);
    let second = match happened.is_empty() {
        true => "In them the thread never left its CPU.".into(),
        false => format!("In them the thread {}.", happened.join(", ")),
    };
    vec![first, second]
}

/// Where it blocked, the longest first, and then its system calls, the most frequent first.
pub fn calls(
    data: &ProfileData,
    totals: &RealtimeTotals,
    most_callers: usize,
    longest_place: usize,
) -> Vec<String> {
    let mut by_place = BTreeMap::<(Call, String, Vec<String>), CallSums>::new();
    for (&(call, stack), added) in &totals.calls {
        let blame = data.blame(stack);
        let place = shortened(&blame.label(), longest_place).into_owned();
        let callers = data
            .callers(stack, &blame)
            .take(most_callers)
            .map(|line| format!("    from {}", line.label()));
        let sums = by_place.entry((call, place, callers.collect())).or_default();
        sums.count += added.count;
        sums.blocked_ns += added.blocked_ns;
    }
    let mut rows: Vec<_> = by_place.into_iter().collect();
    rows.sort_by_key(|(_, sums)| std::cmp::Reverse((sums.blocked_ns, sums.count)));
    let mut lines = Vec::new();
    let mut without_record =
        [totals.sums.blocked, totals.sums.syscalls].map(|count| known(count).unwrap_or(0));
    for ((call, place, callers), CallSums { count, blocked_ns }) in rows {
        let left = &mut without_record[usize::from(call != Call::Blocked)];
        *left = left.saturating_sub(count);
        lines.push(match call {
            Call::Blocked => format!(
                "Blocked {} for {} in {place}",
                counted(count, "time"),
                readable(blocked_ns)
            ),
            Call::System(number) => {
                let name = Sysno::new(number as usize)
                    .map_or_else(|| format!("system call {number}"), |call| call.name().into());
                format!("{} of {name} in {place}", counted(count, "call"))
            }
        });
        lines.extend(callers);
    }
    match without_record[0] {
        0 => {}
        count if totals.has_blocking_stacks => {
            lines.push(format!("Blocked {} without a record.", counted(count, "more time")))
        }
        _ => lines.push(
            "Where it blocked is unknown. That needs kernel.perf_event_paranoid=1 or CAP_PERFMON."
                .into(),
        ),
    }
    if without_record[1] > 0 {
        lines.push(format!("{} without a record.", counted(without_record[1], "more system call")));
    }
    lines
}

fn long_block(totals: &RealtimeTotals, &NumberedBlock { number, costs }: &NumberedBlock) -> String {
    let intervals = totals.intervals.get(&number).cloned().unwrap_or_default();
    let start = format!("  block {number}, {}", readable(costs.wall_ns));
    let Some(Breakdown { fault_ns, blocked_ns, preempted_ns, running_ns }) =
        intervals.breakdown(costs)
    else {
        let parts =
            [counted(costs.faults, "fault")].into_iter().chain(what_happened(totals, costs));
        return format!("{start}: {}", parts.collect::<Vec<String>>().join(", "));
    };
    let untimed = costs.faults.saturating_sub(intervals.timed_faults);
    let rest = if untimed > 0 {
        format!("running or in {}", counted(untimed, "further fault"))
    } else {
        "running".into()
    };
    let parts = [
        (fault_ns, "in faults"),
        (blocked_ns, "blocked"),
        (preempted_ns, "preempted"),
        (running_ns, &rest),
    ];
    let parts = parts
        .into_iter()
        .filter(|&(time, _)| time > 0)
        .map(|(time, state)| format!("{} {state}", readable(time)));
    format!("{start}: {}", parts.collect::<Vec<String>>().join(", "))
}

pub fn longest_blocks(totals: &RealtimeTotals) -> Vec<String> {
    let mut lines =
        Vec::from_iter(totals.longest.first().map(|_| "The longest blocks:".to_owned()));
    lines.extend(totals.longest.iter().map(|block| long_block(totals, block)));
    if !totals.sees_syscalls {
        lines.push("System calls are not seen. That needs a readable tracefs, and CAP_PERFMON or kernel.perf_event_paranoid=1.".into());
    }
    lines
}
