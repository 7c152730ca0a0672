//! Compares stretches of saved buffers, a chunk at a time.

use crate::diff::comparison::{Field, excerpt};
use crate::diff::landmarks::{Landmarks, are_addresses};
use std::ops::Range;
use std::path::Path;
use trace_format::buffers::limits::CHUNK_BYTES;
use trace_format::buffers::{self, Buffer, ReadError};

/// A byte of a saved buffer, and all that follow it.
#[derive(Clone, Copy)]
pub struct Start<'a> {
    pub folder: &'a Path,
    pub buffer: &'a Buffer,
    pub offset: u64,
}

impl Start<'_> {
    pub fn left(&self) -> u64 {
        self.buffer.bytes.saturating_sub(self.offset)
    }

    pub fn plus(self, bytes: u64) -> Self {
        let offset = self.offset.saturating_add(bytes);
        Self { offset, ..self }
    }

    fn read(&self, bytes: u64) -> Result<Vec<u8>, ReadError> {
        let mut out = Vec::new();
        let range = self.offset..self.offset + bytes;
        buffers::read::<ReadError>(self.folder, self.buffer, range, |piece| {
            out.extend_from_slice(piece);
            Ok(())
        })?;
        Ok(out)
    }
}

/// The bytes that differ.
#[derive(Default)]
pub struct Differing {
    pub count: u64,
    /// The offset of the first in the first run's buffer, and what both hold there.
    first: Option<(u64, [String; 2])>,
}

impl Differing {
    /// Takes in those of another stretch.
    pub fn add(&mut self, other: Self) {
        let count = self.count + other.count;
        self.unite(other);
        self.count = count;
    }

    /// Takes in some that may be the same bytes.
    pub fn unite(&mut self, other: Self) {
        self.count = self.count.max(other.count);
        self.first = self.first.take().into_iter().chain(other.first).min();
    }

    pub fn field(self, buffer: &Buffer) -> Option<Field> {
        let (at, values) = self.first?;
        let name = format!("{} of {} bytes, from byte {at}", self.count, buffer.bytes);
        Some(Field::new(name, values))
    }
}

/// Which bytes are compared.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    All,
    /// No more is read once any differ.
    AnyOne,
    /// Those that one run changed since this earlier copy of its buffer.
    Changed {
        side: usize,
        since: &'a Buffer,
    },
}

/// Compares up to `length` bytes from the two starts on. With `landmarks`, a word that is an
/// address in both runs is passed over.
pub fn compare(
    starts: [Start; 2],
    length: u64,
    wanted: Wanted,
    landmarks: Option<&[Landmarks; 2]>,
) -> Result<Differing, ReadError> {
    let length = length.min(starts[0].left()).min(starts[1].left());
    let (mut found, mut done) = (Differing::default(), 0);
    let lead = match wanted {
        Wanted::Changed { side, .. } => side,
        _ => 0,
    };
    while done < length && !(matches!(wanted, Wanted::AnyOne) && found.count > 0) {
        let here = starts.map(|start| start.plus(done));
        let chunk = (here[lead].offset / CHUNK_BYTES as u64) as usize;
        let bytes =
            (CHUNK_BYTES as u64 - here[lead].offset % CHUNK_BYTES as u64).min(length - done);
        done += bytes;
        let earlier = match wanted {
            Wanted::Changed { since, .. } => Some(since),
            _ => None,
        };
        // Equal chunks are stored once.
        if earlier
            .is_some_and(|since| since.chunks.get(chunk) == here[lead].buffer.chunks.get(chunk))
        {
            continue;
        }
        let data = [here[0].read(bytes)?, here[1].read(bytes)?];
        if data[0] == data[1] {
            continue;
        }
        let earlier = earlier.map(|buffer| {
            Start {
                buffer,
                ..here[lead]
            }
            .read(bytes)
        });
        let earlier = earlier.transpose()?;
        let is_address = |at: usize| {
            let start = at.checked_sub((here[0].offset as usize + at) % 8)?;
            let [a, b] = data
                .each_ref()
                .map(|data| data[start..].first_chunk().copied());
            Some(are_addresses(landmarks?, [a?, b?].map(u64::from_le_bytes)))
        };
        let differs = |at: &usize| {
            data[0][*at] != data[1][*at]
                && (earlier.as_ref()).is_none_or(|old| old.get(*at) != Some(&data[lead][*at]))
                && is_address(*at) != Some(true)
        };
        let mut differing = blocks_where_unlike([&data[0], &data[1]])
            .flatten()
            .filter(differs);
        if let Some(at) = differing.next().map(|at| at / 4 * 4) {
            found.count += 1 + differing.count() as u64;
            let first = || {
                (
                    here[0].offset + at as u64,
                    data.each_ref().map(|data| excerpt(data, at)),
                )
            };
            found.first.get_or_insert_with(first);
        }
    }
    Ok(found)
}

/// Most of a chunk is usually the same, and is skipped at the speed of `memcmp`.
fn blocks_where_unlike([a, b]: [&[u8]; 2]) -> impl Iterator<Item = Range<usize>> {
    const BLOCK: usize = 256;
    let blocks = (0..)
        .step_by(BLOCK)
        .zip(a.chunks(BLOCK).zip(b.chunks(BLOCK)));
    blocks
        .filter(|(_, (a, b))| a != b)
        .map(|(start, (a, _))| start..start + a.len())
}
