//! Lines up each communicator's collectives across the ranks of a job.

use super::next::Next;
use super::trouble::{Kind, Trouble, Weight, Witness};
use crate::labels;
use crate::summary::collectives::{Collective, Member};
use cuda_api::text::counted;
use std::collections::{BTreeMap, BTreeSet};
use trace_model::PythonStack;

/// The processes that are named in one line.
const NAMED: usize = 4;

type Seat<'a> = (Witness<'a>, &'a Member);

fn communicators<'a>(witnesses: &[Witness<'a>]) -> BTreeMap<u64, Vec<Seat<'a>>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for &witness in witnesses {
        for member in witness.summary.collectives.0.values() {
            all.entry(member.place.group)
                .or_default()
                .push((witness, member));
        }
    }
    // If two processes took one place, the id was used twice, and nothing tells who was with whom.
    all.retain(|_, seats| {
        BTreeSet::from_iter(seats.iter().map(|one| one.1.place.rank)).len() == seats.len()
    });
    all
}

/// The index of a seat's process and, if that has several seats in the communicator, its rank.
fn holder((witness, member): &Seat) -> (usize, Option<u32>) {
    let (group, members) = (member.place.group, &witness.summary.collectives.0);
    let is_shared = members
        .range((group, 0)..=(group, u32::MAX))
        .nth(1)
        .is_some();
    (witness.index, is_shared.then_some(member.place.rank))
}

/// Such as `Its rank 3`, or else `alone`.
fn subject(seat: &Seat, alone: &str) -> String {
    (holder(seat).1).map_or(alone.to_owned(), |rank| format!("Its rank {rank}"))
}

fn numbered(member: &Member, sequence: u64) -> Option<&Collective> {
    let found = member
        .last
        .binary_search_by_key(&sequence, |one| one.sequence);
    member.last.get(found.ok()?)
}

fn named<'a>(seats: impl ExactSizeIterator<Item = &'a Seat<'a>>) -> String {
    let more = seats.len().saturating_sub(NAMED);
    let name = |seat: &Seat| {
        let process = labels::process(seat.0.process);
        match holder(seat).1 {
            Some(rank) => format!("rank {rank} in {process}"),
            None => process,
        }
    };
    let names = Vec::from_iter(seats.take(NAMED).map(name)).join(", ");
    if more == 0 {
        names
    } else {
        format!("{names} and {more} more")
    }
}

/// Where a collective was called, to go after its title.
fn place(witness: Witness, call: &Collective) -> String {
    let stack = PythonStack::of(witness.process, call.python);
    let line = stack
        .map(|stack| format!(", at {}", stack.line_key()))
        .unwrap_or_default();
    format!(
        "call {}.{}.{}{line}",
        witness.process.name, call.key.1, call.key.2
    )
}

/// The first collective of a communicator that its members did not call alike.
fn mismatch<'a>(seats: &[Seat<'a>]) -> Option<Trouble<'a>> {
    let mut firsts = BTreeMap::<u64, &Collective>::new();
    let mut differs = |call: &'a Collective| {
        let first = *firsts.entry(call.sequence).or_insert(call);
        (first.function != call.function || first.operation != call.operation)
            && first.title() != call.title()
    };
    let all = seats.iter().flat_map(|(_, member)| &member.last);
    let sequence = all
        .filter(|call| differs(call))
        .map(|call| call.sequence)
        .min()?;
    let mut by_title = BTreeMap::<String, Vec<_>>::new();
    for &(witness, member) in seats {
        if let Some(call) = numbered(member, sequence) {
            by_title
                .entry(call.title())
                .or_default()
                .push(((witness, member), call));
        }
    }
    let mut camps = Vec::from_iter(by_title);
    camps.sort_by_key(|(_, callers)| callers.len());
    let ((own, few), (others, many)) = (camps.first()?, camps.last()?);
    let (seat @ (witness, _), call) = few[0];
    let collective = format!("collective {sequence} of {}", seats[0].1.place.name());
    let is_outvoted = few.len() < many.len();
    let cause = match is_outvoted {
        true => format!(
            "{} called {own}, where {} called {others}.",
            subject(&seat, "This rank"),
            counted(many.len() as u64, "other rank")
        ),
        false => format!("Some called {own}, and as many called {others}."),
    };
    let line = |(title, callers): &(String, Vec<(Seat, &Collective)>)| {
        let ((witness, _), call) = callers[0];
        format!(
            "{}: {title} ({})",
            named(callers.iter().map(|one| &one.0)),
            place(witness, call)
        )
    };
    Some(Trouble {
        process: is_outvoted.then_some(witness.index),
        evidence: camps.iter().map(line).collect(),
        next: Some(Next::read(
            "see each rank's collectives",
            "show",
            &["--only", "nccl"],
        )),
        at_ns: call.at_ns,
        ..Trouble::new(
            Kind::FailedCall,
            Weight::Fatal,
            format!("The ranks disagree on {collective}"),
            cause + " Such a collective hangs or gives wrong data.",
        )
    })
}

/// The earliest mismatch of the job. It is a hang if the job has one.
pub fn first_mismatch<'a>(witnesses: &[Witness<'a>], has_hung: bool) -> Option<Trouble<'a>> {
    let all = communicators(witnesses);
    let first = all
        .values()
        .filter_map(|seats| mismatch(seats))
        .min_by_key(|one| one.at_ns)?;
    let kind = if has_hung { Kind::Hang } else { first.kind };
    Some(Trouble { kind, ..first })
}

