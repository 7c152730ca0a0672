//! Lets hooks do some last work when the process exits.

use crate::record::process;
use crate::{fast, os};
use std::sync::atomic::{AtomicU32, Ordering};

/// Has every hook's `at_exit` run. Handlers run last first, so a request that is made after `cuInit`
/// is served before the driver shuts down.
pub fn request_at_exit() {
    static OWNER: AtomicU32 = AtomicU32::new(0);
    extern "C" fn serve() {
        // A forked child inherits the handler, and may have made no call of its own.
        if OWNER.load(Ordering::Relaxed) == std::process::id()
            && let Some(process) = process::started()
        {
            fast::attach(|| process);
            for hook in &process.hooks {
                process.with(|thread| os::on_own_stack(|| hook.at_exit(thread)));
            }
        }
    }
    if OWNER.swap(std::process::id(), Ordering::Relaxed) != std::process::id() {
        os::process::at_exit(serve);
    }
}
