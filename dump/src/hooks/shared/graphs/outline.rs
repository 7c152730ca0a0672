//! Reads a graph from the driver: its nodes, those of its nested graphs, and how they are ordered.

use crate::os::pages;
use crate::track::driver::Real;
use cuda_driver::{CallError, DriverApi, output};
use cuda_types::{CUgraphEdgeData, CUgraphNode, CUgraphNodeType as Kind};
use std::collections::HashMap;
use trace_model::limits::{GRAPH_DEPTH, GRAPH_NODES};

/// About the most that we allocate for a node, while its graph is instantiated.
const NODE_BYTES: usize = 1024;

/// That a node must wait for another.
#[derive(Clone, Copy)]
pub struct Edge {
    /// The other node.
    pub node: usize,
    /// The second may start before the first has finished, as in programmatic dependent launch.
    pub overlaps: bool,
    /// The second cannot finish before the first has.
    pub completes: bool,
}

impl Edge {
    fn new(node: usize, data: CUgraphEdgeData) -> Self {
        const AT_LAUNCH: u8 = 2;
        Self {
            node,
            overlaps: (data.from_port, data.to_port, data.type_) != (0, 0, 0),
            completes: data.from_port < AT_LAUNCH,
        }
    }
}

pub struct Node {
    pub handle: u64,
    /// The graph that holds it.
    pub graph: u64,
    pub kind: Kind,
    /// The child graph node that it lies in.
    pub parent: Option<usize>,
    /// How many of the nodes that follow it lie in it, at any depth.
    pub inner: usize,
    pub needs: Vec<Edge>,
    pub needed_by: Vec<Edge>,
}

impl Node {
    pub fn is_kernel(&self) -> bool {
        self.kind == Kind::CU_GRAPH_NODE_TYPE_KERNEL
    }

    pub fn is_child(&self) -> bool {
        self.kind == Kind::CU_GRAPH_NODE_TYPE_GRAPH
    }

    pub fn is_conditional(&self) -> bool {
        self.kind == Kind::CU_GRAPH_NODE_TYPE_CONDITIONAL
    }

    pub fn allocates_or_frees(&self) -> bool {
        self.kind == Kind::CU_GRAPH_NODE_TYPE_MEM_ALLOC
            || self.kind == Kind::CU_GRAPH_NODE_TYPE_MEM_FREE
    }

    /// Whether no other node's end shows that it has finished.
    pub fn is_last(&self) -> bool {
        !self.needed_by.iter().any(|edge| edge.completes)
    }
}

/// Nodes in the order of their making. Those of a nested graph follow the node that holds it.
#[derive(Default)]
pub struct Outline {
    pub nodes: Vec<Node>,
}

/// Calls a function that fills an array and says how much of it, until the array is long enough.
fn listed<T>(list: impl Fn(usize) -> Result<Vec<T>, CallError>) -> Option<Vec<T>> {
    let mut room = 4;
    loop {
        let found = list(room).ok()?;
        if found.len() < room {
            return Some(found);
        }
        room = Some(8 * room).filter(|_| room < GRAPH_NODES)?;
    }
}

fn nodes_of(graph: u64) -> Option<Vec<CUgraphNode>> {
    listed(|mut count| {
        let mut nodes = vec![std::ptr::null_mut(); count];
        // SAFETY: the program's call uses the graph, and the array has the length that is given.
        unsafe { Real.cuGraphGetNodes(graph as _, nodes.as_mut_ptr(), &mut count) }?;
        nodes.truncate(count);
        Ok(nodes)
    })
}

fn dependencies_of(node: u64) -> Option<Vec<(CUgraphNode, CUgraphEdgeData)>> {
    const PLAIN: CUgraphEdgeData = CUgraphEdgeData {
        from_port: 0,
        to_port: 0,
        type_: 0,
        reserved: [0; 5],
    };
    listed(|mut count| {
        let (mut nodes, mut data) = (vec![std::ptr::null_mut(); count], vec![PLAIN; count]);
        let arrays = (nodes.as_mut_ptr(), data.as_mut_ptr());
        // SAFETY: the driver listed the node, and both arrays have the length that is given.
        unsafe { Real.cuGraphNodeGetDependencies_v2(node as _, arrays.0, arrays.1, &mut count) }?;
        Ok(nodes.into_iter().zip(data).take(count).collect())
    })
}

impl Outline {
    /// Gives nothing if the driver will not tell, or the graph is too large.
    pub fn read(graph: u64) -> Option<Self> {
        let mut outline = Self::default();
        outline.add_graph(graph, None, 0)?;
        Some(outline)
    }

