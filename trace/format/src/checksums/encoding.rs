//! Stores a [`Work`] as bytes, and those in a row of notes.

use super::{Action, Change, Floats, History, Lack, Specials, Tensor, Work};
use crate::note::{Kind, Note, WORDS};
use crate::python::StackId;
use crate::varint;

const FIRST: Kind = Kind(96);
const FURTHER: Kind = Kind(97);
/// The most bytes of one work. A launch has at most 4096 pointers.
const MOST_BYTES: u64 = 1 << 20;

/// The bits of a tensor's flags, above the two of its history. The usual ones fit in one byte.
const CHANGED: u64 = 1 << 2;
const HAS_BEFORE: u64 = 1 << 3;
const HAS_HELD: u64 = 1 << 4;
/// Its address and size are counted in [`UNIT`]s.
const ALIGNED: u64 = 1 << 5;
const PIECE: u64 = 1 << 6;
const UNIT: u64 = 512;

/// The bits of a change's marks, above the five of its odd types. The types with counts follow.
const ONES: u64 = 1 << 5;
const ADDRESSES: u64 = 1 << 6;
const ROUGH: u64 = 1 << 7;
const COUNTED_SHIFT: u32 = 8;

fn put(out: &mut Vec<u8>, value: impl Into<u64>) {
    let mut room = [0; varint::MAX_BYTES];
    let length = varint::write(&mut room, value.into());
    out.extend_from_slice(&room[..length]);
}

fn take<T: TryFrom<u64>>(bytes: &mut &[u8]) -> Option<T> {
    varint::take(bytes)?.try_into().ok()
}

fn flag(is_set: bool, bit: u64) -> u64 {
    u64::from(is_set) * bit
}

impl Change {
    fn put(&self, out: &mut Vec<u8>, is_piece: bool) {
        let counted = (0..5).filter(|&index| self.counts[index] != Default::default());
        let counted = counted.fold(0, |all, index| all | 1 << index);
        let marks = u64::from(self.odd.0)
            | flag(self.has_ones, ONES)
            | flag(self.has_addresses, ADDRESSES)
            | flag(self.is_rough, ROUGH);
        put(out, marks | counted << COUNTED_SHIFT);
        put(out, self.hash);
        put(out, self.written ^ self.hash);
        put(out, self.places);
        if is_piece {
            put(out, self.end);
        }
        for float in Floats(counted as u8).iter() {
            let counts = &self.counts[float as usize];
            for specials in [counts.written, counts.kept] {
                put(out, specials.nans);
                put(out, specials.infinities);
            }
            put(out, counts.first);
        }
    }

    fn take(bytes: &mut &[u8], is_piece: bool) -> Option<Self> {
        let (marks, hash): (u64, u32) = (take(bytes)?, take(bytes)?);
        let mut change = Self {
            hash,
            written: take::<u32>(bytes)? ^ hash,
            places: take(bytes)?,
            end: if is_piece { take(bytes)? } else { 0 },
            counts: Default::default(),
            odd: Floats(marks as u8 & 31),
            has_ones: marks & ONES != 0,
            has_addresses: marks & ADDRESSES != 0,
            is_rough: marks & ROUGH != 0,
        };
        for float in Floats((marks >> COUNTED_SHIFT) as u8).iter() {
            let counts = &mut change.counts[float as usize];
            for specials in [&mut counts.written, &mut counts.kept] {
                (specials.nans, specials.infinities) = (take(bytes)?, take(bytes)?);
            }
            counts.first = take(bytes)?;
        }
        Some(change)
    }
}

