//! Checks a capsule from end to end, and then reads its blocks on demand.

use crate::capsule::flaw::Flaw;
use crate::capsule::framing::{self, *};
use crate::capsule::{Buffer, Ending, Launch, limits};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// Why a capsule cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", path.display())]
pub struct Error {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub cause: Cause,
}

/// What is wrong with a file.
#[derive(Debug, thiserror::Error)]
pub enum Cause {
    /// The system refused.
    #[error("{0}")]
    Io(#[from] std::io::Error),
    /// It is something else.
    #[error("it is not a capsule; `cutape run --capture KERNEL` writes those")]
    NotACapsule,
    /// It has another version.
    #[error("it has format version {0}, and this cutape reads version {VERSION}; try a newer one")]
    Version(u32),
    /// The writer never completed the "before" half.
    #[error("it is unfinished: the program is still writing it, or ended before the launch")]
    Unfinished,
    /// Its end is missing.
    #[error("it is damaged: it is cut short, at {found} of {expected} bytes")]
    Cut {
        /// Its size.
        found: u64,
        /// The size that it should have.
        expected: u64,
    },
    /// Its bytes are not those that were written, or make no sense.
    #[error("it is damaged at byte {at}: {why}")]
    Damaged {
        /// Where the record starts.
        at: u64,
        /// What is wrong there.
        why: String,
    },
}

fn damaged(at: u64, why: impl ToString) -> Cause {
    let why = why.to_string();
    Cause::Damaged { at, why }
}

/// One side of the launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    /// What the kernel was given.
    Before,
    /// What it left. The same as `Before` unless the launch is [`Ending::Completed`].
    After,
}

/// Where a block's compressed bytes lie.
#[derive(Clone, Copy, Debug)]
struct Stored {
    at: u64,
    length: u32,
    digest: Digest,
}

/// An open capsule whose checksums all hold.
#[derive(Debug)]
pub struct Capsule {
    path: PathBuf,
    file: File,
    launch: Launch,
    index: Index,
}

#[derive(Debug, Default)]
struct Index {
    code: Vec<Stored>,
    buffers: Vec<Buffer>,
    /// For each buffer, each block before and after the launch.
    blocks: Vec<Vec<[Stored; 2]>>,
    launch: Option<Launch>,
    last_changed: Option<(usize, usize)>,
    ending: Option<Ending>,
}

impl Capsule {
    /// Opens a capsule and checks all of it.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::scan(path).map_err(|cause| Error {
            path: path.to_owned(),
            cause,
        })
    }

    fn scan(path: &Path) -> Result<Self, Cause> {
        // Opening a pipe could wait for ever.
        if !path.metadata()?.is_file() {
            return Err(Cause::NotACapsule);
        }
        let file = File::open(path)?;
        let (end, size) = read_header(&file)?;
        let mut index = Index::default();
        let mut payload = Vec::new();
        let mut at = HEADER_BYTES as u64;
        while at < end {
            let kind = read_record(&file, at, end, &mut payload)?;
            index
                .take(kind, at, &payload)
                .map_err(|why| damaged(at, why))?;
            at += (RECORD_HEAD_BYTES + payload.len()) as u64;
        }
        // With no ending, what lies past `end` is an "after" half that the writer did not finish.
        match (index.launch.take(), index.ending, index.last_changed) {
            (None, ..) => Err(damaged(end, "it holds no launch")),
            (_, None | Some(Ending::Failed(_)), Some(_)) => Err(damaged(
                end,
                "it holds results of a launch that did not end",
            )),
            (_, Some(_), _) if size > end => Err(damaged(end, "other bytes follow its end")),
            (Some(launch), ..) => Ok(Self {
                path: path.to_owned(),
                file,
                launch,
                index,
            }),
        }
    }

    /// The file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The launch.
    pub fn launch(&self) -> &Launch {
        &self.launch
    }

    /// The buffers.
    pub fn buffers(&self) -> &[Buffer] {
        &self.index.buffers
    }

    /// `None` if the kernel hung, or the program died before its results were saved.
    pub fn ending(&self) -> Option<Ending> {
        self.index.ending
    }

    /// The module's image, as the program gave it to the driver.
    pub fn code(&self) -> Result<Vec<u8>, Error> {
        let mut code = Vec::new();
        for stored in &self.index.code {
            code.extend(self.unpack(stored, None)?);
        }
        Ok(code)
    }

    /// The digest of a block. Panics if there is no such buffer or block.
    pub fn digest(&self, buffer: usize, when: When, block: usize) -> Digest {
        self.index.blocks[buffer][block][when as usize].digest
    }

    /// The bytes of a block. Panics if there is no such buffer or block.
    pub fn block(&self, buffer: usize, when: When, block: usize) -> Result<Vec<u8>, Error> {
        let (_, length) = self.index.buffers[buffer].block(block);
        self.unpack(
            &self.index.blocks[buffer][block][when as usize],
            Some(length),
        )
    }

    /// The bytes of a buffer, a block at a time.
    pub fn contents(
        &self,
        buffer: usize,
        when: When,
    ) -> impl Iterator<Item = Result<Vec<u8>, Error>> {
        (0..self.index.buffers[buffer].blocks()).map(move |block| self.block(buffer, when, block))
    }

    /// The size of those blocks of a buffer that the launch changed.
    pub fn changed_bytes(&self, buffer: usize) -> u64 {
        let blocks = self.index.blocks[buffer].iter().enumerate();
        blocks
            .filter(|(_, [before, after])| before.digest != after.digest)
            .map(|(block, _)| self.index.buffers[buffer].block(block).1 as u64)
            .sum()
    }

    fn unpack(&self, stored: &Stored, length: Option<usize>) -> Result<Vec<u8>, Error> {
        let unpack = || {
            let mut packed = vec![0; stored.length as usize];
            self.file.read_exact_at(&mut packed, stored.at)?;
            zstd::bulk::decompress(&packed, length.unwrap_or(BLOCK_BYTES))
                .ok()
                .filter(|plain| length.is_none_or(|length| plain.len() == length))
                .filter(|plain| digest(plain) == stored.digest)
                .ok_or_else(|| damaged(stored.at, "a block does not unpack to what it held"))
        };
        unpack().map_err(|cause| Error {
            path: self.path.clone(),
            cause,
        })
    }
}

