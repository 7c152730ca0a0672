//! The result of scanning one range, as the scan kernel writes it to the ring.

use std::sync::atomic::{AtomicU32, Ordering};
use trace_format::checksums::{Change, Counts, Float, Floats, HASH_MASK, Specials};

/// The words of a cell.
pub const WORDS: usize = 32;

const HASH: usize = 0;
/// The hash of the words that changed, and that of their offsets.
const WRITTEN: usize = 1;
const PLACES: usize = 2;
/// A bit for each type with odd NaNs among the written bytes, and [`ONES`]. Then a byte with the
/// same for the kept bytes, and [`ADDRESSES`].
const FLAGS: usize = 3;
/// The NaNs and the infinities of each type.
const WRITTEN_COUNTS: usize = 4;
const KEPT_COUNTS: usize = 14;
/// For each type, the complement of the offset of its first written NaN.
const FIRSTS: usize = 24;
/// The offset after the last changed byte, and the word that holds that byte.
const END: usize = 29;
const LAST_WORD: usize = 30;
/// The sum of the other words and of the cell's sequence number, xored with [`SEAL_KEY`].
const SEAL: usize = 31;

const SEAL_KEY: u32 = 0x5ea1_ed00;
const ONES: u32 = 1 << 5;
const ADDRESSES: u32 = 1 << 16;

/// What a word adds to a hash.
fn mix(word: u32, offset: u32) -> u32 {
    let fold = |value: u32, factor: u64| {
        let product = u64::from(value) * factor;
        (product ^ product >> 32) as u32
    };
    let key = offset.wrapping_mul(0x9e37_79b1).wrapping_add(0x7f4a_7c15);
    fold(fold(word ^ key, 0x85eb_ca6b), 0xc2b2_ae35)
}

pub struct Cell([u32; WORDS]);

impl Cell {
    /// The result with this sequence number, if all of it has arrived.
    pub fn read(words: &[AtomicU32; WORDS], sequence: u32) -> Option<Self> {
        let words = words.each_ref().map(|word| word.load(Ordering::Relaxed));
        let add = |sum: u32, word: &u32| sum.wrapping_add(*word);
        (words[..SEAL].iter().fold(sequence ^ SEAL_KEY, add) == words[SEAL]).then_some(Self(words))
    }

    pub fn hash(&self) -> u32 {
        self.0[HASH]
    }

    /// The offset after the last byte that was seen to change, or 0.
    pub fn end(&self) -> u32 {
        self.0[END]
    }

    /// The scan stops counting a 16-bit type once it meets an odd NaN, so those counts mean nothing.
    fn counts(&self, float: Float) -> Counts {
        let index = float as usize;
        let read = |start: usize, odd_bits: u32| {
            let is_void = matches!(float, Float::F16 | Float::Bf16)
                && (self.0[FLAGS] >> index) & odd_bits != 0;
            let count = |at: usize| {
                if is_void {
                    0
                } else {
                    self.0[start + 2 * index + at]
                }
            };
            Specials {
                nans: count(0),
                infinities: count(1),
            }
        };
        let written = read(WRITTEN_COUNTS, 0x001);
        Counts {
            written,
            kept: read(KEPT_COUNTS, 0x101),
            first: if written.nans > 0 {
                !self.0[FIRSTS + index]
            } else {
                0
            },
        }
    }

    /// The types for which the range may hold NaNs and infinities.
    pub fn held(&self) -> Specials<Floats> {
        let types = |at: usize| {
            let holds = |float: &Float| {
                let at = 2 * *float as usize + at;
                self.0[WRITTEN_COUNTS + at] != 0 || self.0[KEPT_COUNTS + at] != 0
            };
            Float::ALL.into_iter().filter(holds).collect()
        };
        Specials {
            nans: types(0),
            infinities: types(1),
        }
    }

    /// `is_exact` says whether the last changed byte lies where each word was compared.
    pub fn change(&self, is_exact: bool) -> Change {
        let (end, last, flags) = (self.end(), self.0[LAST_WORD], self.0[FLAGS]);
        let mut written = self.0[WRITTEN];
        // An array can end inside a word, whose other bytes are then stale.
        if is_exact && end % 4 != 0 {
            let (offset, own) = (end & !3, last & !(u32::MAX << (end % 4 * 8)));
            written = (written.wrapping_sub(mix(last, offset))).wrapping_add(mix(own, offset));
        }
        Change {
            hash: self.hash() & HASH_MASK,
            written: written & HASH_MASK,
            places: mix(self.0[PLACES], end) >> 18,
            end,
            counts: Float::ALL.map(|float| self.counts(float)),
            odd: Floats(flags as u8 & 31),
            has_ones: flags & ONES != 0,
            has_addresses: flags & ADDRESSES != 0,
            is_rough: end != 0 && !is_exact,
        }
    }
}
