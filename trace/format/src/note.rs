//! The body of a [`NOTE`](crate::record::NOTE) record: something that happened, and is no driver call.
//!
//! A note is a kind and a few integers. It holds no text, which belongs in the catalog.

use crate::record::{END, ShortTicks};
use crate::varint;

/// The most integers that a note holds.
pub const WORDS: usize = 12;

/// What a note is about. Readers pass over kinds that they do not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub u8);

impl Kind {
    /// Whether it may say something of the program's data, so that a redacted bundle leaves it out.
    pub fn is_private(self) -> bool {
        self.0 >= 96
    }
}

/// A note as it was read.
#[derive(Clone, Copy, Debug)]
pub struct Note {
    /// The index of its process among those being read.
    pub process: usize,
    /// The number of its thread in the process.
    pub thread: u32,
    /// The thread's id in the operating system.
    pub tid: u32,
    /// The number of the call that its thread had begun last, or 0.
    pub call: u64,
    /// Counts the thread's notes since that call from 1.
    pub index: u64,
    /// When it was written, in nanoseconds since 1970.
    pub at_ns: u64,
    /// What it is about.
    pub kind: Kind,
    /// Its integers, followed by zeros.
    pub words: [u64; WORDS],
}

/// Room for any note's body.
pub type Room = [u8; 1 + WORDS * varint::MAX_BYTES];

/// Builds a body. Integers beyond [`WORDS`] are left out.
#[inline(always)]
pub fn encode<'a>(room: &'a mut Room, kind: Kind, words: &[u64]) -> &'a [u8] {
    room[0] = kind.0;
    let mut length = 1;
    for &word in words.iter().take(WORDS) {
        length += (room[length..].first_chunk_mut()).map_or(0, |out| varint::write(out, word));
    }
    &room[..length]
}

/// Writes all of a note's record but its tag, and an `END` after it. Returns the record's length.
#[inline(always)]
pub fn write_untagged(
    out: &mut [u8],
    ticks: ShortTicks,
    kind: Kind,
    words: &[u64],
) -> Option<usize> {
    const START: usize = ShortTicks::END + 1;
    let out: &mut [u8; START + size_of::<Room>() + 1] = out.first_chunk_mut()?;
    ticks.write(out);
    let length = encode(out[START..].first_chunk_mut()?, kind, words).len();
    out[START - 1] = varint::encoded(length as u64, 1) as u8;
    out[START + length] = END;
    Some(START + length)
}

/// The kind and integers of a body.
#[inline]
pub(crate) fn decode(body: &[u8]) -> Option<(Kind, [u64; WORDS])> {
    let (&kind, mut rest) = body.split_first()?;
    let mut words = [0; WORDS];
    for word in &mut words {
        if rest.is_empty() {
            break;
        }
        *word = varint::take(&mut rest)?;
    }
    Some((Kind(kind), words))
}
