//! Short paths for the calls that a launch-bound program makes most, beside queries.
//!
//! Between two launches the driver and the program push our code and tables out of the caches, so
//! what counts is how few lines a call touches. A lane writes just what the tables would have led
//! to, and leaves anything unusual to [`forward`].

use crate::bases::Topic;
use crate::encode::{self, DIRECT_ARRAY_BYTES};
use crate::forward::{self, Invoke, Open, call_real, forward};
use crate::process::Process;
use crate::thread::{self, Thread};
use crate::writer::Writer;
use crate::{clock, memory};
use cuda_api::FUNCTION_COUNT;
use cuda_types::{CUlaunchAttribute, CUlaunchConfig};
use std::mem::offset_of;
use std::sync::atomic::{AtomicBool, Ordering};
use trace_format::record::{PieceKind, Spot};

/// Whether a function's calls need nothing but their record, by id.
static OPEN: [AtomicBool; FUNCTION_COUNT] = [const { AtomicBool::new(false) }; FUNCTION_COUNT];

/// Opens the lanes that the process's options allow.
pub fn open(process: &Process) {
    for (id, open) in (0..).zip(&OPEN) {
        let is_inspected = (process.inspector.as_ref()).is_some_and(|one| one.looks_at(id));
        let is_plain = process.log.is_none() && process.wanted[usize::from(id)] && !is_inspected;
        open.store(is_plain, Ordering::Relaxed);
    }
}

/// `cuLaunchKernel` and `cuLaunchCooperativeKernel`.
///
/// # Safety
/// As for [`forward`].
#[inline(always)]
pub unsafe fn launch<const N: usize>(
    id: u16,
    words: [u64; N],
    invoke: impl Fn(usize) -> u32,
) -> u32 {
    const KERNEL: usize = 0;
    const PARAMETERS: usize = 9;
    let begin = |thread: &mut Thread| {
        thread.body.start_call(id, &words, 0);
        begin_launch(thread, id, &words, KERNEL, PARAMETERS)
    };
    // SAFETY: the caller vouches for the arguments.
    unsafe { take(id, &words, invoke, begin, finish_bare) }
}

/// `cuLaunchKernelEx`.
///
/// # Safety
/// As for [`forward`].
#[inline(always)]
pub unsafe fn launch_ex(id: u16, words: [u64; 4], invoke: impl Fn(usize) -> u32) -> u32 {
    const KERNEL: usize = 1;
    const PARAMETERS: usize = 2;
    let begin = |thread: &mut Thread| {
        thread.body.start_call(id, &words, 0);
        add_config(thread, words[0])?;
        begin_launch(thread, id, &words, KERNEL, PARAMETERS)
    };
    // SAFETY: the caller vouches for the arguments.
    unsafe { take(id, &words, invoke, begin, finish_bare) }
}

/// `cuKernelGetName` and `cuFuncGetName`. The runtime asks for the name at every launch.
///
/// # Safety
/// As for [`forward`].
#[inline(always)]
pub unsafe fn name(id: u16, words: [u64; 2], invoke: impl Fn(usize) -> u32) -> u32 {
    let begin = |thread: &mut Thread| {
        thread.body.start_call(id, &words, 1);
        thread.writer.begin_quickly(None, thread.body.bytes())
    };
    let finish = |writer: &mut Writer| finish_name(writer, id, words[0]).is_some();
    // SAFETY: the caller vouches for the arguments.
    unsafe { take(id, &words, invoke, begin, finish) }
}

/// Makes a call between the two halves of a lane. Each writes its record or nothing.
///
/// # Safety
/// As for [`forward`].
#[inline(always)]
unsafe fn take<const N: usize>(
    id: u16,
    words: &[u64; N],
    invoke: impl Fn(usize) -> u32,
    begin: impl FnOnce(&mut Thread) -> Option<()>,
    finish: impl FnOnce(&mut Writer) -> bool,
) -> u32 {
    let local = thread::local();
    if !OPEN[usize::from(id)].load(Ordering::Relaxed) || local.briefly(begin).is_none() {
        // SAFETY: the caller vouches for the arguments.
        return unsafe { leave(id, &{ *words }, &{ invoke }) };
    }
    let status = call_real(id, invoke);
    let finish = |thread: &mut Thread| finish(&mut thread.writer).then_some(());
    if status != 0 || local.briefly(finish).is_none() {
        finish_slowly(id, &{ *words }, status);
    }
    status
}

