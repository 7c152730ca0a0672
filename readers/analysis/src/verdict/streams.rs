//! Says which kernel each stream of a stalled process is in, and what waits behind it.

use crate::launch_details::{self, Detail};
use crate::stream_places::{Place, StreamPlace};
use crate::suspects::Suspects;
use cuda_api::text::{clipped, counted};
use cuda_api::{LEGACY_STREAM, PER_THREAD_STREAM};
use serde::Serialize;
use trace_format::duration;
use trace_format::read::Process;

/// The streams of a process that are described.
const STREAMS: usize = 32;
/// The launches that are described of a stream that may be in any of them.
const LAUNCHES: usize = 8;
const NAME_CHARACTERS: usize = 200;

/// A stream with unfinished launches.
#[derive(Debug, Serialize)]
pub struct Stalled {
    /// Its handle.
    stream: String,
    /// Whether marks show that one of `running` is on the GPU.
    busy: bool,
    /// How long it has not moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    still_ns: Option<u64>,
    /// The first few launches that may have started, and are not known to have finished.
    running: Vec<Launch>,
    /// How many there are in all.
    unfinished: usize,
    /// How many kernels follow the last of them in its graph.
    #[serde(skip_serializing_if = "Option::is_none")]
    later_nodes: Option<u64>,
    /// The names of the first few of those.
    #[serde(skip)]
    later_names: Vec<String>,
    /// How many more launches have not started.
    waiting: u64,
    /// The first few of those.
    next: Vec<Launch>,
    #[serde(skip)]
    name: String,
}

#[derive(Debug, Serialize)]
struct Launch {
    call: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernel: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    launch: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    lines: Vec<String>,
    #[serde(skip)]
    name: String,
}

/// What to call the kernel of a launch.
fn kernel_name(process: &Process, id: Option<u32>) -> String {
    match id.and_then(|id| process.catalog.kernels.get(&id)) {
        Some(kernel) => clipped(&cuda_api::names::shown(kernel), NAME_CHARACTERS),
        None => "an unknown kernel".to_owned(),
    }
}

fn name_of(process: &Process, place: &Place) -> String {
    match place.kernel {
        None if place.is_graph => "a graph".to_owned(),
        kernel => kernel_name(process, kernel),
    }
}

/// What a stream that is busy is in, such as `spin` or `spin or one of the 3 launches after it`.
pub(crate) fn whereabouts(process: &Process, stream: &StreamPlace) -> Option<String> {
    let (first, others) = stream.running.split_first()?;
    let name = name_of(process, first);
    Some(match others {
        [] => name,
        [second] => format!("{name} or {}", name_of(process, second)),
        _ => format!("{name} or one of the {} launches after it", others.len()),
    })
}

pub(super) fn counted_launches(count: u64) -> String {
    format!("{count} launch{}", if count == 1 { "" } else { "es" })
}

/// Reads on from a kernel's name, such as `, its launch 3`.
pub(super) fn ordinal(launch: Option<u64>, node: Option<u64>) -> String {
    let launch = launch.map(|launch| format!(", its launch {launch}"));
    let node = node.map(|node| format!(", kernel {node} of a graph"));
    launch.into_iter().chain(node).collect()
}

fn detail_of<'a>(place: &Place, details: &'a [Detail]) -> Option<&'a Detail> {
    (details.iter()).find(|one| (one.place.key, one.place.node) == (place.key, place.node))
}

/// The first names of a list of `count`.
fn listed<'a>(names: impl ExactSizeIterator<Item = &'a str>, count: u64) -> String {
    let more = (count > names.len() as u64).then_some("…");
    Vec::from_iter(names.chain(more)).join(", ")
}

impl Launch {
    fn of(process: &Process, place: &Place, details: &[Detail]) -> Self {
        let kernel = place.kernel.and_then(|id| process.catalog.kernels.get(&id));
        let (_, thread, number) = place.key;
        Self {
            call: format!("{}.{thread}.{number}", process.name),
            kernel: kernel.map(|kernel| kernel.name.clone()),
            launch: place.launch,
            node: place.node,
            lines: detail_of(place, details).map_or(Vec::new(), |one| one.lines.clone()),
            name: name_of(process, place),
        }
    }

    fn title(&self) -> String {
        self.name.clone() + &ordinal(self.launch, self.node)
    }
}

