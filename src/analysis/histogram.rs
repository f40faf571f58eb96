//! Counts over a range that is not known in advance, in a fixed number of cells.

pub const CELLS: usize = 512;

#[derive(Clone, Debug, Default)]
pub struct Histogram {
    pub cells: Vec<u64>,
    /// A cell is this power of two wide.
    pub shift: u32,
}

impl Histogram {
    pub fn add(&mut self, position: u64, amount: u64) {
        self.widen_to((position / CELLS as u64).bit_width().max(self.shift));
        let cell = (position >> self.shift) as usize;
        if cell >= self.cells.len() {
            self.cells.resize(cell + 1, 0);
        }
        self.cells[cell] += amount;
    }

    pub fn widen_to(&mut self, shift: u32) {
        while self.shift < shift {
            self.cells = self.cells.chunks(2).map(|pair| pair.iter().sum()).collect();
            self.shift += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn every_position_ends_up_in_its_cell(positions: Vec<(u64, u8)>) {
            let positions: Vec<u64> = positions.into_iter().map(|(position, shift)| position >> (shift % 64)).collect();
            let mut histogram = Histogram::default();
            positions.iter().for_each(|&position| histogram.add(position, 1));
            prop_assert!(histogram.cells.len() <= CELLS && histogram.cells.iter().sum::<u64>() == positions.len() as u64);
            for (cell, &count) in (0..).zip(&histogram.cells) {
                prop_assert_eq!(positions.iter().filter(|&position| position >> histogram.shift == cell).count() as u64, count);
            }
        }
    }
}
