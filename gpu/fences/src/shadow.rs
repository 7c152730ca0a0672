//! Lays out the shadow of a capsule's memory on the GPU, and keeps it between runs.

use crate::evidence::{Witness, Word};
use crate::layout::*;
use crate::runtime::{SWEEP, Shape};
use crate::survey::Survey;
use replay::{Error, Stage, Version};
use trace_format::capsule::{MemoryKind, Place};

/// A larger buffer that the recorded launch left as it was gets no shadow until a run writes to
/// it. Smaller ones are often locks and counters, which end as they began.
const READ_ONLY_BYTES: u64 = 256 << 10;
const SWEEP_THREADS: u32 = 256;
const SWEEP_BLOCKS: u64 = 4096;

struct Region {
    name: String,
    start: u64,
    end: u64,
    /// The address of the shadow of its first word.
    shadow: Option<u64>,
    /// How many runs have found more contested words in it.
    surprises: u32,
}

impl Region {
    fn first_word(&self) -> u64 {
        self.start & !3
    }

    fn shadow_bytes(&self) -> u64 {
        self.end.next_multiple_of(4) - self.first_word()
    }
}

pub struct Shadow<'s> {
    stage: &'s Stage<'s>,
    /// By address.
    regions: Vec<Region>,
}

/// How many regions there can be, which must be known before the module is written.
pub fn most_regions(stage: &Stage, survey: &Survey) -> usize {
    let is_memory =
        |buffer: &&trace_format::capsule::Buffer| matches!(buffer.place, Place::Memory { .. });
    stage.capsule().buffers().iter().filter(is_memory).count() + survey.globals.len()
}

impl<'s> Shadow<'s> {
    pub fn new(stage: &'s Stage, survey: &Survey, version: &Version) -> Result<Self, Error> {
        let capsule = stage.capsule();
        let has_results = capsule.ending() == Some(trace_format::capsule::Ending::Completed);
        let mut found = Vec::new();
        for (index, buffer) in capsule.buffers().iter().enumerate() {
            let is_input =
                has_results && buffer.bytes > READ_ONLY_BYTES && capsule.changed_bytes(index) == 0;
            // The host may watch pinned memory while the kernel runs, so that stays untracked.
            if matches!(buffer.place, Place::Memory { kind, .. } if kind != MemoryKind::Pinned) {
                let name = replay::label(buffer);
                found.extend(
                    stage
                        .address(index)
                        .map(|at| (name, (at, buffer.bytes), is_input)),
                );
            }
        }
        let global =
            |name: &String| Some((format!("global {name}"), version.variable(name)?, false));
        found.extend(
            survey
                .globals
                .iter()
                .filter_map(global)
                .filter(|found| found.1.1 > 0),
        );
        found.sort_by_key(|(_, (start, _), _)| *start);

        let wanted: Vec<_> = (0..found.len()).filter(|&index| !found[index].2).collect();
        let region = |(name, (start, bytes), _)| Region {
            name,
            start,
            end: start + bytes,
            shadow: None,
            surprises: 0,
        };
        let mut shadow = Self {
            stage,
            regions: found.into_iter().map(region).collect(),
        };
        shadow.cover(&wanted)?;
        Ok(shadow)
    }

    /// Gives these regions a shadow. Pairs of words are swapped together, so they stay aligned.
    fn cover(&mut self, indexes: &[usize]) -> Result<(), Error> {
        let (mut offsets, mut total) = (Vec::new(), 0);
        for region in indexes.iter().map(|&index| &self.regions[index]) {
            total += (total ^ region.first_word()) & 4;
            offsets.push(total);
            total += region.shadow_bytes();
        }
        if total > 0 {
            let base = self.stage.allocate(total)?;
            self.stage.clear(base, total)?;
            for (&index, offset) in indexes.iter().zip(offsets) {
                self.regions[index].shadow = Some(base + offset);
            }
        }
        Ok(())
    }

    /// The sizes of the tracked words and of their shadow.
    pub fn sizes(&self) -> (u64, u64) {
        let covered = self.regions.iter().filter(|region| region.shadow.is_some());
        (
            self.regions.iter().map(Region::shadow_bytes).sum(),
            covered.map(Region::shadow_bytes).sum(),
        )
    }

    /// The part of the table from `REGIONS` on. `flags` is the address of the regions' flags.
    pub fn table(&self, shape: &Shape, flags: u64) -> Vec<u8> {
        let entry = |index: usize| match self.regions.get(index) {
            Some(region) => {
                let distance = region
                    .shadow
                    .map_or(0, |at| at.wrapping_sub(region.first_word()));
                [region.start, region.end, distance, flags + 4 * index as u64]
            }
            None => [u64::MAX, 0, 0, 0],
        };
        (0..shape.table_entries())
            .flat_map(entry)
            .flat_map(u64::to_le_bytes)
            .collect()
    }

    /// Makes ready for another run. `surprised` says in which regions the last one found news.
    pub fn renew(&mut self, version: &Version, surprised: &[bool]) -> Result<(), Error> {
        let mut wanted = Vec::new();
        for (index, (region, &is_surprised)) in self.regions.iter_mut().zip(surprised).enumerate() {
            let Some(shadow) = region.shadow else {
                wanted.extend(is_surprised.then_some(index));
                continue;
            };
            region.surprises += u32::from(is_surprised);
            let value = match region.surprises < crate::limits::RUNS_TO_SETTLE {
                true => 0,
                false => CONTESTED | PRESUMED,
            };
            let words = region.shadow_bytes() / 4;
            let blocks = words.div_ceil(SWEEP_THREADS.into()).min(SWEEP_BLOCKS) as u32;
            // SAFETY: the runtime's kernel takes these three.
            unsafe {
                version.run_other(
                    SWEEP,
                    (blocks, SWEEP_THREADS),
                    &[shadow, words, value.into()],
                )?;
            }
        }
        self.cover(&wanted)
    }

    /// Reads a witness as the runtime packed it.
    pub fn witness(&self, packed: u64) -> Result<Option<Witness>, Error> {
        let site_mask = (1 << SITE_BITS) - 1;
        let access = (packed >> WITNESS_SITE) as u32 & site_mask;
        if access == 0 {
            return Ok(None);
        }
        let address_mask = (1 << (WITNESS_SITE + 2)) - 1;
        let offset_in =
            |region: &Region| (packed << 2).wrapping_sub(region.first_word()) & address_mask;
        let region = self
            .regions
            .iter()
            .find(|r| offset_in(r) < r.shadow_bytes());
        let word = match region.and_then(|region| Some((region, region.shadow?))) {
            Some((region, shadow)) if packed >> WITNESS_CERTAIN == 1 => {
                let offset = offset_in(region);
                let state = words::<4>(&self.stage.read(shadow + offset, 4)?).sum::<u64>() as u32;
                Word::Contested {
                    buffer: region.name.clone(),
                    offset: offset.saturating_sub(region.start - region.first_word()),
                    between: [state & site_mask, state >> SITE_BITS & site_mask],
                }
            }
            Some((region, _)) => Word::Varying(region.name.clone()),
            None => Word::Untracked,
        };
        Ok(Some(Witness { access, word }))
    }
}

/// The little-endian numbers of `N` bytes each.
pub fn words<const N: usize>(bytes: &[u8]) -> impl Iterator<Item = u64> {
    let number = |word: &[u8]| {
        word.iter()
            .rev()
            .fold(0, |high, &low| high << 8 | u64::from(low))
    };
    bytes.chunks_exact(N).map(number)
}
