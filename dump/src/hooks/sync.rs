//! `--sync`: waits for each launch, so that a fault is pinned on it.

use crate::hooks::shared::stream::{Halt, Stream};
use crate::hooks::shared::{Shared, graph_captures::GraphCaptures, stream_handle::StreamHandle};
use crate::record::hook::{Hook, Interest, Visit};
use cuda_api::{Call, Function, Role};
use cuda_types::CUresult;

struct Wait(&'static GraphCaptures);

pub fn hook(shared: &'static Shared) -> Option<impl Hook> {
    shared.options.sync.then(|| Wait(shared.graph_captures()))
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

impl Hook for Wait {
    fn interest(&self, function: &Function) -> Option<Interest> {
        (function.does(Role::Launch) || function.does(Role::LaunchGraph)).then_some(Interest::Calls)
    }

    /// Readers know a fault by the start of its remark.
    fn after(&self, visit: &mut Visit) {
        if !visit.call.succeeded() {
            return;
        }

        let wait = |stream| Stream::idle(self.0, stream).map(drop);
        match streams(visit.call).into_iter().try_for_each(wait) {
            Ok(()) => {}
            Err(Halt::Failed(status)) if status.is(CUresult::CUDA_ERROR_DEINITIALIZED) => {}
            Err(Halt::Failed(status)) => {
                visit.remark(&format!("--sync: waiting for this launch gave {status}"));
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
}
