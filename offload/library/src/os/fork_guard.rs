//! Keeps forks and the exit away from threads that are inside the loader, the driver or cuBLAS.
//!
//! A child inherits their locks as they are, and their exit handlers take those locks.

use super::process::wait_while;
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// The threads that hold a guard, plus `ONE_FORK` for each fork under way.
static STATE: AtomicUsize = AtomicUsize::new(0);
const ONE_FORK: usize = 1 << 32;

thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });

/// While one lasts, a fork or exit in another thread waits.
pub struct ForkGuard(());

impl ForkGuard {
    pub fn hold() -> Self {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            let admit = |state| (state < ONE_FORK).then_some(state + 1);
            while STATE.fetch_update(SeqCst, SeqCst, admit).is_err() {
                wait_while(|| STATE.load(SeqCst) >= ONE_FORK);
            }
        }
        Self(())
    }
}

impl Drop for ForkGuard {
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            STATE.fetch_sub(1, SeqCst);
        }
    }
}

pub fn is_held_by_others() -> bool {
    STATE.load(SeqCst) % ONE_FORK > DEPTH.get().min(1)
}

pub fn before_fork() {
    STATE.fetch_add(ONE_FORK, SeqCst);
    // The driver may fork for its own ends, while others wait for it.
    if DEPTH.get() == 0 {
        wait_while(is_held_by_others);
    }
    // Other libraries' fork handlers may come through here.
    DEPTH.set(DEPTH.get() + 1);
}

pub fn in_parent() {
    DEPTH.set(DEPTH.get() - 1);
    STATE.fetch_sub(ONE_FORK, SeqCst);
}

pub fn in_child() {
    DEPTH.set(DEPTH.get() - 1);
    STATE.store(DEPTH.get().min(1), SeqCst);
}
