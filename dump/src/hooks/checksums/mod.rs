//! `--checksums`: scans the tensors of each launch and copy on the GPU, and records the results.
//!
//! `regions` finds the tensors, `histories` knows which cannot have changed, and `plan` chooses the
//! scans. They run in the stream of the program's call, and write to a ring in the host's memory,
//! which `queue` turns into notes. The program's memory is only ever read.

mod books;
mod captured;
mod cell;
mod graph_layout;
mod graphs;
mod histories;
mod inline;
mod jobs;
mod kernels;
mod plan;
mod queue;
mod reach;
mod regions;
mod scanner;
mod table;

use crate::hooks::shared::{Shared, stream_handle::StreamHandle};
use crate::os::lock;
use crate::record::hook::{Hook, Interest, Visit};
use crate::record::thread::Thread;
use crate::track::driver::{CurrentContext, Real, current_context};
use books::Begun;
use captured::CapturedLaunch;
use cuda_api::{Argument, Function, Role, Status, StreamOperand, id};
use cuda_driver::DriverApi;
use graphs::{Graphs, Launching};
use jobs::Jobs;
use kernels::Kernels;
use plan::Request;
use scanner::{CELLS, SHADOWS};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use trace_format::checksums::{History, Work};
use trace_model::Concerns;

/// What a function means to the scans.
#[derive(Clone, Copy)]
enum Step {
    Launch,
    LaunchGraph,
    Transfer,
    Wait,
    BeginCapture,
    /// Ends the memory at an address, perhaps with a size, or changes who may read it.
    Release(Argument, Option<Argument>),
    DestroyStream,
    /// May end a context.
    EndContext,
}

impl Step {
    fn of(function: &Function) -> Option<Self> {
        match function.id {
            id::cuMemSetAccess => return Some(Self::Release(Argument(0), Some(Argument(1)))),
            _ if function.does(Role::Query) => return None,
            _ if Concerns::of(function).transfers => return Some(Self::Transfer),
            _ => {}
        }
        function.roles.iter().find_map(|role| match *role {
            Role::Launch => Some(Self::Launch),
            Role::LaunchGraph => Some(Self::LaunchGraph),
            Role::WaitForContext | Role::WaitForStream | Role::WaitForEvent(_) => Some(Self::Wait),
            Role::BeginCapture => Some(Self::BeginCapture),
            Role::Free(address) => Some(Self::Release(address, None)),
            Role::Unmap(address, size) => Some(Self::Release(address, Some(size))),
            Role::DestroyStream(_) => Some(Self::DestroyStream),
            Role::EndContext | Role::ReleasePrimary(_) => Some(Self::EndContext),
            _ => None,
        })
    }
}

struct Checksums {
    jobs: &'static Jobs,
    graphs: Graphs,
    /// How many copies there were of each kind.
    copies: [AtomicU64; 4],
}

/// Kept by a call whose scans before it are queued, or were refused.
struct Open(Begun, bool);
/// Kept by a call that releases this memory.
struct Releasing(Range<u64>);
/// Kept by a launch that could not be looked into.
struct Unscanned;

