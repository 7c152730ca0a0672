//! Graphs, as lists of work done in the order it was added.

use crate::arguments::{In, Out};
use crate::entry_point::{Status, require};
use crate::errors::{INVALID_VALUE, NOT_SUPPORTED};
use crate::handles::Handle;
use crate::launch::Launch;
use crate::objects::{Graph, Work};
use crate::state::state;
use crate::stream::enqueue;
use cuda_types::{
    CUDA_KERNEL_NODE_PARAMS as KernelNode, CUDA_KERNEL_NODE_PARAMS_v1 as KernelNodeV1,
    CUgraphNodeParams, CUgraphNodeType,
};
use std::sync::Arc;

impl Graph {
    fn run(&self) -> Status {
        self.nodes.iter().try_for_each(|(_, work)| work())
    }

    fn holds(&self, node: Handle) -> bool {
        self.nodes.iter().any(|(handle, _)| *handle == node)
    }
}

/// The three versions of a kernel node's parameters share these fields.
macro_rules! launch_of {
    ($node:ident, $function:expr) => {
        Launch {
            function: $function as Handle,
            grid: [$node.gridDimX, $node.gridDimY, $node.gridDimZ],
            block: [$node.blockDimX, $node.blockDimY, $node.blockDimZ],
            params: $node.kernelParams as usize,
            extra: $node.extra as usize,
        }
    };
    ($node:ident) => {
        launch_of!(
            $node,
            if $node.func.is_null() {
                $node.kern.cast()
            } else {
                $node.func
            }
        )
    };
}

fn add_node(node: Out<Handle>, graph: Handle, work: Work) -> Status {
    node.set_with(|| Ok(state()?.graphs.get(graph)?.add(work)))
}

fn add_kernel(node: Out<Handle>, graph: Handle, launch: Launch) -> Status {
    launch.check()?;
    add_node(node, graph, Arc::new(|| Ok(())))
}

fn add_tagged(node: Out<Handle>, graph: Handle, params: CUgraphNodeParams) -> Status {
    match params.type_ {
        CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL => {
            // SAFETY: the tag says that this member is set.
            let kernel = unsafe { params.__bindgen_anon_1.kernel };
            add_kernel(node, graph, launch_of!(kernel))
        }
        CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY => add_node(node, graph, Arc::new(|| Ok(()))),
        _ => Err(NOT_SUPPORTED),
    }
}

fn instantiate(executable: Out<Handle>, graph: Handle) -> Status {
    executable.set_with(|| {
        let mut state = state()?;
        let graph = state.graphs.get(graph)?.clone();
        Ok(state.executable_graphs.add(graph))
    })
}

entry_points! {
    fn [cuGraphCreate @ 10000] (graph: Out<Handle>, _flags: u32) {
        graph.set_with(|| Ok(state()?.graphs.add(Graph::default())))
    }
    fn [cuGraphDestroy @ 10000] (graph: Handle) {
        state()?.graphs.remove(graph).map(drop)
    }
    fn [cuGraphAddKernelNode @ 10000] (
        node: Out<Handle>, graph: Handle, _after: usize, _count: usize, params: In<KernelNodeV1>,
    ) {
        let params = params.get()?;
        add_kernel(node, graph, launch_of!(params, params.func))
    }
    fn [cuGraphAddKernelNode_v2 @ 12000] (
        node: Out<Handle>, graph: Handle, _after: usize, _count: usize, params: In<KernelNode>,
    ) {
        let params = params.get()?;
        add_kernel(node, graph, launch_of!(params))
    }
    fn [cuGraphAddNode @ 12020] (
        node: Out<Handle>, graph: Handle, _after: usize, _count: usize,
        params: In<CUgraphNodeParams>,
    ) {
        add_tagged(node, graph, params.get()?)
    }
    fn [cuGraphAddNode_v2 @ 12030] (
        node: Out<Handle>, graph: Handle, _after: usize, _edges: usize, _count: usize,
        params: In<CUgraphNodeParams>,
    ) {
        add_tagged(node, graph, params.get()?)
    }
    fn [cuGraphAddChildGraphNode @ 10000] (
        node: Out<Handle>, graph: Handle, _after: usize, _count: usize, child: Handle,
    ) {
        let child = state()?.graphs.get(child)?.clone();
        add_node(node, graph, Arc::new(move || child.run()))
    }
    fn [cuGraphGetNodes @ 10000] (graph: Handle, nodes: Out<Handle>, count: Out<usize>) {
        let graph = state()?.graphs.get(graph)?.clone();
        let mut handles: Vec<Handle> = graph.nodes.iter().map(|node| node.0).collect();
        if !nodes.is_null() {
            handles.truncate(count.get()?);
            nodes.set_all(&handles)?;
        }
        count.set(handles.len())
    }
    fn [cuGraphKernelNodeSetParams_v2 @ 12000] (node: Handle, params: In<KernelNode>) {
        require(state()?.graphs.values().any(|graph| graph.holds(node)), INVALID_VALUE)?;
        let params = params.get()?;
        launch_of!(params).check()
    }
    fn [cuGraphExecKernelNodeSetParams_v2 @ 12000] (
        executable: Handle, node: Handle, params: In<KernelNode>,
    ) {
        require(state()?.executable_graphs.get(executable)?.holds(node), INVALID_VALUE)?;
        let params = params.get()?;
        launch_of!(params).check()
    }
    fn [cuGraphInstantiate @ 10000, cuGraphInstantiate_v2 @ 11000] (
        executable: Out<Handle>, graph: Handle, _bad_node: usize, _log: usize, _log_size: usize,
    ) {
        instantiate(executable, graph)
    }
    fn [cuGraphInstantiateWithFlags @ 11040] (executable: Out<Handle>, graph: Handle, _flags: u64) {
        instantiate(executable, graph)
    }
    fn [cuGraphExecDestroy @ 10000] (executable: Handle) {
        state()?.executable_graphs.remove(executable).map(drop)
    }
    fn [cuGraphLaunch @ 10000, cuGraphLaunch_ptsz @ 10000] (executable: Handle, stream: Handle) {
        let graph = state()?.executable_graphs.get(executable)?.clone();
        enqueue(stream, move || graph.run())
    }
}
