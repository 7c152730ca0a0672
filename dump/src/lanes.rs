//! Short paths for the calls that a launch-bound program makes most, beside queries.
//!
//! Between two launches the driver and the program push our code and tables out of the caches, so
//! what counts is how few lines a call touches. A lane writes just what the tables would have led
//! to, and leaves anything unusual to [`forward`].

use crate::bases::Topic;
use crate::encode::{self, DIRECT_ARRAY_BYTES};
use crate::forward::{self, Invoke, Open, call_real, forward};
use crate::hot::HOT;
use crate::launches::{self, Arguments, Structs};
use crate::process::Process;
use crate::thread::{self, Thread};
use crate::writer::Writer;
use crate::{clock, memory, roles};
use cuda_api::FUNCTIONS;
use cuda_types::{CUlaunchAttribute, CUlaunchConfig};
use std::mem::offset_of;
use std::sync::atomic::Ordering;
use trace_format::record::{self, PieceKind, Spot};
use trace_format::varint::little_endian;

/// No option needs more of a function's calls than their record.
const OPEN: u8 = 1;
/// And that record is only the arguments and the status.
const OPEN_AND_PLAIN: u8 = 2;

/// Opens the lanes that the process's options allow.
pub fn open(process: &Process) {
    for (function, lane) in FUNCTIONS.iter().zip(&HOT.lanes) {
        let id = usize::from(function.id);
        let is_inspected =
            (process.inspector.as_ref()).is_some_and(|one| one.looks_at(function.id));
        let is_plain = function.inputs == 0
            && process.bare_return[id]
            && !function.roles.iter().any(roles::needs_arguments);
        if process.log.is_none() && process.wanted[id] && !is_inspected {
            lane.store(
                if is_plain { OPEN_AND_PLAIN } else { OPEN },
                Ordering::Relaxed,
            );
        }
    }
}

/// Any function that is no query and has no lane of its own.
///
/// # Safety
/// As for [`forward`].
#[inline(never)]
pub unsafe fn any(id: u16, words: &[u64], invoke: Invoke) -> u32 {
    // SAFETY: the caller vouches for the arguments.
    unsafe { plain(id, words, invoke) }
}

/// Like [`any`], for a function of `count` integers and pointers. It needs no code of its own.
///
/// # Safety
/// As for [`launch`].
#[inline(never)]
#[unsafe(link_section = "cutape_hot")]
pub unsafe fn integers(id: u16, words: &[u64; 6], count: usize) -> u32 {
    // SAFETY: the caller vouches for the arguments.
    unsafe { plain(id, &words[..count.min(6)], with_words(words)) }
}

#[inline(always)]
unsafe fn plain(id: u16, words: &[u64], invoke: impl Fn(usize) -> u32) -> u32 {
    let begin = |thread: &mut Thread| begin_plain(thread, id, words, 0);
    // SAFETY: the caller vouches for the arguments.
    unsafe { take(OPEN_AND_PLAIN, id, words, invoke, begin, finish_bare) }
}

/// `cuLaunchKernel`, and with a word less `cuLaunchCooperativeKernel`.
///
/// # Safety
/// `words` must be the program's arguments for the function `id`.
#[inline(always)]
pub unsafe fn launch<const N: usize>(id: u16, words: &[u64; N]) -> u32 {
    let begin = |thread: &mut Thread| {
        let padded = std::array::from_fn(|index| words.get(index).copied().unwrap_or(0));
        let arguments = Arguments {
            function: id,
            words: words.first_chunk().unwrap_or(&padded),
        };
        // SAFETY: the caller vouches for the arguments.
        unsafe { begin_launch(thread, words, arguments, &[]) }
    };
    // SAFETY: the caller vouches for the arguments.
    unsafe { take(OPEN, id, words, with_words(words), begin, finish_bare) }
}

