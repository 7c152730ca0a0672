//! Lists a folder's saved buffers, and streams the bytes of one.

use crate::buffers::limits::{CHUNK_BYTES, FRAME_BYTES, LINE_BYTES};
use crate::buffers::{Buffer, CHUNKS_FILE, Frame, INDEX_FILE};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use zstd::bulk::Decompressor;

/// Small tensors share a few chunks, which are read again and again.
const KEPT_CHUNKS: usize = 8;

/// A file that cannot be read, or is damaged.
#[derive(Debug, thiserror::Error)]
#[error("{} {what}", path.display())]
pub struct ReadError {
    path: PathBuf,
    what: String,
}

impl ReadError {
    /// Whether the file lies in this folder.
    pub fn is_in(&self, folder: &Path) -> bool {
        self.path.parent() == Some(folder)
    }
}

fn error(path: &Path, what: String) -> ReadError {
    let path = path.to_owned();
    ReadError { path, what }
}

/// Opening a pipe of the same name would never return.
fn open_plain(path: &Path) -> Result<File, ReadError> {
    let open = || match path.metadata()?.is_file() {
        true => File::open(path),
        false => Err(io::Error::other("it is not a plain file")),
    };
    open().map_err(|cause| error(path, format!("cannot be read: {cause}")))
}

/// One item for each line of a folder's index. A folder with no index has none.
pub fn list(folder: &Path) -> impl Iterator<Item = Result<Buffer, ReadError>> + use<> {
    let path = folder.join(INDEX_FILE);
    let mut input = path.exists().then(|| open_plain(&path).map(BufReader::new));
    (1u64..).map_while(move |number| {
        let mut file = match input.take()? {
            Ok(file) => file,
            Err(error) => return Some(Err(error)),
        };
        let damaged = |cause| error(&path, format!("is damaged at line {number}: {cause}"));
        let mut line = Vec::new();
        match (&mut file).take(LINE_BYTES).read_until(b'\n', &mut line) {
            Ok(0) => return None,
            Ok(_) if line.ends_with(b"\n") => input = Some(Ok(file)),
            Ok(_) => return Some(Err(damaged("the line has no end".to_owned()))),
            Err(cause) => return Some(Err(damaged(cause.to_string()))),
        }
        Some(match serde_json::from_slice::<Buffer>(&line) {
            Ok(buffer)
                if buffer.bytes.div_ceil(CHUNK_BYTES as u64) == buffer.chunks.len() as u64 =>
            {
                Ok(buffer)
            }
            Ok(_) => Err(damaged("its chunks do not add up to its size".to_owned())),
            Err(_) => Err(damaged("it does not describe a buffer".to_owned())),
        })
    })
}

/// Reads the saved buffers of one folder, and keeps the chunks that it read last.
pub struct Chunks {
    path: PathBuf,
    file: Option<File>,
    decompressor: Decompressor<'static>,
    packed: Vec<u8>,
    /// The newest last.
    unpacked: Vec<(Frame, Vec<u8>)>,
}

impl Chunks {
    /// Opens nothing until the first read.
    pub fn of(folder: &Path) -> Self {
        Self {
            path: folder.join(CHUNKS_FILE),
            file: None,
            decompressor: Decompressor::default(),
            packed: Vec::new(),
            unpacked: Vec::new(),
        }
    }

    /// Gives `take` the bytes in `range` of a buffer, in order, at most a chunk at a time.
    pub fn read<E: From<ReadError>>(
        &mut self,
        buffer: &Buffer,
        range: Range<u64>,
        mut take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let step = CHUNK_BYTES as u64;
        let first = (range.start / step) as usize;
        let starts = (first as u64 * step..buffer.bytes.min(range.end)).step_by(CHUNK_BYTES);
        for (start, &frame) in starts.zip(buffer.chunks.iter().skip(first)) {
            let length = (buffer.bytes - start).min(step);
            let [from, to] =
                [range.start, range.end].map(|at| at.saturating_sub(start).min(length));
            if from < to {
                take(&self.unpack(frame, length)?[from as usize..to as usize])?;
            }
        }
        Ok(())
    }

    fn unpack(&mut self, frame: Frame, length: u64) -> Result<&[u8], ReadError> {
        let (Frame(offset, stored), path) = (frame, &self.path);
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(open_plain(path)?),
        };
        let kept = self.unpacked.iter().position(|(own, _)| *own == frame);
        let mut chunk = match kept.or((self.unpacked.len() == KEPT_CHUNKS).then_some(0)) {
            Some(place) => self.unpacked.remove(place).1,
            None => Vec::with_capacity(CHUNK_BYTES),
        };
        let mut unpack = || {
            if kept.is_none() {
                self.packed.resize(FRAME_BYTES.min(stored as usize), 0);
                file.read_exact_at(&mut self.packed, offset)?;
                (self.decompressor).decompress_to_buffer(&self.packed, &mut chunk)?;
            }
            match chunk.len() as u64 == length {
                true => Ok(()),
                false => Err(io::Error::other("the chunk has the wrong length")),
            }
        };
        unpack().map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => error(path, format!("is cut off near byte {offset}")),
            _ => error(path, format!("is damaged at byte {offset}: {cause}")),
        })?;
        self.unpacked.push((frame, chunk));
        Ok(&self.unpacked[self.unpacked.len() - 1].1)
    }
}
