//! Compares the ranks of a stalled job: says where each stands, and finds those that are behind.

use super::collectives;
use super::next::Next;
use super::stalls::{self, HANG_NS};
use super::streams::{counted_launches, whereabouts};
use super::trouble::{Kind, Trouble, Weight, Witness};
use crate::labels;
use crate::stream_places::{Place, StreamPlace};
use regex::Regex;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use trace_format::duration;

/// Where one rank of a job stands.
#[derive(Debug, Serialize)]
pub struct Standing {
    process: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    rank: Option<u32>,
    /// Whether the others are likely to be waiting for it.
    behind: bool,
    /// Of kernels and graphs.
    launches: u64,
    /// The call that it waits in.
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<String>,
    /// How long it has made no call but queries, unless it is in one.
    #[serde(skip_serializing_if = "Option::is_none")]
    silent_ns: Option<u64>,
    /// The same in words. Not escaped.
    pub(super) text: String,
}

/// One process of the job.
struct Rank<'a> {
    witness: Witness<'a>,
    /// When it was last known to be there.
    until_ns: u64,
    /// The streams that it is held up in.
    streams: Vec<&'a StreamPlace>,
    /// By the kernel's symbol.
    counts: BTreeMap<&'a str, u64>,
}

/// Goes by the names that NCCL, NVSHMEM, PyTorch and inference servers give such kernels.
fn waits_for_other_ranks(symbol: &str) -> bool {
    static COLLECTIVES: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = "(?i)nccl|nvshmem|deep_ep|cross_device|barrier_kernel\
            |all_?(reduce|gather|to_?all)|reduce_?scatter";
        Regex::new(pattern).expect("a valid pattern")
    });
    COLLECTIVES.is_match(symbol)
}

impl<'a> Rank<'a> {
    fn of(witness: Witness<'a>, until_ns: u64) -> Self {
        let summary = witness.summary;
        let mut streams: Vec<_> = stalls::busy_streams(witness).collect();
        if streams.is_empty() && stalls::waiting_call(witness).is_some() {
            let all = summary.in_flight.streams.iter();
            streams.extend(all.filter(|one| !one.running.is_empty()));
        }
        let mut counts = BTreeMap::new();
        for row in &summary.kernels {
            *counts.entry(&*row.name).or_default() += row.launches + row.graph_launches;
        }
        Self {
            witness,
            until_ns,
            streams,
            counts,
        }
    }

    fn is_on_the_gpu(&self) -> bool {
        !self.streams.is_empty()
    }

    fn kernels(&self) -> impl Iterator<Item = (&'a str, &'a Place)> {
        let catalog = &self.witness.process.catalog;
        let places = self.streams.iter().flat_map(|&one| &one.running);
        places.filter_map(move |place| Some((&*catalog.kernels.get(&place.kernel?)?.name, place)))
    }

    fn is_in_a_collective(&self) -> bool {
        self.kernels().any(|(name, _)| waits_for_other_ranks(name))
    }

    /// How many launches of kernels and graphs it has got past.
    fn finished(&self) -> u64 {
        let unfinished = |one: &&StreamPlace| {
            let calls: BTreeSet<_> = one.running.iter().map(|place| place.key).collect();
            calls.len() as u64 + one.waiting
        };
        launches(self.witness).saturating_sub(self.streams.iter().map(unfinished).sum())
    }

    /// For each launch that it may be in: its number, and how often `other` has launched that kernel.
    fn beside(&self, other: &Rank) -> Vec<(u64, u64)> {
        let count = |name| other.counts.get(name).copied().unwrap_or(0);
        (self.kernels())
            .filter_map(|(name, place)| Some((place.launch?, count(name))))
            .collect()
    }

    fn silent_ns(&self) -> Option<u64> {
        let is_in_a_call = stalls::stuck_call(self.witness).or(stalls::waiting_call(self.witness));
        let silent_ns = self.until_ns.saturating_sub(self.acted_ns());
        is_in_a_call.is_none().then_some(silent_ns)
    }

    fn acted_ns(&self) -> u64 {
        let (course, header) = (&self.witness.summary.course, &self.witness.process.header);
        (course.acted_ns.max(course.moved_ns)).max(header.start.wall_ns)
    }

    /// Reads on from its name.
    fn doing(&self) -> String {
        let witness = self.witness;
        let (is, has) = match witness.summary.running {
            true => ("is", "has"),
            false => ("was", "had"),
        };
        let since = |ns| duration::format(self.until_ns.saturating_sub(ns));
        let host = match stalls::stuck_call(witness).or(stalls::waiting_call(witness)) {
            Some(call) if call.status.is_some() => {
                format!("{has} polled {} for {}", call.function, since(call.wall_ns))
            }
            Some(call) => format!(
                "{has} been in {} for {}",
                call.function,
                since(call.wall_ns)
            ),
            None if witness.summary.options.lean
                || witness.last_call_ns().saturating_sub(self.acted_ns()) >= HANG_NS =>
            {
                format!(
                    "{has} made no call but queries for {}",
                    since(self.acted_ns())
                )
            }
            None => format!("{has} made no call for {}", since(witness.last_call_ns())),
        };
        let gpu = self.streams.first().and_then(|&stream| {
            let verb = if stream.is_busy { is } else { "may be" };
            let place = whereabouts(witness.process, stream)?;
            Some(format!(", and its GPU {verb} in {place}"))
        });
        host + &gpu.unwrap_or_default()
    }

