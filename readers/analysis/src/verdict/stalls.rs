//! Words how a process ended or got stuck: signals, hangs, and calls that never returned.

use super::next::Next;
use super::streams::whereabouts;
use super::trouble::{Kind, Trouble, Weight, Witness};
use crate::ending::Ending;
use crate::notable::Notable;
use crate::stream_places::StreamPlace;
use cuda_api::text::counted;
use trace_format::duration;

/// A job hangs once nothing has moved for this long.
pub const HANG_NS: u64 = 2_000_000_000;
/// For so long after they were copied, progress marks count as present.
pub const FRESH_NS: u64 = 500_000_000;
/// Processes that end within this time of each other may have been stopped together.
const TOGETHER_NS: u64 = 100_000_000;
const MAY_BE_STUCK: &str = "may be slow, looping, or waiting for another process.";
const SIGABRT: i32 = 6;
const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;
/// What `timeout` exits with.
const TIMED_OUT: Ending = Ending::ExitCode(124);

/// By Linux's numbers: whether it is a signal that a process brings on itself.
pub fn is_a_crash(ending: Ending) -> bool {
    matches!(ending, Ending::Signal(4..=8 | 11 | 31))
}

/// Whether it comes from outside: any other signal, a shell's code for SIGINT, SIGKILL or SIGTERM,
/// or a time limit.
pub fn is_a_stop(ending: Ending) -> bool {
    match ending {
        Ending::Signal(_) => !is_a_crash(ending),
        Ending::ExitCode(code) => ending == TIMED_OUT || [130, 137, 143].contains(&code),
    }
}

/// Watchdogs, such as NCCL's, abort a process that waits for too long.
pub fn is_an_abort(ending: Ending) -> bool {
    ending == Ending::Signal(SIGABRT)
}

/// A process's own ending, if it is bad. A program that ends well often kills its workers.
pub fn bad_own_ending(witness: Witness) -> Option<Ending> {
    let ended_well = witness.summary.endings.program == Some(Ending::ExitCode(0));
    let is_routine = |ending| ended_well && is_a_stop(ending) && !witness.is_alone;
    (witness.own_ending).filter(|ending| ending.is_failure() && !is_routine(*ending))
}

/// Whether the trace shows that `one` was still there well after `other` had gone.
fn outlived(one: Witness, other: Witness) -> bool {
    let times = (one.summary.endings.ended_ns).zip(other.summary.endings.ended_ns);
    one.summary.running
        || times.is_some_and(|(own, other)| own.saturating_sub(other) >= TOGETHER_NS)
}

/// The index of the process that was the first to end badly, unless several were stopped together.
pub fn first_to_fail(witnesses: &[Witness]) -> Option<usize> {
    let failed = || (witnesses.iter()).filter_map(|&one| Some((one, bad_own_ending(one)?)));
    // A parent that is about to fail first stops its helpers.
    let suspects = failed()
        .filter(|(one, ending)| one.summary.rank.is_some() || *ending != Ending::Signal(SIGTERM));
    let (first, ending) = suspects.min_by_key(|&(one, ending)| {
        let is_exit = matches!(ending, Ending::ExitCode(_));
        // Launchers and watchdogs send these when another process has gone.
        let is_a_response = matches!(ending, Ending::Signal(SIGTERM | SIGABRT));
        let ended_ns = one.summary.endings.ended_ns;
        (ended_ns, is_exit, is_a_response, !is_a_crash(ending))
    })?;
    let went_along = |(one, own): (Witness, Ending)| {
        one.index != first.index && own == ending && !outlived(one, first)
    };
    (!(is_a_stop(ending) && failed().any(went_along))).then_some(first.index)
}

/// The unfinished call that says most. A thread that has been waiting all along says least.
pub fn stuck_call(witness: Witness<'_>) -> Option<&Notable> {
    let calls = witness.summary.unfinished.iter();
    calls
        .max_by_key(|call| call.wall_ns)
        .filter(|_| !witness.is_torn)
}

/// The call in which a process waits for the GPU, or with which it keeps asking.
pub fn waiting_call(witness: Witness<'_>) -> Option<&Notable> {
    let summary = witness.summary;
    let polling = summary.course.polling.as_ref();
    let polling = polling.filter(|_| !summary.in_flight.is_empty() && !witness.is_torn);
    stuck_call(witness).filter(|call| call.may_wait).or(polling)
}

