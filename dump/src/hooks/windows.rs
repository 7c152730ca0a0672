//! `--from-profiler`: pauses recording outside the windows that the program opens.
//!
//! A pause skips only calls that leave nothing behind which a reader of a later window needs.

use crate::hooks::shared::{Shared, graph_captures::GraphCaptures};
use crate::os::{NoWaitOnce, lock, pause};
use crate::record::hook::{Hook, Interest, Visit};
use crate::record::thread::Thread;
use crate::store::settings::Options;
use cuda_api::{FUNCTIONS, Function, Role, id};
use std::sync::Mutex;
use trace_format::window;

/// The starts of the names of frequent functions that only answer a question, and are no queries.
const QUESTIONS: [&str; 7] = [
    "cuEventElapsedTime",
    "cuFuncGetName",
    "cuGetError",
    "cuKernelGetName",
    "cuOccupancy",
    "cuPointerGetAttribute",
    "cuTensorMap",
];

pub struct Windows {
    captures: &'static GraphCaptures,
    openers: Mutex<Openers>,
}

/// What keeps a window open.
#[derive(Default)]
struct Openers {
    /// `cuProfilerStart`, whose calls do not nest.
    profiler: bool,
    /// The requests that have not ended.
    requests: u32,
}

impl Openers {
    fn any(&self) -> bool {
        self.profiler || self.requests > 0
    }
}

static OF_PROCESS: NoWaitOnce<Windows> = NoWaitOnce::new();

/// Pauses recording, also in a child that was forked inside a window.
pub fn hook(shared: &'static Shared) -> Option<&'static dyn Hook> {
    shared.options.from_profiler.then_some(())?;
    let skipped = FUNCTIONS
        .iter()
        .filter(|function| leaves_nothing(function) && !is_altered(function, shared.options));
    skipped.for_each(|function| pause::allow_skipping(function.id));
    pause::set_paused(true);
    OF_PROCESS.forget();
    Some(OF_PROCESS.get_or_make(|| Windows {
        captures: shared.graph_captures(),
        openers: Mutex::default(),
    }))
}

/// Begins or ends a request for a window. Without `--from-profiler`, all is recorded anyway.
pub fn request(thread: &mut Thread, begins: bool) {
    if let Some(windows) = OF_PROCESS.get() {
        windows.change(thread, |Openers { requests, .. }| {
            *requests = requests.saturating_add_signed(if begins { 1 } else { -1 });
        });
    }
}

/// Whether the program is outside its windows. Recording may still go on, for a capture.
pub fn are_closed() -> bool {
    (OF_PROCESS.get()).is_some_and(|windows| !lock(&windows.openers).any())
}

/// Whether a call outside a stream capture makes, changes and ends no object.
fn leaves_nothing(function: &Function) -> bool {
    use Role::*;
    let is_passing = |role: &Role| {
        matches!(
            role,
            Query | DeviceAttribute(..) | DescribeCapture(..) | ExamineFunction(_)
        ) || matches!(
            role,
            Launch | LaunchGraph | Enqueue | Fill(..) | FillRows(..)
        ) || matches!(
            role,
            Copy(..) | CopyShaped(_) | CopyBatch(..) | CopyOperations(_)
        ) || matches!(role, WaitForContext | WaitForStream | WaitForEvent(_))
            || matches!(role, RecordEvent(_) | FollowEvent(_))
    };
    match function.roles {
        [] => QUESTIONS
            .iter()
            .any(|start| function.name.starts_with(start)),
        roles => roles.iter().all(is_passing),
    }
}

/// Whether an option changes what the program gets, which must not depend on the windows.
fn is_altered(function: &Function, options: &Options) -> bool {
    let mut rules = options.inject.iter().flat_map(|rules| &rules.list);
    rules.any(|rule| rule.covers(function))
        || (options.compute_capability.is_some() && function.id == id::cuDeviceGetAttribute)
}

impl Windows {
    /// Changes what keeps a window open, and pauses or resumes. A graph's work is known only from
    /// the calls that were captured, so there is no pause during a capture.
    fn change(&self, thread: &mut Thread, change: impl FnOnce(&mut Openers)) {
        let openers = &mut *lock(&self.openers);
        let was_open = openers.any();
        change(openers);
        let is_open = openers.any();
        if is_open && !was_open {
            thread.writer.note(window::OPENED, &[], true);
        }
        pause::set_paused(!is_open && self.captures.permit().is_some());
        if was_open && !is_open {
            thread.writer.note(window::CLOSED, &[], true);
        }
    }
}

impl Hook for Windows {
    fn interest(&self, function: &Function) -> Option<Interest> {
        let is_edge = matches!(function.id, id::cuProfilerStart | id::cuProfilerStop);
        (is_edge || self.captures.interest(function).is_some()).then_some(Interest::Calls)
    }

    /// The hook that follows captures has had its turn.
    fn after(&self, visit: &mut Visit) {
        let function = visit.call.function.id;
        self.change(visit.thread, |openers| match function {
            id::cuProfilerStart => openers.profiler = true,
            id::cuProfilerStop => openers.profiler = false,
            _ => {}
        });
    }
}
