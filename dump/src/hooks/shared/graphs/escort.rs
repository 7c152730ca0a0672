//! Lets an option run kernels of its own before and after each kernel of a graph, with no host wait.

use crate::hooks::shared::graphs::executable::{Executable, GraphId};
use crate::hooks::shared::graphs::graft::OwnKernel;
use crate::record::hook::Visit;
use crate::track::kernels::Kernel;
use std::ops::Range;
use std::sync::Arc;

/// The graph's context is current in each method that gets a graph.
pub trait Escort: Send + Sync {
    /// A graph is being instantiated. Gives what is to run before and after each of its kernels.
    /// That stays as it is when the graph is changed, so it should read its work from memory.
    fn escort(&self, visit: &mut Visit, graph: &EscortedGraph) -> Vec<[Option<OwnKernel>; 2]>;

    /// The graph is about to be launched, by the call of `visit`. `changed` is given if it was
    /// updated, or its nodes were set or turned on or off, since the last launch.
    fn launching(&self, visit: &mut Visit, id: GraphId, changed: Option<&EscortedGraph>);

    /// The graph is being destroyed, though launches of it may still run. Or the driver refused it.
    fn ended(&self, id: GraphId);
}

pub struct EscortedGraph {
    pub id: GraphId,
    pub context: u64,
    /// Each comes after all that it waits for, and keeps its index for the life of the graph.
    pub kernels: Vec<EscortedKernel>,
    /// What its copy and memset nodes write.
    pub copied_to: Vec<Range<u64>>,
}

pub struct EscortedKernel {
    pub kernel: Arc<Kernel>,
    /// Each parameter at its offset, or nothing if they cannot be read.
    pub arguments: Vec<u8>,
    /// Its place among the graph's kernels as readers count them, from 1. None while it is off.
    pub node: Option<u64>,
    /// The index of the kernel that is the only node that it needs.
    pub follows: Option<usize>,
    /// Kernels of one strand never overlap, once they have an escort between them.
    pub strand: usize,
}

/// Numbers the paths that cover a graph. A nested graph's first path continues that of its node.
fn strands(graph: &Executable) -> Vec<usize> {
    let (outline, order) = (&graph.frame.outline, &graph.frame.running_order);
    let predecessors = outline.predecessors(order);
    let (mut strands, mut fresh, mut previous) = (vec![0; order.len()], 0.., None);
    for &node in order {
        let outer = previous.filter(|_| previous == outline.nodes[node].parent);
        strands[node] = match predecessors[node].or(outer) {
            Some(earlier) => strands[earlier],
            None => fresh.next().unwrap_or_default(),
        };
        previous = Some(node);
    }
    strands
}

/// The kernel nodes, in the order of [`EscortedGraph::kernels`].
pub fn escorted_nodes(graph: &Executable) -> Vec<usize> {
    let order = graph.frame.running_order.iter().copied();
    order.filter(|&node| graph.kernel(node).is_some()).collect()
}

impl EscortedGraph {
    pub fn of(graph: &Executable) -> Self {
        let (nodes, strands) = (&graph.frame.outline.nodes, strands(graph));
        let (mut numbers, mut indexes) = (vec![None; nodes.len()], vec![None; nodes.len()]);
        let on = graph.kernels().filter(|one| !graph.slots[one.0].is_off);
        for (number, (node, _)) in (1..).zip(on) {
            numbers[node] = Some(number);
        }
        let mut kernels = Vec::new();
        for node in escorted_nodes(graph) {
            indexes[node] = Some(kernels.len());
            kernels.extend(graph.kernel(node).map(|one| EscortedKernel {
                kernel: one.kernel.clone(),
                arguments: graph.arguments(node).unwrap_or_default(),
                node: numbers[node],
                follows: match nodes[node].needs[..] {
                    [only] => indexes[only.node],
                    _ => None,
                },
                strand: strands[node],
            }));
        }
        let on = (graph.slots.iter().zip(nodes)).filter(|(slot, _)| !slot.is_off);
        let copied_to = on.filter_map(|(slot, node)| slot.part.as_ref()?.destination(node.kind));
        Self {
            id: graph.frame.id,
            context: graph.frame.context,
            kernels,
            copied_to: copied_to.collect(),
        }
    }
}
