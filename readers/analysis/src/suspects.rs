//! Turns the launches that no wait or mark has cleared into a list of kernels, the likeliest culprit first.

use crate::launch_numbers::{GraphKernel, GraphLaunch, LaunchNumbers};
use crate::stream_places::{Place, StreamPlace};
use cuda_api::Call;
use foldhash::{HashMap, HashSet};
use serde::Serialize;
use std::num::NonZeroU64;
use std::sync::Arc;
use trace_format::marks::{GROUP, MarkValues};
use trace_format::python::StackId;
use trace_format::read::Process;
use trace_model::{CallKey, Event, LibraryCall, Origin, Progress, PythonStack, Runs, State, Step};

/// The kernels that may have caused a fault or a hang.
#[derive(Debug, Default, Serialize)]
pub struct Suspects {
    /// The program's own kernels first, and then those of libraries, each by its earliest launch.
    pub suspects: Vec<Suspect>,
    /// Further launches, whose kernels are not known.
    pub unnamed_suspects: u64,
    /// Whether launches may be missing from the trace.
    pub incomplete: bool,
    /// Whether a copy or memset next to them may have been running instead.
    #[serde(skip)]
    pub may_be_a_copy: bool,
    /// Where each stream with unfinished launches stands.
    #[serde(skip)]
    pub streams: Vec<StreamPlace>,
    /// When the progress marks that narrowed these down were read. Nothing without marks.
    #[serde(skip)]
    pub sampled_ns: Option<u64>,
    /// When a mark was last seen to change.
    #[serde(skip)]
    pub moved_ns: Option<u64>,
}

/// One kernel, and its earliest launch that no wait or mark has cleared.
#[derive(Debug, Serialize)]
pub struct Suspect {
    /// Its symbol.
    pub name: String,
    /// Its name for people.
    pub demangled: String,
    /// Its module's number.
    pub module: Option<u32>,
    /// How many such launches it has.
    pub launches: u64,
    /// Whether its name is not that of a well-known library's kernel. A redacted name does not tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own: Option<bool>,
    /// The id of the call that launched it, or its graph.
    pub call: String,
    /// The `N` of `--capture KERNEL@N`. A kernel in a conditional node has none, nor has a trace that lacks launches.
    pub launch: Option<u64>,
    /// Its place among the graph's kernels, from 1.
    pub node: Option<u64>,
    /// The id of the call that put it in its graph.
    pub added_by: Option<String>,
    /// Whether it lies in a conditional node, inside which the recorder cannot follow a graph.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub conditional: bool,
    /// The library's call that launched it, in a line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub library_call: Option<String>,
    /// Where in a Python program it was launched, or put in its graph.
    #[serde(flatten)]
    pub python: Option<PythonStack>,
    /// Where a graph's kernel came from.
    #[serde(skip)]
    pub origin: Option<Origin>,
    /// The key of that call.
    #[serde(skip)]
    pub key: CallKey,
    /// Its id in the catalog.
    #[serde(skip)]
    pub kernel: u32,
}

/// A call that put kernels on the GPU.
pub(crate) struct Launch {
    key: CallKey,
    python: StackId,
    parent: Option<Arc<LibraryCall>>,
    work: Work,
}

/// Its fields are narrow or boxed, because one is kept for each launch in flight.
enum Work {
    /// A kernel's id, and which launch of its name this is.
    Kernel(u32, Option<NonZeroU64>),
    /// With the node that `--sync` pinned a fault on.
    Graph(Box<GraphLaunch>, Option<u32>),
    Unknown,
}

impl Launch {
    /// Numbers a launch of a kernel or a graph that is not captured.
    #[inline(always)]
    pub fn count(numbers: &mut LaunchNumbers, event: &Event, call: &Call, state: &State) -> Self {
        let is_graph = event.concerns.launches_graph;
        if !is_graph && let Some(first) = call.kernels().next() {
            let number = numbers.kernel(event.process, first.kernel);
            return Self::of_kernel(event, state, first.kernel, number);
        }
        let work = if !is_graph || event.is_injected() {
            None
        } else if let Some(graph) = state.launched_graph(call) {
            let launch = numbers.graph(event.process, graph);
            let pinned = event.pinned_node().and_then(|node| node.try_into().ok());
            Some(Work::Graph(Box::new(launch), pinned))
        } else {
            if !event.failed() {
                numbers.unknown_graph();
            }
            None
        };
        Self::new(event, state, work.unwrap_or(Work::Unknown))
    }

