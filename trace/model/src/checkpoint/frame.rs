//! The bytes of one checkpoint. `docs/memory.md` describes them.

use crate::blocks::BlockTotals;
use crate::contexts::Stacks;
use crate::{Model, Usage};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::io::{self, Read};
use std::ops::Range;
use trace_format::varint;

/// What every allocation moves, whether it is still there or not.
#[derive(Serialize, Deserialize)]
pub struct Totals {
    count: u64,
    ends: u64,
    device: Usage,
    host: Usage,
    span: Range<u64>,
}

impl Totals {
    pub fn of(model: &Model) -> Self {
        Self {
            count: model.count,
            ends: model.ends,
            device: model.device,
            host: model.host,
            span: model.span(),
        }
    }

    pub fn restore(self, model: &mut Model) {
        (model.count, model.ends, model.span) = (self.count, self.ends, self.span);
        (model.device, model.host) = (self.device, self.host);
    }
}

/// A frame's first section.
#[derive(Serialize, Deserialize)]
pub struct Head<'a> {
    pub ticks: u64,
    pub totals: Totals,
    #[serde(default)]
    pub blocks: Cow<'a, BlockTotals>,
    /// If they have changed.
    pub stacks: Option<Stacks>,
    /// In a file's first frame: all but the rows.
    pub model: Option<Cow<'a, Model>>,
}

/// One checkpoint: the whole state, or what changed since the last frame.
pub struct Frame(pub(super) Vec<u8>);

impl Frame {
    /// The frame as it is stored, with a checksum.
    pub fn compressed(&self) -> io::Result<Vec<u8>> {
        let mut compressor = zstd::bulk::Compressor::new(1)?;
        compressor.include_checksum(true)?;
        compressor.compress(&self.0)
    }

    /// Takes a stored frame off the front, unless it is cut, damaged or longer than `room`.
    pub(super) fn take(stored: &mut &[u8], room: u64) -> Option<Self> {
        let length = zstd::zstd_safe::find_frame_compressed_size(stored).ok()?;
        let decoder = zstd::Decoder::with_buffer(stored.split_off(..length)?).ok()?;
        let mut bytes = Vec::new();
        decoder.take(room + 1).read_to_end(&mut bytes).ok()?;
        (bytes.len() as u64 <= room).then_some(Self(bytes))
    }
}

#[inline]
pub fn put_number(out: &mut Vec<u8>, number: u64) {
    let (mut bytes, start) = ([0; varint::MAX_BYTES], out.len());
    let length = varint::write(&mut bytes, number);
    // A copy of a fixed size needs no call.
    out.extend_from_slice(&bytes);
    out.truncate(start + length);
}

pub fn put_section(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub fn take_section<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = varint::take(bytes)?.try_into().ok()?;
    bytes.split_off(..length)
}

/// Rows resemble each other, so each word is stored as the bits that differ from the one above.
pub fn table<const N: usize>(rows: impl Iterator<Item = [u64; N]>) -> Vec<u8> {
    let (mut out, mut above) = (Vec::new(), [0; N]);
    for row in rows {
        for (word, above) in row.into_iter().zip(above) {
            put_number(&mut out, word ^ above);
        }
        above = row;
    }
    out
}

/// The rows of a [`table`].
pub fn rows<const N: usize>(mut table: &[u8]) -> impl Iterator<Item = [u64; N]> {
    let mut row = [0; N];
    std::iter::from_fn(move || {
        for word in &mut row {
            *word ^= varint::take(&mut table)?;
        }
        Some(row)
    })
}
