//! One replay from start to end: places memory and code, launches, compares and times.

use crate::addresses::Hold;
use crate::code::Code;
use crate::contents::listing_keys;
use crate::gpu::Gpu;
use crate::kernel::{self, Kernel, Stopwatch};
use crate::memory::{Memory, Reading};
use crate::placing::Placed;
use crate::{BufferReport, Departure, Ending, Error, Options, Report, Variation, Verdict};
use cuda_driver::CallError;
use cuda_types::CUresult;
use trace_format::capsule::{Capsule, MemoryKind, Place};

pub struct Session<'a> {
    pub capsule: &'a Capsule,
    pub options: &'a Options,
    /// Whether an address that the driver refuses is an error, or a reason to relocate.
    pub insist: bool,
    /// Is given the report so far before each launch, and `None` after the wait for it.
    pub watch: &'a dyn Fn(Option<&Report>),
}

/// Why the launches stop early.
enum Stop {
    Launch(CallError),
    Error(Error),
}

impl<E: Into<Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

impl Session<'_> {
    pub fn run(&self, hold: Hold) -> Result<Report, Error> {
        let (capsule, options, launch) = (self.capsule, self.options, self.capsule.launch());
        let code = match &options.module {
            Some(path) => Code::swapped(path, launch)?,
            None => Code::recorded(capsule)?,
        };
        let gpu = &Gpu::open(options.driver.as_deref())?;
        let (is_swapped, remarks) = (options.module.is_some(), options.shape.departures(launch));
        let mut report = Report {
            device: gpu.about.clone(),
            recorded: capsule.ending(),
            altered: is_swapped || !remarks.is_empty(),
            ending: Ending::Completed,
            buffers: Vec::new(),
            tries: 0,
            relocated: 0,
            times: Vec::new(),
            remarks,
        };
        if is_swapped || gpu.about.capability != launch.device.capability {
            code.check_architecture(&gpu.about)?;
        }
        let placed = Placed::new(gpu, capsule, options, hold, self.insist)?;
        report.relocated = placed.relocated;
        kernel::raise_limits(gpu, launch, &mut report.remarks);
        let (_, kernel, mut memory) = placed.load(&code, is_swapped, &mut report.remarks)?;

        let outcome = (self.compare(gpu, &kernel, &mut memory, &mut report))
            .and_then(|()| self.time(gpu, &kernel, &mut memory, &mut report));
        match outcome {
            Ok(()) => {}
            Err(Stop::Error(error)) => return Err(error),
            Err(Stop::Launch(failure)) => {
                gpu.abandon();
                report.ending = Ending::Failed(failure.status().0);
                if is_swapped && failure.status().is(CUresult::CUDA_ERROR_INVALID_VALUE) {
                    let remark =
                        "code that was built for another shape needs --grid, --block or --shared";
                    report.remarks.push(remark.into());
                }
            }
        }
        Ok(report)
    }

    /// Starts work and waits for it, under the time limit.
    fn watched(
        &self,
        gpu: &Gpu,
        report: &Report,
        start: impl FnOnce() -> Result<(), CallError>,
    ) -> Result<(), Stop> {
        (self.watch)(Some(report));
        let result = start().and_then(|()| gpu.synchronize());
        (self.watch)(None);
        result.map_err(Stop::Launch)
    }

    /// Launches until each buffer has agreed or its variation explains its differences, or the tries are spent.
    fn compare(
        &self,
        gpu: &Gpu,
        kernel: &Kernel,
        memory: &mut Memory,
        report: &mut Report,
    ) -> Result<(), Stop> {
        let tolerance = self.options.tolerance;
        // Someone who states how much results may vary is not content with any variation.
        let is_bounded = tolerance.is_some_and(|t| t.absolute > 0.0 || t.relative > 0.0);
        let passes = |reading: &Reading| reading.difference.is_none_or(|d| d.is_tolerated());

        self.watched(gpu, report, || kernel.start(gpu))?;
        let first = memory.read(tolerance)?;
        let judge = |reading: &Reading| BufferReport {
            index: reading.index,
            changed: reading.changed,
            difference: reading.difference,
            varies: false,
            steady_offset: None,
            verdict: match reading.difference {
                _ if self.capsule.ending() != Some(trace_format::capsule::Ending::Completed) => {
                    Verdict::NotCompared
                }
                None => Verdict::Identical,
                Some(_) if passes(reading) => Verdict::WithinTolerance,
                Some(_) => Verdict::Differs,
            },
        };
        let mut buffers: Vec<_> = first.iter().map(judge).collect();
        let start = |reading: Reading| {
            let mut variation = Variation::default();
            variation.add(&reading.departure);
            (reading.digest, variation)
        };
        let mut histories: Vec<_> = first.into_iter().map(start).collect();
        report.tries = 1;
        while report.tries < self.options.tries && buffers.iter().any(|b| b.verdict.is_finding()) {
            memory.restore()?;
            self.watched(gpu, report, || kernel.start(gpu))?;
            report.tries += 1;
            let each = buffers.iter_mut().zip(&mut histories);
            for ((buffer, (digest, variation)), again) in each.zip(memory.read(tolerance)?) {
                buffer.varies |= again.digest != *digest;
                if buffer.verdict != Verdict::Differs {
                    continue;
                }
                variation.add(&again.departure);
                if buffer.varies && !is_bounded {
                    let (recorded, of) = (Departure::default(), tolerance.map(|it| it.of));
                    buffer.steady_offset = variation.first_unexplained(&recorded, of);
                }
                if buffer.varies
                    && buffer.steady_offset.is_none()
                    && (!is_bounded || passes(&again))
                {
                    buffer.verdict = Verdict::NonDeterministic;
                }
            }
        }
        let keys = listing_keys(self.capsule);
        buffers.sort_by_key(|buffer| keys[buffer.index]);
        report.buffers = buffers;
        Ok(())
    }

    fn time(
        &self,
        gpu: &Gpu,
        kernel: &Kernel,
        memory: &mut Memory,
        report: &mut Report,
    ) -> Result<(), Stop> {
        if self.options.repeat == 0 {
            return Ok(());
        }
        let is_on_host = |buffer: &trace_format::capsule::Buffer| {
            matches!(
                buffer.place,
                Place::Memory {
                    kind: MemoryKind::Managed | MemoryKind::Pinned,
                    ..
                }
            )
        };
        if self.capsule.buffers().iter().any(is_on_host) {
            let remark = "managed and pinned memory is replayed as device memory, which is faster";
            report.remarks.push(remark.into());
        }
        let stopwatch = Stopwatch::new(gpu)?;
        memory.keep_spares()?;
        let mut times = Vec::new();
        for _ in 0..self.options.repeat {
            memory.restore()?;
            self.watched(gpu, report, || stopwatch.start(gpu, kernel))?;
            times.push(stopwatch.read(gpu)?);
        }
        times.sort();
        report.times = times;
        Ok(())
    }
}
