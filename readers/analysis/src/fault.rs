//! Finds the first GPU fault of a process, and the launches that no wait or mark has cleared.

use crate::describe::Describer;
use crate::launch_numbers::LaunchNumbers;
use crate::notable::Notable;
use crate::suspects::{Launch, Suspects};
use cuda_api::{Call, Launched};
use serde::Serialize;
use trace_format::note::Note;
use trace_format::read::Process;
use trace_model::{Concerns, Event, InFlight, State};

/// A GPU fault.
#[derive(Debug, Serialize)]
pub struct Fault {
    /// The error.
    pub status: String,
    /// Whether `--sync` pinned it on `call`. Otherwise that only returned it first.
    pub pinned: bool,
    /// The guilty launch, or the call at which the fault showed.
    pub call: Notable,
    /// Unless it is pinned: the kernels that may have been running.
    #[serde(flatten)]
    pub suspects: Suspects,
    /// If it is pinned: the launch's kernel, or those of its graph.
    #[serde(skip)]
    pub culprits: Suspects,
}

/// Watches the calls of one process.
#[derive(Default)]
pub(crate) struct FaultWatch {
    numbers: LaunchNumbers,
    in_flight: InFlight<Launch>,
    fault: Option<Fault>,
    pinned: Option<Launch>,
    /// When the call that showed the fault returned. Other threads can launch until then.
    shown_ns: u64,
}

impl FaultWatch {
    #[inline]
    pub fn follows(&self, concerns: &Concerns) -> bool {
        self.in_flight.follows(concerns)
    }

    #[inline]
    pub fn has_seen_a_fault(&self) -> bool {
        self.fault.is_some()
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
            suspects: Suspects::default(),
            culprits: Suspects::default(),
        });
    }

    #[inline]
    pub fn add(&mut self, event: &Event, call: &Call, state: &State) {
        let concerns = event.concerns;
        if !concerns.launches {
            if self.fault.is_none() && self.in_flight.follows(concerns) {
                self.in_flight.drop_finished(event, call, state);
            }
            return;
        }
        if state.is_captured(event, call) || event.is_not_yet_made() {
            return;
        }
        let launch = Launch::count(&mut self.numbers, event, call, state);
        self.keep(event, call.stream(), state, || launch);
    }

    /// Like [`Self::add`], for a launch that is not decoded.
    #[inline(always)]
    pub fn add_launched(&mut self, event: &Event, launched: Launched, state: &State) {
        let number = self.numbers.kernel(event.process, launched.kernel);
        self.keep(
            event,
            launched.stream,
            state,
            #[inline(always)]
            || Launch::of_kernel(event, state, launched.kernel, number),
        );
    }

    #[inline(always)]
    fn keep(&mut self, event: &Event, stream: u64, state: &State, launch: impl FnOnce() -> Launch) {
        match &self.fault {
            Some(fault) if fault.pinned && fault.call.key == event.key() => {
                self.pinned = Some(launch());
            }
            Some(_) if event.raw.at_ns > self.shown_ns => {}
            _ if event.failed() => {}
            _ => self.in_flight.push(event, stream, state, launch),
        }
    }

    #[inline]
    pub fn note(&mut self, note: &Note) {
        self.in_flight.note(note);
    }

    /// The launches that may be running, by the marks as they are now.
    pub fn in_flight(&self, process: &Process, state: &State) -> Suspects {
        let marks = process.marks();
        let streams = self.in_flight.progress(marks.as_ref(), process);
        Suspects::among(&streams, marks.as_ref(), process, state)
    }

    /// The launches that may have been running when a fault stopped the GPU.
    fn at_fault(&self, process: &Process, state: &State) -> Suspects {
        let marks = process.marks();
        match (marks.as_ref()).and_then(|marks| self.in_flight.progress_at_fault(marks, process)) {
            Some(streams) => Suspects::among(&streams, marks.as_ref(), process, state),
            None => self.unmarked(process, state),
        }
    }

    /// The launches that no wait has cleared.
    pub fn unmarked(&self, process: &Process, state: &State) -> Suspects {
        let streams = self.in_flight.progress(None, process);
        Suspects::among(&streams, None, process, state)
    }

    /// The fault, or else the launches that may have been running at the end.
    pub fn finish(mut self, process: &Process, state: &State) -> (Option<Fault>, Suspects) {
        let Some(mut fault) = self.fault.take() else {
            return (None, self.in_flight(process, state));
        };
        match fault.pinned {
            true => {
                let launches = Vec::from_iter(&self.pinned);
                let marks = process.marks().filter(|marks| marks.are_after_fault());
                fault.culprits = Suspects::of(launches, 0, marks.as_ref(), process, state);
            }
            false => fault.suspects = self.at_fault(process, state),
        }
        (Some(fault), Suspects::default())
    }
}
