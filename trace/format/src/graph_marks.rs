//! The notes that say where the recorder put progress marks in an executable graph.
//!
//! A mark in a graph is a node that sets a flag: one byte of the words of `marks.bin`. The graph's
//! first node clears its flags, so they describe the launch that began last.

use crate::note::{Kind, Note, WORDS};

/// An executable graph has marks: its handle, how many kernel nodes and conditional nodes it has,
/// and the [`fingerprint`] of the kernels. [`STRETCHES`] follow, for the kernels and then the others.
pub const MARKED: Kind = Kind(16);
/// The handle again, and then a [`Stretch`] in every three integers.
pub const STRETCHES: Kind = Kind(17);

/// A flag, as its byte's offset in the words plus 1. [`Flag::NONE`] stands for an end of the graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flag(pub u32);

impl Flag {
    /// No flag.
    pub const NONE: Self = Self(0);

    /// The flag at this offset from the start of a word.
    pub fn at(word: u32, offset: u32) -> Self {
        Self(4 * word + offset + 1)
    }

    /// Whether it is set, if it is a flag and `word` knows its word.
    fn is_set(self, word: impl Fn(u32) -> Option<u32>) -> Option<bool> {
        let offset = self.0.checked_sub(1)?;
        Some(word(offset / 4)?.to_le_bytes()[offset as usize % 4] != 0)
    }
}

/// The marks around a node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bounds {
    /// The node cannot start before this is set.
    pub start: Flag,
    /// This cannot be set before the node has finished.
    pub finish: Flag,
}

impl Bounds {
    /// Whether either mark has yet to be reached.
    pub fn is_ahead(self, word: impl Fn(u32) -> Option<u32>) -> bool {
        [self.start, self.finish]
            .iter()
            .any(|flag| flag.is_set(&word) == Some(false))
    }

    /// Whether the node may have started and not finished.
    pub fn may_be_running(self, word: impl Fn(u32) -> Option<u32>) -> bool {
        self.start.is_set(&word) != Some(false) && self.finish.is_set(&word) != Some(true)
    }
}

/// How many nodes, one after another in the order of their making, have the same bounds.
pub type Stretch = (u64, Bounds);

/// Lets a reader check that it has a graph's kernels in the order in which the driver listed them.
pub fn fingerprint(kernel_ids: impl Iterator<Item = u32>) -> u64 {
    let mix = |sum: u32, id: u32| (sum ^ id).wrapping_mul(0x0100_0193);
    kernel_ids.fold(0x811c_9dc5, mix).into()
}

/// The integers of the [`STRETCHES`] notes for these nodes.
pub fn stretch_notes(executable: u64, nodes: &[Bounds]) -> Vec<Vec<u64>> {
    let words = |same: &[Bounds]| {
        let Bounds { start, finish } = same[0];
        [same.len() as u64, start.0.into(), finish.0.into()]
    };
    let stretches: Vec<_> = nodes.chunk_by(PartialEq::eq).map(words).collect();
    let note = |some: &[[u64; 3]]| [&[executable], some.as_flattened()].concat();
    stretches.chunks((WORDS - 1) / 3).map(note).collect()
}

/// The stretches of such a note.
pub fn stretches(note: &Note) -> impl Iterator<Item = Stretch> + '_ {
    let each = note.words[1..].as_chunks().0.iter();
    each.map(|&[count, start, finish]| {
        let [start, finish] = [start, finish].map(|flag| Flag(flag as u32));
        (count, Bounds { start, finish })
    })
}