/// The streams that marks show to be in a kernel.
pub fn busy_streams(witness: Witness<'_>) -> impl Iterator<Item = &StreamPlace> {
    let streams = witness.summary.in_flight.streams.iter();
    streams.filter(move |stream| stream.is_busy && !witness.is_torn)
}

/// What the stream that has been in a kernel for longest is in, and since when.
fn busiest(witness: Witness) -> Option<(String, u64)> {
    let stream = busy_streams(witness).min_by_key(|stream| stream.since_ns)?;
    Some((whereabouts(witness.process, stream)?, stream.since_ns?))
}

/// A kernel that has not ended, in a process that does not wait for it in a call, and in which
/// nothing moved from `moved_ns` to `until_ns`. `title` is given the kernel and the time.
fn unawaited<'a>(
    witness: Witness<'a>,
    (moved_ns, until_ns): (u64, u64),
    title: impl FnOnce(&str, &str) -> String,
) -> Option<Trouble<'a>> {
    let (kernel, since_ns) = busiest(witness)?;
    let until_ns = until_ns.min(witness.summary.in_flight.sampled_ns?);
    (until_ns.saturating_sub(since_ns.max(moved_ns)) >= HANG_NS).then_some(())?;
    let title = title(&kernel, &duration::format(until_ns - since_ns));
    let cause = format!("No thread waits for it in a CUDA call. It {MAY_BE_STUCK}");
    Some(Trouble {
        process: Some(witness.index),
        suspects: Some(&witness.summary.in_flight),
        next: Some(next_step(witness, true)),
        at_ns: since_ns,
        ..Trouble::new(Kind::Hang, Weight::Stalled, title, cause)
    })
}

fn next_step(witness: Witness, is_in_a_kernel: bool) -> Next {
    let streams = witness.summary.in_flight.streams.iter();
    let is_pinned = busy_streams(witness).any(|stream| stream.running.len() == 1)
        || streams.map(|stream| stream.running.len()).sum::<usize>() == 1;
    match is_in_a_kernel && !is_pinned && !witness.summary.options.sync {
        true => Next::record("find the launch that does not end", &["--sync"]),
        false => Next::read("see what each thread did", "show", &[]),
    }
}

/// Adds the call that a thread is in, the other threads' calls, and the work that it may wait for.
fn inside<'a>(witness: Witness<'a>, call: &'a Notable, trouble: Trouble<'a>) -> Trouble<'a> {
    let summary = witness.summary;
    let others = summary.unfinished.iter().filter(|one| one.key != call.key);
    let line =
        |one: &Notable| format!("Thread {} had not returned from {}.", one.tid, one.function);
    let is_held_up = call.may_wait || busiest(witness).is_some();
    let waits_for_work = is_held_up && !summary.in_flight.is_empty();
    let next = next_step(witness, waits_for_work && trouble.kind == Kind::Hang);
    Trouble {
        evidence: others.map(line).collect(),
        suspects: waits_for_work.then_some(&summary.in_flight),
        next: Some(next),
        ..trouble.shown_by(call)
    }
}

fn waits_for(witness: Witness, call: &Notable) -> String {
    match busiest(witness) {
        Some((kernel, _)) => format!("The GPU has not got past {kernel}, which {MAY_BE_STUCK}"),
        None if call.may_wait && !witness.summary.in_flight.is_empty() => {
            format!("A kernel that was launched since the last clean wait {MAY_BE_STUCK}")
        }
        None => "The trace shows no kernel that the call could be waiting for.".to_owned(),
    }
}

