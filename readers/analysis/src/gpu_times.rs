//! What `--gpu-time` measured: for each call, and added up by kernel.

use foldhash::HashMap;
use serde::Serialize;
use trace_format::gpu_time::{GpuTime, Timed};
use trace_format::read::Process;
use trace_model::{Event, Executable, Work};

/// The timed runs of one kernel, of all graphs, or of all copies and memsets.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct GpuTotal {
    /// How many were timed.
    pub launches: u64,
    /// Their time on the GPU together.
    pub total_ns: u64,
    /// The longest.
    pub max_ns: u64,
}

impl GpuTotal {
    fn add(&mut self, duration_ns: u64) {
        self.launches += 1;
        self.total_ns = self.total_ns.saturating_add(duration_ns);
        self.max_ns = self.max_ns.max(duration_ns);
    }
}

/// What a process's times add up to, but for its kernels.
#[derive(Clone, Debug, Default, Serialize)]
pub struct GpuTotals {
    /// Graphs, each from its start to its end.
    pub graphs_gpu: Option<GpuTotal>,
    /// Those of them whose nodes have no times of their own.
    #[serde(skip)]
    pub whole_graphs: Option<GpuTotal>,
    /// Copies and memsets, in graphs too.
    pub copies_gpu: Option<GpuTotal>,
    /// How many launches were timed with events, and not by CUPTI.
    pub timed_by_events: u64,
    /// How many launches of kernels ran, outside graphs, and have no time.
    #[serde(skip)]
    pub untimed: u64,
}

/// Adds up a process's times.
#[derive(Default)]
pub(crate) struct GpuTally {
    kernels: HashMap<u32, GpuTotal>,
    others: GpuTotals,
}

impl GpuTally {
    /// Takes a launch of a kernel that is not captured. [`Self::finish`] finds those that have a time.
    #[inline]
    pub fn add_launch(&mut self) {
        self.others.untimed += 1;
    }

    /// Takes what [`nodes`] gives for one launch.
    pub fn add_graph(&mut self, nodes: &[GpuTime]) {
        if let Some(whole) = span(nodes) {
            self.others
                .graphs_gpu
                .get_or_insert_default()
                .add(whole.duration_ns);
        }
        nodes.iter().for_each(|node| self.add(node));
    }

    fn add(&mut self, time: &GpuTime) {
        let others = &mut self.others;
        others.timed_by_events += u64::from(time.timed == Timed::BetweenEvents);
        let total = match (time.timed, time.kernel) {
            (Timed::Transfer, _) => others.copies_gpu.get_or_insert_default(),
            (Timed::BetweenEvents, 0) => {
                others
                    .graphs_gpu
                    .get_or_insert_default()
                    .add(time.duration_ns);
                others.whole_graphs.get_or_insert_default()
            }
            (_, kernel) => self.kernels.entry(kernel).or_default(),
        };
        total.add(time.duration_ns);
    }

    /// The kernels' totals by id, and the others.
    pub fn finish(mut self, process: &Process) -> (HashMap<u32, GpuTotal>, GpuTotals) {
        process.gpu_times(|time| {
            if time.node == 0 {
                self.add(&time);
                let is_kernel = time.timed != Timed::Transfer && time.kernel != 0;
                self.others.untimed = self.others.untimed.saturating_sub(is_kernel.into());
            }
        });
        (self.kernels, self.others)
    }
}

/// From the start of the first part of some work to the end of the last.
fn span(parts: &[GpuTime]) -> Option<GpuTime> {
    let first = parts.first()?;
    let ends = parts
        .iter()
        .map(|part| part.start_ns.saturating_add(part.duration_ns));
    Some(GpuTime {
        duration_ns: ends.max()? - first.start_ns,
        ..*first
    })
}

/// Those parts of a graph's launch that are nodes. The recorder knows their kernels only by name, and
/// several modules may have that, as Triton's do. So this gives each the graph's own kernel.
pub fn nodes(parts: &[GpuTime], graph: Option<&Executable>, process: &Process) -> Vec<GpuTime> {
    let mut nodes = Vec::from_iter(parts.iter().copied().filter(|part| part.node != 0));
    let Some(graph) = graph.filter(|_| !nodes.is_empty()) else {
        return nodes;
    };
    let name = |kernel| {
        process
            .catalog
            .kernels
            .get(&kernel)
            .map(|known| &known.name)
    };
    let (mut by_node, mut by_name) = (HashMap::default(), HashMap::default());
    for step in graph.steps() {
        if let Work::Kernel(kernel, _) = step.work {
            by_node.insert(step.outer_node(), kernel);
            by_name.entry(name(kernel)).or_insert(kernel);
        }
    }
    for node in nodes.iter_mut().filter(|node| node.timed == Timed::Kernel) {
        let own = by_node.get(&(node.node as usize));
        let own = own.filter(|&&kernel| name(kernel) == name(node.kernel));
        node.kernel = *own
            .or_else(|| by_name.get(&name(node.kernel)))
            .unwrap_or(&node.kernel);
    }
    nodes
}

/// Finds the times of one process's calls. They are read when the first is asked for.
#[derive(Default)]
pub struct GpuTimes(Option<Vec<GpuTime>>);

impl GpuTimes {
    /// Those of each part of a call's work, in the order of their starts.
    #[inline]
    pub fn parts(&mut self, event: &Event) -> &[GpuTime] {
        if !(event.concerns.works() && event.process.meta.options.gpu_time) {
            return &[];
        }
        let times = self.0.get_or_insert_with(|| {
            let mut times = Vec::new();
            event.process.gpu_times(|time| times.push(time));
            times.sort_unstable_by_key(|time| (time.thread, time.call, time.start_ns));
            times
        });
        let call = (event.raw.thread, event.raw.number);
        let rest = &times[times.partition_point(|time| (time.thread, time.call) < call)..];
        &rest[..rest.partition_point(|time| (time.thread, time.call) == call)]
    }

    /// The time of all of a call's work, if it was measured.
    #[inline]
    pub fn of(&mut self, event: &Event) -> Option<GpuTime> {
        span(self.parts(event))
    }
}
