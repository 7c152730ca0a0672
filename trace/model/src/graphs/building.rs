//! Follows graphs as they are built, copied, changed and made executable.

use super::executable::{Executable, GraphKey, NodeKey, Step, Work};
use crate::limits::{GRAPH_DEPTH, GRAPH_NODES};
use crate::{NodeWork, node_work};
use cuda_api::{Argument, Call, Role};
use foldhash::HashMap;
use std::rc::Rc;

/// What a node holds.
#[derive(Clone)]
pub(super) enum Content {
    /// Nothing that launches a kernel or moves memory.
    Idle,
    /// The node was destroyed.
    Removed,
    /// A kernel or a graph that the trace does not show.
    Unknown,
    Work(Work),
    /// Another graph's work as it was when it was copied.
    Copied(Rc<Executable>),
    /// Graphs that the node owns and that can still change, and whether it is conditional.
    Owned(Vec<GraphKey>, bool),
}

#[derive(Default)]
struct Graph {
    nodes: Vec<Content>,
    handle: u64,
    node_handles: Vec<u64>,
    uncertain: bool,
    incomplete: bool,
}

#[derive(Default)]
pub(crate) struct Graphs {
    count: GraphKey,
    graphs: HashMap<GraphKey, Graph>,
    keys: HashMap<u64, GraphKey>,
    /// What each node's handle stands for, and whether that is sure.
    nodes: HashMap<u64, (NodeKey, bool)>,
    executables: HashMap<u64, Rc<Executable>>,
}

impl Graphs {
    pub fn executable(&self, handle: u64) -> Option<&Rc<Executable>> {
        self.executables.get(&handle)
    }

    pub fn key(&self, handle: u64) -> Option<GraphKey> {
        self.keys.get(&handle).copied()
    }

    /// Starts a graph that has no handle yet.
    pub fn create(&mut self) -> GraphKey {
        self.count += 1;
        self.graphs.insert(self.count, Graph::default());
        self.count
    }

    pub fn name(&mut self, key: GraphKey, handle: u64) {
        if let Some(old) = self.key(handle).filter(|old| *old != key) {
            self.destroy(old);
        }
        if let Some(graph) = self.graphs.get_mut(&key) {
            graph.handle = handle;
            self.keys.insert(handle, key);
        }
    }

    pub fn name_node(&mut self, node: NodeKey, handle: u64, sure: bool) {
        if let Some(graph) = self.graphs.get_mut(&node.0)
            && self
                .nodes
                .get(&handle)
                .is_none_or(|known| sure && known.0 != node)
        {
            graph.node_handles.push(handle);
            self.nodes.insert(handle, (node, sure));
        }
    }

    pub(super) fn add(&mut self, key: GraphKey, content: Content) -> Option<NodeKey> {
        let graph = self.graphs.get_mut(&key)?;
        graph.incomplete |= graph.nodes.len() >= GRAPH_NODES;
        (!graph.incomplete).then(|| {
            graph.nodes.push(content);
            (key, graph.nodes.len() - 1)
        })
    }

    /// Empties a graph that is captured anew. Its nodes keep their numbers.
    pub fn clear(&mut self, key: GraphKey) {
        if let Some(graph) = self.graphs.get_mut(&key) {
            graph.nodes.clear();
        }
    }

    pub fn destroy(&mut self, key: GraphKey) {
        let mut doomed = vec![key];
        while let Some(key) = doomed.pop() {
            let Some(graph) = self.graphs.remove(&key) else {
                continue;
            };
            self.keys.remove(&graph.handle);
            for handle in graph.node_handles {
                if self
                    .nodes
                    .get(&handle)
                    .is_some_and(|known| known.0.0 == key)
                {
                    self.nodes.remove(&handle);
                }
            }
            for content in graph.nodes {
                if let Content::Owned(keys, _) = content {
                    doomed.extend(keys);
                }
            }
        }
    }

    pub fn apply(&mut self, call: &Call) {
        for role in call.function.roles.iter().filter(|_| call.succeeded()) {
            self.apply_role(call, *role);
        }
    }

