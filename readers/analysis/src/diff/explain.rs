//! Reads the calls of the findings again, to put them into words.

use crate::Event;
use crate::diff::fields::Label;
use crate::diff::judge::Finding;
use crate::diff::limits::FIELDS;
use crate::diff::reducer::{Depth, Reducer, next_call};
use crate::diff::step::Site;
use crate::diff::traits::{Part, Terms};
use crate::diff::{CallText, Difference, Field};
use foldhash::HashMap;
use std::collections::VecDeque;
use trace_format::read::{Calls, Process};

/// How many calls are shown before and after a difference.
const BEFORE: usize = 3;
const AFTER: usize = 2;
/// How far they are looked for, in calls of the thread.
const REACH: u64 = 200;

struct Described {
    call: CallText,
    status: String,
    labels: Vec<Label>,
}

/// Describes some calls of a process, and the surroundings of one.
fn describe(
    process: &Process,
    terms: Terms,
    sites: Vec<Site>,
    centre: Option<Site>,
) -> HashMap<Site, Described> {
    let mut found: HashMap<Site, Option<Described>> =
        sites.into_iter().map(|site| (site, None)).collect();
    let (mut missing, mut before, mut after) = (found.len(), VecDeque::new(), Vec::new());
    let processes = std::slice::from_ref(process);
    let (mut calls, mut reducer) = (Calls::new(processes), Reducer::new(process, terms));
    let mut is_open = centre.is_some();
    while let Some(raw) = next_call(&mut calls, &mut 0).filter(|_| missing > 0 || is_open) {
        if raw.repeat {
            continue;
        }
        let event = Event::new(processes, raw);
        let (part, site) = (
            terms.part(&event),
            Site {
                thread: raw.thread,
                number: raw.number,
            },
        );
        let mut lines = || {
            reducer.state.enter(&event);
            reducer.describer.describe(&event, &reducer.state)
        };
        if let Some(centre) = centre.filter(|centre| is_open && centre.thread == site.thread) {
            let is_near = site.number.abs_diff(centre.number) <= REACH;
            // Among queries, the neighbours that say where it is are queries too.
            if is_near
                && site != centre
                && (part == Part::Step
                    || (part == Part::Query && site.number.abs_diff(centre.number) <= 2))
            {
                match site < centre {
                    true => before.push_back(lines()),
                    false => after.push(lines()),
                }
                before.drain(..before.len().saturating_sub(BEFORE));
            }
            is_open = after.len() < AFTER && (is_near || site < centre);
        }
        let Some(place @ None) = found.get_mut(&site) else {
            reducer.take(&event, part, Depth::Effect);
            continue;
        };
        let call = CallText {
            id: event.id(),
            tid: raw.tid,
            number: raw.number,
            function: event.name().into_owned(),
            lines: lines(),
            before: Vec::new(),
            after: Vec::new(),
        };
        let status = event
            .status
            .map_or("(did not return)".to_owned(), |status| status.to_string());
        let mut labels = Vec::new();
        reducer.take(&event, part, Depth::Labels(&mut labels));
        *place = Some(Described {
            call,
            status,
            labels,
        });
        missing -= 1;
    }
    if let Some(Some(centre)) = centre.and_then(|site| found.get_mut(&site)) {
        centre.call.before = before.into_iter().flatten().collect();
        centre.call.after = after.concat();
    }
    found
        .into_iter()
        .filter_map(|(site, described)| Some((site, described?)))
        .collect()
}

fn field([a, b]: [Option<&Label>; 2]) -> Field {
    let name = a.or(b).map(|label| label.name.clone()).unwrap_or_default();
    if let (Some(a), Some(b)) = (a, b)
        && let Some(at) = a.bytes.iter().zip(&b.bytes).position(|(a, b)| a != b)
    {
        let count = a.bytes.iter().zip(&b.bytes).filter(|(a, b)| a != b).count();
        let range = at / 8 * 8..(at / 8 * 8 + 8).min(a.bytes.len()).min(b.bytes.len());
        let hex = |label: &Label| {
            label.bytes[range.clone()]
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect()
        };
        let name = format!(
            "{name}: {count} of {} bytes, from byte {}",
            a.bytes.len(),
            range.start
        );
        return Field {
            name,
            a: hex(a),
            b: hex(b),
        };
    }
    let [a, b] = [a, b].map(|label| label.map_or("(none)".to_owned(), |label| label.text.clone()));
    Field { name, a, b }
}

fn fields_of(labels: [Option<&Label>; 2]) -> Vec<Field> {
    match labels {
        [Some(a), Some(b)] if !a.parts.is_empty() => (a.parts.iter().zip(&b.parts))
            .filter(|(a, b)| a != b)
            .map(|((name, a), (_, b))| Field {
                name: (*name).to_owned(),
                a: a.clone(),
                b: b.clone(),
            })
            .collect(),
        _ => vec![field(labels)],
    }
}

/// `findings` are in order. The first gets the calls around it.
pub fn explain(processes: [&Process; 2], terms: Terms, findings: &[Finding]) -> Vec<Difference> {
    let described = crate::diff::on_both_sides(|side| {
        let sites = findings
            .iter()
            .filter_map(|finding| finding.sites[side])
            .collect();
        describe(
            processes[side],
            terms,
            sites,
            findings.first().and_then(|first| first.sites[side]),
        )
    });
    let difference = |finding: &Finding| {
        let calls = [0, 1].map(|side| described[side].get(&finding.sites[side]?));
        let mut fields = Vec::new();
        if let [Some(a), Some(b)] = calls
            && a.status != b.status
        {
            fields.push(Field {
                name: "status".to_owned(),
                a: a.status.clone(),
                b: b.status.clone(),
            });
        }
        fields.extend(finding.mismatches.iter().take(FIELDS).flat_map(|mismatch| {
            fields_of([0, 1].map(|side| calls[side]?.labels.get(mismatch.leaves[side]?)))
        }));
        let [a, b] = calls.map(|described| described.map(|described| described.call.clone()));
        Difference {
            kind: finding.kind,
            process: processes[0].name.clone(),
            subject: a
                .as_ref()
                .or(b.as_ref())
                .map(|call| call.function.clone())
                .unwrap_or_default(),
            fields,
            a,
            b,
        }
    };
    findings.iter().map(difference).collect()
}
