//! The path of a call: record its inputs, make it, record its outputs.

use crate::bases::Topic;
use crate::encode::{self, Pass};
use crate::thread::{self, Thread};
use crate::writer::{OpenQuery, QueryKey, QueryResult, Writer};
use crate::{clock, driver, inspect, memory, roles};
use cuda_api::{Argument, FUNCTIONS, Function, Role};
use trace_format::record::{CALL, QUERY, REMARK};

/// Makes the real call, given the real function's address.
pub type Invoke<'a> = &'a dyn Fn(usize) -> u32;

/// A call that is under way.
pub struct Open<'a> {
    pub function: &'static Function,
    /// The arguments. The pointers among them are as valid as the driver needs them to be.
    pub words: &'a [u64],
    /// The number of the module that it loads.
    pub module: Option<u32>,
    /// The handle of the kernel that it names, or 0.
    pub kernel: u64,
    /// It names a kernel that can be asked about only once the driver has accepted the handle.
    pub unknown_kernel: bool,
    /// It passes the filters.
    pub wanted: bool,
    /// Its beginning is in the file.
    pub recorded: bool,
    /// Its record, if the log will need it.
    body: Vec<u8>,
    /// What follows its line in the log.
    notes: Vec<String>,
}

impl<'a> Open<'a> {
    #[inline(always)]
    pub fn new(id: u16, words: &'a [u64]) -> Self {
        let function = &FUNCTIONS[usize::from(id)];
        Self {
            function,
            words,
            module: None,
            kernel: 0,
            unknown_kernel: false,
            wanted: false,
            recorded: false,
            body: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// A call whose beginning a short path has recorded.
    #[inline(always)]
    pub fn begun(id: u16, words: &'a [u64]) -> Self {
        Self {
            wanted: true,
            recorded: true,
            ..Self::new(id, words)
        }
    }

    pub fn word(&self, argument: Argument) -> u64 {
        self.words[argument.0]
    }

    /// The 8 bytes that the driver wrote through an argument. Only for a call that succeeded.
    pub fn output(&self, argument: Argument) -> u64 {
        // SAFETY: the driver has just written there, unless the pointer is null.
        unsafe { memory::number(self.word(argument), 8) }.unwrap_or(0)
    }

    /// Adds a line to the log that readers of the trace can work out for themselves.
    pub fn note(&mut self, thread: &Thread, text: impl FnOnce() -> String) {
        if thread.process.log.is_some() {
            self.notes.push(text());
        }
    }

    /// Says something about the call in the trace and the log. Only once it has begun.
    pub fn remark(&mut self, thread: &mut Thread, text: &str) {
        if self.recorded {
            let bytes = &text.as_bytes()[..text.len().min(thread.largest_body)];
            thread.writer.write(REMARK, 0, bytes);
        }
        self.note(thread, || text.to_owned());
    }
}

#[inline(always)]
pub fn call_real(id: u16, invoke: impl FnOnce(usize) -> u32) -> u32 {
    match driver::real(id) {
        0 => driver::missing(),
        real => invoke(real),
    }
}

/// Forwards and records a call.
///
/// # Safety
/// `words` must be the program's arguments for the function `id`, and `invoke` must call it.
#[inline(never)]
pub unsafe fn forward(id: u16, words: &[u64], invoke: Invoke) -> u32 {
    if inspect::may_be_on()
        && let Some(status) = inspect::forward(id, words, invoke)
    {
        return status;
    }
    let (local, mut open) = (thread::local(), Open::new(id, words));
    let bare = local.with(|thread| {
        begin(thread, &mut open, CALL);
        open.recorded && !open.unknown_kernel && thread.process.bare_return[usize::from(id)]
    });
    let status = call_real(id, invoke);
    match bare {
        Some(true) if status == 0 && local.with_writer(Writer::finish_bare) == Some(true) => {}
        None if !open.recorded => local.count_lost_call(),
        _ => _ = local.with(|thread| finish(thread, &mut open, status)),
    }
    status
}

#[inline(always)]
pub fn begin(thread: &mut Thread, open: &mut Open, tag: u8) {
    let function = open.function;
    open.wanted = thread.process.wanted[usize::from(function.id)];
    // Where an output goes tells a reader nothing, and would cost 7 bytes.
    let only_outputs = function.outputs & !function.inputs;
    thread
        .body
        .start_call(function.id, open.words, only_outputs);
    if function.inputs != 0 && open.wanted {
        encode::follow(thread, open, function.inputs, Pass::Inputs);
    }
    for role in function.roles {
        roles::before(thread, open, role);
    }
    if open.wanted {
        if thread.process.log.is_some() {
            open.body = thread.body.bytes().to_vec();
        }
        let body = thread.body.bytes();
        open.recorded = (tag == CALL && begin_as_changes(&mut thread.writer, open, body))
            || thread.writer.begin(tag, body);
    }
}

/// Only calls that carry memory are long enough, and alike enough, to be worth the search.
#[inline(always)]
fn begin_as_changes(writer: &mut Writer, open: &Open, body: &[u8]) -> bool {
    let topic = || Some(Topic::of_call(open.function.id, open.kernel, body));
    open.function.inputs != 0 && writer.begin_quickly(topic(), body).is_some()
}

#[inline(never)]
pub fn finish(thread: &mut Thread, open: &mut Open, status: u32) {
    let now = clock::ticks();
    play_roles(thread, open, status);
    if open.wanted {
        follow_outputs(thread, open, status);
        let (writer, body) = (&mut thread.writer, &mut thread.body);
        if open.recorded && !writer.finish_as_changes(now, open.function.id, body.bytes()) {
            writer.finish(now, body);
        }
        write_log(thread, open);
    }
}

/// Starts the body of the return, and does what the call's roles ask for.
#[inline(always)]
pub fn play_roles(thread: &mut Thread, open: &mut Open, status: u32) {
    thread.body.start_return(status);
    for role in open.function.roles {
        match status {
            0 => roles::after_success(thread, open, role),
            _ => roles::after_failure(thread, open, role),
        }
    }
}

#[inline(always)]
pub fn follow_outputs(thread: &mut Thread, open: &mut Open, status: u32) {
    let function = open.function;
    match status {
        0 if open.unknown_kernel => encode::follow(
            thread,
            open,
            function.inputs | function.outputs,
            Pass::Again,
        ),
        0 if function.outputs != 0 => encode::follow(thread, open, function.outputs, Pass::Outputs),
        1.. if function.failure_outputs != 0 => {
            encode::follow(thread, open, function.failure_outputs, Pass::Failure)
        }
        _ => {}
    }
}

#[inline(always)]
pub fn write_log(thread: &mut Thread, open: &Open) {
    if thread.process.log.is_some() {
        let lines = thread
            .lines
            .of(&open.body, thread.body.bytes(), &open.notes);
        thread.process.write_log(lines);
    }
}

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
    // The slow paths get copies. What they borrowed would have to live in memory on every path.
    let (local, key) = (thread::local(), query_key(id, &words, sizes));
    let Some(Some(open)) = local.with_writer(|writer| writer.begin_repeat(&key, N + 1)) else {
        return first_query(id, &{ words }, sizes, &{ invoke });
    };
    let status = call_real(id, invoke);
    let result = query_result(status, &words, sizes);
    if local.with_writer(|writer| writer.finish_repeat(open, &result)) != Some(true) {
        finish_changed_query(id, &{ words }, open, sizes, status);
    }
    status
}

#[inline(always)]
fn query_key(id: u16, words: &[u64], sizes: &[u8]) -> QueryKey {
    let mut key = [u64::from(id) + 1, 0, 0, 0, 0];
    for (index, (&word, &size)) in words.iter().zip(sizes).enumerate() {
        key[1 + index] = if size == 0 { word } else { word.min(1) };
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
fn first_query(id: u16, words: &[u64], sizes: &[u8], invoke: Invoke) -> u32 {
    if inspect::may_be_on()
        && let Some(status) = inspect::forward_query(id, words, invoke)
    {
        return status;
    }
    let mut open = Open::new(id, words);
    let begun = thread::with(|thread| {
        // A repeat does nothing but write its byte, so it is no use where more must happen.
        let overridden = thread.process.settings.major.is_some()
            && open
                .function
                .roles
                .iter()
                .any(|role| matches!(role, Role::DeviceAttribute(..)));
        let slot = (thread.process.log.is_none() && !overridden)
            .then(|| thread.writer.free_slot(&query_key(id, words, sizes)));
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

#[cold]
fn finish_changed_query(id: u16, words: &[u64], query: OpenQuery, sizes: &[u8], status: u32) {
    finish_query(&mut Open::begun(id, words), Some(query), sizes, status);
}

#[inline(never)]
fn finish_query(open: &mut Open, query: Option<OpenQuery>, sizes: &[u8], status: u32) {
    if status != 0 && inspect::may_be_on() {
        inspect::around::query_failed(open, status);
    }
    thread::with(|thread| {
        finish(thread, open, status);
        if let Some(query) = query {
            let key = query_key(open.function.id, open.words, sizes);
            thread
                .writer
                .remember(query, key, query_result(status, open.words, sizes));
        }
    });
}