/// Processes that have not called a collective which others have.
pub struct Absence {
    /// Their indexes.
    pub processes: BTreeSet<usize>,
    /// A sentence about the first of them.
    pub reason: String,
    pub evidence: Vec<String>,
}

/// Whether the thread of a rank that shares its process waits for earlier work, and so cannot have joined yet.
///
/// A thread that also serves a rank that is `ahead` has passed this one over, unless it is still launching.
fn has_a_waiting_thread((witness, member): &Seat, ahead: &[&Seat]) -> bool {
    let thread = |member: &Member| member.last.back().map(|call| (call.key.0, call.key.1));
    let is_shared = ahead.iter().any(|one| thread(one.1) == thread(member));
    let calls = witness.summary.unfinished.iter();
    calls
        .filter(|call| Some((call.key.0, call.key.1)) == thread(member))
        .any(|call| call.launches || (call.may_wait && !is_shared))
}

/// The absence that holds up a stalled job. `is_in_a_collective` is asked about a process's GPU.
pub fn absence(
    witnesses: &[Witness],
    is_in_a_collective: impl Fn(usize) -> bool,
) -> Option<Absence> {
    let all = communicators(witnesses);
    let range = |seats: &[Seat]| {
        let numbers = || seats.iter().map(|(_, member)| member.place.sequence);
        Some((numbers().min()?, numbers().max()?)).filter(|(least, most)| least < most)
    };
    let uneven = Vec::from_iter(
        all.values()
            .filter_map(|seats| Some((seats, range(seats)?.0))),
    );
    let is_ahead = |(seats, least): &(&Vec<Seat>, u64)| {
        Vec::from_iter(
            seats
                .iter()
                .filter(|one| one.1.place.sequence > *least)
                .map(holder),
        )
    };
    let waiting: BTreeSet<_> = uneven.iter().flat_map(is_ahead).collect();
    let absences = uneven.iter().filter_map(|&(seats, least)| {
        let ahead = Vec::from_iter(seats.iter().filter(|one| one.1.place.sequence > least));
        // Hosts that ran ahead of one stuck collective stop at different places.
        let is_absent = |seat @ (witness, member): &&Seat| {
            let holder = holder(seat);
            let is_held_up = || match holder.1 {
                Some(_) => has_a_waiting_thread(seat, &ahead),
                None => is_in_a_collective(witness.index),
            };
            member.place.sequence == least
                && !(witness.summary.filtered || witness.is_torn)
                && (!is_held_up() || waiting.contains(&holder))
        };
        let absent = Vec::from_iter(seats.iter().filter(is_absent));
        let first = absent.first()?;
        let call = ahead
            .iter()
            .find_map(|(witness, member)| Some((*witness, numbered(member, least + 1)?)));
        let title = call
            .map(|(_, call)| format!(" ({})", call.title()))
            .unwrap_or_default();
        let collective = format!("collective {} of {}", least + 1, seats[0].1.place.name());
        let mut evidence = vec![format!(
            "Not in {collective}: {}",
            named(absent.iter().copied())
        )];
        evidence.extend(call.map(|(witness, call)| {
            format!(
                "In it: {} ({})",
                named(ahead.iter().copied()),
                place(witness, call)
            )
        }));
        let waits_too = absent.iter().all(|one| waiting.contains(&holder(one)));
        let mut reason = format!(
            "{} has not joined {collective}{title}, which {} did.",
            subject(first, "It"),
            counted(ahead.len() as u64, "other rank")
        );
        if waits_too {
            reason += " It has gone on to a collective of another communicator, which waits too.";
        }
        let processes = absent.iter().map(|one| one.0.index).collect();
        let order = (waits_too, call.map(|(_, call)| call.at_ns));
        Some((
            order,
            Absence {
                processes,
                reason,
                evidence,
            },
        ))
    });
    absences
        .min_by_key(|(order, _)| *order)
        .map(|(_, absence)| absence)
}

/// Adds to the hang of a process that holds several ranks which of those is absent.
pub fn explain_lone_hang(witnesses: &[Witness], troubles: &mut [Trouble]) {
    for hang in troubles.iter_mut().filter(|one| one.kind == Kind::Hang) {
        let own = hang.process.map(|index| &witnesses[index..=index]);
        if let Some(absence) = own.and_then(|own| absence(own, |_| false)) {
            hang.cause = format!("{} {}", absence.reason, hang.cause);
            hang.evidence.extend(absence.evidence);
        }
    }
}

/// For a stalled job, the communicators of which the trace lacks members.
pub fn notes(witnesses: &[Witness]) -> Vec<String> {
    let note = |seats: Vec<Seat>| {
        let (place, present) = (
            seats[0].1.place,
            BTreeSet::from_iter(seats.iter().map(|one| one.1.place.rank)),
        );
        let missing = (0..place.size)
            .filter(|rank| !present.contains(rank))
            .take(2 * NAMED);
        let missing = Vec::from_iter(missing.map(|rank| rank.to_string()));
        let count = (place.size as usize).saturating_sub(present.len());
        (count > 0).then(|| {
            let more = if count > missing.len() { ", …" } else { "" };
            format!(
                "{count} of the {} ranks of {} never joined it, or are not in this trace: {}{more}.",
                place.size,
                place.name(),
                missing.join(", ")
            )
        })
    };
    communicators(witnesses)
        .into_values()
        .filter_map(note)
        .take(NAMED)
        .collect()
}
