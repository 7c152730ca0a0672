//! Stores a polling loop as a count.
//!
//! A writer first gives each repeated query its byte. Now and then it replaces the bytes of a loop
//! with a [`LOOP`] record. That record and the [`END`] after it are one aligned word, so one store
//! does it, and the block says the same before and after.

use crate::record::{END, LOOP, REPEAT};

/// Fewer repeats than this are not worth a record.
pub const FEWEST_REPEATS: usize = 48;
/// A round that explains so many repeats is taken without a look at longer ones.
const CONVINCING_REPEATS: usize = 512;

/// The calls before this record went on in the same order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loop {
    /// How many calls make one round. They are the bytes before the record.
    pub round: u8,
    /// How many more calls followed. The last round may be unfinished.
    pub count: u32,
}

impl Loop {
    /// The record's length.
    pub const BYTES: usize = 7;

    /// The record, and an [`END`].
    pub fn encode(self) -> [u8; 8] {
        let [a, b, c, d] = self.count.to_le_bytes();
        // Without it, one changed byte could stand for billions of calls.
        let check = !(self.round ^ a ^ b ^ c ^ d);
        [LOOP, self.round, a, b, c, d, check, END]
    }

    /// Reads the record that the bytes start with, if it is whole.
    #[inline]
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let bytes: [u8; Self::BYTES] = *bytes.first_chunk()?;
        let [_, round, a, b, c, d, _] = bytes;
        let count = u32::from_le_bytes([a, b, c, d]);
        let found = Self { round, count };
        (round > 0 && count > 0 && found.encode().starts_with(&bytes)).then_some(found)
    }
}

/// A [`Loop`], and its offset in a block.
#[derive(Clone, Copy, Debug)]
pub struct Fold {
    /// A multiple of 8.
    pub at: usize,
    /// The record that stands for all bytes from there on.
    pub record: Loop,
}

impl Fold {
    /// Finds a loop at the end of a block, whose bytes from `run` on are all one-byte records.
    /// `last` is the block's latest fold.
    pub fn find(block: &[u8], run: usize, last: Option<Self>) -> Option<Self> {
        let last = last.filter(|last| last.at + Loop::BYTES == run);
        (last.and_then(|last| last.continued(block))).or_else(|| Self::fresh(block, run))
    }

    fn continued(self, block: &[u8]) -> Option<Self> {
        let Loop { round, count } = self.record;
        let (length, more) = (usize::from(round), &block[self.at + Loop::BYTES..]);
        let (made, due) = block[self.at - length..self.at].split_at(count as usize % length);
        let starts_right = due.iter().chain(made).zip(more).all(|(a, b)| a == b);
        let later = more.get(length..).unwrap_or_default();
        let count = count.checked_add(more.len().try_into().ok()?)?;
        (starts_right && more.starts_with(later)).then_some(Self {
            record: Loop { round, count },
            ..self
        })
    }

    fn fresh(block: &[u8], run: usize) -> Option<Self> {
        let tags = &block[run..];
        let enough = (tags.len() / 2).clamp(FEWEST_REPEATS, CONVINCING_REPEATS);
        let longest = tags.len().checked_sub(enough)?;
        (1..=longest.min(u8::MAX.into())).find_map(|round| {
            let pairs = tags.iter().rev().zip(tags.iter().rev().skip(round));
            let repeats = pairs.take_while(|&(a, b)| a == b && *a >= REPEAT).count();
            let at = (block.len() - repeats).next_multiple_of(8);
            (repeats >= enough).then(|| Self {
                at,
                record: Loop {
                    round: round as u8,
                    count: (block.len() - at) as u32,
                },
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Folds after every few tags, as a writer does.
    fn folded(tags: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
        let (mut block, mut run, mut last, mut rest) = (Vec::new(), 0, None, tags);
        while !rest.is_empty() {
            block.extend(
                rest.split_off(..random.usize(1..300).min(rest.len()))
                    .unwrap(),
            );
            if let Some(fold) = Fold::find(&block, run, last) {
                assert_eq!(fold.at % 8, 0);
                block.truncate(fold.at);
                block.extend(&fold.record.encode()[..Loop::BYTES]);
                (run, last) = (block.len(), Some(fold));
            }
        }
        block
    }

    fn unfolded(block: &[u8]) -> Vec<u8> {
        let (mut tags, mut at) = (Vec::new(), 0);
        while at < block.len() {
            if block[at] == LOOP {
                let Loop { round, count } = Loop::decode(&block[at..]).unwrap();
                let round = block[at - usize::from(round)..at].iter().cycle();
                tags.extend(round.take(count as usize));
                at += Loop::BYTES;
            } else {
                tags.push(block[at]);
                at += 1;
            }
        }
        tags
    }

    #[test]
    fn loops_of_any_round_come_back_and_take_little_room() {
        for seed in 0..100 {
            let (mut random, mut tags) = (fastrand::Rng::with_seed(seed), Vec::<u8>::new());
            for _ in 0..4 {
                let slots = random.u8(1..=64);
                let round = (0..random.u8(1..)).map(|_| REPEAT | random.u8(..slots));
                let round: Vec<_> = round.collect();
                tags.extend(round.iter().cycle().take(random.usize(20_000..30_000)));
                tags.extend((0..random.usize(..100)).map(|_| REPEAT | random.u8(..64)));
            }
            let block = folded(&tags, &mut random);
            assert!(unfolded(&block) == tags, "seed {seed}");
            assert!(block.len() < 6000, "seed {seed}: {} bytes", block.len());
        }
    }

    #[test]
    fn a_full_count_starts_another_record() {
        let record = Loop {
            round: 1,
            count: u32::MAX - 10,
        };
        let block = [&[REPEAT; 8], &record.encode()[..7], &[REPEAT; 100][..]].concat();
        let fold = Fold::find(&block, 15, Some(Fold { at: 8, record })).unwrap();
        assert_eq!((fold.at, fold.record.count), (16, 99));
    }

    #[test]
    fn a_changed_byte_is_noticed() {
        let bytes = Loop { round: 3, count: 9 }.encode();
        for index in 0..Loop::BYTES {
            let mut changed = bytes;
            changed[index] ^= 0x40;
            assert_eq!(Loop::decode(&changed), None);
        }
    }
}
