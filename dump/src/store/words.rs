//! Cheap ways to compare and hash words.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

/// Compares in registers. The compiler would call `memcmp`.
#[inline(always)]
pub fn same(one: &[u64], other: &[u64]) -> bool {
    one.iter()
        .zip(other)
        .fold(0, |different, (a, b)| different | (a ^ b))
        == 0
}

/// Adds a word to a hash.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    ((hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)).rotate_left(26)
}

/// A map from addresses or hashes.
pub type WordMap<T> = HashMap<u64, T, BuildHasherDefault<WordHasher>>;

#[derive(Default)]
pub struct WordHasher(u64);

impl Hasher for WordHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.write_u64(trace_format::varint::little_endian(bytes));
    }

    #[inline(always)]
    fn write_u64(&mut self, word: u64) {
        self.0 = mix(0, word);
    }

    #[inline(always)]
    fn finish(&self) -> u64 {
        self.0
    }
}
