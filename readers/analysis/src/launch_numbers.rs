//! Numbers launches as the recorder does for `--capture KERNEL@N`: by name, refused ones included.
//!
//! A graph launch counts each kernel that is turned on, in the order of their making. Kernels in
//! conditional nodes have no number, since nobody knows how often they run.

use crate::by_kernel::ByKernel;
use foldhash::HashMap;
use std::num::NonZeroU64;
use std::sync::Arc;
use trace_format::read::Process;
use trace_model::{Executable, Lifetime, Step, Work};

/// Counts the launches of one process.
#[derive(Default)]
pub(crate) struct LaunchNumbers {
    names: Names,
    tallies: HashMap<u64, Tally>,
    /// With more tallies than this, those of graphs that have ended are dropped.
    room: usize,
    /// A graph with unknown kernels was launched.
    is_in_doubt: bool,
}

/// Kernels of one name share a place, and so a count.
#[derive(Default)]
struct Names {
    places_by_id: ByKernel<Option<usize>>,
    places_by_name: HashMap<String, usize>,
    counts: Vec<u64>,
}

impl Names {
    #[inline(always)]
    fn place(&mut self, process: &Process, id: u32) -> Option<usize> {
        (*self.places_by_id.entry(id)).or_else(|| self.add(process, id))
    }

    #[cold]
    fn add(&mut self, process: &Process, id: u32) -> Option<usize> {
        let name = process.catalog.kernels.get(&id)?.name.clone();
        let fresh = self.places_by_name.len();
        let place = *self.places_by_name.entry(name).or_insert(fresh);
        self.counts.resize(self.places_by_name.len(), 0);
        Some(*self.places_by_id.entry(id).insert(place))
    }
}

/// How often a graph launches each kernel. It saves walking the graph at each launch.
struct Tally {
    lifetime: Lifetime,
    revision: Option<u64>,
    /// The kernel that each step counts for.
    steps: Vec<Option<u32>>,
    times: HashMap<u32, u64>,
}

impl Tally {
    fn new(graph: &Executable) -> Self {
        Self {
            lifetime: graph.lifetime(),
            revision: None,
            steps: vec![None; graph.step_count()],
            times: HashMap::default(),
        }
    }

    fn catch_up(&mut self, graph: &Executable) {
        let known = self.revision.replace(graph.revision());
        match known.and_then(|revision| graph.changed_since(revision)) {
            Some(changed) => changed.for_each(|index| self.recount(graph, index)),
            None => (0..graph.step_count()).for_each(|index| self.recount(graph, index)),
        }
    }

    fn recount(&mut self, graph: &Executable, index: usize) {
        let new = graph.step(index).and_then(|step| match step.work {
            Work::Kernel(id, _) if !step.conditional => Some(id),
            _ => None,
        });
        if let Some(old) = std::mem::replace(&mut self.steps[index], new)
            && let Some(times @ 2..) = self.times.remove(&old)
        {
            self.times.insert(old, times - 1);
        }
        if let Some(new) = new {
            *self.times.entry(new).or_default() += 1;
        }
    }
}

/// One launch of a graph.
pub(crate) struct GraphLaunch {
    pub graph: Arc<Executable>,
    /// For each of its kernels: the id, the place of the name, and that name's earlier launches.
    earlier: Box<[(u32, usize, u64)]>,
}

/// A kernel in one launch of a graph.
pub(crate) struct GraphKernel<'a> {
    /// Its id in the catalog.
    pub id: u32,
    /// Its place among the graph's kernels, from 1.
    pub node: u64,
    /// Which launch of its name it is.
    pub launch: Option<u64>,
    pub step: &'a Step,
}

impl GraphLaunch {
    /// The kernels that are turned on, in the order of their making.
    pub fn kernels(&self) -> impl Iterator<Item = GraphKernel<'_>> {
        let each = || self.earlier.iter();
        let places: HashMap<_, _> = each().map(|&(id, place, _)| (id, place)).collect();
        let mut counts: HashMap<_, _> = each().map(|&(_, place, count)| (place, count)).collect();
        let kernels = self.graph.steps().filter_map(|step| match step.work {
            Work::Kernel(id, _) => Some((id, step)),
            Work::Transfers(_) => None,
        });
        (1..).zip(kernels).map(move |(node, (id, step))| {
            let place = places.get(&id).filter(|_| !step.conditional);
            let launch = place.and_then(|place| counts.get_mut(place)).map(|count| {
                *count += 1;
                *count
            });
            GraphKernel {
                id,
                node,
                launch,
                step,
            }
        })
    }
}

impl LaunchNumbers {
    /// Takes a launch of a kernel that is not captured into a graph, and gives its number.
    #[inline(always)]
    pub fn kernel(&mut self, process: &Process, id: u32) -> Option<NonZeroU64> {
        let place = self.names.place(process, id)?;
        let count = &mut self.names.counts[place];
        *count += 1;
        NonZeroU64::new(*count).filter(|_| !self.is_in_doubt)
    }

    /// Takes a launch of a graph.
    pub fn graph(&mut self, process: &Process, graph: &Arc<Executable>) -> GraphLaunch {
        if self.tallies.len() > self.room {
            self.tallies.retain(|_, one| !one.lifetime.has_ended());
            self.room = 2 * self.tallies.len();
            self.tallies.shrink_to(self.room);
        }
        let tally = (self.tallies.entry(graph.id())).or_insert_with(|| Tally::new(graph));
        tally.catch_up(graph);
        let before = |id: &u32| {
            let place = self.names.place(process, *id)?;
            Some((*id, place, self.names.counts[place]))
        };
        let earlier: Box<[_]> = tally.times.keys().filter_map(before).collect();
        for (id, place, _) in &earlier {
            self.names.counts[*place] += tally.times[id];
        }
        GraphLaunch {
            graph: graph.clone(),
            earlier: if self.is_in_doubt {
                Box::default()
            } else {
                earlier
            },
        }
    }

    /// Takes a launch of a graph that the trace does not show. No later launch has a number.
    pub fn unknown_graph(&mut self) {
        self.is_in_doubt = true;
    }
}
