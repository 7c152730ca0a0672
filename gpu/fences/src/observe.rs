//! Runs the instrumented kernel until one run has known every contested word from its start.
//!
//! Only at the end of a run is it known which words are contested, so a run that finds new ones
//! is followed by another. Evidence comes from a run that found none: it is whole for that run.

use crate::comparison::{Comparison, Side};
use crate::evidence::{Doubt, Evidence, Observation, Seen};
use crate::layout::*;
use crate::runtime::{Shape, TABLE};
use crate::shadow::{self, Shadow, words};
use crate::{Error, Outputs, Survey, instrument, limits};
use replay::{Stage, Version};
use std::time::Duration;

const ORIGINAL_RUNS: usize = 3;
/// The runs of the original in which to look for variation, if the instrumented kernel differs.
const FURTHER_RUNS: usize = 7;
/// Instrumented functions keep more on the stack.
const STACK_FACTOR: usize = 4;

/// Instruments the capsule's kernel and runs it.
pub fn observe(stage: &Stage, survey: &Survey) -> Result<Observation, Error> {
    let launch = stage.capsule().launch();
    let mut shape = Shape {
        grid: launch.grid,
        block: launch.block,
        resident_blocks: 1,
        regions: shadow::most_regions(stage, survey),
    };
    if shape.blocks() > limits::BLOCKS {
        return Err(Error::TooManyBlocks(shape.blocks()));
    }
    let mut original = stage.recorded("the kernel itself")?;
    let mut comparison = Comparison::new(stage.capsule());
    let repeat = |version: &mut Version, comparison: &mut Comparison, count| {
        let times = (0..count).map(|_| Ok(comparison.add(Side::Original, version.run()?)));
        times.collect::<Result<Vec<_>, Error>>()
    };
    let mut original_times = repeat(&mut original, &mut comparison, ORIGINAL_RUNS)?;
    shape.resident_blocks = original.resident_blocks().unwrap_or(1);
    if survey.has_unbounded_calls {
        // Where there is no room for that, the present stack may well do.
        _ = stage.grow_stack(STACK_FACTOR);
    }

    let version = stage.compile("the instrumented kernel", instrument(survey, &shape))?;
    let mut tracker = Tracker::new(stage, survey, shape, version)?;
    let mut evidence = Evidence::default();
    for first in (0..survey.fences.len()).step_by(FENCES_PER_RUN as usize) {
        let results = tracker.settle(first, &mut comparison)?;
        for index in 0..(survey.fences.len() - first).min(FENCES_PER_RUN as usize) {
            evidence.fences.push(tracker.seen(&results, index)?);
        }
    }

    if matches!(comparison.outputs(), Outputs::Differ(_)) {
        original_times.extend(repeat(&mut original, &mut comparison, FURTHER_RUNS)?);
    }
    let outputs = comparison.outputs();
    let is_unexplained = matches!(outputs, Outputs::Differ(_)) && !survey.uses.timing;
    evidence.doubt = (tracker.unknown_target.map(Doubt::UnknownTarget))
        .or(survey
            .uses
            .cluster_memory
            .filter(|_| shape.blocks() > 1)
            .map(Doubt::ClusterMemory))
        .or(is_unexplained.then_some(Doubt::OtherResults));
    let (tracked_bytes, shadow_bytes) = tracker.shadow.sizes();
    Ok(Observation {
        evidence,
        device: stage.device().name.clone(),
        outputs,
        original_time: original_times.into_iter().min().unwrap_or_default(),
        instrumented_times: tracker.times,
        tracked_bytes,
        shadow_bytes,
        bookkeeping_bytes: tracker.bytes,
    })
}

struct Tracker<'s> {
    stage: &'s Stage<'s>,
    shape: Shape,
    version: Version<'s>,
    shadow: Shadow<'s>,
    table: u64,
    /// One allocation holds the results and then the boards.
    results: u64,
    result_bytes: u64,
    bytes: u64,
    /// By region, for the last run.
    surprised: Vec<bool>,
    unknown_target: Option<u32>,
    times: Vec<Duration>,
}

impl<'s> Tracker<'s> {
    fn new(
        stage: &'s Stage<'s>,
        survey: &Survey,
        shape: Shape,
        version: Version<'s>,
    ) -> Result<Self, Error> {
        let result_bytes =
            (u64::from(REGION_FLAGS) + 4 * shape.regions as u64).next_multiple_of(256);
        let bytes = result_bytes + shape.blocks() * u64::from(BOARD_BYTES);
        Ok(Self {
            stage,
            shape,
            shadow: Shadow::new(stage, survey, &version)?,
            table: version.variable(TABLE).ok_or(Error::NoVariable(TABLE))?.0,
            version,
            results: stage.allocate(bytes)?,
            result_bytes,
            bytes,
            surprised: Vec::new(),
            unknown_target: None,
            times: Vec::new(),
        })
    }

    /// The results of a run without surprises, for the fences from `first` on. One comes, since
    /// a region that surprises too often is presumed contested throughout.
    fn settle(&mut self, first: usize, comparison: &mut Comparison) -> Result<Vec<u8>, Error> {
        loop {
            self.shadow.renew(&self.version, &self.surprised)?;
            let header = [
                self.results,
                self.results + self.result_bytes,
                first as u64,
                0,
            ];
            let mut table: Vec<_> = header.into_iter().flat_map(u64::to_le_bytes).collect();
            table.extend(
                self.shadow
                    .table(&self.shape, self.results + u64::from(REGION_FLAGS)),
            );
            self.stage.write(self.table, &table)?;
            self.stage.clear(self.results, self.bytes)?;
            self.times
                .push(comparison.add(Side::Changed, self.version.run()?));

            let results = self.stage.read(self.results, self.result_bytes as usize)?;
            let unknown_target = words::<4>(&results[UNKNOWN_TARGET as usize..])
                .next()
                .filter(|&number| number > 0);
            self.unknown_target = self
                .unknown_target
                .or(unknown_target.map(|number| number as u32));
            let flags = words::<4>(&results[REGION_FLAGS as usize..]);
            self.surprised = flags.map(|flag| flag != 0).collect();
            if !self.surprised.contains(&true) {
                return Ok(results);
            }
        }
    }

    fn seen(&self, results: &[u8], fence: usize) -> Result<Seen, Error> {
        let from = |offset: u32, index: usize| words::<8>(&results[offset as usize + 8 * index..]);
        let witness = |slot: u32| {
            let packed = from(slot * FENCES_PER_RUN * 8, fence).next();
            self.shadow.witness(packed.unwrap_or(0))
        };
        let counters = from(COUNTS, fence * COUNTERS as usize).take(COUNTERS as usize);
        Ok(Seen {
            executions: counters.fold(0, u64::saturating_add),
            store_before: witness(SLOT_STORE_BEFORE)?,
            plain_after: witness(SLOT_PLAIN_AFTER)?,
            load_before: witness(SLOT_LOAD_BEFORE)?,
            before: witness(SLOT_BEFORE)?,
            after: witness(SLOT_AFTER)?,
        })
    }
}
