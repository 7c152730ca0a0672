//! Tells the failures that a process got over from those that it did not. `docs/why.md` has the rules.

use super::code_handles::{CodeHandles, shared_limit_set};
use super::failure::{Failure, Purpose, allocates_on_host};
use super::holders::Holders;
use crate::describe::Describer;
use crate::notable::Notable;
use cuda_api::{Argument, Call, FUNCTIONS, Function, Geometry, Role, id};
use cuda_types::CUresult;
use std::sync::Arc;
use trace_format::DRIVER_LOG;
use trace_format::read::{OwnedCall, Process, RawCall};
use trace_model::{Event, LibraryCall, State};

/// How the calls of a process went.
#[derive(Debug, Default)]
pub struct Course {
    /// A real failure that no retry and no launch followed.
    pub open: Option<Failure>,
    /// The first launch, copy or memset that was refused, and that the program went on without.
    pub dropped: Option<Failure>,
    /// The last one that was refused and then made again alike, in a retry or in a loop's next turn.
    pub repeated: Option<Failure>,
    /// A load that failed, if another succeeded and nothing has been launched since.
    pub replaced: Option<Failure>,
    /// A search by name that failed, if other work followed, but no launch.
    pub missed: Option<Failure>,
    /// A routine failure that nothing of weight followed.
    pub last_routine: Option<Failure>,
    /// The last real failure that the program got over.
    pub survived: Option<Notable>,
    /// The poll that last found work unfinished, if it was repeated and nothing has moved since.
    pub polling: Option<Notable>,
    /// When a load, allocation, copy, launch or wait last succeeded.
    pub moved_ns: u64,
    /// When the last call began that is no query, wait or cleaning up.
    pub acted_ns: u64,
    /// Whether `cuInit` was called.
    pub has_started: bool,
    /// What `cuDriverGetVersion` gave.
    pub driver_version: Option<u64>,
    /// The newest CUDA version that a function was looked up for.
    pub wanted_version: Option<u64>,
}

/// How a program went on after a failure.
#[derive(Clone, Copy)]
enum Sequel {
    /// It got what it wanted.
    Retry,
    /// It made the same launch or copy, which then succeeded.
    Repeat,
    OtherWork,
}

#[derive(Default)]
pub struct FailureWatch {
    /// By function id: its purpose, and whether its successful calls are decoded.
    functions: Vec<(Purpose, bool)>,
    course: Course,
    /// These are frequent, so they wait as bytes.
    routine: Option<(OwnedCall, Purpose)>,
    /// What the descriptors said of that routine failure, if it is a library's.
    probe: Option<Arc<LibraryCall>>,
    missed: Option<OwnedCall>,
    poll: Option<OwnedCall>,
    handles: CodeHandles,
    pub holders: Holders,
}

fn looks_up(function: &Function) -> bool {
    (function.roles.iter()).any(|role| matches!(role, Role::LookUp(..)))
}

/// Whether a library said that it cannot do the work in the way that it was asked to.
fn is_a_refusal(call: &Notable) -> bool {
    let status = call.status_name.as_deref().unwrap_or_default();
    ["NOT_SUPPORTED", "ALLOC", "INSUFFICIENT"]
        .iter()
        .any(|part| status.contains(part))
}

/// Whether a call may have failed only because an earlier one did.
fn can_follow(event: &Event, first: &Failure) -> bool {
    const CONSEQUENCES: [&str; 5] = [
        "INVALID_HANDLE",
        "INVALID_VALUE",
        "INVALID_CONTEXT",
        "NOT_INITIALIZED",
        "CAPTURE_INVALIDATED",
    ];
    let status = event.status_name().unwrap_or_default();
    // A library passes on the failure of the load, allocation or launch that it made, or of another library.
    let is_passed_on =
        event.status.is_none() && (first.purpose != Purpose::Other || first.call.status.is_none());
    CONSEQUENCES.iter().any(|name| status.ends_with(name))
        || first.call.status_name.as_deref() == Some(&*status)
        || is_passed_on
}

impl FailureWatch {
    pub fn new() -> Self {
        let row = |function: &Function| {
            let tells = [id::cuDriverGetVersion, id::cuMemGetInfo_v2].contains(&function.id);
            let is_decoded = tells || looks_up(function) || CodeHandles::follows(function);
            (Purpose::of(function), is_decoded)
        };
        Self {
            functions: FUNCTIONS.iter().map(row).collect(),
            ..Self::default()
        }
    }

