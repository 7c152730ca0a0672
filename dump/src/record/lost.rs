//! Makes a call that cannot be recorded, and owns up to what its absence leaves in doubt.

use crate::os::threads;
use crate::record::{roles, thread};
use crate::track::Tracker;
use cuda_api::{Function, Role};
use cuda_types::CUresult;

#[cold]
#[inline(never)]
pub fn make(tracker: &Tracker, function: &Function, call: &dyn Fn() -> u32) -> u32 {
    if threads::local().in_own_call.get() {
        return call();
    }
    let count = || (tracker.store.calls()).map(|calls| calls.count_lost_call());
    // One such call would otherwise keep readers from judging a whole run.
    if thread::current().is_interrupted() && only_asks(function) {
        let status = call();
        if !is_uneventful(function, status) {
            count();
        }
        return status;
    }
    count();
    let status = call();
    if function.roles.iter().any(roles::changes_handles) {
        tracker.kernels.doubt_all();
    }
    status
}

fn only_asks(function: &Function) -> bool {
    function.does(Role::Query) || (function.roles.is_empty() && function.name.contains("Get"))
}

/// Whether the answer to a question tells a reader nothing: it is no error, and ends no wait.
fn is_uneventful(function: &Function, status: u32) -> bool {
    let waits = |role: &Role| matches!(role, Role::WaitForStream | Role::WaitForEvent(_));
    match function.roles.iter().any(waits) {
        true => status == CUresult::CUDA_ERROR_NOT_READY.0,
        false => status == 0,
    }
}
