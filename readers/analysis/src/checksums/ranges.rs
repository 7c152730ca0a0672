//! Keeps a value for each of some ranges of addresses that do not overlap.

use std::collections::BTreeMap;
use std::ops::Range;

/// A tensor with more values than this gets one for all, so that its readers take constant time.
pub const MANY: usize = 64;

/// Each value with the end of its range, by the start.
pub struct Ranges<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone> Ranges<T> {
    pub fn all(&self) -> impl Iterator<Item = (u64, &T)> {
        self.0.iter().map(|(start, (_, value))| (*start, value))
    }

    /// The value at an address, and where its range ends.
    pub fn at(&self, address: u64) -> Option<(u64, &T)> {
        let (_, (end, value)) = self.0.range(..=address).next_back()?;
        (address < *end).then_some((*end, value))
    }

    /// If a range has [`MANY`] values, gives all of it the one with the least key.
    pub fn merge_many<K: Ord>(&mut self, range: Range<u64>, key: impl Fn(&T) -> K) {
        if self.overlapping(range.clone()).nth(MANY).is_some() {
            let values = self.overlapping(range.clone()).map(|(_, value)| &*value);
            let least = values.min_by_key(|value| key(value)).cloned();
            self.set(range, least);
        }
    }

    /// The values that overlap a range, each with its start, the last first.
    pub fn overlapping(&mut self, range: Range<u64>) -> impl Iterator<Item = (u64, &mut T)> {
        let below = self.0.range_mut(..range.end).rev();
        (below.take_while(move |(_, (end, _))| *end > range.start))
            .map(|(start, (_, value))| (*start, value))
    }

    /// Takes out the overlapping values that meet a condition, with all their addresses.
    pub fn remove_if(&mut self, range: Range<u64>, goes: impl Fn(&T) -> bool) -> Vec<T> {
        let found = self.overlapping(range).filter(|(_, value)| goes(value));
        let starts: Vec<_> = found.map(|(start, _)| start).collect();
        let removed = starts.iter().filter_map(|start| self.0.remove(start));
        removed.map(|(_, value)| value).collect()
    }

    /// Gives a range a value, or none. What lies outside it stays.
    pub fn set(&mut self, range: Range<u64>, value: Option<T>) {
        while !range.is_empty()
            && let Some((&start, (end, old))) = self.0.range_mut(..range.end).next_back()
            && *end > range.start
        {
            let tail = (*end > range.end).then(|| (*end, old.clone()));
            *end = range.start;
            if start >= range.start {
                self.0.remove(&start);
            }
            self.0.extend(tail.map(|tail| (range.end, tail)));
        }
        if let Some(value) = value.filter(|_| !range.is_empty()) {
            self.0.insert(range.start, (range.end, value));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_value_for_each_address() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut ranges, mut plain) = (Ranges::default(), [None; 64]);
        for step in 0..500 {
            let (start, value) = (random.usize(..64), random.bool().then_some(step));
            let end = random.usize(start..=64);
            ranges.set(start as u64..end as u64, value);
            plain[start..end].fill(value);
            for (at, value) in (0..).zip(plain) {
                assert_eq!(
                    ranges.overlapping(at..at + 1).next().map(|one| *one.1),
                    value
                );
            }
        }
    }
}
