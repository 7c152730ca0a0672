//! Adds kernel nodes of ours to the program's graph for the length of one call.
//!
//! No edge of the program's is touched, so taking our nodes out leaves the graph as it was.

use crate::hooks::shared::graphs::outline::{Node, Outline};
use crate::hooks::shared::stream_handle::StreamHandle;
use crate::track::driver::Real;
use cuda_driver::{CallError, DriverApi, output};
use cuda_types::{CUDA_KERNEL_NODE_PARAMS, CUgraphNode};
use std::ffi::c_void;
use std::ptr::{null, null_mut};

/// A launch of one of the recorder's kernels.
#[derive(Clone)]
pub struct OwnKernel {
    /// A `CUfunction` of the graph's context, which stays loaded for as long as that lasts.
    pub function: u64,
    pub grid: u32,
    pub block: u32,
    pub shared_bytes: u32,
    /// Each parameter at its offset.
    pub arguments: Vec<u8>,
}

impl OwnKernel {
    /// Gives `call` the arguments in the form of a launch's `extra`.
    fn with_extra<R>(&self, call: impl FnOnce(*mut *mut c_void) -> R) -> R {
        const BUFFER: usize = 1;
        const SIZE: usize = 2;
        let size = self.arguments.len();
        let mut extra = [
            BUFFER,
            self.arguments.as_ptr() as usize,
            SIZE,
            &raw const size as usize,
            0,
        ];
        call(extra.as_mut_ptr().cast())
    }

    fn add_to(&self, graph: u64, needs: &[CUgraphNode]) -> Result<CUgraphNode, CallError> {
        self.with_extra(|extra| {
            let params = CUDA_KERNEL_NODE_PARAMS {
                func: self.function as _,
                gridDimX: self.grid,
                gridDimY: 1,
                gridDimZ: 1,
                blockDimX: self.block,
                blockDimY: 1,
                blockDimZ: 1,
                sharedMemBytes: self.shared_bytes,
                kernelParams: null_mut(),
                extra,
                kern: null_mut(),
                ctx: null_mut(),
            };
            let (list, count) = (
                needs.first().map_or(null(), |_| needs.as_ptr()),
                needs.len(),
            );
            // SAFETY: the handles are live, and the pointers are to locals and a slice.
            output(|node| unsafe {
                Real.cuGraphAddKernelNode_v2(node, graph as _, list, count, &params)
            })
        })
    }

    pub fn launch(&self, stream: StreamHandle) -> Result<(), CallError> {
        let (function, stream) = (self.function as _, stream.raw());
        let (grid, block, shared) = (self.grid, self.block, self.shared_bytes);
        // SAFETY: the handles are live, and `extra` describes the arguments.
        self.with_extra(|extra| unsafe {
            let none = null_mut();
            Real.cuLaunchKernel(
                function, grid, 1, 1, block, 1, 1, shared, stream, none, extra,
            )
        })
    }
}

/// Our kernels around one node, each list in the order of running.
#[derive(Clone, Default)]
pub struct Around {
    /// They wait for all that the node needs, and the node waits for them.
    pub before: Vec<OwnKernel>,
    /// It waits for all that the node needs, and all who need the node wait for it.
    pub beside: Option<OwnKernel>,
    /// They wait for the node, and all who need the node wait for them.
    pub after: Vec<OwnKernel>,
}

impl Around {
    pub fn count(&self) -> usize {
        self.before.len() + usize::from(self.beside.is_some()) + self.after.len()
    }
}

/// Makes a node of the program's wait for one of ours.
fn connect(own: CUgraphNode, node: &Node) -> Result<(), CallError> {
    let (graph, handle) = (node.graph as _, node.handle as CUgraphNode);
    // SAFETY: the handles are live, and the pointers are to locals.
    unsafe { Real.cuGraphAddDependencies_v2(graph, &own, &handle, null(), 1) }
}

