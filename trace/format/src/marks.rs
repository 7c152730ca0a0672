//! Progress marks: the note that says where one was placed, and `marks.bin`, which holds their values.
//!
//! The file is a row of 64-bit entries. After the header, each holds one word of the memory that
//! the GPU writes marks into, and the time at which that word was last seen to change.

use crate::note::{Kind, Note};

/// The file's name.
pub const FILE: &str = "marks.bin";
/// The note on a mark that was placed in a stream.
pub const PLACED: Kind = Kind(1);
/// The entry that holds the [`state`] and the time of the last copy.
pub const STATE_ENTRY: usize = 0;
/// The entry that holds the wall-clock time from which the others count, in nanoseconds since 1970.
pub const START_ENTRY: usize = 1;
/// The first entry that holds a word.
pub const FIRST_WORD: usize = 2;
/// The most entries that the file has.
pub const ENTRIES: usize = 1 << 21;
/// The flag which says that the words were copied after a call had reported a GPU fault.
pub const AFTER_FAULT: u32 = 1;
/// The unit of an entry's time.
pub const TIME_UNIT_NS: u64 = 10_000_000;

/// The most launches of a stream, or kernels of a graph's branch, that lie between two marks.
pub const GROUP: usize = 8;

/// The flags, and above them a hash of the words, which shows a reader whether the file is whole.
pub fn state(flags: u32, values: impl Iterator<Item = (usize, u32)>) -> u32 {
    let add = |sum: u32, (entry, value): (usize, u32)| {
        sum.wrapping_add(value.wrapping_mul((entry as u32).wrapping_mul(0x9e37_79b2) | 1))
    };
    values.fold(0, add) << 1 | flags
}

/// Makes an entry.
pub fn entry(value: u32, time: u32) -> u64 {
    u64::from(time) << 32 | u64::from(value)
}

/// A value that a stream writes into a word when all its earlier work is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// The word's entry.
    pub word: u32,
    /// The values of a word rise, and wrap around.
    pub value: u32,
}

/// On which side of its launch a mark lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The launch starts only after it.
    Before,
    /// It is reached only when the launch has ended.
    After,
}

/// What a [`PLACED`] note says.
#[derive(Clone, Copy, Debug)]
pub struct Placed {
    /// The mark.
    pub mark: Mark,
    /// Its side of the launch.
    pub side: Side,
    /// The number of the launch's call, in the note's thread.
    pub call: u64,
}

impl Placed {
    /// The integers of its note, on a thread that began the call `last_call` last.
    pub fn words(&self, last_call: u64) -> [u64; 3] {
        let place = last_call.wrapping_sub(self.call) << 1 | u64::from(self.side == Side::After);
        [self.mark.word.into(), self.mark.value.into(), place]
    }

    /// Reads a note, if it is of this kind.
    #[inline]
    pub fn of(note: &Note) -> Option<Self> {
        let [word, value, place, ..] = (note.kind == PLACED).then_some(note.words)?;
        Some(Self {
            mark: Mark {
                word: word.try_into().ok()?,
                value: value.try_into().ok()?,
            },
            side: [Side::Before, Side::After][place as usize % 2],
            call: note.call.checked_sub(place >> 1)?,
        })
    }
}

/// One word of the marks' memory.
#[derive(Clone, Copy, Debug)]
pub struct Word {
    /// Its last value.
    pub value: u32,
    /// When that was first seen, in nanoseconds since 1970.
    pub changed_ns: u64,
}

/// The contents of the file at one moment.
#[derive(Clone, Debug)]
pub struct MarkValues(Vec<u64>);

impl MarkValues {
    /// Gives nothing for a file that has no copy yet, or that is not whole.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (entries, []) = bytes.as_chunks() else {
            return None;
        };
        let entries = Vec::from_iter(entries.iter().copied().map(u64::from_le_bytes));
        (*entries.get(START_ENTRY)? != 0).then_some(Self(entries))
    }

    /// Whether the words are those of one whole copy.
    pub fn is_whole(&self) -> bool {
        let values = self.0.iter().map(|entry| *entry as u32).enumerate();
        let stored = self.0[STATE_ENTRY] as u32;
        state(stored & AFTER_FAULT, values.skip(FIRST_WORD)) == stored
    }

    /// Writes the file in a process's folder.
    pub fn write(&self, folder: &std::path::Path) -> std::io::Result<()> {
        let bytes = self.0.iter().flat_map(|entry| entry.to_le_bytes());
        std::fs::write(folder.join(FILE), Vec::from_iter(bytes))
    }

    fn entry(&self, entry: u64) -> Word {
        Word {
            value: entry as u32,
            changed_ns: self.0[START_ENTRY].saturating_add((entry >> 32) * TIME_UNIT_NS),
        }
    }

    /// A word, if the file holds it.
    pub fn get(&self, word: u32) -> Option<Word> {
        let entry = (self.0.get(word as usize)).filter(|_| word as usize >= FIRST_WORD)?;
        Some(self.entry(*entry))
    }

    /// A word's value, if the file holds it.
    pub fn value(&self, word: u32) -> Option<u32> {
        Some(self.get(word)?.value)
    }

    /// Whether the mark's stream had come so far, if the file says.
    pub fn has_reached(&self, mark: Mark) -> Option<bool> {
        Some(self.value(mark.word)?.wrapping_sub(mark.value) < 1 << 31)
    }

    /// When the words were last copied, in nanoseconds since 1970.
    pub fn sampled_ns(&self) -> u64 {
        self.entry(self.0[STATE_ENTRY]).changed_ns
    }

    /// When any word last changed.
    pub fn moved_ns(&self) -> Option<u64> {
        let latest = self.0[FIRST_WORD..].iter().max().filter(|one| **one != 0)?;
        Some(self.entry(*latest).changed_ns)
    }

    /// Whether a call had reported a GPU fault before the last copy, so that the values are those
    /// at which the fault stopped its context.
    pub fn are_after_fault(&self) -> bool {
        self.0[STATE_ENTRY] as u32 & AFTER_FAULT != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_wrapped_around_is_past_earlier_marks() {
        let entries = [entry(0, 9), 1000, entry(3, 7)];
        let values = MarkValues::decode(&entries.map(u64::to_le_bytes).concat()).unwrap();
        let reached = |word, value| values.has_reached(Mark { word, value });
        assert_eq!(reached(2, u32::MAX - 5), Some(true));
        assert_eq!([reached(2, 3), reached(2, 4)], [Some(true), Some(false)]);
        assert_eq!([reached(1, 0), reached(3, 0)], [None, None]);
        assert_eq!(values.moved_ns(), Some(1000 + 7 * TIME_UNIT_NS));
    }

    #[test]
    fn any_bytes_are_read_or_refused() {
        for (length, byte) in (0..40).flat_map(|length| [0, 1, 255].map(|byte| (length, byte))) {
            let values = MarkValues::decode(&vec![byte; length]);
            assert_eq!(
                values.is_some(),
                byte != 0 && length >= 16 && length % 8 == 0
            );
            if let Some(values) = values {
                assert!(values.moved_ns() <= Some(values.sampled_ns()));
            }
        }
    }
}
