//! The key and the result by which a thread knows that a pure query repeats.
//!
//! `sizes` holds the size behind each output, and 0 for each input.

use crate::os::memory;
use crate::store::writer::queries::{QueryKey, QueryResult};

/// In the key of a query that has a line in the log. The stub does not look for such a key.
const LOGGED: u64 = 1 << 31;

#[inline(always)]
pub fn key(id: u16, words: &[u64], sizes: &[u8], is_logged: bool) -> QueryKey {
    let mut key = usual_key(id, words, sizes);
    key.words[0] |= if is_logged { LOGGED } else { 0 };
    for (index, (&word, &size)) in words.iter().zip(sizes).enumerate() {
        key.words[0] |= u64::from(size != 0 && !memory::plausible(word, 0)) << (16 + index);
    }
    key
}

/// The key of a query that has all its outputs.
#[inline(always)]
pub fn usual_key(id: u16, words: &[u64], sizes: &[u8]) -> QueryKey {
    let first = u64::from(id) + 1;
    // Spelled out, because an array that a loop fills would stay in memory.
    QueryKey {
        words: [
            first,
            input(words, sizes, 0),
            input(words, sizes, 1),
            input(words, sizes, 2),
            input(words, sizes, 3),
        ],
        inputs: std::array::from_fn(|index| sizes.get(index) == Some(&0)),
    }
}

#[inline(always)]
fn input(words: &[u64], sizes: &[u8], index: usize) -> u64 {
    match (words.get(index), sizes.get(index)) {
        (Some(&word), Some(0)) => word,
        _ => 0,
    }
}

/// # Safety
/// The query must have just returned `status`, with these words as its arguments.
#[inline(always)]
pub unsafe fn result(status: u32, words: &[u64], sizes: &[u8]) -> QueryResult {
    let mut result = [status.into(), 0, 0];
    let mut filled = 1;
    for (&address, &size) in words.iter().zip(sizes) {
        if size != 0 && status == 0 {
            // SAFETY: the driver has just written there, unless the pointer is null.
            result[filled] = unsafe { memory::number(address, size) }.unwrap_or(0);
            filled += 1;
        }
    }
    result
}
