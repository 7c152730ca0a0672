//! `--gpu-time`: puts an event before and after each launch, and reads them once they have passed.
//!
//! It never waits for the GPU. Times are read at later launches, after the program's own waits,
//! before a context ends, and at exit. While a graph is being captured, it leaves the driver alone.

use super::gpu_clock::{Seen, now_ns};
use super::gpu_events::{Events, Timed};
use super::gpu_hold::{Hold, Holds};
use crate::driver::{ask, ask_for};
use crate::inspect::Visit;
use crate::inspect::stream::Handle;
use crate::shelter::lock;
use crate::thread;
use cuda_api::{
    Argument, Call, Function, PER_THREAD_STREAM, Place, Role, Status, StreamOperand, id,
};
use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use trace_format::gpu_time::GpuTime;

static LAUNCHES_BLOCK: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value != "0"));

/// What a function means to the timing.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Launch,
    Wait,
    Retain(Argument),
    Release(Argument),
    Reset(Argument),
    Destroy(Argument),
    /// Ends a green context, whose `CUcontext` we are not told.
    DestroyUnknown,
}

#[derive(Default)]
pub struct Timer {
    contexts: Mutex<HashMap<u64, Arc<Events>>>,
    /// The references to each device's primary context that were seen being taken.
    retained: Mutex<HashMap<u32, u64>>,
    holds: Holds,
}

/// A launch whose first event has been issued.
pub struct Started {
    events: Arc<Events>,
    pair: [u64; 2],
    issued_ns: i64,
    idle: bool,
    hold: Option<Hold>,
}

impl Step {
    pub fn of(function: &Function) -> Option<Self> {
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

    pub fn before(self, visit: &mut Visit) -> Option<Started> {
        let (timer, call) = (&visit.inspector.around.timer, visit.call);
        let on_device =
            |device| move |_: u64, events: &Events| events.device == call.word(device) as u32;
        match self {
            Self::Launch if visit.open.recorded => return start(visit),
            Self::Release(device) if timer.release(call.word(device) as u32) => {
                close(visit, on_device(device))
            }
            Self::Reset(device) => close(visit, on_device(device)),
            Self::Destroy(context) => close(visit, |known, _| known == call.word(context)),
            Self::DestroyUnknown => close(visit, |_, _| true),
            _ => {}
        }
        None
    }

    pub fn after(self, visit: &mut Visit, started: Option<Started>, succeeded: bool) {
        let timer = &visit.inspector.around.timer;
        match (self, started) {
            (_, Some(started)) => finish(visit, started, succeeded),
            (Self::Retain(device), _) if succeeded => {
                *lock(&timer.retained)
                    .entry(visit.call.word(device) as u32)
                    .or_default() += 1
            }
            (Self::Wait, _) if succeeded => {
                // SAFETY: it takes an output.
                let current = unsafe { ask_for(id::cuCtxGetCurrent, [0; 3]) };
                if let Some(events) = current.and_then(|context| timer.known(context)) {
                    events.read(visit.thread, &visit.inspector.gate, None);
                }
            }
            _ => {}
        }
    }
}

impl Timer {
    fn known(&self, context: u64) -> Option<Arc<Events>> {
        lock(&self.contexts).get(&context).cloned()
    }

    /// An event must be of its stream's context, which need not be the current one.
    fn events_for(&self, stream: u64) -> Option<Arc<Events>> {
        let mut context = 0u64;
        let output = &raw mut context as u64;
        // SAFETY: the calls match their declarations.
        unsafe {
            if stream <= PER_THREAD_STREAM
                || ask(id::cuStreamGetCtx, [stream, output]) != Status::SUCCESS
            {
                ask(id::cuCtxGetCurrent, [output]);
            }
        }
        self.known(context).or_else(|| {
            let events = Arc::new(Events::new(Some(context).filter(|&context| context != 0)?)?);
            read_at_exit();
            Some(
                lock(&self.contexts)
                    .entry(context)
                    .or_insert(events)
                    .clone(),
            )
        })
    }

