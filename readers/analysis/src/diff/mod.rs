//! Finds where two runs part.
//!
//! Each call is reduced to a step without times or addresses (`reducer`, `fields`). Threads are
//! matched (`threads`) and their steps aligned while both traces are read (`feed`, `lanes`, `align`).
//! `judge` keeps the first few differences of each kind, and `explain` reads those calls again.

mod align;
mod contents;
mod explain;
mod feed;
mod fields;
mod judge;
mod lanes;
pub mod limits;
mod pairing;
mod reducer;
mod step;
mod threads;
mod traits;

use serde::Serialize;
use std::collections::{BTreeMap, VecDeque};
use trace_format::read::Process;

/// What differs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// What a call returned.
    Status,
    /// What the driver said about itself or a device.
    DeviceAttribute,
    /// The image that a call loads.
    Module,
    /// The kernel that a call launches.
    Kernel,
    /// Any other input or output of a call, or a kernel's argument.
    Argument,
    /// A call that the second run lacks.
    OnlyInA,
    /// A call that the first run lacks.
    OnlyInB,
    /// A process that one run lacks.
    Process,
    /// The contents of a buffer that both saved.
    Buffer,
    /// Something that equal runs may differ in. It is no difference.
    Remark,
}

/// A field with its value in each run. Not escaped.
#[derive(Clone, Debug, Serialize)]
pub struct Field {
    /// Such as `bytesize` or `kernel argument 2 (float)`.
    pub name: String,
    /// Its value in the first run.
    pub a: String,
    /// Its value in the second.
    pub b: String,
}

/// A call of one run.
#[derive(Clone, Debug, Serialize)]
pub struct CallText {
    /// Its id in `show --json`.
    pub id: String,
    /// Its thread.
    pub tid: u32,
    /// Counts the thread's calls from 1.
    pub number: u64,
    /// Its function. Not escaped.
    pub function: String,
    /// The call as text that is safe to print.
    pub lines: Vec<String>,
    /// For a process's first difference, the lines of the thread's calls before it.
    pub before: Vec<String>,
    /// Likewise those after it.
    pub after: Vec<String>,
}

/// One place where the runs differ.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    /// What differs.
    pub kind: Kind,
    /// The name of the process's folder.
    pub process: String,
    /// The function, buffer or process. Not escaped.
    pub subject: String,
    /// The fields that differ.
    pub fields: Vec<Field>,
    /// The call in the first run.
    pub a: Option<CallText>,
    /// The call in the second.
    pub b: Option<CallText>,
}

/// How two runs compare.
#[derive(Debug, Default)]
pub struct Comparison {
    /// The first few of each kind, remarks apart. Those of a process are in the order of its calls.
    pub differences: Vec<Difference>,
    /// The first few remarks.
    pub remarks: Vec<Difference>,
    /// How many there are of each kind, remarks too.
    pub counts: BTreeMap<Kind, u64>,
    /// The calls of each run.
    pub calls: [u64; 2],
    /// How many calls the other run made on another thread, or released in another order.
    pub moved: u64,
    /// How many pairs of saved buffers were compared.
    pub buffers: u64,
    /// What was not compared.
    pub notes: Vec<String>,
    /// Saved buffers that could not be read.
    pub problems: Vec<String>,
}

fn on_both_sides<T: Send>(work: impl Fn(usize) -> T + Sync) -> [T; 2] {
    std::thread::scope(|scope| {
        let second = scope.spawn(|| work(1));
        [
            work(0),
            second
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        ]
    })
}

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
            contents::compare(
                processes,
                [earlier_buffers[0][a], earlier_buffers[1][b]],
                &mut out,
            );
            first_at
        } else {
            let [a, b] = [0, 1]
                .map(|side| pair[side].map(|index| crate::labels::process(&runs[side][index])));
            let process = a.clone().or(b.clone()).unwrap_or_default();
            let [a, b] = [a, b].map(|name| name.unwrap_or("(none)".to_owned()));
            *out.counts.entry(Kind::Process).or_default() += 1;
            let fields = vec![Field {
                name: "process".to_owned(),
                a,
                b,
            }];
            out.differences.push(Difference {
                kind: Kind::Process,
                subject: process.clone(),
                process,
                fields,
                a: None,
                b: None,
            });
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
    let mut terms = traits::Terms::between(processes);
    let [a, b] = on_both_sides(|side| threads::survey(processes[side], terms));
    // Tracers differ in whether they log libraries and private tables.
    terms.blind &= !terms.flat || a.has_blind_calls == b.has_blind_calls;
    if !terms.blind && (a.has_blind_calls || b.has_blind_calls) {
        out.notes.push("calls outside the public Driver API were not compared: the runs record them differently".to_owned());
    }
    let mut done = out.calls[0] + out.calls[1];
    out.calls = [out.calls[0] + a.calls, out.calls[1] + b.calls];
    let threads = threads::matched(&a.threads, &b.threads);
    let mut judge = judge::Judge::new(terms.flat, threads.len());
    lanes::compare(processes, terms, &threads, &mut judge, &mut |calls| {
        done += calls;
        progress(done, out.calls[0] + out.calls[1]);
    });
    let verdict = judge.finish();
    out.moved += verdict.moved;
    if verdict.uncompared > 0 {
        out.notes.push(format!(
            "queries after the first {} distinct ones were not compared",
            limits::QUERIES
        ));
    }
    let mut findings = Vec::new();
    for (kind, (count, kept)) in verdict.findings {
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
