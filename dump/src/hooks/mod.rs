//! The options that take part in calls. Each is one file or folder, and one line of [`chosen`].

mod backtrace;
mod capture;
mod checksums;
mod compute_capability;
mod copy_data;
mod core_dump;
mod driver_log;
mod gpu_time;
mod graphs;
mod inject;
mod keep;
mod lean;
mod marks;
mod replayable;
mod replayed;
mod shared;
mod snapshot;
mod sync;
mod unknown_python;
pub mod windows;

pub use shared::capsule_requests::CapsuleRequests;

use crate::record::hook::Hook;
use crate::track::Tracker;

/// The hooks of the options that are on, in the order in which they act before a call.
pub fn chosen(tracker: &'static Tracker) -> Vec<&'static dyn Hook> {
    fn leak(hook: Option<impl Hook + 'static>) -> Option<&'static dyn Hook> {
        Some(Box::leak(Box::new(hook?)))
    }
    let shared = &*Box::leak(Box::new(shared::Shared::new(tracker)));
    lean::apply(shared.options);
    let hooks = [
        Some(shared.graph_capture_hook()),
        windows::hook(shared),
        leak(keep::hook(shared)),
        leak(compute_capability::hook(shared)),
        leak(marks::hook(shared)),
        shared.graphs().watched_by(sync::hook(shared)),
        shared.graphs().watched_by(snapshot::hook(shared)),
        shared.graphs().watched_by(capture::hook(shared)),
        leak(copy_data::hook(shared)),
        leak(backtrace::hook(shared)),
        leak(core_dump::hook(shared)),
        leak(driver_log::hook()),
        leak(unknown_python::hook()),
        // A call that this fails never reaches the hooks below.
        leak(inject::hook(shared)),
        leak(replayable::hook(shared)),
        checksums::hook(shared),
        leak(replayed::hook()),
        // Nor does a call that this makes in its own way.
        leak(graphs::hook(shared)),
        leak(gpu_time::hook(shared)),
    ];
    hooks.into_iter().flatten().collect()
}
