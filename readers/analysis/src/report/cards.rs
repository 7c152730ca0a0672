//! Lays out the verdict, PTX errors and misuse as the cards that the page opens with.

use super::limits::{LINKED_SUSPECTS, VERDICT_ITEMS};
use super::ptx;
use super::rows::clipped_lines;
use crate::check::Report;
use crate::labels::shown;
use crate::verdict::{Audience, Kind, Trouble, Verdict, suspect_lines, suspects_heading};
use cuda_api::text::{counted, escape};
use serde_json::{Value, json};
use trace_model::CallKey;

/// Never empty.
pub fn all(verdict: &Verdict, modules: &ptx::Results, reports: &[Report]) -> Vec<Value> {
    let troubles = verdict.troubles.iter().map(card);
    let mut cards = first_few(troubles.collect(), "more trouble", "calls");
    let mut found = first_few(ptx_errors(modules), "more wrong module", "modules");
    found.extend(misuse(reports));
    if cards.is_empty() && (found.is_empty() || verdict.kind != Kind::Ok) {
        let level = if verdict.kind == Kind::Ok {
            "good"
        } else {
            "warn"
        };
        cards.push(json!({"level": level, "title": verdict.title, "note": verdict.cause}));
    }
    if let Some(first) = cards.first_mut() {
        let notes = verdict
            .survived_lines(false)
            .into_iter()
            .chain(verdict.notes.clone());
        first["notes"] = notes.map(|note| shown(&note)).collect();
    }
    cards.append(&mut found);
    cards
}

/// The key and the id of each call that the cards link to.
pub fn linked<'a>(verdict: &'a Verdict) -> impl Iterator<Item = (CallKey, &'a str)> {
    verdict
        .troubles
        .iter()
        .take(VERDICT_ITEMS)
        .flat_map(|trouble| {
            let suspects = trouble
                .suspects
                .into_iter()
                .flat_map(|all| all.suspects.iter().take(LINKED_SUSPECTS));
            let own = trouble.call.map(|call| (call.key, &*call.id));
            own.into_iter()
                .chain(suspects.map(|one| (one.key, &*one.call)))
        })
}

fn card(trouble: &Trouble) -> Value {
    // The page goes to people who have neither the trace's path nor the program.
    let audience = Audience::default();
    let evidence: Vec<_> = (trouble.evidence_lines(false).iter())
        .map(|line| shown(line))
        .collect();
    let heading = suspects_heading(trouble);
    let suspects = heading.and(trouble.suspects);
    // The lines after those of the kernels stand for no call.
    let calls = suspects
        .into_iter()
        .flat_map(|all| all.suspects.iter().take(LINKED_SUSPECTS));
    let calls = calls
        .map(|one| Some(&one.call))
        .chain(std::iter::repeat(None));
    let lines = suspects.map(|all| suspect_lines(all, LINKED_SUSPECTS, &audience));
    let suspects =
        (lines.iter().flatten().zip(calls)).map(|(line, call)| json!([shown(line), call]));
    json!({
        "level": "bad",
        "title": shown(&trouble.title),
        "note": escape(&trouble.cause),
        "process": trouble.process,
        "call": (!evidence.is_empty()).then(|| clipped_lines(&evidence)),
        "call_id": trouble.call.map(|call| &call.id),
        "suspects_heading": heading,
        "suspects": suspects.collect::<Value>(),
        "next": trouble.next.as_ref().map(|next| next.sentence(&audience)),
    })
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
