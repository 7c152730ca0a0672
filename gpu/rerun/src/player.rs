//! Makes one recorded call after the other, and compares what each does.

use crate::arguments::{Arguments, Meanings};
use crate::drivers::Drivers;
use crate::handles::Handles;
use crate::host::Host;
use crate::images::Images;
use crate::memory::{self, Memory, Request};
use crate::places::Places;
use crate::survey::Plan;
use crate::treatment::{self, Treatment};
use crate::{Ending, Error, Kind, Options, Place, Report};
use cuda_api::{Argument, Call, Role, Status, id};
use cuda_driver::{CallError, DriverApi, output};
use cuda_types::CUresult;
use foldhash::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;
use trace_format::replayable::{self, Item};
use trace_model::{BlockChange, Visit};

/// What a replay has done so far, for the thread that watches it.
#[derive(Default)]
pub struct Progress {
    pub report: Report,
    /// Grows with each step.
    pub beats: u64,
    /// The call being made, unless it may take any time.
    pub call: Option<Place>,
}

/// Why a call's turn ends early.
pub enum Halt {
    Error(Error),
    /// A call of the replay's own failed.
    Driver(CallError),
}

impl<E: Into<Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

pub struct Player<'a> {
    pub options: &'a Options,
    pub plan: &'a Plan,
    pub drivers: &'a Drivers,
    pub progress: &'a Mutex<Progress>,
    pub images: Images<'a>,
    pub memory: Memory,
    pub host: Host,
    /// Whether to start afresh if an address is taken.
    pub insists: bool,
    pub run: Run,
}

/// What changes from call to call.
#[derive(Default)]
pub struct Run {
    pub position: u64,
    handles: Handles,
    arguments: Arguments,
    /// The event behind each work with a ticket that has not ended, and its call.
    tickets: HashMap<u64, (usize, Place)>,
    /// The calls whose tickets the items being read have ended.
    ended: HashMap<u64, Place>,
    captures: u32,
    /// The context of the last work, and its call.
    last_work: Option<(usize, Place)>,
    first_launch: Option<Instant>,
    is_initialised: bool,
    is_size_checked: bool,
    is_in_window: bool,
    pub is_over: bool,
}

