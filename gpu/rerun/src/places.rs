//! Knows where memory lies that is not at its recorded address, and relocates pointers to it.
//!
//! A known pointer is an aligned 8-byte word whose value lies in such memory.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Copy)]
struct Moved {
    end: u64,
    to: u64,
    /// Whether this process can read and write it.
    is_on_host: bool,
}

#[derive(Default)]
pub struct Places {
    /// By recorded address.
    moved: BTreeMap<u64, Moved>,
    /// Holds all of those, and their ends.
    bounds: Range<u64>,
    /// Whether a pointer to the end of one moves too. Otherwise memory that has stayed may start there.
    pub moves_ends: bool,
}

impl Places {
    pub fn add(&mut self, recorded: Range<u64>, to: u64, is_on_host: bool) {
        self.remove(recorded.clone());
        let end = recorded.end;
        self.bounds = match self.moved.is_empty() {
            true => recorded.start..end.saturating_add(1),
            false => {
                self.bounds.start.min(recorded.start)..self.bounds.end.max(end.saturating_add(1))
            }
        };
        self.moved.insert(
            recorded.start,
            Moved {
                end,
                to,
                is_on_host,
            },
        );
    }

    /// Forgets all that shares an address with a range.
    pub fn remove(&mut self, recorded: Range<u64>) {
        while let Some((&start, moved)) = self.moved.range(..recorded.end).next_back()
            && moved.end > recorded.start
        {
            self.moved.remove(&start);
        }
    }

    /// Where a recorded address is now, if it has moved.
    #[inline]
    pub fn find(&self, address: u64) -> Option<u64> {
        self.bounds.contains(&address).then_some(())?;
        let (start, moved) = self.moved.range(..=address).next_back()?;
        let is_inside = address < moved.end || (address == moved.end && self.moves_ends);
        is_inside.then(|| moved.to.wrapping_add(address - start))
    }

    pub fn is_on_device(&self, address: u64) -> bool {
        let below = self.moved.range(..=address).next_back();
        below.is_some_and(|(_, moved)| address < moved.end && !moved.is_on_host)
    }

    /// How many bytes from an address on have moved with it.
    pub fn room(&self, address: u64) -> u64 {
        let below = self.moved.range(..=address).next_back();
        below.map_or(0, |(_, moved)| moved.end.saturating_sub(address))
    }

    /// Where a range starts now, if all of it is memory that this process can touch.
    pub fn on_host(&self, range: &Range<u64>) -> Option<u64> {
        let (start, moved) = self.moved.range(..=range.start).next_back()?;
        (moved.is_on_host && range.end <= moved.end).then(|| moved.to + (range.start - start))
    }

    /// Relocates the pointers in some bytes.
    pub fn apply(&self, bytes: &mut [u8]) {
        if self.moved.is_empty() {
            return;
        }
        for word in bytes.as_chunks_mut().0 {
            if let Some(moved) = self.find(u64::from_le_bytes(*word)) {
                *word = moved.to_le_bytes();
            }
        }
    }

    /// What undoes [`Self::apply`].
    pub fn reversed(&self) -> Self {
        let mut back = Self {
            moves_ends: self.moves_ends,
            ..Self::default()
        };
        for (&start, moved) in &self.moved {
            back.add(
                moved.to..moved.to.saturating_add(moved.end - start),
                start,
                false,
            );
        }
        back
    }
}
