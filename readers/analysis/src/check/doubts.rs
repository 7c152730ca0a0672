//! Weighs kernel arguments that may be wrong or right, by whether their launches fault.
//!
//! A fault is evidence against such an argument only if its kernel has never run cleanly with it.
//! It is a finding only if no other kernel can have caused that fault.

use super::finding::{Findings, Innocence, Problem, Subject};
use crate::limits::{FINDINGS, HANDLES};
use cuda_api::Call;
use foldhash::{HashMap, HashSet};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use trace_model::{Event, InFlight, Site, State};

/// The faults that a bad pointer can cause.
const POINTER_FAULTS: [&str; 4] = [
    "CUDA_ERROR_ILLEGAL_ADDRESS",
    "CUDA_ERROR_MISALIGNED_ADDRESS",
    "CUDA_ERROR_INVALID_ADDRESS_SPACE",
    "CUDA_ERROR_LAUNCH_FAILED",
];

/// One value of one argument of one kernel.
struct Argument {
    problem: Problem,
    innocence: Innocence,
    has_run_cleanly: Cell<bool>,
}

/// The doubtful arguments of a launch. Unless a fault shows first, it is dropped once it has run.
struct Doubted {
    arguments: Vec<Rc<Argument>>,
    site: Site,
    id: String,
}

impl Doubted {
    fn clear(&self) {
        (self.arguments.iter()).for_each(|argument| argument.has_run_cleanly.set(true));
    }
}

impl Drop for Doubted {
    fn drop(&mut self) {
        self.clear();
    }
}

struct Launch {
    /// The one kernel that it runs, if it is known to run no other.
    kernel: Option<u32>,
    doubted: Option<Box<Doubted>>,
}

#[derive(Default)]
pub(super) struct Doubts {
    /// By subject and value.
    known: HashMap<(Subject, u64), Rc<Argument>>,
    /// Those of the call that is being read.
    raised: Vec<Rc<Argument>>,
    in_flight: InFlight<Launch>,
    /// How many lie in no live allocation, with no fault against them.
    pub excused: u64,
    /// Both readings of those that a fault may be due to.
    before_fault: BTreeMap<Subject, String>,
    /// Both readings of those that lie between two allocations.
    on_boundary: BTreeMap<Subject, String>,
}

impl Doubts {
    /// Whether no launch is left for a wait to clear.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// Whether a kernel has run to its end with this value, so that there is no more to learn.
    pub fn has_run_cleanly(&self, subject: Subject, address: u64) -> bool {
        let known = self.known.get(&(subject, address));
        known.is_some_and(|argument| argument.has_run_cleanly.get())
    }

    /// Takes a doubtful argument of the call that [`Self::add`] is given next.
    pub fn raise(&mut self, problem: Problem, address: u64, innocence: Innocence) {
        if self.known.len() >= HANDLES {
            self.known.clear();
        }
        let known = self.known.entry((problem.subject, address));
        let argument = known.or_insert_with(|| {
            if innocence == Innocence::UnseenMemory {
                self.excused += 1;
            } else if self.on_boundary.len() < FINDINGS {
                self.on_boundary
                    .insert(problem.subject, problem.message.clone());
            }
            Rc::new(Argument {
                problem,
                innocence,
                has_run_cleanly: Cell::new(false),
            })
        });
        if innocence != Innocence::EndOfRange {
            self.raised.push(argument.clone());
        }
    }

