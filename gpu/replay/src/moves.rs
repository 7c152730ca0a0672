//! Relocates pointers to buffers that do not lie where they were recorded.
//!
//! A known pointer is an aligned 8-byte word whose value lies in a buffer, or just past its end.

/// Where each buffer was, and where it is.
#[derive(Default)]
pub struct Moves {
    /// Start, end and new start, sorted. Buffers that stayed are here too, since the end of one
    /// buffer can be the start of the next.
    ranges: Vec<(u64, u64, u64)>,
    /// The lowest and the highest value that can change.
    bounds: Option<(u64, u64)>,
}

impl Moves {
    /// Takes each buffer's recorded address, its size and its address now.
    pub fn new(buffers: impl Iterator<Item = (u64, u64, u64)>) -> Self {
        let mut ranges: Vec<_> = buffers
            .map(|(old, size, new)| (old, old + size, new))
            .collect();
        ranges.sort_unstable();
        let moved = || ranges.iter().filter(|range| range.0 != range.2);
        let bounds = moved()
            .map(|range| range.0)
            .min()
            .zip(moved().map(|range| range.1).max());
        Self { ranges, bounds }
    }

    pub fn is_empty(&self) -> bool {
        self.bounds.is_none()
    }

    #[inline]
    pub fn pointer(&self, word: u64) -> u64 {
        if self
            .bounds
            .is_none_or(|(low, high)| word < low || word > high)
        {
            return word;
        }
        let (start, end, new) = self.ranges[self.ranges.partition_point(|r| r.0 <= word) - 1];
        if word <= end {
            new + (word - start)
        } else {
            word
        }
    }

    /// Relocates the pointers in `bytes`, and counts them.
    pub fn apply(&self, bytes: &mut [u8]) -> u64 {
        if self.is_empty() {
            return 0;
        }
        let mut count = 0;
        for word in bytes.as_chunks_mut().0 {
            let moved = self.pointer(u64::from_le_bytes(*word)).to_le_bytes();
            count += u64::from(moved != *word);
            *word = moved;
        }
        count
    }

    /// Takes out of `found` the differences from `after` that relocation accounts for.
    pub fn excuse(&self, found: &mut [u8], before: &[u8], after: &[u8]) {
        let moved = |word: &[u8; 8]| self.pointer(u64::from_le_bytes(*word)).to_le_bytes();
        let recorded = before.as_chunks().0.iter().zip(after.as_chunks().0);
        for (found, (before, after)) in found.as_chunks_mut().0.iter_mut().zip(recorded) {
            if found == after {
                continue;
            }
            if *found == moved(after) {
                *found = *after;
                continue;
            }
            // The kernel may have written over only a part of an old pointer.
            let given = moved(before);
            for at in 0..8 {
                if found[at] == given[at] && after[at] == before[at] {
                    found[at] = after[at];
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(words: &[u64]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    #[test]
    fn pointers_move_with_their_buffer_and_its_end() {
        let moves = Moves::new([(300, 10, 900), (100, 10, 500), (110, 10, 110)].into_iter());
        let mut words = bytes(&[99, 100, 109, 110, 200, 310, 311]);
        assert_eq!(moves.apply(&mut words), 3);
        assert_eq!(words, bytes(&[99, 500, 509, 110, 200, 910, 311]));
    }

    #[test]
    fn only_what_relocation_explains_is_excused() {
        let (old, new) = (0x7f11_0000_1000, 0x7f22_0000_2000);
        let moves = Moves::new([(old, 64, new)].into_iter());
        let before = bytes(&[0, old, 0, 0]);
        let after = bytes(&[old + 8, 0x7f11_0000_0007, old + 8, 5]);
        let mut found = bytes(&[new + 8, 0x7f22_0000_0007, new + 16, 0]);
        moves.excuse(&mut found, &before, &after);
        assert_eq!(found, bytes(&[old + 8, 0x7f11_0000_0007, new + 16, 0]));
    }
}
