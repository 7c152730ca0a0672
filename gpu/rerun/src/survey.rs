//! Reads a trace before anything runs: whether it can be replayed, and what that will need.

use crate::adoption::{Adoptions, Finder};
use crate::arguments::{Arguments, Meanings, code_argument};
use crate::handles::Handles;
use crate::images::Images;
use crate::places::Places;
use crate::reduction::{Reduction, Works};
use crate::treatment::{self, Treatment};
use crate::{CallId, Error, Options, Place, memory};
use cuda_api::{Call, FUNCTIONS, Role, Status, id};
use foldhash::{HashMap, HashSet};
use std::ops::Range;
use trace_format::read::Process;
use trace_format::replayable::{self, Data, Item, Reader};
use trace_model::{Consumer, Event, Visit};

/// The ranges of allocations are joined into spans whenever there are so many more.
const LOOSE_RANGES: usize = 4096;

/// What a replay needs to know from the start. A call's *position* counts the calls that are read.
#[derive(Default)]
pub struct Plan {
    /// The addresses to reserve.
    pub spans: Vec<Range<u64>>,
    /// The most device memory that the run held.
    pub peak: u64,
    pub devices: HashSet<u64>,
    pub has_peers: bool,
    /// The position of each thread's last call.
    pub last_calls: HashMap<u32, u64>,
    /// The position of the last call to make.
    pub end: u64,
    /// The first fault: the call that reported it, and its status.
    pub fault: Option<(Place, Status)>,
    /// The position of the last wait that succeeded before it.
    pub last_wait: u64,
    /// A wait or launch that never returned.
    pub unfinished: Option<Place>,
    pub adoptions: Adoptions,
    pub reduction: Option<Reduction>,
}

struct Survey<'a> {
    options: &'a Options,
    plan: Plan,
    handles: Handles,
    finder: Finder,
    arguments: Arguments,
    images: Images<'a>,
    chunks: Reader,
    works: Option<Works>,
    joined: usize,
    earlier: Option<Place>,
    is_over: bool,
    error: Option<Error>,
}

/// Whether a process was recorded for a replay.
pub fn is_replayable(process: &Process) -> bool {
    process.meta.options.replayable
}

/// Whether a pass does without the successful repeats of a query. Both passes must agree on this.
pub fn skips_repeats(function: u16) -> bool {
    FUNCTIONS
        .get(usize::from(function))
        .is_some_and(|function| !treatment::is_wait(function))
}

fn check_whole(process: &Process) -> Result<(), Error> {
    let options = &process.meta.options;
    let why = match () {
        _ if process.meta.redacted => "it is redacted, and so holds no code or data",
        _ if !is_replayable(process) => "it was recorded without --replayable",
        _ if options.filters_functions() || options.filters_kernels() => {
            "a filter left calls out of it"
        }
        _ if options.no_modules => "it was recorded with --no-modules",
        _ if process.cut() || options.keep.is_some() => {
            "some calls were dropped from it, by --keep or at the bound on disk"
        }
        _ if process.header.lost > 0 => "some calls could not be recorded",
        _ => {
            let problem = process.problems().into_iter().next();
            return problem.map_or(Ok(()), |problem| {
                Err(format!("it is damaged: {problem}").into())
            });
        }
    };
    Err(why.to_owned().into())
}

pub fn plan(process: &Process, options: &Options) -> Result<Plan, Error> {
    check_whole(process)?;
    let mut survey = Survey {
        options,
        plan: Plan::default(),
        handles: Handles::default(),
        finder: Finder::default(),
        arguments: Arguments::default(),
        images: Images::new(process, &options.modules),
        chunks: Reader::new(&process.folder),
        works: options.reduce.map(|_| Works::default()),
        joined: 0,
        earlier: None,
        is_over: false,
        error: None,
    };
    survey.images.check_swapped()?;
    let states = trace_model::read(std::slice::from_ref(process), &mut survey, |_| {});
    check_whole(process)?;
    survey.error.map_or(Ok(()), Err)?;
    if let Some(CallId { thread, number }) = options.until.filter(|_| !survey.is_over) {
        return Err(format!("it has no call {}.{thread}.{number}", process.name).into());
    }
    let mut plan = survey.plan;
    plan.adoptions = survey.finder.finish();
    plan.spans = replay::addresses::spans_around(plan.spans.into_iter());
    plan.peak = states[0]
        .model()
        .map_or(0, |model| model.device_usage().peak);
    plan.reduction = survey
        .works
        .zip(options.reduce)
        .map(|(works, how)| works.reduce(how));
    Ok(plan)
}

