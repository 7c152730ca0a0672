//! Tells of a call while its record is still being built.

use crate::record::{open_call::OpenCall, python, thread::Thread};

/// Does work that a call's beginning waits for, and that may take long, hang or crash. Meanwhile the
/// trace has the call with the body so far. The whole record then takes its place, with a time that
/// leaves the work out.
#[cold]
pub fn during<R>(thread: &mut Thread, open: &mut OpenCall, work: impl FnOnce() -> R) -> R {
    let is_needed = open.wanted && !open.recorded;
    let stand_in = is_needed.then(|| thread.writer.begin_tentatively(thread.body.bytes()));
    let Some(stand_in) = stand_in.flatten() else {
        return work();
    };
    // After a panic it stays, and gets the call's return.
    open.recorded = true;
    python::began(thread, open);
    let stand_in = thread.writer.widen(stand_in);
    let result = work();
    open.recorded = !thread.writer.withdraw(stand_in);
    result
}
