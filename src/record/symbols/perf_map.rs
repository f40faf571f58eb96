//! Names of generated code, which JIT compilers write to `/tmp/perf-PID.map`.

use std::fs::OpenOptions;
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

/// Of a longer file, only the start is read.
const MOST_BYTES: u64 = 1 << 30;

struct Entry<'a> {
    addresses: Range<u64>,
    name: &'a str,
}

/// "START SIZE NAME", with the numbers in hexadecimal.
fn parse(line: &str) -> Option<Entry<'_>> {
    let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    let (start, rest) = line.trim().split_once(' ')?;
    let (size, name) = rest.trim_start().split_once(' ')?;
    let start = hex(start)?;
    Some(Entry { addresses: start..start.checked_add(hex(size)?)?, name: name.trim_start() })
}

/// The name of each address, which must be sorted. Where code was replaced, the last entry holds.
pub fn find(map: impl BufRead, addresses: &[u64]) -> Vec<Option<String>> {
    let mut names = vec![None; addresses.len()];
    for line in map.split(b'\n').map_while(Result::ok) {
        if let Some(entry) = parse(&String::from_utf8_lossy(&line)) {
            let place = |bound: u64| addresses.partition_point(|&address| address < bound);
            for name in &mut names[place(entry.addresses.start)..place(entry.addresses.end)] {
                *name = Some(entry.name.to_owned());
            }
        }
    }
    names
}

/// The same from the map of a process. Anyone may write to `/tmp`, so it must be `owner`'s or root's.
pub fn names(pid: i32, owner: u32, addresses: &[u64]) -> Option<Vec<Option<String>>> {
    let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(flags)
        .open(format!("/tmp/perf-{pid}.map"))
        .ok()?;
    let metadata = file.metadata().ok()?;
    let is_trusted = metadata.is_file() && [owner, 0].contains(&metadata.uid());
    is_trusted.then(|| find(BufReader::new(file.take(MOST_BYTES)), addresses))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn the_last_entry_over_an_address_names_it(entries in vec((0..30u64, 0..9u64, "[a-z]( ?[a-z:*]){0,5}", "[g-z \u{e9}]{0,9}"), 0..9)) {
            let line = |(start, size, name, junk): &(u64, u64, String, String)| format!("{start:#x}  {size:X} {name}\r\n{junk}\n");
            let addresses: Vec<u64> = (0..40).collect();
            let names = find(entries.iter().map(line).collect::<String>().as_bytes(), &addresses);
            for (address, name) in addresses.into_iter().zip(names) {
                let expected = entries.iter().rfind(|(start, size, ..)| (*start..start + size).contains(&address));
                prop_assert_eq!(name.as_ref(), expected.map(|entry| &entry.2));
            }
        }
    }
}