    fn apply_role(&mut self, call: &Call, role: Role) -> Option<()> {
        let output = |argument: Argument| call.value(argument)?.number();
        match role {
            Role::CreateGraph(graph) => drop(self.create_named(output(graph)?)),
            Role::CloneGraph(copy, original) => {
                self.clone_graph(output(copy)?, call.word(original))?
            }
            Role::FindInClone(node, original, copy) => {
                let ((_, number), sure) = *self.nodes.get(&call.word(original))?;
                self.name_node((self.key(call.word(copy))?, number), output(node)?, sure);
            }
            Role::ListNodes(graph, nodes) => {
                let handles = call.value(nodes)?.items().filter_map(|node| node.number());
                self.name_in_order(
                    self.key(call.word(graph))?,
                    handles.filter(|node| *node != 0).collect(),
                )?;
            }
            Role::GraphOfNode(graph, node) => self.open_child(output(graph)?, call.word(node))?,
            Role::AddNode(node, graph) => {
                let key = self.key(call.word(graph))?;
                let content = self.content(call);
                let added = self.add(key, content)?;
                self.name_node(added, output(node)?, true);
            }
            Role::SetNode(node) => {
                let content = self.content(call);
                self.set(call.word(node), content);
            }
            Role::RemoveNode(node) => {
                self.set(call.word(node), Content::Removed);
                self.nodes.remove(&call.word(node));
            }
            Role::Instantiate(executable, graph) => {
                let handle = output(executable)?;
                self.executables.remove(&handle);
                self.executables
                    .insert(handle, Rc::new(self.flatten(call.word(graph))?));
            }
            Role::UpdateExecutable(executable, graph) => {
                let old = self.executables.remove(&call.word(executable));
                let new = self.flatten(call.word(graph))?;
                let mut updated = old.unwrap_or_default();
                Rc::make_mut(&mut updated).update(new);
                self.executables.insert(call.word(executable), updated);
            }
            Role::SetExecutableNode(executable, node) => {
                let new = match self.content(call) {
                    Content::Work(work) => vec![work],
                    Content::Copied(child) => {
                        child.steps.iter().map(|step| step.work.clone()).collect()
                    }
                    Content::Idle => return None,
                    _ => return self.executables.remove(&call.word(executable)).map(drop),
                };
                self.change_steps(call.word(executable), call.word(node), |steps| {
                    let fits = steps.len() == new.len();
                    steps
                        .iter_mut()
                        .zip(new)
                        .for_each(|(step, work)| step.work = work);
                    fits
                })?;
            }
            Role::EnableNode(executable, node, enabled) => {
                self.change_steps(call.word(executable), call.word(node), |steps| {
                    steps
                        .iter_mut()
                        .for_each(|step| step.enabled = call.word(enabled) as u32 != 0);
                    true
                })?;
            }
            Role::DestroyGraph(graph) => self.destroy(self.key(call.word(graph))?),
            Role::DestroyExecutable(executable) => {
                drop(self.executables.remove(&call.word(executable)))
            }
            _ => {}
        }
        Some(())
    }

    fn create_named(&mut self, handle: u64) -> GraphKey {
        let key = self.create();
        self.name(key, handle);
        key
    }

    fn content(&mut self, call: &Call) -> Content {
        match node_work(call) {
            Some(NodeWork::Kernel) => Work::kernel_of(call).map_or(Content::Unknown, Content::Work),
            Some(NodeWork::Transfers(all)) => Content::Work(Work::Transfers(all.into())),
            Some(NodeWork::Child(graph)) => self
                .flatten(graph)
                .map_or(Content::Unknown, |child| Content::Copied(child.into())),
            Some(NodeWork::Conditional(bodies)) => Content::Owned(
                bodies
                    .into_iter()
                    .map(|body| self.create_named(body))
                    .collect(),
                true,
            ),
            _ => Content::Idle,
        }
    }

    fn set(&mut self, handle: u64, content: Content) {
        let known = self.nodes.get(&handle).and_then(|&((key, number), sure)| {
            let graph = self.graphs.get_mut(&key)?;
            graph.uncertain |= !sure;
            graph.nodes.get_mut(number)
        });
        match known {
            Some(node) => *node = content,
            None => self
                .graphs
                .values_mut()
                .for_each(|graph| graph.uncertain = true),
        }
    }

    /// `change` says whether the steps were what it expected.
    fn change_steps(
        &mut self,
        executable: u64,
        node: u64,
        change: impl FnOnce(&mut [Step]) -> bool,
    ) -> Option<()> {
        let executable = Rc::make_mut(self.executables.get_mut(&executable)?);
        let exact = self.nodes.get(&node).is_some_and(|&(node, sure)| {
            let steps = executable.steps_of(node);
            steps.is_some_and(|steps| change(&mut executable.steps[steps])) && sure
        });
        executable.uncertain |= !exact;
        Some(())
    }

