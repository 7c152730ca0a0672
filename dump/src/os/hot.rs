//! The statics that frequent calls read, side by side on one page.
//!
//! Between two calls the program pushes our pages out of the processor's address caches, and in a
//! virtual machine each costs more to find again than a query's whole record. For that reason the
//! code of frequent calls lies together too, in the section `cutape_hot`. What options add to each
//! launch lies in `cutape_glances`.

use cuda_api::FUNCTION_COUNT;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU8, AtomicU64, AtomicUsize};

#[repr(C, align(4096))]
pub struct Hot {
    /// Where a thread's variables lie from its pointer, if that is the same in every thread. Else 0.
    pub local_offset: AtomicIsize,
    /// Grows when a kernel's handle may have come to mean something else.
    pub generation: AtomicU64,
    /// Added to the processor's counter, to undo its jumps.
    pub tick_offset: AtomicU64,
    /// See `os::pause`.
    pub is_paused: AtomicBool,
    pub may_skip: AtomicBool,
    /// The most that a hook does with a launch on the fast path, as a `record::hook::Glances`.
    pub glances: AtomicU8,
    /// Each call gets a line of text.
    pub has_log: AtomicBool,
    /// A bit for each function, by id: outside a pause, and in one.
    pub skipped: [[AtomicU64; FUNCTION_COUNT.div_ceil(64)]; 2],
    /// Which fast path each function may take, by id.
    pub fast_paths: [AtomicU8; FUNCTION_COUNT],
    /// The address of each real function, by id.
    pub real: [AtomicUsize; FUNCTION_COUNT],
}

pub static HOT: Hot = Hot {
    local_offset: AtomicIsize::new(0),
    generation: AtomicU64::new(0),
    tick_offset: AtomicU64::new(0),
    is_paused: AtomicBool::new(false),
    may_skip: AtomicBool::new(false),
    glances: AtomicU8::new(0),
    has_log: AtomicBool::new(false),
    skipped: [const { [const { AtomicU64::new(0) }; FUNCTION_COUNT.div_ceil(64)] }; 2],
    fast_paths: [const { AtomicU8::new(0) }; FUNCTION_COUNT],
    real: [const { AtomicUsize::new(0) }; FUNCTION_COUNT],
};
