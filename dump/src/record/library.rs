//! The path of a library's call. The driver calls that it makes lie between its two records.

use crate::os::{cpu, pages, pause};
use crate::record::encode::{self, Pass};
use crate::record::process::Process;
use crate::record::{open_call::OpenCall, thread::Thread};
use crate::store::burst::Line;
use crate::store::delta_bases::Topic;
use crate::{os, track::Tracker};
use cuda_api::library::{self, FAMILIES, Function, Request, Returns, Role};
use cuda_api::{Call, CudaDisplay, Status, Style, injection};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use trace_format::record::{CALL, PieceKind, Spot};

/// Makes and records a call, and gives what it returned.
///
/// # Safety
/// The request must be of a call that is under way.
pub unsafe fn forward(process: &Process, request: &Request) -> u64 {
    let (function, tracker) = (request.function, process.tracker);
    if request.is_internal && !tracker.settings.options.library_internals {
        return (request.invoke)();
    }
    let injected = injected(process, function);
    let make = || injected.map_or_else(request.invoke, |status| status.0.into());
    if !is_wanted(tracker, function) {
        return make();
    }
    // As with the driver, a pause leaves out all but real failures.
    let early = pause::is_paused().then(make);
    if let Some(result) = early
        && (!function.is_failure(Status(result as u32)) || function.does(Role::Probe))
    {
        return result;
    }
    let open = &mut OpenCall::of(&function.signature, request.words, &[]);
    // SAFETY: the caller's obligation.
    let begin = |thread: &mut Thread| unsafe { begin(thread, request, open, injected.is_some()) };
    let inputs = pages::has_room(0).then(|| process.with(begin)).flatten();
    let result = early.unwrap_or_else(make);
    match inputs {
        Some(inputs) => {
            let code = if function.returns == Returns::Other {
                0
            } else {
                result as u32
            };
            // SAFETY: the caller's obligation.
            process.with(|thread| unsafe { finish(thread, function, open, &inputs, Status(code)) });
        }
        None if os::threads::local().in_own_call.get() => {}
        None => tracker
            .store
            .calls()
            .into_iter()
            .for_each(|calls| calls.count_lost_call()),
    }
    result
}

/// Whether a function passes the filter.
fn is_wanted(tracker: &Tracker, function: &Function) -> bool {
    const IDS: usize = library::id(FAMILIES.len(), 0) as usize;
    /// 1 plus the answer, once it is known.
    static ANSWERS: [AtomicU8; IDS] = [const { AtomicU8::new(0) }; IDS];
    let filter = tracker.settings.options.function_filter();
    if filter.is_empty() {
        return true;
    }
    let answer = &ANSWERS[usize::from(function.signature.id)];
    if answer.load(Relaxed) == 0 {
        let passes = os::uninterrupted(|| filter.passes(&[function.signature.name]));
        answer.store(1 + u8::from(passes), Relaxed);
    }
    answer.load(Relaxed) == 2
}

/// Counts the call under every rule of `--inject` that covers it. The first rule that chooses it wins.
fn injected(process: &Process, function: &Function) -> Option<Status> {
    let rules = &process.tracker.settings.options.inject.as_ref()?.list;
    let chosen = rules
        .iter()
        .zip(&process.injections)
        .filter_map(|(rule, count)| {
            let status = rule.status_of(function)?;
            rule.calls
                .contains(&(count.fetch_add(1, Relaxed) + 1))
                .then_some(status)
        });
    chosen.reduce(|first, _| first)
}

/// Gives the body of the record, if the log will need it.
unsafe fn begin(
    thread: &mut Thread,
    request: &Request,
    open: &mut OpenCall,
    is_injected: bool,
) -> Vec<u8> {
    let signature = open.function;
    (thread.body).start_call(
        signature.id,
        open.words,
        signature.outputs & !signature.inputs,
    );
    if request.inputs != 0 {
        // SAFETY: the call is under way.
        unsafe { encode::follow(thread, open, request.inputs, Pass::Inputs) };
    }
    if let Some(membership) = request.membership {
        let bytes = membership.encode();
        let (_, room) =
            (thread.body).piece(PieceKind::Membership, Spot::default(), size_of_val(&bytes));
        room.copy_from_slice(bytes.as_flattened());
    }
    let (writer, body) = (&mut thread.writer, thread.body.bytes());
    open.recorded = writer
        .begin_as_changes(Topic::of_call(signature.id, 0, body), body)
        .is_some()
        || writer.begin(CALL, body);
    if open.recorded && is_placed(request.function) {
        thread.place_here();
    }
    if is_injected {
        open.remark(thread, injection::REMARK);
    }
    let inputs = if thread.store.has_log {
        thread.body.bytes().to_vec()
    } else {
        Vec::new()
    };
    thread.shrink();
    inputs
}

/// Whether its calls always get their Python stacks.
fn is_placed(function: &Function) -> bool {
    function.does_work() || function.waits_for_others()
}

unsafe fn finish(
    thread: &mut Thread,
    function: &Function,
    open: &mut OpenCall,
    inputs: &[u8],
    status: Status,
) {
    let (now, signature) = (cpu::ticks(), open.function);
    thread.body.start_return(status.0);
    if !function.is_failure(status) {
        if signature.outputs != 0 {
            // SAFETY: the call has succeeded, and has not yet returned to the program.
            unsafe { encode::follow(thread, open, signature.outputs, Pass::Outputs) };
        }
    } else if open.recorded && !is_placed(function) {
        thread.place_here();
    }
    if open.recorded {
        thread.writer.finish(now, &mut thread.body);
    }
    if thread.store.has_log
        && let Some(call) = Call::of(signature, inputs, Some(thread.body.bytes()))
    {
        let mut line = signature.name.as_bytes().to_vec();
        call.write(&mut line, Style::TEXT);
        line.extend(format!(" -> {}\n", function.status_name(status)).bytes());
        line.extend_from_slice(open.notes.text());
        thread.store.write_log(Line::Urgent, &line);
    }
    thread.shrink();
}
