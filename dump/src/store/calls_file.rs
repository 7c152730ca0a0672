//! Hands out mapped regions of `calls.bin`, and under `--keep` uses the oldest again.

use crate::os::descriptors::to_high_number;
use crate::os::{self, NoWaitOnce, clock, cpu, lock, mapping};
use crate::store::region::Region;
use std::collections::VecDeque;
use std::fs::{File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use trace_format::atomic_file;
use trace_format::block::{Anchor, FileHeader, PAGE};

/// A thread's first region. Most threads make few calls.
pub const SMALLEST_REGION: usize = 16 << 10;
/// Regions double up to this, which bounds the resident memory of many threads.
const LARGEST_REGION: usize = 512 << 10;
/// While there are no more threads than this, theirs grow on to [`LARGEST_GROWTH`]. Each block
/// repeats a thread's launches and queries in full, so fewer blocks are cheaper.
const FEW_THREADS: usize = 8;
/// Under `--keep` all regions have one size. A launch with the most parameter bytes fits in it.
const SMALLEST_KEPT_REGION: usize = 64 << 10;
/// The file grows by a quarter of its length, up to this. Growing and mapping take locks of the
/// whole file and process, on which threads would otherwise queue for each region.
const LARGEST_GROWTH: usize = 2 << 20;
/// How many regions of ended threads stay mapped for new threads to fill.
const SPARE_REGIONS: usize = 16;

/// Counts a thread as one that holds a region, for as long as it lives.
pub struct Member(());

static MEMBERS: AtomicUsize = AtomicUsize::new(0);

impl Member {
    pub fn join() -> Self {
        MEMBERS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }

    pub fn largest_region(&self) -> usize {
        match MEMBERS.load(Ordering::Relaxed) {
            ..=FEW_THREADS => LARGEST_GROWTH,
            _ => LARGEST_REGION,
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        MEMBERS.fetch_sub(1, Ordering::Relaxed);
    }
}

#[derive(Default)]
struct Space {
    /// Full regions, oldest first, each with the time at which it was given up.
    retired: VecDeque<(u64, u64)>,
    spare: Vec<Region>,
    /// The end of the file, mapped and not yet handed out. Never under `--keep`.
    fresh: Option<Region>,
    /// The size of all regions that were ever retired.
    retired_bytes: u64,
}

/// How far the file has come under `--keep`.
pub struct Ring {
    /// The bytes that were ever retired.
    pub retired: u64,
    /// Those of them that are still there.
    pub history: u64,
    /// When the region that was dropped last had been retired.
    pub horizon: u64,
}

pub struct CallsFile {
    path: PathBuf,
    identity: (u64, u64),
    header: &'static [AtomicU64],
    start_ticks: u64,
    keep: Option<u64>,
    space: Mutex<Space>,
    anchoring: AtomicBool,
}

impl CallsFile {
    pub fn create(path: PathBuf, start: Anchor, keep: Option<u64>) -> io::Result<Self> {
        let mut page: Vec<u8> = FileHeader::encode(start)
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect();
        page.resize(PAGE, 0);
        let file = atomic_file::write(&path, atomic_file::ORDINARY, |file| {
            let mut file = to_high_number(file);
            file.write_all(&page).map(|()| file)
        })?;
        let about = file.metadata()?;
        let region = std::mem::ManuallyDrop::new(Region::map(&file, 0, PAGE)?);
        region.populate()?;
        Ok(Self {
            path,
            identity: (about.dev(), about.ino()),
            // SAFETY: the page is aligned, and is never unmapped.
            header: unsafe { std::slice::from_raw_parts(region.start.cast(), FileHeader::WORDS) },
            start_ticks: start.ticks,
            keep,
            space: Mutex::default(),
            anchoring: AtomicBool::new(false),
        })
    }

    /// Fails if a file is not the one that we made.
    pub fn check_identity(&self, about: Metadata) -> io::Result<()> {
        match (about.dev(), about.ino()) == self.identity {
            true => Ok(()),
            false => Err(io::Error::other("the folder was replaced")),
        }
    }

    fn kept_region_size(&self) -> Option<usize> {
        Some((self.keep? as usize / 32 / PAGE * PAGE).clamp(SMALLEST_KEPT_REGION, LARGEST_REGION))
    }

    /// The most bytes that a record's body may have.
    pub fn largest_body(&self) -> usize {
        self.kept_region_size()
            .unwrap_or(trace_format::limits::BLOCK_BYTES)
            - PAGE
    }

    /// A region with `needed` bytes free, and `wished` if that is up to us.
    pub fn region(&self, needed: usize, wished: usize) -> io::Result<Region> {
        let mut space = lock(&self.space);
        if let Some(index) = space
            .spare
            .iter()
            .position(|spare| spare.size - spare.used >= needed)
        {
            return Ok(space.spare.swap_remove(index));
        }
        let size = wished.max(needed).next_multiple_of(PAGE);
        let region = match (self.kept_region_size(), space.fresh.take()) {
            (Some(size), _) => self.with_file(|file| self.next_in_ring(&mut space, file, size))?,
            (None, fresh) => {
                let mut fresh = match fresh.filter(|fresh| fresh.size >= needed) {
                    Some(fresh) => fresh,
                    None => self.with_file(|file| self.grow_ahead(file, size))?,
                };
                space.fresh = fresh.split_off(size);
                fresh
            }
        };
        drop(space);
        region.populate()?;
        region.mark_rest_free();
        Ok(region)
    }

    fn with_file(&self, work: impl FnOnce(&File) -> io::Result<Region>) -> io::Result<Region> {
        os::uninterrupted(|| {
            let file = to_high_number(File::options().read(true).write(true).open(&self.path)?);
            self.check_identity(file.metadata()?)?;
            let region = work(&file)?;
            // Had the program taken our number meanwhile, we would have mapped its file.
            if self.check_identity(file.metadata()?).is_err() {
                std::mem::forget(file);
                return Err(io::Error::other("the program reused our descriptor"));
            }
            Ok(region)
        })
    }

    fn length(&self) -> u64 {
        self.header[FileHeader::LENGTH].load(Ordering::Relaxed)
    }

    fn next_in_ring(&self, space: &mut Space, file: &File, size: usize) -> io::Result<Region> {
        // Idle threads each hold a region. However many they are, a quarter of the size is left for history.
        let history = (space.retired.len() * size) as u64;
        if self
            .keep
            .is_some_and(|keep| self.length() + size as u64 > keep && history >= keep / 4)
            && let Some((offset, retired_at)) = space.retired.pop_front()
        {
            self.header[FileHeader::HORIZON].store(retired_at, Ordering::Release);
            return Region::map(file, offset, size);
        }
        self.grow(file, size)
    }

    /// Grows by more than `size`, unless the disk or a limit leaves no room for that.
    fn grow_ahead(&self, file: &File, size: usize) -> io::Result<Region> {
        let ahead = (self.length() as usize / 4 / PAGE * PAGE).min(LARGEST_GROWTH);
        if ahead > size
            && let Ok(region) = self.grow(file, ahead)
        {
            return Ok(region);
        }
        self.grow(file, size)
    }

    /// The caller holds the lock of the space.
    fn grow(&self, file: &File, size: usize) -> io::Result<Region> {
        let length = self.length();
        mapping::reserve(file, length, size)?;
        self.header[FileHeader::LENGTH].store(length + size as u64, Ordering::Release);
        // Pages that a write brings into memory cost a third of those that faults bring in. If
        // this fails, faults still do it.
        static ZEROS: NoWaitOnce<Vec<u8>> = NoWaitOnce::new();
        let zeros = ZEROS.get_or_make(|| vec![0; LARGEST_REGION]);
        for at in (0..size).step_by(LARGEST_REGION) {
            let _ = file.write_at(&zeros[..LARGEST_REGION.min(size - at)], length + at as u64);
        }
        Region::map(file, length, size)
    }

    /// Takes back a region that is full.
    pub fn retire(&self, region: Region) {
        if self.keep.is_some() {
            let mut space = lock(&self.space);
            space.retired.push_back((region.offset, cpu::ticks()));
            space.retired_bytes += region.size as u64;
        }
        drop(region);
    }

    /// Takes back a region whose rest another thread can fill.
    pub fn pass_on(&self, region: Region) {
        let mut space = lock(&self.space);
        space.spare.push(region);
        let oldest = (space.spare.len() > SPARE_REGIONS).then(|| space.spare.remove(0));
        drop(space);
        oldest.into_iter().for_each(|region| self.retire(region));
    }

    pub fn ring(&self) -> Ring {
        let space = lock(&self.space);
        Ring {
            retired: space.retired_bytes,
            history: (space.retired.len() * self.kept_region_size().unwrap_or(0)) as u64,
            horizon: self.header[FileHeader::HORIZON].load(Ordering::Relaxed),
        }
    }

    pub fn count_lost_call(&self) {
        self.header[FileHeader::LOST].fetch_add(1, Ordering::Relaxed);
    }

    /// Notes the time in the header, and returns when that is next due. The longer the span since
    /// the start, the better a reader knows the counter's rate.
    #[cold]
    pub fn note_time(&self) -> u64 {
        let anchor = clock::anchor();
        if !self.anchoring.swap(true, Ordering::Acquire) {
            let unused = (self.header[FileHeader::WHICH].load(Ordering::Relaxed) + 1) & 1;
            for (word, value) in self.header[FileHeader::RECENT[unused as usize]..]
                .iter()
                .zip(anchor.words())
            {
                word.store(value, Ordering::Relaxed);
            }
            self.header[FileHeader::WHICH].store(unused, Ordering::Release);
            self.anchoring.store(false, Ordering::Release);
        }
        anchor.ticks
            + (anchor.ticks.saturating_sub(self.start_ticks) / 4).min(100 * cpu::MILLISECOND)
    }
}
