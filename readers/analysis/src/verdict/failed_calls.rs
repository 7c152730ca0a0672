//! Picks the failed calls of a process that mattered, given how it ended.

use super::cause::{self, Explanation};
use super::next::Next;
use super::stalls::is_a_stop;
use super::trouble::{Kind, Trouble, Weight, Witness};
use crate::ending::Ending;
use crate::notable::Notable;
use crate::summary::failure::{Failure, Purpose};
use cuda_types::CUresult;

const TOO_OLD: &str = "The driver is too old for the program's CUDA runtime";

/// Whether the program is known to have got over a failure that no launch followed.
fn was_survived(witness: Witness, failure: &Failure) -> bool {
    let summary = witness.summary;
    let ended_well = witness.ending() == Some(Ending::ExitCode(0));
    match failure.purpose {
        // The work was not done, whatever the program made of that.
        _ if failure.lost_work().is_some() && !failure.pause_followed => false,
        // Had it used the memory that it did not get, more would have failed.
        Purpose::Allocate if ended_well && failure.sequel.is_none() => true,
        // A filter may hide the retry.
        _ => ended_well && (failure.work_followed || summary.filtered),
    }
}

/// The last real failure that the process got over.
pub fn survived(witness: Witness<'_>) -> Option<&Notable> {
    let course = &witness.summary.course;
    let open = (course.open.as_ref()).filter(|open| was_survived(witness, open));
    let doubtful = [&course.repeated, &course.replaced].into_iter().flatten();
    let calls = (doubtful.filter(|_| !gave_up(witness)).chain(open)).map(|failure| &failure.call);
    calls
        .chain(&course.survived)
        .max_by_key(|call| call.wall_ns)
}

/// Whether it chose to exit with a failing code.
fn gave_up(witness: Witness) -> bool {
    matches!(witness.ending(), Some(ending @ Ending::ExitCode(code)) if code != 0 && !is_a_stop(ending))
}

/// Whether the trace shows all that the process did, up to its end.
fn is_told_in_full(witness: Witness) -> bool {
    let summary = witness.summary;
    !(witness.is_torn || summary.running || summary.filtered) && summary.unfinished.is_empty()
}

/// The note on a program that found the driver too old, and ended well without the GPU.
pub fn did_without_cuda(witness: Witness) -> Option<String> {
    (is_told_in_full(witness) && witness.ending() == Some(Ending::ExitCode(0))).then_some(())?;
    let cause = cause::driver_too_old(witness)?.cause;
    Some(format!("{TOO_OLD}, so CUDA never started. {cause}"))
}

/// `hang_ns` is when the wait began that the process hangs in, if it does.
fn weight_of_open(witness: Witness, open: &Failure, hang_ns: Option<u64>) -> Weight {
    let is_stopped = witness.ending().is_some_and(is_a_stop);
    let hung_later = hang_ns.is_some_and(|began_ns| began_ns > open.call.wall_ns);
    let went_on = open.work_followed || witness.summary.fault.is_some();
    match is_stopped || hung_later {
        false if !went_on => Weight::Fatal,
        false => Weight::Harmful,
        true if open.lost_work().is_some() => Weight::Harmful,
        true if went_on || open.wait_followed || hung_later || witness.is_alone => {
            Weight::Incidental
        }
        // A rank that got no further may be what the job was stopped for.
        true => Weight::Suggestive,
    }
}

fn of_open<'a>(witness: Witness<'a>, open: &'a Failure, weight: Weight) -> Trouble<'a> {
    let (summary, call) = (witness.summary, &open.call);
    let mut trouble = trouble(witness, open, weight);
    let may_be_a_fault = call.returned(CUresult::CUDA_ERROR_UNKNOWN) && !call.injected;
    if may_be_a_fault && call.may_wait && !summary.in_flight.is_empty() {
        trouble.cause += " A kernel that was launched since the last clean wait may have failed.";
        trouble.suspects = Some(&summary.in_flight);
        if !summary.options.sync {
            trouble.next = Some(Next::record("find the launch", &["--sync"]));
        }
    }
    if open.pause_followed && witness.ending().is_none() {
        trouble.cause += " Recording was paused, so the program may have got over this unseen.";
    } else if summary.running {
        trouble.cause +=
            " The process is still running: it has not got over this so far, but it may yet.";
    }
    trouble
}

