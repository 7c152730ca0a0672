//! Runs a graph node by node in place of its launch, so that options can look at its kernels.

use crate::hooks::shared::graph_captures::GraphCaptures;
use crate::hooks::shared::graphs::executable::Executable;
use crate::hooks::shared::graphs::graft::OwnKernel;
use crate::hooks::shared::graphs::part::{Obstacle, ReadyPart};
use crate::hooks::shared::launches::{InGraph, Launch, LaunchCounts};
use crate::hooks::shared::stream::{Halt, Stream};
use crate::hooks::shared::stream_handle::StreamHandle;
use crate::os;
use crate::record::hook::Visit;
use crate::track::driver::current_context;
use cuda_driver::CallError;
use std::fmt::Display;

/// An option that looks at kernels in graphs as it does at other launches.
pub trait KernelWatcher: Send + Sync {
    /// Whether it may choose any launch now.
    fn is_awake(&self) -> bool {
        true
    }

    /// Whether it chooses a launch, which as yet lacks its arguments.
    fn wants(&self, launch: &Launch) -> bool;

    /// Says that it will not see these launches, which it chose.
    fn refuse(&self, visit: &mut Visit, launches: &[&Launch], why: &dyn Display);

    fn before_kernel(&self, _visit: &mut Visit, _launch: &Launch) {}

    /// `status` is what queueing the kernel gave.
    fn after_kernel(&self, visit: &mut Visit, launch: &Launch, status: Result<(), Halt>);
}

/// One launch of a graph.
pub struct Stepping<'a> {
    graph: &'a Executable,
    stream: StreamHandle,
    /// For each node that an option chose: its launch, and those options.
    chosen: Vec<Option<(Launch, Vec<&'static dyn KernelWatcher>)>>,
}

impl<'a> Stepping<'a> {
    /// Counts the graph's kernels. Gives nothing if no option chooses one.
    pub fn choose(
        graph: &'a Executable,
        stream: StreamHandle,
        counts: &LaunchCounts,
        watchers: &[&'static dyn KernelWatcher],
    ) -> Option<Self> {
        let mut chosen = Vec::new();
        let on = graph.kernels().filter(|one| !graph.slots[one.0].is_off);
        for (node, (index, kernel)) in (1..).zip(on) {
            let copy = graph.slots[index].part.as_ref().map_or(0, |part| part.node);
            let launch = counts.in_graph(
                &kernel.kernel,
                kernel.handle,
                stream,
                InGraph { node, copy },
            );
            let wanting = watchers.iter().copied().filter(|one| one.wants(&launch));
            let wanting: Vec<_> = wanting.collect();
            if !wanting.is_empty() {
                chosen.resize(graph.slots.len(), None);
                chosen[index] = Some((launch, wanting));
            }
        }
        (!chosen.is_empty()).then_some(Self {
            graph,
            stream,
            chosen,
        })
    }

    pub fn refuse(&self, visit: &mut Visit, watchers: &[&dyn KernelWatcher], why: &dyn Display) {
        for watcher in watchers {
            let all = self.chosen.iter().flatten().map(|(launch, _)| launch);
            let launches: Vec<_> = all.filter(|launch| watcher.wants(launch)).collect();
            if !launches.is_empty() {
                watcher.refuse(visit, &launches, why);
            }
        }
    }

    /// Readies every node, so that nothing has run if one is refused. The stream's context must be
    /// current.
    pub fn prepare(&self) -> Result<Vec<Option<ReadyPart>>, Obstacle> {
        if current_context() != self.graph.frame.context {
            return Err(Obstacle::Contexts);
        }
        let slots = self.graph.slots.iter();
        let parts = slots.map(|slot| slot.part.as_ref().filter(|_| !slot.is_off));
        let ready = parts.map(|part| part.map(|part| part.instantiate()).transpose());
        Ok(ready.collect::<Result<_, _>>()?)
    }

    /// Gives the status for the program's call.
    pub fn run(
        mut self,
        visit: &mut Visit,
        captures: &GraphCaptures,
        parts: &[Option<ReadyPart>],
    ) -> u32 {
        let Err(error) = self.run_nodes(visit, parts) else {
            return 0;
        };
        // A fault fails every call from then on. The graph's own launch would have come before it.
        match Stream::idle(captures, self.stream) {
            Err(Halt::Failed(status)) if status == error.status() => 0,
            _ => {
                visit.remark(&format!("the graph was run node by node, and {error}"));
                error.status().0
            }
        }
    }

    fn run_nodes(
        &mut self,
        visit: &mut Visit,
        parts: &[Option<ReadyPart>],
    ) -> Result<(), CallError> {
        let (graph, stream) = (self.graph, self.stream);
        let own = |kernels: &[OwnKernel]| kernels.iter().try_for_each(|one| one.launch(stream));
        // The nodes that have begun, outermost first. One ends when all that lies in it has run.
        let mut open: Vec<usize> = Vec::new();
        let close_to = |open: &mut Vec<usize>, parent: Option<usize>| {
            while open.last().copied() != parent
                && let Some(node) = open.pop()
            {
                own(&graph.slots[node].around.after)?;
            }
            Ok::<_, CallError>(())
        };
        own(&graph.first)?;
        for &node in &graph.frame.running_order {
            close_to(&mut open, graph.frame.outline.nodes[node].parent)?;
            own(graph.slots[node].around.beside.as_slice())?;
            own(&graph.slots[node].around.before)?;
            open.push(node);
            let Some(part) = &parts[node] else {
                continue;
            };
            let Some((mut launch, watchers)) = self.chosen[node].take() else {
                part.launch(stream)?;
                continue;
            };
            launch.arguments = graph.arguments(node).unwrap_or_default();
            for watcher in &watchers {
                os::uninterrupted(|| watcher.before_kernel(visit, &launch));
            }
            let queued = part.launch(stream);
            let status = queued.map_err(|error| Halt::Failed(error.status()));
            for watcher in &watchers {
                os::uninterrupted(|| watcher.after_kernel(visit, &launch, status));
            }
            queued?;
        }
        close_to(&mut open, None)
    }
}
