//! Finds where two runs part.
//!
//! Each call is reduced to a step without times or addresses (`reducer`, `fields`). Threads are
//! matched (`threads`) and their steps aligned while both traces are read (`feed`, `thread_pairs`, `align`).
//! `pairing` compares two steps, with the evidence that `objects`, `places` and `padding` gather.
//! `judge` decides, `findings` keeps the first few of each kind, and `explain` reads those calls again.

mod align;
mod blocks;
mod comparison;
mod contents;
mod endings;
mod explain;
mod feed;
mod fields;
mod findings;
mod handles;
mod judge;
mod landmarks;
pub mod limits;
mod objects;
mod outputs;
mod padding;
mod pairing;
mod places;
mod reducer;
mod rules;
mod step;
mod thread_pairs;
mod threads;
mod written;

pub use comparison::{Ambiguity, CallText, Comparison, Difference, Field, Kind};

use crate::caveats::{self, Reason, Shortfall};
use findings::Gaps;
use pairing::Pairing;
use reducer::on_both_sides;
use rules::Terms;
use std::collections::{BTreeMap, VecDeque};
use threads::Survey;
use trace_format::read::{Process, Trace};

/// Pairs processes by rank and program, then by rank alone, each time in the order of their start.
fn matched(runs: [&[Process]; 2]) -> Vec<[Option<usize>; 2]> {
    fn program(process: &Process) -> &str {
        let (stem, count) = process.name.rsplit_once('_').unwrap_or_default();
        if count.parse::<u32>().is_ok() {
            stem
        } else {
            &process.name
        }
    }
    type Key = fn(&Process) -> (Option<u32>, &str);
    let keys: [Key; 3] = [
        |process| (process.meta.rank, program(process)),
        |process| (process.meta.rank, ""),
        |_| (None, ""),
    ];
    let mut pairs: Vec<_> = (0..runs[0].len())
        .map(|index| [Some(index), None])
        .collect();
    let mut free: Vec<_> = (0..runs[1].len()).collect();
    for key in keys {
        let mut waiting: BTreeMap<_, VecDeque<usize>> = BTreeMap::new();
        for index in free {
            waiting
                .entry(key(&runs[1][index]))
                .or_default()
                .push_back(index);
        }
        for (pair, process) in pairs.iter_mut().zip(runs[0]) {
            pair[1] = pair[1].or_else(|| waiting.get_mut(&key(process))?.pop_front());
        }
        free = waiting.into_values().flatten().collect();
        free.sort_unstable();
    }
    pairs.extend(free.into_iter().map(|index| [None, Some(index)]));
    pairs
}

/// A process of each run, after a first reading.
struct Surveyed<'a> {
    processes: [&'a Process; 2],
    surveys: [Survey; 2],
    /// How many buffers the earlier processes of each run saved.
    earlier_buffers: [usize; 2],
}

/// Compares two runs. `progress` is told now and then how many calls are done, and of how many.
///
/// Fails only if no thread can be started.
pub fn compare(
    runs: [&Trace; 2],
    mut progress: impl FnMut(u64, u64),
) -> std::io::Result<Comparison> {
    let mut out = Comparison::default();
    let earlier_buffers = runs.map(|run| {
        let counts = (run.processes.iter())
            .map(|process| trace_format::buffers::list(&process.folder).count());
        counts
            .scan(0, |sum, count| Some(std::mem::replace(sum, *sum + count)))
            .collect::<Vec<_>>()
    });
    let (mut pairs, mut alone) = (Vec::new(), Vec::new());
    for pair in matched(runs.map(|run| &run.processes[..])) {
        let [Some(a), Some(b)] = pair else {
            alone
                .extend((0..2).filter_map(|side| Some((side, &runs[side].processes[pair[side]?]))));
            continue;
        };
        let processes = [&runs[0].processes[a], &runs[1].processes[b]];
        let terms = Terms::between(processes);
        let surveys = on_both_sides(|side| threads::survey(processes[side], terms));
        out.calls = [0, 1].map(|side| out.calls[side] + surveys[side].calls);
        pairs.push(Surveyed {
            processes,
            surveys,
            earlier_buffers: [earlier_buffers[0][a], earlier_buffers[1][b]],
        });
    }
    // Some damage shows only once the calls have been read.
    out.shortfalls = runs.map(caveats::shortfalls);
    let (mut done, total) = (0, out.calls[0] + out.calls[1]);
    let (mut by_process, mut program_endings) = (Vec::new(), None);
    for pair in pairs {
        let processes = pair.processes;
        let first_at = compare_processes(pair, &mut out, &mut |calls| {
            done += calls;
            progress(done, total);
        })?;
        endings::compare(processes, &mut program_endings, &mut out);
        by_process.push((
            first_at.unwrap_or(u64::MAX),
            std::mem::take(&mut out.differences),
        ));
    }
    // The process that parts after the fewest steps comes first.
    by_process.sort_by_key(|(first_at, _)| *first_at);
    let differences = by_process.into_iter().map(|(_, differences)| differences);
    out.differences = differences.flatten().collect();
    for (side, process) in alone {
        add_lone_process(side, process, &mut out);
    }
    Ok(out)
}

