//! Keeps forks and the exit away from threads that are inside the loader, the driver or cuBLAS.
//!
//! A child inherits their locks as they are, and their exit handlers take those locks.

use crate::process::wait_while;
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// The threads that are inside, and `CLOSED` for each fork under way.
static GATE: AtomicUsize = AtomicUsize::new(0);
const CLOSED: usize = 1 << 32;

thread_local!(static DEPTH: Cell<usize> = const { Cell::new(0) });

/// While one lasts, this thread is inside.
pub struct Inside(());

impl Inside {
    pub fn enter() -> Self {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            let admit = |gate| (gate < CLOSED).then_some(gate + 1);
            while GATE.fetch_update(SeqCst, SeqCst, admit).is_err() {
                wait_while(|| GATE.load(SeqCst) >= CLOSED);
            }
        }
        Self(())
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            GATE.fetch_sub(1, SeqCst);
        }
    }
}

pub fn has_others() -> bool {
    GATE.load(SeqCst) % CLOSED > DEPTH.get().min(1)
}

pub fn before_fork() {
    GATE.fetch_add(CLOSED, SeqCst);
    // The driver may fork for its own ends, while others wait for it.
    if DEPTH.get() == 0 {
        wait_while(has_others);
    }
    // Other libraries' fork handlers may come through here.
    DEPTH.set(DEPTH.get() + 1);
}

pub fn in_parent() {
    DEPTH.set(DEPTH.get() - 1);
    GATE.fetch_sub(CLOSED, SeqCst);
}

pub fn in_child() {
    DEPTH.set(DEPTH.get() - 1);
    GATE.store(DEPTH.get().min(1), SeqCst);
}