impl Tensor {
    /// Its word and address are stored as steps from those of the tensor before.
    fn put(&self, out: &mut Vec<u8>, previous: &Self) {
        let step = self.address.wrapping_sub(previous.address);
        let is_aligned = (step | self.bytes).is_multiple_of(UNIT);
        let has_held = self.held != Specials::default();
        let flags = self.history as u64
            | flag(self.change.is_some(), CHANGED)
            | flag(self.before.is_some(), HAS_BEFORE)
            | flag(has_held, HAS_HELD)
            | flag(is_aligned, ALIGNED)
            | flag(self.is_piece, PIECE);
        let unit = if is_aligned { UNIT } else { 1 };
        let step = step as i64 / unit as i64;
        put(out, flags);
        put(out, self.word.wrapping_sub(previous.word));
        put(out, (step << 1 ^ step >> 63) as u64);
        put(out, self.bytes / unit);
        self.before.into_iter().for_each(|hash| put(out, hash));
        if has_held {
            let Specials { nans, infinities } = self.held;
            put(out, u32::from(nans.0) | u32::from(infinities.0) << 5);
        }
        if let Some(change) = &self.change {
            change.put(out, self.is_piece);
        }
    }

    fn take(bytes: &mut &[u8], previous: &Self) -> Option<Self> {
        use History::*;
        let flags: u64 = take(bytes)?;
        let has = |bit| flags & bit != 0;
        let unit = if has(ALIGNED) { UNIT } else { 1 };
        let word = previous.word.wrapping_add(take(bytes)?);
        let step: u64 = take(bytes)?;
        let step = (step >> 1 ^ (step & 1).wrapping_neg()).wrapping_mul(unit);
        let mut tensor = Self {
            word,
            address: previous.address.wrapping_add(step),
            bytes: take::<u64>(bytes)?.checked_mul(unit)?,
            is_piece: has(PIECE),
            history: [Unchanged, New, Rewritten, Unseen][flags as usize & 3],
            ..Self::default()
        };
        if has(HAS_BEFORE) {
            tensor.before = Some(take(bytes)?);
        }
        if has(HAS_HELD) {
            let held: u16 = take(bytes)?;
            tensor.held.nans = Floats(held as u8 & 31);
            tensor.held.infinities = Floats((held >> 5) as u8 & 31);
        }
        if has(CHANGED) {
            tensor.change = Some(Change::take(bytes, tensor.is_piece)?);
        }
        Some(tensor)
    }
}

impl Work {
    /// Gives its notes to `write`, each with whether it needs a time. `room` is only scratch space.
    pub fn write_notes(&self, room: &mut Vec<u8>, mut write: impl FnMut(Kind, &[u64], bool)) {
        room.clear();
        let lack = self.lack.map_or(0, |lack| lack as u64 + 1);
        put(room, self.action as u64 | lack << 2);
        for number in [self.thread, self.node, self.kernel, self.python.0] {
            put(room, number);
        }
        put(room, self.call);
        put(room, self.number);
        let mut previous = &Tensor::default();
        for tensor in &self.tensors {
            tensor.put(room, previous);
            previous = tensor;
        }
        let length = std::iter::once(room.len() as u64);
        let mut words = length.chain(room.chunks(8).map(varint::little_endian));
        let mut kind = FIRST;
        loop {
            let mut note = [0; WORDS];
            let filled = (note.iter_mut().zip(&mut words)).map(|(place, word)| *place = word);
            match filled.count() {
                0 => return,
                count => write(kind, &note[..count], kind == FIRST),
            }
            kind = FURTHER;
        }
    }

    fn take(mut bytes: &[u8]) -> Option<Self> {
        use Action::*;
        let bytes = &mut bytes;
        let kind: usize = take(bytes)?;
        let mut work = Self {
            action: [Launch, ToDevice, ToHost, OnDevice][kind & 3],
            lack: *[None, Some(Lack::Budget), Some(Lack::Results)].get(kind >> 2)?,
            thread: take(bytes)?,
            node: take(bytes)?,
            kernel: take(bytes)?,
            python: StackId(take(bytes)?),
            call: take(bytes)?,
            number: take(bytes)?,
            tensors: Vec::new(),
        };
        while !bytes.is_empty() {
            let previous = work.tensors.last().copied().unwrap_or_default();
            work.tensors.push(Tensor::take(bytes, &previous)?);
        }
        Some(work)
    }
}

