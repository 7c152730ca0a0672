//! Hands out mapped regions of `calls.bin`, and uses old ones again when it may not grow.

use crate::os::descriptors::{Mark, to_high_number};
use crate::os::mapping::{self, Mapping};
use crate::os::{NoWaitOnce, cpu, lock};
use crate::store::anchors::Anchors;
use crate::store::kept_file::KeptFile;
use crate::store::region::{Region, SEAL_BYTES};
use crate::store::space::{Claim, Space};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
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
/// A region is at most the file, or the space that the run has left, divided by this. So dropping one
/// loses little.
const REGIONS_IN_BOUND: u64 = 64;
/// A file that may not grow keeps its length divided by this as its start.
const KEPT_START: u64 = 8;

/// Counts a thread as one that holds a region, for as long as it lives.
pub struct Member(());

static MEMBERS: AtomicUsize = AtomicUsize::new(0);

impl Member {
    pub fn join() -> Self {
        MEMBERS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }

    pub fn are_any() -> bool {
        MEMBERS.load(Ordering::Relaxed) > 0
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

/// A region that is full.
#[derive(Clone, Copy)]
struct Retired {
    offset: u64,
    size: usize,
    /// When it was given up.
    ticks: u64,
}

#[derive(Default)]
struct Regions {
    /// Those that may be used again, oldest first.
    retired: VecDeque<Retired>,
    /// Their size.
    history: u64,
    /// Once the file was refused growth: the regions that begin before this offset are never dropped.
    start_ends: Option<u64>,
    /// That refusal, until it is reported.
    refusal: Option<io::Error>,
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
    pub file: KeptFile,
    pub anchors: Anchors,
    header: &'static [AtomicU64],
    keep: Option<u64>,
    space: Space,
    regions: Mutex<Regions>,
}

impl Regions {
    fn retire(&mut self, region: Retired, at: usize) {
        if self.start_ends.is_none_or(|end| region.offset >= end) {
            self.retired.insert(at, region);
            self.history += region.size as u64;
        }
    }
}

impl CallsFile {
    pub fn create(
        path: PathBuf,
        start: Anchor,
        keep: Option<u64>,
        space: Space,
    ) -> io::Result<Self> {
        let mut page: Vec<u8> = FileHeader::encode(start)
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect();
        page.resize(PAGE, 0);
        let file = atomic_file::write(&path, atomic_file::ORDINARY, |file| {
            let mut file = to_high_number(file);
            file.write_all(&page).map(|()| file)
        })?;
        let page = Mapping::of_file(&file, 0, PAGE)?;
        page.populate(page.start as _, PAGE)?;
        let words = std::mem::ManuallyDrop::new(page).start as *const AtomicU64;
        // SAFETY: the page is aligned, and is never unmapped.
        let header = unsafe { std::slice::from_raw_parts(words, PAGE / 8) };
        drop(file);
        Ok(Self {
            file: KeptFile::open(path, File::options().read(true).write(true), Mark::Calls)?,
            anchors: Anchors::new(header, start),
            header,
            keep,
            space,
            regions: Mutex::default(),
        })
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
        let mut regions = lock(&self.regions);
        if let Some(index) = (regions.spare.iter()).position(|spare| spare.room() >= needed) {
            return Ok(regions.spare.swap_remove(index));
        }
        let least = (needed + SEAL_BYTES).next_multiple_of(PAGE);
        let most = (self.space.left().max(self.length()) / REGIONS_IN_BOUND) as usize / PAGE * PAGE;
        let size =
            (self.kept_region_size()).unwrap_or(wished.min(most).max(SMALLEST_REGION).max(least));
        let region = match regions.fresh.take().filter(|fresh| fresh.size >= least) {
            Some(mut fresh) => {
                regions.fresh = fresh.split_off(size);
                fresh
            }
            None => (self.file).with(|file| self.next_region(&mut regions, file, least, size))?,
        };
        drop(regions);
        region.populate()?;
        Ok(region)
    }

    fn length(&self) -> u64 {
        self.header[FileHeader::LENGTH].load(Ordering::Relaxed)
    }

    /// A region of about `size` bytes, and at least `least`.
    fn next_region(
        &self,
        regions: &mut Regions,
        file: &File,
        least: usize,
        size: usize,
    ) -> io::Result<Region> {
        // Idle threads each hold a region. However many they are, a quarter of the size is left for history.
        let is_full = |keep| self.length() + size as u64 > keep && regions.history >= keep / 4;
        if self.keep.is_some_and(is_full)
            && let Some(region) = self.reuse(regions, file, least, size)?
        {
            return Ok(region);
        }
        let refusal = match self.grow_ahead(file, size) {
            Ok(mut region) => {
                regions.fresh = region.split_off(size);
                return Ok(region);
            }
            Err(refusal) => refusal,
        };
        if regions.start_ends.is_none() {
            self.stop_growing(regions);
        }
        let is_first_cut = self.header[FileHeader::HORIZON].load(Ordering::Relaxed) == 0;
        if let Some(region) = self.reuse(regions, file, least, size)? {
            regions.refusal = is_first_cut.then_some(refusal).or(regions.refusal.take());
            return Ok(region);
        }
        let size = self
            .kept_region_size()
            .unwrap_or(least.max(SMALLEST_REGION));
        self.grow(file, size, self.space.claim_essential(size as u64)?)
    }

    /// Sets the start aside, unless `--keep` asks only for the newest calls.
    fn stop_growing(&self, regions: &mut Regions) {
        let end = match self.keep {
            Some(_) => 0,
            None => (self.length() / KEPT_START).max(PAGE as u64 + 1),
        };
        regions.start_ends = Some(end);
        regions.retired.retain(|region| region.offset >= end);
        regions.history = regions
            .retired
            .iter()
            .map(|region| region.size as u64)
            .sum();
        self.space.count_stopped_file();
    }

    /// Drops the calls of the oldest region that is large enough.
    fn reuse(
        &self,
        regions: &mut Regions,
        file: &File,
        least: usize,
        size: usize,
    ) -> io::Result<Option<Region>> {
        let Some(index) = regions.retired.iter().position(|old| old.size >= least) else {
            return Ok(None);
        };
        let old = regions.retired[index];
        self.header[FileHeader::HORIZON].fetch_max(old.ticks, Ordering::AcqRel);
        let mut region = Region::map(file, old.offset, old.size)?;
        regions.retired.remove(index);
        regions.history -= old.size as u64;
        // A thread that makes few calls must not sit on much of the history.
        if old.size >= 4 * size
            && let Some(rest) = region.split_off(size)
        {
            let (offset, size) = (rest.offset, rest.size);
            regions.retire(
                Retired {
                    offset,
                    size,
                    ..old
                },
                index,
            );
        }
        Ok(Some(region))
    }

    /// Why the file has begun to drop calls that `--keep` would not, once.
    pub fn take_refusal(&self) -> Option<io::Error> {
        lock(&self.regions).refusal.take()
    }

    /// Grows by more than `size`, unless `--keep`, the disk or a limit leaves no room for that.
    fn grow_ahead(&self, file: &File, size: usize) -> io::Result<Region> {
        let length = self.length();
        let grow = |size| self.grow(file, size, self.space.claim_growth(length, size as u64)?);
        let ahead = (length as usize / 4 / PAGE * PAGE).min(LARGEST_GROWTH);
        if ahead > size
            && self.keep.is_none()
            && let Ok(region) = grow(ahead)
        {
            return Ok(region);
        }
        grow(size)
    }

    /// The caller holds the lock of the regions.
    fn grow(&self, file: &File, size: usize, claim: Claim) -> io::Result<Region> {
        let length = self.length();
        mapping::reserve(file, length, size)?;
        // Pages that a write brings into memory cost a third of those that faults bring in. If
        // this fails, faults still do it.
        static ZEROS: NoWaitOnce<Vec<u8>> = NoWaitOnce::new();
        let zeros = ZEROS.get_or_make(|| vec![0; LARGEST_REGION]);
        for at in (0..size).step_by(LARGEST_REGION) {
            let _ = file.write_at(&zeros[..LARGEST_REGION.min(size - at)], length + at as u64);
        }
        let region = Region::map(file, length, size)?;
        self.header[FileHeader::LENGTH].store(length + size as u64, Ordering::Release);
        claim.keep();
        Ok(region)
    }

    /// Takes back a region that is full.
    pub fn retire(&self, region: Region) {
        let (offset, size) = (region.offset, region.size);
        drop(region);
        let mut regions = lock(&self.regions);
        let ticks = cpu::ticks();
        let last = regions.retired.len();
        regions.retire(
            Retired {
                offset,
                size,
                ticks,
            },
            last,
        );
        regions.retired_bytes += size as u64;
    }

    /// Takes back a region whose rest another thread can fill.
    pub fn pass_on(&self, region: Region) {
        let mut regions = lock(&self.regions);
        regions.spare.push(region);
        let oldest = (regions.spare.len() > SPARE_REGIONS).then(|| regions.spare.remove(0));
        drop(regions);
        oldest.into_iter().for_each(|region| self.retire(region));
    }

    pub fn ring(&self) -> Ring {
        let regions = lock(&self.regions);
        Ring {
            retired: regions.retired_bytes,
            history: regions.history,
            horizon: self.header[FileHeader::HORIZON].load(Ordering::Relaxed),
        }
    }

    pub fn count_lost_call(&self) {
        self.header[FileHeader::LOST].fetch_add(1, Ordering::Relaxed);
    }

    /// Readers learn of a gap only from the count of lost calls, which a note must not inflate.
    pub fn own_up_to_lost_note(&self) {
        self.header[FileHeader::LOST].fetch_max(1, Ordering::Relaxed);
    }
}