    fn add_graph(&mut self, graph: u64, parent: Option<usize>, depth: usize) -> Option<()> {
        let handles = nodes_of(graph)?;
        let total = self.nodes.len() + handles.len();
        let fits = depth < GRAPH_DEPTH && total <= GRAPH_NODES;
        (fits && pages::has_room(NODE_BYTES * handles.len())).then_some(())?;
        let mut places = HashMap::with_capacity(handles.len());
        for &handle in &handles {
            let (place, mut kind) = (self.nodes.len(), Kind(0));
            // SAFETY: the driver listed the node, and the pointer is to a local.
            unsafe { Real.cuGraphNodeGetType(handle, &mut kind) }.ok()?;
            places.insert(handle, place);
            self.push(handle as u64, graph, kind, parent);
            if self.nodes[place].is_child() {
                // SAFETY: as before.
                let child = output(|to| unsafe { Real.cuGraphChildGraphNodeGetGraph(handle, to) });
                self.add_graph(child.ok()? as u64, Some(place), depth + 1)?;
                self.nodes[place].inner = self.nodes.len() - place - 1;
            }
        }
        for handle in handles {
            for (needed, data) in dependencies_of(handle as u64)? {
                self.connect(Edge::new(*places.get(&needed)?, data), places[&handle]);
            }
        }
        Some(())
    }

    pub fn push(&mut self, handle: u64, graph: u64, kind: Kind, parent: Option<usize>) {
        self.nodes.push(Node {
            handle,
            graph,
            kind,
            parent,
            inner: 0,
            needs: Vec::new(),
            needed_by: Vec::new(),
        });
    }

    pub fn connect(&mut self, from: Edge, to: usize) {
        self.nodes[to].needs.push(from);
        let edge = Edge { node: to, ..from };
        self.nodes[from.node].needed_by.push(edge);
    }

    /// The nodes that lie directly in a child graph node, or else in the graph itself.
    pub fn level(&self, parent: Option<usize>) -> impl Iterator<Item = usize> + use<'_> {
        let (first, end) = match parent {
            Some(parent) => (parent + 1, parent + 1 + self.nodes[parent].inner),
            None => (0, self.nodes.len()),
        };
        let within = move |node: usize| Some(node).filter(|node| *node < end);
        std::iter::successors(within(first), move |node| {
            within(node + 1 + self.nodes[*node].inner)
        })
    }

    /// An order in which the nodes can run one at a time, as near as can be to that of their making.
    pub fn running_order(&self) -> Vec<usize> {
        self.order_from(|_| true)
    }

    /// The order in which an update pairs the nodes of two graphs: the driver starts from the nodes
    /// that nothing needs, and follows edges in their order. It is also an order for running.
    pub fn pairing_order(&self) -> Vec<usize> {
        self.order_from(|node| node.needed_by.is_empty())
    }

    /// Lists each node after all that it needs, and a nested graph right after its node. Nodes on
    /// a cycle, which the driver refuses, may be missing.
    fn order_from(&self, is_start: fn(&Node) -> bool) -> Vec<usize> {
        let starts = |parent| {
            let level = self.level(parent);
            let mut starts: Vec<_> = level.filter(|&node| is_start(&self.nodes[node])).collect();
            starts.reverse();
            starts.into_iter().map(|node| (node, false))
        };
        let (mut order, mut is_met) = (Vec::new(), vec![false; self.nodes.len()]);
        let mut stack: Vec<_> = starts(None).collect();
        while let Some((node, is_ready)) = stack.pop() {
            if is_ready {
                order.push(node);
                stack.extend(starts(Some(node)));
            } else if !std::mem::replace(&mut is_met[node], true) {
                stack.push((node, true));
                let needs = self.nodes[node].needs.iter().rev();
                stack.extend(needs.map(|edge| (edge.node, false)));
            }
        }
        order
    }

    /// Covers each graph with paths, which stand for the streams that it was captured from. Gives
    /// the node before each on its path.
    pub fn predecessors(&self, order: &[usize]) -> Vec<Option<usize>> {
        let mut predecessors = vec![None; self.nodes.len()];
        let mut is_continued = vec![false; self.nodes.len()];
        for &node in order {
            let needs = self.nodes[node].needs.iter().filter(|edge| edge.completes);
            predecessors[node] = needs.map(|edge| edge.node).find(|&one| !is_continued[one]);
            if let Some(predecessor) = predecessors[node] {
                is_continued[predecessor] = true;
            }
        }
        predecessors
    }
}
