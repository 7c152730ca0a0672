//! Puts progress marks around each launch of a graph, and watches the calls that limit marks.
//!
//! Kernels get their marks on their fast path.

use crate::fast::marks::{self, GRAPH, Pending, Target};
use crate::hooks::shared::Shared;
use crate::record::hook::{Hook, Interest, Visit};
use crate::track::marks::board::BOARD;
use cuda_api::{Function, Role};
use std::sync::atomic::Ordering;

struct Marks;

pub fn hook(shared: &'static Shared) -> Option<impl Hook> {
    shared.tracker.marks.is_on().then_some(Marks)
}

/// What a call with this role changes for marks.
fn effect(role: &Role) -> Option<fn()> {
    match role {
        Role::Init => Some(|| BOARD.queues.count_them()),
        Role::CreateStream(_) | Role::CreateGreenStream(..) => Some(|| BOARD.queues.add_stream()),
        Role::EndContext | Role::ReleasePrimary(_) => {
            Some(|| _ = BOARD.endings.fetch_add(1, Ordering::Relaxed))
        }
        _ => None,
    }
}

impl Hook for Marks {
    fn interest(&self, function: &Function) -> Option<Interest> {
        let roles = [Role::LaunchGraph, Role::BeginCapture, Role::EndCapture];
        match roles.into_iter().any(|role| function.does(role)) {
            true => Some(Interest::Calls),
            false => (function.roles.iter().find_map(effect)).map(|_| Interest::Returns),
        }
    }

    fn before(&self, visit: &mut Visit) {
        let function = visit.call.function;
        if !function.does(Role::LaunchGraph) {
            let begins = function.does(Role::BeginCapture);
            BOARD.captures.fetch_add(begins.into(), Ordering::Relaxed);
            return;
        }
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
        let roles = visit.call.function.roles.iter();
        roles.filter_map(effect).for_each(|apply| apply());
        // A capture that ends in a failure stays counted, which costs only time.
        if status == 0 && visit.call.function.does(Role::EndCapture) {
            let one_less = |captures: u32| captures.checked_sub(1);
            _ = (BOARD.captures).fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_less);
        }
        if let Some(pending) = visit.take::<Pending>() {
            pending.finish(visit.thread, status);
        }
    }
}
