//! Finds where the tensors of two runs part, from what `--checksums` recorded.
//!
//! `pairs` matches the launches and copies, `evidence` compares their outputs, and `roots` follows
//! the differences to where they begin.

mod evidence;
mod pairs;
mod roots;

use crate::caveats::{Reason, Shortfall};
use crate::checksums::{self, Place};
use crate::diff::comparison::{Ambiguity, CallText, Comparison, Difference, Field, Kind};
use crate::diff::limits::DESCRIBED;
use cuda_api::text::{counted, escape};
use foldhash::{HashMap, HashSet};
use roots::{Root, Roots};
use std::rc::Rc;
use trace_format::checksums::Action;
use trace_format::read::{Calls, Process};
use trace_model::Event;

/// What the trace says of a call: when it began, its thread's id and its function.
type Found = HashMap<(u32, u64), (u64, u32, String)>;

/// Looks for calls by their thread and number.
fn find(process: &Process, mut wanted: HashSet<(u32, u64)>) -> Found {
    let processes = std::slice::from_ref(process);
    let (mut calls, mut found) = (Calls::new(processes), Found::default());
    while !wanted.is_empty()
        && let Some(raw) = calls.next_call()
    {
        if wanted.remove(&(raw.thread, raw.number)) {
            let function = Event::new(processes, &raw).name().into_owned();
            found.insert((raw.thread, raw.number), (raw.at_ns, raw.tid, function));
        }
    }
    found
}

fn key(place: &Place) -> (u32, u64) {
    (place.work.thread, place.work.call)
}

/// The thread and number in a call's id.
fn key_of_id(id: &str) -> Option<(u32, u64)> {
    let mut parts = id.rsplit('.');
    let number = parts.next()?.parse().ok()?;
    Some((parts.next()?.parse().ok()?, number))
}

fn difference(root: &Root, processes: [&Process; 2], found: &[Found; 2]) -> Difference {
    let sites = [0, 1].map(|side| root.places[side].site(processes[side]));
    let [a, b] = [0, 1].map(|side| {
        let (site, (_, tid, function)) = (&sites[side], found[side].get(&key(&root.places[side]))?);
        let doubt = root.doubted.as_ref().filter(|_| side == 0).map(|place| {
            let earlier = place.site(processes[0]);
            format!(
                "Stale bytes kept an input from being compared, so it may have begun in {earlier}."
            )
        });
        Some(CallText {
            id: site.call.clone()?,
            tid: *tid,
            number: root.places[side].work.call,
            function: function.clone(),
            lines: vec![escape(&site.to_string()).into_owned()],
            topic: None,
            python: site.python.clone(),
            before: Vec::new(),
            after: Vec::from_iter(doubt.map(|line| escape(&line).into_owned())),
        })
    });
    let [site, _] = sites;
    let (kind, what) = match site.action {
        _ if !root.is_difference() => (Kind::Remark, "afterwards"),
        _ if root.is_earlier => (
            Kind::Buffer,
            "which differed before, in work that was not scanned",
        ),
        Action::ToDevice => (Kind::Buffer, "as it came from the host"),
        Action::Launch => (Kind::Output, "afterwards"),
        Action::ToHost | Action::OnDevice => (Kind::Buffer, "as it was copied"),
    };
    let hashes = root
        .hashes
        .map(|hash| hash.map_or("(not known)".to_owned(), |hash| format!("{hash:07x}")));
    Difference {
        kind,
        process: processes[0].name.clone(),
        subject: site.work(),
        fields: vec![Field::new(
            format!("hash of {}, {what}", site.tensor()),
            hashes,
        )],
        reason: (kind == Kind::Remark).then_some(Ambiguity::Unwritten),
        a,
        b,
        site: Some(site),
    }
}

/// Adds the differences of a pair of processes to those of their calls, which `out` holds.
///
/// `changed` are the calls of the first run whose arguments differ, by thread and number.
pub fn compare(processes: [&Process; 2], changed: &HashSet<(u32, u64)>, out: &mut Comparison) {
    let redacted = |process: &&Process| checksums::redaction(std::slice::from_ref(*process));
    if let Some(remark) = processes.iter().find_map(redacted) {
        return out.notes.push(remark.to_owned());
    }
    match processes.map(checksums::are_recorded) {
        [true, true] => {}
        [false, false] => return,
        _ => {
            return out
                .notes
                .push("checksums were not compared: only one run has them".to_owned());
        }
    }
    let mut roots = Roots::default();
    let left = pairs::each(processes, |a, b| roots.take([a, b]));
    out.checksums += roots.compared;
    if left.alone > 0 {
        out.notes.push(format!(
            "scanned launches and copies that have no counterpart: {}",
            left.alone
        ));
    }
    for (side, count) in left
        .lacks
        .into_iter()
        .enumerate()
        .filter(|(_, count)| *count > 0)
    {
        let what = format!("{} could not be scanned in full", counted(count, "call"));
        out.shortfalls[side].push(Shortfall::about(processes[side], Reason::Unscanned, what));
    }
    roots.all.sort_by_key(|root| (root.order, Rc::as_ptr(root)));
    roots.all.dedup_by(|a, b| Rc::ptr_eq(a, b));
    let first_call = (out.differences.iter()).find_map(|one| key_of_id(&one.a.as_ref()?.id));
    // A launch with other arguments has no equal inputs.
    let differences = roots
        .all
        .iter()
        .filter(|root| root.is_difference() && !changed.contains(&key(&root.places[0])));
    let remarks = roots.all.iter().filter(|root| root.is_remark());
    let shown: Vec<_> = (differences
        .clone()
        .take(DESCRIBED)
        .chain(remarks.clone().take(DESCRIBED)))
    .collect();
    let rest = (differences.skip(DESCRIBED).chain(remarks.skip(DESCRIBED))).map(|root| &**root);
    if shown.is_empty() {
        return;
    }
    let found = [0, 1].map(|side| {
        let first = first_call.filter(|_| side == 0);
        find(
            processes[side],
            shown
                .iter()
                .map(|root| key(&root.places[side]))
                .chain(first)
                .collect(),
        )
    });
    let time = |key: &(u32, u64)| found[0].get(key).map(|call| call.0);
    let (first_ns, mut earlier) = (first_call.as_ref().and_then(time), 0);
    for root in shown.into_iter().map(|root| &**root).chain(rest) {
        let count = out.differences.len();
        out.add(difference(root, processes, &found));
        if out.differences.len() > count
            && first_ns
                .is_none_or(|first| time(&key(&root.places[0])).is_some_and(|own| own < first))
        {
            out.differences[earlier..].rotate_right(1);
            earlier += 1;
        }
    }
}
