//! The paths of kernel launches.
//!
//! Every `unsafe` function here takes the program's arguments for the function `id`, whose pointers
//! must be valid for all that the driver reads and writes through them.

#![expect(unsafe_op_in_unsafe_fn, reason = "all have the one obligation above")]

use crate::fast::path::{ONLY_RECORDED, Start, State, finish_bare, leave, take_with, with_words};
use crate::fast::recent_launches::{self, Arguments, Launches, Structs};
use crate::fast::{glances, launch_config::Config, launch_lines, marks};
use crate::os::{cpu::rare, hot::HOT, memory, pause};
use crate::record::{encode, hook::Glances, thread::Thread};
use crate::store::delta_bases::Topic;
use cuda_types::CUlaunchConfig;
use std::mem::offset_of;
use std::sync::atomic::Ordering::Relaxed;
use trace_format::record::{PieceKind, Spot};

/// A launch with more attributes takes the usual path.
const ATTRIBUTES_BYTES: u64 = 512;

/// `cuLaunchKernel`, and with a word less `cuLaunchCooperativeKernel`.
#[inline(always)]
pub unsafe fn launch<const N: usize>(start: impl Start, id: u16, words: &[u64; N]) -> u32 {
    let begin = |state: &mut State| {
        let padded = std::array::from_fn(|index| words.get(index).copied().unwrap_or(0));
        let arguments = Arguments {
            function: id,
            words: words.first_chunk().unwrap_or(&padded),
        };
        begin_launch(state, words, arguments, &[]).map(|()| state.thread.place_launch(words[8]))
    };
    take_marked(start, id, words, begin)
}

/// `cuLaunchKernelEx`.
#[inline(always)]
pub unsafe fn launch_ex(start: impl Start, id: u16, words: &[u64; 4]) -> u32 {
    let begin = |state: &mut State| {
        let [address, kernel, array, extra] = *words;
        let config = Config::read(&mut state.thread.pages, address)?;
        let (width, attributes) = (config.width(), config.attributes_at());
        let length = config.attributes.len() as u64;
        (length <= ATTRIBUTES_BYTES).then_some(())?;
        let key = [
            kernel, width, address, attributes, length, 0, 0, 0, 0, array, extra,
        ];
        let arguments = Arguments {
            function: id,
            words: &key,
        };
        let structs = [config.fields, config.attributes];
        let structs = &structs[..1 + usize::from(memory::plausible(attributes, 0))];
        begin_launch(state, words, arguments, structs)?;
        state.thread.place_launch(config.stream());
        Some(())
    };
    take_marked(start, id, words, begin)
}

#[inline(always)]
unsafe fn take_marked<const N: usize>(
    start: impl Start,
    id: u16,
    words: &[u64; N],
    begin: impl FnOnce(&mut State) -> Option<()>,
) -> u32 {
    let invoke = move |real| marks::around(id, words, || with_words(words)(real));
    let most = HOT.glances.load(Relaxed);
    if most == Glances::Decides as u8 && !pause::skips(id) && !glances::let_pass(id, words) {
        rare();
        return leave(start, id, words, &invoke);
    }
    let begun = || {
        if most != Glances::Never as u8 {
            rare();
            glances::passing(id, words);
        }
    };
    if HOT.has_log.load(Relaxed) {
        rare();
        return take_logged(start, id, words, invoke, (begin, begun));
    }
    let begun = || {
        begun();
        None
    };
    take_with(
        start,
        ONLY_RECORDED,
        id,
        words,
        invoke,
        (begin, begun),
        finish_bare,
    )
}

/// A copy of its own, so that a launch without a log carries no text.
#[inline(never)]
unsafe fn take_logged(
    start: impl Start,
    id: u16,
    words: &[u64],
    invoke: impl Fn(usize) -> u32,
    (begin, begun): (impl FnOnce(&mut State) -> Option<()>, impl FnOnce()),
) -> u32 {
    let begun = || {
        begun();
        launch_lines::prepare(id, words)
    };
    take_with(
        start,
        ONLY_RECORDED,
        id,
        words,
        invoke,
        (begin, begun),
        finish_bare,
    )
}

#[inline(always)]
unsafe fn begin_launch(
    state: &mut State,
    words: &[u64],
    arguments: Arguments,
    structs: Structs,
) -> Option<()> {
    if repeat_launch(state, arguments, structs).is_some() {
        return Some(());
    }
    rare();
    begin_new_launch(state, words, arguments, structs)
}

#[inline(never)]
unsafe fn begin_new_launch(
    state: &mut State,
    words: &[u64],
    arguments: Arguments,
    structs: Structs,
) -> Option<()> {
    let State { thread, extra } = state;
    thread.keeping_errno(|thread| encode_launch(thread, extra, words, arguments, structs))
}

/// One copy for all launch functions, so that it is more often in the cache.
#[inline(never)]
#[unsafe(link_section = "cutape_hot")]
unsafe fn repeat_launch(state: &mut State, arguments: Arguments, structs: Structs) -> Option<()> {
    let State { thread, extra } = state;
    extra.repeat(&mut thread.writer, arguments, structs)
}

/// Records that a launch began, and remembers it if it can be repeated.
unsafe fn encode_launch(
    thread: &mut Thread,
    launches: &mut Launches,
    words: &[u64],
    arguments: Arguments,
    structs: Structs,
) -> Option<()> {
    let era = recent_launches::era(&thread.writer);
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
    let sources = [arguments.array(), arguments.extra()];
    let length = encode::arguments(body, &mut thread.pages, spot, layout, sources).len();
    let topic = Topic::of_call(id, arguments.key(), body.bytes());
    thread.writer.begin_as_changes(topic, body.bytes())?;
    if layout.known_size() == Some(length)
        && let Some(base) = thread.writer.base(topic)
    {
        let body = (body.bytes(), starts);
        launches.remember(era, (arguments, structs), layout, body, base);
    }
    Some(())
}