/// The streams of a process as they were at `until_ns`, the busy ones first.
pub(super) fn of(
    process: &Process,
    streams: &[StreamPlace],
    until_ns: Option<u64>,
) -> Vec<Stalled> {
    let mut streams = Vec::from_iter(streams);
    streams.sort_by_key(|one| (!one.is_busy, one.running.is_empty(), one.since_ns));
    streams.truncate(STREAMS);
    let described = (streams.iter().filter(|one| one.running.len() <= LAUNCHES))
        .flat_map(|one| &one.running)
        .filter(|place| place.kernel.is_some());
    let (details, _) = launch_details::find(process, described, usize::MAX, |_| true);
    let launches = |places: &[Place]| -> Vec<Launch> {
        let first = places.iter().take(LAUNCHES);
        first
            .map(|one| Launch::of(process, one, &details))
            .collect()
    };
    let later = |one: &StreamPlace| {
        let later = &detail_of(one.running.last()?, &details)?.later;
        (later.0 > 0).then_some(later)
    };
    let stalled = |one: &StreamPlace| Stalled {
        stream: format!("{:#x}", one.stream.handle),
        busy: one.is_busy,
        still_ns: (until_ns.zip(one.since_ns).filter(|_| one.is_busy))
            .map(|(until, since)| until.saturating_sub(since)),
        running: launches(&one.running),
        unfinished: one.running.len(),
        later_nodes: later(one).map(|(count, _)| *count),
        later_names: (later(one).into_iter().flat_map(|(_, ids)| ids))
            .map(|id| kernel_name(process, Some(*id)))
            .collect(),
        waiting: one.waiting,
        next: launches(&one.next),
        name: match one.stream.handle {
            LEGACY_STREAM => "The default stream".to_owned(),
            PER_THREAD_STREAM => "A thread's default stream".to_owned(),
            handle => format!("Stream {handle:#x}"),
        },
    };
    streams.into_iter().map(stalled).collect()
}

/// The lines on the only launch that may have been running, if there is just one.
pub(super) fn lone_launch(process: &Process, suspects: &Suspects) -> Vec<String> {
    let mut running = suspects.streams.iter().flat_map(|one| &one.running);
    let is_all = suspects.unnamed_suspects == 0 && !suspects.incomplete;
    let only = (running.next()).filter(|_| is_all && running.next().is_none());
    let (details, count) = launch_details::find(process, only.into_iter(), 1, |_| true);
    let lines = |Detail { place, lines, .. }| {
        let ordinal = ordinal(place.launch, place.node);
        let title = format!(
            "The launch of {}{ordinal}:",
            kernel_name(process, place.kernel)
        );
        [title].into_iter().chain(lines)
    };
    (details.into_iter().filter(|_| count == 1))
        .flat_map(lines)
        .collect()
}

impl Stalled {
    /// Whether its lines name each launch that it may be in.
    pub(super) fn names_all(&self) -> bool {
        self.unfinished <= LAUNCHES && self.running.iter().all(|one| one.kernel.is_some())
    }

    /// Lines of evidence. `is_live` is whether its process is still running.
    pub(super) fn lines(&self, is_live: bool) -> Vec<String> {
        let (is_in, waits) = match (self.busy, is_live) {
            (true, true) => ("has been in", "waits"),
            (true, false) => ("had been in", "waited"),
            (false, true) => ("may still be in", "waits"),
            (false, false) => ("may still have been in", "waited"),
        };
        let time = self.still_ns.map(duration::format);
        let time = time.map_or(String::new(), |time| format!(" for {time}"));
        let (stream, count) = (&self.name, self.unfinished);
        let mut lines = vec![match &self.running[..] {
            [] => format!("{stream} {waits} for another stream."),
            [only] => {
                let ordinal = ordinal(only.launch, only.node);
                format!("{stream} {is_in} {}{time}{ordinal}:", only.name)
            }
            _ if count > LAUNCHES => format!("{stream} {is_in} one of {count} launches{time}."),
            _ => format!("{stream} {is_in} one of these {count} launches{time}:"),
        }];
        match &self.running[..] {
            [only] => lines.extend(only.lines.iter().cloned()),
            several if count <= LAUNCHES => {
                for launch in several {
                    lines.push(format!("    {}", launch.title()));
                    lines.extend(launch.lines.iter().map(|line| format!("    {line}")));
                }
            }
            _ => {}
        }
        if let Some(count) = self.later_nodes {
            let names = listed(self.later_names.iter().map(String::as_str), count);
            let kernels = counted(count, "kernel");
            lines.push(format!("    after it in its graph: {kernels} ({names})"));
        }
        if self.waiting > 0 {
            let names = listed(self.next.iter().map(|one| &*one.name), self.waiting);
            let launches = counted_launches(self.waiting);
            lines.push(format!("    behind it: {launches} ({names})"));
        }
        lines
    }
}
