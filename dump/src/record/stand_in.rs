//! Tells of a call while its record is still being built.

use crate::record::{open_call::OpenCall, python, thread::Thread};
use trace_format::record::NOT_YET_MADE;

/// Does work that a call's beginning waits for, and that may take long, hang or crash. Meanwhile the
/// trace has the call with the body so far, and says what we are `doing`. The whole record then takes
/// its place, with a time that leaves the work out.
#[cold]
pub fn during<R>(
    thread: &mut Thread,
    open: &mut OpenCall,
    doing: &str,
    work: impl FnOnce() -> R,
) -> R {
    let stand_in = (open.wanted && !open.is_late).then(|| {
        let remark = format!("{NOT_YET_MADE}: cutape was {doing}");
        (thread.writer).begin_tentatively(thread.body.bytes(), &remark)
    });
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
