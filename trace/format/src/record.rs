//! The records inside a block of calls.
//!
//! A record is a tag, the ticks since the record before, a length and a body. A writer stores the
//! tag last, so a record is either whole or absent. A repeated query is its tag alone.

use crate::{limits, varint};
use std::hint::select_unpredictable;

/// No more records follow in this block.
pub const END: u8 = 0;
/// A call began. The body is a function id, argument words and pieces.
pub const CALL: u8 = 1;
/// The innermost open call returned. The body is its status and pieces.
pub const RETURN: u8 = 2;
/// A sentence about the innermost open call.
pub const REMARK: u8 = 3;
/// How the remark starts on a call whose record is a stand-in for one that is still being built.
pub const NOT_YET_MADE: &str = "not yet passed to the driver";
/// A call whose signature is unknown, and whose return is not seen. The body is its name.
pub const NAME_ONLY: u8 = 4;
/// Who made the innermost open call. The body is the id of a stack in the catalog.
pub const STACK: u8 = 5;
/// When an earlier launch ran on the GPU. [`crate::gpu_time`] reads the body.
pub const GPU_TIME: u8 = 6;
/// Something that is no call. See [`crate::note`].
pub const NOTE: u8 = 7;
/// Where in a Python program the innermost open call was made. The body is a [`crate::python::StackId`].
pub const PYTHON: u8 = 8;
/// Part of what [`crate::replayable`] says of the innermost open call. The parts are joined.
pub const ATTACHMENT: u8 = 9;
/// Like [`CALL`], with the body given as changes to an earlier one. See [`crate::delta`].
pub const CALL_DELTA: u8 = 0x11;
/// The same for a [`RETURN`].
pub const RETURN_DELTA: u8 = 0x12;
/// The repeats before it went on as a loop. It has no time and no length: see [`crate::polling`].
pub const LOOP: u8 = 0x20;
/// The thread has begun another block. The body is empty.
pub const CONTINUED: u8 = 0x21;
/// Plus a slot: like [`CALL`], and the slot remembers the call and what it returns.
pub const QUERY: u8 = 0x40;
/// Plus a slot: the call that the slot remembers began again.
pub const REPEAT_BEGUN: u8 = 0x80;
/// Plus a slot: the call that the slot remembers began again, and returned the same.
pub const REPEAT: u8 = 0xc0;
/// How many queries a block remembers.
pub const SLOTS: usize = 64;

/// The body of a return with status 0 and no pieces.
pub const SUCCESS: &[u8] = &[1];

/// The most bytes that a record takes beyond its body, with the [`END`] after it.
pub const OVERHEAD: usize = 2 + 2 * varint::MAX_BYTES;

/// Writes all of a record but its tag, and an [`END`] after it. Returns the record's length, or
/// nothing if `out` is shorter than the body plus [`OVERHEAD`].
#[inline(always)]
pub fn write_untagged(out: &mut [u8], ticks: u64, body: &[u8]) -> Option<usize> {
    let out = out.get_mut(..body.len() + OVERHEAD)?;
    let mut at = 1;
    at += varint::write(out[at..].first_chunk_mut()?, ticks);
    at += varint::write(out[at..].first_chunk_mut()?, body.len() as u64);
    copy(&mut out[at..at + body.len()], body);
    at += body.len();
    out[at] = END;
    Some(at)
}

/// The ticks before a record, if they fit four bytes. What follows them then lies at known places,
/// which halves the code that writes it.
#[derive(Clone, Copy, Debug)]
pub struct ShortTicks([u8; 4]);

impl ShortTicks {
    /// Where the record's length lies.
    pub const END: usize = 5;

    /// Gives nothing for about a tenth of a second or more.
    #[inline(always)]
    pub fn new(ticks: u64) -> Option<Self> {
        (ticks < 1 << 28).then(|| Self((varint::encoded(ticks, 4) as u32).to_le_bytes()))
    }

    /// Writes them into the record that starts there.
    #[inline(always)]
    pub fn write<const N: usize>(self, record: &mut [u8; N]) {
        record[1..Self::END].copy_from_slice(&self.0);
    }

    /// Gives nothing if these bytes start an integer of another width.
    #[inline(always)]
    fn read(self) -> Option<u64> {
        let word = u32::from_le_bytes(self.0);
        (word & 0xf == 8).then_some(u64::from(word >> 4))
    }
}

/// Like [`write_untagged`], for a body of under 128 bytes.
#[inline(always)]
pub fn write_short(out: &mut [u8], ticks: ShortTicks, body: &[u8]) -> Option<usize> {
    const START: usize = ShortTicks::END + 1;
    let end = START + body.len();
    let out = out.get_mut(..=end)?;
    let head: &mut [u8; START] = out.first_chunk_mut()?;
    ticks.write(head);
    head[START - 1] = u8::try_from(varint::encoded(body.len() as u64, 1)).ok()?;
    out[START..end].copy_from_slice(body);
    out[end] = END;
    Some(end)
}

