//! Counts each call once: in the tally that `cutape offload` shares, or else in one that is printed at exit.

use crate::os::process::{self, SavedFlags};
use crate::settings::SETTINGS;
use blas_shared::tally::{Tally, ThreadCounters};
use blas_shared::tally_memory;
use std::cell::Cell;
use std::ops::Range;
use std::ptr::{from_ref, null_mut};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::*};

static TALLY: AtomicPtr<Tally> = AtomicPtr::new(null_mut());
static IS_SHARED: AtomicBool = AtomicBool::new(false);

/// A CBLAS call that may still be running. Netlib's CBLAS calls the Fortran routine, which is us again.
#[derive(Clone, Copy)]
pub struct CblasCall {
    /// The addresses of the library that serves it.
    pub library: &'static Range<usize>,
    /// Where on the stack its return address lies.
    pub base: usize,
    pub caller: usize,
}

/// What a thread keeps between calls. It is one variable, so that a small call looks up only one.
pub struct Thread {
    pub counters: Cell<Option<&'static ThreadCounters>>,
    /// Whether we are calling the program's BLAS ourselves.
    pub is_nested: Cell<bool>,
    pub last_cblas: Cell<Option<CblasCall>>,
}

/// Gives the counters back when their thread ends.
struct ThreadEnd;

impl Drop for ThreadEnd {
    fn drop(&mut self) {
        if let Some(counters) = THREAD.with(|thread| thread.counters.take()) {
            counters.is_taken.store(false, Release);
        }
    }
}

thread_local! {
    pub static THREAD: Thread = const {
        Thread {
            counters: Cell::new(None),
            is_nested: Cell::new(false),
            last_cblas: Cell::new(None),
        }
    };
    static THREAD_END: ThreadEnd = const { ThreadEnd };
}

impl Thread {
    #[inline]
    pub fn counters(&self) -> &'static ThreadCounters {
        self.counters.get().unwrap_or_else(|| self.claim())
    }

    #[cold]
    fn claim(&self) -> &'static ThreadCounters {
        let _flags = SavedFlags::save();
        // A thread that is already ending keeps its counters for good.
        let _ = THREAD_END.try_with(|_| {});
        let counters = tally().claim();
        self.counters.set(Some(counters));
        counters
    }
}

pub fn tally() -> &'static Tally {
    if TALLY.load(Acquire).is_null() {
        let fresh = (tally_memory::attach().inspect(|_| IS_SHARED.store(true, Relaxed)))
            .or_else(tally_memory::private)
            .unwrap_or_else(|| process::give_up("no memory is left to count BLAS calls in"));
        let _ = TALLY.compare_exchange(null_mut(), from_ref(fresh).cast_mut(), AcqRel, Acquire);
    }
    // SAFETY: it came from a static reference.
    unsafe { &*TALLY.load(Acquire) }
}

/// Makes a forked child count only its own calls.
pub fn reset_in_child() {
    THREAD.with(|thread| thread.counters.set(None));
    if !IS_SHARED.load(Relaxed) {
        TALLY.store(null_mut(), Release);
    }
}

/// A shared tally is printed by `cutape offload`.
pub fn print_own_table() {
    if !TALLY.load(Acquire).is_null() && !IS_SHARED.load(Relaxed) && !SETTINGS.quiet {
        process::print(&tally().table());
    }
}
