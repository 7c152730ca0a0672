//! What the recorder knows of an executable graph: its shape, what its nodes do now, and our kernels.
//!
//! A node keeps the index that it had at instantiation, whatever graph an update takes its work from.

use crate::hooks::shared::graphs::graft::{Around, Graft, OwnKernel};
use crate::hooks::shared::graphs::node_kernel::NodeKernel;
use crate::hooks::shared::graphs::outline::{Node, Outline};
use crate::hooks::shared::graphs::part::{Obstacle, Part, is_changed_by_kernels};
use crate::track::driver::current_context;
use crate::track::kernels::Kernels;
use cuda_driver::CallError;
use std::collections::HashMap;
use std::sync::Arc;
use trace_format::graph_marks::Bounds;

/// Tells an executable graph from all others of its process.
pub type GraphId = u64;

/// What no update can change.
pub struct Frame {
    pub id: GraphId,
    /// Its handles only name nodes: the program may have destroyed them.
    pub outline: Outline,
    pub running_order: Vec<usize>,
    pairing_order: Vec<usize>,
    by_handle: HashMap<u64, usize>,
    /// The context of its first kernel.
    pub context: u64,
    /// Whether its nodes are copied into parts.
    has_parts: bool,
}

/// One node.
#[derive(Clone, Default)]
pub struct Slot {
    pub kernel: Option<NodeKernel>,
    pub part: Option<Arc<Part>>,
    pub is_off: bool,
    pub around: Around,
    pub bounds: Bounds,
}

#[derive(Clone)]
pub struct Executable {
    pub frame: Arc<Frame>,
    pub slots: Vec<Slot>,
    /// The nodes, in the order of their making in the graph that gave them their work.
    pub numbering: Vec<usize>,
    /// Our kernels that run before all nodes. None runs after all, since a kernel that waits
    /// for the last would hold up the other streams of its hardware queue.
    pub first: Vec<OwnKernel>,
    pub obstacle: Option<Obstacle>,
}

/// A graph that is to replace the work of an executable graph, or of one of its child graph nodes.
pub struct Update {
    pub outline: Outline,
    /// The child graph node.
    target: Option<usize>,
    /// Each of its nodes in the order of pairing, with its partner.
    pairs: Vec<(usize, usize)>,
}

/// Reads the kernel of a node that the program's current call keeps alive.
fn kernel_of(node: &Node, kernels: &Kernels) -> Option<NodeKernel> {
    // SAFETY: the node is live, and a kernel node.
    (node.is_kernel()).then(|| unsafe { NodeKernel::read(node.handle, kernels) })?
}

impl Executable {
    /// Reads the graph that the program's current call instantiates.
    pub fn read(id: GraphId, graph: u64, kernels: &Kernels, has_parts: bool) -> Option<Self> {
        let outline = Outline::read(graph)?;
        let (count, pairing_order) = (outline.nodes.len(), outline.pairing_order());
        (pairing_order.len() == count).then_some(())?;
        let slot = |node| Slot {
            kernel: kernel_of(node, kernels),
            ..Slot::default()
        };
        let slots: Vec<_> = outline.nodes.iter().map(slot).collect();
        let contexts = slots.iter().filter_map(|slot| slot.kernel.as_ref());
        let context = contexts.map(|one| one.context).find(|one| *one != 0);
        let frame = Arc::new(Frame {
            id,
            running_order: outline.running_order(),
            pairing_order,
            by_handle: (outline.nodes.iter().map(|node| node.handle).zip(0..)).collect(),
            outline,
            context: context.unwrap_or_else(current_context),
            has_parts,
        });
        let mut this = Self {
            frame: frame.clone(),
            slots,
            numbering: (0..count).collect(),
            first: Vec::new(),
            obstacle: None,
        };
        for (index, node) in frame.outline.nodes.iter().enumerate() {
            this.copy_node(index, node);
        }
        if this.spans_contexts() {
            this.obstacle = Some(Obstacle::Contexts);
        }
        Some(this)
    }

    /// `node` must be kept alive by the program's current call.
    fn copy_node(&mut self, index: usize, node: &Node) {
        if !self.frame.has_parts {
            return;
        }
        // SAFETY: the node is live, and so is the context of its graph's kernels.
        let (part, is_changed) = unsafe {
            (
                Part::of(node, self.frame.context),
                is_changed_by_kernels(node),
            )
        };
        let obstacle = part.as_ref().err().copied();
        let obstacle = obstacle.or(is_changed.then_some(Obstacle::DeviceSide));
        self.obstacle = self.obstacle.or(obstacle);
        self.slots[index].part = part.ok().flatten().map(Arc::new);
    }

    pub fn kernel(&self, node: usize) -> Option<&NodeKernel> {
        self.slots[node].kernel.as_ref()
    }

    /// The kernel nodes, turned on or off, in the order in which readers count them.
    pub fn kernels(&self) -> impl Iterator<Item = (usize, &NodeKernel)> {
        (self.numbering.iter()).filter_map(|&node| Some((node, self.kernel(node)?)))
    }