/// Like [`write_short`], for the body that [`Body::start_call`] would build. Gives nothing if
/// that is 128 bytes or longer.
#[inline(always)]
pub fn write_plain_call(
    out: &mut [u8],
    ticks: ShortTicks,
    function: u16,
    words: &[u64],
    only_presence: u32,
) -> Option<usize> {
    let out: &mut [u8; 128 + OVERHEAD] = out.first_chunk_mut()?;
    let start = ShortTicks::END + 1;
    ticks.write(out);
    let end = put_call(out, start, function, words, only_presence)?;
    out[start - 1] = u8::try_from(varint::encoded((end - start) as u64, 1)).ok()?;
    *out.get_mut(end)? = END;
    Some(end)
}

/// Writes the start of a call's body at an offset, and returns the offset after it.
#[inline(always)]
fn put_call(
    room: &mut [u8],
    mut at: usize,
    function: u16,
    words: &[u64],
    mut only_presence: u32,
) -> Option<usize> {
    at += varint::write(room.get_mut(at..)?.first_chunk_mut()?, function.into());
    *room.get_mut(at)? = words.len() as u8;
    at += 1;
    for &word in words {
        let word = select_unpredictable(only_presence & 1 == 1, word.min(1), word);
        at += varint::write(room.get_mut(at..)?.first_chunk_mut()?, word);
        only_presence >>= 1;
    }
    Some(at)
}

/// `copy_from_slice`, without a call for the few bytes that are usual.
#[inline(always)]
pub fn copy(to: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn from_both_ends<const N: usize>(to: &mut [u8], from: &[u8]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..last + N].copy_from_slice(&from[last..]);
    }
    match from.len() {
        1 => to[0] = from[0],
        4..8 => from_both_ends::<4>(to, from),
        8..16 => from_both_ends::<8>(to, from),
        16..=32 => from_both_ends::<16>(to, from),
        _ => to.copy_from_slice(from),
    }
}

/// What a piece holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PieceKind {
    /// The memory that a pointer led to.
    Memory = 0,
    /// A kernel's id in the catalog, then the parameter bytes.
    Kernel = 1,
    /// A module's number in the catalog.
    Module = 2,
    /// The communicator that a library's call works in.
    Membership = 3,
    /// A kind from a later writer.
    Unknown = 7,
}

/// Where the pointer or handle lies that a piece explains.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spot {
    /// The piece that holds it, counting from 1 in the same record. 0 is the argument words.
    pub parent: u32,
    /// Its byte offset there. An argument's is 8 times its index.
    pub offset: u32,
}

impl Spot {
    /// Where an argument lies.
    pub fn argument(index: usize) -> Self {
        Self {
            parent: 0,
            offset: 8 * index as u32,
        }
    }

    /// The spot `bytes` further on.
    pub fn after(self, bytes: usize) -> Self {
        Self {
            offset: self.offset.wrapping_add(bytes as u32),
            ..self
        }
    }
}

/// Bytes that a call carries beside its argument words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece<'a> {
    /// What the bytes are.
    pub kind: PieceKind,
    /// What they explain.
    pub spot: Spot,
    /// The bytes.
    pub bytes: &'a [u8],
}

/// Builds the body of a record in a buffer that is used again.
pub struct Body {
    /// Its whole length is room: the hot path must not pay for growing a vector.
    room: Vec<u8>,
    length: usize,
    pieces: u32,
    pieces_at: usize,
}

/// The most bytes before a body's first piece.
const HEAD_BYTES: usize = (limits::WORDS + 2) * varint::MAX_BYTES;

impl Default for Body {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl Body {
    /// A builder that allocates nothing for bodies of up to `bytes`.
    pub fn with_capacity(bytes: usize) -> Self {
        Self {
            room: vec![0; bytes.max(HEAD_BYTES)],
            length: 0,
            pieces: 0,
            pieces_at: 0,
        }
    }

    /// Starts the body of a call. Of the words whose bit is set in `only_presence`, it keeps
    /// whether they are 0.
    #[inline(always)]
    pub fn start_call(&mut self, function: u16, words: &[u64], only_presence: u32) {
        let at = put_call(&mut self.room, 0, function, words, only_presence);
        let at = at.expect("a body has room for the most arguments");
        (self.length, self.pieces, self.pieces_at) = (at, 0, at);
    }

    /// Starts the body of a return.
    #[inline(always)]
    pub fn start_return(&mut self, status: u32) {
        let at = put(&mut self.room, 0, status.into());
        (self.length, self.pieces, self.pieces_at) = (at, 0, at);
    }

