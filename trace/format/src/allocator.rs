//! The notes on what a caching allocator does with the memory that it has from the driver.

use crate::note::{Kind, Note, WORDS};
use serde::{Deserialize, Serialize};

const MADE: Kind = Kind(48);
const FREED: Kind = Kind(49);
const CLEARED: Kind = Kind(50);
const RAN_OUT: Kind = Kind(51);
const FORGOT: Kind = Kind(52);

/// Who told of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum BlockSource {
    /// PyTorch's CUDA allocator, which tells of all its blocks.
    PyTorch,
    /// Any allocator, through NVTX's memory API.
    Nvtx,
}

impl BlockSource {
    /// The one that is stored as this number.
    pub fn from_word(word: u64) -> Option<Self> {
        [Self::PyTorch, Self::Nvtx].get(word as usize).copied()
    }

    /// Its name in a sentence.
    pub fn name(self) -> &'static str {
        match self {
            Self::PyTorch => "PyTorch's allocator",
            Self::Nvtx => "an allocator that uses NVTX",
        }
    }
}

/// One thing that an allocator did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockChange {
    /// It gave out a block. This ends any that it overlaps, so it also resizes one.
    Made {
        /// The block's first byte.
        address: u64,
        /// Its size.
        size: u64,
        /// Who told of it.
        source: BlockSource,
    },
    /// It took a block back.
    Freed {
        /// The block's first byte.
        address: u64,
        /// Who told of it.
        source: BlockSource,
    },
    /// It took back all of NVTX's blocks that start in a range.
    Cleared {
        /// The range's first byte.
        address: u64,
        /// Its size.
        size: u64,
    },
    /// NVTX's blocks in a range count no longer, neither as live nor as freed.
    Forgot {
        /// The range's first byte.
        address: u64,
        /// Its size.
        size: u64,
    },
    /// PyTorch refused to give out a block, for lack of memory.
    RanOut {
        /// The size that was asked for.
        size: u64,
    },
}

impl BlockChange {
    /// Whether its note has the caller's Python stack.
    #[inline(always)]
    pub fn has_stack(self) -> bool {
        matches!(self, Self::Made { .. } | Self::RanOut { .. })
    }

    /// Gives `write` the kind and integers of its note.
    #[inline(always)]
    pub fn encode<R>(self, stack: u32, write: impl FnOnce(Kind, &[u64]) -> R) -> R {
        let stack = u64::from(stack);
        let (kind, words, count) = match self {
            Self::Made {
                address,
                size,
                source,
            } => (MADE, [address, size, stack, source as u64], 4),
            Self::Freed { address, source } => (FREED, [address, source as u64, 0, 0], 2),
            Self::Cleared { address, size } => (CLEARED, [address, size, 0, 0], 2),
            Self::Forgot { address, size } => (FORGOT, [address, size, 0, 0], 2),
            Self::RanOut { size } => (RAN_OUT, [size, stack, 0, 0], 2),
        };
        write(kind, &words[..count])
    }

    /// What a note says, with the id of its Python stack or 0, if it is one of these.
    #[inline]
    pub fn decode(note: &Note) -> Option<(Self, u32)> {
        Self::of_words(note.kind, note.words)
    }

    /// The same, for a note's kind and integers.
    #[inline]
    pub fn of_words(kind: Kind, words: [u64; WORDS]) -> Option<(Self, u32)> {
        let [first, second, third, fourth, ..] = words;
        let (address, size) = (first, second);
        Some(match kind {
            MADE => {
                let source = BlockSource::from_word(fourth)?;
                let made = Self::Made {
                    address,
                    size,
                    source,
                };
                (made, third as u32)
            }
            FREED => {
                let source = BlockSource::from_word(second)?;
                (Self::Freed { address, source }, 0)
            }
            CLEARED => (Self::Cleared { address, size }, 0),
            FORGOT => (Self::Forgot { address, size }, 0),
            RAN_OUT => (Self::RanOut { size: first }, second as u32),
            _ => return None,
        })
    }
}
