//! Copies one node into a graph of its own, so that it can run alone and outlive the original.

use crate::hooks::shared::graphs::{node_kernel, outline::Node};
use crate::hooks::shared::{stream::Halt, stream_handle::StreamHandle};
use crate::track::driver::Real;
use cuda_driver::{CallError, DriverApi, output};
use cuda_types::{
    CUgraph, CUgraphNode, CUgraphNodeType as Kind, CUlaunchAttributeID, CUmemorytype,
};
use std::ops::Range;
use std::ptr::null;

/// Why a graph cannot be run node by node.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("the graph has a conditional node, which cannot be followed")]
    Conditional,
    #[error("the graph allocates or frees memory, and so runs only as a whole")]
    Allocation,
    #[error("kernels can change or launch the program's graphs, which so run only as a whole")]
    DeviceSide,
    #[error("the graph runs in another context than its stream, or in several")]
    Contexts,
    #[error("the graph has a node of the unknown type {0}")]
    UnknownNode(u32),
    #[error("a change to one of the graph's nodes could not be followed")]
    LostChange,
    #[error(transparent)]
    Halt(#[from] Halt),
    #[error("the graph cannot be run node by node: {0}")]
    Refused(#[from] CallError),
}

/// A graph with one node.
pub struct Part {
    graph: u64,
    pub node: u64,
}

/// What a function writes to a struct.
///
/// # Safety
/// All bytes may be zero in `T`.
unsafe fn filled<T>(get: impl FnOnce(*mut T) -> Result<(), CallError>) -> Result<T, CallError> {
    // SAFETY: the caller's obligation.
    let mut value = unsafe { std::mem::zeroed() };
    get(&raw mut value).map(|()| value)
}

/// # Safety
/// The handles must be live.
unsafe fn add_copy(of: &Node, graph: CUgraph, context: u64) -> Result<CUgraphNode, Obstacle> {
    let (node, context, mut new) = (of.handle as CUgraphNode, context as _, std::ptr::null_mut());
    macro_rules! copy {
        ($get:ident, $add:ident $(, $context:ident)?) => {{
            let params = filled(|to| Real.$get(node, to))?;
            Real.$add(&mut new, graph, null(), 0, &params $(, $context)?)?
        }};
        (event $get:ident, $add:ident) => {
            Real.$add(&mut new, graph, null(), 0, output(|to| Real.$get(node, to))?)?
        };
    }
    // SAFETY: each getter fills a struct of numbers and pointers, which its adder takes as it is.
    unsafe {
        match of.kind {
            Kind::CU_GRAPH_NODE_TYPE_KERNEL => {
                copy!(cuGraphKernelNodeGetParams_v2, cuGraphAddKernelNode_v2);
                if !is_changed_by_kernels(of) {
                    Real.cuGraphKernelNodeCopyAttributes(new, node)?;
                }
            }
            Kind::CU_GRAPH_NODE_TYPE_MEMCPY => {
                copy!(cuGraphMemcpyNodeGetParams, cuGraphAddMemcpyNode, context)
            }
            Kind::CU_GRAPH_NODE_TYPE_MEMSET => {
                copy!(cuGraphMemsetNodeGetParams, cuGraphAddMemsetNode, context)
            }
            Kind::CU_GRAPH_NODE_TYPE_HOST => copy!(cuGraphHostNodeGetParams, cuGraphAddHostNode),
            Kind::CU_GRAPH_NODE_TYPE_WAIT_EVENT => {
                copy!(event cuGraphEventWaitNodeGetEvent, cuGraphAddEventWaitNode)
            }
            Kind::CU_GRAPH_NODE_TYPE_EVENT_RECORD => {
                copy!(event cuGraphEventRecordNodeGetEvent, cuGraphAddEventRecordNode)
            }
            Kind::CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL => copy!(
                cuGraphExternalSemaphoresSignalNodeGetParams,
                cuGraphAddExternalSemaphoresSignalNode
            ),
            Kind::CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT => copy!(
                cuGraphExternalSemaphoresWaitNodeGetParams,
                cuGraphAddExternalSemaphoresWaitNode
            ),
            Kind::CU_GRAPH_NODE_TYPE_BATCH_MEM_OP => {
                copy!(cuGraphBatchMemOpNodeGetParams, cuGraphAddBatchMemOpNode)
            }
            _ if of.is_conditional() => return Err(Obstacle::Conditional),
            _ if of.allocates_or_frees() => return Err(Obstacle::Allocation),
            other => return Err(Obstacle::UnknownNode(other.0)),
        }
    }
    Ok(new)
}

/// Whether it is a kernel node that device code may update.
///
/// # Safety
/// The node must be live.
pub unsafe fn is_changed_by_kernels(node: &Node) -> bool {
    let id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE;
    // SAFETY: the caller's obligation, and the node is a kernel node.
    node.is_kernel()
        && unsafe { node_kernel::attribute(node.handle, id.0) }.is_some_and(|on| on[0] != 0)
}

impl Part {
    /// Gives nothing for a node that does no work of its own.
    ///
    /// # Safety
    /// The node and the context must be live.
    pub unsafe fn of(node: &Node, context: u64) -> Result<Option<Self>, Obstacle> {
        if node.is_child() || node.kind == Kind::CU_GRAPH_NODE_TYPE_EMPTY {
            return Ok(None);
        }
        // SAFETY: the only pointer is the output.
        let graph = output(|graph| unsafe { Real.cuGraphCreate(graph, 0) })? as u64;
        let mut part = Self { graph, node: 0 };
        // SAFETY: the caller's obligation, and the graph is ours.
        part.node = unsafe { add_copy(node, graph as _, context) }? as u64;
        Ok(Some(part))
    }

    /// The addresses that it writes, if it is a copy or a memset of this kind of node.
    pub fn destination(&self, kind: Kind) -> Option<Range<u64>> {
        let node = self.node as CUgraphNode;
        let rows = |start: u64, pitch: usize, rows: usize, width: usize| {
            start..start + (pitch * rows.saturating_sub(1) + width) as u64
        };
        if kind == Kind::CU_GRAPH_NODE_TYPE_MEMSET {
            // SAFETY: the node is ours, and the struct holds only numbers.
            let fill = unsafe { filled(|to| Real.cuGraphMemsetNodeGetParams(node, to)) }.ok()?;
            let width = fill.width * fill.elementSize as usize;
            return Some(rows(fill.dst, fill.pitch, fill.height, width));
        }
        (kind == Kind::CU_GRAPH_NODE_TYPE_MEMCPY).then_some(())?;
        // SAFETY: the node is ours, and the struct holds only numbers and pointers.
        let copy = unsafe { filled(|to| Real.cuGraphMemcpyNodeGetParams(node, to)) }.ok()?;
        let base = match copy.dstMemoryType {
            CUmemorytype::CU_MEMORYTYPE_ARRAY => return None,
            CUmemorytype::CU_MEMORYTYPE_HOST => copy.dstHost as u64,
            _ => copy.dstDevice,
        };
        let skipped = (copy.dstZ * copy.dstHeight + copy.dstY) * copy.dstPitch + copy.dstXInBytes;
        let count = copy.Depth.saturating_sub(1) * copy.dstHeight + copy.Height;
        Some(rows(
            base + skipped as u64,
            copy.dstPitch,
            count,
            copy.WidthInBytes,
        ))
    }

    pub fn instantiate(&self) -> Result<ReadyPart, CallError> {
        // SAFETY: the graph is ours, and the only pointer is the output.
        output(|to| unsafe { Real.cuGraphInstantiateWithFlags(to, self.graph as _, 0) })
            .map(|handle| ReadyPart(handle as u64))
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        // SAFETY: the graph is ours.
        let _ = unsafe { Real.cuGraphDestroy(self.graph as _) };
    }
}

/// An executable graph with one node. If it is dropped while it runs, it still finishes.
pub struct ReadyPart(u64);

impl ReadyPart {
    pub fn launch(&self, stream: StreamHandle) -> Result<(), CallError> {
        // SAFETY: the graph is ours, and the program's call uses the stream.
        unsafe { Real.cuGraphLaunch(self.0 as _, stream.raw()) }
    }
}

impl Drop for ReadyPart {
    fn drop(&mut self) {
        // SAFETY: the graph is ours.
        let _ = unsafe { Real.cuGraphExecDestroy(self.0 as _) };
    }
}
