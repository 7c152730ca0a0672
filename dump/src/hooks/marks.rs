//! Puts progress marks around each launch of a graph. Kernels get theirs on their fast path.

use crate::fast::marks::{self, GRAPH, Pending, Target};
use crate::hooks::shared::Shared;
use crate::record::hook::{Hook, Interest, Visit};
use cuda_api::{Function, Role};

struct AroundGraphs;

pub fn hook(shared: &'static Shared) -> Option<impl Hook> {
    shared.tracker.marks.is_on().then_some(AroundGraphs)
}

impl Hook for AroundGraphs {
    fn interest(&self, function: &Function) -> Option<Interest> {
        function.does(Role::LaunchGraph).then_some(Interest::Calls)
    }

    fn before(&self, visit: &mut Visit) {
        let target = Target {
            stream: visit.call.stream(),
            kernel: GRAPH,
            is_dependent: false,
        };
        if let Some(pending) = marks::before(visit.thread, target) {
            visit.keep(pending);
        }
    }

    fn returned(&self, visit: &mut Visit, status: u32) {
        if let Some(pending) = visit.take::<Pending>() {
            pending.finish(visit.thread, status);
        }
    }
}