impl Survey<'_> {
    fn check_items(&mut self, event: &Event) -> Result<(), String> {
        let items = replayable::items(event.raw.attachment).ok_or("its record is damaged")?;
        items.iter().flatten().try_for_each(|item| match *item {
            Item::Input(rows, Data::Chunks(first)) | Item::State(rows, Data::Chunks(first)) => {
                let read = self
                    .chunks
                    .read(first, rows.bytes(), |_, _| Ok::<_, String>(()));
                read.map_err(|why| format!("its data is missing, since {why}"))
            }
            Item::Gap(gap) if !self.options.keeps_going => Err(gap.to_string()),
            _ => Ok(()),
        })
    }

    /// Builds a call as if each handle stood for itself.
    fn rehearse(&mut self, event: &Event, call: &Call, is_needed: bool) -> Result<(), String> {
        self.handles.times = [event.raw.at_ns, event.end_ns()];
        let (places, catalog) = (&Places::default(), &event.process.catalog);
        loop {
            let (handles, temporary) = (&self.handles, places);
            let Err(why) = self.arguments.build(
                call,
                Meanings {
                    handles,
                    places,
                    temporary,
                    catalog,
                },
            ) else {
                break;
            };
            let can_be_found =
                |unknown: &_| is_needed && self.finder.await_origin(*unknown, self.plan.end);
            let (kind, handle) = self.arguments.unknown.filter(can_be_found).ok_or(why)?;
            self.handles.set(kind, handle, handle);
        }
        if code_argument(call).is_some() {
            self.images.file(call, true)?;
        }
        if call.succeeded() {
            self.arguments
                .learn(call, false, &mut |kind, recorded, own| {
                    self.handles.set(kind, recorded, own)
                });
            self.handles.end_those_of(call);
            self.finder
                .take(call, self.arguments.kernel, catalog, &mut self.handles);
            if self.finder.awaits(self.arguments.kernel) {
                return Err("the module of its kernel is not known".into());
            }
        }
        Ok(())
    }

    fn check(&mut self, visit: Visit, treatment: Treatment) -> Result<(), String> {
        self.check_items(visit.event)?;
        let result = match (treatment, visit.call) {
            (Treatment::Refuse(why), _) => Err(why.to_owned()),
            (Treatment::Make, Some(call)) => self.rehearse(visit.event, call, true),
            (Treatment::Try, Some(call)) => self.rehearse(visit.event, call, false).or(Ok(())),
            _ => Ok(()),
        };
        result.or_else(|why| self.options.keeps_going.then_some(()).ok_or(why))
    }

    fn take_needs(&mut self, visit: Visit, call: &Call) {
        let (plan, event) = (&mut self.plan, visit.event);
        plan.spans
            .extend(memory::device_range(call, visit.made).filter(|_| !self.options.relocate));
        if plan.spans.len() > 2 * self.joined + LOOSE_RANGES {
            plan.spans = replay::addresses::spans_around(plan.spans.drain(..));
            self.joined = plan.spans.len();
        }
        let makes_context =
            |role: &Role| matches!(role, Role::RetainPrimary(..) | Role::CreateContext(_));
        if call.function.roles.iter().any(makes_context) {
            plan.devices
                .extend(call.named("dev").and_then(|device| device.number()));
        }
        plan.has_peers |= matches!(
            call.function.id,
            id::cuCtxEnablePeerAccess | id::cuMemPoolSetAccess
        );
        if visit.state.windows.is_paused {
            return;
        }
        let is_wait = treatment::is_wait(call.function);
        if treatment::drains(call.function) && call.succeeded() {
            plan.last_wait = plan.end;
        }
        if event.is_unfinished() && !event.is_not_yet_made() && (is_wait || event.concerns.works())
        {
            plan.unfinished.get_or_insert(Place::of(event));
        }
        plan.fault = event
            .status
            .filter(|_| event.shows_fault())
            .map(|status| (Place::of(event), status));
        self.works
            .iter_mut()
            .for_each(|works| works.take(plan.end, visit, call));
    }
}

impl Consumer for Survey<'_> {
    fn wants_arguments(&self, _: &Event) -> bool {
        true
    }

    fn before(&mut self, _: Visit) {}

    fn after(&mut self, visit: Visit) {
        let event = visit.event;
        self.plan.end += 1;
        self.plan.last_calls.insert(event.raw.thread, self.plan.end);
        if let Err(why) = self.check(visit, treatment::of(event, visit.call, visit.state)) {
            self.error = Some(Error::Call {
                call: format!("{} (call {})", event.name(), event.id()),
                why,
                earlier: self.earlier.map(|place| place.id(event.process)),
            });
        }
        if let Some(call) = visit.call {
            self.take_needs(visit, call);
            self.earlier = Some(Place::of(event));
        }
        // A call that is asked for may be a repeat that is not read.
        let is_last =
            |last: CallId| last.thread == event.raw.thread && last.number <= event.raw.number;
        self.is_over = self.plan.fault.is_some() || self.options.until.is_some_and(is_last);
    }

    fn skips_repeats(&self, _: usize, function: u16) -> bool {
        skips_repeats(function)
    }

    fn skips_polls(&self, _: &Event) -> bool {
        true
    }

    fn is_done(&self) -> bool {
        self.is_over || self.error.is_some()
    }
}
