//! Finds, for each of a few addresses, the last of very many candidates that starts at or before it.
//!
//! Sorting a large program's symbols would take longer than all the rest. So each candidate goes, in any
//! order, to the first address at or after its start, which keeps the best that it is offered. An address
//! that got none has the same answer as the address before it.

/// Candidates compare by their starts first.
pub struct Nearest<'a, T> {
    /// Sorted.
    addresses: &'a [u64],
    best: Vec<Option<T>>,
}

impl<'a, T: Ord + Clone> Nearest<'a, T> {
    pub fn new(addresses: &'a [u64]) -> Self {
        Self { addresses, best: vec![None; addresses.len()] }
    }

    pub fn offer(&mut self, start: u64, candidate: T) {
        let place = self.addresses.partition_point(|&address| address < start);
        if let Some(best) = self.best.get_mut(place)
            && best.as_ref().is_none_or(|best| candidate > *best)
        {
            *best = Some(candidate);
        }
    }

    /// One for each address.
    pub fn finish(mut self) -> Vec<Option<T>> {
        for place in 1..self.best.len() {
            if self.best[place].is_none() {
                self.best[place] = self.best[place - 1].clone();
            }
        }
        self.best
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
        fn it_agrees_with_a_full_search(mut addresses in vec(0..40u64, 0..9), starts in vec(0..40u64, 0..20)) {
            addresses.sort();
            let mut nearest = Nearest::new(&addresses);
            starts.iter().for_each(|&start| nearest.offer(start, start));
            let expected = addresses.iter().map(|&address| starts.iter().copied().filter(|&start| start <= address).max());
            prop_assert_eq!(nearest.finish(), expected.collect::<Vec<_>>());
        }
    }
}
