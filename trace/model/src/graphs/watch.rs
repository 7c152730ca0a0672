//! Picks the steps of a graph whose addresses may mean something else than at its last launch.

use super::{Executable, Lifetime, Step, Work};
use crate::{Model, words};
use foldhash::HashMap;
use std::collections::BTreeSet;

/// What is known of one graph since its last launch.
struct Watched {
    lifetime: Lifetime,
    graph_revision: u64,
    model_revision: u64,
    /// Each address that a step is or was given, with the step's index.
    addresses: BTreeSet<(u64, usize)>,
    /// With more addresses than this, too many may be outdated.
    room: usize,
    /// The steps with a copy that runs through several allocations.
    spanning: BTreeSet<usize>,
    /// The steps that the visitor wants again.
    wanted: Vec<usize>,
}

impl Watched {
    fn new(graph: &Executable) -> Self {
        Self {
            lifetime: graph.lifetime(),
            graph_revision: 0,
            model_revision: 0,
            addresses: BTreeSet::new(),
            room: 0,
            spanning: BTreeSet::new(),
            wanted: Vec::new(),
        }
    }

    /// Gives nothing if it is as quick, or the only way, to take all steps.
    fn due(&mut self, graph: &Executable, model: &Model) -> Option<Vec<usize>> {
        let changes = model.changed_since(self.model_revision)?;
        (self.addresses.len() < self.room && changes.len() <= graph.step_count()).then_some(())?;
        let mut due = std::mem::take(&mut self.wanted);
        due.extend(graph.changed_since(self.graph_revision)?);
        if changes.len() > 0 {
            due.extend(&self.spanning);
        }
        for range in changes.filter(|range| !range.is_empty()) {
            // A pointer just past an allocation belongs to it too.
            let inside = self
                .addresses
                .range((range.start, 0)..=(range.end, usize::MAX));
            due.extend(inside.map(|(_, index)| index));
        }
        due.sort_unstable();
        due.dedup();
        Some(due)
    }

    fn learn(&mut self, index: usize, step: &Step, model: &Model) {
        match &step.work {
            Work::Kernel(_, bytes) => {
                let span = model.span();
                let near =
                    words(bytes, 0).filter(|(_, word)| (span.start..=span.end).contains(word));
                self.addresses.extend(near.map(|(_, word)| (word, index)));
            }
            Work::Transfers(all) => {
                for transfer in all.iter() {
                    for side in transfer.source.iter().chain([&transfer.destination]) {
                        let Some(address) = side.address() else {
                            continue;
                        };
                        self.addresses.insert((address, index));
                        let end = address.saturating_add(transfer.reach(side));
                        if model
                            .find(address)
                            .is_some_and(|(first, _)| end > first.end())
                        {
                            self.spanning.insert(index);
                        }
                    }
                }
            }
        }
    }
}

/// Lets a reader check each launch of a graph, in time that does not grow with the graph.
#[derive(Default)]
pub struct GraphWatch {
    graphs: HashMap<u64, Watched>,
    /// With more graphs than this, those that have ended are forgotten.
    room: usize,
}

impl GraphWatch {
    /// Takes a launch. At the first, `visit` gets every step that surely runs. Later it gets those
    /// that were changed, that point to where an allocation began or ended, or that it said true of.
    pub fn visit(
        &mut self,
        graph: &Executable,
        model: &Model,
        mut visit: impl FnMut(&Step) -> bool,
    ) {
        if self.graphs.len() > self.room {
            self.graphs.retain(|_, known| !known.lifetime.has_ended());
            self.room = 2 * self.graphs.len();
            self.graphs.shrink_to(self.room);
        }
        let watched = (self.graphs.entry(graph.id())).or_insert_with(|| Watched::new(graph));
        let due = watched.due(graph, model).unwrap_or_else(|| {
            *watched = Watched::new(graph);
            (0..graph.step_count()).collect()
        });
        for index in due {
            if let Some(step) = graph.step(index).filter(|step| !step.conditional) {
                watched.learn(index, step, model);
                watched.wanted.extend(visit(step).then_some(index));
            }
        }
        if watched.room == 0 {
            watched.room = 2 * watched.addresses.len() + graph.step_count() + 1;
        }
        (watched.graph_revision, watched.model_revision) = (graph.revision(), model.revision());
    }
}
