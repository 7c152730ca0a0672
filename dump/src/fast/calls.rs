//! The paths of calls whose inputs are all in their argument words.
//!
//! Every `unsafe` function here takes the program's arguments for the function `id`, whose pointers
//! must be valid for all that the driver reads and writes through them.

#![expect(unsafe_op_in_unsafe_fn, reason = "all have the one obligation above")]

use crate::fast::path::{PLAIN, Start, State, attach, finish_bare, take, take_own, with_words};
use crate::fast::paused;
use crate::os::{cpu, memory, pause};
use crate::record::call::{Invoke, call_real};
use crate::record::thread::{self, Thread};
use crate::store::{delta_bases::Topic, writer::Writer};
use trace_format::record::{self, PieceKind, Spot};

/// Any function that is no query and has no path of its own.
#[inline(never)]
pub unsafe fn any(start: impl Start, id: u16, words: &[u64], invoke: Invoke) -> u32 {
    plain(start, id, words, invoke)
}

/// Like [`any`], for a function of `count` integers and pointers. It needs no code of its own.
#[inline(never)]
#[unsafe(link_section = "cutape_hot")]
pub unsafe fn integers(start: impl Start, id: u16, words: &[u64; 6], count: usize) -> u32 {
    plain(start, id, &words[..count.min(6)], with_words(words))
}

#[inline(always)]
unsafe fn plain(start: impl Start, id: u16, words: &[u64], invoke: impl Fn(usize) -> u32) -> u32 {
    let begin = |state: &mut State| {
        begin_plain(&mut state.thread, id, words, 0).map(|()| state.thread.place_call(id))
    };
    take(start, PLAIN, id, words, invoke, begin, finish_bare)
}

/// A function of one number whose argument `OUTPUT` gets the address of a constant string. cuBLAS
/// asks for the text of `CUDA_SUCCESS` around each launch.
#[inline(never)]
#[unsafe(link_section = "cutape_hot")]
pub unsafe fn text<const OUTPUT: usize>(start: impl Start, id: u16, words: &[u64; 2]) -> u32 {
    let begin = |state: &mut State| begin_plain(&mut state.thread, id, words, 1 << OUTPUT);
    let finish = |state: &mut State| finish_text(&mut state.thread.writer, id, words[OUTPUT]);
    take_own(start, id, words, begin, finish)
}

/// `cuKernelGetFunction`. A pause leaves out an answer that the trace has.
#[inline(always)]
pub unsafe fn function_of_kernel(start: impl Start, id: u16, words: &[u64; 2]) -> u32 {
    let known = |State { thread, .. }: &mut State| {
        // The driver has just written there.
        let function = memory::number(words[0], 8)?;
        (thread.functions.holds(function, words[1])).then_some(function)
    };
    if pause::is_paused() {
        let status = call_real(id, with_words(words));
        let is_known = |state: &mut State| known(state).map(drop);
        if status != 0 || thread::current().briefly(is_known).is_none() {
            attach(start);
            paused::record_late(id, words, &[], status);
        }
        return status;
    }
    let finish = |state: &mut State| {
        let (function, thread) = (known(state)?, &mut state.thread);
        thread.body.start_return(0);
        let (_, room) = thread.body.piece(PieceKind::Memory, Spot::argument(0), 8);
        room.copy_from_slice(&function.to_le_bytes());
        thread.writer.finish_quickly(thread.body.bytes())
    };
    let begin = |state: &mut State| begin_plain(&mut state.thread, id, words, 1);
    take_own(start, id, words, begin, finish)
}

/// Records that a call began whose inputs are all in its words. `outputs` has a bit for each other.
#[inline(never)]
#[unsafe(link_section = "cutape_hot")]
fn begin_plain(thread: &mut Thread, id: u16, words: &[u64], outputs: u32) -> Option<()> {
    (thread.writer).begin_plain(id, words, outputs)
}

/// Records a string that the block already holds, at the same address.
#[inline(always)]
unsafe fn finish_text(writer: &mut Writer, id: u16, output: u64) -> Option<()> {
    let now = cpu::ticks();
    // The driver has just written there.
    let address = memory::number(output, 8)?;
    writer.finish_as_before(
        now,
        Topic::of_return(id, address),
        #[inline(always)]
        |earlier| {
            let Some((0, mut pieces)) = record::read_return(earlier) else {
                return false;
            };
            let (Some(pointer), Some(text)) = (pieces.next(), pieces.next()) else {
                return false;
            };
            // The address was readable before, and the driver says that a string is there now.
            pointer.bytes == address.to_le_bytes() && memory::is_text(address, text.bytes)
        },
    )
}