    #[inline(always)]
    fn row(&self, event: &Event) -> (Purpose, bool) {
        match (event.function, event.library) {
            (Some(function), _) => self.functions[usize::from(function.id)],
            (_, Some(function)) if function.does_work() => (Purpose::Compute, false),
            (_, Some(_)) => (Purpose::Passive, false),
            _ => (Purpose::Other, false),
        }
    }

    #[inline]
    pub fn wants_arguments(&self, event: &Event) -> bool {
        self.row(event).1
    }

    /// Takes a call that did not fail.
    #[inline(always)]
    pub fn add_success(&mut self, event: &Event, call: Option<&Call>, state: &State) {
        let (purpose, is_decoded) = self.row(event);
        if let Some(call) = call.filter(|_| is_decoded) {
            self.learn(event.process, call);
        }
        self.add_success_for(purpose, event, state);
    }

    /// Like [`Self::add_success`], for a launch of a kernel.
    #[inline(always)]
    pub fn add_launch(&mut self, event: &Event, state: &State) {
        self.add_success_for(Purpose::Launch, event, state);
    }

    #[inline(always)]
    fn add_success_for(&mut self, purpose: Purpose, event: &Event, state: &State) {
        let course = &mut self.course;
        match purpose {
            Purpose::Passive => return,
            // Watchdog threads poll for ever, whatever becomes of the others.
            Purpose::Wait if event.function.is_some_and(|own| own.does(Role::Query)) => {
                return self.poll = None;
            }
            Purpose::Wait => {}
            _ => course.acted_ns = event.raw.at_ns,
        }
        course.has_started |= purpose == Purpose::Start;
        if !matches!(purpose, Purpose::Other | Purpose::Compute) {
            course.moved_ns = course.moved_ns.max(event.end_ns());
        }
        let is_open = course.open.is_some() || course.replaced.is_some();
        // What a library did before it failed is read after that failure.
        if (is_open || self.routine.is_some() || self.missed.is_some() || self.poll.is_some())
            && !state
                .libraries
                .parent(event)
                .is_some_and(|parent| parent.has_failed)
        {
            event.aside(|event| self.settle(event, purpose));
        }
    }

    #[inline(never)]
    fn learn(&mut self, process: &Process, call: &Call) {
        let number = |name| call.named(name)?.number();
        let course = &mut self.course;
        match call.function.id {
            id::cuDriverGetVersion => course.driver_version = number("driverVersion"),
            id::cuMemGetInfo_v2 => {
                if let Some(open) = course.open.as_mut().filter(|open| !open.work_followed) {
                    open.free_and_total =
                        open.free_and_total.or(number("free").zip(number("total")));
                }
            }
            _ if looks_up(call.function) => {
                course.wanted_version = course.wanted_version.max(number("cudaVersion"));
            }
            _ => self.handles.add(process, call),
        }
    }

    /// Works out what a success says about the failures before it.
    #[inline(never)]
    fn settle(&mut self, event: &Event, purpose: Purpose) {
        use Purpose::*;
        let is_work = matches!(purpose, Load | Allocate | Transfer | Launch);
        let passed =
            (self.routine).take_if(|(_, failed)| *failed != Find || is_work || purpose == Find);
        if let Some((call, Find)) = passed {
            self.missed = Some(call);
        }
        let symbol = |event: &Event| self.handles.concerned(event.process, &event.call()?).symbol;
        let is_found = |missed: &OwnedCall| revived(missed, event.process, symbol) == symbol(event);
        if purpose == Launch || (purpose == Find && self.missed.as_ref().is_some_and(is_found)) {
            self.missed = None;
        }
        if let Some(load) = self.course.replaced.take_if(|_| purpose == Launch) {
            self.course.survived = Some(load.call);
        }
        self.poll.take_if(|_| purpose != Other);
        let Some(first) = &mut self.course.open else {
            return;
        };
        first.work_followed |= is_work;
        first.wait_followed |= purpose == Wait;
        let open = first.lost_work().unwrap_or(first);
        let call = event.call().filter(|_| purpose == open.purpose);
        let sequel = match (purpose, call) {
            (Start | Load, Some(_)) => Some(Sequel::Retry),
            (Allocate, Some(call)) if asked_bytes(&call) >= open.asked_bytes => Some(Sequel::Retry),
            (Transfer, Some(call)) if call.word(Argument(0)) == open.target => Some(Sequel::Repeat),
            (Launch, Some(call)) => {
                let code = self.handles.concerned(event.process, &call);
                let is_alike =
                    launch(&call) == open.launch && self.handles.raised(&code) == open.raised;
                Some(match code.symbol == open.code.symbol {
                    true if is_alike => Sequel::Repeat,
                    true => Sequel::Retry,
                    false => Sequel::OtherWork,
                })
            }
            // A program goes on to another algorithm, or to a smaller workspace.
            (Compute, _) if open.purpose == Compute => Some(match is_a_refusal(&open.call) {
                true => Sequel::Retry,
                false => Sequel::OtherWork,
            }),
            (Launch, None) if open.purpose == Compute && is_a_refusal(&open.call) => {
                Some(Sequel::Retry)
            }
            (Launch, None) => Some(Sequel::OtherWork),
            _ => None,
        };
        if let Some(sequel) = sequel {
            self.close(sequel);
        }
    }

