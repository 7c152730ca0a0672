//! Decides which functions may take a fast path, and makes a call between its two halves.
//!
//! Every `unsafe` function here takes the program's arguments for the function `id`, whose pointers
//! must be valid for all that the driver reads and writes through them.

#![expect(unsafe_op_in_unsafe_fn, reason = "all have the one obligation above")]

use crate::fast::{launch_lines, ledger, paused, pytorch, recent_launches::Launches};
use crate::os::{cpu::rare, hot::HOT, pause};
use crate::record::call::{Invoke, call_real, finish_begun, forward};
use crate::record::{lines::LaunchText, open_call::OpenCall, process::Process, thread};
use std::sync::atomic::Ordering;
use trace_format::record::SUCCESS;

/// A function's calls need only their records. A launch may also need its lines in the log.
pub const ONLY_RECORDED: u8 = 1;
/// And that record is only the arguments and the status.
pub const PLAIN: u8 = 2;

pub type State = thread::State<Launches>;

/// Gives the process, which it starts on the first call. A function item takes no register.
pub trait Start: Fn() -> &'static Process + Copy {}

impl<F: Fn() -> &'static Process + Copy> Start for F {}

/// Gives the calling thread its state, unless it has it.
#[inline(always)]
pub fn attach(start: impl Start) {
    thread::current().attach::<Launches>(|| start().tracker);
}

/// Opens the paths that the process's options allow.
pub fn open(process: &Process) {
    let glances = process.hooks.iter().map(|hook| hook.glances_at_launches());
    (HOT.glances).store(
        glances.max().map_or(0, |most| most as u8),
        Ordering::Relaxed,
    );
    (HOT.has_log).store(process.tracker.store.has_log, Ordering::Relaxed);
    for (plan, path) in process.plans.iter().zip(&HOT.fast_paths) {
        if plan.is_only_recorded {
            let kind = if plan.is_plain { PLAIN } else { ONLY_RECORDED };
            path.store(kind, Ordering::Relaxed);
        }
    }
}

/// Until the next [`open`], closes the paths that are open only because a hook is asleep.
pub fn close_for_hooks(process: &Process) {
    let paths = process.plans.iter().zip(&HOT.fast_paths);
    for (_, path) in paths.filter(|(plan, _)| plan.is_decoded) {
        path.store(0, Ordering::Relaxed);
    }
}

/// Makes a call between the two halves of a path. Each writes its record or nothing.
#[inline(always)]
pub unsafe fn take(
    start: impl Start,
    path: u8,
    id: u16,
    words: &[u64],
    invoke: impl Fn(usize) -> u32,
    begin: impl FnOnce(&mut State) -> Option<()>,
    finish: impl FnOnce(&mut State) -> Option<()>,
) -> u32 {
    take_with(start, path, id, words, invoke, (begin, || None), finish)
}

/// Like [`take`], with a step for when the first half has written its record. That step gives a
/// launch's lines, if there is a log.
#[inline(always)]
pub unsafe fn take_with(
    start: impl Start,
    path: u8,
    id: u16,
    words: &[u64],
    invoke: impl Fn(usize) -> u32,
    (begin, begun): (
        impl FnOnce(&mut State) -> Option<()>,
        impl FnOnce() -> Option<LaunchText>,
    ),
    finish: impl FnOnce(&mut State) -> Option<()>,
) -> u32 {
    if pause::skips(id) {
        return paused::skip(move || attach(start), id, words, &[], invoke);
    }
    // Only `attach` gives threads their state, so it is a `State`.
    let guard = thread::current();
    if HOT.fast_paths[usize::from(id)].load(Ordering::Relaxed) != path
        || guard.briefly(begin).is_none()
    {
        rare();
        return leave(start, id, words, &{ invoke });
    }
    let text = begun();
    let status = call_real(id, invoke);
    if status != 0 || guard.briefly(finish).is_none() {
        rare();
        finish_slowly(id, words, status, text);
    } else if let Some(text) = text {
        launch_lines::write(text);
    }
    status
}

/// Like [`take`], for a function that has a path of its own. It takes only integers and pointers.
#[inline(always)]
pub unsafe fn take_own<const N: usize>(
    start: impl Start,
    id: u16,
    words: &[u64; N],
    begin: impl FnOnce(&mut State) -> Option<()>,
    finish: impl FnOnce(&mut State) -> Option<()>,
) -> u32 {
    let invoke = with_words(words);
    take(start, ONLY_RECORDED, id, words, invoke, begin, finish)
}

#[cold]
#[inline(never)]
pub unsafe fn leave(start: impl Start, id: u16, words: &[u64], invoke: Invoke) -> u32 {
    attach(start);
    pytorch::watch_before(id);
    ledger::take(id, words, invoke)
        .unwrap_or_else(|| forward(&mut OpenCall::new(id, words, &[]), invoke))
}

#[cold]
#[inline(never)]
unsafe fn finish_slowly(id: u16, words: &[u64], status: u32, text: Option<LaunchText>) {
    let mut open = OpenCall::new(id, words, &[]);
    text.into_iter().for_each(|text| open.keep(text));
    finish_begun(&mut open, status);
}

#[inline(always)]
pub fn finish_bare(state: &mut State) -> Option<()> {
    state.thread.writer.finish_quickly(SUCCESS)
}

/// Calls a function that takes only integers and pointers, which are their words.
#[inline(always)]
pub unsafe fn with_words<const N: usize>(words: &[u64; N]) -> impl Fn(usize) -> u32 {
    type Six = unsafe extern "C-unwind" fn(u64, u64, u64, u64, u64, u64) -> u32;
    type Eleven =
        unsafe extern "C-unwind" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u32;
    move |real| {
        let [a, b, c, d, e, f, g, h, i, j, k] =
            std::array::from_fn(|index| words.get(index).copied().unwrap_or(0));
        // Each such argument has a register or a stack slot, and spare ones are ignored.

        match N {
            ..=6 => std::mem::transmute::<usize, Six>(real)(a, b, c, d, e, f),
            _ => std::mem::transmute::<usize, Eleven>(real)(a, b, c, d, e, f, g, h, i, j, k),
        }
    }
}
