//! Quantiles from counts in cells. Cells grow with their values, so any quantile is right within 2%, and below 64 exact.

/// Each doubling has this power of two cells.
pub const CELL_BITS: u32 = 5;
pub const MOST_CELLS: usize = (65 - CELL_BITS as usize) << CELL_BITS;

#[inline(always)]
pub fn cell_of(value: u64) -> usize {
    let shift = (value | 1).ilog2().saturating_sub(CELL_BITS);
    ((shift as usize) << CELL_BITS) + (value >> shift) as usize
}

fn middle_of(cell: usize) -> u64 {
    let shift = (cell >> CELL_BITS).saturating_sub(1) as u32;
    let lowest = (cell as u64 - (u64::from(shift) << CELL_BITS)) << shift;
    lowest + (1 << shift) / 2
}

/// The value that this share of them does not exceed, from the cells in order with their counts. `None` if all are empty.
pub fn quantile(mut counts: impl Iterator<Item = (usize, u64)> + Clone, share: f64) -> Option<u64> {
    let total: u64 = counts.clone().map(|(_, count)| count).sum();
    // A share such as 0.07 is a little more than it is meant to be.
    let mut left =
        ((total as f64 * share * (1.0 - f64::EPSILON)).ceil() as u64).clamp(1, total.max(1));
    let holds_it = |&(_, count): &(usize, u64)| {
        left = left.saturating_sub(count);
        left == 0
    };
    counts.find(holds_it).map(|(cell, _)| middle_of(cell))
}
