//! Words how a process ended or got stuck: signals, hangs, and calls that never returned.

use super::next::Next;
use super::trouble::{Kind, Trouble, Weight, Witness};
use crate::ending::Ending;
use crate::notable::Notable;
use cuda_api::text::counted;
use trace_format::duration;

/// A job hangs once nothing has moved for this long.
const HANG_NS: u64 = 2_000_000_000;
const SIGKILL: i32 = 9;

/// By Linux's numbers: whether it is a signal that a process brings on itself.
pub fn is_a_crash(ending: Ending) -> bool {
    matches!(ending, Ending::Signal(4..=8 | 11 | 31))
}

/// The unfinished call that says most. A thread that has been waiting all along says least.
pub fn stuck_call(witness: Witness<'_>) -> Option<&Notable> {
    let calls = witness.summary.unfinished.iter();
    calls
        .max_by_key(|call| call.wall_ns)
        .filter(|_| !witness.is_torn)
}

/// The call in which a process waits for the GPU, or with which it keeps asking.
fn waiting_call(witness: Witness<'_>) -> Option<&Notable> {
    let summary = witness.summary;
    let polling = summary.course.polling.as_ref();
    let polling = polling.filter(|_| !summary.in_flight.is_empty() && !witness.is_torn);
    stuck_call(witness).filter(|call| call.may_wait).or(polling)
}

/// Adds the call that a thread is in, the other threads' calls, and the work that it may wait for.
fn inside<'a>(witness: Witness<'a>, call: &'a Notable, trouble: Trouble<'a>) -> Trouble<'a> {
    let summary = witness.summary;
    let others = summary.unfinished.iter().filter(|one| one.key != call.key);
    let line =
        |one: &Notable| format!("Thread {} had not returned from {}.", one.tid, one.function);
    let waits_for_work = call.may_wait && !summary.in_flight.is_empty();
    let next = match waits_for_work && trouble.kind == Kind::Hang && !summary.options.sync {
        true => Next::record("find the launch that does not end", &["--sync"]),
        false => Next::read("see what each thread did", "show", &[]),
    };
    Trouble {
        evidence: others.map(line).collect(),
        suspects: waits_for_work.then_some(&summary.in_flight),
        next: Some(next),
        ..trouble.shown_by(call)
    }
}

fn waits_for(witness: Witness, call: &Notable) -> &'static str {
    match call.may_wait && !witness.summary.in_flight.is_empty() {
        true => {
            "A kernel that was launched since the last clean wait may be slow, looping, or waiting for another process."
        }
        false => "The trace shows no kernel that the call could be waiting for.",
    }
}

