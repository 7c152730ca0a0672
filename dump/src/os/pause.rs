//! The switch that leads some functions' calls past the recorder, outside a window of recording.

use crate::os::hot::HOT;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static RESUMPTIONS: AtomicU64 = AtomicU64::new(0);

/// Whether recording is paused.
#[inline(always)]
pub fn is_paused() -> bool {
    HOT.is_paused.load(Relaxed)
}

pub fn set_paused(is_paused: bool) {
    if HOT.is_paused.swap(is_paused, Relaxed) && !is_paused {
        RESUMPTIONS.fetch_add(1, Relaxed);
    }
}

/// How many pauses have ended. If it has grown, work may have run unseen.
pub fn resumptions() -> u64 {
    RESUMPTIONS.load(Relaxed)
}

/// Has the function with this id skipped whenever recording is paused.
pub fn allow_skipping(id: u16) {
    HOT.skipped_in_pause[usize::from(id / 64)].fetch_or(1 << (id % 64), Relaxed);
}

/// Whether a call of the function with this id goes straight to the driver now.
#[inline(always)]
pub fn skips(id: u16) -> bool {
    is_paused() && HOT.skipped_in_pause[usize::from(id / 64)].load(Relaxed) >> (id % 64) & 1 == 1
}
