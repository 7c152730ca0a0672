//! The path of a pure query, which is most of a program's calls.

use crate::forward::{Invoke, Open, begin, call_real, finish};
use crate::thread::{self, Thread};
use crate::writer::{OpenQuery, QueryKey, QueryResult, Writer};
use crate::{driver, inspect, memory};
use cuda_api::Role;
use trace_format::record::{CALL, QUERY};

/// In the key of a query that has a line in the log. The stub does not look for such a key.
const LOGGED: u64 = 1 << 31;

/// Forwards and records a pure query. One that repeats takes a byte, and reads no clock.
///
/// # Safety
/// As for [`forward`]. `sizes` must be the size behind each output, and 0 for each input.
#[inline(always)]
pub unsafe fn query<const N: usize>(
    id: u16,
    words: [u64; N],
    sizes: &'static [u8; N],
    invoke: impl Fn(usize) -> u32,
) -> u32 {
    const { assert!(N <= 4, "a key has room for four arguments") };
    // The slow paths get copies. What they borrowed would have to live in memory on every path.
    let local = thread::local();
    let mut is_usual = true;
    for index in 0..N {
        is_usual &= sizes[index] == 0 || memory::plausible(words[index], 0);
    }
    if !is_usual {
        thread::rare();
        return first_query(id, &{ words }, sizes, &{ invoke });
    }
    let key = usual_key(id, &words, sizes);
    let Some(open) = local.with_writer(|writer| writer.begin_repeat(&key)) else {
        thread::rare();
        return first_query(id, &{ words }, sizes, &{ invoke });
    };
    // A query that the driver lacks is never remembered.
    let status = invoke(driver::real(id));
    if status != 0 {
        thread::rare();
        finish_failed_query(id, &{ words }, open, sizes, status);
        return status;
    }
    let outputs = sizes.iter().filter(|&&size| size != 0).count();
    let result = query_result(0, &words, sizes);
    if local
        .with_writer(|writer| writer.finish_repeat(open, &result[..=outputs]))
        .is_none()
    {
        thread::rare();
        finish_changed_query(id, &{ words }, open, sizes, status);
    }
    status
}

#[inline(always)]
fn query_key(id: u16, words: &[u64], sizes: &[u8]) -> QueryKey {
    let mut key = usual_key(id, words, sizes);
    for (index, (&word, &size)) in words.iter().zip(sizes).enumerate() {
        key.words[0] |= u64::from(size != 0 && !memory::plausible(word, 0)) << (16 + index);
    }
    key
}

/// The key of a query that has all its outputs.
#[inline(always)]
fn usual_key(id: u16, words: &[u64], sizes: &[u8]) -> QueryKey {
    let first = u64::from(id) + 1;
    // Spelled out, because an array that a loop fills would stay in memory.
    QueryKey {
        words: [
            first,
            input(words, sizes, 0),
            input(words, sizes, 1),
            input(words, sizes, 2),
            input(words, sizes, 3),
        ],
        inputs: std::array::from_fn(|index| sizes.get(index) == Some(&0)),
    }
}

#[inline(always)]
fn input(words: &[u64], sizes: &[u8], index: usize) -> u64 {
    match (words.get(index), sizes.get(index)) {
        (Some(&word), Some(0)) => word,
        _ => 0,
    }
}

/// The key under which a thread remembers a query.
fn kept_key(thread: &Thread, id: u16, words: &[u64], sizes: &[u8]) -> QueryKey {
    let mut key = query_key(id, words, sizes);
    if thread.process.log.is_some() {
        key.words[0] |= LOGGED;
    }
    key
}

#[inline(always)]
fn query_result(status: u32, words: &[u64], sizes: &[u8]) -> QueryResult {
    let mut result = [status.into(), 0, 0];
    let mut filled = 1;
    for (&address, &size) in words.iter().zip(sizes) {
        if size != 0 && status == 0 {
            // SAFETY: the driver has just written there, unless the pointer is null.
            result[filled] = unsafe { memory::number(address, size) }.unwrap_or(0);
            filled += 1;
        }
    }
    result
}

#[cold]
#[inline(never)]
fn first_query(id: u16, words: &[u64], sizes: &[u8], invoke: Invoke) -> u32 {
    if inspect::may_be_on()
        && let Some(status) = inspect::forward_query(id, words, invoke)
    {
        return status;
    }
    if let Some(status) = repeat_with_log(id, words, sizes, invoke) {
        return status;
    }
    let mut open = Open::new(id, words);
    let begun = thread::with(|thread| {
        // A repeat only writes its byte and its line, so it is no use where more must happen.
        let overridden = thread.process.settings.major.is_some()
            && open
                .function
                .roles
                .iter()
                .any(|role| matches!(role, Role::DeviceAttribute(..)));
        let key = kept_key(thread, id, words, sizes);
        let slot = (!overridden && driver::real(id) != 0).then(|| thread.writer.free_slot(&key));
        begin(
            thread,
            &mut open,
            slot.map_or(CALL, |slot| QUERY | slot as u8),
        );
        Some(thread.writer.open_query(slot.filter(|_| open.recorded)?))
    });
    let status = call_real(id, invoke);
    match begun {
        Some(query) => finish_query(&mut open, query, sizes, status),
        None => thread::local().count_lost_call(),
    }
    status
}

/// Makes a remembered query again, and writes the line that it had before.
#[inline(always)]
fn repeat_with_log(id: u16, words: &[u64], sizes: &[u8], invoke: Invoke) -> Option<u32> {
    let (local, mut key) = (thread::local(), query_key(id, words, sizes));
    key.words[0] |= LOGGED;
    let query = local.with_writer(|writer| writer.begin_repeat(&key))?;
    let status = call_real(id, invoke);
    let result = query_result(status, words, sizes);
    let is_same = local.with(|thread| {
        let is_same = thread.writer.finish_repeat(query, &result).is_some();
        if is_same {
            thread.process.write_log(thread.lines.of_query(query.slot));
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
fn finish_failed_query(id: u16, words: &[u64], query: OpenQuery, sizes: &[u8], status: u32) {
    let repeat = |writer: &mut Writer| writer.finish_repeat(query, &[status.into()]);
    if thread::local().with_writer(repeat).is_none() {
        finish_changed_query(id, words, query, sizes, status);
    }
}

#[cold]
#[inline(never)]
fn finish_changed_query(id: u16, words: &[u64], query: OpenQuery, sizes: &[u8], status: u32) {
    let mut open = Open::begun(id, words);
    thread::with(|thread| {
        if thread.process.log.is_some() {
            thread.body.start_call(id, words, open.function.outputs);
            open.body = thread.body.bytes().to_vec();
        }
    });
    finish_query(&mut open, Some(query), sizes, status);
}

#[inline(never)]
fn finish_query(open: &mut Open, query: Option<OpenQuery>, sizes: &[u8], status: u32) {
    if status != 0 && inspect::may_be_on() {
        inspect::around::query_failed(open, status);
    }
    thread::with(|thread| {
        finish(thread, open, status);
        if let Some(query) = query {
            if thread.process.log.is_some() {
                let outcome = thread.body.bytes();
                thread.lines.keep_query(query.slot, &open.body, outcome);
            }
            let key = kept_key(thread, open.function.id, open.words, sizes);
            thread
                .writer
                .remember(query, &key, query_result(status, open.words, sizes));
        }
    });
}
