//! The path of a call: record its inputs, make it, record its outputs.
//!
//! Every function here takes a call of the program's that is under way, so that its pointers are
//! valid for all that the driver reads and writes through them. That is their safety obligation.

#![expect(unsafe_op_in_unsafe_fn, reason = "all have the one obligation above")]

use crate::os::{self, cpu, pages};
use crate::record::encode::{self, Pass};
use crate::record::hook::{Hook, Interest, Visit};
use crate::record::open_call::OpenCall;
use crate::record::process::{self, Plan, Process};
use crate::record::thread::{self, Thread};
use crate::record::{lines::LaunchText, lost, python, query, roles};
use crate::store::{burst::Line, delta_bases::Topic, writer::Writer};
use crate::track::driver;
use cuda_api::{Call, Status};
use trace_format::record::{CALL, QUERY, SUCCESS};

/// Makes the real call, given the real function's address.
pub type Invoke<'a> = &'a dyn Fn(usize) -> u32;

#[inline(always)]
pub fn call_real(id: u16, invoke: impl FnOnce(usize) -> u32) -> u32 {
    match driver::real(id) {
        0 => driver::missing(),
        real => invoke(real),
    }
}

/// Forwards and records a call.
#[inline(never)]
pub unsafe fn forward(open: &mut OpenCall, invoke: Invoke) -> u32 {
    let id = open.function.id;
    let Some(process) = process::started() else {
        return call_real(id, invoke);
    };
    let plan = &process.plans[usize::from(id)];
    let started = if plan.is_modelled { cpu::ticks() } else { 0 };
    let guard = thread::current();
    let _interruption = guard.is_interrupted().then(|| guard.switch_to_spare());
    let inputs = pages::has_room(0).then(|| process.with(|thread| begin(thread, plan, open)));
    let inputs = inputs.flatten();
    if inputs.is_none() && !open.recorded {
        return lost::make(process.tracker, open.function, &|| call_real(id, invoke));
    }
    let inputs = inputs.unwrap_or_default();
    let mut hooks = &plan.hooks[..];
    if plan.is_decoded
        && let Some(call) = Call::decode(&inputs, None)
    {
        // A hook that injects a status hides the call from those after it.
        let injector = hooks.iter().position(|&(hook, interest)| {
            if interest == Interest::Calls {
                visit(process, open, &call, |visit| hook.before(visit));
            }
            open.injected.is_some()
        });
        hooks = injector.map_or(hooks, |last| &hooks[..=last]);
    }

    let status = open.injected.unwrap_or_else(|| call_real(id, invoke));

    let is_bare =
        plan.has_bare_return && open.recorded && !open.unknown_kernel && open.query.is_none();
    let finish_bare = |writer: &mut Writer| writer.finish_quickly(SUCCESS);
    if !(is_bare && status == 0 && thread::current().with_writer(finish_bare).is_some()) {
        finish(process, hooks, open, (&inputs, started), status);
    }
    status
}

/// Records the return of a call whose beginning a fast path has recorded.
#[inline(never)]
pub unsafe fn finish_begun(open: &mut OpenCall, status: u32) {
    let Some(process) = process::started() else {
        return;
    };
    let (function, store) = (open.function, process.tracker.store);
    let plan = &process.plans[usize::from(function.id)];
    (open.wanted, open.recorded) = (true, true);
    // Only queries get here with hooks for successes, or with a log that lacks their text. Their
    // inputs are all in their words.
    let inputs = match store.has_log || plan.is_decoded {
        true => only_words(process, open),
        false => Vec::new(),
    };
    finish(process, &plan.hooks, open, (&inputs, 0), status);
}

/// The body of a call's beginning, without the memory that its arguments point to.
#[cold]
fn only_words(process: &Process, open: &OpenCall) -> Vec<u8> {
    let body = process.with(|thread| {
        let function = open.function;
        thread
            .body
            .start_call(function.id, open.words, function.outputs);
        thread.body.bytes().to_vec()
    });
    body.unwrap_or_default()
}

fn visit(process: &Process, open: &mut OpenCall, call: &Call, step: impl FnOnce(&mut Visit)) {
    process.with(|thread| take_step(&mut Visit { thread, open, call }, step));
}

fn take_step(visit: &mut Visit, step: impl FnOnce(&mut Visit)) {
    os::on_own_stack(|| step(visit));
}

/// Records that a call began. Gives the body of that record, if the log or a hook will need it.
#[inline(always)]
unsafe fn begin(thread: &mut Thread, plan: &Plan, open: &mut OpenCall) -> Vec<u8> {
    let function = open.function;
    open.wanted = plan.wanted;
    // Where an output goes tells a reader nothing, and would cost 7 bytes.
    let only_outputs = function.outputs & !function.inputs;
    thread
        .body
        .start_call(function.id, open.words, only_outputs);
    if function.inputs != 0 && (open.wanted || plan.is_decoded) {
        encode::follow(thread, open, function.inputs, Pass::Inputs);
    }
    for role in function
        .roles
        .iter()
        .filter(|role| roles::needs_arguments(role))
    {
        roles::before(thread, open, role);
    }
    if open.wanted {
        write_beginning(thread, plan, open);
        python::began(thread, open);
    }
    if thread.store.has_log {
        thread.store.prepare_log(function);
    }
    let is_needed = plan.is_decoded || (open.wanted && thread.store.has_log);
    let inputs = if is_needed {
        thread.body.bytes().to_vec()
    } else {
        Vec::new()
    };
    thread.shrink();
    inputs
}