    /// Follows launches and waits, and weighs the doubts when a fault shows.
    #[inline]
    pub fn add(&mut self, event: &Event, call: &Call, state: &State, findings: &mut Findings) {
        let concerns = event.concerns;
        if event.launches() && !state.is_captured(event, call) {
            let launch = self.launch(event, call, state);
            if !event.process.meta.options.sync {
                self.in_flight.push(event, call.stream(), state, || launch);
            } else if let Some(fault) = event.pinned_error() {
                // The recorder waited for this launch, and for each one before it.
                self.weigh(fault, &[&launch], false, event, findings);
            }
        } else if self.in_flight.follows(concerns) {
            self.in_flight.drop_finished(event, call, state);
        }
        if let Some(fault) = event
            .status
            .filter(|_| event.shows_fault() && !self.is_empty())
        {
            let (all, process) = (std::mem::take(&mut self.in_flight), event.process);
            let streams =
                (process.marks()).and_then(|marks| all.progress_at_fault(&marks, process));
            let streams = streams.unwrap_or_else(|| all.progress(None, process));
            let finished = streams.iter().flat_map(|stream| &stream.finished);
            (finished.filter_map(|(_, launch)| launch.doubted.as_deref())).for_each(Doubted::clear);
            let running = streams.iter().flat_map(|stream| &stream.running);
            let launches = Vec::from_iter(running.map(|(_, launch)| *launch));
            let has_unseen =
                streams.iter().any(|stream| stream.forgotten > 0) || state.coverage.work.is_some();
            self.weigh(&fault.to_string(), &launches, has_unseen, event, findings);
        }
    }

    #[inline]
    pub fn note(&mut self, note: &trace_format::note::Note) {
        self.in_flight.note(note);
    }

    #[inline]
    fn launch(&mut self, event: &Event, call: &Call, state: &State) -> Launch {
        let doubted = (!self.raised.is_empty()).then(|| {
            Box::new(Doubted {
                arguments: std::mem::take(&mut self.raised),
                site: event.site(call),
                id: event.id(),
            })
        });
        let kernel = if event.concerns.launches_graph {
            let graph = state.launched_graph(call).filter(|_| doubted.is_some());
            graph.and_then(|graph| the_same(graph.kernels().map(|(kernel, _)| kernel)))
        } else {
            the_same(call.kernels().map(|launch| launch.kernel))
        };
        Launch { kernel, doubted }
    }

    /// `launches` may have caused the fault, and with `has_unseen` others too.
    #[cold]
    fn weigh(
        &mut self,
        fault: &str,
        launches: &[&Launch],
        has_unseen: bool,
        event: &Event,
        findings: &mut Findings,
    ) {
        if !POINTER_FAULTS.contains(&fault) {
            return;
        }
        let kernel = the_same(launches.iter().map(|launch| launch.kernel)).flatten();
        let is_alone = kernel.is_some() && !has_unseen;
        // A parameter that has taken one such value without harm is no likelier a cause than any other.
        let clean = self
            .known
            .values()
            .filter(|argument| argument.has_run_cleanly.get());
        let tolerant: HashSet<_> = clean.map(|argument| argument.problem.subject).collect();
        let mut counted = HashSet::default();
        for doubted in launches.iter().filter_map(|launch| launch.doubted.as_ref()) {
            for argument in &doubted.arguments {
                let Argument {
                    problem,
                    innocence,
                    has_run_cleanly,
                } = &**argument;
                if has_run_cleanly.get() || (!is_alone && tolerant.contains(&problem.subject)) {
                    continue;
                }
                if *innocence == Innocence::UnseenMemory && counted.insert(Rc::as_ptr(argument)) {
                    self.excused -= 1;
                }
                self.on_boundary.remove(&problem.subject);
                let message = &problem.message;
                if is_alone {
                    let problem = Problem {
                        message: format!(
                            "{message}; a GPU fault followed, with no other kernel in flight"
                        ),
                        ..problem.clone()
                    };
                    findings.add(
                        problem,
                        doubted.site,
                        Some(doubted.id.clone()),
                        event.process,
                        Vec::new,
                    );
                } else if self.before_fault.len() < FINDINGS {
                    self.before_fault.entry(problem.subject).or_insert_with(|| {
                        let advice = match event.process.meta.options.sync {
                            true => "",
                            false => " (`cutape run --sync` names the launch)",
                        };
                        format!("{message}; either it caused the GPU fault that followed, or it is harmless and another kernel did{advice}")
                    });
                }
            }
        }
    }

    /// Both readings of each argument that stays in doubt, those with a fault against them first.
    pub fn remarks(self) -> Vec<String> {
        let all = self.before_fault.into_values();
        all.chain(self.on_boundary.into_values()).collect()
    }
}

/// The value that all items have.
fn the_same<T: PartialEq>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items
        .next()
        .filter(|first| items.all(|item| item == *first))
}
