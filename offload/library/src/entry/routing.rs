//! Offers large calls to the GPU, and counts and passes on those that stay on the CPU.

use super::frame::{Frame, REGISTERS, Timing};
use super::table::{ENTRIES, Entry, Route};
use crate::counters::{CblasCall, THREAD, Thread};
use crate::host_blas::Binding;
use crate::offload::{self, Outcome};
use crate::os::process;
use std::sync::atomic::Ordering::Relaxed;

/// Reading the clock would cost a small call more than all else, so one in so many is timed.
const SAMPLE: u64 = 61;

/// What the assembly does next.
#[repr(C)]
pub struct Next {
    /// The function that takes the call; with 0 it is done, and the frame holds the results.
    function: usize,
    /// With 0, jump there. Otherwise call it with this many words from the stack, then `after_call`.
    stack_words: usize,
}

const fn jump(function: usize) -> Next {
    Next {
        function,
        stack_words: 0,
    }
}

#[inline]
fn note_cblas(thread: &Thread, frame: &Frame, binding: &Binding) {
    thread.last_cblas.set(Some(CblasCall {
        library: &binding.library.span,
        base: frame.base(),
        caller: frame.caller(),
    }));
}

/// Whether this call comes from the library of a CBLAS call whose frame is still there.
fn is_within(outer: CblasCall, frame: &Frame) -> bool {
    outer.library.contains(&frame.caller())
        && (1..2048).contains(&outer.base.wrapping_sub(frame.base()))
        // SAFETY: the address is on this stack, a little above us.
        && unsafe { *(outer.base as *const usize) } == outer.caller
}

/// Passes on a small call that needs only counting, and leaves every other to `slow_path`.
///
/// # Safety
/// The frame must be of a call to the entry of that number, with arguments as BLAS requires them.
pub unsafe extern "C" fn before_call(frame: Frame, number: usize) -> Next {
    // SAFETY: it has no destructor, so it is there for as long as this thread runs.
    let thread = unsafe { &*THREAD.with(std::ptr::from_ref::<Thread>) };
    let entry = &ENTRIES[number];
    if let Some(route) = entry.route(frame.caller())
        && let Some(counters) = thread.counters.get()
        // SAFETY: the frame is of a call to this entry.
        && route.threshold.is_small(unsafe { entry.size(&frame) })
        && !thread.is_nested.get()
        && (entry.is_cblas || thread.last_cblas.get().is_none())
    {
        let calls = &counters.routines[usize::from(entry.routine.0)].calls;
        let count = calls.load(Relaxed) + 1;
        if count > SAMPLE && !count.is_multiple_of(SAMPLE) {
            calls.store(count, Relaxed);
            if entry.is_cblas {
                note_cblas(thread, &frame, &route.binding);
            }
            return jump(route.binding.function);
        }
    }
    // SAFETY: the frame is of a call to this entry.
    unsafe { slow_path(frame, entry, thread) }
}

/// # Safety
/// The frame must be of a call to that entry, with arguments as BLAS requires them.
#[cold]
#[inline(never)]
unsafe extern "C" fn slow_path(mut frame: Frame, entry: &Entry, thread: &Thread) -> Next {
    let caller = frame.caller();
    let Route { binding, threshold } = entry
        .route(caller)
        .unwrap_or_else(|| entry.add_route(caller));
    if thread.is_nested.get() {
        return jump(binding.function);
    }
    if entry.is_cblas {
        note_cblas(thread, &frame, binding);
    } else if (thread.last_cblas.take()).is_some_and(|outer| is_within(outer, &frame)) {
        return jump(binding.function);
    }
    // SAFETY: the frame is of a call to this entry.
    let size = unsafe { entry.size(&frame) };
    let (mut weight, mut estimate, is_small) = (1, None, threshold.is_small(size));
    if !is_small {
        // SAFETY: the entry takes that many words, and they are as BLAS requires them.
        unsafe {
            let given = frame.arguments(entry.words.into());
            match offload::try_on_gpu(binding, &given) {
                Outcome::Done(result) => return give_result(entry, frame, &given.words, result),
                Outcome::ForCpu(to_time) => estimate = to_time,
            }
        }
    }
    let calls = &thread.counters().routines[usize::from(entry.routine.0)].calls;
    let count = calls.load(Relaxed) + 1;
    calls.store(count, Relaxed);
    if is_small && count > SAMPLE {
        if !count.is_multiple_of(SAMPLE) {
            return jump(binding.function);
        }
        weight = SAMPLE;
    }
    if binding.is_substitute {
        // SAFETY: the binding is of this entry.
        unsafe { frame.widen_integers(binding) };
    }
    frame.saved().timing.write(Timing {
        binding,
        threshold,
        size,
        weight,
        estimate,
        start: process::now(),
    });
    Next {
        function: binding.function,
        stack_words: usize::from(entry.words).saturating_sub(REGISTERS).max(1),
    }
}

/// # Safety
/// If CBLAS returns a complex number, the word after the routine's arguments must point to room for it.
unsafe fn give_result(entry: &Entry, mut frame: Frame, words: &[usize], result: [u64; 2]) -> Next {
    let (routine, saved) = (entry.routine, frame.saved());
    saved.floats = result;
    // Only the searches return an integer, which CBLAS counts from 0.
    (saved.result).write((result[0] as usize).saturating_sub(entry.is_cblas.into()));
    if entry.is_cblas && routine.returns_complex() {
        let place = words[routine.arguments().len()] as *mut u8;
        // SAFETY: it has room for one element.
        unsafe { place.copy_from(result.as_ptr().cast(), routine.element()) };
    }
    jump(0)
}

/// # Safety
/// `slow_path` must have written the frame's timing, and the assembly its result.
pub unsafe extern "C" fn after_call(mut frame: Frame) {
    let saved = frame.saved();
    // SAFETY: both have been written.
    let (timing, result) = unsafe {
        (
            saved.timing.assume_init_ref(),
            saved.result.assume_init_mut(),
        )
    };
    let (elapsed, binding) = (process::now() - timing.start, timing.binding);
    let total = &THREAD.with(Thread::counters).routines[usize::from(binding.routine.0)].nanoseconds;
    total.store(total.load(Relaxed) + elapsed * timing.weight, Relaxed);
    timing.threshold.learn(timing.size, elapsed);
    if binding.is_substitute && !binding.library.has_wide_integers(binding.naming) {
        *result = *result as i32 as usize;
    }
    if let Some(estimate) = &timing.estimate {
        offload::ran_on_cpu(estimate, elapsed as f64 * 1e-9);
    }
}