    fn close(&mut self, sequel: Sequel) {
        let course = &mut self.course;
        let Some(failure) = course.open.take() else {
            return;
        };
        match (failure.lost_work().is_some(), sequel) {
            (_, Sequel::Repeat) => course.repeated = Some(failure),
            (true, Sequel::OtherWork) if !failure.pause_followed => {
                course.dropped.get_or_insert(failure);
            }
            (false, Sequel::Retry) if failure.purpose == Purpose::Load => {
                course.replaced = Some(failure);
            }
            _ => course.survived = Some(failure.call),
        }
    }

    /// Takes in that recording is paused, so that what follows a failure or a poll is not seen.
    pub fn add_pause(&mut self) {
        self.poll = None;
        if let Some(open) = &mut self.course.open {
            open.pause_followed = true;
        }
    }

    /// Takes back the failure of the library's call that a failed call was made in, since it follows from that.
    pub fn blame_inner_call(&mut self, event: &Event, state: &State) -> Option<Failure> {
        let parent = state.libraries.parent(event)?;
        self.course.open.take_if(|open| open.call.key == parent.key)
    }

    /// Takes a call that failed, before any GPU fault.
    #[inline(never)]
    pub fn add_failure(&mut self, event: &Event, state: &State, describer: &mut Describer) {
        let purpose = self.row(event).0;
        self.course.has_started |= purpose == Purpose::Start;
        if event.failed_routinely() {
            return self.add_routine(event, purpose, state);
        }
        if let Some(mut outer) = self.blame_inner_call(event, state) {
            let prelude = outer.prelude.take();
            let inner = self.failure(event, state, describer);
            let sequel = Some(Box::new(outer));
            return self.course.open = Some(Failure {
                sequel,
                prelude,
                ..inner
            });
        }
        let is_bad_handle =
            (event.status).is_some_and(|status| status.is(CUresult::CUDA_ERROR_INVALID_HANDLE));
        // A program that does not check a search goes on to use the handle that it did not get.
        let sought = match self.routine.take() {
            Some((call, Purpose::Find)) => Some(call),
            _ => self
                .missed
                .take_if(|_| is_bad_handle && purpose == Purpose::Launch),
        };
        let sought = sought.filter(|_| is_bad_handle);
        let mut prelude = None;
        if let Some(mut first) = self.course.open.take_if(|open| !open.work_followed) {
            let is_again = first.call.function == event.name()
                && first.call.status_name.as_deref() == event.status_name().as_deref();
            if is_again && purpose == Purpose::Allocate && first.sequel.is_none() {
                // An allocator that tries again has first given back what it could.
                prelude = first.prelude;
            } else if can_follow(event, &first) && (sought.is_none() || first.outweighs_a_search())
            {
                let kept = first.sequel.as_ref().and_then(|kept| kept.lost_work());
                if !is_again && kept.is_none() {
                    first.sequel = Some(Box::new(self.failure(event, state, describer)));
                }
                return self.course.open = Some(first);
            } else if first.lost_work().is_some() {
                self.course.open = Some(first);
            } else {
                prelude = Some(first.call);
            }
        }
        self.close(Sequel::OtherWork);
        let mut failure = self.failure(event, state, describer);
        if let Some(sought) = sought {
            failure = Failure {
                sequel: Some(Box::new(failure)),
                ..revived(&sought, event.process, |event| {
                    self.failure(event, state, describer)
                })
            };
        }
        self.course.open = Some(Failure { prelude, ..failure });
    }