impl Player<'_> {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn beat(&self, call: Option<Place>) {
        let mut progress = self.progress();
        (progress.beats, progress.call) = (progress.beats + 1, call);
    }

    fn end(&mut self, ending: Ending) {
        self.progress().report.ending = ending;
        self.run.is_over = true;
    }

    /// Whether the calls that are left can only tell of results.
    pub fn is_past_the_end(&self) -> bool {
        self.run.position > self.plan.end
    }

    pub fn expects_results(&self) -> bool {
        !self.run.tickets.is_empty()
    }

    /// Takes the next call of the trace, on the thread that stands for its own.
    pub fn play(&mut self, visit: Visit, treatment: Treatment) -> Result<(), Error> {
        let place = Place::of(visit.event);
        match self.try_to_play(visit, treatment, place) {
            Ok(()) => Ok(()),
            Err(Halt::Driver(error)) => {
                self.judge(
                    place,
                    visit.event.status.unwrap_or(Status::SUCCESS),
                    error.status(),
                    false,
                );
                Ok(())
            }
            Err(Halt::Error(Error::Unfit(why))) => Err(Error::Call {
                call: place.describe(visit.event.process),
                why,
                earlier: None,
            }),
            Err(Halt::Error(error)) => Err(error),
        }
    }

    fn try_to_play(
        &mut self,
        visit: Visit,
        treatment: Treatment,
        place: Place,
    ) -> Result<(), Halt> {
        let event = visit.event;
        let [mut before, mut after] = replayable::items(event.raw.attachment).unwrap_or_default();
        self.run.handles.times = [event.raw.at_ns, event.end_ns()];
        self.host.temporary = Places::default();
        self.beat(Some(place));
        if self.is_past_the_end() {
            before.append(&mut after);
            before.retain(|item| matches!(item, Item::Done(_) | Item::Output(1.., ..)));
            return self.perform(&before, place, 0);
        }
        let reduction = self.plan.reduction.as_ref();
        if reduction.is_some_and(|one| one.start == self.run.position) {
            self.set_window(true);
        }
        let is_dropped = reduction.is_some_and(|one| one.drops(self.run.position));
        let call = visit
            .call
            .filter(|_| matches!(treatment, Treatment::Make | Treatment::Try));
        if let (Some(call), Some(model)) = (call, visit.state.model()) {
            let lasts = !treatment::is_work(event, call, visit.state);
            if event.concerns.transfers || event.concerns.graphs {
                self.host
                    .stand_in(call, model, &mut self.memory.places, lasts)?;
            }
        } else {
            before.retain(|item| !matches!(item, Item::Input(..)));
        }
        self.perform(&before, place, 0)?;
        if let Treatment::Refuse(why) = treatment {
            self.progress().report.pass_over(&event.name(), why);
        }
        let stream = match call.filter(|_| !is_dropped) {
            Some(call) => self.make(visit, call, treatment == Treatment::Make)?,
            None => None,
        };
        if stream.is_none() {
            after.retain(|item| !matches!(item, Item::Ticket(_) | Item::Output(0, ..)));
        }
        match self.run.is_over {
            true => Ok(()),
            false => self.perform(&after, place, stream.unwrap_or(0)),
        }
    }

    /// Opens or closes a window of the replay's own recording.
    pub fn set_window(&mut self, is_open: bool) {
        if std::mem::replace(&mut self.run.is_in_window, is_open) != is_open {
            self.drivers.set_window(is_open);
        }
    }

    /// Acts on what the recorder saw around a call. `stream` is the one that the call used.
    fn perform(&mut self, items: &[Item], place: Place, stream: u64) -> Result<(), Halt> {
        let (drivers, places) = (self.drivers, &self.memory.places);
        let mut opens_window = false;
        self.run.ended.clear();
        for item in items {
            self.beat(Some(place).filter(|_| matches!(item, Item::Done(_))));
            match *item {
                Item::Input(rows, data) => self.host.write(rows, data, places)?,
                Item::State(rows, data) => {
                    let start = places.find(rows.address).unwrap_or(rows.address);
                    self.host
                        .read((rows.bytes(), data), places, |offset, bytes| {
                            // SAFETY: the source and length are a slice's, and the driver checks the destination.
                            let copy = |driver: &cuda_driver::Driver, stream| unsafe {
                                driver.cuMemcpyHtoDAsync_v2(
                                    start.wrapping_add(offset),
                                    bytes.as_ptr().cast(),
                                    bytes.len(),
                                    stream,
                                )
                            };
                            drivers.on_own_stream(copy).map_err(Halt::Driver)
                        })?;
                }
                Item::Opened => {
                    opens_window = self
                        .plan
                        .reduction
                        .as_ref()
                        .is_none_or(|one| one.start <= self.run.position)
                }
                Item::Ticket(ticket) => {
                    let event = drivers.event_behind(stream).map_err(Halt::Driver)?;
                    self.run.tickets.insert(ticket, (event as usize, place));
                }
                Item::Done(ticket) => {
                    let Some((event, maker)) = self.run.tickets.remove(&ticket) else {
                        continue;
                    };
                    // SAFETY: the event is ours, and is not used again.
                    let wait = |driver: &cuda_driver::Driver| unsafe {
                        driver
                            .cuEventSynchronize(event as _)
                            .and_then(|()| driver.cuEventDestroy_v2(event as _))
                    };
                    drivers.aside(wait).map_err(Halt::Driver)?;
                    self.run.ended.insert(ticket, maker);
                }
                Item::Output(ticket, rows, recorded) => {
                    let Some(maker) =
                        (ticket == 0)
                            .then_some(place)
                            .or(self.run.ended.get(&ticket).copied())
                    else {
                        continue;
                    };
                    let found = self.host.difference(rows, recorded, places)?;
                    let report = &mut self.progress().report;
                    report.copies_compared += 1;
                    if let Some(digest) = found {
                        let (comparison, bytes) = (report.copies_compared, rows.bytes());
                        report.copies_differing += 1;
                        report.differ(
                            maker,
                            Kind::Data {
                                comparison,
                                bytes,
                                digest,
                            },
                        );
                    }
                }
                Item::Gap(gap) => self.progress().report.pass_over(place.function(), gap),
                Item::Call => {}
            }
        }
        if opens_window {
            // A reduction's window is open already, and its memory has just changed.
            self.set_window(false);
            self.set_window(true);
        }
        Ok(())
    }

    /// Refuses a run that cannot fit, when its first context is there to ask. Says whether that is now.
    fn check_size(&mut self) -> Result<bool, Error> {
        let (driver, mut free, mut total) = (&self.drivers.own, 0, 0);
        // SAFETY: the pointers are to locals.
        let mut ask = || unsafe {
            // Without a context the second call would fail, and tools would report that.
            output(|context| driver.cuCtxGetCurrent(context)).is_ok_and(|one| !one.is_null())
                && driver.cuMemGetInfo_v2(&mut free, &mut total).is_ok()
        };
        if self.run.is_size_checked || !self.run.is_initialised || !ask() {
            return Ok(false);
        }
        self.run.is_size_checked = true;
        let (needed, free) = (
            self.plan.peak,
            (free * self.plan.devices.len().max(1)) as u64,
        );
        let device = self.progress().report.device.clone();
        (needed <= free).then_some(true).ok_or(Error::TooLarge {
            needed,
            free,
            device,
        })
    }

    /// Makes a call, and gives the stream that it used if it succeeded.
    fn make(&mut self, visit: Visit, call: &Call, is_needed: bool) -> Result<Option<u64>, Halt> {
        let (event, function, place) = (visit.event, call.function, Place::of(visit.event));
        let is_work = treatment::is_work(event, call, visit.state);
        let takes_addresses = memory::device_range(call, visit.made).is_some();
        // Loading code takes addresses too, so the spans are claimed as soon as there is a context.
        let has_context = self.check_size()?;
        if takes_addresses || has_context {
            if !self.memory.arena.claim(&self.drivers.own) && self.insists {
                return Err(replay::Error::AddressTaken.into());
            }
            self.memory.places.moves_ends = self.memory.arena.is_empty();
        }
        let (run, temporary, catalog) =
            (&mut self.run, &self.host.temporary, &event.process.catalog);
        let meanings = Meanings {
            handles: &run.handles,
            places: &self.memory.places,
            temporary,
            catalog,
        };
        let built = run
            .arguments
            .build(call, meanings)
            .and_then(|()| self.images.give(call, &mut run.arguments));
        if let Err(why) = built {
            if is_needed {
                self.progress().report.pass_over(function.name, why);
            }
            return Ok(None);
        }
        let stream = run.handles.get("CUstream", call.stream()).unwrap_or(0);
        self.beat(
            Some(place).filter(|_| !event.concerns.loads && !function.name.starts_with("cuLink")),
        );
        if call.succeeded() && function.does(Role::Query) && treatment::is_wait(function) {
            self.wait_as_polled(call, stream).map_err(Halt::Driver)?;
        }
        let found = self.call_driver(visit, call, stream)?;
        self.count(call, is_work && found == Status::SUCCESS, place);
        let mut recorded = call.status.unwrap_or(Status::SUCCESS);
        // The launch that faults may not have run yet, so the end of the replay waits for it.
        if event.shows_fault() && !trace_model::is_fault(found) {
            recorded = found;
        }
        self.judge(place, recorded, found, treatment::is_question(function));
        if let Some(model) = visit.state.model().filter(|_| event.concerns.allocations) {
            self.memory.lose(self.drivers, model.lost_with_context());
        }
        if function.does(Role::EndContext) {
            self.memory.forget_events();
            self.run.tickets.clear();
            self.run.last_work = None;
        }
        Ok((found == Status::SUCCESS).then_some(stream))
    }

    /// The program went on when a poll found some work done, so the replay waits for that work.
    fn wait_as_polled(&mut self, call: &Call, stream: u64) -> Result<(), CallError> {
        let event = self.run.arguments.word(Argument(0));
        // SAFETY: the call is about to use the same handle.
        self.drivers.aside(|driver| unsafe {
            match call.function.does(Role::WaitForStream) {
                true => driver.cuStreamSynchronize(stream as _),
                false => driver.cuEventSynchronize(event as _),
            }
        })
    }

    fn call_driver(&mut self, visit: Visit, call: &Call, stream: u64) -> Result<Status, Halt> {
        let (drivers, run, memory) = (self.drivers, &mut self.run, &mut self.memory);
        let is_captured = visit.state.is_captured(visit.event, call);
        let (arguments, made, captures) = (
            &mut run.arguments,
            visit.made,
            [run.captures > 0, is_captured],
        );
        let mut request = Request {
            call,
            arguments,
            made,
            stream,
            captures,
        };
        let is_stood_in = call.succeeded()
            && visit.event.concerns.allocations
            && memory
                .stand_in(drivers, &mut request)
                .map_err(Halt::Driver)?;
        let is_node = call
            .function
            .roles
            .iter()
            .any(|role| matches!(role, Role::AddNode(..)));
        if !is_stood_in {
            memory.prepare(call, request.arguments)?;
        }
        // The recorder would look for a captured allocation's node in the graph.
        let is_told = !is_stood_in || (drivers.is_recorded() && !is_node);
        drivers.announce(visit.event.raw.python, is_stood_in && is_told);
        let status = match () {
            _ if is_stood_in && is_node => add_empty_node(drivers, call, request.arguments),
            _ if is_told => invoke(drivers, call, request.arguments),
            _ => Status::SUCCESS,
        };
        if is_stood_in {
            drivers.announce(visit.event.raw.python, false);
            memory.free(drivers, &request).map_err(Halt::Driver)?;
        }
        if status != Status::SUCCESS || !call.succeeded() {
            return Ok(status);
        }
        let mut remark = (!is_stood_in)
            .then(|| memory.learn(&mut request).err())
            .flatten();
        run.arguments.learn(call, true, &mut |kind, recorded, own| {
            run.handles.set(kind, recorded, own);
            match kind {
                "CUgraphConditionalHandle" if recorded > u32::MAX.into() => memory.places.add(recorded..recorded.saturating_add(1), own, false),
                "CUtexObject" | "CUsurfObject" | "CUgraphConditionalHandle" if recorded != own => {
                    remark = Some("a texture, surface or condition got another handle, and kernels still get the recorded one");
                }
                _ => {}
            }
        });
        run.handles.end_those_of(call);
        remark.inspect(|text| self.progress().report.remark(text));
        Ok(status)
    }

    fn count(&mut self, call: &Call, has_run: bool, place: Place) {
        let (function, driver) = (call.function, &self.drivers.own);
        let began = i32::from(function.does(Role::BeginCapture) && call.succeeded());
        let ended = i32::from(function.does(Role::EndCapture) && trace_model::ends_capture(call));
        self.run.captures = self.run.captures.saturating_add_signed(began - ended);
        self.run.is_initialised |= function.id == id::cuInit;
        if has_run {
            // SAFETY: the only pointer is the output.
            let context = output(|context| unsafe { driver.cuCtxGetCurrent(context) })
                .ok()
                .filter(|one| !one.is_null());
            self.run.last_work = context
                .map(|context| (context as usize, place))
                .or(self.run.last_work);
        }
        let [launches, graphs] =
            [Role::Launch, Role::LaunchGraph].map(|role| u64::from(has_run && function.does(role)));
        if launches + graphs > 0 {
            self.run.first_launch.get_or_insert_with(Instant::now);
        }
        let report = &mut self.progress().report;
        (report.calls, report.launches, report.graph_launches) = (
            report.calls + 1,
            report.launches + launches,
            report.graph_launches + graphs,
        );
        if function.id == id::cuInit {
            report.device = driver.device_name(0).unwrap_or_default();
        }
    }

    /// Compares a status with the recorded one, and ends the replay if it cannot go on.
    fn judge(&mut self, place: Place, recorded: Status, found: Status, is_question: bool) {
        if trace_model::is_fault(found) {
            let recurs = self.plan.fault.is_some_and(|(_, status)| status == found)
                && self.run.position > self.plan.last_wait;
            return self.end(Ending::Fault {
                place,
                status: found.0,
                recurs,
            });
        }
        let mut progress = self.progress();
        let report = &mut progress.report;
        if is_question && found != recorded && found.is(CUresult::CUDA_ERROR_INVALID_DEVICE) {
            report.remark("the program asked about a device that this machine lacks");
        } else if found != recorded {
            report.differ(
                place,
                Kind::Status {
                    recorded: recorded.0,
                    found: found.0,
                },
            );
            if found != Status::SUCCESS {
                report.pass_over(place.function(), found);
            }
            drop(progress);
            if !is_question && !self.options.keeps_going {
                self.end(Ending::Stopped);
            }
        }
    }

    /// Tells the recorder what the program's allocator did.
    pub fn tell_of_block(&self, mut change: BlockChange, stack: u32) {
        use BlockChange::*;
        if let Made { address, .. }
        | Freed { address, .. }
        | Cleared { address, .. }
        | Forgot { address, .. } = &mut change
        {
            *address = self.memory.places.find(*address).unwrap_or(*address);
        }
        change.encode(stack, |kind, words| self.drivers.tell_of_block(kind, words));
    }

    /// Waits for the work that is left, if the recording or the user cares what becomes of it.
    pub fn finish(&mut self) {
        let (plan, driver) = (self.plan, &self.drivers.program);
        let expected = plan.fault.map(|fault| fault.0).or(plan.unfinished);
        let is_asked = expected.is_some() || self.options.until.is_some();
        if let Some((context, last)) = self
            .run
            .last_work
            .filter(|_| is_asked && !self.run.is_over && self.run.captures == 0)
        {
            let place = expected.unwrap_or(last);
            self.beat(Some(place));
            // SAFETY: the context was current at the last work, and no call has ended one since.
            let waited = unsafe {
                driver
                    .cuCtxSetCurrent(context as _)
                    .and_then(|()| driver.cuCtxSynchronize())
            };
            let found = waited.map_or_else(CallError::status, |()| Status::SUCCESS);
            match plan.fault {
                _ if trace_model::is_fault(found) => {
                    self.judge(place, Status::SUCCESS, found, false)
                }
                Some((_, recorded)) => self.judge(place, recorded, found, false),
                None if plan.unfinished.is_some() => {
                    self.progress().report.differ(place, Kind::NoHang)
                }
                None => {}
            }
        } else if let Some((place, recorded)) = plan.fault.filter(|_| !self.run.is_over) {
            self.judge(place, recorded, Status::SUCCESS, false);
        }
        let report = &mut self.progress().report;
        report.duration = self
            .run
            .first_launch
            .map(|start| start.elapsed())
            .unwrap_or_default();
        report.relocated = self.memory.relocated;
    }
}

