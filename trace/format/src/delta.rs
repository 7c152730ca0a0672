//! Records that give their body as the changes to an earlier body in the same block.
//!
//! A program launches the same kernels over and over, with hundreds of parameter bytes of which few
//! differ. Each byte that is written costs the program its share of a page fault. Which bytes differ
//! cannot be predicted, so the writer avoids branching on that.

use crate::record::{END, ShortTicks};
use crate::varint;
use std::hint::select_unpredictable;
use std::ops::Range;

/// The longest body that can be given as changes.
pub const LONGEST_BODY: usize = (1 << 16) - 1;
/// The shortest that is worth it.
pub const SHORTEST_BODY: usize = 20;
/// The most bytes that writing such a record touches beyond the length of the whole body.
pub const OVERHEAD: usize = HEAD + LEEWAY + GROUP_ROOM;
/// From this length on, bytes are compared in vector registers.
pub const LINE: usize = 64;

/// Where a record's body starts. Its length comes before but is known last, so it gets two bytes.
const START: usize = ShortTicks::END + 2;
/// Room for all that comes before the changes.
const HEAD: usize = START + 8;
/// By this much, the changes may be longer than three quarters of the body.
const LEEWAY: usize = 64;
/// The integer before each change is always given this width.
const PLACE: usize = 3;
/// The bytes that one word of marks stands for, at 4 bytes a bit, and room for changes to all.
const GROUP: usize = 256;
const GROUP_ROOM: usize = 512 + 8;

/// How a record names a body that lies in full in the block.
#[derive(Clone, Copy, Debug, Default)]
pub struct Base {
    /// The two integers, with the bytes that they take in the highest byte.
    name: u64,
    offset: u32,
    length: u16,
    /// The longest record that is worth writing.
    limit: u16,
}

impl Base {
    /// The body at this range of a block, if it is not too long.
    #[inline(always)]
    pub fn at(range: Range<usize>) -> Option<Self> {
        let (offset, length) = (
            u32::try_from(range.start).ok()?,
            u16::try_from(range.len()).ok()?,
        );
        let [(first, before), (second, after)] = [offset.into(), length.into()].map(|value| {
            let width = varint::length(value);
            (varint::encoded(value, width), width)
        });
        (before + after <= 7).then_some(Self {
            name: first | second << (8 * before) | ((before + after) as u64) << 56,
            offset,
            length,
            limit: (length / 4 * 3).min(16_000) + (HEAD + LEEWAY) as u16,
        })
    }

    /// Where it lies in the block.
    #[inline(always)]
    pub fn range(&self) -> Range<usize> {
        self.offset as usize..self.offset as usize + usize::from(self.length)
    }
}

/// Writes all of a record but its tag, and an [`END`] after it. `old` is what lies at `base`.
/// Returns the record's length, or nothing if the lengths do not allow it, or little is saved.
#[inline(always)]
pub fn write_untagged(
    out: &mut [u8],
    ticks: ShortTicks,
    (base, old): (&Base, &[u8]),
    body: &[u8],
) -> Option<usize> {
    if body.len() != old.len() || body.len() < SHORTEST_BODY {
        return None;
    }
    let mut changes = Changes::begin(out, ticks, base)?;
    changes.limit = changes.limit.min(changes.at + body.len() / 4 * 3);
    changes.add(0, old, body)?;
    changes.finish()
}

/// A record that is being written, part by part.
pub struct Changes<'a> {
    out: &'a mut [u8],
    /// Where the record ends so far, and where it must end.
    at: usize,
    limit: usize,
}

impl<'a> Changes<'a> {
    /// Starts a record as [`write_untagged`] does.
    #[inline(always)]
    pub fn begin(out: &'a mut [u8], ticks: ShortTicks, base: &Base) -> Option<Self> {
        let limit = usize::from(base.limit);
        let out = out.get_mut(..limit + GROUP_ROOM)?;
        let head: &mut [u8; HEAD] = out.first_chunk_mut()?;
        ticks.write(head);
        head[START..].copy_from_slice(&base.name.to_le_bytes());
        let at = START + (base.name >> 56) as usize;
        Some(Self { out, at, limit })
    }

