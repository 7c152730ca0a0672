//! Turns the calls of one process into steps, and follows the objects that they name.

use crate::describe::Describer;
use crate::diff::fields::{Label, Walk};
use crate::diff::handles::Handles;
use crate::diff::rules::{Part, Rules, Terms};
use crate::diff::step::{Atom, Keys, Leaf, Position, Site, Snapshot, Step, hash};
use cuda_api::{Call, Role, Status};
use cuda_types::CUresult;
use foldhash::HashMap;
use trace_format::buffers::launch_in_remark;
use trace_format::read::Process;
use trace_model::{Consumer, Event, Visit};

/// Does the work for both runs at once.
pub fn on_both_sides<T: Send>(work: impl Fn(usize) -> T + Sync) -> [T; 2] {
    crate::cores::share(2, || rayon::join(|| work(0), || work(1))).into()
}

fn finds_nothing(call: &Call) -> bool {
    let gives_null = |role: &Role| match *role {
        Role::LookUp(_, found) => call.value(found).and_then(|value| value.number()) == Some(0),
        _ => false,
    };
    call.succeeded() && call.function.roles.iter().any(gives_null)
}

/// How much is wanted of a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Only its effect on later calls.
    Effect,
    Step,
    /// Also a label for each leaf.
    Labels,
}

/// What one reading of a process does with its steps.
pub trait Pass {
    /// Whether every call that names a module or kernel is decoded, so that the catalog notes what it lacks.
    const CHECKS_CATALOG: bool = false;

    /// Counts calls, repeated queries too.
    fn count_calls(&mut self, _: u64) {}

    /// Looks at a call that is no repeat, with the state as the call finds it.
    fn choose(&mut self, visit: Visit, part: Part, describer: &mut Describer) -> Depth;

    /// Takes the step of the call that was last chosen.
    fn take(&mut self, event: &Event, step: &Step, labels: Vec<Label>);

    fn is_done(&self) -> bool {
        false
    }
}

/// Reads a process for a pass, and gives that back.
pub fn run<P: Pass>(process: &Process, terms: Terms, pass: P) -> P {
    let kernels = process.catalog.kernels.iter();
    let mut reducer = Reducer {
        pass,
        describer: Describer::default(),
        terms,
        handles: Handles::default(),
        kernels: kernels
            .map(|(id, kernel)| (*id, hash(&kernel.name)))
            .collect(),
        current: None,
        spare: Step::default(),
        launches: HashMap::default(),
        steps: 0,
        calls: 0,
    };
    trace_model::read(std::slice::from_ref(process), &mut reducer, |_| {});
    reducer.pass
}

/// A call whose arguments are to be walked once the state has taken it in.
struct Current {
    part: Part,
    depth: Depth,
    position: Position,
    context: u64,
}

struct Reducer<P> {
    pass: P,
    describer: Describer,
    terms: Terms,
    handles: Handles,
    /// The hash of each kernel's name.
    kernels: HashMap<u32, u64>,
    current: Option<Current>,
    /// Room for the next step's leaves and bytes.
    spare: Step,
    /// How often each kernel has been launched, by the hash of its name, as `--snapshot` counts.
    launches: HashMap<Option<u64>, u64>,
    steps: u64,
    calls: u64,
}

impl<P: Pass> Consumer for Reducer<P> {
    const NEEDS_GRAPHS: bool = false;

    fn wants_arguments(&self, event: &Event) -> bool {
        let concerns = event.concerns;
        P::CHECKS_CATALOG && (concerns.launches || concerns.graphs || concerns.loads)
    }

    fn skips_polls(&self, _: &Event) -> bool {
        true
    }

    fn count_polls(&mut self, _: &Event, count: u64) {
        self.pass.count_calls(count);
    }

    #[inline(always)]
    fn skips_repeats(&self, _: usize, _: u16) -> bool {
        true
    }

    #[inline(always)]
    fn count_skipped(&mut self, _: usize, _: u16) {
        self.pass.count_calls(1);
    }

    fn is_done(&self) -> bool {
        self.pass.is_done()
    }

    #[inline]
    fn before(&mut self, visit @ Visit { event, state, .. }: Visit) {
        self.pass.count_calls(1);
        if event.raw.repeat {
            return;
        }
        let part = self.terms.part(event);
        let depth = self.pass.choose(visit, part, &mut self.describer);
        // A query comes before the step that follows it, in whichever run it is.
        let position = (2 * self.steps + u64::from(part == Part::Step), self.calls);
        self.calls += 1;
        self.steps += u64::from(part == Part::Step);
        let changes_handles = |function| Rules::of(function).changes_handles;
        if part != Part::Ignored
            && (depth != Depth::Effect || event.function.is_some_and(changes_handles))
        {
            let context = state.context(event);
            self.current = Some(Current {
                part,
                depth,
                position,
                context,
            });
        }
    }

