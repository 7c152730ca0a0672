//! The path of a call: record its inputs, make it, record its outputs.

use crate::bases::Topic;
use crate::encode::{self, Pass};
use crate::lines::Notes;
use crate::thread::{self, Thread};
use crate::writer::Writer;
use crate::{clock, driver, inspect, memory, roles};
use cuda_api::{Argument, FUNCTIONS, Function};
use trace_format::record::{CALL, REMARK, SUCCESS};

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
    pub body: Vec<u8>,
    /// What follows its line in the log.
    pub notes: Notes,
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
            notes: Notes::default(),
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
            self.notes.add(&text());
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
        thread.shrink();
        open.recorded && !open.unknown_kernel && thread.process.bare_return[usize::from(id)]
    });
    let status = call_real(id, invoke);
    let finish_bare = |writer: &mut Writer| writer.finish_quickly(SUCCESS);
    match bare {
        Some(true) if status == 0 && local.with_writer(finish_bare).is_some() => {}
        None if !open.recorded => local.count_lost_call(),
        _ => {
            local.with(|thread| {
                finish(thread, &mut open, status);
                thread.shrink();
            });
        }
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
    let topic = || Topic::of_call(open.function.id, open.kernel, body);
    open.function.inputs != 0 && writer.begin_as_changes(topic(), body).is_some()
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
