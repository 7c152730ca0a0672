//! Saves buffers chunk by chunk: deduplicated, compressed, and within a budget.

use crate::buffers::limits::{CHUNK_BYTES, REMEMBERED_CHUNKS, WORKERS};
use crate::buffers::parallel::{self, Crew};
use crate::buffers::{Buffer, CHUNKS_FILE, Frame, INDEX_FILE};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use zstd::bulk::Compressor;

/// For fewer chunks than this, starting threads costs more than it saves.
const CHUNKS_FOR_THREADS: u64 = 8;
/// The fastest level that still codes entropy, which is all that shrinks floating-point data.
const LEVEL: i32 = 1;

/// Why a caller could not give a buffer's bytes.
pub type SourceError = Box<dyn std::error::Error + Send + Sync>;

type Hash = [u8; 16];

/// Why a buffer was not saved.
#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    /// It did not fit. From then on, nothing does.
    #[error("the budget is spent")]
    Budget,
    /// Its bytes could not be had.
    #[error(transparent)]
    Source(SourceError),
    /// A file could not be written.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// The chunks of a buffer that was saved.
#[derive(Debug)]
pub struct Contents(Vec<(Hash, Frame)>);

impl Contents {
    /// Whether the two hold different bytes.
    pub fn differs_from(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|one| one.0.iter().map(|chunk| chunk.0));
        !ours.eq(theirs)
    }

    /// What goes in [`Buffer::chunks`].
    pub fn frames(&self) -> Vec<Frame> {
        self.0.iter().map(|chunk| chunk.1).collect()
    }
}

/// Writes the two files of one folder, for any number of threads. It keeps no file open.
pub struct Store(Mutex<State>);

struct State {
    place: fn(File) -> File,
    crew: Crew,
    /// What is left of the budget, until something does not fit.
    room: Option<u64>,
    /// The length of the file of chunks.
    end: u64,
    known: HashMap<Hash, Frame>,
}

impl State {
    fn spend(&mut self, bytes: usize) -> Result<(), SaveError> {
        self.room = self.room.and_then(|room| room.checked_sub(bytes as u64));
        self.room.map(drop).ok_or(SaveError::Budget)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Store {
    /// A store whose files may take `budget` bytes together.
    pub fn new(budget: u64) -> Self {
        Self::placing(budget, |file| file, parallel::ordinary_crew)
    }

    /// Like [`Self::new`]. `place` moves each file that it opens to another descriptor, and
    /// `crew` starts its threads.
    pub fn placing(budget: u64, place: fn(File) -> File, crew: Crew) -> Self {
        Self(Mutex::new(State {
            place,
            crew,
            room: Some(budget),
            end: 0,
            known: HashMap::new(),
        }))
    }

    /// Whether nothing more will be saved.
    pub fn is_spent(&self) -> bool {
        lock(&self.0).room.is_none()
    }

    /// Saves `bytes` bytes. `fill` is given each chunk's offset in turn, on the calling thread, with
    /// no lock held.
    pub fn save(
        &self,
        folder: &Path,
        bytes: u64,
        mut fill: impl FnMut(u64, &mut [u8]) -> Result<(), SourceError>,
    ) -> Result<Contents, SaveError> {
        let mut options = File::options();
        let options = options.write(true).create(true).truncate(false);
        let place = lock(&self.0).place;
        let file = place(options.open(folder.join(CHUNKS_FILE))?);
        let count = bytes.div_ceil(CHUNK_BYTES as u64);
        let mut read = |index: u64, chunk: &mut Vec<u8>| {
            let offset = index * CHUNK_BYTES as u64;
            chunk.resize((bytes - offset).min(CHUNK_BYTES as u64) as usize, 0);
            fill(offset, chunk).map_err(SaveError::Source)
        };
        if count >= CHUNKS_FOR_THREADS {
            let cores = thread::available_parallelism().map_or(1, usize::from);
            let crew = (lock(&self.0).crew, cores.min(WORKERS));
            let put = |chunk: &[u8], compressor: &mut _| self.put(&file, chunk, compressor);
            if let Some(result) = parallel::each_chunk(crew, count, &mut read, put) {
                return result.map(Contents);
            }
        }
        let (mut chunk, mut compressor) = (Vec::new(), None);
        let chunks = (0..count).map(|index| {
            read(index, &mut chunk)?;
            self.put(&file, &chunk, &mut compressor)
        });
        chunks.collect::<Result<_, _>>().map(Contents)
    }

    pub(crate) fn put(
        &self,
        file: &File,
        chunk: &[u8],
        compressor: &mut Option<Compressor<'static>>,
    ) -> Result<(Hash, Frame), SaveError> {
        let mut hash = Hash::default();
        hash.copy_from_slice(&blake3::hash(chunk).as_bytes()[..size_of::<Hash>()]);
        if let Some(&frame) = lock(&self.0).known.get(&hash) {
            return Ok((hash, frame));
        }
        let compressor = match compressor {
            Some(compressor) => compressor,
            None => compressor.insert(Compressor::new(LEVEL)?),
        };
        compressor.include_checksum(true)?;
        let packed = compressor.compress(chunk)?;

        let mut state = lock(&self.0);
        if let Some(&frame) = state.known.get(&hash) {
            return Ok((hash, frame));
        }
        state.spend(packed.len())?;
        file.write_all_at(&packed, state.end)?;
        let frame = Frame(state.end, packed.len() as u32);
        state.end += packed.len() as u64;
        if state.known.len() == REMEMBERED_CHUNKS {
            state.known.clear();
        }
        state.known.insert(hash, frame);
        Ok((hash, frame))
    }

    /// Adds a buffer whose chunks were saved to the index.
    pub fn list(&self, folder: &Path, buffer: &Buffer) -> Result<(), SaveError> {
        let mut line = serde_json::to_vec(buffer).map_err(io::Error::from)?;
        line.push(b'\n');
        let mut state = lock(&self.0);
        state.spend(line.len())?;
        let mut options = File::options();
        let options = options.append(true).create(true);
        let mut file = (state.place)(options.open(folder.join(INDEX_FILE))?);
        let length = file.metadata()?.len();
        Ok(file
            .write_all(&line)
            .inspect_err(|_| _ = file.set_len(length))?)
    }
}