    /// The driver lists nodes in the order of their making, but does not promise to.
    fn name_in_order(&mut self, key: GraphKey, handles: Vec<u64>) -> Option<()> {
        let nodes = self.graphs.get(&key)?.nodes.iter().enumerate();
        let numbers: Vec<_> = nodes
            .filter(|(_, content)| !matches!(content, Content::Removed))
            .map(|(number, _)| number)
            .collect();
        if numbers.len() == handles.len() {
            for (number, handle) in numbers.into_iter().zip(handles) {
                self.name_node((key, number), handle, false);
            }
        }
        Some(())
    }

    fn clone_graph(&mut self, handle: u64, original: u64) -> Option<()> {
        let original = self.graphs.get(&self.key(original)?)?;
        let copy_of = |content: &Content| match content {
            Content::Owned(..) => {
                let mut child = Layout::new(&self.graphs, 0);
                let placed = child.place(content, Site::default());
                placed.map_or(Content::Unknown, |()| Content::Copied(child.flat.into()))
            }
            other => other.clone(),
        };
        let copy = Graph {
            nodes: original.nodes.iter().map(copy_of).collect(),
            handle,
            node_handles: Vec::new(),
            ..*original
        };
        let key = self.create_named(handle);
        self.graphs.insert(key, copy);
        Some(())
    }

    /// The program gets a handle to a nested copy, through which it may change that.
    fn open_child(&mut self, handle: u64, node: u64) -> Option<()> {
        let ((parent, number), sure) = *self.nodes.get(&node)?;
        let Content::Copied(child) = self.graphs.get(&parent)?.nodes.get(number)?.clone() else {
            return None;
        };
        let key = self.create_named(handle);
        let graph = self.graphs.get_mut(&key)?;
        graph.nodes = child
            .steps()
            .map(|step| Content::Work(step.work.clone()))
            .collect();
        graph.uncertain = child.uncertain || !sure;
        *self.graphs.get_mut(&parent)?.nodes.get_mut(number)? = Content::Owned(vec![key], false);
        Some(())
    }

    /// Gives nothing unless all of the graph is known.
    fn flatten(&self, handle: u64) -> Option<Executable> {
        let source = self.key(handle)?;
        let mut layout = Layout::new(&self.graphs, source);
        layout.place_graph(source, Site::default())?;
        Some(layout.flat)
    }
}

/// Lays out a graph and those nested in it as one list.
struct Layout<'a> {
    graphs: &'a HashMap<GraphKey, Graph>,
    flat: Executable,
    /// How many more nodes may be visited.
    fuel: usize,
}

impl<'a> Layout<'a> {
    fn new(graphs: &'a HashMap<GraphKey, Graph>, source: GraphKey) -> Self {
        let (flat, fuel) = (
            Executable {
                source,
                ..Executable::default()
            },
            GRAPH_NODES,
        );
        Self { graphs, flat, fuel }
    }

    fn place_graph(&mut self, key: GraphKey, outer: Site) -> Option<()> {
        let graph = self.graphs.get(&key)?;
        if graph.incomplete || outer.depth >= GRAPH_DEPTH {
            return None;
        }
        self.flat.uncertain |= graph.uncertain;
        (0..).zip(&graph.nodes).try_for_each(|(number, content)| {
            let site = Site {
                node: (key, number),
                top: if outer.depth == 0 { number } else { outer.top },
                depth: outer.depth + 1,
                ..outer
            };
            self.place(content, site)
        })
    }

    fn place(&mut self, content: &Content, mut site: Site) -> Option<()> {
        self.fuel = self.fuel.checked_sub(1)?;
        let step = move |work: &Work, conditional: bool| Step {
            work: work.clone(),
            conditional: conditional || site.conditional,
            enabled: true,
            node: site.node,
            top: site.top,
        };
        match content {
            Content::Idle | Content::Removed => {}
            Content::Unknown => return None,
            Content::Work(work) => self.flat.steps.push(step(work, false)),
            Content::Copied(child) => {
                self.fuel = self.fuel.checked_sub(child.steps.len())?;
                self.flat.uncertain |= child.uncertain;
                let steps = child.steps().map(|own| step(&own.work, own.conditional));
                self.flat.steps.extend(steps);
            }
            Content::Owned(keys, conditional) => {
                site.conditional |= conditional;
                return keys.iter().try_for_each(|key| self.place_graph(*key, site));
            }
        }
        Some(())
    }
}

/// Where a node lies while a graph is laid out.
#[derive(Clone, Copy, Default)]
struct Site {
    node: NodeKey,
    top: usize,
    depth: usize,
    conditional: bool,
}