/// A running process that waits, in a job in which nothing has moved since `moved_ns`.
pub fn hang(witness: Witness<'_>, moved_ns: u64, now_ns: u64) -> Option<Trouble<'_>> {
    let call = stuck_call(witness).or(waiting_call(witness))?;
    let waited_ns = now_ns.saturating_sub(call.wall_ns);
    let still_ns = now_ns.saturating_sub(moved_ns);
    (witness.summary.running && waited_ns.min(still_ns) >= HANG_NS).then_some(())?;
    let (thread, function, waited) = (call.tid, &call.function, duration::format(waited_ns));
    let title = match call.status {
        None => format!("Thread {thread} has for {waited} been in {function}"),
        Some(_) => {
            format!("Thread {thread} began to poll {function} {waited} ago, without success")
        }
    };
    let cause = format!(
        "The process is still running, and nothing has finished for {}. {}",
        duration::format(still_ns),
        waits_for(witness, call)
    );
    Some(inside(
        witness,
        call,
        Trouble::new(Kind::Hang, Weight::Stalled, title, cause),
    ))
}

/// A process that is gone from inside a call, or out of sight, with no word of how it ended.
pub fn vanished(witness: Witness<'_>) -> Option<Trouble<'_>> {
    let summary = witness.summary;
    let ended_well = witness.ending() == Some(Ending::ExitCode(0));
    (!summary.running && witness.own_ending.is_none() && !ended_well).then_some(())?;
    // Programs that end well often leave a helper thread waiting.
    let was_left =
        |call: &Notable| call.tid != summary.pid && call.wall_ns < summary.course.acted_ns;
    let call = stuck_call(witness).filter(|call| !was_left(call))?;
    let (state, cause) = match summary.end_unknown {
        true => (
            "was last seen in",
            "The process was recorded on another host. It may have ended there, or still be running.",
        ),
        false => (
            "never returned from",
            "The process crashed, was killed or exited while the call was under way. The trace does not say which.",
        ),
    };
    let (kind, weight) = match call.may_wait {
        true => (Kind::Hang, Weight::Stalled),
        false => (Kind::FailedCall, Weight::Fatal),
    };
    let title = format!("Thread {} {state} {}", call.tid, call.function);
    Some(inside(
        witness,
        call,
        Trouble::new(kind, weight, title, cause.to_owned()),
    ))
}

/// The calls that threads are in, or were left in, for a process that has no trouble.
pub fn unfinished_calls(witness: Witness<'_>) -> impl Iterator<Item = String> {
    let summary = witness.summary;
    let state = match () {
        _ if summary.running => "is still in",
        _ if summary.end_unknown => "was last seen in",
        _ => "never returned from",
    };
    let matters = !witness.is_torn && witness.ending() != Some(Ending::ExitCode(0));
    let calls = summary.unfinished.iter().filter(move |_| matters);
    calls.map(move |call| format!("Thread {} {state} {}.", call.tid, call.function))
}

/// The first rank to go, if it went while others waited, and did not fail as far as the trace shows.
pub fn deserter<'a>(witnesses: &[Witness<'a>]) -> Option<Trouble<'a>> {
    let ranks = || {
        witnesses
            .iter()
            .copied()
            .filter(|one| one.summary.rank.is_some())
    };
    let gone =
        ranks().filter(|one| !(one.summary.running || one.summary.end_unknown || one.is_torn));
    let first = gone
        .filter(|one| waiting_call(*one).is_none())
        .min_by_key(|one| one.ended_ns())?;
    let waiting = ranks().filter(|one| waiting_call(*one).is_some()).count();
    let how = match first.own_ending {
        None => "The trace does not say how it ended.",
        Some(Ending::ExitCode(0)) => "It exited with code 0.",
        Some(_) => return None,
    };
    (waiting > 0).then_some(())?;
    let cause = format!(
        "It was not waiting for the GPU, and {} of the job never stopped waiting, perhaps for it. {how}",
        counted(waiting as u64, "rank")
    );
    let title = "The process ended while other ranks waited".to_owned();
    Some(Trouble {
        process: Some(first.index),
        at_ns: first.ended_ns(),
        next: Some(Next::read("see the ranks side by side", "summary", &[])),
        ..Trouble::new(Kind::Hang, Weight::Stopped, title, cause)
    })
}

/// A bad ending, of the `subject`: a process, or the whole program.
pub fn bad_ending<'a>(witness: Witness<'a>, subject: &str, ending: Ending) -> Trouble<'a> {
    let title = format!("The {subject} {ending}");
    let waiting = waiting_call(witness);
    let (kind, weight, reason) = match ending {
        Ending::ExitCode(_) => (
            Kind::ExitCode,
            Weight::Fatal,
            "No failed call explains that, so look in the program's own output.",
        ),
        _ if is_a_crash(ending) => (
            Kind::Signal,
            Weight::Fatal,
            "It crashed or aborted in code that runs on the host.",
        ),
        Ending::Signal(SIGKILL) => (
            Kind::Signal,
            waiting.map_or(Weight::Fatal, |_| Weight::Stopped),
            "That signal comes from a user, a scheduler, or Linux when the host runs out of memory.",
        ),
        Ending::Signal(_) => (
            Kind::Signal,
            Weight::Stopped,
            "Something outside CUDA stopped it.",
        ),
    };
    let moved_ns = witness.summary.course.moved_ns;
    let hung = (waiting.zip(witness.summary.endings.ended_ns))
        .map(|(call, ended_ns)| (call, ended_ns.saturating_sub(call.wall_ns.max(moved_ns))))
        .filter(|(_, waited_ns)| *waited_ns >= HANG_NS && weight == Weight::Stopped);
    let trouble = if let Some((call, waited_ns)) = hung {
        let waited = duration::format(waited_ns);
        let title = format!(
            "Thread {} waited in {} for {waited}, until the {subject} {ending}",
            call.tid, call.function
        );
        let cause = waits_for(witness, call).to_owned();
        inside(
            witness,
            call,
            Trouble::new(Kind::Hang, weight, title, cause),
        )
    } else if let Some(call) = stuck_call(witness) {
        let cause = format!(
            "Thread {} never returned from {}. {reason}",
            call.tid, call.function
        );
        inside(witness, call, Trouble::new(kind, weight, title, cause))
    } else {
        let place = match kind == Kind::ExitCode || witness.is_torn || witness.summary.filtered {
            true => "",
            false => "No CUDA call was under way. ",
        };
        Trouble {
            process: Some(witness.index),
            next: Some(Next::read("see the calls that led up to it", "show", &[])),
            ..Trouble::new(kind, weight, title, format!("{place}{reason}"))
        }
    };
    Trouble {
        at_ns: witness.ended_ns(),
        ..trouble
    }
}
