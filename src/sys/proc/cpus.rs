//! Sets of CPUs, written as the kernel writes them: "0-3,8".

use std::collections::BTreeSet;

pub type CpuSet = BTreeSet<u32>;

/// The most that a kernel can be built for.
pub const MAX_CPUS: u32 = 8192;
const MAX_RANGES: usize = MAX_CPUS as usize;

pub fn parse(list: &str) -> Option<CpuSet> {
    if list.trim().is_empty() {
        return Some(CpuSet::new());
    }
    let number = |text: &str| text.trim().parse().ok().filter(|&cpu: &u32| cpu < MAX_CPUS);
    let mut ranges = Vec::new();
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first = number(first)?;
        let last = number(last)?;
        ranges.push((first <= last && ranges.len() < MAX_RANGES).then_some((first, last))?);
    }
    ranges.sort_unstable();
    let mut cpus = CpuSet::new();
    for (first, last) in ranges {
        cpus.extend(cpus.last().map_or(first, |&covered| first.max(covered + 1))..=last);
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_list_is_the_union_of_its_ranges(ranges in prop::collection::vec((0..300u32, 0..9u32), 0..9), gap in " {0,2}") {
            let text: Vec<_> = ranges.iter().map(|&(first, more)| match more {
                0 => format!("{gap}{first}"),
                _ => format!("{first}{gap}-{gap}{}{gap}", first + more),
            }).collect();
            let expected = ranges.iter().flat_map(|&(first, more)| first..=first + more).collect();
            prop_assert_eq!(parse(&(text.join(",") + "\n")), Some(expected));
        }
    }

    #[test]
    fn malformed_lists_are_refused() {
        for list in ["3-1", "1,,2", "-1", "0-", "a", "0-4294967295", "8192", "1 2"] {
            assert_eq!(parse(list), None, "{list}");
        }
    }
}