    /// Says that the body has `new` at an offset where the base has `old`, which is as long. Gives
    /// nothing once far too much has changed.
    #[inline(always)]
    pub fn add(&mut self, offset: usize, old: &[u8], new: &[u8]) -> Option<()> {
        let old = old.get(..new.len())?;
        let mut done = 0;
        if new.len() >= LINE {
            done = new.len() / 4 * 4;
            self.add_lines(offset, &old[..done], &new[..done])?;
        }
        let (old_words, new_words) = (old[done..].as_chunks().0, new[done..].as_chunks().0);
        for (&old, &new) in old_words.iter().zip(new_words) {
            let [old, new] = [old, new].map(|word| u32::from_le_bytes(word).into());
            self.add_word(offset + done, 4, old, new)?;
            done += 4;
        }
        for at in done..new.len() {
            self.add_word(offset + at, 1, old[at].into(), new[at].into())?;
        }
        Some(())
    }

    /// Like [`Self::add`] for at least a line, of whole 4-byte words.
    #[inline(always)]
    fn add_lines(&mut self, offset: usize, old: &[u8], new: &[u8]) -> Option<()> {
        let last = new.len().checked_sub(LINE)?;
        for at in (0..new.len()).step_by(GROUP) {
            // Lines that would reach past the end are moved back, and overlap.
            let (first, mut marks) = (at.min(last), 0u64);
            for line in [0, 1, 2, 3].map(|line| (first + LINE * line).min(last)) {
                let different = differing(old[line..].first_chunk()?, new[line..].first_chunk()?);
                marks |= u64::from(different) << ((line - first) / 4);
            }
            marks >>= (at - first) / 4;
            let room: &mut [u8; GROUP_ROOM] = self.out.get_mut(self.at..)?.first_chunk_mut()?;
            let mut used = 0;
            while marks != 0 {
                let at = at + 4 * marks.trailing_zeros() as usize;
                let word = u32::from_le_bytes(*new.get(at..at + 4)?.first_chunk()?);
                let change = u64::from(place(offset + at, 4)) | u64::from(word) << (8 * PLACE);
                room[used % 512..][..8].copy_from_slice(&change.to_le_bytes());
                (used, marks) = (used + PLACE + 4, marks & (marks - 1));
            }
            self.at += used;
        }
        Some(())
    }

    /// Like [`Self::add`] for a number of 1 to 8 bytes.
    #[inline(always)]
    pub fn add_word(&mut self, offset: usize, size: usize, old: u64, new: u64) -> Option<()> {
        let room = self.out.get_mut(self.at..self.at + PLACE + 8)?;
        room[..4].copy_from_slice(&place(offset, size).to_le_bytes());
        room[PLACE..].copy_from_slice(&new.to_le_bytes());
        self.at += select_unpredictable(old == new, 0, PLACE + size);
        Some(())
    }

    /// Ends the record, and returns its length. Gives nothing if too much has changed.
    #[inline(always)]
    pub fn finish(self) -> Option<usize> {
        *self
            .out
            .get_mut(self.at)
            .filter(|_| self.at <= self.limit)? = END;
        let length = varint::encoded((self.at - START) as u64, 2) as u16;
        (self.out.get_mut(START - 2..START)?).copy_from_slice(&length.to_le_bytes());
        Some(self.at)
    }
}

/// The integer that says where a change goes.
#[inline(always)]
fn place(offset: usize, size: usize) -> u32 {
    varint::encoded((8 * offset + size - 1) as u64, PLACE) as u32
}

/// A bit for each 4 bytes that differ.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn differing(old: &[u8; LINE], new: &[u8; LINE]) -> u16 {
    use safe_arch as sse;
    let (old, new) = (old.as_chunks::<16>().0, new.as_chunks::<16>().0);
    let equal = |at: usize| sse::cmp_eq_mask_i32_m128i(old[at].into(), new[at].into());
    let half = |at: usize| sse::pack_i32_to_i16_m128i(equal(at), equal(at + 1));
    !sse::move_mask_i8_m128i(sse::pack_i16_to_i8_m128i(half(0), half(2))) as u16
}

/// A bit for each 4 bytes that differ. The compiler turns this into vector instructions.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn differing(old: &[u8; LINE], new: &[u8; LINE]) -> u16 {
    let word = |line: &[u8; LINE], at: usize| u32::from_le_bytes(line.as_chunks().0[at]);
    let bit = |at: usize| u32::from(word(old, at) != word(new, at)) << at;
    (0..LINE / 4).map(bit).sum::<u32>() as u16
}

/// Takes a record whose own body lies at `record` in `block`. Gives where its base lies, and its
/// changes. Gives nothing if the record is damaged.
#[inline(always)]
pub fn split(block: &[u8], record: Range<usize>) -> Option<(Range<usize>, &[u8])> {
    let start = record.start;
    let mut changes = block.get(record)?;
    let offset = varint::take(&mut changes)? as usize;
    let length = varint::take(&mut changes)? as usize;
    let end = offset.checked_add(length)?;
    (end <= start && length <= LONGEST_BODY).then_some((offset..end, changes))
}

