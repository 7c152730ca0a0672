//! Reads the work of a graph node from the call that adds or sets it.

use crate::Transfer;
use crate::transfer::{batch, filled, shaped};
use cuda_api::{Call, NodeKind, Role, Value};
use cuda_types::CUgraphChildGraphNodeOwnership as Ownership;

/// What a node does each time that its graph runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodeWork {
    /// Launches the kernel that [`Call::kernels`] gives.
    Kernel,
    /// Copies or sets memory.
    Transfers(Vec<Transfer>),
    /// Makes a batch of copies whose arrays were too long for the record.
    UnlistedTransfers,
    /// Runs a copy of a graph.
    Child(u64),
    /// Runs a graph that it now owns, and that can still change.
    MovedChild(u64),
    /// May run each of these graphs.
    Conditional(Vec<u64>),
    /// Allocates memory.
    Allocate {
        /// Its address, which is the same each time.
        address: u64,
        /// Its size.
        size: u64,
    },
    /// Frees the memory at an address.
    Free(u64),
}

/// The work that a call gives a node, unless it is of a kind that touches no memory.
pub fn node_work(call: &Call) -> Option<NodeWork> {
    call.function.roles.iter().find_map(|role| match *role {
        Role::Node(kind, argument) => work(kind, call.value(argument)?),
        _ => None,
    })
}

fn work(kind: NodeKind, value: Value) -> Option<NodeWork> {
    Some(match kind {
        NodeKind::KernelNode => NodeWork::Kernel,
        NodeKind::CopyNode => NodeWork::Transfers(vec![shaped(value)?]),
        NodeKind::FillNode => {
            let field = |name| value.field(name)?.number();
            let width = field("width")?.saturating_mul(field("elementSize")?);
            NodeWork::Transfers(vec![filled(
                field("dst")?,
                width,
                field("height")?,
                field("pitch")?,
            )])
        }
        NodeKind::ChildNode => NodeWork::Child(value.number()?),
        NodeKind::AllocateNode => NodeWork::Allocate {
            address: value.field("dptr")?.number()?,
            size: value.field("bytesize")?.number()?,
        },
        NodeKind::FreeNode => NodeWork::Free(value.number()?),
        NodeKind::TaggedNode => {
            return value
                .fields()
                .find_map(|(name, member)| tagged(name, member));
        }
    })
}

fn tagged(name: &str, member: Value) -> Option<NodeWork> {
    match name {
        "kernel" => work(NodeKind::KernelNode, member),
        "memcpy" => work(NodeKind::CopyNode, member.field("copyParams")?),
        "memset" => work(NodeKind::FillNode, member),
        "graph" => {
            let ownership = Ownership(member.field("ownership")?.number()? as i32);
            let graph = member.field("graph")?.number()?;
            Some(
                match ownership == Ownership::CU_GRAPH_CHILD_GRAPH_OWNERSHIP_MOVE {
                    true => NodeWork::MovedChild(graph),
                    false => NodeWork::Child(graph),
                },
            )
        }
        "alloc" => work(NodeKind::AllocateNode, member),
        "free" => work(NodeKind::FreeNode, member.field("dptr")?),
        "memcpyBatch" => Some(
            match ["dsts", "srcs", "sizes"].map(|name| member.field(name)) {
                [Some(to), Some(from), Some(sizes)] => {
                    NodeWork::Transfers(batch(to, from, sizes).collect())
                }
                _ => NodeWork::UnlistedTransfers,
            },
        ),
        "conditional" => {
            let bodies = member.field("phGraph_out")?.items();
            Some(NodeWork::Conditional(
                bodies.filter_map(|body| body.number()).collect(),
            ))
        }
        _ => None,
    }
}
