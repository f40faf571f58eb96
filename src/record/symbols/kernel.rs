//! Names of the kernel's functions, from `/proc/kallsyms`.

use super::nearest::Nearest;
use crate::sys::proc::procfs::PROC;

/// The list has no sizes. Beyond this, an address is in code that is not listed, such as a trampoline.
const LONGEST_FUNCTION: u64 = 1 << 17;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Symbol<'a> {
    start: u64,
    name: &'a str,
}

/// "ADDRESS KIND NAME", and perhaps a module. `None` for data, and for an address that is hidden.
fn parse(line: &str) -> Option<Symbol<'_>> {
    let mut fields = line.split_ascii_whitespace();
    let start = u64::from_str_radix(fields.next()?, 16).ok().filter(|&start| start != 0)?;
    let is_code = ["t", "T", "w", "W"].contains(&fields.next()?);
    fields.next().filter(|_| is_code).map(|name| Symbol { start, name })
}

fn find(list: &str, addresses: &[u64]) -> Vec<Option<String>> {
    let mut nearest = Nearest::new(addresses);
    for symbol in list.lines().filter_map(parse) {
        nearest.offer(symbol.start, symbol);
    }
    let name_at = |(symbol, &address): (Option<Symbol<'_>>, &u64)| {
        symbol
            .filter(|symbol| address - symbol.start < LONGEST_FUNCTION)
            .map(|symbol| symbol.name.to_owned())
    };
    nearest.finish().into_iter().zip(addresses).map(name_at).collect()
}

/// Reads the list once, as the kernel takes a tenth of a second to write it.
#[derive(Default)]
pub struct KernelSymbols(Option<String>);

impl KernelSymbols {
    /// The function of each address, which must be sorted.
    pub fn names(&mut self, addresses: &[u64]) -> Vec<Option<String>> {
        let read = || String::from_utf8_lossy_owned(PROC.kernel_symbols().unwrap_or_default());
        find(self.0.get_or_insert_with(read), addresses)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_with_a_known_address_gives_a_name() {
        let list = "0000000000001000 T clear_page\n0000000000001100 D table\n0000000000002000 t ext4_read\t[ext4]\n0000000000000000 T hidden\n";
        let names = find(list, &[0x10, 0x1200, 0x2001, 0x900_0000]);
        assert_eq!(names, [None, Some("clear_page".into()), Some("ext4_read".into()), None]);
    }
}
