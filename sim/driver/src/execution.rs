//! Does the work of streams, and waits for it.
//!
//! Work behind a kernel that hangs, or after a fault, is accepted and never done. Only waits report
//! the fault.

use crate::entry_point::Status;
use crate::errors::NOT_READY;
use crate::handles::Handle;
use crate::stalls::Outcome;
use crate::state::state;

/// Does work now, outside the lock, unless its stream has stopped.
pub fn perform(stream: Handle, work: impl FnOnce() -> Status<Outcome>) -> Status {
    if state()?.stalls.query(stream).is_err() {
        return Ok(());
    }
    let outcome = work()?;
    if outcome != Outcome::Done {
        state()?.stalls.add(stream, outcome);
    }
    Ok(())
}

/// Turns a query into a wait.
pub fn wait(query: impl Fn() -> Status) -> Status {
    loop {
        match query() {
            Err(NOT_READY) => std::thread::sleep(std::time::Duration::from_millis(10)),
            status => return status,
        }
    }
}
