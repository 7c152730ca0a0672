//! What a process holds at the point that a reader has reached: allocations, captures and graphs.
//!
//! For each call in time order, a reader calls [`State::enter`], looks at the state as the call
//! found it, and then calls [`State::apply`]. It may skip both where [`State::follows`] is false.

mod captures;
mod coverage;
mod executable;
mod graphs;
#[cfg(test)]
mod tests;

pub use coverage::{Coverage, Gap};
pub use executable::{Executable, Step, Work};

use crate::Event;
use captures::Captures;
use cuda_api::{
    Argument, Call, FUNCTION_COUNT, FUNCTIONS, Function, LEGACY_STREAM, PER_THREAD_STREAM, Role,
};
use graphs::Graphs;
use std::rc::Rc;
use std::sync::LazyLock;
use trace_format::read::Process;
use trace_model::{Allocation, Checkpoint, Model, Moment};

/// A stream. Each context has its own default stream, and so has each thread in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Stream {
    /// Its handle, never null.
    pub handle: u64,
    context: u64,
    tid: u32,
}

/// What a function's calls matter for, worked out once from its roles.
#[derive(Clone, Copy, Debug, Default)]
pub struct Concerns {
    /// They change allocations or contexts.
    pub allocations: bool,
    /// They change graphs, or start or end captures.
    pub graphs: bool,
    /// They change a capture that is under way.
    pub captures: bool,
    /// They load or link code.
    pub loads: bool,
    /// They launch kernels or a graph.
    pub launches: bool,
    /// They copy or set memory.
    pub transfers: bool,
    /// They wait for work, or mark it with an event.
    pub waits: bool,
}

impl Concerns {
    /// Those of a function.
    #[inline]
    pub fn of(function: &Function) -> Self {
        static ALL: LazyLock<[Concerns; FUNCTION_COUNT]> =
            LazyLock::new(|| FUNCTIONS.each_ref().map(Concerns::from_roles));
        ALL[usize::from(function.id)]
    }

    fn from_roles(function: &Function) -> Self {
        use Role::*;
        let any = |wanted: fn(&Role) -> bool| function.roles.iter().any(wanted);
        let launches = any(|role| matches!(role, Launch | LaunchGraph));
        let transfers = any(|role| {
            matches!(
                role,
                Copy(..)
                    | CopyShaped(_)
                    | CopyBatch(..)
                    | CopyOperations(_)
                    | Fill(..)
                    | FillRows(..)
            )
        });
        Self {
            allocations: Model::affects(function),
            graphs: any(|role| {
                matches!(
                    role,
                    BeginCapture
                        | EndCapture
                        | CreateGraph(_)
                        | CloneGraph(..)
                        | FindInClone(..)
                        | ListNodes(..)
                        | GraphOfNode(..)
                        | AddNode(..)
                        | SetNode(_)
                        | SetExecutableNode(..)
                        | EnableNode(..)
                        | RemoveNode(_)
                        | Instantiate(..)
                        | UpdateExecutable(..)
                        | DestroyGraph(_)
                        | DestroyExecutable(_)
                )
            }),
            captures: launches
                || transfers
                || any(|role| {
                    matches!(
                        role,
                        Enqueue | RecordEvent(_) | FollowEvent(_) | DescribeCapture(..)
                    )
                }),
            loads: any(|role| {
                matches!(
                    role,
                    LoadImage(..) | LoadFile(..) | LinkImage(..) | LinkFile(..) | LinkComplete(..)
                )
            }),
            launches,
            transfers,
            waits: any(|role| {
                matches!(
                    role,
                    WaitForContext | WaitForStream | WaitForEvent(_) | RecordEvent(_)
                )
            }),
        }
    }
}

/// The state of one process.
pub struct State {
    /// What the trace leaves out, and so what must not be concluded from it.
    pub coverage: Coverage,
    model: Model,
    /// Whether the call being read is one that the model's starting point already holds.
    is_before_model: bool,
    graphs: Graphs,
    captures: Captures,
}

impl State {
    /// The state before the first call of a trace.
    pub fn new(process: &Process) -> Self {
        let (coverage, model) = coverage::start(process);
        Self {
            coverage,
            model,
            is_before_model: false,
            graphs: Graphs::default(),
            captures: Captures::default(),
        }
    }

    /// Prepares for a later reading of a growing trace, whose clock has a slightly different rate.
    pub fn resume(&mut self) {
        let model = std::mem::take(&mut self.model);
        self.model = Checkpoint { ticks: 0, model }.into_model(|_| 0);
    }

    /// Whether a call with these concerns can change the state now.
    #[inline]
    pub fn follows(&self, concerns: Concerns) -> bool {
        concerns.allocations || concerns.graphs || (concerns.captures && self.captures.any())
    }

    /// Moves on to the start of a call.
    #[inline]
    pub fn enter(&mut self, event: &Event) {
        self.model.advance(event.raw.at_ns);
        self.is_before_model = event.end_ns() < self.coverage.model_from_ns;
    }

    /// Moves past the last call.
    pub fn finish(&mut self, process: &Process) {
        self.model.advance(u64::MAX);
        self.is_before_model = false;
        self.coverage.notice_damage(process);
    }

    /// Takes in what a call did. Gives the allocation that it made.
    #[inline]
    pub fn apply(&mut self, event: &Event, call: &Call) -> Option<Allocation> {
        let concerns = Concerns::of(call.function);
        if (concerns.graphs || (concerns.captures && self.captures.any()))
            && event.raw.at_ns >= self.coverage.calls_from_ns
        {
            let stream = self.stream(event, call);
            self.captures.apply(call, stream, &mut self.graphs);
            self.graphs.apply(call);
        }
        if !concerns.allocations || self.is_before_model {
            return None;
        }
        let moment = Moment {
            tid: event.raw.tid,
            start: event.raw.at_ns,
            end: event.end_ns(),
        };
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

    /// The stream that a call works on.
    #[inline]
    pub fn stream(&self, event: &Event, call: &Call) -> Stream {
        let handle = call.stream();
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
    pub fn launched_graph(&self, call: &Call) -> Option<&Rc<Executable>> {
        let is_known = call.function.does(Role::LaunchGraph) && self.coverage.graphs.is_none();
        self.graphs
            .executable(call.word(Argument(0)))
            .filter(|_| is_known)
    }
}
