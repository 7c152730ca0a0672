//! `--sync`: waits for each launch, so that a fault is pinned on it.

use crate::hooks::shared::graphs::stepping::KernelWatcher;
use crate::hooks::shared::launches::Launch;
use crate::hooks::shared::stream::{Halt, Stream};
use crate::hooks::shared::{Shared, graph_captures::GraphCaptures, stream_handle::StreamHandle};
use crate::record::hook::{Hook, Interest, Visit};
use cuda_api::{Call, Function, Role};
use cuda_types::CUresult;
use std::fmt::Display;

struct Wait {
    captures: &'static GraphCaptures,
    /// Launches between windows are not waited for.
    has_pauses: bool,
}

/// Kept by a launch once a wait has failed, after which no later kernel is to blame.
struct Failed {
    is_reported: bool,
}

pub fn hook(shared: &'static Shared) -> Option<impl Hook + KernelWatcher> {
    shared.options.sync.then(|| Wait {
        captures: shared.graph_captures(),
        has_pauses: shared.options.from_profiler,
    })
}

/// The streams that a launch goes to: one, unless it spans devices.
fn streams(call: &Call) -> Vec<StreamHandle> {
    match call.named("launchParamsList") {
        Some(list) => list
            .items()
            .filter_map(|one| one.field("hStream")?.number())
            .map(|word| StreamHandle(call.function.explicit_stream(word)))
            .collect(),
        None => vec![StreamHandle::of(call)],
    }
}

/// Says what came of waiting for `what`. Readers know a fault by the start of its remark.
fn report(visit: &mut Visit, what: &str, waited: Result<(), Halt>) {
    match waited {
        Ok(()) => {}
        Err(Halt::Failed(status)) if status.is(CUresult::CUDA_ERROR_DEINITIALIZED) => {}
        Err(Halt::Failed(status)) => {
            visit.thread.tracker.marks.notice_failure(status.0);
            visit.remark(&format!("--sync: waiting for {what} gave {status}"));
            if !visit.open.wanted {
                let name = visit.call.function.name;
                let text =
                    format!("--sync: waiting for a {name} that is filtered out gave {status}");
                visit.thread.store.warn(text);
            }
        }
        Err(halt @ Halt::Capturing) => visit.remark(&format!("not waited for: {halt}")),
    }
}

impl Hook for Wait {
    fn interest(&self, function: &Function) -> Option<Interest> {
        (function.does(Role::Launch) || function.does(Role::LaunchGraph)).then_some(Interest::Calls)
    }

    fn before(&self, visit: &mut Visit) {
        let has_failed =
            |stream| matches!(Stream::idle(self.captures, stream), Err(Halt::Failed(_)));
        if self.has_pauses && streams(visit.call).into_iter().any(has_failed) {
            visit.keep(Failed { is_reported: true });
        }
    }

    fn after(&self, visit: &mut Visit) {
        let is_reported = visit.take().is_some_and(|one: Failed| one.is_reported);
        if is_reported || !visit.call.succeeded() {
            return;
        }
        let wait = |stream| Stream::idle(self.captures, stream).map(drop);
        report(
            visit,
            "this launch",
            streams(visit.call).into_iter().try_for_each(wait),
        );
    }
}

impl KernelWatcher for Wait {
    fn wants(&self, _: &Launch) -> bool {
        true
    }

    fn refuse(&self, visit: &mut Visit, _: &[&Launch], why: &dyn Display) {
        visit.remark(&format!("its kernels are not waited for one by one: {why}"));
    }

    /// A copy before the kernel can fault too.
    fn before_kernel(&self, visit: &mut Visit, launch: &Launch) {
        if let Some(failed) = visit.take::<Failed>() {
            visit.keep(failed);
        } else if let Err(Halt::Failed(_)) = Stream::idle(self.captures, launch.stream) {
            visit.keep(Failed { is_reported: false });
        }
    }

    fn after_kernel(&self, visit: &mut Visit, launch: &Launch, _: Result<(), Halt>) {
        if let Some(failed) = visit.take::<Failed>() {
            visit.keep(failed);
        } else if let Err(halt @ Halt::Failed(_)) = Stream::idle(self.captures, launch.stream) {
            let node = launch.in_graph.map_or(0, |place| place.node);
            report(visit, &format!("kernel {node} of this graph"), Err(halt));
            visit.keep(Failed { is_reported: true });
        }
    }
}
