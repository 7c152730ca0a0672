//! Picks the failed calls of a process that mattered, given how it ended.

use super::cause::{self, Explanation};
use super::trouble::{Kind, Trouble, Weight, Witness};
use crate::ending::Ending;
use crate::notable::Notable;
use crate::summary::failure::{Failure, Purpose};

/// Whether the program is known to have got over a failure that no launch followed.
fn was_survived(witness: Witness, failure: &Failure) -> bool {
    let summary = witness.summary;
    let ended_well = witness.ending() == Some(Ending::ExitCode(0));
    match failure.purpose {
        // The work was not done, whatever the program made of that.
        Purpose::Launch | Purpose::Transfer => false,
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
    let repeated = course.repeated.as_ref().filter(|_| !exited_badly(witness));
    let calls = [open, repeated]
        .into_iter()
        .flatten()
        .map(|failure| &failure.call);
    calls
        .chain(&course.survived)
        .max_by_key(|call| call.wall_ns)
}

fn exited_badly(witness: Witness) -> bool {
    matches!(witness.ending(), Some(Ending::ExitCode(code)) if code != 0)
}

pub fn of(witness: Witness<'_>) -> Vec<Trouble<'_>> {
    let (summary, course) = (witness.summary, &witness.summary.course);
    let may_be_routine = !witness.is_torn
        && !summary.running
        && !summary.filtered
        && summary.fault.is_none()
        && summary.unfinished.is_empty()
        && match witness.ending() {
            Some(Ending::ExitCode(code)) => code != 0,
            Some(Ending::Signal(_)) => false,
            None => true,
        };
    let is_signalled = matches!(witness.ending(), Some(Ending::Signal(_)));
    let open = (course.open.as_ref())
        .filter(|open| !(was_survived(witness, open) || (open.call.routine && is_signalled)));
    let is_last = |failure: &Failure| !failure.work_followed && summary.fault.is_none();
    let mut troubles = Vec::new();
    if let Some(open) = open {
        let weight = match is_last(open) {
            true => Weight::Fatal,
            false => Weight::Harmful,
        };
        troubles.push(trouble(witness, open, weight));
    }
    if let Some(dropped) = &course.dropped {
        let mut trouble = trouble(witness, dropped, Weight::Harmful);
        trouble.cause += " The program went on without this work.";
        troubles.push(trouble);
    }
    if let Some(repeated) = course.repeated.as_ref().filter(|_| exited_badly(witness)) {
        let mut trouble = trouble(witness, repeated, Weight::Suggestive);
        trouble.cause += " A later call like it succeeded, but the runtime may have reported this one afterwards.";
        troubles.push(trouble);
    }
    if may_be_routine && !open.is_some_and(is_last) {
        if let Some(routine) = &course.last_routine {
            let weight = match routine.purpose {
                Purpose::Find => Weight::Fatal,
                _ => Weight::Suggestive,
            };
            let mut trouble = trouble(witness, routine, weight);
            trouble.evidence.push(format!(
                "Working programs get this error too, but here it is the last thing before {}.",
                match (witness.ending(), witness.process.meta.from_log) {
                    (Some(_), _) => "the program failed",
                    (None, true) => "the log ends",
                    (None, false) => "the trace ends",
                }
            ));
            troubles.push(trouble);
        }
        if let Some(explanation) = cause::driver_too_old(witness) {
            troubles.clear();
            let title = "The driver is too old for the program's CUDA runtime".to_owned();
            troubles.push(explained(witness, Weight::Fatal, title, explanation));
        }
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
    let explanation = cause::explain(witness, failure);
    let mut trouble = explained(witness, weight, outcome(&failure.call), explanation);
    let sequel = failure.sequel.iter();
    (trouble.evidence).extend(sequel.map(|sequel| format!("After that, {}.", outcome(sequel))));
    Trouble {
        module: failure.code.module,
        ..trouble.shown_by(&failure.call)
    }
}
