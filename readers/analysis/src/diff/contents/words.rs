//! Counts the bytes in which two stretches differ, a word at a time.

use crate::diff::landmarks::{Landmarks, are_addresses};
use trace_format::varint::little_endian;

const LOW_BITS: u64 = 0x7f7f_7f7f_7f7f_7f7f;

/// The top bit of each byte that differs.
#[inline(always)]
fn unlike(a: u64, b: u64) -> u64 {
    let bits = a ^ b;
    (((bits & LOW_BITS) + LOW_BITS) | bits) & !LOW_BITS
}

/// How many bytes differ, and the place of the first. The first stretch lies at `offset` in its buffer.
///
/// With `earlier`, only those count that one side has changed since. With `landmarks`, an aligned word
/// that is an address on both sides does not count.
pub fn differing(
    data: [&[u8]; 2],
    offset: u64,
    earlier: Option<(usize, &[u8])>,
    landmarks: Option<&[Landmarks; 2]>,
) -> Option<(u64, usize)> {
    let (mut count, mut first) = (0, None);
    let mut take = |at: usize, length: usize, words: [u64; 2]| {
        let mut bits = unlike(words[0], words[1]);
        if let Some((side, old)) = earlier {
            let old = old.get(at..).unwrap_or_default();
            let (word, lacking) = match old.first_chunk() {
                Some(word) => (u64::from_le_bytes(*word), 0),
                None => (little_endian(old), u64::MAX << (8 * old.len())),
            };
            bits &= unlike(word, words[side]) | lacking;
        }
        if bits != 0 && !(length == 8 && landmarks.is_some_and(|both| are_addresses(both, words))) {
            count += u64::from(bits.count_ones());
            first.get_or_insert(at + bits.trailing_zeros() as usize / 8);
        }
    };
    let head = ((offset.wrapping_neg() % 8) as usize).min(data[0].len());
    take(0, head, data.map(|data| little_endian(&data[..head])));
    let [(a, a_tail), (b, b_tail)] = data.map(|data| data[head..].as_chunks::<8>());
    for (index, (a, b)) in a.iter().zip(b).enumerate().filter(|(_, (a, b))| a != b) {
        take(head + 8 * index, 8, [*a, *b].map(u64::from_le_bytes));
    }
    take(
        head + 8 * a.len(),
        a_tail.len(),
        [a_tail, b_tail].map(little_endian),
    );
    Some((count, first?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_look_at_each_byte() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let (length, offset, side) = (random.usize(..40), random.u64(..16), random.usize(..2));
            let [a, b, old] = [length, length, random.usize(..=length)].map(|length| {
                Vec::from_iter((0..length).map(|_| [0, 1, 128, 255][random.usize(..4)]))
            });
            let (data, earlier) = ([&a[..], &b], random.bool().then_some((side, &old[..])));
            let is_new = |at: &usize| earlier.is_none() || old.get(*at) != Some(&data[side][*at]);
            let places = Vec::from_iter((0..length).filter(|&at| a[at] != b[at]).filter(is_new));
            let expected = places.first().map(|&at| (places.len() as u64, at));
            assert_eq!(differing(data, offset, earlier, None), expected);
        }
    }
}