    /// The parameter bytes of a kernel node, if it has a part.
    pub fn arguments(&self, node: usize) -> Option<Vec<u8>> {
        let part = self.slots[node].part.as_ref()?;
        // SAFETY: the part is ours, and the slot's kernel is what it launches.
        unsafe { self.kernel(node)?.arguments(part.node) }
    }

    /// The node that the program names by this handle.
    pub fn find(&self, handle: u64) -> Option<usize> {
        self.frame.by_handle.get(&handle).copied()
    }

    fn spans_contexts(&self) -> bool {
        let is_elsewhere = |context| ![0, self.frame.context].contains(&context);
        self.kernels().any(|(_, one)| is_elsewhere(one.context))
    }

    /// Whether our kernels can be added to its graph, and taken out again.
    pub fn takes_grafts(&self) -> bool {
        !(self.spans_contexts()
            || self
                .frame
                .outline
                .nodes
                .iter()
                .any(Node::allocates_or_frees))
    }

    /// How many of our kernels lie directly in a child graph node, or else in the graph itself.
    fn own_kernels_in(&self, parent: Option<usize>) -> usize {
        let around = (self.frame.outline.level(parent)).map(|node| &self.slots[node].around);
        let first = parent.map_or(self.first.len(), |_| 0);
        first + around.map(Around::count).sum::<usize>()
    }

    pub fn has_own_kernels(&self) -> bool {
        self.slots.iter().any(|slot| slot.around.count() > 0)
    }

    /// For a graph that was instantiated without them after all.
    pub fn drop_own_kernels(&mut self) {
        self.first.clear();
        for slot in &mut self.slots {
            slot.around = Around::default();
        }
    }

    /// Adds our kernels to the graph that it was just read from.
    pub fn graft(&self) -> Result<Graft, CallError> {
        let order = self.frame.pairing_order.iter();
        let around = order.map(|&node| (node, &self.slots[node].around));
        Graft::new(&self.frame.outline, &self.first, around)
    }

    /// Where the nodes in `target`, or all, lie in an order that lists them right after it.
    fn span(&self, order: &[usize], target: Option<usize>) -> std::ops::Range<usize> {
        let Some(target) = target else {
            return 0..order.len();
        };
        let first = order.iter().position(|node| *node == target).unwrap_or(0) + 1;
        first..first + self.frame.outline.nodes[target].inner
    }

    /// Pairs a graph's nodes with its own, as the driver will.
    pub fn pair(&self, outline: Outline, target: Option<usize>) -> Update {
        let own = &self.frame.pairing_order;
        let partners = own[self.span(own, target)].iter().copied();
        Update {
            pairs: outline.pairing_order().into_iter().zip(partners).collect(),
            outline,
            target,
        }
    }

    /// The first node of an update that is unlike its partner, or 0 if the counts differ. The
    /// driver refuses such an update.
    fn first_misfit(&self, update: &Update) -> Option<u64> {
        let (own, new) = (&self.frame.outline.nodes, &update.outline.nodes);
        let count = update.target.map_or(own.len(), |target| own[target].inner);
        if [new.len(), update.pairs.len()] != [count; 2] {
            return Some(0);
        }
        let shape = |node: &Node| (node.inner, node.needs.len(), node.allocates_or_frees());
        let mut pairs = update.pairs.iter();
        let misfit = pairs.find(|&&(one, partner)| shape(&new[one]) != shape(&own[partner]))?;
        Some(new[misfit.0].handle)
    }

    /// Adds our kernels to `graph` where they are in this one, so that the driver accepts the update
    /// just if it would without them.
    pub fn graft_for(&self, graph: u64, update: &Update) -> Result<Graft, CallError> {
        match self.first_misfit(update) {
            None if self.has_own_kernels() => {
                let around =
                    |&(node, partner): &(usize, usize)| (node, &self.slots[partner].around);
                let first = update.target.map_or(&self.first[..], |_| &[]);
                Graft::new(&update.outline, first, update.pairs.iter().map(around))
            }
            Some(node) if !update.outline.nodes.iter().any(Node::allocates_or_frees) => {
                Graft::padding(graph, self.own_kernels_in(update.target), node)
            }
            _ => Ok(Graft::default()),
        }
    }

    /// Takes an update that the driver accepted. Says whether the numbering has changed, or gives
    /// nothing if the nodes could not be paired.
    pub fn apply(&mut self, update: &Update, kernels: &Kernels) -> Option<bool> {
        self.first_misfit(update).is_none().then_some(())?;
        let (before, first) = (
            self.numbering.clone(),
            self.span(&self.numbering, update.target).start,
        );
        for &(new, partner) in &update.pairs {
            let node = &update.outline.nodes[new];
            self.slots[partner].kernel = kernel_of(node, kernels);
            self.copy_node(partner, node);
            self.numbering[first + new] = partner;
        }
        Some(before != self.numbering)
    }
}
