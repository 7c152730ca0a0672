//! Finds the pointers among a launch's parameter bytes.

use crate::{Allocation, Model};

/// A word that points into an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointer<'a> {
    /// Where the word lies in the bytes that were searched.
    pub at: usize,
    /// The allocation.
    pub allocation: &'a Allocation,
    /// How far into it the word points.
    pub offset: u64,
}

/// Each aligned 8-byte word and where it lies. `bytes` start `base` bytes into the parameters.
#[inline]
pub fn words(bytes: &[u8], base: usize) -> impl Iterator<Item = (usize, u64)> {
    let skip = base.wrapping_neg() % 8;
    let (words, _) = bytes.get(skip..).unwrap_or_default().as_chunks();
    (skip..)
        .step_by(8)
        .zip(words.iter().map(|word| u64::from_le_bytes(*word)))
}

impl Model {
    /// Whether one of the [pointers](Self::pointers) leads to memory that the host can touch too.
    pub fn points_to_host(&self, bytes: &[u8]) -> bool {
        let is_aliased = |word| {
            !self.aliases.is_empty() && self.find(word).is_some_and(|at| at.0.is_seen_by_host())
        };
        words(bytes, 0).any(|(_, word)| {
            self.span.contains(&word) && (self.indexes.is_seen_by_host(word) || is_aliased(word))
        })
    }

    /// The aligned words of a launch's parameter bytes that point into live allocations.
    ///
    /// This is a guess: a struct's padding can hold an old pointer.
    pub fn pointers<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = Pointer<'a>> {
        words(bytes, 0).filter_map(|(at, word)| {
            let (allocation, offset) = self.find(word)?;
            Some(Pointer {
                at,
                allocation,
                offset,
            })
        })
    }
}
