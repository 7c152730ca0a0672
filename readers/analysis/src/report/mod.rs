//! Makes one HTML page of a trace, which needs no other file and no network.
//!
//! The page is a fixed script and the data as JSON. The script puts text into the document only as
//! text, so nothing from a trace can become markup.

mod calls;
mod limits;
mod ptx;
mod rows;
mod verdict;

use crate::check::{self, Report};
use crate::labels;
use crate::summary::{self, Summary};
use cuda_api::text::escape;
use limits::{CALL_LINES, LINE_CHARACTERS, PLOT_STEPS, TABLE_BYTES};
use rows::Rows;
use serde_json::{Value, json};
use std::cmp::Reverse;
use trace_format::read::{Process, start_ns};
use verdict::{Verdict, counted};

/// A finished page.
pub struct Page {
    /// The whole file.
    pub html: String,
    /// The first line of its verdict. Safe to print.
    pub headline: String,
}

/// A name or line from a trace, of bounded length and with no control characters.
fn shown(text: &str) -> String {
    escape(&cuda_api::text::clipped(text, LINE_CHARACTERS)).into_owned()
}

/// A call's lines as one text. A long one keeps its end, which has the status or the geometry.
fn clipped_lines(lines: &[String]) -> String {
    const TAIL: usize = 120;
    let clip = |line: &String| match line.char_indices().nth_back(TAIL) {
        Some((at, _)) => cuda_api::text::clipped(&line[..at], LINE_CHARACTERS) + &line[at..],
        None => line.clone(),
    };
    let mut kept: Vec<_> = lines.iter().take(CALL_LINES).map(clip).collect();
    if lines.len() > CALL_LINES {
        kept.push(format!(
            "    and {}",
            counted(lines.len() - CALL_LINES, "more line")
        ));
    }
    kept.join("\n")
}

/// Reads the trace and makes its page. `caveats` gives, once the calls have been read, what the
/// trace itself lacks. `progress` is told now and then what share is done.
pub fn make(
    processes: &[Process],
    caveats: impl FnOnce() -> Vec<String>,
    progress: impl FnMut(f64),
) -> Page {
    // Nothing else depends on `check`, so it reads the trace beside the rest.
    std::thread::scope(|scope| {
        let checking = scope.spawn(|| check::check(processes, false, |_| {}));
        let reports = || (checking.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        compose(processes, reports, caveats, progress)
    })
}

fn compose(
    processes: &[Process],
    reports: impl FnOnce() -> Vec<Report>,
    caveats: impl FnOnce() -> Vec<String>,
    mut progress: impl FnMut(f64),
) -> Page {
    let mut pass = |number: u8, done: f64| progress((f64::from(number) + done) / 3.0);
    let summaries = summary::summarise(processes, |done| pass(0, done));
    let modules = ptx::check(processes, &summaries);
    let mut verdict = Verdict::of_calls(&summaries);

    let origin_ns = start_ns(processes);
    let ends = (summaries.iter().zip(processes))
        .map(|(summary, process)| process.header.start.wall_ns.saturating_add(summary.span_ns));
    let span_ns = ends.max().unwrap_or(0).saturating_sub(origin_ns).max(1);
    let span = origin_ns..origin_ns.saturating_add(span_ns);
    let focus = verdict.focus.take();
    let focus_ns = (focus.as_ref()).map(|focus| focus.wall_ns.saturating_sub(origin_ns));
    let total = summaries.iter().map(|summary| summary.calls).sum();
    let calls = calls::read(processes, total, focus, &span, |number, done| {
        pass(1 + number, done)
    });
    let reports = reports();
    verdict.complete(&summaries, &modules, &reports);

    let plots = (0..)
        .zip(&calls.plots)
        .filter(|(_, steps)| !steps.is_empty());
    let plots = plots.map(|(process, steps)| json!({"process": process, "steps": steps}));
    let tables = [
        ("processes", process_rows(processes, &summaries)),
        ("plots", Rows::of(TABLE_BYTES, plots)),
        ("kernels", kernel_rows(&summaries)),
        ("modules", module_rows(&summaries, &modules)),
        ("findings", finding_rows(&reports)),
        ("functions", function_rows(&summaries)),
    ];
    let mut notes = omissions(&calls, &modules, &reports, processes);
    let dropped = tables.iter().filter(|(_, rows)| rows.dropped > 0);
    notes.extend(
        dropped.map(|(name, rows)| format!("There was no room for {} more {name}.", rows.dropped)),
    );
    notes.extend(caveats());
    let notes = Rows::of(TABLE_BYTES / 4, notes.iter().map(|note| json!(shown(note))));

    let sum = |count: fn(&Summary) -> u64| summaries.iter().map(count).fold(0, u64::saturating_add);
    let peaks = summaries.iter().map(|summary| summary.memory.peak_bytes);
    let mut data = rows::script_safe(&json!({
        "version": env!("CARGO_PKG_VERSION"),
        "started_ms": origin_ns / 1_000_000,
        "span_ns": span_ns,
        "focus_ns": focus_ns,
        "plot_steps": PLOT_STEPS,
        "listable": calls.listable,
        "totals": {
            "processes": summaries.len(),
            "calls": total,
            "launches": sum(|one| one.launches + one.graph_launches),
            "modules": sum(|one| one.modules.len() as u64),
            "failed": sum(|one| one.errors.iter().filter(|row| !row.routine).map(|row| row.calls).sum()),
            "peak_bytes": peaks.max().flatten(),
        },
    }));
    data.pop();
    let items = Rows::of(3 * TABLE_BYTES / 4, verdict.items.iter().cloned());
    for (name, table) in tables.iter().chain(&[("notes", notes), ("verdict", items)]) {
        data += &format!(",\"{name}\":{}", rows::array([table]));
    }
    data += &format!(",\"calls\":{}}}", rows::array(&calls.groups));
    let html = include_str!("page.html")
        .replacen("/*style*/", include_str!("page.css"), 1)
        .replacen("/*script*/", include_str!("page.js"), 1)
        .replacen("/*data*/", &data, 1);
    let headline = verdict.items[0]["title"]
        .as_str()
        .unwrap_or_default()
        .to_owned();
    Page { html, headline }
}

fn process_rows(processes: &[Process], summaries: &[Summary]) -> Rows {
    let row = |(process, summary): (&Process, &Summary)| {
        let devices = summary
            .devices
            .iter()
            .map(|device| format!("{} ({})", device.name, device.compute_capability));
        let version = summary
            .driver
            .version
            .map(|version| format!("CUDA {}.{}", version / 1000, version % 1000 / 10));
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
            "launches": summary.launches + summary.graph_launches,
            "memory": summary.memory,
            "graphs_gpu": summary.graphs_gpu,
            "callers": summary.callers.iter().map(|row| json!([shown(&row.library), row.launches])).collect::<Value>(),
        })
    };
    Rows::of(TABLE_BYTES, processes.iter().zip(summaries).map(row))
}