/// A running process that waits, in a job in which nothing has moved since `moved_ns`.
pub fn hang(witness: Witness<'_>, moved_ns: u64, now_ns: u64) -> Option<Trouble<'_>> {
    witness.summary.running.then_some(())?;
    let Some(call) = stuck_call(witness).or(waiting_call(witness)) else {
        let title = |kernel: &str, time: &str| format!("The GPU has been in {kernel} for {time}");
        return unawaited(witness, (moved_ns, now_ns), title);
    };
    let waited_ns = now_ns.saturating_sub(call.wall_ns);
    let still_ns = now_ns.saturating_sub(moved_ns);
    (waited_ns.min(still_ns) >= HANG_NS).then_some(())?;
    let (thread, function, waited) = (call.tid, &call.function, duration::format(waited_ns));
    let title = match call.status {
        None => format!("Thread {thread} has been in {function} for {waited}"),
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
    let Some(call) = stuck_call(witness).filter(|call| !was_left(call)) else {
        let times = (witness.moved_ns(), summary.in_flight.sampled_ns?);
        return unawaited(witness, times, |kernel, time| {
            format!("The GPU had been in {kernel} for {time} when the process was last seen")
        });
    };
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

/// For a running process that has long been quiet, the launches whose end nothing shows.
pub fn unconfirmed(witness: Witness<'_>, now_ns: u64) -> Option<String> {
    let summary = witness.summary;
    let stream = summary
        .in_flight
        .streams
        .iter()
        .find(|one| !one.running.is_empty())?;
    let still_ns = now_ns.saturating_sub(witness.moved_ns());
    (summary.running && still_ns >= HANG_NS).then_some(())?;
    Some(format!(
        "Nothing has moved for {}, and no wait or mark shows that {} has finished.",
        duration::format(still_ns),
        whereabouts(witness.process, stream)?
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
    let waiting = ranks().filter(|one| waiting_call(*one).is_some() && outlived(*one, first));
    let waiting = waiting.count();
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

/// Whether nothing had moved for long when the process ended, or for most of its time limit.
fn hung_in(witness: Witness, call: &Notable) -> bool {
    let since_ns = call.wall_ns.max(witness.moved_ns());
    let worked_ns = since_ns.saturating_sub(witness.process.header.start.wall_ns);
    let endings = witness.summary.endings;
    let is_timed_out = endings.program == Some(TIMED_OUT);
    endings.ended_ns.map_or(is_timed_out, |ended_ns| {
        let waited_ns = ended_ns.saturating_sub(since_ns);
        waited_ns >= HANG_NS || (is_timed_out && waited_ns > worked_ns)
    })
}

/// A bad ending, of the `subject`: a process, or the whole program.
pub fn bad_ending<'a>(witness: Witness<'a>, subject: &str, ending: Ending) -> Trouble<'a> {
    let title = format!("The {subject} {ending}");
    let waiting = waiting_call(witness);
    let (kind, weight, reason) = match ending {
        Ending::ExitCode(_) if is_a_stop(ending) => (
            Kind::ExitCode,
            Weight::Stopped,
            "That code usually means that a time limit or a signal stopped it.",
        ),
        Ending::ExitCode(_) if witness.summary.lacks_calls() => (
            Kind::ExitCode,
            Weight::Fatal,
            "No recorded failure explains that, so look in the program's own output.",
        ),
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
    let is_abort =
        is_an_abort(ending) && !witness.is_dumped() && !witness.summary.in_flight.is_empty();
    let hung = waiting.filter(|call| (is_a_stop(ending) || is_abort) && hung_in(witness, call));
    let ended_ns = (witness.summary.endings.ended_ns).filter(|_| is_a_stop(ending) || is_abort);
    let left_running = ended_ns.and_then(|ended_ns| {
        unawaited(witness, (witness.moved_ns(), ended_ns), |kernel, time| {
            format!("The GPU had been in {kernel} for {time} when the {subject} {ending}")
        })
    });
    let trouble = if let Some(call) = hung {
        let waited = (witness.summary.endings.ended_ns).map(|ended_ns| {
            format!(
                " for {},",
                duration::format(ended_ns.saturating_sub(call.wall_ns))
            )
        });
        let title = format!(
            "Thread {} waited in {}{} until the {subject} {ending}",
            call.tid,
            call.function,
            waited.unwrap_or_default()
        );
        let mut cause = waits_for(witness, call);
        if is_abort {
            cause += " A watchdog, such as NCCL's, may have aborted the process for that.";
        }
        inside(
            witness,
            call,
            Trouble::new(Kind::Hang, Weight::Stalled, title, cause),
        )
    } else if let Some(trouble) = left_running.filter(|_| stuck_call(witness).is_none()) {
        trouble
    } else if let Some(call) = stuck_call(witness) {
        let cause = format!(
            "Thread {} never returned from {}. {reason}",
            call.tid, call.function
        );
        inside(witness, call, Trouble::new(kind, weight, title, cause))
    } else {
        let hides_calls =
            witness.is_torn || witness.summary.filtered || witness.summary.options.lean;
        let place = match kind == Kind::ExitCode || hides_calls {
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