/// Returns how much of the file is complete, and its size.
fn read_header(file: &File) -> Result<(u64, u64), Cause> {
    let found = file.metadata()?.len();
    let mut header = [0; HEADER_BYTES];
    file.read_exact_at(&mut header[..found.min(HEADER_BYTES as u64) as usize], 0)?;
    let version = u32::from_le_bytes(field(&header, MAGIC.len()));
    let end = u64::from_le_bytes(field(&header, MAGIC.len() + 4));
    let expected = end.max(HEADER_BYTES as u64);
    Err(if !header.starts_with(&MAGIC) {
        Cause::NotACapsule
    } else if found < HEADER_BYTES as u64 {
        Cause::Cut { found, expected }
    } else if version != VERSION {
        Cause::Version(version)
    } else if header[..] != framing::header(end) {
        damaged(0, "the header's checksum is wrong")
    } else if end == 0 {
        Cause::Unfinished
    } else if found < end {
        Cause::Cut { found, expected }
    } else {
        return Ok((end, found));
    })
}

fn read_record(file: &File, at: u64, end: u64, payload: &mut Vec<u8>) -> Result<Kind, Cause> {
    let too_long = || damaged(at, "a record has an impossible length");
    let room = (end - at).checked_sub(RECORD_HEAD_BYTES as u64);
    let room = room.ok_or_else(too_long)?;
    let mut head = [0; RECORD_HEAD_BYTES];
    file.read_exact_at(&mut head, at)?;
    let length = u32::from_le_bytes(field(&head, 4)) as usize;
    if length > limits::RECORD_BYTES || length as u64 > room {
        return Err(too_long());
    }
    payload.resize(length, 0);
    file.read_exact_at(payload, at + RECORD_HEAD_BYTES as u64)?;
    let kind = field(&head, 0);
    if head[..] != record_head(at, kind, payload) {
        return Err(damaged(at, "a record's checksum is wrong"));
    }
    Ok(kind)
}

/// A block's buffer and index, and where its bytes lie.
fn block(at: u64, payload: &[u8]) -> Result<((usize, usize), Stored), Flaw> {
    let length = payload.len().checked_sub(BLOCK_HEAD_BYTES);
    let stored = Stored {
        at: at + (RECORD_HEAD_BYTES + BLOCK_HEAD_BYTES) as u64,
        length: length.ok_or(Flaw::Impossible("a block is too short"))? as u32,
        digest: field(payload, 8),
    };
    let number = |at| u32::from_le_bytes(field(payload, at)) as usize;
    Ok(((number(0), number(4)), stored))
}

impl Index {
    /// The next block that the newest buffer lacks.
    fn awaited(&self) -> Option<(usize, usize)> {
        let number = self.buffers.len().checked_sub(1)?;
        let count = self.blocks[number].len();
        (count < self.buffers[number].blocks()).then_some((number, count))
    }

    fn take(&mut self, kind: Kind, at: u64, payload: &[u8]) -> Result<(), Flaw> {
        let (launched, awaited) = (self.launch.is_some(), self.awaited());
        match kind {
            _ if self.ending.is_some() || awaited.is_some() != (kind == BEFORE) => {
                return Err(Flaw::Misplaced);
            }
            CODE | BUFFER | LAUNCH if launched => return Err(Flaw::Misplaced),
            AFTER | ENDING if !launched => return Err(Flaw::Misplaced),
            CODE => {
                let (place, stored) = block(at, payload)?;
                if place != (0, self.code.len()) {
                    return Err(Flaw::Misplaced);
                }
                if (self.code.len() * BLOCK_BYTES) as u64 >= limits::CODE_BYTES {
                    return Err(Flaw::ModuleSize);
                }
                self.code.push(stored);
            }
            BUFFER => {
                let buffer: Buffer = serde_json::from_slice(payload)?;
                buffer.check(self.buffers.len())?;
                self.buffers.push(buffer);
                self.blocks.push(Vec::new());
            }
            BEFORE => {
                let (place, stored) = block(at, payload)?;
                if Some(place) != awaited {
                    return Err(Flaw::Misplaced);
                }
                self.blocks[place.0].push([stored; 2]);
            }
            LAUNCH => {
                let launch: Launch = serde_json::from_slice(payload)?;
                launch.check(&self.buffers)?;
                self.launch = Some(launch);
            }
            AFTER => {
                let (place, stored) = block(at, payload)?;
                let sides = self
                    .blocks
                    .get_mut(place.0)
                    .and_then(|b| b.get_mut(place.1));
                let sides = sides.filter(|_| Some(place) > self.last_changed);
                sides.ok_or(Flaw::Misplaced)?[When::After as usize] = stored;
                self.last_changed = Some(place);
            }
            ENDING => self.ending = Some(serde_json::from_slice(payload)?),
            // Later writers may add records that a replay can do without.
            _ => {}
        }
        Ok(())
    }
}
