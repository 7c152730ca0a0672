//! Finds a live row by its address.
//!
//! A large table misses the processor's caches at each use. So the newest rows wait in a small one,
//! and an allocation that is soon freed never touches the large one.

use foldhash::HashMap;
use std::collections::TryReserveError;

const RECENT: usize = 256;

#[derive(Default)]
pub struct Places {
    /// In the slot that it chooses: an address that is not in `older`, and its row if it has one.
    recent: Vec<(u64, Option<usize>)>,
    older: HashMap<u64, usize>,
    /// No address above this has had a row.
    highest: u64,
    count: usize,
}

/// A slot among so many for an address.
#[inline]
pub fn slot(address: u64, slots: usize) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as usize % slots
}

impl Places {
    /// How many rows it holds.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Makes room for one [`Self::insert`].
    #[inline]
    pub fn try_reserve(&mut self) -> Result<(), TryReserveError> {
        self.older.try_reserve(1)
    }

    /// Gives the row that had the address until now.
    #[inline]
    pub fn insert(&mut self, address: u64, row: usize) -> Option<usize> {
        self.recent.resize(RECENT, (0, None));
        let own = &mut self.recent[slot(address, RECENT)];
        let (other, mut replaced) = std::mem::replace(own, (address, Some(row)));
        if other != address {
            if let Some(evicted) = replaced.take() {
                self.older.insert(other, evicted);
            }
            if address <= self.highest {
                replaced = self.older.remove(&address);
            }
        }
        self.highest = self.highest.max(address);
        self.count += usize::from(replaced.is_none());
        replaced
    }

    #[inline]
    pub fn remove(&mut self, address: u64) -> Option<usize> {
        let row = match self.recent.get_mut(slot(address, RECENT))? {
            (own, row) if *own == address => row.take(),
            _ => self.older.remove(&address),
        }?;
        self.count -= 1;
        Some(row)
    }

    /// Notes that the row of an address has moved.
    #[inline]
    pub fn relocate(&mut self, address: u64, row: usize) {
        let known = match self.recent.get_mut(slot(address, RECENT)) {
            Some((own, known)) if *own == address => known.as_mut(),
            _ => self.older.get_mut(&address),
        };
        if let Some(known) = known {
            *known = row;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_answers_as_one_table_does() {
        let (mut places, mut table) = (Places::default(), HashMap::default());
        let mut random = fastrand::Rng::with_seed(4);
        for row in 0..20_000 {
            let address = random.u64(..=row as u64 / 10) << 9;
            match random.u8(..4) {
                0 => assert_eq!(places.remove(address), table.remove(&address)),
                1 => {
                    places.relocate(address, row);
                    table.entry(address).and_modify(|known| *known = row);
                }
                _ => assert_eq!(places.insert(address, row), table.insert(address, row)),
            }
            assert_eq!(places.count(), table.len());
        }
    }
}