/// Puts the base with those changes into `whole`. Gives nothing if they are damaged.
#[inline(always)]
pub fn apply(base: &[u8], mut changes: &[u8], whole: &mut Vec<u8>) -> Option<()> {
    whole.clear();
    whole.extend_from_slice(base);
    while !changes.is_empty() {
        let head = varint::take(&mut changes)? as usize;
        let (count, place) = (head % 8 + 1, whole.get_mut(head >> 3..)?);
        // Whole words take no branch on the count, which the processor would not foresee.
        if let (Some(to), Some(from)) = (place.first_chunk_mut(), changes.first_chunk()) {
            let (old, new) = (u64::from_le_bytes(*to), u64::from_le_bytes(*from));
            *to = (old ^ (old ^ new) & u64::MAX >> (64 - 8 * count)).to_le_bytes();
        } else {
            place
                .get_mut(..count)?
                .copy_from_slice(changes.get(..count)?);
        }
        changes = &changes[count..];
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const MOST_TICKS: u64 = (1 << 28) - 1;

    fn read(block: &[u8], record: Range<usize>, whole: &mut Vec<u8>) -> Option<()> {
        let (base, changes) = split(block, record)?;
        apply(&block[base], changes, whole)
    }

    fn numbers(mut seed: u64) -> impl FnMut() -> usize {
        move || {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) as usize
        }
    }

    /// A block that holds `old` and then `new` as changes, and where the second's body lies.
    fn block_of(old: &[u8], new: &[u8]) -> Option<(Vec<u8>, Range<usize>)> {
        let mut out = vec![0xff; new.len() + OVERHEAD];
        let base = Base::at(200..200 + old.len())?;
        let length = write_untagged(&mut out, ShortTicks::new(MOST_TICKS)?, (&base, old), new)?;
        assert_eq!(out[length], END);
        let mut rest = &out[1..length];
        assert_eq!(varint::take(&mut rest), Some(MOST_TICKS));
        assert_eq!(varint::take(&mut rest), Some(rest.len() as u64));
        let block = [&[0; 200], old, rest].concat();
        let body = block.len() - rest.len()..block.len();
        Some((block, body))
    }

    #[test]
    fn any_changes_come_back_and_few_are_never_refused() {
        let mut next = numbers(1);
        let lengths = (SHORTEST_BODY..300).chain([4096, 33_000, LONGEST_BODY]);
        for length in lengths {
            let old: Vec<u8> = (0..length).map(|_| next() as u8).collect();
            // A record holds at most 16,000 bytes of changes, which take 7 each.
            let few = (length / 24 + 1).min(16_000 / 7);
            for count in [0, 1, 2, length / 32, length / 24, length / 7, length] {
                let mut new = old.clone();
                (0..count).for_each(|_| new[next() % length] ^= 1 << (next() % 8));
                match block_of(&old, &new) {
                    Some((block, body)) => {
                        assert!(body.len() <= length / 4 * 3 + 5);
                        let mut whole = vec![1, 2, 3];
                        assert_eq!(read(&block, body, &mut whole), Some(()));
                        assert!(whole == new, "{count} changes in {length} bytes");
                    }
                    None => assert!(count > few, "{count} in {length} were refused"),
                }
            }
        }
    }

    #[test]
    fn a_change_of_any_one_byte_is_seen() {
        for length in (SHORTEST_BODY..140).chain(250..330) {
            for place in 0..length {
                let (old, mut new) = (vec![7; length], vec![7; length]);
                new[place] = 8;
                let (block, body) = block_of(&old, &new).unwrap();
                let mut whole = Vec::new();
                read(&block, body, &mut whole).unwrap();
                assert_eq!(whole, new);
            }
        }
    }

    #[test]
    fn damage_gives_nothing_or_a_body_of_bounded_length() {
        let mut next = numbers(2);
        let (block, body) = block_of(&[1; 64], &[[1; 60].as_slice(), &[2; 4]].concat()).unwrap();
        let mut refused = 0;
        for _ in 0..5000 {
            let (mut block, mut whole) = (block.clone(), Vec::new());
            block[body.start + next() % body.len()] = next() as u8;
            refused += usize::from(read(&block, body.clone(), &mut whole).is_none());
            assert!(whole.len() <= body.start);
        }
        assert!(refused > 1000);
    }
}
