//! How long things took.

use super::quantiles::{self, cell_of};

#[derive(Clone, Debug, Default)]
pub struct Durations {
    pub cells: Vec<u64>,
}

impl Durations {
    pub fn add(&mut self, nanoseconds: u64) {
        let cell = cell_of(nanoseconds);
        self.cells.resize(self.cells.len().max(cell + 1), 0);
        self.cells[cell] += 1;
    }

    pub fn merge(mut self, other: &Self) -> Self {
        self.cells.resize(self.cells.len().max(other.cells.len()), 0);
        self.cells.iter_mut().zip(&other.cells).for_each(|(own, count)| *own += count);
        self
    }

    /// The duration that this share of them does not exceed. `None` if there are none.
    pub fn quantile(&self, share: f64) -> Option<u64> {
        quantiles::quantile(self.cells.iter().copied().enumerate(), share)
    }
}

/// "850 ns", "1.3 us", "27 ms" or "4.1 s"
pub fn readable(nanoseconds: u64) -> String {
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    match units.into_iter().find(|&(size, _)| nanoseconds as f64 >= size) {
        Some((size, unit)) => {
            let amount = nanoseconds as f64 / size;
            format!("{amount:.*} {unit}", usize::from(amount < 100.0))
        }
        None => format!("{nanoseconds} ns"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_quantile_is_within_two_percent(values in vec((any::<u64>(), 0..64u32), 1..50), share in 0.01..1.0f64) {
            let mut values: Vec<u64> = values.into_iter().map(|(value, shift)| value >> shift).collect();
            let mut durations = Durations::default();
            values.iter().for_each(|&value| durations.add(value));
            values.sort_unstable();
            let exact = values[(values.len() as f64 * share).ceil() as usize - 1];
            prop_assert!(durations.cells.len() <= quantiles::MOST_CELLS);
            prop_assert!(durations.quantile(share).unwrap().abs_diff(exact) <= exact / 50);
        }
    }
}