    fn standing(&self, behind: bool) -> Standing {
        let (witness, launches) = (self.witness, launches(self.witness));
        let call = stalls::stuck_call(witness).or(stalls::waiting_call(witness));
        Standing {
            process: witness.process.name.clone(),
            rank: witness.summary.rank,
            behind,
            launches,
            function: call.map(|call| call.function.clone()),
            silent_ns: self.silent_ns(),
            text: format!(
                "{}{}: {}; {}",
                labels::process(witness.process),
                if behind { ", behind" } else { "" },
                counted_launches(launches),
                self.doing()
            ),
        }
    }
}

fn launches(witness: Witness) -> u64 {
    witness.summary.launches + witness.summary.graph_launches
}

/// The busiest process of each rank or, in a job without ranks, those that have used the GPU.
fn peers<'a>(witnesses: &[Witness<'a>]) -> Vec<Witness<'a>> {
    let mut by_rank = BTreeMap::new();
    for &witness in witnesses {
        if let Some(rank) = witness.summary.rank {
            let kept = by_rank.entry(rank).or_insert(witness);
            if launches(witness) > launches(*kept) {
                *kept = witness;
            }
        }
    }
    match by_rank.len() {
        0 | 1 => {
            let works = |one: &Witness| launches(*one) > 0 || !one.summary.collectives.0.is_empty();
            witnesses.iter().copied().filter(works).collect()
        }
        _ => by_rank.into_values().collect(),
    }
}

/// Those that the others are likely to be waiting for, and the reason. `docs/hangs.md` has the rules.
fn laggards<'r, 'a>(ranks: &'r [Rank<'a>]) -> Option<(Vec<&'r Rank<'a>>, &'static str)> {
    let is_counted = ranks.iter().all(|one| !one.witness.summary.lacks_calls());
    // Processes without ranks may do different work, so their totals say nothing.
    let distinct: BTreeSet<_> = ranks.iter().map(|one| one.witness.summary.rank).collect();
    let has_totals = is_counted && distinct.len() == ranks.len();
    let mut outside: Vec<_> = ranks
        .iter()
        .filter(|one| !one.is_in_a_collective())
        .collect();
    let has_collectives = (1..ranks.len()).contains(&outside.len());
    if outside.is_empty() {
        outside.extend(ranks);
    }
    let (on_gpu, on_host): (Vec<&Rank>, Vec<&Rank>) =
        outside.iter().copied().partition(|one| one.is_on_the_gpu());
    let is_overtaken = |one: &Rank| {
        on_host.iter().any(|other| {
            let pairs = one.beside(other);
            !pairs.is_empty() && pairs.iter().all(|(own, others)| others >= own)
        })
    };
    let is_short = |other: &Rank| {
        let mut firsts = (on_gpu.iter()).filter_map(|one| one.beside(other).first().copied());
        firsts.any(|(own, others)| (1..own).contains(&others))
    };
    let overtaken: Vec<_> = on_gpu
        .iter()
        .copied()
        .filter(|one| is_overtaken(one))
        .collect();
    let short: Vec<_> = on_host
        .iter()
        .copied()
        .filter(|one| is_short(one))
        .collect();
    let (mut pool, reason) = match () {
        _ if is_counted && !overtaken.is_empty() => (
            overtaken,
            "Another rank has got past the launch that it is in.",
        ),
        _ if is_counted && !short.is_empty() => {
            (short, "It has not made the launch that another rank is in.")
        }
        _ if has_collectives => (
            outside,
            "Others are in a kernel that waits for every rank, and it is not.",
        ),
        _ if has_totals => (outside, "No other rank has finished fewer launches."),
        _ => return None,
    };
    if has_totals {
        let progress = |one: &Rank| (one.finished(), !one.is_on_the_gpu());
        let least = pool.iter().map(|one| progress(one)).min()?;
        pool.retain(|one| progress(one) == least);
    }
    (pool.len() < ranks.len()).then_some((pool, reason))
}

/// With no rank waiting in CUDA, only a job whose ranks run the same kernels shows one to be behind.
fn run_alike(ranks: &[Rank]) -> bool {
    let mut pairs = ranks.windows(2);
    pairs.all(|pair| pair[0].counts.keys().eq(pair[1].counts.keys()))
}