fn add_lone_process(side: usize, process: &Process, out: &mut Comparison) {
    let name = crate::labels::process(process);
    let may_hide_it =
        |one: &Shortfall| matches!(one.reason, Reason::UnreadableProcess | Reason::StillRunning);
    if out.shortfalls[1 - side].iter().any(may_hide_it) {
        return out.notes.push(format!(
            "{name} was not compared: the other trace may lack it"
        ));
    }
    let field = Field::new(
        "process",
        [0, 1].map(|at| if at == side { &name } else { "(none)" }),
    );
    out.add(Difference::in_field(
        Kind::Process,
        name.clone(),
        name,
        field,
    ));
}

fn gaps(processes: [&Process; 2], shortfalls: &[Vec<Shortfall>; 2]) -> Gaps {
    let filters = processes.map(|process| {
        let options = &process.meta.options;
        [
            &options.functions,
            &options.skip_functions,
            &options.kernels,
            &options.skip_kernels,
        ]
    });
    [0, 1].map(|side| {
        let is_own = |one: &Shortfall| one.process.as_ref() == Some(&processes[side].name);
        shortfalls[side].iter().any(is_own)
            || processes[side].cut()
            || (processes[side].meta.options.from_profiler
                && !processes[1 - side].meta.options.from_profiler)
            || (filters[0] != filters[1] && filters[side].iter().any(|filter| filter.is_some()))
    })
}

/// Gives the position of the first call that differs. `progress` counts calls.
fn compare_processes(
    pair: Surveyed,
    out: &mut Comparison,
    progress: &mut impl FnMut(u64),
) -> std::io::Result<Option<u64>> {
    let (processes, [a, b]) = (pair.processes, pair.surveys);
    let mut terms = Terms::between(processes);
    // Tracers differ in whether they log libraries and private tables.
    terms.name_only_calls &= !terms.flat || a.has_name_only_calls == b.has_name_only_calls;
    if a.has_name_only_calls || b.has_name_only_calls {
        out.notes.push(match terms.name_only_calls {
            true => "of calls outside the known Driver API, only the names, failures and shapes were compared".to_owned(),
            false => "calls outside the public Driver API were not compared: the runs record them differently".to_owned(),
        });
    }
    let gaps = gaps(processes, &out.shortfalls);
    let indices = [0, 1].map(|side| {
        contents::Index::read(
            processes[side],
            pair.earlier_buffers[side],
            &mut out.shortfalls[side],
        )
    });
    let is_pytorch =
        (processes[0].catalog.kernels.values()).any(|one| one.name.starts_with(padding::PYTORCH));
    let pairing = Pairing {
        blocks: Default::default(),
        objects: Default::default(),
        places: places::Places::new(is_pytorch),
        padding: padding::Padding::new(processes[0], [a.landmarks, b.landmarks]),
        saved: terms.snapshots.then(|| indices[0].saved_launches()),
    };
    let threads = threads::matched(&a.threads, &b.threads);
    let mut judge = judge::Judge::new(terms.flat, threads.len(), pairing, gaps);
    thread_pairs::compare(processes, terms, &threads, &mut judge, progress)?;
    let (mut findings, pairing) = judge.finish();
    let changed = std::mem::take(&mut findings.changed);
    out.placed += pairing.places.renamed;
    let first_at = describe(processes, terms, findings, out);
    let saved = pairing.saved.unwrap_or_default();
    contents::compare(&indices, saved, &pairing.padding.landmarks, out);
    outputs::compare(processes, &changed, out);
    Ok(first_at)
}

/// Puts the findings into words, and gives the position of the first difference.
fn describe(
    processes: [&Process; 2],
    terms: Terms,
    all: findings::Findings,
    out: &mut Comparison,
) -> Option<u64> {
    out.moved += all.moved;
    out.ambiguous += all.ambiguous;
    out.unjudged += all.unjudged;
    if all.uncompared > 0 {
        out.notes.push(format!(
            "queries after the first {} distinct ones were not compared",
            limits::QUERIES
        ));
    }
    let mut findings = Vec::new();
    for (kind, (count, kept)) in all.by_kind {
        *out.counts.entry(kind).or_default() += count;
        findings.extend(kept);
    }
    findings.sort_by_key(|finding| (finding.reason, finding.position));
    for difference in explain::explain(processes, terms, &findings) {
        match difference.kind {
            Kind::Remark => out.remarks.push(difference),
            _ => out.differences.push(difference),
        }
    }
    findings
        .first()
        .filter(|first| first.kind != Kind::Remark)
        .map(|first| first.position.0)
}

/// The first launch of two processes with checksums that got equal inputs and wrote other outputs.
pub fn first_output(processes: [&trace_format::read::Process; 2]) -> Option<Difference> {
    let mut comparison = Comparison::default();
    outputs::compare(processes, &Default::default(), &mut comparison);
    comparison
        .differences
        .into_iter()
        .find(|one| one.kind == Kind::Output)
}
