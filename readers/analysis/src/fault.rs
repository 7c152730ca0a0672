//! Finds the first GPU fault of a process, and the launches that may have caused it.

use crate::describe::Describer;
use crate::notable::Notable;
use cuda_api::{Call, Role};
use serde::Serialize;
use std::collections::HashMap;
use std::rc::Rc;
use trace_format::read::Process;
use trace_model::{Concerns, Event, Executable, InFlight, State};

/// A GPU fault.
#[derive(Debug, Serialize)]
pub struct Fault {
    /// The error.
    pub status: String,
    /// Whether `--sync` pinned it on `call`. Otherwise that only returned it first.
    pub pinned: bool,
    /// The guilty launch, or the call at which the fault showed.
    pub call: Notable,
    /// Unless it is pinned: the kernels launched since the last clean wait, the latest last.
    pub suspects: Vec<Suspect>,
    /// Further such launches, whose kernels are not known.
    pub unnamed_suspects: u64,
    /// Whether launches may be missing from the trace.
    pub incomplete: bool,
}

/// A kernel that may have caused a fault.
#[derive(Debug, Serialize)]
pub struct Suspect {
    /// Its symbol.
    pub name: String,
    /// Its name in the source.
    pub demangled: String,
    /// Its module's number.
    pub module: Option<u32>,
    /// How often it was launched since the last clean wait.
    pub launches: u64,
}

enum Launched {
    Kernel(u32),
    Graph(Rc<Executable>),
    Unknown,
}

/// Watches the calls of one process.
#[derive(Default)]
pub(crate) struct FaultWatch {
    in_flight: InFlight<Launched>,
    fault: Option<Fault>,
    /// When the call that showed the fault returned. Other threads can launch until then.
    shown_ns: u64,
}

impl FaultWatch {
    #[inline]
    pub fn follows(&self, concerns: Concerns) -> bool {
        concerns.waits && !self.in_flight.is_empty()
    }

    /// Takes a call that failed or has remarks.
    #[cold]
    pub fn notice(&mut self, event: &Event, state: &State, describer: &mut Describer) {
        let (status, pinned) = match (event.pinned_error(), event.status) {
            (Some(error), _) if !self.fault.as_ref().is_some_and(|fault| fault.pinned) => {
                (error.to_owned(), true)
            }
            (_, Some(status)) if event.shows_fault() && self.fault.is_none() => {
                (status.to_string(), false)
            }
            _ => return,
        };
        self.shown_ns = event.end_ns();
        self.fault = Some(Fault {
            status,
            pinned,
            call: Notable::of(event, state, describer),
            suspects: Vec::new(),
            unnamed_suspects: 0,
            incomplete: false,
        });
    }

    #[inline]
    pub fn add(&mut self, event: &Event, call: &Call, state: &State) {
        let concerns = event.concerns;
        if !concerns.launches {
            if self.fault.is_none() && (concerns.waits || concerns.transfers) {
                self.in_flight.drop_finished(event, call, state);
            }
            return;
        }
        let is_too_late = self.fault.is_some() && event.raw.at_ns > self.shown_ns;
        if event.failed() || is_too_late || state.is_captured(event, call) {
            return;
        }
        let launched = match call.function.does(Role::LaunchGraph) {
            true => state.launched_graph(call).cloned().map(Launched::Graph),
            false => call
                .kernels()
                .next()
                .map(|launch| Launched::Kernel(launch.kernel)),
        };
        self.in_flight
            .push(event, call, state, launched.unwrap_or(Launched::Unknown));
    }

    pub fn finish(mut self, process: &Process, state: &State) -> Option<Fault> {
        let mut fault = self.fault?;
        if fault.pinned {
            return Some(fault);
        }
        let (launches, mut unnamed) = self.in_flight.take();
        // For each kernel: the position of its last launch, and how many there were.
        let (mut tally, mut position) = (HashMap::<u32, (u64, u64)>::new(), 0);
        let mut count = |kernel| {
            position += 1;
            let entry = tally.entry(kernel).or_default();
            *entry = (position, entry.1 + 1);
        };
        for launched in launches {
            match launched {
                Launched::Kernel(kernel) => count(kernel),
                Launched::Graph(graph) => graph.kernels().for_each(|(kernel, _)| count(kernel)),
                Launched::Unknown => unnamed += 1,
            }
        }
        let mut tally: Vec<_> = tally.into_iter().collect();
        tally.sort_by_key(|(_, (last, _))| *last);
        for (id, (_, launches)) in tally {
            match process.catalog.kernels.get(&id) {
                Some(kernel) => fault.suspects.push(Suspect {
                    name: kernel.name.clone(),
                    demangled: cuda_api::names::shown(kernel),
                    module: kernel.module,
                    launches,
                }),
                None => unnamed += launches,
            }
        }
        fault.unnamed_suspects = unnamed;
        fault.incomplete = state.coverage.work.is_some();
        Some(fault)
    }
}