    /// Whether this may be the last reference.
    fn release(&self, device: u32) -> bool {
        let mut retained = lock(&self.retained);
        let count = retained.entry(device).or_default();
        *count = count.saturating_sub(1);
        *count == 0
    }
}

fn close(visit: &mut Visit, ends: impl Fn(u64, &Events) -> bool) {
    let ending: Vec<_> = lock(&visit.inspector.around.timer.contexts)
        .extract_if(|&context, events| ends(context, events))
        .collect();
    for (_, events) in ending {
        events.close(visit.thread, &visit.inspector.gate);
    }
}

fn start(visit: &mut Visit) -> Option<Started> {
    let (inspector, stream) = (visit.inspector, visit.call.stream());
    let _pass = inspector.gate.pass()?;
    // A newer driver may have a way to begin a capture that we do not know.
    if Handle::of(visit.call).is_capturing() == Some(true) {
        return None;
    }
    let events = inspector.around.timer.events_for(stream)?;
    let explain = |why| visit.remark(&format!("no GPU time: {why}"));
    let pair = events.take_pair().map_err(explain).ok()?;
    // SAFETY: it takes a stream.
    let idle = unsafe { ask(id::cuStreamQuery, [stream]) } == Status::SUCCESS;
    let hold = (!runs_before_return(visit.call))
        .then(|| inspector.around.timer.holds.begin(events.words()?, stream))
        .flatten();
    let issued_ns = now_ns();
    // SAFETY: it takes an event and a stream.
    if unsafe { ask(id::cuEventRecord, [pair[0], stream]) } != Status::SUCCESS {
        events.give_back(pair);
        return None;
    }
    Some(Started {
        events,
        pair,
        issued_ns,
        idle,
        hold,
    })
}

/// Whether the work is meant to be running long before the call returns.
fn runs_before_return(call: &Call) -> bool {
    call.function.does(Role::LaunchGraph) || *LAUNCHES_BLOCK
}

fn finish(visit: &mut Visit, started: Started, succeeded: bool) {
    let returned_ns = now_ns();
    let Started {
        events,
        pair,
        issued_ns,
        idle,
        hold,
    } = started;
    let (gate, call, thread) = (&visit.inspector.gate, visit.call, &mut *visit.thread);
    let stream = call.stream();
    // SAFETY: it takes an event and a stream.
    let issue = |_pass| unsafe { ask(id::cuEventRecord, [pair[1], stream]) } == Status::SUCCESS;
    let is_timed = succeeded && gate.pass().is_some_and(issue);
    let release = hold.and_then(Hold::release);
    if !is_timed {
        return events.give_back(pair);
    }
    let is_graph = call.function.does(Role::LaunchGraph);
    let kernel = call
        .kernels()
        .next()
        .map(|launch| launch.kernel)
        .or_else(|| {
            let handle = call.named("f")?.number()?;
            Some(thread.kernels.get(thread.process, handle, true)?.entry.id)
        });
    let Some(kernel) = kernel.or(is_graph.then_some(0)) else {
        return events.give_back(pair);
    };
    let issued_ns = release.map_or(issued_ns, |release| release.at_ns);
    let came_together = release.is_some_and(|release| !release.overdue);
    let submitted_ns = if came_together || runs_before_return(call) {
        issued_ns
    } else {
        returned_ns
    };
    let (thread_number, call_number) = thread.writer.last_call();
    let timed = Timed {
        events: pair,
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
            stream,
            ..GpuTime::default()
        },
    };
    let stream = Handle::of(call).id();
    events.add(stream, timed);
    events.read(thread, gate, Some(stream));
}

/// Handlers run last first, so one that is added at a launch runs before the driver shuts down.
fn read_at_exit() {
    static OWNER: AtomicU32 = AtomicU32::new(0);
    extern "C" fn read() {
        // A forked child inherits the handler, and may have made no call of its own.
        if OWNER.load(Ordering::Relaxed) != std::process::id() {
            return;
        }
        thread::with(|thread| {
            let inspector = thread.process.inspector.as_ref()?;
            let all: Vec<_> = lock(&inspector.around.timer.contexts)
                .values()
                .cloned()
                .collect();
            for events in all {
                events.read_last(thread, &inspector.gate);
            }
            Some(())
        });
    }
    if OWNER.swap(std::process::id(), Ordering::Relaxed) != std::process::id() {
        // SAFETY: the library is never unloaded.
        unsafe { libc::atexit(read) };
    }
}
