//! Makes one HTML page of a trace, which needs no other file and no network.
//!
//! The page is a fixed script and the data as JSON. The script puts text into the document only as
//! text, so nothing from a trace can become markup.

mod call_row;
mod calls;
mod cards;
mod limits;
mod neighbours;
mod plot;
mod ptx;
mod rows;

use crate::check::{self, Checker, Report};
use crate::labels::{self, shown};
use crate::summary::{Summary, Tally};
use crate::verdict::Verdict;
use calls::CallList;
use cuda_api::text::counted;
use limits::{PLOT_STEPS, TABLE_BYTES};
use plot::Plot;
use rows::{Rows, clipped_lines};
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::HashMap;
use trace_format::read::{Process, Trace, start_ns};
use trace_model::results;

const SCRIPT: &str = concat!(
    include_str!("page/elements.js"),
    include_str!("page/address.js"),
    include_str!("page/sections.js"),
    include_str!("page/calls.js"),
    include_str!("page/main.js"),
);

/// A finished page.
pub struct Page {
    /// The whole file.
    pub html: String,
    /// The first line of its verdict. Safe to print.
    pub headline: String,
}

/// Reads the trace once and makes its page. `progress` is told now and then what share is done.
pub fn make(trace: &Trace, progress: impl FnMut(f64)) -> Page {
    let (processes, origin_ns) = (&trace.processes[..], start_ns(&trace.processes));
    let tallies: Vec<_> = processes.iter().map(|_| Tally::new()).collect();
    let checkers: Vec<_> = processes
        .iter()
        .map(|process| Checker::new(process, origin_ns, false))
        .collect();
    let plots: Vec<_> = processes.iter().map(|_| Plot::new(origin_ns)).collect();
    let mut consumers = ((tallies, checkers), (plots, CallList::new(processes, [])));
    let states = trace_model::read(processes, &mut consumers, progress);
    let ((tallies, checkers), (plots, calls)) = consumers;

    let summaries = results(tallies, processes, &states, Tally::finish);
    let reports = results(checkers, processes, &states, Checker::finish);
    let modules = ptx::check(processes, &summaries);
    let verdict = Verdict::of(trace, &summaries);
    let focus = verdict.focus().map(|call| &*call.id);
    let mut calls = calls.finish(focus);
    // Suspects are known only at the end, by when a long trace may have passed their launches over.
    if !calls.has_all(cards::linked(&verdict).map(|(_, id)| id)) {
        let mut again = CallList::new(processes, cards::linked(&verdict).map(|(key, _)| key));
        trace_model::read(processes, &mut again, |_| {});
        calls = again.finish(focus);
    }
    let (listable, calls) = (calls.listable, calls.rows);
    let sum = |count: fn(&Summary) -> u64| summaries.iter().map(count).fold(0, u64::saturating_add);
    let (total, listed) = (sum(|one| one.calls), calls.len() as u64);
    let cards = cards::all(&verdict, &modules, &reports);
    let headline = cards[0]["title"].as_str().unwrap_or_default().to_owned();

    let ends = (summaries.iter().zip(processes))
        .map(|(summary, process)| process.header.start.wall_ns.saturating_add(summary.span_ns));
    let span_ns = ends.max().unwrap_or(0).saturating_sub(origin_ns).max(1);
    let plots = results(plots, processes, &states, |plot, _, state| {
        plot.finish(state, span_ns)
    });
    let plots = (0..).zip(plots).filter(|(_, steps)| !steps.is_empty());
    let plots = plots.map(|(process, steps)| json!({"process": process, "steps": steps}));
    let tables = [
        ("processes", process_rows(trace, &summaries, &reports)),
        ("plots", Rows::of(TABLE_BYTES, plots)),
        ("kernels", kernel_rows(&summaries)),
        ("modules", module_rows(&summaries, &modules)),
        ("findings", finding_rows(&reports)),
        ("functions", function_rows(&summaries)),
    ];
    let mut notes = omissions([total, listable, listed], &modules, &reports, processes);
    let dropped = tables.iter().filter(|(_, rows)| rows.dropped > 0);
    notes.extend(
        dropped.map(|(name, rows)| format!("There was no room for {} more {name}.", rows.dropped)),
    );
    notes.extend(crate::caveats::all(trace));
    let notes = Rows::of(TABLE_BYTES / 4, notes.iter().map(|note| json!(shown(note))));

    let peaks = summaries.iter().map(|summary| summary.memory.peak_bytes);
    let mut data = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "started_ms": origin_ns / 1_000_000,
        "span_ns": span_ns,
        "focus_ns": verdict.focus().map(|call| call.wall_ns.saturating_sub(origin_ns)),
        "focus": focus,
        "plot_steps": PLOT_STEPS,
        "listable": listable,
        "totals": {
            "processes": summaries.len(),
            "calls": total,
            "launches": sum(|one| one.launches),
            "graph_launches": sum(|one| one.graph_launches),
            "modules": sum(|one| one.modules.len() as u64),
            "failed": sum(real_failures),
            "peak_bytes": peaks.max().flatten(),
        },
    });
    data["calls"] = calls.into();
    let cards = Rows::of(3 * TABLE_BYTES / 4, cards);
    for (name, table) in tables
        .into_iter()
        .chain([("notes", notes), ("verdict", cards)])
    {
        data[name] = table.kept.into();
    }
    let html = include_str!("page/page.html")
        .replacen("/*style*/", include_str!("page/page.css"), 1)
        .replacen("/*script*/", SCRIPT, 1)
        .replacen("/*data*/", &rows::script_safe(&data), 1);
    Page { html, headline }
}