fn invoke(drivers: &Drivers, call: &Call, arguments: &mut Arguments) -> Status {
    let mut function = call.function.id;
    // Old runtimes load code through a private table, with a public function's first two arguments.
    if let [Role::LoadImage(image, module), ..] = *call.function.roles
        && call.function.name.contains('[')
    {
        let words = [module, image].map(|argument| arguments.word(argument));
        arguments.set_word(Argument(0), words[0]);
        arguments.set_word(Argument(1), words[1]);
        function = id::cuModuleLoadData;
        // SAFETY: the arguments are now that function's, and it ignores the others.
        let status = drivers
            .program
            .address(function)
            .map(|at| unsafe { arguments.invoke(call, at) });
        arguments.set_word(module, words[0]);
        return Status(status.unwrap_or(CUresult::CUDA_ERROR_NOT_SUPPORTED.0));
    }
    // SAFETY: the arguments were built from a call of this function.
    let status = drivers
        .program
        .address(function)
        .map(|at| unsafe { arguments.invoke(call, at) });
    Status(status.unwrap_or(CUresult::CUDA_ERROR_NOT_SUPPORTED.0))
}

/// Stands in for a node that allocates or frees, since the arena keeps a graph's memory mapped.
fn add_empty_node(drivers: &Drivers, call: &Call, arguments: &mut Arguments) -> Status {
    let [node, graph, dependencies, count] =
        ["phGraphNode", "hGraph", "dependencies", "numDependencies"].map(|name| {
            let index = call
                .function
                .parameters
                .iter()
                .position(|one| one.name == name);
            index.map_or(0, |index| arguments.word(Argument(index)))
        });
    // SAFETY: these are the arguments that every function takes which adds a node.
    let added = unsafe {
        drivers.program.cuGraphAddEmptyNode(
            node as _,
            graph as _,
            dependencies as _,
            count as usize,
        )
    };
    added.map_or_else(CallError::status, |()| Status::SUCCESS)
}