/// `cuLaunchKernelEx`.
///
/// # Safety
/// As for [`launch`].
#[inline(always)]
pub unsafe fn launch_ex(id: u16, words: &[u64; 4]) -> u32 {
    let begin = |thread: &mut Thread| {
        let [config, kernel, array, extra] = *words;
        // SAFETY: the driver is about to read the struct.
        let fields = unsafe { memory::view(config, size_of::<CUlaunchConfig>()) }?;
        let field = |offset: usize, size: usize| little_endian(&fields[offset..][..size]);
        let attributes = field(offset_of!(CUlaunchConfig, attrs), 8);
        let count = field(offset_of!(CUlaunchConfig, numAttrs), 4);
        let length = count as usize * size_of::<CUlaunchAttribute>();
        if length > DIRECT_ARRAY_BYTES {
            return None;
        }
        let width = field(offset_of!(CUlaunchConfig, gridDimX), 4);
        let key = [
            kernel, width, config, attributes, count, 0, 0, 0, 0, array, extra,
        ];
        // SAFETY: the driver is about to read the short array.
        let attributes = unsafe { memory::view(attributes, length) };
        let structs = [fields, attributes.unwrap_or_default()];
        let arguments = Arguments {
            function: id,
            words: &key,
        };
        let structs = &structs[..1 + usize::from(attributes.is_some())];
        // SAFETY: the caller vouches for the arguments.
        unsafe { begin_launch(thread, words, arguments, structs) }
    };
    // SAFETY: the caller vouches for the arguments.
    unsafe { take(OPEN, id, words, with_words(words), begin, finish_bare) }
}

/// A function of one number whose argument `OUTPUT` gets the address of a constant string. cuBLAS
/// asks for the text of `CUDA_SUCCESS` around each launch.
///
/// # Safety
/// As for [`launch`].
#[inline(never)]
#[unsafe(link_section = "cutape_hot")]
pub unsafe fn text<const OUTPUT: usize>(id: u16, words: &[u64; 2]) -> u32 {
    let begin = |thread: &mut Thread| begin_plain(thread, id, words, 1 << OUTPUT);
    let finish = |thread: &mut Thread| finish_text(&mut thread.writer, id, words[OUTPUT]);
    // SAFETY: the caller vouches for the arguments.
    unsafe { take(OPEN, id, words, with_words(words), begin, finish) }
}

/// `cuKernelGetFunction`.
///
/// # Safety
/// As for [`launch`].
#[inline(always)]
pub unsafe fn function_of_kernel(id: u16, words: &[u64; 2]) -> u32 {
    let finish = |thread: &mut Thread| {
        // SAFETY: the driver has just written there.
        let function = unsafe { memory::number(words[0], 8) }?;
        thread.functions.holds(function, words[1]).then_some(())?;
        thread.body.start_return(0);
        let (_, room) = thread.body.piece(PieceKind::Memory, Spot::argument(0), 8);
        room.copy_from_slice(&function.to_le_bytes());
        thread.writer.finish_quickly(thread.body.bytes())
    };
    let begin = |thread: &mut Thread| begin_plain(thread, id, words, 1);
    // SAFETY: the caller vouches for the arguments.
    unsafe { take(OPEN, id, words, with_words(words), begin, finish) }
}

/// Calls a function that takes only integers and pointers, which are their words.
#[inline(always)]
fn with_words<const N: usize>(words: &[u64; N]) -> impl Fn(usize) -> u32 {
    type Six = unsafe extern "C-unwind" fn(u64, u64, u64, u64, u64, u64) -> u32;
    type Eleven =
        unsafe extern "C-unwind" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u32;
    move |real| {
        let [a, b, c, d, e, f, g, h, i, j, k] =
            std::array::from_fn(|index| words.get(index).copied().unwrap_or(0));
        // SAFETY: each such argument has a register or a stack slot, and spare ones are ignored.
        unsafe {
            match N {
                ..=6 => std::mem::transmute::<usize, Six>(real)(a, b, c, d, e, f),
                _ => std::mem::transmute::<usize, Eleven>(real)(a, b, c, d, e, f, g, h, i, j, k),
            }
        }
    }
}

/// Makes a call between the two halves of a lane. Each writes its record or nothing.
///
/// # Safety
/// As for [`forward`].
#[inline(always)]
unsafe fn take(
    lane: u8,
    id: u16,
    words: &[u64],
    invoke: impl Fn(usize) -> u32,
    begin: impl FnOnce(&mut Thread) -> Option<()>,
    finish: impl FnOnce(&mut Thread) -> Option<()>,
) -> u32 {
    let local = thread::local();
    if HOT.lanes[usize::from(id)].load(Ordering::Relaxed) != lane || local.briefly(begin).is_none()
    {
        thread::rare();
        // SAFETY: the caller vouches for the arguments.
        return unsafe { leave(id, words, &{ invoke }) };
    }
    let status = call_real(id, invoke);
    if status != 0 || local.briefly(finish).is_none() {
        thread::rare();
        finish_slowly(id, words, status);
    }
    status
}

