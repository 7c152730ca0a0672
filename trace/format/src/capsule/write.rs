//! Writes a capsule block by block, holding one block and 16 bytes for each earlier one.

use crate::capsule::framing::{self, BLOCK_BYTES, BLOCK_HEAD_BYTES, Digest, Kind, digest};
use crate::capsule::{Buffer, Ending, Launch, limits};
use serde::Serialize;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// The traced program waits for the writer, so speed counts most.
const COMPRESSION_LEVEL: i32 = 1;

/// A capsule whose "before" half is being written. Dropping it removes the file.
pub struct Writer {
    records: Records,
    draft: Draft,
    buffers: Vec<Buffer>,
    digests: Vec<Vec<Digest>>,
}

/// A capsule that can be replayed, and awaits its "after" half. Dropping it keeps the file.
pub struct Armed {
    records: Records,
    buffers: Vec<Buffer>,
    digests: Vec<Vec<Digest>>,
}

struct Draft(Option<PathBuf>);

impl Drop for Draft {
    fn drop(&mut self) {
        if let Some(path) = &self.0 {
            _ = std::fs::remove_file(path);
        }
    }
}

fn refused(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, why)
}

impl Writer {
    /// Makes a new file that only its owner can read, and writes the module's image into it.
    pub fn create(path: &Path, code: &[u8]) -> io::Result<Self> {
        Self::create_with(path, code, |file| file)
    }

    /// Like [`Self::create`]. `place` moves the file to another descriptor.
    pub fn create_with(path: &Path, code: &[u8], place: fn(File) -> File) -> io::Result<Self> {
        if code.len() as u64 > limits::CODE_BYTES {
            let limit = limits::CODE_BYTES;
            return Err(refused(format!("the module has more than {limit} bytes")));
        }
        let compressor = zstd::bulk::Compressor::new(COMPRESSION_LEVEL)?;
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)
            .map(place)?;
        let draft = Draft(Some(path.to_owned()));
        file.write_all_at(&framing::header(0), 0)?;
        let mut records = Records {
            file,
            end: framing::HEADER_BYTES as u64,
            compressor,
            payload: Vec::new(),
        };
        for (index, block) in code.chunks(BLOCK_BYTES).enumerate() {
            records.block(framing::CODE, (0, index), digest(block), block)?;
        }
        Ok(Self {
            records,
            draft,
            buffers: Vec::new(),
            digests: Vec::new(),
        })
    }

    /// Adds a buffer and returns its index. `read` fills each block in turn, given its offset.
    ///
    /// After an error the capsule is as it was, so the buffer can be left out with a remark.
    pub fn add(
        &mut self,
        buffer: Buffer,
        mut read: impl FnMut(u64, &mut [u8]) -> io::Result<()>,
    ) -> io::Result<usize> {
        let (number, start) = (self.buffers.len(), self.records.end);
        buffer.check(number).map_err(refused)?;
        let mut write = || -> io::Result<Vec<Digest>> {
            self.records.json(framing::BUFFER, &buffer)?;
            let mut bytes = vec![0; buffer.block(0).1];
            (0..buffer.blocks())
                .map(|index| {
                    let (offset, length) = buffer.block(index);
                    let block = &mut bytes[..length];
                    read(offset, block)?;
                    let digest = digest(block);
                    self.records
                        .block(framing::BEFORE, (number, index), digest, block)?;
                    Ok(digest)
                })
                .collect()
        };
        let digests = write().inspect_err(|_| self.records.end = start)?;
        self.digests.push(digests);
        self.buffers.push(buffer);
        Ok(number)
    }

    /// The buffers so far.
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// Completes the "before" half. From here on the file survives the death of the process.
    pub fn arm(mut self, launch: &Launch) -> io::Result<Armed> {
        launch.check(&self.buffers).map_err(refused)?;
        self.records.json(framing::LAUNCH, launch)?;
        self.records.commit()?;
        self.draft.0 = None;
        Ok(Armed {
            records: self.records,
            buffers: self.buffers,
            digests: self.digests,
        })
    }
}

impl Armed {
    /// Reads every buffer again and appends the blocks that changed. Returns the file's size.
    ///
    /// `read` is given a buffer's index and a block's offset. After an error the "before" half stands.
    pub fn completed(
        mut self,
        mut read: impl FnMut(usize, u64, &mut [u8]) -> io::Result<()>,
    ) -> io::Result<u64> {
        let mut bytes = vec![0; BLOCK_BYTES];
        for (number, (buffer, digests)) in self.buffers.iter().zip(&self.digests).enumerate() {
            for (index, before) in digests.iter().enumerate() {
                let (offset, length) = buffer.block(index);
                let block = &mut bytes[..length];
                read(number, offset, block)?;
                let after = digest(block);
                if after != *before {
                    self.records
                        .block(framing::AFTER, (number, index), after, block)?;
                }
            }
        }
        self.end(Ending::Completed)
    }

    /// Notes the `CUresult` with which the launch failed. Returns the file's size.
    pub fn failed(self, status: u32) -> io::Result<u64> {
        self.end(Ending::Failed(status))
    }

    fn end(mut self, ending: Ending) -> io::Result<u64> {
        self.records.json(framing::ENDING, &ending)?;
        self.records.commit()?;
        Ok(self.records.end)
    }
}

struct Records {
    file: File,
    end: u64,
    compressor: zstd::bulk::Compressor<'static>,
    payload: Vec<u8>,
}

impl Records {
    fn json(&mut self, kind: Kind, value: &impl Serialize) -> io::Result<()> {
        self.payload = serde_json::to_vec(value)?;
        self.append(kind, self.payload.len())
    }

    fn block(
        &mut self,
        kind: Kind,
        (buffer, index): (usize, usize),
        digest: Digest,
        bytes: &[u8],
    ) -> io::Result<()> {
        let room = BLOCK_HEAD_BYTES + zstd::zstd_safe::compress_bound(bytes.len());
        self.payload.resize(room.max(self.payload.len()), 0);
        let (head, body) = self.payload.split_at_mut(BLOCK_HEAD_BYTES);
        head[..4].copy_from_slice(&(buffer as u32).to_le_bytes());
        head[4..8].copy_from_slice(&(index as u32).to_le_bytes());
        head[8..].copy_from_slice(&digest);
        let length = self.compressor.compress_to_buffer(bytes, body)?;
        self.append(kind, BLOCK_HEAD_BYTES + length)
    }

    fn append(&mut self, kind: Kind, length: usize) -> io::Result<()> {
        if length > limits::RECORD_BYTES {
            let limit = limits::RECORD_BYTES;
            return Err(refused(format!("a record has more than {limit} bytes")));
        }
        let payload = &self.payload[..length];
        for part in [&framing::record_head(self.end, kind, payload), payload] {
            self.file.write_all_at(part, self.end)?;
            self.end += part.len() as u64;
        }
        Ok(())
    }

    /// The header says how much is complete, which tells a killed writer from a cut file.
    fn commit(&mut self) -> io::Result<()> {
        self.file.set_len(self.end)?;
        self.file.write_all_at(&framing::header(self.end), 0)
    }
}
