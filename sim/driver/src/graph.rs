//! The functions that build, read, instantiate, change and launch graphs.

use crate::arguments::{In, Out};
use crate::entry_point::{Status, require};
use crate::errors::{INVALID_VALUE, NOT_SUPPORTED};
use crate::execution::perform;
use crate::graph_executable::{Executable, Step};
use crate::graph_nodes::{Content, Graph, Node, PLAIN_EDGE, Work, change_node, node, remove_node};
use crate::handles::Handle;
use crate::launch::Launch;
use crate::prepared::Prepared;
use crate::state::{state, state_in_context};
use crate::stream::enqueue;
use cuda_types::{
    CUDA_HOST_NODE_PARAMS as HostNode, CUDA_KERNEL_NODE_PARAMS as KernelNode,
    CUDA_KERNEL_NODE_PARAMS_v1 as KernelNodeV1, CUgraphEdgeData, CUgraphExecUpdateResult,
    CUgraphExecUpdateResultInfo, CUgraphNodeParams, CUgraphNodeType, CUresult,
};
use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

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

type Needs = Vec<(Handle, CUgraphEdgeData)>;

/// `data` may be null, for plain edges.
fn edges(nodes: In<Handle>, data: Option<In<CUgraphEdgeData>>, count: usize) -> Status<Needs> {
    let data = data.as_ref().and_then(|data| data.slice(count).ok());
    let data = data
        .unwrap_or_default()
        .iter()
        .chain(std::iter::repeat(&PLAIN_EDGE));
    Ok(nodes
        .slice(count)?
        .iter()
        .copied()
        .zip(data.copied())
        .collect())
}

fn nodes_of(graph: Handle) -> Status<Vec<Handle>> {
    Ok(state()?.graphs.get(graph)?.nodes())
}

fn add_node(added: Out<Handle>, graph: Handle, needs: Needs, content: Content) -> Status {
    added.set_with(|| Ok(state()?.graphs.get(graph)?.add(Node { content, needs })))
}

fn kernel(launch: Launch) -> Status<Content> {
    launch.prepare_to_keep().map(Content::Kernel)
}

fn kernel_of(handle: Handle) -> Status<Prepared> {
    match node(handle)?.content {
        Content::Kernel(kernel) => Ok(kernel),
        _ => Err(INVALID_VALUE),
    }
}

/// Puts new work in place of work of the same kind.
fn replace(old: &mut Content, new: Content) -> Status {
    require(old.kind() == new.kind(), INVALID_VALUE)?;
    *old = new;
    Ok(())
}

fn add_tagged(
    added: Out<Handle>,
    graph: Handle,
    needs: Needs,
    given: Out<CUgraphNodeParams>,
) -> Status {
    let mut params = given.get()?;
    let content = match params.type_ {
        CUgraphNodeType::CU_GRAPH_NODE_TYPE_KERNEL => {
            // SAFETY: the tag says that this member is set.
            let params = unsafe { params.__bindgen_anon_1.kernel };
            kernel(launch_of!(params))?
        }
        CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL => {
            let body = state()?.graphs.add(Graph::default());
            params.__bindgen_anon_1.conditional.phGraph_out = Box::into_raw(Box::new(body as _));
            given.set(params)?;
            Content::Conditional(body)
        }
        CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY => Content::Empty,
        _ => return Err(NOT_SUPPORTED),
    };
    add_node(added, graph, needs, content)
}

fn copy_graph(original: Handle) -> Status<Handle> {
    let (mut graph, mut copies) = (Graph::default(), HashMap::new());
    for handle in nodes_of(original)? {
        let mut node = node(handle)?;
        match &mut node.content {
            Content::Child(inner) => *inner = copy_graph(*inner)?,
            Content::Conditional(_) => return Err(NOT_SUPPORTED),
            _ => {}
        }
        copies.insert(handle, graph.add(node));
    }
    for &copy in copies.values() {
        change_node(copy, |node| {
            let renamed = |need: &(Handle, CUgraphEdgeData)| Some((*copies.get(&need.0)?, need.1));
            node.needs = node.needs.iter().filter_map(renamed).collect();
            Ok(())
        })?;
    }
    Ok(state()?.graphs.add(graph))
}

fn destroy_node(handle: Handle) -> Status {
    let inner = remove_node(handle)?.content.inner_graph();
    inner.map_or(Ok(()), destroy_graph)
}

fn destroy_graph(graph: Handle) -> Status {
    let mut graph = state()?.graphs.remove(graph)?;
    graph.nodes().into_iter().try_for_each(destroy_node)
}

