//! Numbers for values, up to a limit that keeps a profile's memory bounded.

use std::borrow::Borrow;
use std::hash::Hash;

use rustc_hash::FxHashMap;

#[derive(Clone)]
pub struct Interner<T> {
    pub values: Vec<T>,
    numbers: FxHashMap<T, u32>,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Self { values: Vec::new(), numbers: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Interner<T> {
    /// `None` for a new value when there are `limit` already.
    pub fn within<Q>(&mut self, limit: usize, value: &Q) -> Option<u32>
    where
        T: Borrow<Q>,
        Q: ToOwned<Owned = T> + Eq + Hash + ?Sized,
    {
        self.numbers.get(value).copied().or_else(|| {
            let number = (self.values.len() < limit).then_some(self.values.len() as u32)?;
            self.values.push(value.to_owned());
            self.numbers.insert(value.to_owned(), number);
            Some(number)
        })
    }

    pub fn number<Q>(&mut self, value: &Q) -> u32
    where
        T: Borrow<Q>,
        Q: ToOwned<Owned = T> + Eq + Hash + ?Sized,
    {
        self.within(usize::MAX, value).unwrap_or_default()
    }
}
