//! The model of the running process's allocations, which is kept only if an option needs it.

use crate::os::{cpu, lock};
use cuda_api::{Call, Function};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use trace_model::{Model, Moment};

/// The lock is never held across a driver call.
#[derive(Default)]
pub struct Allocations {
    is_needed: AtomicBool,
    model: Mutex<Model>,
}

impl Allocations {
    /// Has the model kept. Only at start-up.
    pub fn require(&self) {
        self.is_needed.store(true, Ordering::Relaxed);
    }

    /// Whether a function's calls must be applied.
    pub fn follows(&self, function: &Function) -> bool {
        self.is_needed.load(Ordering::Relaxed) && Model::affects(function)
    }

    pub fn read<R>(&self, work: impl FnOnce(&Model) -> R) -> R {
        work(&lock(&self.model))
    }

    /// Applies a call, and has `record` write its return with the given time, as one step. So a
    /// checkpoint holds the call exactly if that time is not after the checkpoint's.
    pub fn apply(&self, call: &Call, tid: u32, start: u64, record: impl FnOnce(u64)) {
        let mut model = lock(&self.model);
        let end = cpu::ordered_ticks();
        record(end);
        model.apply(call, Moment { tid, start, end });
    }
}
