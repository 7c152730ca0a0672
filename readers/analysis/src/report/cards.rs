//! Words the verdict, PTX errors and misuse as the cards that the page opens with.

use super::limits::VERDICT_ITEMS;
use super::ptx;
use super::rows::clipped_lines;
use crate::check::Report;
use crate::fault::Fault;
use crate::labels::shown;
use crate::notable::Notable;
use crate::verdict::{Fate, Kind, Verdict};
use cuda_api::text::counted;
use serde_json::{Value, json};

const SUSPECTS: usize = 12;

/// Never empty. `failed` counts all calls that failed, routinely or not.
pub fn all(
    verdict: &Verdict,
    failed: u64,
    modules: &ptx::Results,
    reports: &[Report],
) -> Vec<Value> {
    let (mut cards, mut unfinished, mut ending) = (Vec::new(), Vec::new(), None);
    let focus = verdict.focus().map(|call| call.key);
    for trouble in verdict.troubles.iter().filter(|one| one.may_be_cause()) {
        match (&trouble.kind, trouble.call) {
            (Kind::BadEnding(bad), _) => ending = Some(bad),
            (Kind::OtherResults(total), None) => cards.push(json!({"level": "bad", "title": total.to_string(), "note": "Their calls are not in the trace."})),
            (_, None) => {}
            (kind, Some((process, call))) => {
                let is_unfinished = matches!(kind, Kind::Unfinished(_));
                let (title, note) = words(kind, call);
                let mut card = json!({
                    "level": if is_unfinished { "warn" } else { "bad" }, "title": shown(&title), "note": note, "process": process,
                    "call": clipped_lines(&call.lines), "link": (Some(call.key) == focus).then_some("calls"),
                });
                if let Kind::Fault(fault) = kind {
                    card["suspects"] = suspects(fault).into();
                }
                if is_unfinished { &mut unfinished } else { &mut cards }.push(card);
            }
        }
    }
    cards.extend(first_few(unfinished, "more unfinished call", "calls"));
    cards.extend(first_few(
        ptx_errors(modules),
        "more wrong module",
        "modules",
    ));
    cards.extend(misuse(reports));
    let calls_are_fine = cards.is_empty();
    if let Some(ending) = ending {
        let note = match calls_are_fine {
            true => "The trace shows no cause, so it may lie outside the driver.",
            false => "As `cutape run` saw it.",
        };
        cards
            .push(json!({"level": "warn", "title": format!("The program {ending}"), "note": note}));
    }
    cards.extend(calls_are_fine.then(|| all_clear(verdict.is_partial, failed)));
    cards
}

/// The title and the note of a trouble that has a call.
fn words(kind: &Kind, call: &Notable) -> (String, &'static str) {
    let thread = |state| format!("Thread {} {state} {}", call.tid, call.function);
    match kind {
        Kind::FailedCall(_) => {
            let status = call
                .status
                .map_or("an error".to_owned(), |status| status.to_string());
            let note = match call.injected {
                true => "The first failure. It was injected, and never reached the driver.",
                false => "The first failure, not counting errors that working programs get too.",
            };
            (format!("{} failed with {status}", call.function), note)
        }
        Kind::Fault(fault) if fault.pinned => (
            format!("This launch crashed with {}", fault.status),
            "The run waited after each launch, so this is the one.",
        ),
        Kind::Fault(fault) => (
            format!("A kernel crashed with {}", fault.status),
            "This call only reported it. Record again with --sync to find the launch.",
        ),
        Kind::OtherResults(total) => (total.to_string(), "This is the first."),
        Kind::Unfinished(Fate::Running) => (
            thread("is still in"),
            "The process was running when this page was made.",
        ),
        Kind::Unfinished(Fate::Unknown) => (
            thread("was last seen in"),
            "The process was recorded on another host. It may have ended there, or still be running.",
        ),
        Kind::Unfinished(Fate::Ended) => (
            thread("never returned from"),
            "The process crashed, was killed or exited while the call was under way.",
        ),
        Kind::BadEnding(ending) => (format!("The program {ending}"), ""),
    }
}

fn suspects(fault: &Fault) -> Vec<String> {
    let latest = fault.suspects.iter().rev().take(SUSPECTS);
    let named = latest.map(|one| shown(&format!("{} × {}", one.launches, one.demangled)));
    let has_more =
        fault.suspects.len() > SUSPECTS || fault.unnamed_suspects > 0 || fault.incomplete;
    named
        .chain(has_more.then(|| "and others".to_owned()))
        .collect()
}

fn first_few(mut cards: Vec<Value>, noun: &str, link: &str) -> Vec<Value> {
    if let more @ 1.. = cards.len().saturating_sub(VERDICT_ITEMS) {
        cards.truncate(VERDICT_ITEMS);
        cards.push(json!({"level": "warn", "title": counted(more as u64, noun), "link": link}));
    }
    cards
}

fn ptx_errors(modules: &ptx::Results) -> Vec<Value> {
    let wrong = modules
        .iter()
        .filter(|(_, checked)| checked.error_count > 0);
    let cards = wrong.map(|((process, module), checked)| {
        json!({
            "level": "bad", "process": process, "module": module, "link": "modules", "excerpt": checked.errors.first(),
            "title": format!("Module {module} has {}", counted(checked.error_count as u64, "PTX error")),
        })
    });
    cards.collect()
}

fn misuse(reports: &[Report]) -> Option<Value> {
    let process = reports.iter().position(|one| !one.findings.is_empty())?;
    let first = &reports[process].findings[0];
    let count = reports.iter().map(|one| one.findings.len() as u64).sum();
    let title = format!("{} of API misuse", counted(count, "finding"));
    let note = shown(&format!("{}: {}", first.kind.name(), first.message));
    Some(
        json!({"level": "bad", "title": title, "process": process, "note": note, "link": "findings"}),
    )
}

fn all_clear(is_partial: bool, failed: u64) -> Value {
    let title = match (is_partial, failed) {
        (true, _) => "No real failure among the CUDA calls that were kept",
        (false, 0) => "No CUDA call failed",
        (false, _) => "No CUDA call failed, apart from routine errors",
    };
    let note = match failed {
        0 => "Every call succeeded.".to_owned(),
        _ => format!(
            "{} returned an error that working programs get too, from polling, probing or exiting.",
            counted(failed, "call")
        ),
    };
    json!({"level": "good", "title": title, "note": note})
}