pub fn hook(shared: &'static Shared) -> Option<&'static dyn Hook> {
    let kernels = Kernels::new(shared.options.checksums.as_ref()?);
    shared.tracker.store.calls()?;
    shared.tracker.allocations.require();
    let jobs = Box::leak(Box::new(Jobs::new(shared.tracker, shared.graph_captures())));
    let hook = &*Box::leak(Box::new(Checksums {
        jobs,
        graphs: Graphs::new(jobs, kernels),
        copies: Default::default(),
    }));
    shared.graphs().escort_with(&hook.graphs);
    Some(hook)
}

/// Some work of the call that is being made.
fn work(visit: &Visit) -> Work {
    let (thread, call) = visit.thread.writer.last_call();
    Work {
        thread,
        call: if visit.open.recorded { call } else { 0 },
        python: visit.thread.python_stack(),
        ..Work::default()
    }
}

impl Hook for Checksums {
    fn interest(&self, function: &Function) -> Option<Interest> {
        Some(Step::of(function).map_or(Interest::Failures, |_| Interest::Calls))
    }

    fn before(&self, visit: &mut Visit) {
        let (call, stream) = (visit.call, StreamHandle::of(visit.call));
        match Step::of(call.function) {
            Some(Step::Launch) => {
                (self.launch(visit, stream)).unwrap_or_else(|| visit.keep(Unscanned))
            }
            Some(Step::Transfer) if !self.is_captured(stream) => self.transfer(visit, stream),
            Some(Step::BeginCapture) => lock(&self.graphs.captured).begin_capture(),
            Some(Step::Release(address, size)) => {
                let (start, size) = (call.word(address), size.map_or(1, |size| call.word(size)));
                let ordered_on = call.function.does(Role::Enqueue).then(|| stream.id());
                let range = start..start.saturating_add(size);
                let range = self.jobs.release(visit.thread, range, ordered_on);
                visit.keep(Releasing(range));
            }
            Some(Step::DestroyStream) => {
                let books = &mut *self.jobs.books();
                let lanes = books
                    .contexts
                    .values_mut()
                    .flatten()
                    .flat_map(|one| &mut one.lanes);
                lanes.for_each(|lane| _ = lane.stream.take_if(|id| *id == stream.id()));
            }
            _ => {}
        }
    }

    fn returned(&self, visit: &mut Visit, status: u32) {
        let (function, stream) = (visit.call.function, StreamHandle::of(visit.call));
        let step = Step::of(function);
        if let Some(open) = visit.take() {
            self.finish(visit, open, stream);
        } else if let Some(launching) = visit.take::<Launching>() {
            let has_run = status == 0 && visit.open.injected.is_none();
            self.graphs.launched(launching, stream, has_run);
        } else if visit.take::<Unscanned>().is_some() || matches!(step, Some(Step::LaunchGraph)) {
            if status == 0 {
                self.jobs
                    .with_model(|books, model| books.histories.forget(model));
                let work = work(visit);
                self.jobs.record_lack(visit.thread, work);
            }
        } else if let Some(Releasing(range)) = visit.take()
            && (status != 0 || function.id == id::cuMemSetAccess)
        {
            self.jobs.books().reach.reopen(&range);
        }
        match step {
            _ if trace_model::is_fault(Status(status)) && visit.open.injected.is_none() => {
                let (context, books) = (current_context(), &mut *self.jobs.books());
                books
                    .queue
                    .forget(context, u64::MAX, &mut visit.thread.writer);
            }
            Some(Step::Wait | Step::Transfer) => _ = self.jobs.drain(visit.thread),
            Some(Step::EndContext) if status == 0 => self.end_contexts(visit),
            _ => {}
        }
    }

    fn at_exit(&self, thread: &mut Thread) {
        self.jobs.wait_for_all(thread);
        self.jobs.books().queue.give_up_all(&mut thread.writer);
    }
}

impl Checksums {
    fn is_captured(&self, stream: StreamHandle) -> bool {
        self.jobs.captures.permit().is_none() && stream.is_capturing() == Some(true)
    }

    /// Gives nothing if the kernel or its arguments are unknown.
    fn launch(&self, visit: &mut Visit, stream: StreamHandle) -> Option<()> {
        let (all, handle) = (&self.jobs.tracker.kernels, visit.call.named("f")?.number()?);
        let kernel = visit.thread.kernels.get(all, handle, false)?.clone();
        let (facts, is_captured) = (self.graphs.kernels.facts(&kernel), self.is_captured(stream));
        let number = if is_captured { 0 } else { facts.count() };
        let arguments = visit.call.kernels().next().map_or(&[][..], |one| one.bytes);
        (!arguments.is_empty() || kernel.layout.known_size() == Some(0)).then_some(())?;
        let allocations = &self.jobs.tracker.allocations;
        let mut regions = allocations.read(|model| regions::of_launch(model, arguments, &facts));
        if is_captured {
            let histories = &mut self.jobs.books().histories;
            for region in &mut regions {
                region.history = histories.capture(region).then_some(History::New);
            }
            let (key, python) = (
                captured::key(&kernel, arguments),
                visit.thread.python_stack(),
            );
            lock(&self.graphs.captured).add(key, CapturedLaunch { regions, python });
        } else if !facts.is_chosen {
            self.jobs.with_model(|books, model| {
                (regions.iter()).for_each(|region| books.histories.skip(model, region));
            });
        } else {
            let request = Request {
                work: Work {
                    kernel: kernel.entry.id,
                    number,
                    ..work(visit)
                },
                regions,
                fp8: facts.fp8,
                shadows: SHADOWS,
                is_skipped: false,
            };
            self.start(visit, &[request], stream);
        }
        Some(())
    }

    fn transfer(&self, visit: &mut Visit, stream: StreamHandle) {
        let mut requests = Vec::new();
        let work = work(visit);
        self.jobs.with_model(|books, model| {
            if trace_model::misses_transfers(visit.call) {
                books.histories.forget(model);
            }
            for transfer in trace_model::transfers(visit.call).filter_map(|one| model.in_bytes(one))
            {
                let copy = regions::of_copy(model, &transfer).filter(|copy| !copy.1.is_empty());
                if let Some((action, regions)) =
                    copy.filter(|_| requests.len() < CELLS as usize / 8)
                {
                    let number = self.copies[action as usize].fetch_add(1, Ordering::Relaxed) + 1;
                    requests.push(Request {
                        work: Work {
                            action,
                            number,
                            ..work.clone()
                        },
                        regions,
                        ..Request::default()
                    });
                } else if let Some(range) = regions::reach(&transfer, &transfer.destination) {
                    let history = transfer
                        .source
                        .map_or(History::Rewritten, |_| History::Unseen);
                    books.histories.write(model, range, history);
                }
            }
        });
        if let [only] = &mut requests[..] {
            only.shadows = SHADOWS;
        }
        if !requests.is_empty() {
            self.start(visit, &requests, stream);
        }
    }

    fn start(&self, visit: &mut Visit, requests: &[Request], stream: StreamHandle) {
        let _context = stream.context().map(CurrentContext::enter);
        if let Some(job) = self
            .jobs
            .begin(visit.thread, current_context(), stream, requests)
        {
            let is_queued = scan(&job, 0, stream);
            visit.keep(Open(job, is_queued));
        }
    }

    fn finish(&self, visit: &mut Visit, Open(job, is_queued): Open, stream: StreamHandle) {
        let context = stream.context().map(CurrentContext::enter);
        let is_queued = is_queued && scan(&job, 1, stream);
        drop(context);
        self.jobs.end(&job, is_queued);
        // After a copy that waits, the program may use its memory on any stream.
        let function = visit.call.function;
        let is_from_host = || {
            let to_device = |model: &trace_model::Model| {
                let mut directions =
                    trace_model::transfers(visit.call).map(|one| model.direction(&one));
                directions.any(|direction| direction == Some(trace_model::Direction::ToDevice))
            };
            self.jobs.tracker.allocations.read(to_device)
        };
        if is_queued && function.stream_operand() == StreamOperand::Default && is_from_host() {
            self.jobs.wait_for(visit.thread, job.id);
        }
    }

    /// Records what is left of the contexts that a call has ended, or may have.
    fn end_contexts(&self, visit: &mut Visit) {
        let (call, word) = (visit.call, visit.call.word(Argument(0)));
        let does = |wanted: fn(&Role) -> bool| call.function.roles.iter().any(wanted);
        let (ended, is_sure) = if does(|role| matches!(role, Role::DestroyContext(_))) {
            (Some(word), true)
        } else if does(|role| matches!(role, Role::ResetPrimary(_) | Role::ReleasePrimary(_))) {
            let (mut flags, mut is_active) = (0, 0);
            // SAFETY: both pointers are to locals.
            let _ =
                unsafe { Real.cuDevicePrimaryCtxGetState(word as i32, &mut flags, &mut is_active) };
            let primary = self
                .jobs
                .tracker
                .allocations
                .read(|model| model.primary_context(word as u32));
            match primary {
                Some(_) if is_active == 0 || does(|role| matches!(role, Role::ResetPrimary(_))) => {
                    (primary, true)
                }
                _ => return,
            }
        } else {
            self.jobs.wait_for_all(visit.thread);
            (None, false)
        };
        let books = &mut *self.jobs.books();
        let gone = books
            .contexts
            .extract_if(|context, _| ended.is_none_or(|ended| ended == *context));
        for context in gone.filter_map(|(_, context)| context).collect::<Vec<_>>() {
            (books.queue).forget(context.scanner.context, u64::MAX, &mut visit.thread.writer);
            self.graphs.forget(&context.scanner);
            if !is_sure {
                // The driver may still know of its pages.
                std::mem::forget(context);
            }
        }
    }
}

/// Queues a job's scans before (0) or after (1) its call.
fn scan(job: &Begun, when: usize, stream: StreamHandle) -> bool {
    let rows = job.rows.iter().flat_map(|rows| &rows[when]);
    // SAFETY: a job keeps its memory mapped and has its lane, and the stream is that of its call.
    unsafe {
        job.scanner
            .scan(&Vec::from_iter(rows.copied()), job.control, stream)
    }
    .is_ok()
}
