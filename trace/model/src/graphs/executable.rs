//! The work of a graph, with its nested graphs laid out in one list.

use crate::Transfer;
use cuda_api::Call;
use std::ops::Range;
use std::rc::Rc;

/// Stands for a graph. Unlike its handle, it exists before a capture ends and is never reused.
pub(super) type GraphKey = u64;
/// A node's graph, and its number there.
pub(super) type NodeKey = (GraphKey, usize);

/// One piece of work.
#[derive(Clone, Debug)]
pub enum Work {
    /// A launch: the kernel's id in the catalog, and its parameter bytes.
    Kernel(u32, Rc<[u8]>),
    /// Copies or memsets.
    Transfers(Rc<[Transfer]>),
}

impl Work {
    /// The launch that a call makes or describes, if the recorder knew its kernel.
    pub(super) fn kernel_of(call: &Call) -> Option<Self> {
        let launch = call.kernels().next()?;
        Some(Self::Kernel(launch.kernel, launch.bytes.into()))
    }
}

/// A piece of work in its place.
#[derive(Clone, Debug)]
pub struct Step {
    /// What it does.
    pub work: Work,
    /// Whether it lies in a conditional node, and so may run any number of times.
    pub conditional: bool,
    pub(super) enabled: bool,
    pub(super) node: NodeKey,
    /// The number of the outermost graph's node that it is, or lies in.
    pub(super) top: usize,
}

/// An executable graph.
#[derive(Clone, Debug, Default)]
pub struct Executable {
    /// Whether a node was changed that could not be identified for sure.
    pub uncertain: bool,
    pub(super) source: GraphKey,
    pub(super) steps: Vec<Step>,
}

impl Executable {
    /// The work that is turned on, in the order in which it was added.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.enabled)
    }

    /// The id and parameter bytes of each kernel.
    pub fn kernels(&self) -> impl Iterator<Item = (u32, &[u8])> {
        self.steps().filter_map(|step| match &step.work {
            Work::Kernel(kernel, bytes) => Some((*kernel, &**bytes)),
            Work::Transfers(_) => None,
        })
    }

    /// The steps that a node gave.
    pub(super) fn steps_of(&self, node: NodeKey) -> Option<Range<usize>> {
        if node.0 == self.source {
            let before = |top| self.steps.partition_point(|step| step.top < top);
            return Some(before(node.1)..before(node.1 + 1));
        }
        let index = self.steps.iter().position(|step| step.node == node)?;
        Some(index..index + 1)
    }

    /// Takes another graph's work. Nodes keep their identity, and stay on or off.
    pub(super) fn update(&mut self, mut new: Self) {
        if new.steps.len() == self.steps.len() {
            for (new, old) in new.steps.iter_mut().zip(&self.steps) {
                (new.node, new.top, new.enabled) = (old.node, old.top, old.enabled);
            }
            new.source = self.source;
        }
        // A node that could not be identified may have been turned off.
        new.uncertain |= self.uncertain;
        *self = new;
    }
}
