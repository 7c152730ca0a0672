//! Follows graphs as they are built, copied, changed and made executable.

use super::bounds::Marks;
use super::executable::{Executable, GraphKey, NodeKey, Origin, Work};
use super::layout::{Content, Graph, Layout};
use crate::limits::GRAPH_NODES;
use crate::{NodeWork, node_work};
use cuda_api::{Argument, Call, Role};
use foldhash::HashMap;
use std::ops::Range;
use std::sync::Arc;
use trace_format::graph_marks::{MARKED, STRETCHES, stretches};
use trace_format::note::Note;

#[derive(Default)]
pub(crate) struct Graphs {
    count: GraphKey,
    /// A node that could not be identified was changed, in any of the graphs up to this one.
    doubted: GraphKey,
    graphs: HashMap<GraphKey, Graph>,
    keys: HashMap<u64, GraphKey>,
    /// What each node's handle stands for, and whether that is sure.
    nodes: HashMap<u64, (NodeKey, bool)>,
    executables: HashMap<u64, Arc<Executable>>,
}

impl Graphs {
    pub fn executable(&self, handle: u64) -> Option<&Arc<Executable>> {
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
            let old = std::mem::replace(&mut graph.handle, handle);
            if self.keys.get(&old) == Some(&key) {
                self.keys.remove(&old);
            }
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

    pub fn apply(&mut self, call: &Call, origin: Origin) {
        for role in call.function.roles.iter().filter(|_| call.succeeded()) {
            self.apply_role(call, *role, origin);
        }
    }

    /// Takes in where the recorder put marks.
    pub fn note(&mut self, note: &Note) -> Option<()> {
        matches!(note.kind, MARKED | STRETCHES).then_some(())?;
        let [handle, kernels, conditionals, fingerprint, ..] = note.words;
        let graph = Arc::make_mut(self.executables.get_mut(&handle)?);
        if note.kind == MARKED {
            graph.marks = Marks::new(graph, [kernels, conditionals, fingerprint]).map(Arc::new);
        } else {
            Arc::make_mut(graph.marks.as_mut()?).extend(stretches(note));
        }
        Some(())
    }

    fn apply_role(&mut self, call: &Call, role: Role, origin: Origin) -> Option<()> {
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
                let content = self.content(call, origin);
                let added = self.add(key, content)?;
                self.name_node(added, output(node)?, true);
            }
            Role::SetNode(node) => {
                let content = self.content(call, origin);
                self.set(call.word(node), content);
            }
            Role::RemoveNode(node) => {
                if let Some(Content::Owned(keys, _)) = self.set(call.word(node), Content::Removed) {
                    keys.into_iter().for_each(|key| self.destroy(key));
                }
                self.nodes.remove(&call.word(node));
            }
            Role::Instantiate(executable, graph) => {
                let handle = output(executable)?;
                self.executables.remove(&handle);
                let new = self.flatten(call.word(graph))?;
                self.executables.insert(handle, new.into());
            }
            Role::UpdateExecutable(executable, graph) => {
                let old = self.executables.remove(&call.word(executable));
                let new = self.flatten(call.word(graph))?;
                let updated = match old {
                    Some(old) => old.updated(new),
                    None => new,
                };
                self.executables
                    .insert(call.word(executable), updated.into());
            }
            Role::SetExecutableNode(executable, node) => {
                let content = match self.content(call, origin) {
                    moved @ Content::Owned(_, false) => self.copy_of(&moved),
                    content => content,
                };
                let new = match content {
                    Content::Work(work, origin) => vec![(work, origin)],
                    Content::Copied(child) => child
                        .steps()
                        .map(|step| (step.work.clone(), step.origin))
                        .collect(),
                    Content::Idle => return None,
                    _ => return self.executables.remove(&call.word(executable)).map(drop),
                };
                self.change_steps(call.word(executable), call.word(node), |graph, steps| {
                    let fits = steps.len() == new.len();
                    for (index, new) in steps.zip(new) {
                        graph.change(index, |step| (step.work, step.origin) = new);
                    }
                    fits
                })?;
            }
            Role::EnableNode(executable, node, enabled) => {
                self.change_steps(call.word(executable), call.word(node), |graph, steps| {
                    for index in steps {
                        graph.change(index, |step| step.enabled = call.word(enabled) as u32 != 0);
                    }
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

    fn content(&mut self, call: &Call, origin: Origin) -> Content {
        match node_work(call) {
            Some(NodeWork::Kernel) => Content::kernel_of(call, origin),
            Some(NodeWork::Transfers(all)) => Content::Work(Work::Transfers(all.into()), origin),
            Some(NodeWork::Child(graph)) => self
                .flatten(graph)
                .map_or(Content::Unknown, |child| Content::Copied(child.into())),
            Some(NodeWork::MovedChild(graph)) => self
                .key(graph)
                .map_or(Content::Unknown, |key| Content::Owned(vec![key], false)),
            Some(NodeWork::UnlistedTransfers) => Content::Unknown,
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

    /// Gives what the node held.
    fn set(&mut self, handle: u64, content: Content) -> Option<Content> {
        let known = self.nodes.get(&handle).and_then(|&((key, number), sure)| {
            let graph = self.graphs.get_mut(&key)?;
            graph.uncertain |= !sure;
            graph.nodes.get_mut(number)
        });
        if known.is_none() {
            self.doubted = self.count;
        }
        Some(std::mem::replace(known?, content))
    }

    /// `change` says whether the steps were what it expected.
    fn change_steps(
        &mut self,
        executable: u64,
        node: u64,
        change: impl FnOnce(&mut Executable, Range<usize>) -> bool,
    ) -> Option<()> {
        let executable = Arc::make_mut(self.executables.get_mut(&executable)?);
        let exact = self.nodes.get(&node).is_some_and(|&(node, sure)| {
            let steps = executable.steps_of(node);
            steps.is_some_and(|steps| change(executable, steps)) && sure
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

    fn copy_of(&self, content: &Content) -> Content {
        match content {
            Content::Owned(..) => Layout::new(&self.graphs, self.doubted)
                .of_node(content)
                .map_or(Content::Unknown, |child| Content::Copied(child.into())),
            other => other.clone(),
        }
    }

    fn clone_graph(&mut self, handle: u64, original: u64) -> Option<()> {
        let source = self.key(original)?;
        let original = self.graphs.get(&source)?;
        let copy = Graph {
            nodes: original
                .nodes
                .iter()
                .map(|node| self.copy_of(node))
                .collect(),
            handle,
            node_handles: Vec::new(),
            uncertain: original.uncertain || source <= self.doubted,
            ..*original
        };
        let key = self.create_named(handle);
        self.graphs.insert(key, copy);
        Some(())
    }

    /// The program gets a handle to a nested copy, through which it may change that.
    fn open_child(&mut self, handle: u64, node: u64) -> Option<()> {
        let ((parent, number), sure) = *self.nodes.get(&node)?;
        let child = match self.graphs.get(&parent)?.nodes.get(number)?.clone() {
            Content::Copied(child) => child,
            Content::Owned(keys, false) => return keys.first().map(|key| self.name(*key, handle)),
            _ => return None,
        };
        let key = self.create_named(handle);
        let graph = self.graphs.get_mut(&key)?;
        graph.nodes = child
            .steps()
            .map(|step| Content::Work(step.work.clone(), step.origin))
            .collect();
        graph.uncertain = child.uncertain || !sure;
        *self.graphs.get_mut(&parent)?.nodes.get_mut(number)? = Content::Owned(vec![key], false);
        Some(())
    }

    fn flatten(&mut self, handle: u64) -> Option<Executable> {
        self.count += 1;
        Layout::new(&self.graphs, self.doubted).of_graph(self.key(handle)?, self.count)
    }
}