/// Puts the notes of one process together again. Only one thread writes them at a time.
#[derive(Default)]
pub struct Assembler {
    /// The thread and the length of the work that has begun.
    begun: Option<(u32, usize)>,
    bytes: Vec<u8>,
}

impl Assembler {
    /// Takes any note, and gives the work that it completes. One that lacks a note is left out.
    pub fn take(&mut self, note: &Note) -> Option<Work> {
        let words = match note.kind {
            FIRST => {
                self.begun = Some((note.thread, note.words[0].min(MOST_BYTES) as usize));
                self.bytes.clear();
                &note.words[1..]
            }
            FURTHER => &note.words,
            _ => return None,
        };
        let (_, length) = self.begun.filter(|(thread, _)| *thread == note.thread)?;
        (self.bytes).extend(words.iter().flat_map(|word| word.to_le_bytes()));
        let whole = self.bytes.get(..length)?;
        self.begun = None;
        Work::take(whole)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fastrand::Rng;

    fn tensor(random: &mut Rng) -> Tensor {
        let (unit, is_piece) = (if random.bool() { UNIT } else { 1 }, random.bool());
        let mut change = Change {
            hash: random.u32(..),
            written: random.u32(..),
            places: random.u32(..),
            end: random.u32(..) * u32::from(is_piece),
            odd: Floats(random.u8(..32)),
            has_ones: random.bool(),
            has_addresses: random.bool(),
            is_rough: random.bool(),
            ..Change::default()
        };
        change.counts[random.usize(..5)].written.nans = random.u32(..);
        change.counts[random.usize(..5)].kept.infinities = random.u32(..);
        change.counts[random.usize(..5)].first = random.u32(..);
        Tensor {
            word: random.u32(..4096),
            address: random.u64(..1 << 39) * unit,
            bytes: random.u64(..1 << 22) * unit,
            is_piece,
            history: [History::Unchanged, History::New, History::Unseen][random.usize(..3)],
            before: random.bool().then(|| random.u32(..)),
            held: Specials {
                nans: Floats(random.u8(..32)),
                infinities: Floats(random.u8(..32)),
            },
            change: random.bool().then_some(change),
        }
    }

    fn notes(work: &Work) -> Vec<Note> {
        let mut notes = Vec::new();
        work.write_notes(&mut Vec::new(), |kind, given, _| {
            let mut words = [0; WORDS];
            words[..given.len()].copy_from_slice(given);
            notes.push(Note {
                process: 0,
                thread: 1,
                tid: 1,
                call: 0,
                index: 1,
                at_ns: 0,
                kind,
                words,
            });
        });
        notes
    }

    #[test]
    fn work_comes_back_whole_and_damage_does_no_harm() {
        let (mut random, mut assembler) = (Rng::with_seed(1), Assembler::default());
        for _ in 0..300 {
            let work = Work {
                action: [Action::Launch, Action::OnDevice][random.usize(..2)],
                thread: random.u32(..),
                call: random.u64(..),
                number: random.u64(..),
                lack: [None, Some(Lack::Budget), Some(Lack::Results)][random.usize(..3)],
                tensors: (0..random.usize(..9))
                    .map(|_| tensor(&mut random))
                    .collect(),
                ..Work::default()
            };
            let mut notes = notes(&work);
            let mut read = |notes: &[Note]| -> Vec<_> {
                (notes.iter().filter_map(|note| assembler.take(note))).collect()
            };
            assert_eq!(read(&notes), [work]);
            assert_eq!(read(&notes[1..]), []);
            assert_eq!(read(&notes[..notes.len() - 1]), []);
            let spoilt = random.usize(..notes.len());
            notes[spoilt].words[random.usize(..WORDS)] = random.u64(..);
            assert!(read(&notes).len() <= 1);
        }
    }
}
