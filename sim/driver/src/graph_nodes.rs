//! The nodes of graphs and their edges.

use crate::entry_point::Status;
use crate::errors::INVALID_VALUE;
use crate::handles::Handle;
use crate::prepared::Prepared;
use cuda_types::{CUgraphEdgeData, CUgraphNodeType as Kind};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub type Work = Arc<dyn Fn() -> Status + Send + Sync>;

pub const PLAIN_EDGE: CUgraphEdgeData = CUgraphEdgeData {
    from_port: 0,
    to_port: 0,
    type_: 0,
    reserved: [0; 5],
};

#[derive(Clone)]
pub enum Content {
    Empty,
    Kernel(Prepared),
    /// Any other work, such as a captured copy. It passes for a host node.
    Host(Work),
    /// The handle of a graph that the node owns.
    Child(Handle),
    /// The same, for a body that runs once.
    Conditional(Handle),
}

impl Content {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Empty => Kind::CU_GRAPH_NODE_TYPE_EMPTY,
            Self::Kernel(_) => Kind::CU_GRAPH_NODE_TYPE_KERNEL,
            Self::Host(_) => Kind::CU_GRAPH_NODE_TYPE_HOST,
            Self::Child(_) => Kind::CU_GRAPH_NODE_TYPE_GRAPH,
            Self::Conditional(_) => Kind::CU_GRAPH_NODE_TYPE_CONDITIONAL,
        }
    }

    pub fn inner_graph(&self) -> Option<Handle> {
        match *self {
            Self::Child(graph) | Self::Conditional(graph) => Some(graph),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Node {
    pub content: Content,
    pub needs: Vec<(Handle, CUgraphEdgeData)>,
}

/// The live nodes of all graphs. No handle is given out twice, so others may still hold dead ones.
static NODES: Mutex<BTreeMap<Handle, Node>> = Mutex::new(BTreeMap::new());

fn nodes() -> MutexGuard<'static, BTreeMap<Handle, Node>> {
    NODES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A copy of a node, with its edges to live nodes.
pub fn node(handle: Handle) -> Status<Node> {
    let nodes = nodes();
    let mut node = nodes.get(&handle).ok_or(INVALID_VALUE)?.clone();
    node.needs.retain(|need| nodes.contains_key(&need.0));
    Ok(node)
}

pub fn change_node(handle: Handle, change: impl FnOnce(&mut Node) -> Status) -> Status {
    change(nodes().get_mut(&handle).ok_or(INVALID_VALUE)?)
}

pub fn remove_node(handle: Handle) -> Status<Node> {
    nodes().remove(&handle).ok_or(INVALID_VALUE)
}

#[derive(Default)]
pub struct Graph(Vec<Handle>);

impl Graph {
    pub fn add(&mut self, node: Node) -> Handle {
        static NEXT: AtomicUsize = AtomicUsize::new(0x180 << 32);
        let handle = NEXT.fetch_add(0x40, Relaxed);
        nodes().insert(handle, node);
        self.0.push(handle);
        handle
    }

    /// Adds a node behind the last, as a capture does.
    pub fn append(&mut self, content: Content) {
        let needs = Vec::from_iter(self.0.last().map(|last| (*last, PLAIN_EDGE)));
        self.add(Node { content, needs });
    }

    /// The live nodes, in the order of their making.
    pub fn nodes(&mut self) -> Vec<Handle> {
        let nodes = nodes();
        self.0.retain(|node| nodes.contains_key(node));
        self.0.clone()
    }
}
