//! The switch that leads some functions' calls past the recorder: in a pause, or always.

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
    skip_when(true, id);
}

/// Has it skipped from now on.
pub fn skip_always(id: u16) {
    skip_when(true, id);
    skip_when(false, id);
}

fn skip_when(is_paused: bool, id: u16) {
    word(is_paused, id).fetch_or(1 << (id % 64), Relaxed);
    HOT.may_skip.store(true, Relaxed);
}

#[inline(always)]
fn word(is_paused: bool, id: u16) -> &'static AtomicU64 {
    &HOT.skipped[usize::from(is_paused)][usize::from(id / 64)]
}

/// Whether a call of the function with this id goes straight to the driver now.
#[inline(always)]
pub fn skips(id: u16) -> bool {
    HOT.may_skip.load(Relaxed) && word(is_paused(), id).load(Relaxed) >> (id % 64) & 1 == 1
}
