//! Writes and reads numbered chunks. The index has 16 bytes for each number: where its frame
//! starts, its length, and a hash of those and the number. Zeros stand for a chunk that is missing.

use super::{CHUNKS_FILE, INDEX_FILE};
use crate::buffers::limits::{CHUNK_BYTES, FRAME_BYTES};
use crate::buffers::{Frame, SaveError, Store};
use crate::read::open_plain;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use zstd::bulk::{Compressor, Decompressor};

const ENTRY_BYTES: u64 = 16;

fn entry(number: u64, Frame(offset, length): Frame) -> u128 {
    let place = u128::from(length) << 64 | u128::from(offset);
    let hash = super::digest([place, number.into()].map(u128::to_le_bytes).as_flattened());
    u128::from_le_bytes(hash) << 96 | place
}

/// Writes the two files of one folder, for any number of threads. It keeps no file open.
pub struct Writer {
    store: Store,
    place: fn(File) -> File,
    /// The bytes of frames that [`Self::put`] has told of.
    told: AtomicU64,
}

/// What one thread keeps from chunk to chunk.
#[derive(Default)]
pub struct Packer(Option<Compressor<'static>>);

impl Writer {
    /// Its frames may take `budget` bytes. `place` moves each file that it opens to another descriptor.
    pub fn new(budget: u64, place: fn(File) -> File) -> Self {
        let (store, told) = (Store::new(budget), AtomicU64::new(0));
        Self { store, place, told }
    }

    /// Saves a chunk, and says by how much the files have grown.
    pub fn put(
        &self,
        folder: &Path,
        number: u64,
        chunk: &[u8],
        packer: &mut Packer,
    ) -> Result<u64, SaveError> {
        let mut options = File::options();
        let options = options.write(true).create(true).truncate(false);
        let open = |name| options.open(folder.join(name)).map(self.place);
        let (_, frame) = self.store.put(&open(CHUNKS_FILE)?, chunk, &mut packer.0)?;
        let entry = entry(number, frame).to_le_bytes();
        open(INDEX_FILE)?.write_all_at(&entry, number * ENTRY_BYTES)?;
        let end = frame.0 + u64::from(frame.1);
        Ok(ENTRY_BYTES + end.saturating_sub(self.told.fetch_max(end, Relaxed)))
    }
}

/// Reads the chunks of one folder.
pub struct Reader {
    files: io::Result<[File; 2]>,
    decompressor: Decompressor<'static>,
    packed: Vec<u8>,
    chunk: Vec<u8>,
}

impl Reader {
    /// A folder without the files gives an error only when a chunk is asked for.
    pub fn new(folder: &Path) -> Self {
        let open = |name| open_plain(&folder.join(name));
        Self {
            files: open(INDEX_FILE).and_then(|index| Ok([index, open(CHUNKS_FILE)?])),
            decompressor: Decompressor::default(),
            packed: Vec::new(),
            chunk: Vec::with_capacity(CHUNK_BYTES),
        }
    }

    /// Gives `take` each chunk of so many bytes, with its offset. The error is part of a sentence.
    pub fn read<E: From<String>>(
        &mut self,
        first: u64,
        bytes: u64,
        mut take: impl FnMut(u64, &mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        for (index, offset) in (0..).zip((0..bytes).step_by(CHUNK_BYTES)) {
            self.unpack(first.saturating_add(index))?;
            if self.chunk.len() as u64 != (bytes - offset).min(CHUNK_BYTES as u64) {
                return Err(format!("{CHUNKS_FILE} holds a chunk of the wrong length").into());
            }
            take(offset, &mut self.chunk)?;
        }
        Ok(())
    }

    fn unpack(&mut self, number: u64) -> Result<(), String> {
        let [index, chunks] = (self.files.as_ref())
            .map_err(|cause| format!("{INDEX_FILE} and {CHUNKS_FILE} cannot be read: {cause}"))?;
        let mut stored = [0; ENTRY_BYTES as usize];
        _ = index.read_exact_at(&mut stored, number.saturating_mul(ENTRY_BYTES));
        let stored = u128::from_le_bytes(stored);
        let frame = Frame(stored as u64, (stored >> 64) as u32);
        if stored == 0 {
            return Err(format!(
                "{INDEX_FILE} does not list it: there was no room, or the program ended before it was written"
            ));
        } else if stored != entry(number, frame) {
            return Err(format!("{INDEX_FILE} is damaged"));
        }
        self.packed.resize(FRAME_BYTES.min(frame.1 as usize), 0);
        (chunks.read_exact_at(&mut self.packed, frame.0))
            .and_then(|()| {
                self.decompressor
                    .decompress_to_buffer(&self.packed, &mut self.chunk)
            })
            .map(drop)
            .map_err(|cause| format!("{CHUNKS_FILE} is damaged at byte {}: {cause}", frame.0))
    }
}
