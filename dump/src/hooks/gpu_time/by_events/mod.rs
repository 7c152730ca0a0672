//! Puts an event before and after each launch, and reads them once they have passed.
//!
//! It never waits for the GPU. Times are read at later launches, after the program's own waits,
//! before a context ends, and at exit. While a graph is being captured, it leaves the driver alone.

mod clock;
mod events;
mod hold;
mod overhead;

use crate::hooks::shared::exit::request_at_exit;
use crate::hooks::shared::{Shared, graph_captures::GraphCaptures, stream_handle::StreamHandle};
use crate::os::{clock::now_ns, lock};
use crate::record::hook::{Hook, Interest, Visit};
use crate::record::thread::Thread;
use crate::track::driver::{Real, current_context};
use clock::Seen;
use cuda_api::{Argument, Call, Function, Place, Role, StreamOperand, id};
use cuda_driver::DriverApi;
use events::{Events, Timed};
use hold::{Hold, Holds, PATIENCE_NS};
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use trace_format::gpu_time::GpuTime;

static LAUNCHES_BLOCK: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value != "0"));

/// What a function means to the timing.
#[derive(Clone, Copy, PartialEq)]
enum Step {
    Launch,
    Wait,
    Retain(Argument),
    Release(Argument),
    Reset(Argument),
    Destroy(Argument),
    /// Ends a green context, whose `CUcontext` we are not told.
    DestroyUnknown,
}

pub struct Timer {
    captures: &'static GraphCaptures,
    contexts: Mutex<HashMap<u64, Arc<Events>>>,
    /// The references to each device's primary context that were seen being taken.
    retained: Mutex<HashMap<u32, u64>>,
    holds: &'static Holds,
}

/// A launch whose first event has been issued.
struct Started {
    events: Arc<Events>,
    pair: [u64; 2],
    blank: Option<u64>,
    issued_ns: i64,
    idle: bool,
    hold: Option<Hold>,
}

impl Step {
    fn of(function: &Function) -> Option<Self> {
        match function.id {
            id::cuCtxDetach => return Some(Self::Destroy(Argument(0))),
            id::cuGreenCtxDestroy => return Some(Self::DestroyUnknown),
            id::cuLaunchCooperativeKernelMultiDevice => return None,
            _ if function.does(Role::Query) => return None,
            _ => {}
        }
        function.roles.iter().find_map(|role| match *role {
            Role::Launch | Role::LaunchGraph => Some(Self::Launch),
            Role::WaitForContext | Role::WaitForStream | Role::WaitForEvent(_) => Some(Self::Wait),
            Role::Copy(Place::Host | Place::Unified, ..) => {
                (function.stream_operand() == StreamOperand::Default).then_some(Self::Wait)
            }
            Role::RetainPrimary(_, device) => Some(Self::Retain(device)),
            Role::ReleasePrimary(device) => Some(Self::Release(device)),
            Role::ResetPrimary(device) => Some(Self::Reset(device)),
            Role::DestroyContext(context) => Some(Self::Destroy(context)),
            _ => None,
        })
    }
}

/// Whether the program may conclude from a call's success that earlier work has ended.
pub fn is_wait(function: &Function) -> bool {
    Step::of(function) == Some(Step::Wait)
}

impl Hook for Timer {
    fn interest(&self, function: &Function) -> Option<Interest> {
        Step::of(function).map(|_| Interest::Calls)
    }

    fn before(&self, visit: &mut Visit) {
        let call = visit.call;
        let on_device =
            |device| move |_: u64, events: &Events| events.device == call.word(device) as u32;
        match Step::of(call.function) {
            Some(Step::Launch) if visit.open.recorded => {
                if let Some(started) = self.start(visit) {
                    visit.keep(started);
                }
            }
            Some(Step::Release(device)) if self.release(call.word(device) as u32) => {
                self.close(visit, on_device(device))
            }
            Some(Step::Reset(device)) => self.close(visit, on_device(device)),
            Some(Step::Destroy(context)) => {
                self.close(visit, |known, _| known == call.word(context))
            }
            Some(Step::DestroyUnknown) => self.close(visit, |_, _| true),
            _ => {}
        }
    }

    fn returned(&self, visit: &mut Visit, status: u32) {
        match (visit.take(), Step::of(visit.call.function), status) {
            (Some(started), ..) => self.finish(visit, started, status == 0),
            (_, Some(Step::Retain(device)), 0) => {
                let device = visit.call.word(device) as u32;
                *lock(&self.retained).entry(device).or_default() += 1;
            }
            (_, Some(Step::Wait), 0) => {
                if let Some(events) = self.known(current_context()) {
                    events.read(&mut visit.thread.writer, self.captures, None);
                }
            }
            _ => {}
        }
    }

    fn at_exit(&self, thread: &mut Thread) {
        let all: Vec<_> = lock(&self.contexts).values().cloned().collect();
        for events in all {
            events.read_last(&mut thread.writer, self.captures);
        }
    }
}