#[cold]
unsafe fn leave(id: u16, words: &[u64], invoke: Invoke) -> u32 {
    // SAFETY: the caller vouches for the arguments.
    unsafe { forward(id, words, invoke) }
}

#[cold]
#[inline(never)]
fn finish_slowly(id: u16, words: &[u64], status: u32) {
    thread::with(|thread| forward::finish(thread, &mut Open::begun(id, words), status));
}

/// Records that a call began whose inputs are all in its words. `outputs` has a bit for each other.
#[inline(never)]
#[unsafe(link_section = "cutape_hot")]
fn begin_plain(thread: &mut Thread, id: u16, words: &[u64], outputs: u32) -> Option<()> {
    (thread.writer).begin_plain(id, words, outputs)
}

#[inline(always)]
fn finish_bare(thread: &mut Thread) -> Option<()> {
    thread.writer.finish_quickly(record::SUCCESS)
}

/// # Safety
/// The driver must be about to make this launch.
#[inline(always)]
unsafe fn begin_launch(
    thread: &mut Thread,
    words: &[u64],
    arguments: Arguments,
    structs: Structs,
) -> Option<()> {
    // SAFETY: the caller vouches for the launch.
    if unsafe { repeat_launch(thread, arguments, structs) }.is_some() {
        return Some(());
    }
    thread::rare();
    begin_new_launch(thread, words, arguments, structs)
}

#[inline(never)]
fn begin_new_launch(
    thread: &mut Thread,
    words: &[u64],
    arguments: Arguments,
    structs: Structs,
) -> Option<()> {
    thread.keeping_errno(|thread| encode_launch(thread, words, arguments, structs))
}

/// One copy for all lanes, so that it is more often in the cache.
#[inline(never)]
#[unsafe(link_section = "cutape_hot")]
unsafe fn repeat_launch(thread: &mut Thread, arguments: Arguments, structs: Structs) -> Option<()> {
    // SAFETY: the caller vouches for the launch.
    unsafe {
        thread
            .launches
            .repeat(&mut thread.writer, arguments, structs)
    }
}

/// Records that a launch began, and remembers it if it can be repeated.
fn encode_launch(
    thread: &mut Thread,
    words: &[u64],
    arguments: Arguments,
    structs: Structs,
) -> Option<()> {
    let era = launches::era(&thread.writer);
    let (id, body) = (arguments.function, &mut thread.body);
    let layout = thread.kernels.layout(arguments.kernel())?;
    body.start_call(id, words, 0);
    let (mut spot, mut starts) = (Spot::argument(0), [0; 2]);
    for (bytes, start) in structs.iter().zip(&mut starts) {
        let (inner, room) = body.piece(PieceKind::Memory, spot, bytes.len());
        room.copy_from_slice(bytes);
        *start = (body.bytes().len() - bytes.len()) as u16;
        spot = inner.after(offset_of!(CUlaunchConfig, attrs));
    }
    let spot = Spot::argument(usize::from(!structs.is_empty()));
    let length = encode::arguments(body, spot, layout, arguments.array(), arguments.extra()).len();
    let topic = Topic::of_call(id, arguments.key(), body.bytes());
    thread.writer.begin_as_changes(topic, body.bytes())?;
    if layout.known_size() == Some(length)
        && let Some(base) = thread.writer.base(topic)
    {
        (thread.launches).remember(
            era,
            (arguments, structs),
            layout,
            (body.bytes(), starts),
            base,
        );
    }
    Some(())
}

/// Records a string that the block already holds, at the same address.
#[inline(always)]
fn finish_text(writer: &mut Writer, id: u16, output: u64) -> Option<()> {
    let now = clock::ticks();
    // SAFETY: the driver has just written there.
    let address = unsafe { memory::number(output, 8) }?;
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
            // SAFETY: the address was readable before, and the driver says that a string is there now.
            pointer.bytes == address.to_le_bytes()
                && unsafe { memory::is_text(address, text.bytes) }
        },
    )
}
