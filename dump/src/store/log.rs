//! Appends to `log.txt`, and at the run's bound drops the lines in its middle.

use crate::os::{self, descriptors::Mark, lock};
use crate::os::{helpers::Background, threads::Exclusive};
use crate::store::burst::{self, Burst};
use crate::store::kept_file::KeptFile;
use crate::store::space::{Space, on_disk};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Mutex, RwLock};
use std::time::Duration;

/// Space is claimed in steps of an eighth of the log, between these.
const SMALLEST_STEP: u64 = 16 << 10;
const LARGEST_STEP: u64 = 1 << 20;
/// A cut keeps the first quarter of the log, and its last quarter up to this.
const LONGEST_END: u64 = 256 << 10;
const HELD_BYTES: usize = 32 << 10;
const CUT: &[u8] = b"... lines are missing here, because the run reached its bound on disk ...\n";

pub struct Log {
    file: KeptFile,
    space: Space,
    extent: Mutex<Extent>,
    /// Threads write at the same time, and a cut waits for them. It is taken only under `extent`.
    writers: RwLock<()>,
    /// The process whose lines these are.
    owner: u32,
}

#[derive(Default)]
struct Extent {
    length: u64,
    claimed: u64,
    /// The length of the start that every cut keeps, from the first on.
    start: Option<u64>,
    burst: Burst,
    /// The lines at its end that are still to be written.
    held: Vec<u8>,
}

/// What became of the lines before new ones.
pub enum Earlier {
    AsBefore,
    FirstCut,
}

impl Log {
    pub fn create(path: PathBuf, space: Space) -> io::Result<Self> {
        File::create_new(&path)?;
        Ok(Self {
            file: KeptFile::open(path, File::options().read(true).append(true), Mark::Log)?,
            space,
            extent: Mutex::default(),
            writers: RwLock::default(),
            owner: std::process::id(),
        })
    }

    /// Appends whole lines. They are written at once, with those before them, unless `may_wait` agrees.
    #[inline(always)]
    pub fn append(
        &self,
        lines: &[u8],
        may_wait: impl FnOnce(&mut Burst) -> bool,
    ) -> io::Result<Earlier> {
        let _exclusive = Exclusive::begin();
        let (mut extent, bytes) = (lock(&self.extent), lines.len() as u64);
        let (waits, mut earlier) = (may_wait(&mut extent.burst), Earlier::AsBefore);
        if extent.length + bytes > extent.claimed {
            self.release(&mut extent)?;
            earlier = self.make_room(&mut extent, bytes)?;
        } else if extent.held.len() + lines.len() > HELD_BYTES {
            self.release(&mut extent)?;
        }
        extent.length += bytes;
        if (waits || !extent.held.is_empty()) && lines.len() <= HELD_BYTES {
            extent.held.extend_from_slice(lines);
            if !waits {
                self.release(&mut extent)?;
            }
        } else if !lines.is_empty() {
            let _writing = self.writers.read();
            drop(extent);
            self.write(lines)?;
        }
        Ok(earlier)
    }

    /// Writes the lines that wait, and all later ones at once.
    ///
    /// At exit, a thread that a signal handler has stopped for good may have the lock. A child that
    /// was forked without handlers has a copy of its parent's lines.
    pub fn end_bursts(&self) -> io::Result<()> {
        let _exclusive = Exclusive::begin();
        let tries = if self.owner == std::process::id() {
            1000
        } else {
            0
        };
        for _ in 0..tries {
            if let Ok(mut extent) = self.extent.try_lock() {
                extent.burst.forbid();
                return self.release(&mut extent);
            }
            os::clock::sleep(Duration::from_micros(200));
        }
        Ok(())
    }

    #[inline(never)]
    fn release(&self, Extent { held, .. }: &mut Extent) -> io::Result<()> {
        let written = (!held.is_empty()).then(|| self.write(held));
        held.clear();
        written.unwrap_or(Ok(()))
    }

    /// Writes with one system call, so that a kill leaves no part of a line.
    #[inline(always)]
    fn write(&self, lines: &[u8]) -> io::Result<()> {
        (self.file.descriptor.append_quickly(lines)).map_or(Ok(()), |rest| self.append_slowly(rest))
    }

    #[cold]
    fn append_slowly(&self, lines: &[u8]) -> io::Result<()> {
        self.file.with(|mut file| file.write_all(lines))
    }

    #[cold]
    fn make_room(&self, extent: &mut Extent, bytes: u64) -> io::Result<Earlier> {
        let step = on_disk(
            (extent.claimed / 8)
                .clamp(SMALLEST_STEP, LARGEST_STEP)
                .max(bytes),
        );
        if let Ok(claim) = self.space.claim_growth(extent.claimed, step) {
            claim.keep();
            extent.claimed += step;
            return Ok(Earlier::AsBefore);
        }
        let mut earlier = Earlier::AsBefore;
        if extent.length >= SMALLEST_STEP / 2 {
            let is_first = extent.start.is_none();
            let _alone = self.writers.write();
            self.file.with(|file| extent.cut(file))?;
            if is_first {
                self.space.count_stopped_file();
                earlier = Earlier::FirstCut;
            }
        }
        let lacking = on_disk((extent.length + bytes).saturating_sub(extent.claimed));
        self.space.claim_essential(lacking)?.keep();
        extent.claimed += lacking;
        Ok(earlier)
    }

    /// Takes no lock, so a forked child may call it.
    pub fn close(&self) {
        self.file.descriptor.close();
    }
}

/// Writes the lines that wait, for as long as a burst lasts.
///
/// The program may be between calls and closing descriptors, so this opens and reports nothing.
/// Lines that need more are left for the next call.
impl Background for Log {
    fn run(&self) {
        loop {
            os::clock::sleep(burst::PERIOD);
            let Extent { burst, held, .. } = &mut *lock(&self.extent);
            if !held.is_empty() {
                let left = (self.file.descriptor.append_quickly(held)).map_or(0, <[u8]>::len);
                held.drain(..held.len() - left);
            }
            if !held.is_empty() {
                burst.forbid();
            }
            if !burst.goes_on() {
                return;
            }
        }
    }
}

impl Extent {
    fn cut(&mut self, mut file: &File) -> io::Result<()> {
        let length = file.metadata()?.len();
        let mut bytes = vec![0; (length / 4).min(LONGEST_END) as usize];
        // Where the first call's line begins, of those after an offset. Its notes are indented.
        let mut next_call = |from: u64| {
            file.read_exact_at(&mut bytes, from)?;
            let found = (bytes.windows(2)).position(|pair| pair[0] == b'\n' && pair[1] != b' ');
            io::Result::Ok(found.map(|at| at + 1))
        };
        let start = match self.start {
            Some(start) => start.min(length),
            None => next_call(length / 4)?.map_or(0, |at| length / 4 + at as u64),
        };
        let skipped = next_call(length - (length / 4).min(LONGEST_END))?;
        let end = skipped.map_or(&[][..], |at| &bytes[at..]);
        // No signal but SIGKILL may end the program while the newest lines are only in memory.
        let _blocked = os::BlockedSignals::all();
        file.set_len(start)?;
        self.start = Some(start);
        self.length = start + (CUT.len() + end.len()) as u64;
        file.write_all(CUT)?;
        file.write_all(end)
    }
}
