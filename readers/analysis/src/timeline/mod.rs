//! Writes a trace as a timeline that Perfetto opens: threads, ranges, streams, arrows and memory.

mod perfetto;
mod ranges;
mod streams;

use crate::describe::Describer;
use crate::labels;
use crate::memory_curve::{Level, MemoryCurve};
use foldhash::{HashMap, HashSet};
use perfetto::{Arrow, Extent, Slice, Track, Writer};
use ranges::RangeTracks;
use std::io::{self, Write};
use streams::StreamTracks;
use trace_format::note::Note;
use trace_format::nvtx::Named;
use trace_format::read::{Process, start_ns};
use trace_model::{Consumer, Event, State, Visit};

/// Calls after these carry their arguments only if they failed or have a remark.
pub const DETAILED_CALLS: u64 = 200_000;
const DETAIL_CHARACTERS: usize = 2000;

/// What a timeline holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Contents {
    /// Calls on their threads' tracks.
    pub calls: u64,
    /// Repeated queries that are left out, since they have no time.
    pub untimed: u64,
    /// Launches with their time on the GPU.
    pub timed_launches: u64,
    /// Launches that are only marked where they were queued.
    pub marked_launches: u64,
}

/// Writes all processes, on the wall clock, counting from the start of the first.
pub fn write(
    processes: &[Process],
    out: impl Write,
    progress: impl FnMut(f64),
) -> io::Result<Contents> {
    let mut canvas = Canvas {
        writer: Writer::new(out),
        origin_ns: start_ns(processes),
        contents: Contents::default(),
        pids: HashSet::default(),
    };
    let groups = processes
        .iter()
        .map(|process| Group::new(process, &mut canvas))
        .collect();
    let mut timeline = Timeline { canvas, groups };
    let states = trace_model::read(processes, &mut timeline, progress);
    let Timeline { mut canvas, groups } = timeline;
    for (mut group, state) in groups.into_iter().zip(&states) {
        let level = group.curve.entered(state, u64::MAX);
        group.count_memory(level, &mut canvas);
    }
    canvas.writer.finish().map(|()| canvas.contents)
}

struct Timeline<W> {
    canvas: Canvas<W>,
    groups: Vec<Group>,
}

impl<W: Write> Consumer for Timeline<W> {
    fn skips_polls(&self, _: &Event) -> bool {
        true
    }

    fn count_polls(&mut self, _: &Event, count: u64) {
        self.canvas.contents.untimed += count;
    }

    fn skips_repeats(&self, _: usize, _: u16) -> bool {
        true
    }

    fn count_skipped(&mut self, _: usize, _: u16) {
        self.canvas.contents.untimed += 1;
    }

    fn note(&mut self, note: &Note, process: &Process, state: &State) {
        if let Some(change) = &state.ranges.last_change {
            let (group, canvas) = (&mut self.groups[note.process], &mut self.canvas);
            let thread = group.thread(process, note.tid, canvas);
            let at_ns = note.at_ns.saturating_sub(canvas.origin_ns);
            group.ranges.add(change, thread, at_ns, &mut canvas.writer);
        }
    }

    fn wants_arguments(&self, event: &Event) -> bool {
        event.concerns.launches || (event.concerns.transfers && event.process.meta.options.gpu_time)
    }

    fn before(&mut self, visit: Visit) {
        match visit.event.raw.repeat {
            true => self.canvas.contents.untimed += 1,
            false => self.groups[visit.event.raw.process].add(visit, &mut self.canvas),
        }
    }

    fn after(&mut self, Visit { event, state, .. }: Visit) {
        if event.concerns.allocations {
            let group = &mut self.groups[event.raw.process];
            let level = group.curve.applied(state, event);
            group.count_memory(level, &mut self.canvas);
        }
    }
}

struct Canvas<W> {
    writer: Writer<W>,
    origin_ns: u64,
    contents: Contents,
    pids: HashSet<u32>,
}

/// What the program called something through NVTX, escaped.
fn given_name(process: &Process, named: Named) -> Option<String> {
    Some(cuda_api::text::escape(process.catalog.names.get(&named)?).into_owned())
}

