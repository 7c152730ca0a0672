//! Keeps the host memory that each graph's work uses, for its launches.

use super::uses::Use;
use crate::record::hook::Visit;
use cuda_api::{Argument, Call, Function, Role};
use std::collections::HashMap;
use trace_model::NodeWork;

/// Graphs that use no such memory, which are most, take no room.
#[derive(Default)]
pub struct Graphs {
    /// By the handle of a graph or an executable graph.
    uses: HashMap<u64, Vec<Use>>,
    /// Those of the captures that are under way.
    captured: Vec<Use>,
    /// The graph that holds each conditional body and moved child.
    parents: HashMap<u64, u64>,
    /// What nodes were given later. Their graph is not known, so every launch saves what they read.
    strays: Vec<Use>,
}

pub fn matters(function: &Function) -> bool {
    use Role::*;
    function.roles.iter().any(|role| {
        matches!(
            role,
            Node(..)
                | CapturedGraph(_)
                | CloneGraph(..)
                | Instantiate(..)
                | UpdateExecutable(..)
                | DestroyGraph(_)
                | DestroyExecutable(_)
        )
    })
}

fn extend(list: &mut Vec<Use>, more: &[Use]) {
    for one in more {
        list.extend((!list.contains(one)).then_some(*one));
    }
}

impl Graphs {
    fn of(&self, graph: u64) -> Vec<Use> {
        self.uses.get(&graph).cloned().unwrap_or_default()
    }

    fn add(&mut self, graph: u64, more: &[Use]) {
        let parents = std::iter::successors(Some(graph), |one| self.parents.get(one).copied());
        let root = parents.take(self.parents.len() + 1).last().unwrap_or(graph);
        if !more.is_empty() {
            extend(self.uses.entry(root).or_default(), more);
        }
    }

    /// Takes a call that succeeded: captured work, or one that [`matters`].
    pub fn apply(&mut self, call: &Call, mut uses: Vec<Use>) {
        let handle = |argument| {
            call.value(argument)
                .and_then(|one| one.number())
                .unwrap_or(0)
        };
        let (nested, bodies) = match trace_model::node_work(call) {
            Some(NodeWork::Child(child)) => (Some(child), Vec::new()),
            Some(NodeWork::MovedChild(child)) => (Some(child), vec![child]),
            Some(NodeWork::Conditional(bodies)) => (None, bodies),
            _ => (None, Vec::new()),
        };
        uses.extend(nested.into_iter().flat_map(|child| self.of(child)));
        if !matters(call.function) {
            extend(&mut self.captured, &uses);
        }
        for role in call.function.roles {
            match *role {
                Role::AddNode(_, graph) => {
                    self.add(handle(graph), &uses);
                    self.parents
                        .extend(bodies.iter().map(|body| (*body, handle(graph))));
                }
                Role::SetNode(_) => {
                    uses.retain(|one| !one.writes());
                    extend(&mut self.strays, &uses);
                }
                Role::SetExecutableNode(executable, _) => self.add(handle(executable), &uses),
                Role::CapturedGraph(graph) => {
                    let captured = std::mem::take(&mut self.captured);
                    self.add(handle(graph), &captured);
                }
                Role::CloneGraph(to, from)
                | Role::Instantiate(to, from)
                | Role::UpdateExecutable(to, from) => {
                    self.uses.remove(&handle(to));
                    self.add(handle(to), &self.of(handle(from)));
                }
                Role::DestroyGraph(graph) | Role::DestroyExecutable(graph) => {
                    self.uses.remove(&handle(graph));
                    self.parents.retain(|_, parent| *parent != handle(graph));
                }
                _ => {}
            }
        }
    }

    /// Those of the graph that a call launches.
    pub fn launched(&self, visit: &Visit) -> Vec<Use> {
        let mut uses = self.of(visit.call.word(Argument(0)));
        extend(&mut uses, &self.strays);
        (visit.thread.tracker.allocations).read(|model| uses.retain(|one| one.is_live(model)));
        uses
    }
}
