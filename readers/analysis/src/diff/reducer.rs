//! Turns the calls of one process into steps, and follows the objects that they name.

use crate::Event;
use crate::diff::fields::{Label, Walk};
use crate::diff::step::{Keys, Leaf, Object, Position, Site, Step, hash};
use crate::diff::traits::{Part, Terms, Traits};
use crate::listing::Describer;
use crate::state::State;
use cuda_api::{Call, Role, Status};
use cuda_types::CUresult;
use foldhash::HashMap;
use trace_format::read::{Calls, Process, RawCall};

/// A handle that is live.
#[derive(Clone, Copy)]
pub struct Handle {
    pub object: Object,
    /// The function that gave it out, and the number of that call in its thread.
    pub source: Option<(&'static str, u64)>,
}

#[derive(Default)]
pub struct Handles {
    pub live: HashMap<u64, Handle>,
    count: u64,
}

impl Handles {
    pub fn add(
        &mut self,
        value: u64,
        origin: u64,
        maker: u32,
        source: Option<(&'static str, u64)>,
    ) -> Handle {
        self.count += 1;
        // Allocations have the even ids.
        let object = Object {
            id: 2 * self.count + 1,
            origin,
            maker,
        };
        let handle = Handle { object, source };
        self.live.insert(value, handle);
        handle
    }
}

/// Passes quickly over most repeated queries, and adds to `count` all calls that it read.
#[inline(always)]
pub fn next_call<'a>(calls: &'a mut Calls, count: &mut u64) -> Option<RawCall<'a>> {
    calls.take_repeats(|_, _| {
        *count += 1;
        true
    });
    calls.next_call().inspect(|_| *count += 1)
}

fn finds_nothing(call: &Call) -> bool {
    let gives_null = |role: &Role| match *role {
        Role::LookUp(_, found) => call.value(found).and_then(|value| value.number()) == Some(0),
        _ => false,
    };
    call.succeeded() && call.function.roles.iter().any(gives_null)
}

/// How much is wanted of a call.
pub enum Depth<'a> {
    /// Only its effect on later calls.
    Effect,
    Step,
    /// Also a label for each leaf.
    Labels(&'a mut Vec<Label>),
}

pub struct Reducer {
    pub state: State,
    pub describer: Describer,
    terms: Terms,
    handles: Handles,
    /// The hash of each kernel's name.
    kernels: HashMap<u32, u64>,
    /// Room for the next step's leaves.
    spare: Vec<Leaf>,
    steps: u64,
    calls: u64,
}

impl Reducer {
    pub fn new(process: &Process, terms: Terms) -> Self {
        let kernels = process.catalog.kernels.iter();
        Self {
            state: State::new(process),
            describer: Describer::default(),
            terms,
            handles: Handles::default(),
            kernels: kernels
                .map(|(id, kernel)| (*id, hash(&kernel.name)))
                .collect(),
            spare: Vec::new(),
            steps: 0,
            calls: 0,
        }
    }

    /// Takes back the emptied list of a step's leaves.
    pub fn reuse(&mut self, leaves: Vec<Leaf>) {
        self.spare = leaves;
    }

    /// Takes every call but repeated queries, in time order.
    #[inline]
    pub fn take(&mut self, event: &Event, part: Part, depth: Depth) -> Option<Step> {
        // A query comes before the step that follows it, in whichever run it is.
        let position = (2 * self.steps + u64::from(part == Part::Step), self.calls);
        self.calls += 1;
        self.steps += u64::from(part == Part::Step);
        let traits = event.function.map(Traits::of);
        let is_wanted = part != Part::Ignored && !matches!(depth, Depth::Effect);
        let is_walked = is_wanted
            || (part != Part::Ignored && traits.is_some_and(|traits| traits.changes_handles));
        if !is_walked && !traits.is_some_and(|traits| traits.concerns.allocations) {
            return None;
        }
        self.reduce(event, part, depth, position, is_walked)
    }

    fn reduce(
        &mut self,
        event: &Event,
        part: Part,
        depth: Depth,
        position: Position,
        is_walked: bool,
    ) -> Option<Step> {
        let traits = event.function.map(Traits::of);
        let is_wanted = part != Part::Ignored && !matches!(depth, Depth::Effect);
        let site = Site {
            thread: event.raw.thread,
            number: event.raw.number,
        };
        let (Some(call), Some(traits)) = (event.call(), traits) else {
            let function = hash(event.name());
            let keys = Keys {
                function,
                coarse: function,
                exact: function,
            };
            return is_wanted.then(|| Step {
                site,
                position,
                keys,
                status: event.status,
                asks_device: false,
                releases: false,
                leaves: Vec::new(),
            });
        };
        self.state.enter(event);
        let context = self.state.context(event);
        let made = (traits.concerns.allocations)
            .then(|| self.state.apply(event, &call))
            .flatten();
        if !is_walked {
            return None;
        }
        let labels = match depth {
            Depth::Labels(labels) => Some(labels),
            _ => None,
        };
        let room = std::mem::take(&mut self.spare);
        let mut walk = Walk::new(event, &call, self.terms, &mut self.handles, labels, room);
        (walk.model, walk.made) = (self.state.model(), made.as_ref());
        walk.arguments();
        if part == Part::Step && !self.terms.flat {
            walk.context(context);
        }
        if !traits.concerns.launches {
            walk.module();
        }
        // Nearly always there is at most one, and the record is then searched only once.
        let mut all = call.kernels();
        let (first, others): (_, Vec<_>) = (all.next(), all.collect());
        let (launches, mut kernels) = (first.iter().chain(&others), 0);
        for (index, launch) in launches.clone().enumerate() {
            let name = self.kernels.get(&launch.kernel).copied();
            kernels = hash((kernels, name));
            walk.kernel(index, name, launch.kernel);
        }
        for launch in launches {
            walk.parameters(
                self.describer
                    .signature(event.process, launch.kernel)
                    .as_deref(),
                launch.bytes,
            );
        }
        let (leaves, [question, all]) = walk.finish();
        for role in call.function.roles {
            if let (Role::EndHandle(handle), true) = (role, call.succeeded()) {
                self.handles.live.remove(&call.word(*handle));
            }
        }
        let function = u64::from(call.function.id);
        let kernels = if self.terms.flat { 0 } else { kernels };
        // zluda_trace fails the look-up of an unknown name, where the driver succeeds and gives null.
        let status = match self.terms.flat && finds_nothing(&call) {
            true => Some(Status(CUresult::CUDA_ERROR_NOT_FOUND.0)),
            false => event.status,
        };
        let keys = Keys {
            function,
            coarse: hash((
                function,
                if part == Part::Query {
                    question
                } else {
                    kernels
                },
            )),
            exact: hash((function, kernels, all, status)),
        };
        is_wanted.then_some(Step {
            site,
            position,
            keys,
            status,
            asks_device: traits.asks_device,
            releases: traits.releases,
            leaves,
        })
    }
}