/// The tracks of one process.
struct Group {
    track: Track,
    pid: u32,
    /// Added to its process and thread ids, which another host may have given out too.
    shift: u32,
    threads: HashMap<u32, Track>,
    ranges: RangeTracks,
    streams: StreamTracks,
    /// Device and pinned memory: the track and its last value.
    memory: [Option<(Track, u64)>; 2],
    curve: MemoryCurve,
    describer: Describer,
}

impl Group {
    fn new(process: &Process, canvas: &mut Canvas<impl Write>) -> Self {
        /// Linux gives out no id above this.
        const IDS: u32 = 1 << 22;
        let pid = process.meta.pid.clamp(1, IDS);
        let mut shifts = (0..i32::MAX as u32 - IDS).step_by(IDS as usize);
        let shift = shifts
            .find(|shift| canvas.pids.insert(pid + shift))
            .unwrap_or(0);
        let track = (canvas.writer).process(pid + shift, &labels::process(process));
        Self {
            track,
            pid: pid + shift,
            shift,
            threads: HashMap::default(),
            ranges: RangeTracks::default(),
            streams: StreamTracks::new(track),
            memory: [None; 2],
            curve: MemoryCurve::default(),
            describer: Describer::default(),
        }
    }

    fn thread(&mut self, process: &Process, tid: u32, canvas: &mut Canvas<impl Write>) -> Track {
        *self.threads.entry(tid).or_insert_with(|| {
            let name = given_name(process, Named::Thread(tid));
            canvas
                .writer
                .thread(self.pid, tid.saturating_add(self.shift), name)
        })
    }

    fn add(&mut self, visit: Visit, canvas: &mut Canvas<impl Write>) {
        let Visit { event, state, .. } = visit;
        canvas.contents.calls += 1;
        let level = self.curve.entered(state, event.raw.at_ns);
        self.count_memory(level, canvas);
        let launch = visit.call.filter(|call| {
            let runs =
                event.concerns.launches && call.succeeded() && !state.is_captured(event, call);
            runs || self.describer.gpu_time(event).is_some()
        });
        let arrow = launch.map(|_| canvas.contents.calls);

        let is_unusual = event.failed() || event.is_unfinished() || !event.raw.remarks.is_empty();
        let text = (is_unusual || canvas.contents.calls <= DETAILED_CALLS).then(|| {
            let lines = self.describer.describe(event, state).join("\n");
            cuda_api::text::clipped(&lines, DETAIL_CHARACTERS)
        });
        let status = event.failed().then(|| event.status_name()).flatten();
        let status = status.map(String::from);
        let details = [("call", &text), ("status", &status)];
        let details: Vec<_> = details
            .iter()
            .filter_map(|(key, value)| Some((*key, value.as_deref()?)))
            .collect();
        let thread = self.thread(event.process, event.raw.tid, canvas);
        let start_ns = event.raw.at_ns.saturating_sub(canvas.origin_ns);
        let end_ns = event.end_ns().saturating_sub(canvas.origin_ns);
        canvas.writer.slice(&Slice {
            track: thread,
            name: &(state.libraries.own(event)).map_or(event.name(), |own| own.title().into()),
            start_ns,
            extent: match event.raw.duration_ns {
                Some(_) => Extent::Until(end_ns),
                None if event.is_unfinished() => Extent::Unfinished,
                None => Extent::Instant,
            },
            arrow: arrow.map(Arrow::From),
            details: &details,
        });

        if let Some((call, arrow)) = launch.zip(arrow) {
            (self.streams).add((visit, call), arrow, &mut self.describer, canvas);
        }
    }

    fn count_memory(&mut self, level: Option<Level>, canvas: &mut Canvas<impl Write>) {
        let Some(Level { at_ns, held }) = level else {
            return;
        };
        let named = ["device memory", "pinned host memory"]
            .into_iter()
            .zip(held);
        for (counter, (name, held)) in self.memory.iter_mut().zip(named) {
            if counter.map_or(0, |(_, last)| last) != held {
                let new = || canvas.writer.byte_counter(self.track, name);
                let track = counter.map(|(track, _)| track).unwrap_or_else(new);
                canvas
                    .writer
                    .count(track, at_ns.saturating_sub(canvas.origin_ns), held);
                *counter = Some((track, held));
            }
        }
    }
}