    fn add_routine(&mut self, event: &Event, purpose: Purpose, state: &State) {
        let is = |result| event.status.is_some_and(|status| status.is(result));
        if is(CUresult::CUDA_ERROR_NOT_READY) {
            if event.raw.repeat && self.poll.is_none() {
                self.poll = Some(OwnedCall::new(event.raw));
            }
            return;
        }
        // The runtime probes before and after its work, and tells the program nothing of that. Monitors do too.
        let is_the_runtimes = match event.library {
            Some(function) => function.family().name == "nvml",
            None => self.course.wanted_version.is_some() && purpose == Purpose::Passive,
        };
        let is_blank = event.function.is_some_and(looks_up)
            && (event.call()).is_none_or(|call| {
                (call.named("symbol")).is_none_or(|symbol| symbol.bytes().is_empty())
            });
        let is_outweighed =
            purpose != Purpose::Find && matches!(self.routine, Some((_, Purpose::Find)));
        if !(is(CUresult::CUDA_ERROR_DEINITIALIZED) || is_the_runtimes || is_blank || is_outweighed)
        {
            self.probe = state.libraries.own(event).cloned();
            match &mut self.routine {
                Some((call, kept)) => {
                    call.set(event.raw);
                    *kept = purpose;
                }
                None => self.routine = Some((OwnedCall::new(event.raw), purpose)),
            }
        }
    }

    fn failure(&mut self, event: &Event, state: &State, describer: &mut Describer) -> Failure {
        let (notable, call) = (Notable::of(event, state, describer), event.call());
        let call = call.as_ref();
        let code = call.map(|call| self.handles.concerned(event.process, call));
        let code = code.unwrap_or_default();
        let ran_out = notable.returned(CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        let is_host = event.function.is_some_and(allocates_on_host);
        let remarks = event.raw.remarks.iter();
        let logged = remarks.filter_map(|remark| remark.strip_prefix(DRIVER_LOG));
        Failure {
            call: notable,
            purpose: self.row(event).0,
            target: call.map_or(0, |call| call.word(Argument(0))),
            launch: call.and_then(launch),
            raised: self.handles.raised(&code),
            code,
            shared_limit: call.and_then(shared_limit_set),
            asked_bytes: call.and_then(asked_bytes),
            held: (state.model().filter(|_| ran_out)).map(|model| {
                (self.holders).refused(event, model, (call.and_then(asked_bytes), is_host))
            }),
            free_and_total: None,
            library: state.libraries.own(event).cloned(),
            driver_log: logged.map(str::to_owned).collect(),
            work_followed: false,
            wait_followed: false,
            pause_followed: state.windows.is_paused,
            sequel: None,
            prelude: None,
        }
    }

    pub fn finish(mut self, process: &Process, state: &State, describer: &mut Describer) -> Course {
        (self.course.replaced).take_if(|load| state.windows.paused_since(load.call.wall_ns));
        let kept = [
            self.routine.take().map(|(call, _)| call),
            self.missed.take(),
        ];
        let [last_routine, missed] = kept.map(|call| {
            Some(revived(&call?, process, |event| {
                self.failure(event, state, describer)
            }))
        });
        let polling = (self.poll)
            .map(|call| revived(&call, process, |event| Notable::of(event, state, describer)));
        Course {
            missed,
            last_routine: last_routine.map(|failure| Failure {
                library: self.probe,
                ..failure
            }),
            polling,
            ..self.course
        }
    }
}

/// Looks again at a call that was kept as bytes.
fn revived<R>(call: &OwnedCall, process: &Process, look: impl FnOnce(&Event) -> R) -> R {
    let raw = call.raw();
    let first = RawCall { process: 0, ..raw };
    let alone = Event::new(std::slice::from_ref(process), &first);
    look(&Event { raw: &raw, ..alone })
}

fn launch(call: &Call) -> Option<(Option<u32>, Geometry)> {
    let kernel = call.kernels().next().map(|launch| launch.kernel);
    (kernel.is_some() || call.function.does(Role::Launch)).then(|| (kernel, Geometry::of(call, 0)))
}

fn asked_bytes(call: &Call) -> Option<u64> {
    let number = |name| call.named(name)?.number();
    let rows = || number("WidthInBytes")?.checked_mul(number("Height")?);
    number("bytesize").or_else(|| number("size")).or_else(rows)
}
