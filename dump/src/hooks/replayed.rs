//! Lets `cutape replay` record a run as the original program made it.
//!
//! The replay makes its own allocations past the recorder, at the recorded addresses, and has no
//! Python frames. So it tells the recorder of both, before each call.

use crate::record::hook::{Hook, Interest, Visit};
use cuda_api::{Function, Role};
use trace_options::environment::REPLAY_VARIABLE;

struct Replayed;

pub fn hook() -> Option<impl Hook> {
    std::env::var_os(REPLAY_VARIABLE).map(|_| Replayed)
}

impl Hook for Replayed {
    fn interest(&self, function: &Function) -> Option<Interest> {
        (!function.roles.is_empty() && !function.does(Role::Query)).then_some(Interest::Calls)
    }

    fn before(&self, visit: &mut Visit) {
        let told = visit.thread.told;
        if told.stack.is_known() && visit.open.recorded {
            visit.thread.writer.python_stack(told.stack);
        }
        if told.is_made {
            visit.open.injected = Some(0);
        }
    }
}
