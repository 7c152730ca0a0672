//! What the paths of frequent calls share: their statics, side by side, and cheap ways with words.
//!
//! Between two calls the program pushes our pages out of the processor's address caches, and in a
//! virtual machine each costs more to find again than a query's whole record. For that reason the
//! code of frequent calls lies together too, in the section `cutape_hot`.

use cuda_api::FUNCTION_COUNT;
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::atomic::{AtomicIsize, AtomicU8, AtomicU64, AtomicUsize};

#[repr(C, align(4096))]
pub struct Hot {
    /// Where a thread's variables lie from its pointer, if that is the same in every thread. Else 0.
    pub local_offset: AtomicIsize,
    /// Grows when a kernel's handle may have come to mean something else.
    pub generation: AtomicU64,
    /// Which short path each function may take, by id.
    pub lanes: [AtomicU8; FUNCTION_COUNT],
    /// The address of each real function, by id.
    pub real: [AtomicUsize; FUNCTION_COUNT],
}

pub static HOT: Hot = Hot {
    local_offset: AtomicIsize::new(0),
    generation: AtomicU64::new(0),
    lanes: [const { AtomicU8::new(0) }; FUNCTION_COUNT],
    real: [const { AtomicUsize::new(0) }; FUNCTION_COUNT],
};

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