/// Gives as many items as there is room for, or only counts them.
fn list<T: Copy>(items: &[T], into: Out<T>, room: usize) -> Status<usize> {
    if into.is_null() {
        return Ok(items.len());
    }
    let items = &items[..items.len().min(room)];
    into.set_all(items).map(|()| items.len())
}

fn instantiate(executable: Out<Handle>, graph: Handle) -> Status {
    executable.set_with(|| {
        let new = Executable::of(graph, &nodes_of)?;
        Ok(state()?.executable_graphs.add(Arc::new(new)))
    })
}

fn change_step(
    executable: Handle,
    node: Handle,
    change: impl FnOnce(&mut Step) -> Status,
) -> Status {
    let mut state = state()?;
    let executable = Arc::make_mut(state.executable_graphs.get(executable)?);
    change(executable.step(node).ok_or(INVALID_VALUE)?)
}

/// The function of each host node that a caller reads.
unsafe extern "C" fn do_work(work: *mut c_void) {
    // SAFETY: it is given out only together with a box that is never freed.
    let work = unsafe { &*work.cast::<Work>() };
    let _ = work();
}

entry_points! {
    fn [cuGraphCreate @ 10000] (graph: Out<Handle>, _flags: u32) {
        graph.set_with(|| Ok(state()?.graphs.add(Graph::default())))
    }
    fn [cuGraphClone @ 10000] (copy: Out<Handle>, original: Handle) {
        copy.set_with(|| copy_graph(original))
    }
    fn [cuGraphDestroy @ 10000] (graph: Handle) {
        destroy_graph(graph)
    }
    fn [cuGraphDestroyNode @ 10000] (node: Handle) {
        destroy_node(node)
    }
    fn [cuGraphAddKernelNode @ 10000] (
        added: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, params: In<KernelNodeV1>,
    ) {
        let params = params.get()?;
        add_node(added, graph, edges(after, None, count)?, kernel(launch_of!(params, params.func))?)
    }
    fn [cuGraphAddKernelNode_v2 @ 12000] (
        added: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, params: In<KernelNode>,
    ) {
        let params = params.get()?;
        add_node(added, graph, edges(after, None, count)?, kernel(launch_of!(params))?)
    }
    fn [cuGraphAddNode @ 12020] (
        added: Out<Handle>, graph: Handle, after: In<Handle>, count: usize,
        params: Out<CUgraphNodeParams>,
    ) {
        add_tagged(added, graph, edges(after, None, count)?, params)
    }
    fn [cuGraphAddNode_v2 @ 12030] (
        added: Out<Handle>, graph: Handle, after: In<Handle>, data: In<CUgraphEdgeData>,
        count: usize, params: Out<CUgraphNodeParams>,
    ) {
        add_tagged(added, graph, edges(after, Some(data), count)?, params)
    }
    fn [cuGraphAddEmptyNode @ 10000] (
        added: Out<Handle>, graph: Handle, after: In<Handle>, count: usize,
    ) {
        add_node(added, graph, edges(after, None, count)?, Content::Empty)
    }
    fn [cuGraphAddChildGraphNode @ 10000] (
        added: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, child: Handle,
    ) {
        add_node(added, graph, edges(after, None, count)?, Content::Child(copy_graph(child)?))
    }
    fn [cuGraphAddHostNode @ 10000] (
        added: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, params: In<HostNode>,
    ) {
        let params = params.get()?;
        let (function, data) = (params.fn_.ok_or(INVALID_VALUE)?, params.userData as usize);
        let work = move || {
            // SAFETY: the caller gave the function for this data.
            unsafe { function(data as _) };
            Ok(())
        };
        add_node(added, graph, edges(after, None, count)?, Content::Host(Arc::new(work)))
    }
    fn [cuGraphConditionalHandleCreate @ 12030] (
        handle: Out<u64>, graph: Handle, _context: Handle, _default: u32, _flags: u32,
    ) {
        handle.set(graph as u64)
    }
    fn [cuGraphAddDependencies_v2 @ 12030] (
        _graph: Handle, from: In<Handle>, to: In<Handle>, data: In<CUgraphEdgeData>, count: usize,
    ) {
        let mut pairs = edges(from, Some(data), count)?.into_iter().zip(to.slice(count)?);
        pairs.try_for_each(|(need, &to)| change_node(to, |node| {
            require(node.needs.iter().all(|known| known.0 != need.0), INVALID_VALUE)?;
            node.needs.push(need);
            Ok(())
        }))
    }
    fn [cuGraphGetNodes @ 10000] (graph: Handle, nodes: Out<Handle>, count: Out<usize>) {
        count.set(list(&nodes_of(graph)?, nodes, count.get()?)?)
    }
    fn [cuGraphNodeGetDependencies_v2 @ 12030] (
        handle: Handle, nodes: Out<Handle>, data: Out<CUgraphEdgeData>, count: Out<usize>,
    ) {
        let (needed, edges): (Vec<_>, Vec<_>) = node(handle)?.needs.into_iter().unzip();
        list(&edges, data, count.get()?)?;
        count.set(list(&needed, nodes, count.get()?)?)
    }
    fn [cuGraphNodeGetType @ 10000] (handle: Handle, kind: Out<CUgraphNodeType>) {
        kind.set(node(handle)?.content.kind())
    }
    fn [cuGraphChildGraphNodeGetGraph @ 10000] (handle: Handle, graph: Out<Handle>) {
        graph.set(node(handle)?.content.inner_graph().ok_or(INVALID_VALUE)?)
    }
    fn [cuGraphHostNodeGetParams @ 10000] (handle: Handle, params: Out<HostNode>) {
        let Content::Host(work) = node(handle)?.content else {
            return Err(INVALID_VALUE);
        };
        params.set(HostNode { fn_: Some(do_work), userData: Box::into_raw(Box::new(work)).cast() })
    }
    fn [cuGraphKernelNodeGetParams_v2 @ 12000] (handle: Handle, params: Out<KernelNode>) {
        let kernel = kernel_of(handle)?;
        let ([gridDimX, gridDimY, gridDimZ], [blockDimX, blockDimY, blockDimZ]) =
            (kernel.grid, kernel.block);
        let named = state()?.kernels.get(kernel.function).ok().copied();
        params.set(KernelNode {
            func: named.unwrap_or(kernel.function) as _,
            gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ,
            sharedMemBytes: 0,
            kernelParams: kernel.arguments.pointers.as_ptr() as _,
            extra: null_mut(),
            kern: named.map_or(0, |_| kernel.function) as _,
            ctx: null_mut(),
        })
    }
    fn [cuGraphKernelNodeGetAttribute @ 11000] (handle: Handle, _which: u32, value: Out<[u64; 8]>) {
        kernel_of(handle).and_then(|_| value.set([0; 8]))
    }
    fn [cuGraphKernelNodeCopyAttributes @ 11000] (to: Handle, from: Handle) {
        kernel_of(to).and(kernel_of(from)).map(drop)
    }
    fn [cuGraphKernelNodeSetParams_v2 @ 12000] (handle: Handle, params: In<KernelNode>) {
        let params = params.get()?;
        let new = kernel(launch_of!(params))?;
        change_node(handle, |node| replace(&mut node.content, new))
    }
    fn [cuGraphExecKernelNodeSetParams_v2 @ 12000] (
        executable: Handle, node: Handle, params: In<KernelNode>,
    ) {
        let params = params.get()?;
        let new = kernel(launch_of!(params))?;
        change_step(executable, node, |step| replace(&mut step.content, new))
    }
    fn [cuGraphExecChildGraphNodeSetParams @ 11010] (executable: Handle, node: Handle, child: Handle) {
        let new = Executable::of(child, &nodes_of)?;
        change_step(executable, node, |step| step.inner.update(new).map_err(|_| INVALID_VALUE))
    }
    fn [cuGraphNodeSetEnabled @ 11060] (executable: Handle, node: Handle, is_on: u32) {
        change_step(executable, node, |step| {
            step.is_on = is_on != 0;
            Ok(())
        })
    }
    fn [cuGraphExecUpdate_v2 @ 12000] (
        executable: Handle, graph: Handle, info: Out<CUgraphExecUpdateResultInfo>,
    ) {
        let new = Executable::of(graph, &nodes_of)?;
        let refusal = Arc::make_mut(state()?.executable_graphs.get(executable)?).update(new).err();
        let success = CUgraphExecUpdateResult::CU_GRAPH_EXEC_UPDATE_SUCCESS;
        let (result, node) = refusal.unwrap_or((success, 0));
        info.set(CUgraphExecUpdateResultInfo { result, errorNode: node as _, errorFromNode: null_mut() })?;
        require(refusal.is_none(), CUresult::CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE)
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
        let is_captured = state_in_context()?.capture(stream)?.is_some();
        match is_captured {
            true => enqueue(stream, move || graph.run().map(drop)),
            false => perform(stream, || graph.run()),
        }
    }
}