#[cold]
unsafe fn leave(id: u16, words: &[u64], invoke: Invoke) -> u32 {
    // SAFETY: the caller vouches for the arguments.
    unsafe { forward(id, words, invoke) }
}

#[cold]
fn finish_slowly(id: u16, words: &[u64], status: u32) {
    thread::with(|thread| forward::finish(thread, &mut Open::begun(id, words), status));
}

#[inline(always)]
fn finish_bare(writer: &mut Writer) -> bool {
    writer.finish_bare()
}

#[inline(always)]
fn add_config(thread: &mut Thread, config: u64) -> Option<()> {
    if !memory::plausible(config, 0) {
        return None;
    }
    // SAFETY: the driver is about to read the struct.
    let field = |offset: usize, size| unsafe { memory::number(config + offset as u64, size) };
    let attributes = field(offset_of!(CUlaunchConfig, attrs), 8)?;
    let count = field(offset_of!(CUlaunchConfig, numAttrs), 4)? as usize;
    let length = count * size_of::<CUlaunchAttribute>();
    if length > DIRECT_ARRAY_BYTES {
        return None;
    }
    let mut add = |address, spot, length| {
        let (inner, bytes) = thread.body.piece(PieceKind::Memory, spot, length);
        // SAFETY: the driver is about to read the struct and its short array.
        unsafe { memory::copy(address, bytes) };
        inner
    };
    let inner = add(config, Spot::argument(0), size_of::<CUlaunchConfig>());
    if memory::plausible(attributes, 0) {
        let spot = inner.after(offset_of!(CUlaunchConfig, attrs));
        add(attributes, spot, length);
    }
    Some(())
}

/// Adds the kernel and its arguments to the body, and records it. In every launch's arguments,
/// `extra` follows `kernelParams` if it is there at all.
#[inline(always)]
fn begin_launch(
    thread: &mut Thread,
    id: u16,
    words: &[u64],
    kernel: usize,
    parameters: usize,
) -> Option<()> {
    let extra = words.get(parameters + 1).copied().unwrap_or(0);
    let (handle, spot) = (words[kernel], Spot::argument(kernel));
    record_launch(thread, id, handle, spot, words[parameters], extra)
}

/// Shared by the lanes, so that it is more often in the cache.
#[inline(never)]
fn record_launch(
    thread: &mut Thread,
    id: u16,
    handle: u64,
    spot: Spot,
    array: u64,
    extra: u64,
) -> Option<()> {
    let layout = thread.kernels.layout(thread.process, handle)?;
    encode::arguments(&mut thread.body, spot, layout, array, extra);
    let body = thread.body.bytes();
    let topic = Topic::of_call(id, handle, body);
    thread.writer.begin_quickly(Some(topic), body)
}

/// Records a name that the block already holds, at the same address.
#[inline(never)]
fn finish_name(writer: &mut Writer, id: u16, output: u64) -> Option<()> {
    let now = clock::ticks();
    // SAFETY: the driver has just written there.
    let address = unsafe { memory::number(output, 8) }?;
    writer.finish_as_before(now, Topic::of_return(id, address), |earlier| {
        let Some((0, mut pieces)) = trace_format::record::read_return(earlier) else {
            return false;
        };
        let (Some(pointer), Some(text)) = (pieces.next(), pieces.next()) else {
            return false;
        };
        // SAFETY: the address was readable before, and the driver says that a string is there now.
        pointer.bytes == address.to_le_bytes() && unsafe { memory::is_text(address, text.bytes) }
    })
}
