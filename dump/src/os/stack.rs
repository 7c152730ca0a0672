//! Runs deep work on stacks of our own: the program's thread, fiber or handler may have very little.

use crate::os::signals::{self, BlockedSignals};
use crate::os::{pages, threads};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

/// Enough for our parsers, and for a driver that compiles a kernel when we ask about it.
const BYTES: usize = 16 << 20;
/// For a process that is short of memory.
const SMALL_BYTES: usize = 1 << 20;

/// Stacks of the full size that are not in use.
static IDLE: [AtomicPtr<u8>; 8] = [const { AtomicPtr::new(null_mut()) }; 8];

struct Stack {
    start: *mut u8,
    bytes: usize,
}

impl Stack {
    fn take() -> Option<Self> {
        let of = |bytes, start| Self { start, bytes };
        for slot in &IDLE {
            let start = slot.swap(null_mut(), Ordering::Acquire);
            if !start.is_null() {
                return Some(of(BYTES, start));
            }
        }
        let Some(start) = pages::map(BYTES, libc::MAP_STACK | libc::MAP_NORESERVE) else {
            return Some(of(
                SMALL_BYTES,
                pages::map(SMALL_BYTES, 0).or_else(|| pages::spare(SMALL_BYTES))?,
            ));
        };
        let saved = threads::errno().get();
        // SAFETY: the mapping is new. Its lowest page becomes the guard.
        unsafe {
            libc::madvise(start.cast(), BYTES, libc::MADV_NOHUGEPAGE);
            libc::mprotect(start.cast(), pages::size(), libc::PROT_NONE);
        }
        threads::errno().set(saved);
        Some(of(BYTES, start))
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        let keep = |slot: &AtomicPtr<u8>| {
            (slot.compare_exchange(null_mut(), self.start, Ordering::Release, Ordering::Relaxed))
                .is_ok()
        };
        if !(self.bytes == BYTES && IDLE.iter().any(keep)) {
            // SAFETY: the pages are ours, and nothing runs on them any more.
            unsafe { pages::give_back(self.start, self.bytes) };
        }
    }
}

/// Runs work on a stack of ours. It may wait for the GPU, so signals arrive as usual.
pub fn on_own_stack<R>(work: impl FnOnce() -> R) -> R {
    let (mut work, mut result) = (Some(work), None);
    switch(&mut || result = work.take().map(|work| work()));
    result.expect("the work has run")
}

/// Runs file operations or a parser on a stack of ours, [shielded](signals::Shield) from signals
/// and cancellation.
pub fn uninterrupted<R>(work: impl FnOnce() -> R) -> R {
    let _shield = signals::Shield::raise(!threads::local().on_own_stack.get());
    on_own_stack(work)
}

#[inline(never)]
fn switch(work: &mut dyn FnMut()) {
    let on_own_stack = &threads::local().on_own_stack;
    if on_own_stack.get() {
        return work();
    }
    let _exclusive = threads::Exclusive::begin();
    let Some(stack) = Stack::take() else {
        return work();
    };
    // The kernel would take that stack for unused, and start the next handler over this one.
    let _blocked = signals::is_on_signal_stack().then(BlockedSignals::all);
    on_own_stack.set(true);
    // SAFETY: the stack is aligned and ours alone, and no panic leaves it.
    let ended = unsafe {
        psm::on_stack(stack.start, stack.bytes, || {
            catch_unwind(AssertUnwindSafe(work))
        })
    };
    on_own_stack.set(false);
    ended.unwrap_or_else(|panic| resume_unwind(panic));
}
