//! Draws the work of a process's streams: where it ran if that was measured, else where it was queued.

use super::perfetto::{Arrow, Extent, Slice, Track};
use super::{Canvas, given_name};
use crate::describe::Describer;
use crate::stacks::python::Form;
use cuda_api::text::{clipped, escape};
use cuda_api::{Call, LEGACY_STREAM, PER_THREAD_STREAM};
use foldhash::HashMap;
use std::io::Write;
use trace_format::gpu_time::{GpuTime, Timed};
use trace_format::nvtx::Named;
use trace_model::{Event, Stream, Visit};

const NAME_CHARACTERS: usize = 1000;
/// With more work than this at once on one stream, the rest is drawn later than it ran.
const LANES: usize = 64;

/// What a row of tracks holds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Row {
    Queued,
    /// On this device.
    Ran(u32),
    /// The nodes of graphs.
    Nodes(u32),
}

pub(super) struct StreamTracks {
    parent: Track,
    /// A track for each piece of work that ran at once, with the end of its last slice.
    lanes: HashMap<(Stream, Row), Vec<(Track, u64)>>,
    kernel_names: HashMap<u32, String>,
}

fn track_name(event: &Event, stream: Stream, row: Row) -> String {
    let name = match stream.handle {
        LEGACY_STREAM => "default stream".to_owned(),
        PER_THREAD_STREAM => format!("default stream of thread {}", event.raw.tid),
        handle => format!("stream {handle:#x}"),
    };
    let name = match given_name(event.process, Named::Stream(stream.handle)) {
        Some(given) => format!("{given} ({name})"),
        None => name,
    };
    match row {
        Row::Queued => format!("queued on {name}"),
        Row::Ran(device) => format!("GPU {device}, {name}"),
        Row::Nodes(device) => format!("GPU {device}, {name}, in graphs"),
    }
}

impl StreamTracks {
    pub fn new(parent: Track) -> Self {
        Self {
            parent,
            lanes: HashMap::default(),
            kernel_names: HashMap::default(),
        }
    }

    /// Draws the work of a launch or a copy, at the end of an arrow from its call.
    pub fn add(
        &mut self,
        (Visit { event, state, .. }, call): (Visit, &Call),
        arrow: u64,
        describer: &mut Describer,
        canvas: &mut Canvas<impl Write>,
    ) {
        let (stream, time) = (state.stream(event, call), describer.gpu_time(event));
        let launches = u64::from(event.concerns.launches);
        match time {
            Some(_) => canvas.contents.timed_launches += launches,
            None => canvas.contents.marked_launches += launches,
        }
        let row = time.map_or(Row::Queued, |time| Row::Ran(time.device));
        let place = self.place(event, (stream, row), time, canvas);
        let python = (describer.python).get(event.process, event.raw.python, Form::Line);
        let python = Some(python.trim()).filter(|line| !line.is_empty());
        let library = state.libraries.parent(event).map(|parent| parent.line());
        let details = [("python", python), ("library", library.as_deref())];
        let details = details
            .into_iter()
            .filter_map(|(key, line)| Some((key, line?)));
        let is_graph = event.concerns.launches_graph;
        canvas.writer.slice(&Slice {
            name: match event.concerns.launches {
                true if is_graph => "graph",
                true => self.kernel_name(event, call.kernels().next().map_or(0, |one| one.kernel)),
                false => call.function.name,
            },
            arrow: Some(Arrow::To(arrow)),
            details: &Vec::from_iter(details),
            ..place
        });
        for node in describer.node_times(event, call, state) {
            let place = self.place(event, (stream, Row::Nodes(node.device)), Some(node), canvas);
            let name = match node.timed {
                Timed::Transfer => "copy or memset",
                _ => self.kernel_name(event, node.kernel),
            };
            canvas.writer.slice(&Slice { name, ..place });
        }
    }

    /// Gives a slice that has only its track and its times.
    fn place(
        &mut self,
        event: &Event,
        (stream, row): (Stream, Row),
        time: Option<GpuTime>,
        canvas: &mut Canvas<impl Write>,
    ) -> Slice<'static> {
        let start_ns = time.map_or(event.end_ns(), |time| {
            event.process.gpu_start_ns(&time).max(event.raw.at_ns)
        });
        let start_ns = start_ns.saturating_sub(canvas.origin_ns);
        let lanes = self.lanes.entry((stream, row)).or_default();
        // The times of events are a few microseconds off, which must not show as an overlap.
        let may_overlap = time.is_some_and(|time| time.timed != Timed::BetweenEvents);
        let free = lanes
            .iter()
            .position(|&(_, end)| !may_overlap || end <= start_ns);
        let lane = free.unwrap_or(lanes.len()).min(LANES - 1);
        if lane == lanes.len() {
            let more = if lane == 0 {
                String::new()
            } else {
                format!(" ({})", lane + 1)
            };
            let name = track_name(event, stream, row) + &more;
            lanes.push((canvas.writer.child(self.parent, &name), 0));
        }
        let (track, end) = &mut lanes[lane];
        let start_ns = start_ns.max(*end);
        let extent = time.map_or(Extent::Instant, |time| {
            *end = start_ns.saturating_add(time.duration_ns);
            Extent::Until(*end)
        });
        Slice {
            track: *track,
            name: "",
            start_ns,
            extent,
            arrow: None,
            details: &[],
        }
    }

    fn kernel_name(&mut self, event: &Event, kernel: u32) -> &str {
        self.kernel_names.entry(kernel).or_insert_with(|| {
            let known = event.process.catalog.kernels.get(&kernel);
            let name = known.map_or("unknown kernel".to_owned(), cuda_api::names::shown);
            escape(&clipped(&name, NAME_CHARACTERS)).into_owned()
        })
    }
}