fn real_failures(summary: &Summary) -> u64 {
    let real = summary.errors.iter().filter(|row| !row.routine);
    real.map(|row| row.calls).sum()
}

fn process_rows(trace: &Trace, summaries: &[Summary], reports: &[Report]) -> Rows {
    let mut unchecked = HashMap::<_, Vec<_>>::new();
    for shortfall in check::shortfalls(trace, reports) {
        let same = unchecked.entry(shortfall.process.clone()).or_default();
        same.push(shortfall.to_string());
    }
    let row = |((process, summary), report): ((&Process, &Summary), &Report)| {
        let owners = [Some(process.name.clone()), None];
        let unchecked = owners
            .iter()
            .filter_map(|owner| unchecked.get(owner))
            .flatten();
        let unchecked = unchecked.cloned().chain(report.withheld_sentences());
        let first_failure = summary.first_failure.as_ref().filter(|call| !call.routine);
        let ending = summary.ending.map(|ending| ending.to_string());
        let devices = summary.devices.iter().map(labels::device);
        let version = labels::driver_version(&summary.driver);
        let driver: Vec<_> = devices
            .chain(version)
            .chain(summary.driver.problem.clone())
            .collect();
        json!({
            "label": shown(&labels::process(process)),
            "pid": summary.pid,
            "command": shown(&summary.command_line.join(" ")),
            "driver": shown(&driver.join(" · ")),
            "calls": summary.calls,
            "name": process.name,
            "launches": summary.launches,
            "graph_launches": summary.graph_launches,
            "modules": summary.modules.len(),
            "span_ns": summary.span_ns,
            "failed": real_failures(summary),
            "first_failure": first_failure.map(|call| json!([call.status_name.as_deref().map(shown), call.id])),
            "ending": ending.or_else(|| summary.running.then(|| "is running".to_owned())),
            "ended_badly": summary.ending.is_some_and(|ending| ending.is_failure()),
            "unchecked": unchecked.map(|sentence| shown(&sentence)).collect::<Value>(),
            "doubts": report.ambiguous_pointers.iter().map(|remark| shown(remark)).collect::<Value>(),
            "memory": summary.memory,
            "holders": summary.memory.holding.rows_for_page(),
            "graphs_gpu": summary.gpu.whole_graphs,
            "copies_gpu": summary.gpu.copies_gpu,
            "lines": summary.lines.iter().take(limits::PLACES).map(|row| json!([shown(&row.python.to_string()), row.activity])).collect::<Value>(),
            "ranges": summary.ranges.iter().take(limits::PLACES).map(|row| json!([shown(&row.name), row.activity])).collect::<Value>(),
            "callers": summary.callers.iter().map(|row| json!([shown(&row.library), row.launches])).collect::<Value>(),
        })
    };
    Rows::of(
        TABLE_BYTES,
        trace.processes.iter().zip(summaries).zip(reports).map(row),
    )
}