/// The rows of all processes, each with its process's index.
fn of_all<'a, T, R>(all: &'a [T], rows: fn(&'a T) -> &'a Vec<R>) -> Vec<(usize, &'a R)> {
    let each = all.iter().enumerate();
    each.flat_map(|(process, one)| rows(one).iter().map(move |row| (process, row)))
        .collect()
}

fn kernel_rows(summaries: &[Summary]) -> Rows {
    let mut kernels = of_all(summaries, |summary| &summary.kernels);
    kernels.sort_by_key(|(_, row)| {
        Reverse((
            row.gpu.map(|gpu| gpu.total_ns),
            row.launches + row.graph_launches,
        ))
    });
    let rows = kernels.iter().map(|(process, row)| {
        json!({
            "process": process, "name": shown(&row.demangled), "module": row.module, "registers": row.registers,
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
        (
            !has_errors,
            row.problem.is_none() && row.status.as_deref() == Some("CUDA_SUCCESS"),
        )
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
    calls: &calls::Calls,
    modules: &ptx::Results,
    reports: &[Report],
    processes: &[Process],
) -> Vec<String> {
    let mut notes = Vec::new();
    if calls.repeats > 0 {
        notes.push(format!(
            "Repeats of a query with the same answer are not listed: {}.",
            counted(calls.repeats as usize, "call")
        ));
    }
    if let unlisted @ 1.. = calls
        .listable
        .saturating_sub(calls.groups.iter().map(Rows::count).sum())
    {
        notes.push(format!(
            "There was no room for {}. The list has the first and last calls, those around the verdict's, \
             and as many failures, loads and remarks as fit. `cutape show` prints all.",
            counted(unlisted as usize, "call")
        ));
    }
    if let unchecked @ 1.. = modules
        .values()
        .filter(|ptx| ptx.checked < ptx.files)
        .count()
    {
        notes.push(format!(
            "Some PTX was not checked, in {}. `cutape ptx check` checks all.",
            counted(unchecked, "module")
        ));
    }
    for (report, process) in reports.iter().zip(processes) {
        let process = labels::process(process);
        for same_gap in report.withheld.chunk_by(|one, other| one.1 == other.1) {
            let kinds: Vec<_> = same_gap.iter().map(|(kind, _)| kind.name()).collect();
            notes.push(format!(
                "{process}: {}, so these were not checked: {}.",
                same_gap[0].1,
                kinds.join(", ")
            ));
        }
        if report.omitted > 0 {
            notes.push(format!(
                "{process}: {} more findings were only counted.",
                report.omitted
            ));
        }
    }
    notes
}
