//! Records what a caching allocator does.

use crate::os::pause;
use crate::record::process::{self, Process};
use crate::record::thread::Thread;
use cuda_api::id;
use trace_model::BlockChange;

/// In a pause, only blocks from this size on get a stack. They hold the memory, and are few.
const PLACED_IN_PAUSE_BYTES: u64 = 1 << 20;

/// Whether the trace is to hold blocks. They mean nothing without the allocations that they lie in.
pub fn are_wanted(process: &Process) -> bool {
    process.plans[usize::from(id::cuMemAlloc_v2)].wanted
        && process.tracker.settings.options.follows_blocks()
}

/// The id of the Python stack that goes with a change, or 0.
#[inline(always)]
pub fn stack(thread: &Thread, change: BlockChange) -> u32 {
    let is_small = matches!(change, BlockChange::Made { size, .. } if size < PLACED_IN_PAUSE_BYTES);
    match change.has_stack() && !(is_small && pause::is_paused()) {
        true => thread.python_stack().0,
        false => 0,
    }
}

/// Takes a change on the thread that made it, which must have been given its state.
pub fn announce(change: BlockChange) {
    let Some(process) = process::started() else {
        return;
    };
    let (allocations, is_wanted) = (&process.tracker.allocations, are_wanted(process));
    let done = process.with(|thread| {
        let (stack, tid) = (stack(thread, change), thread.writer.tid);
        allocations.change_blocks(change, stack, tid, || {
            if is_wanted {
                change.encode(stack, |kind, words| thread.writer.note(kind, words, true));
            }
        });
    });
    // A reader that missed a block would take its users for users of freed memory.
    if let Some(file) = process.tracker.store.calls().filter(|_| done.is_none()) {
        file.own_up_to_lost_note();
    }
}