    /// Adds a piece. Returns the spot of its first byte, and the bytes, which must all be filled in.
    #[inline(always)]
    pub fn piece(&mut self, kind: PieceKind, spot: Spot, length: usize) -> (Spot, &mut [u8]) {
        let needed = self.length + 4 * varint::MAX_BYTES + length;
        if needed > self.room.len() {
            self.grow(needed);
        }
        let room = self.room.as_mut_slice();
        let at = put(room, self.length, u64::from(spot.parent) << 3 | kind as u64);
        let at = put(room, at, spot.offset.into());
        let at = put(room, at, length as u64);
        self.length = at + length;
        self.pieces += 1;
        (
            Spot {
                parent: self.pieces,
                offset: 0,
            },
            &mut room[at..at + length],
        )
    }

    /// The bytes that a body may have before the builder must grow.
    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.room.len()
    }

    #[cold]
    fn grow(&mut self, bytes: usize) {
        self.room.resize(bytes, 0);
    }

    /// Adds a piece that starts with a catalog id. Returns the `length` zeros after the id.
    #[inline(always)]
    pub fn numbered_piece(
        &mut self,
        kind: PieceKind,
        spot: Spot,
        id: u32,
        length: usize,
    ) -> &mut [u8] {
        let used = varint::length(id.into());
        self.piece(kind, spot, used + length);
        let at = put(&mut self.room, self.length - used - length, id.into());
        let rest = &mut self.room[at..at + length];
        if length > 0 {
            rest.fill(0);
        }
        rest
    }

    /// Takes all pieces out again.
    pub fn drop_pieces(&mut self) {
        (self.length, self.pieces) = (self.pieces_at, 0);
    }

    /// The body so far.
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        &self.room[..self.length]
    }
}

/// Writes an integer at an offset, and returns the offset after it.
#[inline(always)]
fn put(room: &mut [u8], at: usize, value: u64) -> usize {
    let room = (&mut room[at..at + varint::MAX_BYTES]).try_into();
    at + room.map_or(0, |room| varint::write(room, value))
}

/// The pieces of one record, in order. They end early if the record is damaged.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pieces<'a>(pub &'a [u8]);

impl<'a> Iterator for Pieces<'a> {
    type Item = Piece<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Piece<'a>> {
        let mut rest = self.0;
        let head = varint::take(&mut rest)?;
        let offset = varint::take(&mut rest)? as u32;
        let length = varint::take(&mut rest)? as usize;
        let (bytes, rest) = rest.split_at_checked(length)?;
        self.0 = rest;
        let kind = match head & 7 {
            0 => PieceKind::Memory,
            1 => PieceKind::Kernel,
            2 => PieceKind::Module,
            3 => PieceKind::Membership,
            _ => PieceKind::Unknown,
        };
        Some(Piece {
            kind,
            spot: Spot {
                parent: (head >> 3) as u32,
                offset,
            },
            bytes,
        })
    }
}

impl<'a> Piece<'a> {
    /// The catalog id that a kernel or module piece starts with, and the bytes after it.
    #[inline]
    pub fn numbered(&self) -> Option<(u32, &'a [u8])> {
        let mut rest = self.bytes;
        Some((varint::take(&mut rest)? as u32, rest))
    }
}

/// Takes the ticks and the length that follow a record's tag.
#[inline(always)]
pub(crate) fn take_head(bytes: &mut &[u8]) -> Option<(u64, u64)> {
    // Branches on the usual widths let the processor read on before these bytes have arrived.
    if let Some((ticks, rest)) = bytes.split_first_chunk()
        && let Some(ticks) = ShortTicks(*ticks).read()
    {
        *bytes = rest;
        return Some((ticks, varint::take_short(bytes)?));
    }
    Some((varint::take(bytes)?, varint::take(bytes)?))
}

/// A return's ticks and what follows its record, if it is a [`SUCCESS`] with [`ShortTicks`].
#[inline(always)]
pub(crate) fn bare_success(bytes: &[u8]) -> Option<(u64, &[u8])> {
    match *bytes {
        [RETURN, a, b, c, d, 3, 1, ref rest @ ..] => Some((ShortTicks([a, b, c, d]).read()?, rest)),
        _ => None,
    }
}

/// The function id at the start of a call's body.
#[inline(always)]
pub fn function_id(mut body: &[u8]) -> Option<u16> {
    varint::take_short(&mut body)?.try_into().ok()
}

/// Reads a call's body: its words go into `words`. Returns their count, and the pieces.
#[inline(always)]
pub fn read_call<'a>(mut body: &'a [u8], words: &mut [[u8; 8]]) -> Option<(usize, Pieces<'a>)> {
    varint::take(&mut body)?;
    let (&count, mut rest) = body.split_first()?;
    for word in words.get_mut(..count.into())? {
        *word = varint::take(&mut rest)?.to_le_bytes();
    }
    Some((count.into(), Pieces(rest)))
}

/// Reads a return's body: its status and pieces.
#[inline(always)]
pub fn read_return(mut body: &[u8]) -> Option<(u32, Pieces<'_>)> {
    Some((varint::take(&mut body)? as u32, Pieces(body)))
}
