//! Learns which numbers of a buffer vary between runs, and finds a difference that this does not explain.

use std::collections::BTreeMap;
use trace_format::buffers::numbers::{Number, Type};

/// Of the blocks of one buffer that depart from the capsule in one run, so many are kept: 128 MiB.
const KEPT_BLOCKS: usize = 512;
/// The size of a number whose type nobody has stated.
const WORD: usize = 4;
/// A 64-bit number that is this close to another differs in its upper half only by a carry.
const CARRY: u64 = 1 << 24;
/// A 64-bit number is a clock if it has grown by at least so much from each run to the next...
const CLOCK_STEP: u64 = 1000;
/// ...over so many runs.
const CLOCK_RUNS: u32 = 8;
/// Fewer varying numbers than this say nothing about the others.
const NOISY_NUMBERS: usize = 16;
const SAMPLES: usize = 4096;
/// The sizes of difference that are like the noise, as multiples of its median.
const LIKE_NOISE: std::ops::RangeInclusive<f64> = 0.001..=16.0;
/// So is one of so many units in the last place.
const LAST_PLACES: u64 = 4;

/// The blocks in which one run left a buffer other than the capsule has it, by offset.
#[derive(Default)]
pub struct Departure(BTreeMap<u64, Departed>);

struct Departed {
    found: Vec<u8>,
    stored: Vec<u8>,
}

impl Departure {
    pub(crate) fn add(&mut self, offset: u64, found: Vec<u8>, stored: Vec<u8>) {
        if self.0.len() < KEPT_BLOCKS && found != stored {
            self.0.insert(offset, Departed { found, stored });
        }
    }
}

/// What several runs of the same code left in one buffer.
#[derive(Default)]
pub struct Variation {
    runs: u32,
    blocks: BTreeMap<u64, Block>,
    /// Aligned 8 bytes as the first run left them, and as another did.
    samples: Vec<(u64, u64)>,
}

struct Block {
    stored: Vec<u8>,
    first: Vec<u8>,
    /// For each aligned 8 bytes.
    histories: Vec<History>,
}

#[derive(Clone, Copy)]
struct History {
    /// A bit for each byte that has varied.
    varied: u8,
    is_ticking: bool,
    last: u64,
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.chunks(8).map(|chunk| {
        let mut word = [0; 8];
        word[..chunk.len()].copy_from_slice(chunk);
        u64::from_le_bytes(word)
    })
}

/// A bit for each byte in which the two differ.
fn differing(one: u64, other: u64) -> u8 {
    let bytes = (one ^ other).to_le_bytes();
    (bytes.iter().rev()).fold(0, |bits, byte| bits << 1 | u8::from(*byte != 0))
}

/// Those bits, and the others of the same numbers.
fn whole_numbers(bits: u8, size: usize) -> u8 {
    let each = (0..8).step_by(size).map(|at| u8::MAX >> (8 - size) << at);
    each.filter(|number| number & bits != 0).sum()
}

impl Variation {
    /// Takes in one more run.
    pub fn add(&mut self, run: &Departure) {
        let is_first = self.runs == 0;
        for (offset, Departed { found, stored }) in &run.0 {
            self.blocks.entry(*offset).or_insert_with(|| {
                let first = if is_first { found } else { stored };
                let history = |last| History {
                    varied: 0,
                    is_ticking: self.runs <= 1,
                    last,
                };
                Block {
                    stored: stored.clone(),
                    first: first.clone(),
                    histories: words(first).map(history).collect(),
                }
            });
        }
        for (offset, block) in self.blocks.iter_mut().filter(|_| !is_first) {
            let found = run.0.get(offset).map_or(&block.stored, |it| &it.found);
            let pairs = words(&block.first).zip(words(found));
            for ((first, now), history) in pairs.zip(&mut block.histories) {
                if now != first && history.varied == 0 && self.samples.len() < SAMPLES {
                    self.samples.push((first, now));
                }
                history.varied |= differing(first, now);
                history.is_ticking &= now.saturating_sub(history.last) >= CLOCK_STEP;
                history.last = now;
            }
        }
        self.runs += 1;
    }

    /// The offset of the first byte in which `other` differs from these runs by more than they
    /// differ from one another. `of` is the type of the buffer's numbers, if it is known.
    pub fn first_unexplained(&self, other: &Departure, of: Option<Type>) -> Option<u64> {
        let noises = Noise::all_in(&self.samples, of);
        let unexplained = |first: u64, found: u64, history: Option<&History>| {
            let varied = history.map_or(0, |history| history.varied);
            let is_clock = self.runs >= CLOCK_RUNS && history.is_some_and(|it| it.is_ticking);
            let is_wide = varied & 0xf != 0 && (is_clock || first.abs_diff(found) < CARRY);
            let size = of.map_or(if is_wide { 8 } else { WORD }, Type::size);
            let left = differing(first, found) & !whole_numbers(varied, size);
            (noises.iter()).fold(left, |left, noise| left & !noise.covers(first, found))
        };
        let search = |offset: u64, first: &[u8], found: &[u8], histories: &[History]| {
            let pairs = words(first).zip(words(found)).enumerate();
            (pairs.filter(|(_, (first, found))| first != found)).find_map(|(at, (first, found))| {
                let left = unexplained(first, found, histories.get(at));
                (left != 0).then(|| offset + 8 * at as u64 + u64::from(left.trailing_zeros()))
            })
        };
        let known = self.blocks.iter().find_map(|(offset, block)| {
            let found = other.0.get(offset).map_or(&block.stored, |it| &it.found);
            search(*offset, &block.first, found, &block.histories)
        });
        let new = (other.0.iter())
            .filter(|(offset, _)| !self.blocks.contains_key(offset))
            .find_map(|(offset, block)| search(*offset, &block.stored, &block.found, &[]));
        known.into_iter().chain(new).min()
    }
}

