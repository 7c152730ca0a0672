//! Records that give their body as the changes to an earlier body in the same block.
//!
//! A program launches the same kernels over and over, with hundreds of parameter bytes of which few
//! differ. Each byte that is written costs the program its share of a page fault.

use crate::record::END;
use crate::varint;
use std::ops::Range;

/// The longest body that can be given as changes.
pub const LONGEST_BODY: usize = (1 << 16) - 1;
/// The shortest that is worth it.
pub const SHORTEST_BODY: usize = 20;
/// The most bytes that writing such a record touches beyond the length of the whole body.
pub const OVERHEAD: usize = 64;

/// The bytes that are compared at once.
const LINE: usize = 64;

/// A body that lies in full in the block.
#[derive(Clone, Copy, Debug)]
pub struct Base<'a> {
    /// Where it starts in the block.
    pub offset: usize,
    /// Its bytes.
    pub bytes: &'a [u8],
}

/// Writes all of a record but its tag, and an [`END`] after it. Returns the record's length, or
/// nothing if the lengths do not allow it, or the changes take more than about half of the body.
#[inline(always)]
pub fn write_untagged(out: &mut [u8], ticks: u64, base: Base, body: &[u8]) -> Option<usize> {
    let length = body.len();
    if length != base.bytes.len() || !(SHORTEST_BODY..=LONGEST_BODY).contains(&length) {
        return None;
    }
    match same(base.bytes, body) {
        true => write_unchanged(out, ticks, base),
        false => write_changed(out, ticks, base, body),
    }
}

#[inline(never)]
fn write_changed(out: &mut [u8], ticks: u64, base: Base, body: &[u8]) -> Option<usize> {
    let mut changes = Changes::begin(out, ticks, base)?;
    changes.add(0, body)?;
    changes.finish()
}

/// Like [`write_untagged`], for a body that is known to equal the base.
#[inline(always)]
pub fn write_unchanged(out: &mut [u8], ticks: u64, base: Base) -> Option<usize> {
    let out: &mut [u8; OVERHEAD] = out.first_chunk_mut()?;
    let start = 2 + varint::write(out[1..].first_chunk_mut()?, ticks);
    let mut at = start + varint::write(out[start..].first_chunk_mut()?, base.offset as u64);
    at += varint::write(out[at..].first_chunk_mut()?, base.bytes.len() as u64);
    out[start - 1] = ((at - start) << 1 | 1) as u8;
    out[at] = END;
    Some(at)
}

/// Whether two short bodies of one length are seen to be equal, without a loop or a call.
#[inline(always)]
fn same(one: &[u8], other: &[u8]) -> bool {
    one.len() <= 32
        && one.first_chunk::<16>() == other.first_chunk()
        && one.last_chunk::<16>() == other.last_chunk()
}

/// A record that is being written, part by part.
pub struct Changes<'a> {
    out: &'a mut [u8],
    base: &'a [u8],
    /// Where the record's body starts, and where it ends so far.
    start: usize,
    at: usize,
    limit: usize,
}

impl<'a> Changes<'a> {
    /// Starts a record as [`write_untagged`] does.
    #[inline(always)]
    pub fn begin(out: &'a mut [u8], ticks: u64, base: Base<'a>) -> Option<Self> {
        let length = base.bytes.len();
        let out = out.get_mut(..length + OVERHEAD)?;
        let head: &mut [u8; OVERHEAD] = out.first_chunk_mut()?;
        let start = 1 + varint::write(head[1..].first_chunk_mut()?, ticks) + Self::width(length);
        let mut at = start + varint::write(head[start..].first_chunk_mut()?, base.offset as u64);
        at += varint::write(head[at..].first_chunk_mut()?, length as u64);
        Some(Self {
            out,
            base: base.bytes,
            start,
            at,
            limit: at + (length / 2).min(16_000),
        })
    }

    /// The record's length comes first but is known last, so it gets room for the worst case.
    #[inline(always)]
    fn width(base_length: usize) -> usize {
        1 + usize::from(base_length >= 128)
    }

    /// Says that the body has these bytes at an offset. Gives nothing once too much has changed.
    #[inline(always)]
    pub fn add(&mut self, offset: usize, new: &[u8]) -> Option<()> {
        let old = self.base.get(offset..)?.get(..new.len())?;
        match new.len() {
            0..8 => self.add_word(offset, short_word(old), short_word(new)),
            8 => self.add_word(offset, word(old, 0)?, word(new, 0)?),
            _ => self.add_long(offset, old, new),
        }
    }

    #[inline(never)]
    fn add_long(&mut self, offset: usize, old: &[u8], new: &[u8]) -> Option<()> {
        // Few lines differ, and whole ones are compared in vector registers.
        let ((old_lines, old_rest), (new_lines, new_rest)) =
            (old.as_chunks::<LINE>(), new.as_chunks::<LINE>());
        let groups = old_lines.chunks(64).zip(new_lines.chunks(64));
        for (first, (old_lines, new_lines)) in (0..).step_by(64).zip(groups) {
            for line in differing(old_lines, new_lines) {
                let (old, new) = (old_lines.get(line)?, new_lines.get(line)?);
                self.add_words(offset + LINE * (first + line), old, new)?;
            }
        }
        self.add_words(offset + LINE * new_lines.len(), old_rest, new_rest)?;
        if !new.len().is_multiple_of(8) {
            // The last word overlaps the one before.
            let at = new.len() - 8;
            self.add_word(offset + at, word(old, at)?, word(new, at)?)?;
        }
        Some(())
    }

