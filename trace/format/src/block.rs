//! The header of `calls.bin` and of each block in it.
//!
//! Headers are arrays of 64-bit words, so that a writer can change a field with one store and a
//! kill never leaves half of one.

use crate::VERSION;

/// Blocks start after the file header's page. Space for them is reserved in whole pages.
pub const PAGE: usize = 4096;

/// The three clocks, read at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Anchor {
    /// The processor's counter, in which records give their times.
    pub ticks: u64,
    /// `CLOCK_MONOTONIC`, in nanoseconds.
    pub monotonic_ns: u64,
    /// `CLOCK_REALTIME`, in nanoseconds.
    pub wall_ns: u64,
}

impl Anchor {
    /// The anchor as it is stored.
    pub fn words(self) -> [u64; 3] {
        [self.ticks, self.monotonic_ns, self.wall_ns]
    }

    pub(crate) fn at(words: &[u64], index: usize) -> Self {
        Self {
            ticks: words[index],
            monotonic_ns: words[index + 1],
            wall_ns: words[index + 2],
        }
    }
}

/// The start of `calls.bin`. The writer keeps it up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileHeader {
    /// The format version.
    pub version: u64,
    /// When recording began.
    pub start: Anchor,
    /// A recent moment, which gives the counter's rate.
    pub latest: Anchor,
    /// The one that was noted before that.
    pub earlier: Anchor,
    /// How many calls could not be recorded.
    pub lost: u64,
    /// Calls before this counter value may have been dropped to keep the size. 0 if none was.
    pub horizon: u64,
    /// How long the file is at least, unless it was cut off.
    pub length: u64,
}

impl FileHeader {
    /// The length in words of the header's fixed part.
    pub const WORDS: usize = 15;
    /// The word that counts lost calls.
    pub const LOST: usize = 5;
    /// The word that holds the horizon.
    pub const HORIZON: usize = 6;
    /// The word that holds the file's length.
    pub const LENGTH: usize = 7;
    /// The word whose lowest bit says which of the two recent anchors is whole.
    pub const WHICH: usize = 8;
    /// The first words of the two recent anchors.
    pub const RECENT: [usize; 2] = [9, 12];
    /// The word that counts the [jumps](crate::clock::Jump) that follow it.
    pub const JUMPS: usize = 15;

    const MAGIC: u64 = u64::from_le_bytes(*b"\x89cutape\n");

    /// The header of a new file.
    pub fn encode(start: Anchor) -> [u64; Self::WORDS] {
        let mut words = [0; Self::WORDS];
        words[0] = Self::MAGIC;
        words[1] = VERSION.into();
        for at in [2, Self::RECENT[0], Self::RECENT[1]] {
            words[at..at + 3].copy_from_slice(&start.words());
        }
        words[Self::LENGTH] = PAGE as u64;
        words
    }

    /// Reads a header, if the bytes are one.
    pub fn decode(bytes: &[u8; 8 * Self::WORDS]) -> Option<Self> {
        let words: [u64; Self::WORDS] = words(bytes);
        let which = (words[Self::WHICH] & 1) as usize;
        (words[0] == Self::MAGIC && words[1] != 0).then(|| Self {
            version: words[1],
            start: Anchor::at(&words, 2),
            latest: Anchor::at(&words, Self::RECENT[which]),
            earlier: Anchor::at(&words, Self::RECENT[1 - which]),
            lost: words[Self::LOST],
            horizon: words[Self::HORIZON],
            length: words[Self::LENGTH],
        })
    }
}

/// The type of a block that holds nothing.
pub const FREE: u8 = 0;
/// The type of a block of one thread's records.
pub const CALLS: u8 = 1;

const BLOCK_MAGIC: u32 = u32::from_le_bytes(*b"\xc7TB\0");

/// The smallest free block. One ends each part of the file that is filled from its start, so that
/// zeros in its place show damage.
pub const SEAL: u64 = block_word(FREE, 8);

/// The first word of a block: its type, and its size with this word included.
pub const fn block_word(kind: u8, size: usize) -> u64 {
    BLOCK_MAGIC as u64 | (kind as u64) << 24 | (size as u64) << 32
}

/// The type and size in a block's first word, if it is one.
pub fn split_block_word(word: u64) -> Option<(u8, usize)> {
    let size = (word >> 32) as usize;
    let plausible = (8..=crate::limits::BLOCK_BYTES).contains(&size) && size.is_multiple_of(8);
    (word as u32 & 0xff_ffff == BLOCK_MAGIC && plausible).then_some(((word >> 24) as u8, size))
}

/// What lets a block of calls decode alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallsHeader {
    /// The thread's number in its process, from 1. Unlike `tid`, it is never used again.
    pub thread: u32,
    /// The thread's id in the operating system.
    pub tid: u32,
    /// How many blocks the thread wrote before this one.
    pub sequence: u64,
    /// How many calls the thread recorded before this block.
    pub first_call: u64,
    /// The moment from which the first record's time counts.
    pub anchor: Anchor,
}

impl CallsHeader {
    /// Where a block's records start: after its first word and this header.
    pub const BYTES: usize = 56;

    /// The words that follow the block's first.
    pub fn encode(&self) -> [u64; 6] {
        let [ticks, monotonic, wall] = self.anchor.words();
        let ids = u64::from(self.thread) | u64::from(self.tid) << 32;
        [ids, self.sequence, self.first_call, ticks, monotonic, wall]
    }

    /// Reads the header from the start of a block.
    pub fn decode(block: &[u8; Self::BYTES]) -> Self {
        let words: [u64; 7] = words(block);
        Self {
            thread: words[1] as u32,
            tid: (words[1] >> 32) as u32,
            sequence: words[2],
            first_call: words[3],
            anchor: Anchor::at(&words, 4),
        }
    }
}

fn words<const N: usize>(bytes: &[u8]) -> [u64; N] {
    std::array::from_fn(|index| crate::varint::little_endian(&bytes[8 * index..]))
}