/// Our nodes in a graph, which are taken out when this is dropped.
#[derive(Default)]
pub struct Graft {
    /// Each with the program's node that it belongs to.
    nodes: Vec<(CUgraphNode, u64)>,
}

impl Graft {
    /// `around` names nodes of `outline` in an order for running. `first` runs before all of them.
    pub fn new<'a>(
        outline: &Outline,
        first: &[OwnKernel],
        around: impl Iterator<Item = (usize, &'a Around)>,
    ) -> Result<Self, CallError> {
        let mut graft = Self::default();
        let top = outline.level(None).map(|node| &outline.nodes[node]);
        let roots: Vec<_> = top.filter(|node| node.needs.is_empty()).collect();
        if let Some(root) = roots.first()
            && let Some(head) = graft.chain(root, first, Vec::new)?
        {
            roots.iter().try_for_each(|root| connect(head, root))?;
        }
        // For each node, those of ours that all who need it must wait for too.
        let mut ends: Vec<Vec<CUgraphNode>> = vec![Vec::new(); outline.nodes.len()];
        // For each node, ours that runs beside it, or else beside an earlier node of its path.
        let mut behind: Vec<Option<CUgraphNode>> = vec![None; outline.nodes.len()];
        for (index, around) in around {
            let node = &outline.nodes[index];
            let needed = || node.needs.iter().map(|edge| edge.node);
            let mut own_needs: Vec<_> = needed().flat_map(|one| ends[one].clone()).collect();
            let all_needs = || -> Vec<_> {
                let theirs = needed().map(|one| outline.nodes[one].handle as CUgraphNode);
                theirs.chain(own_needs.iter().copied()).collect()
            };
            // This edge adds no order. Without it, the driver takes each such kernel for a new
            // branch, which costs about 0.4 µs.
            let previous = needed().find_map(|one| behind[one]);
            let beside = graft.chain(node, around.beside.as_slice(), || {
                let mut needs = all_needs();
                needs.extend(previous.filter(|own| !own_needs.contains(own)));
                needs
            })?;
            behind[index] = beside.or(previous);
            if let Some(before) = graft.chain(node, &around.before, all_needs)? {
                own_needs = vec![before];
            }
            own_needs
                .into_iter()
                .try_for_each(|own| connect(own, node))?;
            let after = graft.chain(node, &around.after, || vec![node.handle as _])?;
            ends[index].extend(beside.into_iter().chain(after));
        }
        Ok(graft)
    }

    /// Adds kernels one behind another, the first behind `needs`. Gives the last.
    fn chain(
        &mut self,
        owner: &Node,
        kernels: &[OwnKernel],
        needs: impl Fn() -> Vec<CUgraphNode>,
    ) -> Result<Option<CUgraphNode>, CallError> {
        let mut last = None;
        for kernel in kernels {
            let node = kernel.add_to(owner.graph, &last.map_or_else(&needs, |last| vec![last]))?;
            self.nodes.push((node, owner.handle));
            last = Some(node);
        }
        Ok(last)
    }

    /// Adds nodes that do nothing and need nothing. They belong to `owner`.
    pub fn padding(graph: u64, count: usize, owner: u64) -> Result<Self, CallError> {
        let mut graft = Self::default();
        for _ in 0..count {
            // SAFETY: the program's call uses the graph, and the only pointer is the output.
            let node = output(|to| unsafe { Real.cuGraphAddEmptyNode(to, graph as _, null(), 0) });
            graft.nodes.push((node?, owner));
        }
        Ok(graft)
    }

    /// The program's node that one of ours belongs to.
    pub fn owner_of(&self, node: u64) -> Option<u64> {
        let own = self.nodes.iter().find(|own| own.0 as u64 == node)?;
        Some(own.1)
    }
}

impl Drop for Graft {
    fn drop(&mut self) {
        for (node, _) in self.nodes.drain(..).rev() {
            // SAFETY: the node is ours, and its graph lasts as long as the program's call.
            let _ = unsafe { Real.cuGraphDestroyNode(node) };
        }
    }
}