    #[inline]
    fn after(&mut self, visit: Visit) {
        let Visit { event, call, .. } = visit;
        let Some(current) = self.current.take() else {
            return;
        };
        // Only the pass could tell whether this call is worth decoding.
        let decoded = if call.is_none() { event.call() } else { None };
        let mut labels = (current.depth == Depth::Labels).then(Vec::new);
        let call = call.or(decoded.as_ref());
        let step = self.reduce(Visit { call, ..visit }, &current, labels.as_mut());
        if current.depth != Depth::Effect {
            self.pass.take(event, &step, labels.unwrap_or_default());
        }
        self.spare = step;
        self.spare.leaves.clear();
        self.spare.bytes.clear();
    }
}

impl<P> Reducer<P> {
    fn snapshot(&mut self, event: &Event, call: &Call) -> Option<Box<Snapshot>> {
        let launch = call.kernels().next()?;
        let name = self.kernels.get(&launch.kernel).copied();
        let count = self.launches.entry(name).or_default();
        // A launch that faulted has no remark. Counting goes wrong only across threads and captures.
        let mut remarks = event.raw.remarks.iter();
        *count = remarks
            .find_map(|remark| launch_in_remark(remark))
            .unwrap_or(count.saturating_add(1));
        Some(Box::new(Snapshot {
            launch: (launch.kernel, *count),
            parameters: launch.bytes.to_vec(),
            addresses: Vec::new(),
        }))
    }

    fn reduce(&mut self, visit: Visit, current: &Current, labels: Option<&mut Vec<Label>>) -> Step {
        let (event, part, position) = (visit.event, current.part, current.position);
        let site = Site::of(event);
        let is_past_gap = event.process.cut()
            && (event.process.meta.options.keep.is_some()
                || event.raw.follows_gap
                || event.raw.at_ns >= visit.state.coverage.calls_from_ns);
        let Some(call) = visit.call else {
            let (function, failure) = (hash(event.name()), event.named_failure().map(hash));
            let own = visit
                .state
                .libraries
                .own(event)
                .filter(|_| part == Part::Step);
            let operation = own.and_then(|own| own.operation.as_deref());
            let exact = hash((function, failure, operation));
            let leaf = operation.map(|text| Leaf {
                place: (0, 0),
                atom: Atom::Exact(hash(text)),
            });
            if let Some((labels, text)) = labels.zip(operation) {
                labels.push(Label {
                    name: "operation".to_owned(),
                    text: text.to_owned(),
                    ..Label::default()
                });
            }
            let keys = Keys {
                function,
                coarse: function,
                unplaced: exact,
                exact,
            };
            return Step {
                site,
                position,
                keys,
                status: event.status,
                failure,
                is_past_gap,
                leaves: Vec::from_iter(leaf),
                ..Step::default()
            };
        };
        let rules = Rules::of(call.function);
        let room = std::mem::take(&mut self.spare);
        let is_saved = self.terms.snapshots && call.function.does(Role::Launch);
        let snapshot = is_saved.then(|| self.snapshot(event, call)).flatten();
        let mut walk = Walk::new(event, call, self.terms, &mut self.handles, labels, room);
        if self.terms.allocations {
            (walk.model, walk.made) = (visit.state.model(), visit.made);
        }
        (walk.is_query, walk.snapshot) = (part == Part::Query, snapshot);
        walk.arguments();
        if part == Part::Step && !self.terms.flat {
            walk.context(current.context);
        }
        if !event.concerns.launches {
            walk.module();
        }
        // Nearly always there is at most one, and the record is then searched only once.
        let mut all = call.kernels();
        let (first, others): (_, Vec<_>) = (all.next(), all.collect());
        let (launches, mut kernels) = (first.iter().chain(&others), 0);
        let mut lacks_kernel = false;
        for (index, launch) in launches.clone().enumerate() {
            let name = self.kernels.get(&launch.kernel).copied();
            lacks_kernel |= name.is_none() && event.process.catalog.lacks.get().is_some();
            kernels = hash((kernels, name));
            walk.kernel(index, name, launch.kernel);
        }
        for launch in launches {
            walk.parameters(
                self.describer.signature(event.process, launch.kernel),
                launch,
            );
        }
        let (step, [question, all, places]) = walk.finish();
        for role in call.function.roles {
            if let (Role::EndHandle(handle), true) = (role, call.succeeded()) {
                self.handles.live.remove(&call.word(*handle));
            }
        }
        let function = u64::from(call.function.id);
        let kernels = if self.terms.flat { 0 } else { kernels };
        // zluda_trace fails the look-up of an unknown name, where the driver succeeds and gives null.
        let status = match self.terms.flat && finds_nothing(call) {
            true => Some(Status(CUresult::CUDA_ERROR_NOT_FOUND.0)),
            false => event.status,
        };
        let unplaced = hash((function, kernels, all, status));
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
            unplaced,
            exact: unplaced ^ places,
        };
        Step {
            site,
            position,
            keys,
            status,
            asks_device: rules.asks_device,
            releases: rules.releases,
            is_past_gap,
            lacks_kernel,
            transfer: rules.transfer(call),
            ..step
        }
    }
}