pub fn of(witness: Witness<'_>, hang_ns: Option<u64>) -> Vec<Trouble<'_>> {
    let (summary, course, ending) = (witness.summary, &witness.summary.course, witness.ending());
    let may_have_given_up = is_told_in_full(witness)
        && summary.fault.is_none()
        && ending.is_none_or(|ending| ending.is_failure() && !is_a_stop(ending));
    if let Some(explanation) = cause::driver_too_old(witness).filter(|_| may_have_given_up) {
        return vec![explained(
            witness,
            Weight::Fatal,
            TOO_OLD.to_owned(),
            explanation,
        )];
    }
    let is_signalled = matches!(ending, Some(Ending::Signal(_)));
    let open = (course.open.as_ref())
        .filter(|open| !(was_survived(witness, open) || (open.call.routine && is_signalled)));
    let is_outweighed = |routine: &Failure| {
        open.is_some_and(|open| {
            !open.work_followed && (routine.purpose != Purpose::Find || open.outweighs_a_search())
        })
    };
    let routine = (course.last_routine.as_ref())
        .filter(|routine| may_have_given_up && !is_signalled && !is_outweighed(routine));
    let ends_on_a_search = routine.is_some_and(|routine| routine.purpose == Purpose::Find);

    let mut troubles = Vec::from_iter(open.map(|open| match ends_on_a_search {
        true => of_open(witness, open, Weight::Harmful),
        false => of_open(witness, open, weight_of_open(witness, open, hang_ns)),
    }));
    troubles.extend(cause::memory::refused_by_allocator(witness));
    let mut add = |failure, weight, remark: &str| {
        let mut trouble = trouble(witness, failure, weight);
        trouble.cause += remark;
        troubles.push(trouble);
    };
    if let Some(dropped) = &course.dropped {
        add(
            dropped,
            Weight::Harmful,
            " The program went on without this work.",
        );
    }
    let doubtful = [
        (
            &course.repeated,
            " A later call like it succeeded, but the runtime may have reported this one afterwards.",
        ),
        (
            &course.replaced,
            " Another load then succeeded, but the program launched nothing before it failed.",
        ),
        (
            &course.missed,
            " Working programs get this error too, but this one launched nothing more before it failed.",
        ),
    ];
    for (failure, remark) in doubtful.into_iter().filter(|_| gave_up(witness)) {
        if let Some(failure) = failure
            .as_ref()
            .filter(|one| !one.call.routine || may_have_given_up)
        {
            add(failure, Weight::Suggestive, remark);
        }
    }
    if let Some(routine) = routine {
        let weight = match ends_on_a_search {
            true => Weight::Fatal,
            false => Weight::Suggestive,
        };
        let mut trouble = trouble(witness, routine, weight);
        trouble.evidence.push(format!(
            "Working programs get this error too, but here it is the last thing before {}.",
            match (ending, witness.process.meta.from_log) {
                (Some(_), _) => "the program failed",
                (None, true) => "the log ends",
                (None, false) => "the trace ends",
            }
        ));
        troubles.push(trouble);
    }
    troubles
}

fn explained(witness: Witness<'_>, weight: Weight, title: String, by: Explanation) -> Trouble<'_> {
    Trouble {
        process: Some(witness.index),
        evidence: by.evidence,
        next: by.next,
        ..Trouble::new(Kind::FailedCall, weight, title, by.cause)
    }
}

fn trouble<'a>(witness: Witness<'a>, failure: &'a Failure, weight: Weight) -> Trouble<'a> {
    let outcome = |call: &Notable| {
        let status = call.status_name.as_deref().unwrap_or("an error");
        format!("{} failed with {status}", call.function)
    };
    let has_own_cause = |sequel: &&Failure| match sequel.purpose {
        // A setting that failed, pinning included, leaves the program with no bad pointer.
        Purpose::Transfer => {
            matches!(failure.purpose, Purpose::Other | Purpose::Passive)
                || failure.call.function.starts_with("cuMemHostRegister")
        }
        // A launch that passes a limit would have failed anyway, unless the first call was to raise that.
        _ => {
            failure.launch.is_none()
                && failure.shared_limit.is_none()
                && cause::passes_a_limit(witness, sequel)
        }
    };
    let (before, failure) = match failure.sequel.as_deref().filter(has_own_cause) {
        Some(sequel) => (Some(&failure.call), sequel),
        None => (failure.prelude.as_ref(), failure),
    };
    let explanation = cause::explain(witness, failure);
    let mut trouble = explained(witness, weight, outcome(&failure.call), explanation);
    let after = failure.sequel.as_ref().map(|sequel| &sequel.call);
    for (when, call) in [("Before", before), ("After", after)] {
        (trouble.evidence).extend(call.map(|call| format!("{when} that, {}.", outcome(call))));
    }
    Trouble {
        module: failure.code.module,
        ..trouble.shown_by(&failure.call)
    }
}
