//! What a process holds at the point that a reader has reached: allocations, captures and graphs.

use crate::contexts::Contexts;
use crate::graphs::{Captures, Graphs, Origin};
use crate::libraries::Libraries;
use crate::ranges::Ranges;
use crate::windows::Windows;
use crate::{
    Allocation, Checkpoint, Concerns, Coverage, Event, Executable, Model, Moment, Stream, coverage,
};
use cuda_api::{Argument, Call, LEGACY_STREAM, PER_THREAD_STREAM, Role};
use std::sync::Arc;
use trace_format::note::Note;
use trace_format::read::Process;

/// While this stays the same, a handle means the same stream in the same context to a thread.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Era(u64, bool, bool);

/// The state of one process. Only [`crate::feed`] and [`crate::feed_note`] advance it.
pub struct State {
    /// What the trace leaves out, and so what must not be concluded from it.
    pub coverage: Coverage,
    /// The NVTX ranges that are open.
    pub ranges: Ranges,
    /// Whether recording is paused, and has been.
    pub windows: Windows,
    /// The libraries' calls that are open, and their descriptors.
    pub libraries: Libraries,
    model: Model,
    /// Whether the call being read is one that the model's starting point already holds.
    is_before_model: bool,
    /// How many calls have been applied to the model.
    applied: u64,
    graphs: Graphs,
    captures: Captures,
}

impl State {
    /// The state before the first call of a trace.
    pub fn new(process: &Process) -> Self {
        let (coverage, model) = coverage::start(process);
        Self {
            coverage,
            windows: Windows::new(process.meta.options.from_profiler),
            model,
            ranges: Ranges::default(),
            libraries: Libraries::default(),
            is_before_model: false,
            applied: 0,
            graphs: Graphs::default(),
            captures: Captures::default(),
        }
    }

    /// Prepares for a later reading of a growing trace, whose clock has a slightly different rate.
    pub fn resumed(self) -> Self {
        let model = Checkpoint {
            ticks: 0,
            model: self.model,
        }
        .into_model(|_| 0);
        Self { model, ..self }
    }

    /// Whether a call with these concerns can change the state now.
    #[inline]
    pub fn follows(&self, concerns: &Concerns) -> bool {
        concerns.allocations || concerns.graphs || (concerns.captures && self.captures.any())
    }

    /// Moves on to the start of a call.
    #[inline(always)]
    pub(crate) fn enter(&mut self, event: &Event) {
        self.model.advance(event.raw.at_ns);
        self.is_before_model = event.end_ns() < self.coverage.model_from_ns;
        if event.library.is_some() {
            event.aside(|event| self.libraries.enter(event, &self.coverage));
        }
    }

    /// Takes in what a note says.
    #[inline]
    pub(crate) fn note(&mut self, note: &Note) {
        self.model.advance(note.at_ns);
        self.graphs.note(note);
        self.ranges.note(note);
        if note.at_ns >= self.coverage.model_from_ns
            && let Some((change, stack)) = crate::BlockChange::decode(note)
        {
            let (tid, at) = (note.tid, note.at_ns);
            (self.model).change_blocks(change, stack, crate::Stamp { tid, at });
        }
        self.windows.note(note);
        if note.kind == trace_format::window::CLOSED {
            self.libraries.forget_objects();
        }
    }

    /// Moves past the last call.
    pub(crate) fn finish(&mut self, process: &Process) {
        self.model.advance(u64::MAX);
        self.is_before_model = false;
        self.coverage.notice_damage(process);
        self.windows.doubt_before(self.coverage.calls_from_ns);
    }

    /// Takes in what a call did. Gives the allocation that it made.
    #[inline]
    pub(crate) fn apply(&mut self, event: &Event, call: &Call) -> Option<Allocation> {
        let concerns = event.concerns;
        if (concerns.graphs || (concerns.captures && self.captures.any()))
            && event.raw.at_ns >= self.coverage.calls_from_ns
        {
            let (origin, stream) = (Origin::of(event), self.stream(event, call));
            self.captures.apply(call, origin, stream, &mut self.graphs);
            self.graphs.apply(call, origin);
        }
        if !concerns.allocations || self.is_before_model {
            return None;
        }
        let moment = Moment {
            tid: event.raw.tid,
            start: event.raw.at_ns,
            end: event.end_ns(),
        };
        self.applied += 1;
        self.model.stack = event.raw.python.0;
        let made = self.model.apply_at_start(call, moment);
        made.filter(|_| self.coverage.allocations.is_none())
    }

    /// The allocations, unless the trace leaves them in doubt at this point.
    #[inline]
    pub fn model(&self) -> Option<&Model> {
        (self.coverage.allocations.is_none() && !self.is_before_model).then_some(&self.model)
    }

    /// The context that is current for a call, or 0 if that is unknown.
    #[inline]
    pub fn context(&self, event: &Event) -> u64 {
        self.model().map_or(0, |model| model.context(event.raw.tid))
    }

    /// The contexts. Unless [`Self::model`] gives one, they hold only part of the truth.
    #[inline]
    pub(crate) fn contexts(&self) -> &Contexts {
        &self.model.contexts
    }

    #[inline]
    pub(crate) fn era(&self) -> Era {
        let is_whole = self.coverage.allocations.is_none();
        Era(self.applied, self.is_before_model, is_whole)
    }

    /// The stream that a call works on.
    #[inline(always)]
    pub fn stream(&self, event: &Event, call: &Call) -> Stream {
        self.named_stream(event, call.stream())
    }

    /// The stream that a handle means in a call. The handle is not null.
    #[inline(always)]
    pub(crate) fn named_stream(&self, event: &Event, handle: u64) -> Stream {
        let is_default = matches!(handle, LEGACY_STREAM | PER_THREAD_STREAM);
        Stream {
            handle,
            context: if is_default { self.context(event) } else { 0 },
            tid: if handle == PER_THREAD_STREAM {
                event.raw.tid
            } else {
                0
            },
        }
    }

    /// Whether a call's work goes into a graph, and does not run now.
    #[inline]
    pub fn is_captured(&self, event: &Event, call: &Call) -> bool {
        self.captures.any() && self.captures.holds(self.stream(event, call))
    }

    /// What a graph launch runs, if the trace shows all of it.
    pub fn launched_graph(&self, call: &Call) -> Option<&Arc<Executable>> {
        let is_known = call.function.does(Role::LaunchGraph) && self.coverage.graphs.is_none();
        self.graphs
            .executable(call.word(Argument(0)))
            .filter(|_| is_known)
    }
}
