//! Reads what the bytes at one place of a struct, in both runs, say about themselves.

use super::numbers::{double, is_small, is_typed_double, is_typed_single, single};
use crate::diff::landmarks::{Landmarks, are_addresses, share_page_offset};
use crate::diff::step::{Atom, Leaf, Step};
use std::ops::Range;
use trace_format::varint::little_endian;

/// Structs are judged in slots of this many bytes, aligned as the kernel's parameters are.
pub const SLOT: usize = 4;

/// One struct, as the two runs passed it.
pub struct Both<'a> {
    /// The kernel's id in the first run, and the parameter's index.
    pub parameter: (u32, u32),
    pub bytes: [&'a [u8]; 2],
    /// How far its first byte lies behind an 8-byte boundary.
    skew: usize,
    /// The leaves of the pointers in it.
    pointers: [&'a [Leaf]; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sign {
    /// All or half of an address in both runs, and no pointer into an allocation.
    Address,
    /// Perhaps the remains of one. A number looks so by chance at most one time in eight.
    Hint,
    Nothing,
}

impl<'a> Both<'a> {
    /// The struct in a group of both steps.
    pub fn of(steps: [&'a Step; 2], group: u32) -> Option<Self> {
        let [a, b] = steps.map(|step| {
            let first = step.leaves.partition_point(|leaf| leaf.place.0 < group);
            let end = step.leaves.partition_point(|leaf| leaf.place.0 <= group);
            match step.leaves[first..end].split_first()? {
                (
                    Leaf {
                        atom: Atom::Struct(_, layout),
                        ..
                    },
                    pointers,
                ) => Some((*layout, pointers)),
                _ => None,
            }
        });
        let (a, b) = (a?, b?);
        let bytes = [&steps[0].bytes[a.0.range()], &steps[1].bytes[b.0.range()]];
        let length = bytes[0].len().min(bytes[1].len());
        Some(Self {
            parameter: (a.0.kernel, a.0.parameter),
            bytes: bytes.map(|bytes| &bytes[..length]),
            skew: usize::from(a.0.skew),
            pointers: [a.1, b.1],
        })
    }

    pub fn len(&self) -> usize {
        self.bytes[0].len()
    }

    /// How many slots there are. The first and the last may lie partly outside.
    pub fn slots(&self) -> usize {
        (self.skew + self.len()).div_ceil(SLOT)
    }

    pub fn slot_at(&self, byte: usize) -> usize {
        (self.skew + byte) / SLOT
    }

    #[inline]
    pub fn range(&self, slot: usize) -> Range<usize> {
        let at = |slot: usize| (slot * SLOT).saturating_sub(self.skew).min(self.len());
        at(slot)..at(slot + 1)
    }

    /// The bytes of a slot from the first that differs to the last.
    pub fn changed(&self, slot: usize) -> Range<usize> {
        let (range, [a, b]) = (self.range(slot), self.values(slot));
        let (first, last) = ((a ^ b).trailing_zeros() / 8, (a ^ b).leading_zeros() / 8);
        range.start + first as usize..range.start + SLOT - last as usize
    }

    #[inline]
    pub fn values(&self, slot: usize) -> [u32; 2] {
        let range = self.range(slot);
        self.bytes
            .map(|bytes| match bytes[range.clone()].try_into() {
                Ok(whole) => u32::from_le_bytes(whole),
                Err(_) => little_endian(&bytes[range.clone()]) as u32,
            })
    }

    /// The 8 bytes from a slot's start on.
    #[inline]
    fn words(&self, slot: usize) -> Option<[u64; 2]> {
        let at = (slot * SLOT).checked_sub(self.skew)?;
        let [a, b] = self
            .bytes
            .map(|bytes| bytes.get(at..)?.first_chunk().copied());
        Some([a?, b?].map(u64::from_le_bytes))
    }

    /// Whether a slot is part of a pointer into an allocation, in each run.
    #[inline]
    pub fn is_pointer(&self, slot: usize) -> [bool; 2] {
        let place = (slot / 2 * 8).wrapping_sub(self.skew).wrapping_add(1) as u32;
        let has = |leaves: &[Leaf]| leaves.binary_search_by_key(&place, |leaf| leaf.place.1);
        self.pointers.map(|leaves| has(leaves).is_ok())
    }

    /// The slots that differ, other than those of pointers.
    #[inline]
    pub fn differing(&self) -> impl Iterator<Item = usize> {
        (0..self.slots()).filter(|&slot| {
            let [a, b] = self.values(slot);
            a != b && self.is_pointer(slot) != [true; 2]
        })
    }

    /// Whether it could be a `float` of everyday size in both runs, or half of such a `double`.
    pub fn are_floats(&self, slot: usize) -> bool {
        self.values(slot).iter().all(|bits| single(*bits).is_some())
    }

    /// Whether it is half of a `double` of everyday size in both runs.
    pub fn are_doubles(&self, slot: usize) -> bool {
        (self.words(slot & !1))
            .is_some_and(|words| words.iter().all(|bits| double(*bits).is_some()))
    }

    /// Whether it is, in both runs, a decimal of few digits or one of a row of equal numbers.
    pub fn are_numbers(&self, slot: usize) -> bool {
        let (values, word) = (self.values(slot), slot & !1);
        let singles = values.iter().all(|bits| is_typed_single(*bits))
            || (self.are_floats(slot) && self.values(slot + 1) == values);
        let doubles = |words: [u64; 2]| {
            words.iter().all(|bits| is_typed_double(*bits))
                || (words.iter().all(|bits| double(*bits).is_some())
                    && self.words(word + 2) == Some(words))
        };
        singles || self.words(word).is_some_and(doubles)
    }

    /// Whether it follows a small one-byte member that is the same in both runs.
    pub fn follows_flag(&self, slot: usize) -> bool {
        const MANTISSA: u32 = (1 << 23) - 1;
        let [a, b] = self.values(slot);
        let is_doubled = self.are_floats(slot) && (a ^ b) & MANTISSA == 0;
        a as u8 == b as u8 && (1..32).contains(&(a as u8)) && !is_doubled
    }

    /// Whether both runs have it at one offset in different pages, as the lower half of a library's address.
    pub fn keeps_page_offset(&self, slot: usize) -> bool {
        const OFFSET: u32 = (1 << 12) - 1;
        // A `float` or a `double` times a power of two keeps these bits too.
        const MANTISSA: u32 = (1 << 20) - 1;
        let [a, b] = self.values(slot);
        let is_scaled = self.are_floats(slot) && (a ^ b) & MANTISSA == 0;
        (a ^ b) & OFFSET == 0 && a & OFFSET != 0 && !is_small(a) && !is_small(b) && !is_scaled
    }

    /// Whether it lies in the counters of an indexer such as CuPy's, which only the kernel sets:
    /// a size, the dimensions whose product that is, and a counter for each dimension.
    pub fn is_indexer_counter(&self, slot: usize) -> bool {
        let start = self.len() / 2 + 4;
        let is_indexer = || {
            let mut words = self.bytes[0][..start].chunks(8).map(little_endian);
            let size = words.next().filter(|size| *size > 0);
            size.is_some() && size == words.try_fold(1, u64::checked_mul)
        };
        self.len() % 16 == 8
            && self.len() > 8
            && self.range(slot).start >= start
            && self.bytes[0][..start] == self.bytes[1][..start]
            && is_indexer()
    }

    /// Whether its aligned word is a whole address in both runs, and no small number before an old upper half.
    pub fn is_in_address(&self, slot: usize, landmarks: &[Landmarks; 2]) -> bool {
        self.words(slot & !1).is_some_and(|words| {
            (are_addresses(landmarks, words) || share_page_offset(landmarks, words))
                && !self.values(slot & !1).into_iter().all(is_small)
        })
    }

    /// Whether it is half of glibc's stack guard in both runs: a zero byte, and seven random ones.
    pub fn is_stack_guard(&self, slot: usize) -> bool {
        let is_guard = |start: usize| {
            let is_random = |word: &u64| *word as u8 == 0 && *word as u32 != 0 && word >> 48 != 0;
            self.words(start)
                .is_some_and(|words| words.iter().all(is_random))
                && [start, start + 1]
                    .map(|half| self.values(half))
                    .iter()
                    .all(|[a, b]| a != b)
        };
        is_guard(slot) || slot.checked_sub(1).is_some_and(is_guard)
    }

    #[inline]
    pub fn sign(&self, slot: usize, landmarks: &[Landmarks; 2]) -> Sign {
        let values @ [a, b] = self.values(slot);
        let in_both =
            |test: fn(&Landmarks, u32) -> bool| test(&landmarks[0], a) && test(&landmarks[1], b);
        let (starting, ending) = (
            self.words(slot),
            slot.checked_sub(1).and_then(|at| self.words(at)),
        );
        if in_both(Landmarks::has_upper_half)
            || ending.is_some_and(|words| share_page_offset(landmarks, words))
        {
            return Sign::Address;
        }
        // Where the device's addresses are not chosen at random, their upper halves are small.
        if ending.is_some_and(|words| are_addresses(landmarks, words) && words[0] as u32 != 0) {
            return Sign::Address;
        }
        // A number may lie before padding that holds an address's upper half.
        let is_whole = starting.is_some_and(|words| {
            are_addresses(landmarks, words) || share_page_offset(landmarks, words)
        });
        // Allocators and stacks keep an object's alignment from run to run.
        let is_aligned_alike = |alignment| a.wrapping_sub(b).is_multiple_of(alignment);
        let (are_small, are_floats) = (is_small(a) && is_small(b), self.are_floats(slot));
        if is_whole && !are_small && !are_floats {
            return if is_aligned_alike(8) {
                Sign::Address
            } else {
                Sign::Hint
            };
        }
        let is_in_one = |words: [u64; 2]| {
            let pointers = self.is_pointer(slot);
            (0..2).any(|side| {
                !pointers[side]
                    && landmarks[side].holds(words[side])
                    && (pointers[1 - side] || words[0] >> 44 == 0 || words[1] >> 44 == 0)
            })
        };
        let is_lower_half = is_aligned_alike(if are_floats { 16 } else { 8 })
            && !are_small
            && a.min(b) != 0
            && (is_whole || in_both(Landmarks::may_have_lower_half));
        let follows_flag = a as u8 == b as u8
            && in_both(|landmarks, half| half < 256 || landmarks.has_upper_byte(half));
        let is_hint =
            is_lower_half || follows_flag || starting.into_iter().chain(ending).any(is_in_one);
        match is_hint && !values.iter().all(|bits| is_typed_single(*bits)) {
            true => Sign::Hint,
            false => Sign::Nothing,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Looks at two structs of one word, in runs with their libraries and heaps at different places.
    fn look<T>(words: [u64; 2], at: impl Fn(&Both, &[Landmarks; 2]) -> T) -> T {
        let mut landmarks = [Landmarks::default(), Landmarks::default()];
        let known = [
            [0x7f12_3000_0000, 0x4f00_0000],
            [0x7f6a_f000_0000, 0x3b00_0000],
        ];
        for (landmarks, known) in landmarks.iter_mut().zip(known) {
            known
                .into_iter()
                .for_each(|address| landmarks.note(address));
        }
        let bytes = words.map(u64::to_le_bytes);
        let both = Both {
            parameter: (0, 0),
            bytes: [&bytes[0], &bytes[1]],
            skew: 0,
            pointers: [&[], &[]],
        };
        at(&both, &landmarks)
    }

    #[test]
    fn what_a_stack_leaves_in_padding_is_told_from_numbers() {
        use Sign::*;
        let cases = [
            (
                "a function",
                [0x7f13_1988_2879, 0x7f6b_dca8_2879],
                [Address, Address],
            ),
            ("a heap block", [0x4f54_9310, 0x3b07_0a40], [Hint, Nothing]),
            ("an address in one run", [0x7f12_a406_7c00, 0], [Hint, Hint]),
            (
                "5.0 and 4.0 before padding",
                [0x7f12_40a0_0000, 0x7f6a_4080_0000],
                [Nothing, Address],
            ),
            (
                "3 and 11 before padding",
                [0x7f12_0000_0003, 0x7f6a_0000_000b],
                [Nothing, Address],
            ),
            (
                "seeds",
                [100_000_000_000_001, 120_000_000_000_002],
                [Nothing, Nothing],
            ),
        ];
        for (name, words, expected) in cases {
            let signs = look(words, |both, landmarks| {
                [0, 1].map(|slot| both.sign(slot, landmarks))
            });
            let differs = [
                words[0] as u32 != words[1] as u32,
                words[0] >> 32 != words[1] >> 32,
            ];
            for slot in (0..2).filter(|slot| differs[*slot]) {
                assert!(signs[slot] == expected[slot], "{name}, slot {slot}");
            }
        }
    }

    #[test]
    fn an_address_under_a_cleared_flag_is_told_from_numbers() {
        let keeps = |words| look(words, |both, _| both.keeps_page_offset(0));
        // From the parameters of a cuBLAS kernel, in two equal runs.
        assert!(keeps([0x4_5ce2_6300, 0x4_8a42_6300]));
        let third = 1f32 / 3.0;
        assert!(!keeps(
            [third, 4.0 * third].map(|value| value.to_bits().into())
        ));
        assert!(!keeps([1 << 28, 1 << 29]));
        assert!(!keeps([4097, 8193]));
    }

    #[test]
    fn only_the_counters_of_an_indexer_are_unset() {
        let is_counter = |words: [[u64; 3]; 2], slot| {
            let bytes = words.map(|words| words.map(u64::to_le_bytes).concat());
            let both = Both {
                parameter: (0, 0),
                bytes: [&bytes[0], &bytes[1]],
                skew: 0,
                pointers: [&[], &[]],
            };
            both.is_indexer_counter(slot)
        };
        // From `cupy_sum`, in two equal runs.
        assert!(is_counter([[32, 32, 0], [32, 32, 8]], 4));
        assert!(!is_counter([[32, 16, 0], [32, 16, 8]], 4));
        assert!(!is_counter([[32, 32, 0], [64, 64, 0]], 2));
    }

    #[test]
    fn a_stack_guard_is_told_from_a_double() {
        let is_guard = |words| look(words, |both, _| both.is_stack_guard(1));
        assert!(is_guard([0xd699_0be0_18f6_4000, 0x1c52_77a3_90b1_2e00]));
        assert!(!is_guard([0.7, 0.3].map(f64::to_bits)));
        assert!(!is_guard([0.5, 0.25].map(f64::to_bits)));
    }
}