#[inline(always)]
fn write_beginning(thread: &mut Thread, plan: &Plan, open: &mut OpenCall) {
    let (function, writer, body) = (open.function, &mut thread.writer, thread.body.bytes());
    if plan.may_repeat && driver::real(function.id) != 0 {
        let key = query::key(
            function.id,
            open.words,
            open.output_sizes,
            thread.store.has_log,
        );
        let slot = writer.free_slot(&key);
        open.recorded = writer.begin(QUERY | slot as u8, body);
        open.query = open.recorded.then(|| writer.open_query(slot));
    } else if open.unknown_kernel && !thread.tracker.settings.options.kernel_filter().is_empty() {
        open.tentative = writer.begin_tentatively(body, "");
        open.recorded = open.tentative.is_some() || writer.begin(CALL, body);
    } else {
        // Only calls that carry memory are long enough, and alike enough, to be worth the search.
        let topic = || Topic::of_call(function.id, open.kernel, body);
        open.recorded = (function.inputs != 0 && writer.begin_as_changes(topic(), body).is_some())
            || writer.begin(CALL, body);
    }
}

/// Records that a call returned. `inputs` is what [`begin`] gave, and `started` the time before that.
#[inline(never)]
unsafe fn finish(
    process: &Process,
    hooks: &[(&dyn Hook, Interest)],
    open: &mut OpenCall,
    (inputs, started): (&[u8], u64),
    status: u32,
) {
    let (now, plan) = (cpu::ticks(), &process.plans[usize::from(open.function.id)]);
    if status != 0 {
        process.with(|thread| thread.tracker.marks.notice_failure(status));
    }
    // A call whose hooks want only failures has not kept its inputs.
    let words =
        (status != 0 && inputs.is_empty() && !hooks.is_empty()).then(|| only_words(process, open));
    if !hooks.is_empty()
        && let Some(call) = Call::decode(words.as_deref().unwrap_or(inputs), None)
    {
        for &(hook, interest) in hooks.iter().rev() {
            if status != 0 || interest > Interest::Failures {
                visit(process, open, &call, |visit| hook.returned(visit, status));
            }
        }
    }
    let acting = || hooks.iter().filter(|one| one.1 == Interest::Calls);
    if !plan.is_modelled && acting().next().is_none() {
        process.with(|thread| {
            encode_return(thread, open, status, open.wanted);
            write_return(thread, open, now);
            conclude(thread, open, inputs, status);
        });
        return;
    }
    // The body of the return waits in the thread's buffer, while the hooks read a copy. So the state
    // stays taken, or a signal handler's call could overwrite it.
    process.with(|thread| {
        let outputs = thread.attempt(|thread| {
            encode_return(thread, open, status, true);
            thread.body.bytes().to_vec()
        });
        let outputs = outputs.unwrap_or_default();
        let call = Call::decode(inputs, Some(&outputs));
        if let Some(call) = &call {
            for (hook, _) in acting() {
                let after = |visit: &mut Visit| hook.after(visit);
                thread.attempt(|thread| take_step(&mut Visit { thread, open, call }, after));
            }
        }
        let (allocations, tid) = (&process.tracker.allocations, thread.writer.tid);
        let mut write = |now| write_return(thread, open, now);
        match call.filter(|_| plan.is_modelled) {
            Some(call) => allocations.apply(&call, [inputs, &outputs], tid, started, write),
            None => write(cpu::ticks()),
        }
        conclude(thread, open, inputs, status);
    });
}

/// Does what the call's roles ask for, and builds the body of its return.
#[inline(always)]
unsafe fn encode_return(thread: &mut Thread, open: &mut OpenCall, status: u32, with_outputs: bool) {
    let function = open.function;
    thread.body.start_return(status);
    for role in function.roles {
        match status {
            0 if roles::needs_result(role) => roles::after_success(thread, open, role),
            0 => {}
            _ => roles::after_failure(thread, open, role),
        }
    }
    let (mask, pass) = match status {
        0 if open.unknown_kernel => (function.inputs | function.outputs, Pass::Again),
        0 => (function.outputs, Pass::Outputs),
        _ => (function.failure_outputs, Pass::Failure),
    };
    if with_outputs && mask != 0 {
        encode::follow(thread, open, mask, pass);
    }
    python::returned(thread, open, status);
}

#[inline(always)]
fn write_return(thread: &mut Thread, open: &OpenCall, now: u64) {
    let (writer, body) = (&mut thread.writer, &mut thread.body);
    if open.recorded && !writer.finish_as_changes(now, open.function.id, body.bytes()) {
        writer.finish(now, body);
    }
}

/// Writes the call's lines of the log, and remembers it if it is a query.
#[inline(always)]
unsafe fn conclude(thread: &mut Thread, open: &mut OpenCall, inputs: &[u8], status: u32) {
    let (has_log, outcome) = (thread.store.has_log, thread.body.bytes());
    if open.wanted && has_log {
        let lines = match open.take::<LaunchText>() {
            Some(text) => thread.lines.amended(&text, Status(status), &open.notes),
            None => thread.lines.of(inputs, outcome, &open.notes),
        };
        thread
            .store
            .write_log(Line::of(open.function, status), lines);
    }
    if let Some(query) = open.query {
        if has_log {
            thread.lines.keep_query(query.slot, inputs, outcome);
        }
        let key = query::key(open.function.id, open.words, open.output_sizes, has_log);
        let result = query::result(status, open.words, open.output_sizes);
        thread.writer.remember(query, &key, result);
    }
    thread.shrink();
}
