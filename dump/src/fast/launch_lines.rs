//! Gives a launch on the fast path its lines in `log.txt`.
//!
//! They are made before the real call. Once the kernel has run, another thread may free its arguments.
//!
//! Every `unsafe` function here takes the program's arguments for the launch function `id`, which the
//! driver must be about to get.

#![expect(unsafe_op_in_unsafe_fn, reason = "all have the one obligation above")]

use crate::fast::launch_config::Config;
use crate::record::encode::{self, Pass};
use crate::record::lines::LaunchText;
use crate::record::thread::{self, Thread};
use crate::record::{hook::Glance, open_call::OpenCall};
use crate::store::burst::Line;

#[inline(never)]
pub unsafe fn prepare(id: u16, words: &[u64]) -> Option<LaunchText> {
    thread::current()
        .with(|thread| repeat(thread, id, words).unwrap_or_else(|| prepare_anew(thread, id, words)))
}

/// For a launch that has succeeded.
#[inline(never)]
pub fn write(text: LaunchText) {
    thread::current().with(|thread| {
        thread.store.write_log(Line::Launch, text.of_success());
        thread.lines.give_back(text);
        thread.shrink();
    });
}

/// All that decides the lines, but for the kernel's arguments.
#[inline(always)]
unsafe fn key<'a>(thread: &mut Thread, words: &'a [u64]) -> Option<[&'a [u8]; 3]> {
    let config = match *words {
        [address, _, _, _] => Config::read(&mut thread.pages, address)?,
        _ => Config::default(),
    };
    let words = bytemuck::cast_slice(words);
    Some([words, config.fields, config.attributes])
}

/// Gives nothing unless the thread remembers such a launch.
#[inline(always)]
unsafe fn repeat(thread: &mut Thread, id: u16, words: &[u64]) -> Option<LaunchText> {
    let (key, launch) = (key(thread, words)?, Glance::new(words));
    let length = launch.arguments(thread)?.len();
    let (all, body) = (&thread.tracker.kernels, thread.body.bytes());
    let kernel = thread.kernels.get(all, launch.kernel, false)?;
    let bytes = &body[body.len() - length..];
    thread.lines.of_launch((id, key), &kernel.entry, bytes)
}

#[cold]
unsafe fn prepare_anew(thread: &mut Thread, id: u16, words: &[u64]) -> LaunchText {
    let mut open = OpenCall::new(id, words, &[]);
    let inputs = open.function.inputs;
    thread.body.start_call(id, words, 0);
    encode::follow(thread, &mut open, inputs, Pass::Inputs);
    let text = LaunchText::new(thread.body.bytes(), &open.notes);
    let (key, all) = (key(thread, words), &thread.tracker.kernels);
    if let Some((key, kernel)) = key.zip(thread.kernels.get(all, open.kernel, false)) {
        thread.lines.keep_launch((id, key), &kernel.entry, &text);
    }
    text
}