/// Whether it may have brought about a stall that began at `moved_ns`. A stop long after cannot have.
fn may_explain(trouble: &Trouble, witnesses: &[Witness], moved_ns: u64) -> bool {
    let ending = |witness: &Witness| witness.ending().is_some_and(stalls::is_a_stop);
    let is_stop = matches!(trouble.kind, Kind::Signal | Kind::ExitCode)
        && match trouble.process {
            Some(index) => ending(&witnesses[index]),
            None => witnesses.iter().any(ending),
        };
    trouble.weight <= Weight::Stopped
        && !(is_stop && trouble.at_ns.saturating_sub(moved_ns) >= HANG_NS)
}

/// Puts the rank that is behind first among the troubles of a job in which nothing has moved since
/// `moved_ns`. Gives the ranks' standings if any has been still for long, those that are behind first.
pub(super) fn compare<'a>(
    witnesses: &[Witness<'a>],
    troubles: &mut Vec<Trouble<'a>>,
    moved_ns: u64,
    now_ns: u64,
) -> Vec<Standing> {
    let is_waiting = |one: &Trouble| one.kind == Kind::Hang && one.weight == Weight::Stalled;
    let has_waiter = troubles.iter().any(is_waiting);
    let stayed = |one: &Witness| match one.own_ending {
        _ if one.summary.running => true,
        _ if one.is_torn
            || one
                .summary
                .endings
                .program
                .is_some_and(|end| !end.is_failure()) =>
        {
            false
        }
        Some(own) => stalls::is_a_stop(own) || (has_waiter && stalls::is_an_abort(own)),
        None => has_waiter || one.ending().is_some_and(stalls::is_a_stop),
    };
    let peers: Vec<_> = peers(witnesses).into_iter().filter(stayed).collect();
    let last_seen = |one: &Witness| one.until_ns(now_ns).unwrap_or(one.last_call_ns());
    let end_ns = peers.iter().map(last_seen).max().unwrap_or(0);
    let rank = |one: &Witness<'a>| Rank::of(*one, one.until_ns(now_ns).unwrap_or(end_ns));
    let ranks: Vec<_> = peers.iter().map(rank).collect();
    let is_silent = |one: &Rank| {
        let is_ranked = one.witness.summary.rank.is_some();
        is_ranked && one.silent_ns().is_some_and(|ns| ns >= HANG_NS)
    };
    let is_explained = (troubles.iter()).any(|one| may_explain(one, witnesses, moved_ns));
    let hides_calls = peers.iter().any(|one| one.summary.filtered);
    if ranks.len() < 2
        || is_explained
        || !(has_waiter || (!hides_calls && ranks.iter().any(is_silent)))
    {
        return Vec::new();
    }
    let in_collectives = BTreeSet::from_iter(
        (ranks.iter().filter(|one| one.is_in_a_collective())).map(|one| one.witness.index),
    );
    let absence = collectives::absence(witnesses, |index| in_collectives.contains(&index));
    let is_stalled = has_waiter
        || (end_ns.saturating_sub(moved_ns) >= HANG_NS
            && ranks.iter().all(is_silent)
            && (run_alike(&ranks) || absence.is_some()));
    let (mut behind, mut reason) =
        (is_stalled.then(|| laggards(&ranks)).flatten()).unwrap_or_default();
    // A GPU that is stuck in a kernel of its own holds up the others, however far the hosts have got.
    let is_stuck = |one: &&Rank| {
        stalls::busy_streams(one.witness).next().is_some() && !one.is_in_a_collective()
    };
    let absence = absence.filter(|_| is_stalled && !behind.iter().any(is_stuck));
    let is_absent = |one: &&Rank| {
        absence
            .iter()
            .any(|absence| absence.processes.contains(&one.witness.index))
    };
    let absence = absence
        .as_ref()
        .filter(|_| ranks.iter().any(|one| is_absent(&one)));
    if let Some(absence) = absence {
        (behind, reason) = (ranks.iter().filter(is_absent).collect(), &absence.reason);
    }
    if let Some(first) = behind.first() {
        let index = first.witness.index;
        let own = (troubles.iter()).position(|one| is_waiting(one) && one.process == Some(index));
        let mut trouble = match own {
            Some(position) => troubles.remove(position),
            None => Trouble {
                process: Some(index),
                next: Some(Next::read("see its last calls", "show", &[])),
                ..Trouble::new(
                    Kind::Hang,
                    Weight::Stalled,
                    format!("The process {}", first.doing()),
                    "It may be slow, blocked or looping in code that runs on the host.".to_owned(),
                )
            },
        };
        trouble.cause = format!("This rank is behind. {reason} {}", trouble.cause);
        (trouble.evidence).extend(
            absence
                .into_iter()
                .flat_map(|absence| absence.evidence.clone()),
        );
        (trouble.weight, trouble.at_ns) = (Weight::Fatal, 0);
        troubles.push(trouble);
    }
    let behind: BTreeSet<_> = behind.iter().map(|one| one.witness.index).collect();
    let standing = |one: &Rank| one.standing(behind.contains(&one.witness.index));
    let mut standings: Vec<_> = ranks.iter().map(standing).collect();
    standings.sort_by_key(|one| (!one.behind, one.launches));
    standings
}
