//! Finds where two runs part.
//!
//! Each call is reduced to a step without times or addresses (`reducer`, `fields`). Threads are
//! matched (`threads`) and their steps aligned while both traces are read (`feed`, `thread_pairs`, `align`).
//! `judge` keeps the first few differences of each kind, and `explain` reads those calls again.

mod align;
mod comparison;
mod contents;
mod explain;
mod feed;
mod fields;
mod handles;
mod judge;
pub mod limits;
mod pairing;
mod reducer;
mod rules;
mod step;
mod thread_pairs;
mod threads;

pub use comparison::{CallText, Comparison, Difference, Field, Kind};

use reducer::on_both_sides;
use std::collections::{BTreeMap, VecDeque};
use trace_format::read::Process;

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

/// Compares two runs. `progress` is told now and then how many calls are done, and of how many.
pub fn compare(runs: [&[Process]; 2], mut progress: impl FnMut(u64, u64)) -> Comparison {
    let mut out = Comparison::default();
    let earlier_buffers = runs.map(|run| {
        let counts = run
            .iter()
            .map(|process| trace_format::buffers::list(&process.folder).count());
        counts
            .scan(0, |sum, count| Some(std::mem::replace(sum, *sum + count)))
            .collect::<Vec<_>>()
    });
    // The process that parts after the fewest steps comes first.
    let mut by_process = Vec::new();
    for pair in matched(runs) {
        let first_at = if let [Some(a), Some(b)] = pair {
            let processes = [&runs[0][a], &runs[1][b]];
            let first_at = compare_calls(processes, &mut out, &mut progress);
            let numbers = [earlier_buffers[0][a], earlier_buffers[1][b]];
            contents::compare(processes, numbers, &mut out);
            first_at
        } else {
            let [a, b] = [0, 1]
                .map(|side| pair[side].map(|index| crate::labels::process(&runs[side][index])));
            let process = a.clone().or(b.clone()).unwrap_or_default();
            let field = Field::new(
                "process",
                [a, b].map(|name| name.unwrap_or("(none)".into())),
            );
            *out.counts.entry(Kind::Process).or_default() += 1;
            let alone = Difference::in_field(Kind::Process, process.clone(), process, field);
            out.differences.push(alone);
            None
        };
        by_process.push((
            first_at.unwrap_or(u64::MAX),
            std::mem::take(&mut out.differences),
        ));
    }
    by_process.sort_by_key(|(first_at, _)| *first_at);
    out.differences = by_process
        .into_iter()
        .flat_map(|(_, differences)| differences)
        .collect();
    out
}

/// Gives the position of the first difference.
fn compare_calls(
    processes: [&Process; 2],
    out: &mut Comparison,
    progress: &mut impl FnMut(u64, u64),
) -> Option<u64> {
    let mut terms = rules::Terms::between(processes);
    let [a, b] = on_both_sides(|side| threads::survey(processes[side], terms));
    // Tracers differ in whether they log libraries and private tables.
    terms.name_only_calls &= !terms.flat || a.has_name_only_calls == b.has_name_only_calls;
    if !terms.name_only_calls && (a.has_name_only_calls || b.has_name_only_calls) {
        out.notes.push("calls outside the public Driver API were not compared: the runs record them differently".to_owned());
    }
    let mut done = out.calls[0] + out.calls[1];
    out.calls = [out.calls[0] + a.calls, out.calls[1] + b.calls];
    let threads = threads::matched(&a.threads, &b.threads);
    let mut judge = judge::Judge::new(terms.flat, threads.len());
    thread_pairs::compare(processes, terms, &threads, &mut judge, &mut |calls| {
        done += calls;
        progress(done, out.calls[0] + out.calls[1]);
    });
    let judged = judge.finish();
    out.moved += judged.moved;
    if judged.uncompared > 0 {
        out.notes.push(format!(
            "queries after the first {} distinct ones were not compared",
            limits::QUERIES
        ));
    }
    let mut findings = Vec::new();
    for (kind, (count, kept)) in judged.findings {
        *out.counts.entry(kind).or_default() += count;
        findings.extend(kept);
    }
    findings.sort_by_key(|finding| (finding.kind == Kind::Remark, finding.rank, finding.position));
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