    /// A launch of the kernel with this id, which has been numbered.
    #[inline(always)]
    pub fn of_kernel(event: &Event, state: &State, id: u32, number: Option<NonZeroU64>) -> Self {
        Self::new(event, state, Work::Kernel(id, number))
    }

    #[inline(always)]
    fn new(event: &Event, state: &State, work: Work) -> Self {
        Self {
            key: event.key(),
            python: event.raw.python,
            parent: state.libraries.parent(event).cloned(),
            work,
        }
    }

    /// What it runs. `marks` are given if it may be running.
    fn places(&self, wall_ns: u64, is_numbered: bool, marks: Option<&MarkValues>) -> Vec<Place> {
        let place = |kernel, launch: Option<u64>, node| Place {
            key: self.key,
            kernel,
            launch: launch.filter(|_| is_numbered),
            node,
            is_graph: matches!(self.work, Work::Graph(..)),
            wall_ns,
        };
        let of_node = |one: GraphKernel| place(Some(one.id), one.launch, Some(one.node));
        match (&self.work, self.work.nodes_in_doubt(marks)) {
            (_, Some(nodes)) => nodes.into_iter().map(of_node).collect(),
            (Work::Kernel(id, number), _) => vec![place(Some(*id), number.map(u64::from), None)],
            // So small a graph gets no marks of its own.
            (Work::Graph(launch, _), _)
                if marks.is_some()
                    && (1..=GROUP).contains(&launch.kernels().take(GROUP + 1).count()) =>
            {
                launch.kernels().map(of_node).collect()
            }
            _ => vec![place(None, None, None)],
        }
    }
}

impl Work {
    /// The kernels of a graph that may be running, if `--sync` or the graph's marks name any.
    fn nodes_in_doubt(&self, marks: Option<&MarkValues>) -> Option<Vec<GraphKernel<'_>>> {
        let Self::Graph(launch, pinned) = self else {
            return None;
        };
        let nodes: Vec<_> = match pinned {
            Some(node) => launch
                .kernels()
                .filter(|one| one.node == u64::from(*node))
                .collect(),
            None => {
                let marks = marks?;
                let open = launch.graph.may_be_running(|word| marks.value(word))?;
                let kernels = launch.kernels().zip(open);
                kernels
                    .filter_map(|(one, is_open)| is_open.then_some(one))
                    .collect()
            }
        };
        (!nodes.is_empty()).then_some(nodes)
    }
}

impl Suspects {
    /// Those that may be running. `streams` were worked out from `marks`.
    pub(crate) fn among(
        streams: &[Progress<Launch>],
        marks: Option<&MarkValues>,
        process: &Process,
        state: &State,
    ) -> Self {
        let mut running = Vec::from_iter(streams.iter().flat_map(|stream| &stream.running));
        running.sort_by_key(|(began_ns, _)| *began_ns);
        let launches = running.into_iter().map(|(_, launch)| *launch).collect();
        let forgotten = streams.iter().map(|stream| stream.forgotten).sum();
        let all = Self::of(launches, forgotten, marks, process, state);
        let is_numbered = !all.incomplete && !process.cut();
        let places = |launch: &Launch, wall_ns: u64, may_run: bool| {
            launch.places(wall_ns, is_numbered, marks.filter(|_| may_run))
        };
        let is_unfinished = |(_, launch): &(u64, &Launch)| match (&launch.work, marks) {
            (Work::Graph(launch, _), Some(marks)) => {
                launch.graph.is_unfinished(|word| marks.value(word))
            }
            _ => false,
        };
        let place = |stream: &Progress<Launch>| {
            let mut place = StreamPlace::of(stream, marks.is_some(), places)?;
            place.is_busy |= stream.has_begun && stream.running.iter().any(is_unfinished);
            // A stopped process no longer copies its marks.
            place.is_busy &= place.since_ns <= all.sampled_ns;
            Some(place)
        };
        let streams_now = streams.iter().filter_map(place).collect();
        Self {
            may_be_a_copy: streams.iter().any(|stream| stream.may_be_copying),
            streams: streams_now,
            ..all
        }
    }

