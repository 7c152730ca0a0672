//! Makes one call: with the driver, or in the arena in the driver's place.

use crate::adoption::Origin;
use crate::arguments::{Arguments, Meanings};
use crate::drivers::Drivers;
use crate::memory::{self, Request};
use crate::player::{Halt, Player};
use crate::{Error, Place, treatment};
use cuda_api::{Argument, Call, Role, Status, id};
use cuda_driver::{CallError, DriverApi, output};
use cuda_types::CUresult;
use std::time::Instant;
use trace_model::Visit;

impl Player<'_> {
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
    pub fn make(
        &mut self,
        visit: Visit,
        call: &Call,
        is_needed: bool,
    ) -> Result<Option<u64>, Halt> {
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
        self.adopt().map_err(Halt::Driver)?;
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
            let is_unused = run
                .arguments
                .unknown
                .is_some_and(|(_, handle)| run.unused.contains(&handle));
            if is_needed && !is_unused {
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
        for role in function.roles {
            // The program's own reference takes the place of the one that came with the handle.
            if let Role::RetainPrimary(_, device) = *role
                && self.run.retained.remove(&(call.word(device) as i32))
            {
                // SAFETY: it takes only a number.
                _ = unsafe {
                    self.drivers
                        .own
                        .cuDevicePrimaryCtxRelease_v2(call.word(device) as i32)
                };
            }
        }
        if function.does(Role::EndContext) {
            self.memory.forget_events();
            self.run.tickets.clear();
            self.run.last_work = None;
        }
        Ok((found == Status::SUCCESS).then_some(stream))
    }

    /// Gets the handles that this call is the first to use, and that no call gave out.
    fn adopt(&mut self) -> Result<(), CallError> {
        for (handle, origin) in self
            .plan
            .adoptions
            .get(&self.run.position)
            .into_iter()
            .flatten()
        {
            origin.adopt(*handle, &self.drivers.own, &mut self.run.handles)?;
            match origin {
                Origin::Primary(device) => _ = self.run.retained.insert(*device),
                Origin::Unused => _ = self.run.unused.insert(*handle),
                Origin::Kernel(..) => {}
            }
        }
        Ok(())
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
        let has_host_function = function.name.starts_with("cuLaunchHostFunc")
            || function.name.starts_with("cuStreamAddCallback")
            || function.id == id::cuGraphAddHostNode;
        report.skips_host_functions |= has_host_function;
        if function.id == id::cuInit {
            report.device = driver.device_name(0).unwrap_or_default();
        }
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