/// The rows of all processes, each with its process's index.
fn of_all<'a, T, R>(all: &'a [T], rows: fn(&'a T) -> &'a Vec<R>) -> Vec<(usize, &'a R)> {
    let each = all.iter().enumerate();
    each.flat_map(|(process, one)| rows(one).iter().map(move |row| (process, row)))
        .collect()
}

fn kernel_rows(summaries: &[Summary]) -> Rows {
    let mut kernels = of_all(summaries, |summary| &summary.kernels);
    kernels.sort_by_key(|(_, row)| row.order());
    let rows = kernels.iter().map(|(process, row)| {
        json!({
            "process": process, "id": row.id, "name": shown(&row.demangled), "module": row.module, "registers": row.registers,
            "launches": row.launches, "graph_launches": row.graph_launches, "gpu": row.gpu,
        })
    });
    Rows::of(TABLE_BYTES, rows)
}

fn module_rows(summaries: &[Summary], results: &ptx::Results) -> Rows {
    let mut modules = of_all(summaries, |summary| &summary.modules);
    // Those with trouble must not fall off the end.
    modules.sort_by_key(|(process, row)| {
        let has_errors = results
            .get(&(*process, row.number))
            .is_some_and(|checked| checked.error_count > 0);
        (!has_errors, row.is_sound())
    });
    let rows = modules.iter().map(|(process, row)| {
        json!({
            "process": process, "number": row.number, "kind": shown(&row.kind), "bytes": row.bytes, "status": row.status,
            "problem": row.problem.as_deref().map(shown), "ptx": results.get(&(*process, row.number)).map(|checked| &**checked),
        })
    });
    Rows::of(TABLE_BYTES, rows)
}

fn finding_rows(reports: &[Report]) -> Rows {
    let findings = of_all(reports, |report| &report.findings);
    let rows = findings.iter().map(|(process, finding)| {
        json!({
            "process": process, "kind": finding.kind, "message": shown(&finding.message), "count": finding.count,
            "start_ns": finding.start_ns, "history": finding.history, "call": clipped_lines(&finding.lines),
        })
    });
    Rows::of(TABLE_BYTES, rows)
}

fn function_rows(summaries: &[Summary]) -> Rows {
    let mut functions = of_all(summaries, |summary| &summary.functions);
    functions.sort_by_cached_key(|(process, row)| {
        let mut errors = summaries[*process].errors.iter();
        let fails = errors.any(|error| error.function == row.name && !error.routine);
        Reverse((fails, row.total_ns, row.calls))
    });
    let rows = functions.iter().map(|(process, row)| {
        let errors = summaries[*process].errors.iter().filter(|error| error.function == row.name);
        json!({
            "process": process, "name": shown(&row.name), "calls": row.calls, "max_ns": row.max_ns,
            "total_ns": (row.timed == row.calls).then_some(row.total_ns), "errors": errors.collect::<Vec<_>>(),
        })
    });
    Rows::of(TABLE_BYTES, rows)
}

fn omissions(
    [total, listable, listed]: [u64; 3],
    modules: &ptx::Results,
    reports: &[Report],
    processes: &[Process],
) -> Vec<String> {
    let mut notes = Vec::new();
    if let repeats @ 1.. = total.saturating_sub(listable) {
        notes.push(format!(
            "Repeats of a query with the same answer are not listed: {}.",
            counted(repeats, "call")
        ));
    }
    if let unlisted @ 1.. = listable.saturating_sub(listed) {
        notes.push(format!(
            "There was no room for {}. The list has the first and last calls, those around the verdict's, \
             each kernel's first launch, and as many failures, loads, remarks and other launches as fit. \
             `cutape show` prints all.",
            counted(unlisted, "call")
        ));
    }
    if let unchecked @ 1.. = modules
        .values()
        .filter(|ptx| ptx.checked < ptx.files)
        .count()
    {
        notes.push(format!(
            "Some PTX was not checked, in {}. `cutape ptx check` checks all.",
            counted(unchecked as u64, "module")
        ));
    }
    for (report, process) in reports.iter().zip(processes) {
        let process = labels::process(process);
        notes.extend(
            report
                .withheld_sentences()
                .map(|sentence| format!("{process}: {sentence}.")),
        );
        if report.omitted > 0 {
            notes.push(format!(
                "{process}: {} more findings were only counted.",
                report.omitted
            ));
        }
    }
    notes
}