impl Timer {
    pub fn new(shared: &'static Shared) -> Self {
        Self {
            captures: shared.graph_captures(),
            contexts: Mutex::default(),
            retained: Mutex::default(),
            holds: Box::leak(Box::default()),
        }
    }

    fn known(&self, context: u64) -> Option<Arc<Events>> {
        lock(&self.contexts).get(&context).cloned()
    }

    /// An event must be of its stream's context, which need not be the current one.
    fn events_for(&self, stream: StreamHandle) -> Option<Arc<Events>> {
        let context = stream.context().unwrap_or_else(current_context);
        self.known(context).or_else(|| {
            let events = Arc::new(Events::new(Some(context).filter(|&context| context != 0)?)?);
            request_at_exit();
            let mut contexts = lock(&self.contexts);
            Some(contexts.entry(context).or_insert(events).clone())
        })
    }

    /// Whether this may be the last reference.
    fn release(&self, device: u32) -> bool {
        let mut retained = lock(&self.retained);
        let count = retained.entry(device).or_default();
        *count = count.saturating_sub(1);
        *count == 0
    }

    fn close(&self, visit: &mut Visit, ends: impl Fn(u64, &Events) -> bool) {
        let ending: Vec<_> = lock(&self.contexts)
            .extract_if(|&context, events| ends(context, events))
            .collect();
        for (_, events) in ending {
            events.close(&mut visit.thread.writer, self.captures);
        }
    }

    fn start(&self, visit: &mut Visit) -> Option<Started> {
        let stream = StreamHandle::of(visit.call);
        let _permit = self.captures.permit()?;
        // A newer driver may have a way to begin a capture that we do not know.
        if stream.is_capturing() == Some(true) {
            return None;
        }
        let events = self.events_for(stream)?;
        let explain = |why| visit.remark(&format!("no GPU time: {why}"));
        let pair = events.take_pair().map_err(explain).ok()?;
        let idle = stream.is_idle();
        let hold = (!runs_before_return(visit.call))
            .then(|| self.holds.begin(events.words()?, stream))
            .flatten();
        let issued_ns = now_ns();
        let blank = hold.as_ref().and_then(|_| events.take_blank());
        if !blank
            .into_iter()
            .chain([pair[0]])
            .all(|event| issue(event, stream))
        {
            events.give_back(pair.into_iter().chain(blank));
            return None;
        }
        Some(Started {
            events,
            pair,
            blank,
            issued_ns,
            idle,
            hold,
        })
    }

    fn finish(&self, visit: &mut Visit, started: Started, succeeded: bool) {
        let returned_ns = now_ns();
        let (events, pair, idle) = (started.events, started.pair, started.idle);
        let all = pair.into_iter().chain(started.blank);
        let (captures, call) = (self.captures, visit.call);
        let stream = StreamHandle::of(call);
        let was_held = started.hold.is_some() && returned_ns - started.issued_ns < PATIENCE_NS;
        let mut has_ended = false;
        let issue = |_permit| {
            has_ended = !(was_held || runs_before_return(call)) && stream.is_idle();
            !has_ended && issue(pair[1], stream)
        };
        let is_timed = succeeded && captures.permit().is_some_and(issue);
        let release = started.hold.and_then(Hold::release);
        if has_ended {
            visit.remark("no GPU time: the kernel ended before this call returned");
        }
        if !is_timed {
            return events.give_back(all);
        }
        let thread = &mut *visit.thread;
        let is_graph = call.function.does(Role::LaunchGraph);
        let kernel = call.kernels().next().map(|one| one.kernel).or_else(|| {
            let (all, handle) = (&thread.tracker.kernels, call.named("f")?.number()?);
            Some(thread.kernels.get(all, handle, true)?.entry.id)
        });
        let Some(kernel) = kernel.or(is_graph.then_some(0)) else {
            return events.give_back(all);
        };
        let issued_ns = release.map_or(started.issued_ns, |release| release.at_ns);
        let came_together = release.is_some_and(|release| !release.overdue);
        let submitted_ns = if came_together || runs_before_return(call) {
            issued_ns
        } else {
            returned_ns
        };
        let (thread_number, call_number) = thread.writer.last_call();
        let timed = Timed {
            events: pair,
            blank: started.blank,
            came_together,
            seen: Seen {
                issued_ns,
                idle,
                submitted_ns,
            },
            record: GpuTime {
                thread: thread_number,
                call: call_number,
                kernel,
                device: events.device,
                stream: stream.0,
                ..GpuTime::default()
            },
        };
        events.add(stream.id(), timed);
        events.read(&mut thread.writer, captures, Some(stream.id()));
    }
}

/// Whether the work is meant to be running long before the call returns.
fn runs_before_return(call: &Call) -> bool {
    call.function.does(Role::LaunchGraph) || *LAUNCHES_BLOCK
}

fn issue(event: u64, stream: StreamHandle) -> bool {
    // SAFETY: the event is ours, and the program's call uses the stream.
    unsafe { Real.cuEventRecord(event as _, stream.raw()) }.is_ok()
}