/// How far the varying numbers move. Where many sums are added in varying order, some were added in
/// another order in the recording and yet in the same order in every replay.
struct Noise {
    of: Type,
    median: f64,
}

impl Noise {
    /// Without a stated type, the places of the bytes that vary tell the width of the numbers.
    fn all_in(samples: &[(u64, u64)], of: Option<Type>) -> Vec<Self> {
        let count = |bytes: u8| {
            let each = samples.iter().map(|it| differing(it.0, it.1) & bytes);
            each.map(u8::count_ones).sum::<u32>()
        };
        let types = match of {
            Some(of) => vec![of],
            None if 2 * count(0x44) >= count(0x11) => vec![Type::Bf16, Type::F16],
            None if 4 * count(0x10) >= count(0x01) => vec![Type::F32],
            None => vec![Type::F64],
        };
        let measure = |of| {
            let moves = samples.iter().flat_map(|it| pairs(of, it.0, it.1));
            let mut sizes: Vec<_> = (moves.map(|(one, other)| (one - other).abs()))
                .filter(|size| size.is_finite() && *size > 0.0)
                .collect();
            sizes.sort_by(f64::total_cmp);
            let median = *sizes.get(sizes.len() / 2)?;
            (sizes.len() >= NOISY_NUMBERS).then_some(Self { of, median })
        };
        types.into_iter().filter_map(measure).collect()
    }

    /// A bit for each byte of the numbers whose difference is like this noise.
    fn covers(&self, one: u64, other: u64) -> u8 {
        let size = self.of.size();
        let bits = |word: u64, nth: usize| word >> (8 * size * nth) & u64::MAX >> (64 - 8 * size);
        let each = pairs(self.of, one, other).into_iter().enumerate();
        let alike = each.filter(|&(nth, (a, b))| {
            // Small integers read as the smallest of floating-point numbers.
            let is_rounded = a.abs() > 1e3 * self.median
                && bits(one, nth).abs_diff(bits(other, nth)) <= LAST_PLACES;
            is_rounded || LIKE_NOISE.contains(&((a - b).abs() / self.median))
        });
        whole_numbers(alike.map(|(nth, _)| 1u8 << (size * nth)).sum(), size)
    }
}

/// The numbers in two words, side by side.
fn pairs(of: Type, one: u64, other: u64) -> Vec<(f64, f64)> {
    let value = |number| match number {
        Number::Integer(value) => value as f64,
        Number::Single(value) => f64::from(value),
        Number::Double(value) => value,
    };
    let (one, other) = (one.to_le_bytes(), other.to_le_bytes());
    (of.numbers(&one).map(value))
        .zip(of.numbers(&other).map(value))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Where the recording departs from the runs that `run` makes of each number below ten.
    fn unexplained(
        recorded: &[u32],
        run: impl Fn(u32) -> Vec<u32>,
        of: Option<Type>,
    ) -> Option<u64> {
        let bytes = |words: &[u32]| words.iter().flat_map(|it| it.to_le_bytes()).collect();
        let mut variation = Variation::default();
        for nth in 0..10 {
            let mut departure = Departure::default();
            departure.add(64, bytes(&run(nth)), bytes(recorded));
            variation.add(&departure);
        }
        Some(variation.first_unexplained(&Departure::default(), of)? - 64)
    }

    #[test]
    fn a_varying_word_excuses_its_own_bytes_and_no_others() {
        assert_eq!(
            unexplained(&[0x3f7f_ffff, 7], |n| vec![0x3f80_0000 + n, 7], None),
            None
        );
        assert_eq!(unexplained(&[99, 7], |n| vec![n, 8], None), Some(4));
        assert_eq!(unexplained(&[7, 99], |n| vec![8, n], None), Some(0));
        assert_eq!(
            unexplained(&[99, 0, 7], |n| vec![n, 0, 0x107], None),
            Some(9)
        );
        assert_eq!(
            unexplained(&[0x7_0099], |n| vec![0x8_0000 + n], Some(Type::U16)),
            Some(2)
        );
    }

    #[test]
    fn a_carry_or_a_clock_reaches_into_the_upper_half() {
        assert_eq!(
            unexplained(&[!0, 0x3fef_ffff], |n| vec![n, 0x3ff0_0000], None),
            None
        );
        assert_eq!(
            unexplained(&[5, 100], |n| vec![n * 50_000, 900], None),
            None
        );
        assert_eq!(
            unexplained(&[5, 100], |n| vec![n % 3 * 50_000, 101], None),
            Some(4)
        );
    }

    #[test]
    fn among_many_noisy_sums_only_a_difference_beyond_the_noise_counts() {
        let single: fn(f32) -> u32 = |value: f32| value.to_bits();
        let brain: fn(f32) -> u32 = |value: f32| (value.to_bits() >> 16) * 0x1_0001;
        // The encoding, one unit in its last place, and what rounding can leave of a sum near zero.
        for (encode, unit, rest) in [(single, 1, 2e-7), (brain, 0x1_0001, 0.01)] {
            let run = |n: u32| {
                let noisy = (0..64).map(|at| encode(1.5) + (at + n) % 2 * unit);
                noisy.chain([encode(3.0), 0, 7]).collect::<Vec<_>>()
            };
            let recorded = |tail: [u32; 3]| [&run(0)[..64], &tail].concat();
            let found = |tail| unexplained(&recorded(tail), run, None).map(|offset| offset / 4);
            assert_eq!(found([encode(3.0) + unit, encode(rest), 7]), None);
            assert_eq!(found([encode(4.0), 0, 7]), Some(64));
            assert_eq!(found([encode(3.0), 0, 8]), Some(66));
        }
    }
}
