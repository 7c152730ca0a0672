//! Says where each stream with unfinished launches stands.

use trace_model::{CallKey, Progress, Stream};

/// How many of the launches that wait are named.
const NEXT: usize = 3;

/// A launch in its stream.
#[derive(Clone, Debug)]
pub struct Place {
    /// The key of its call.
    pub key: CallKey,
    /// The kernel's id in the catalog, if one is known.
    pub kernel: Option<u32>,
    /// The `N` of `--capture KERNEL@N`.
    pub launch: Option<u64>,
    /// Its place among a graph's kernels, from 1.
    pub node: Option<u64>,
    /// Whether its call launched a graph.
    pub is_graph: bool,
    /// When its call began, in nanoseconds since 1970.
    pub wall_ns: u64,
}

/// Where one stream stands.
#[derive(Debug)]
pub struct StreamPlace {
    /// The stream.
    pub stream: Stream,
    /// What may have started, and is not known to have finished. None, if the stream waits for
    /// something else.
    pub running: Vec<Place>,
    /// How many launches had not started.
    pub waiting: u64,
    /// The first few of those.
    pub next: Vec<Place>,
    /// Whether one of [`Self::running`] surely is. Otherwise they may all have finished.
    pub is_busy: bool,
    /// Since when it has not been seen to move. Nothing without marks.
    pub since_ns: Option<u64>,
}

impl StreamPlace {
    /// `places` is given a launch, its time, and whether it may be running.
    pub(crate) fn of<Launch>(
        progress: &Progress<Launch>,
        has_marks: bool,
        places: impl Fn(&Launch, u64, bool) -> Vec<Place>,
    ) -> Option<Self> {
        let (running, waiting) = (&progress.running, &progress.waiting);
        let (first_ns, _) = running.first().or(waiting.first())?;
        let next = (waiting.iter()).flat_map(|(ns, launch)| places(launch, *ns, false));
        Some(Self {
            stream: progress.stream?,
            running: (running.iter())
                .flat_map(|(ns, launch)| places(launch, *ns, true))
                .collect(),
            waiting: waiting.len() as u64,
            next: next.take(NEXT).collect(),
            is_busy: progress.is_busy,
            since_ns: has_marks.then(|| progress.moved_ns.unwrap_or(0).max(*first_ns)),
        })
    }
}
