//! Counts how often each step of a graph ran, without walking the graph at each launch.

use super::{Executable, Lifetime, Step};
use foldhash::HashMap;

/// A graph whose launches have not all been reported.
struct Open<T> {
    lifetime: Lifetime,
    revision: u64,
    launches: u64,
    /// For each step that is turned on: its value, and the launches before it got that.
    steps: Vec<Option<(T, u64)>>,
}

/// Counts graph launches, and reports them for a value that the caller makes of each step.
///
/// A launch takes time only for the steps that changed since the graph's last one.
pub struct Runs<T> {
    open: HashMap<u64, Open<T>>,
    /// With more graphs than this, those that have ended are closed.
    room: usize,
}

impl<T> Default for Runs<T> {
    fn default() -> Self {
        Self {
            open: HashMap::default(),
            room: 0,
        }
    }
}

impl<T> Open<T> {
    fn close(&mut self, report: &mut impl FnMut(&T, u64)) {
        for (value, before) in self.steps.drain(..).flatten() {
            report(&value, self.launches - before);
        }
    }
}

impl<T> Runs<T> {
    /// Takes a launch. `report` gets steps that will not run again, and how often each did.
    pub fn add(
        &mut self,
        graph: &Executable,
        mut value_of: impl FnMut(&Step) -> T,
        mut report: impl FnMut(&T, u64),
    ) {
        if self.open.len() > self.room {
            self.open.retain(|_, open| {
                let has_ended = open.lifetime.has_ended();
                if has_ended {
                    open.close(&mut report);
                }
                !has_ended
            });
            self.room = 2 * self.open.len();
            self.open.shrink_to(self.room);
        }
        let open = self.open.entry(graph.id()).or_insert_with(|| Open {
            lifetime: graph.lifetime(),
            revision: 0,
            launches: 0,
            steps: Vec::new(),
        });
        let launches = open.launches;
        let mut entry = |index| Some((value_of(graph.step(index)?), launches));
        match graph.changed_since(open.revision).filter(|_| launches > 0) {
            Some(changed) => {
                for index in changed {
                    let old = std::mem::replace(&mut open.steps[index], entry(index));
                    if let Some((value, before)) = old.filter(|old| old.1 < launches) {
                        report(&value, launches - before);
                    }
                }
            }
            None => {
                open.close(&mut report);
                open.steps.extend((0..graph.step_count()).map(entry));
            }
        }
        open.revision = graph.revision();
        open.launches += 1;
    }

    /// Reports all that is left.
    pub fn finish(&mut self, mut report: impl FnMut(&T, u64)) {
        for (_, mut open) in self.open.drain() {
            open.close(&mut report);
        }
    }
}
