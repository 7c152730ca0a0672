//! Executable graphs. Their nodes run one at a time, and are paired in an update as NVIDIA's are.

use crate::entry_point::{Status, require};
use crate::errors::INVALID_VALUE;
use crate::graph_nodes::{Content, Node, node};
use crate::handles::Handle;
use crate::stalls::Outcome;
use cuda_types::CUgraphExecUpdateResult as Verdict;
use std::collections::{HashMap, HashSet};

#[derive(Clone)]
pub struct Step {
    handle: Handle,
    pub content: Content,
    /// The places of the steps that it waits for.
    needs: Vec<usize>,
    pub inner: Executable,
    pub is_on: bool,
}

/// Each step comes after those that it waits for, as found from the nodes that nothing waits for.
#[derive(Clone, Default)]
pub struct Executable(Vec<Step>);

impl Executable {
    /// `nodes_of` lists a graph's nodes.
    pub fn of(graph: Handle, nodes_of: &dyn Fn(Handle) -> Status<Vec<Handle>>) -> Status<Self> {
        let handles = nodes_of(graph)?;
        let nodes = handles.iter().map(|&handle| Ok((handle, node(handle)?)));
        let nodes = nodes.collect::<Status<HashMap<Handle, Node>>>()?;
        let needed = nodes.values().flat_map(|node| &node.needs);
        let needed: HashSet<_> = needed.map(|need| need.0).collect();
        let last = handles.iter().rev().filter(|node| !needed.contains(*node));
        let mut stack: Vec<_> = last.map(|&node| (node, false)).collect();
        let (mut steps, mut places, mut met) = (Vec::new(), HashMap::new(), HashSet::new());
        while let Some((handle, is_ready)) = stack.pop() {
            let Node { content, needs } = nodes.get(&handle).ok_or(INVALID_VALUE)?;
            if is_ready {
                let place = |need: &(Handle, _)| places.get(&need.0).copied().ok_or(INVALID_VALUE);
                let inner = content.inner_graph().map(|inner| Self::of(inner, nodes_of));
                steps.push(Step {
                    handle,
                    content: content.clone(),
                    needs: needs.iter().map(place).collect::<Status<_>>()?,
                    inner: inner.transpose()?.unwrap_or_default(),
                    is_on: true,
                });
                places.insert(handle, steps.len() - 1);
            } else if met.insert(handle) {
                stack.push((handle, true));
                stack.extend(needs.iter().rev().map(|need| (need.0, false)));
            }
        }
        require(steps.len() == handles.len(), INVALID_VALUE)?;
        Ok(Self(steps))
    }

    pub fn run(&self) -> Status<Outcome> {
        for step in self.0.iter().filter(|step| step.is_on) {
            let outcome = match &step.content {
                Content::Kernel(kernel) => kernel.run(),
                Content::Host(work) => work().map(|()| Outcome::Done)?,
                _ => step.inner.run()?,
            };
            if outcome != Outcome::Done {
                return Ok(outcome);
            }
        }
        Ok(Outcome::Done)
    }

    pub fn step(&mut self, handle: Handle) -> Option<&mut Step> {
        (self.0.iter_mut()).find_map(|step| match step.handle == handle {
            true => Some(step),
            false => step.inner.step(handle),
        })
    }

    /// Takes another graph's work, or says why not and at which of that graph's nodes.
    pub fn update(&mut self, new: Self) -> Result<(), (Verdict, Handle)> {
        self.compare(&new)?;
        for (step, new) in self.0.iter_mut().zip(new.0) {
            step.content = new.content;
            step.inner.update(new.inner)?;
        }
        Ok(())
    }

    fn compare(&self, new: &Self) -> Result<(), (Verdict, Handle)> {
        if self.0.len() != new.0.len() {
            return Err((Verdict::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED, 0));
        }
        let pairs = || self.0.iter().zip(&new.0);
        if let Some((_, new)) = pairs().find(|(old, new)| old.needs != new.needs) {
            return Err((
                Verdict::CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED,
                new.handle,
            ));
        }
        pairs().try_for_each(
            |(old, new)| match old.content.kind() == new.content.kind() {
                true => old.inner.compare(&new.inner),
                false => Err((
                    Verdict::CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED,
                    new.handle,
                )),
            },
        )
    }
}