    /// `launches` are in their order, and `forgotten` counts those that there was no room for.
    pub(crate) fn of(
        launches: Vec<&Launch>,
        forgotten: u64,
        marks: Option<&MarkValues>,
        process: &Process,
        state: &State,
    ) -> Self {
        let mut all = Self {
            suspects: Vec::new(),
            unnamed_suspects: forgotten,
            incomplete: state.coverage.work.is_some(),
            may_be_a_copy: false,
            streams: Vec::new(),
            sampled_ns: marks.map(MarkValues::sampled_ns),
            moved_ns: marks.and_then(MarkValues::moved_ns),
        };
        let is_numbered = !all.incomplete && !process.cut();
        let mut places = HashMap::default();
        let call_id = |key: CallKey| format!("{}.{}.{}", process.name, key.1, key.2);
        let by_key = HashMap::from_iter(launches.iter().map(|one| (one.key, *one)));
        let mut add = |id: Option<u32>,
                       key: CallKey,
                       launch: Option<u64>,
                       node: Option<&GraphKernel>,
                       times: u64| {
            let Some(kernel) = id.and_then(|id| process.catalog.kernels.get(&id)) else {
                return all.unnamed_suspects += times;
            };
            let place = *places.entry(kernel.id).or_insert_with(|| {
                all.suspects.push(Suspect {
                    name: kernel.name.clone(),
                    own: (!process.meta.redacted)
                        .then(|| !cuda_api::names::is_of_a_library(&kernel.name)),
                    demangled: cuda_api::names::shown(kernel),
                    module: kernel.module,
                    launches: 0,
                    call: call_id(key),
                    launch: launch.filter(|_| is_numbered),
                    node: node.map(|one| one.node),
                    added_by: node.map(|one| call_id(one.step.origin.call)),
                    conditional: node.is_some_and(|one| one.step.conditional),
                    python: (node.map(|one| one.step.origin.python))
                        .or(by_key.get(&key).map(|one| one.python))
                        .and_then(|id| PythonStack::of(process, id)),
                    library_call: by_key
                        .get(&key)
                        .and_then(|one| Some(one.parent.as_ref()?.line())),
                    origin: node.map(|one| one.step.origin),
                    key,
                    kernel: kernel.id,
                });
                all.suspects.len() - 1
            });
            all.suspects[place].launches += times;
        };
        let (mut runs, mut met) = (Runs::<Option<u32>>::default(), HashSet::<u32>::default());
        let mut in_graphs = HashMap::<u32, u64>::default();
        let mut count = |kernel: &Option<u32>, times: u64| {
            if let Some(id) = *kernel {
                *in_graphs.entry(id).or_default() += times;
            }
        };
        for Launch { key, work, .. } in launches {
            if let Some(nodes) = work.nodes_in_doubt(marks) {
                for one in &nodes {
                    add(Some(one.id), *key, one.launch, Some(one), 1);
                }
                continue;
            }
            match work {
                Work::Kernel(id, number) => add(Some(*id), *key, number.map(u64::from), None, 1),
                Work::Graph(launch, _) => {
                    let known = met.len();
                    let kernel_of = |step: &Step| {
                        let trace_model::Work::Kernel(id, _) = step.work else {
                            return None;
                        };
                        met.insert(id);
                        Some(id)
                    };
                    runs.add(&launch.graph, kernel_of, &mut count);
                    // A graph is walked only to give a new kernel its place.
                    if met.len() > known {
                        for one in launch.kernels() {
                            add(Some(one.id), *key, one.launch, Some(&one), 0);
                        }
                    }
                }
                Work::Unknown => add(None, *key, None, None, 1),
            }
        }
        runs.finish(count);
        for (id, times) in in_graphs {
            add(Some(id), CallKey::default(), None, None, times);
        }
        all.suspects
            .sort_by_key(|suspect| suspect.own == Some(false));
        all
    }

    /// Whether the trace shows no launch at all.
    pub fn is_empty(&self) -> bool {
        self.suspects.is_empty() && self.unnamed_suspects == 0
    }
}