    /// Adds the whole words of at most a line.
    #[inline(always)]
    fn add_words(&mut self, offset: usize, old: &[u8], new: &[u8]) -> Option<()> {
        differing::<8>(old.as_chunks().0, new.as_chunks().0).try_for_each(|index| {
            let at = 8 * index;
            self.add_word(offset + at, word(old, at)?, word(new, at)?)
        })
    }

    #[inline(always)]
    fn add_word(&mut self, offset: usize, old: u64, new: u64) -> Option<()> {
        let Some(highest) = (old ^ new).checked_ilog2() else {
            return Some(());
        };
        let (first, last) = (
            (old ^ new).trailing_zeros() as usize / 8,
            highest as usize / 8,
        );
        let head = (offset + first) << 3 | (last - first);
        let room: &mut [u8; 2 * varint::MAX_BYTES] =
            self.out.get_mut(self.at..)?.first_chunk_mut()?;
        let used = varint::write(room.first_chunk_mut()?, (head as u32).into());
        *room.get_mut(used..)?.first_chunk_mut()? = (new >> (8 * first)).to_le_bytes();
        self.at += used + last - first + 1;
        (self.at <= self.limit).then_some(())
    }

    /// Ends the record, and returns its length.
    #[inline(always)]
    pub fn finish(self) -> Option<usize> {
        let (used, before) = (self.at - self.start, self.out.get_mut(..self.start)?);
        match Self::width(self.base.len()) {
            1 => *before.last_mut()? = (used << 1 | 1) as u8,
            _ => *before.last_chunk_mut()? = ((used << 2 | 2) as u16).to_le_bytes(),
        }
        *self.out.get_mut(self.at)? = END;
        Some(self.at)
    }
}

/// The indices at which two lists of at most 64 parts differ. That cannot be predicted, so they
/// are first marked without a branch.
#[inline(always)]
fn differing<const N: usize>(old: &[[u8; N]], new: &[[u8; N]]) -> impl Iterator<Item = usize> {
    let differs = |old: &[u8; N], new: &[u8; N]| {
        let words = old.as_chunks().0.iter().zip(new.as_chunks().0);
        words.fold(0, |bits, (a, b)| {
            bits | (u64::from_ne_bytes(*a) ^ u64::from_ne_bytes(*b))
        }) != 0
    };
    let pairs = old.iter().zip(new);
    let count = pairs.len();
    let mut marks = pairs.fold(0u64, |marks, (a, b)| 2 * marks + u64::from(differs(a, b)));
    std::iter::from_fn(move || {
        let from_end = (marks != 0).then(|| marks.trailing_zeros() as usize)?;
        marks &= marks - 1;
        Some(count - 1 - from_end)
    })
}

#[inline(always)]
fn word(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The value of fewer than 8 bytes. Most such parameters have 4.
#[inline(always)]
fn short_word(bytes: &[u8]) -> u64 {
    match bytes.try_into() {
        Ok(four) => u32::from_le_bytes(four).into(),
        Err(_) => varint::little_endian(bytes),
    }
}

/// Puts the whole body of a record, whose own body lies at `record` in `block`, into `whole`.
/// Gives nothing if the record is damaged.
#[inline]
pub fn read(block: &[u8], record: Range<usize>, whole: &mut Vec<u8>) -> Option<()> {
    let (before, mut changes) = block.get(..record.end)?.split_at_checked(record.start)?;
    let offset = varint::take(&mut changes)? as usize;
    let length = varint::take(&mut changes)? as usize;
    let base = before.get(offset..)?.get(..length)?;
    if length > LONGEST_BODY {
        return None;
    }
    whole.clear();
    whole.extend_from_slice(base);
    while !changes.is_empty() {
        let head = varint::take(&mut changes)? as usize;
        let bytes = changes.split_off(..head % 8 + 1)?;
        let place = whole.get_mut(head >> 3..)?.get_mut(..bytes.len())?;
        place
            .iter_mut()
            .zip(bytes)
            .for_each(|(to, from)| *to = *from);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(mut seed: u64) -> impl FnMut() -> usize {
        move || {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) as usize
        }
    }

    /// A block that holds `old` and then `new` as changes, and where the second's body lies.
    fn block_of(old: &[u8], new: &[u8]) -> Option<(Vec<u8>, Range<usize>)> {
        let mut out = vec![0xff; new.len() + OVERHEAD];
        let base = Base {
            offset: 200,
            bytes: old,
        };
        let length = write_untagged(&mut out, u64::MAX, base, new)?;
        assert_eq!(out[length], END);
        let mut rest = &out[1..length];
        assert_eq!(varint::take(&mut rest), Some(u64::MAX));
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
            for count in [0, 1, 2, length / 24, length / 7, length] {
                let mut new = old.clone();
                (0..count).for_each(|_| new[next() % length] ^= 1 << (next() % 8));
                match block_of(&old, &new) {
                    Some((block, body)) => {
                        assert!(body.len() <= length / 2 + 5);
                        let mut whole = vec![1, 2, 3];
                        assert_eq!(read(&block, body, &mut whole), Some(()));
                        assert!(whole == new, "{count} changes in {length} bytes");
                    }
                    None => assert!(count > length / 24 + 1, "{count} in {length} were refused"),
                }
            }
        }
    }

    #[test]
    fn a_change_of_any_one_byte_is_seen() {
        for length in SHORTEST_BODY..100 {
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
