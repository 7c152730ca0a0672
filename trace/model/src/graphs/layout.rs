//! What a graph's nodes hold, and how that becomes one list of steps.

use super::executable::{Executable, GraphKey, NodeKey, Origin, Step, Work};
use crate::limits::{GRAPH_DEPTH, GRAPH_NODES};
use cuda_api::Call;
use foldhash::HashMap;
use std::sync::Arc;

/// What a node holds.
#[derive(Clone)]
pub(super) enum Content {
    /// Nothing that launches a kernel or moves memory.
    Idle,
    /// The node was destroyed.
    Removed,
    /// A kernel, copies or a graph that the trace does not show.
    Unknown,
    Work(Work, Origin),
    /// Another graph's work as it was when it was copied.
    Copied(Arc<Executable>),
    /// Graphs that the node owns and that can still change, and whether it is conditional.
    Owned(Vec<GraphKey>, bool),
}

impl Content {
    /// The launch that a call makes or describes.
    pub fn kernel_of(call: &Call, origin: Origin) -> Self {
        call.kernels().next().map_or(Self::Unknown, |launch| {
            Self::Work(Work::Kernel(launch.kernel, launch.bytes.into()), origin)
        })
    }
}

#[derive(Default)]
pub(super) struct Graph {
    pub nodes: Vec<Content>,
    pub handle: u64,
    pub node_handles: Vec<u64>,
    pub uncertain: bool,
    pub incomplete: bool,
}

/// Lays out a graph and those nested in it as one list.
pub(super) struct Layout<'a> {
    graphs: &'a HashMap<GraphKey, Graph>,
    /// The graphs up to this one are uncertain.
    doubted: GraphKey,
    steps: Vec<Step>,
    uncertain: bool,
    /// How many more nodes may be visited.
    fuel: usize,
}

impl<'a> Layout<'a> {
    pub fn new(graphs: &'a HashMap<GraphKey, Graph>, doubted: GraphKey) -> Self {
        Self {
            graphs,
            doubted,
            steps: Vec::new(),
            uncertain: false,
            fuel: GRAPH_NODES,
        }
    }

    /// Gives nothing unless all of the graph is known.
    pub fn of_graph(mut self, source: GraphKey, id: u64) -> Option<Executable> {
        self.place_graph(source, Site::default())?;
        Some(Executable::new(id, source, self.steps, self.uncertain))
    }

    /// The same for one node, to be copied into another graph.
    pub fn of_node(mut self, content: &Content) -> Option<Executable> {
        self.place(content, Site::default())?;
        Some(Executable::new(0, 0, self.steps, self.uncertain))
    }

    fn place_graph(&mut self, key: GraphKey, outer: Site) -> Option<()> {
        let graph = self.graphs.get(&key)?;
        if graph.incomplete || outer.depth >= GRAPH_DEPTH {
            return None;
        }
        self.uncertain |= graph.uncertain || key <= self.doubted;
        (0..).zip(&graph.nodes).try_for_each(|(number, content)| {
            let site = Site {
                node: (key, number),
                top: if outer.depth == 0 { number } else { outer.top },
                depth: outer.depth + 1,
                ..outer
            };
            self.place(content, site)
        })
    }

    fn place(&mut self, content: &Content, mut site: Site) -> Option<()> {
        self.fuel = self.fuel.checked_sub(1)?;
        let step = move |work: &Work, origin: Origin, conditional: bool| Step {
            work: work.clone(),
            origin,
            conditional: conditional || site.conditional,
            enabled: true,
            node: site.node,
            top: site.top,
        };
        match content {
            Content::Idle | Content::Removed => {}
            Content::Unknown => return None,
            Content::Work(work, origin) => self.steps.push(step(work, *origin, false)),
            Content::Copied(child) => {
                self.fuel = self.fuel.checked_sub(child.step_count())?;
                self.uncertain |= child.uncertain;
                let steps = child
                    .steps()
                    .map(|own| step(&own.work, own.origin, own.conditional));
                self.steps.extend(steps);
            }
            Content::Owned(keys, conditional) => {
                site.conditional |= conditional;
                return keys.iter().try_for_each(|key| self.place_graph(*key, site));
            }
        }
        Some(())
    }
}

/// Where a node lies while a graph is laid out.
#[derive(Clone, Copy, Default)]
struct Site {
    node: NodeKey,
    top: usize,
    depth: usize,
    conditional: bool,
}
