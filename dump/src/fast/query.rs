//! The path of a pure query, which is most of a program's calls.
//!
//! The `unsafe` functions here read a query's outputs. `words` must be the program's arguments for the
//! function `id`, and `sizes` the size behind each output and 0 for each input.

#![expect(unsafe_op_in_unsafe_fn, reason = "all have the one obligation above")]

use crate::fast::path::{Start, attach};
use crate::fast::paused;
use crate::os::{cpu::rare, memory, pause};
use crate::record::call::{Invoke, call_real, finish_begun, forward};
use crate::record::{open_call::OpenCall, query, thread};
use crate::store::burst::Line;
use crate::store::writer::{Writer, queries::OpenQuery};
use crate::track::driver;
use cuda_api::FUNCTIONS;

/// Forwards and records a pure query. One that repeats takes a byte, and reads no clock.
#[inline(always)]
pub unsafe fn query<const N: usize>(
    start: impl Start,
    id: u16,
    words: [u64; N],
    sizes: &'static [u8; N],
    invoke: impl Fn(usize) -> u32,
) -> u32 {
    const { assert!(N <= 4, "a key has room for four arguments") };
    if pause::skips(id) {
        return paused::skip(move || attach(start), id, words, sizes, invoke);
    }
    // The slow paths get copies. What they borrowed would have to live in memory on every path.
    let local = thread::current();
    let mut is_usual = true;
    for index in 0..N {
        is_usual &= sizes[index] == 0 || memory::plausible(words[index], 0);
    }
    if !is_usual {
        rare();
        return first_query(start, id, &{ words }, sizes, &{ invoke });
    }
    let key = query::usual_key(id, &words, sizes);
    let Some(open) = local.with_writer(|writer| writer.begin_repeat(&key)) else {
        rare();
        return first_query(start, id, &{ words }, sizes, &{ invoke });
    };
    // A query that the driver lacks is never remembered.
    let status = invoke(driver::real(id));
    if status != 0 {
        rare();
        finish_failed_query(id, &{ words }, open, sizes, status);
        return status;
    }
    let outputs = sizes.iter().filter(|&&size| size != 0).count();
    let result = query::result(0, &words, sizes);
    if local
        .with_writer(|writer| writer.finish_repeat(open, &result[..=outputs]))
        .is_none()
    {
        rare();
        finish_changed_query(id, &{ words }, open, sizes, status);
    }
    status
}

#[cold]
#[inline(never)]
unsafe fn first_query(
    start: impl Start,
    id: u16,
    words: &[u64],
    sizes: &[u8],
    invoke: Invoke,
) -> u32 {
    repeat_slowly(id, words, sizes, invoke).unwrap_or_else(|| {
        attach(start);
        forward(&mut OpenCall::new(id, words, sizes), invoke)
    })
}

/// Makes a remembered query again that the stub left alone, and writes the line that it had before.
#[inline(always)]
unsafe fn repeat_slowly(id: u16, words: &[u64], sizes: &[u8], invoke: Invoke) -> Option<u32> {
    let local = thread::current();
    let query = local.with(|thread| {
        let (key, writer) = (
            query::key(id, words, sizes, thread.store.has_log),
            &mut thread.writer,
        );
        (writer.begin_repeat(&key)).or_else(|| writer.begin_repeat_slowly(&key))
    })??;
    let status = call_real(id, invoke);
    let result = query::result(status, words, sizes);
    let is_same = local.with(|thread| {
        let is_same = thread.writer.finish_repeat(query, &result).is_some();
        if is_same && thread.store.has_log {
            let kind = Line::of(&FUNCTIONS[usize::from(id)], status);
            thread
                .store
                .write_log(kind, thread.lines.of_query(query.slot));
        }
        is_same
    });
    if is_same == Some(false) {
        finish_changed_query(id, words, query, sizes, status);
    }
    Some(status)
}

/// Polling an event or a stream fails the same way again and again.
#[inline(never)]
unsafe fn finish_failed_query(id: u16, words: &[u64], query: OpenQuery, sizes: &[u8], status: u32) {
    let repeat = |writer: &mut Writer| writer.finish_repeat(query, &[status.into()]);
    if thread::current().with_writer(repeat).is_none() {
        finish_changed_query(id, words, query, sizes, status);
    }
}

#[cold]
#[inline(never)]
unsafe fn finish_changed_query(
    id: u16,
    words: &[u64],
    query: OpenQuery,
    sizes: &[u8],
    status: u32,
) {
    let mut open = OpenCall::new(id, words, sizes);
    open.query = Some(query);
    finish_begun(&mut open, status);
}
