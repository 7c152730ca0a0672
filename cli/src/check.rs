//! `cutape check`: prints the misuse of the Driver API in a trace.

use crate::Outcome;
use crate::table::grouped;
use crate::terminal::{Styles, Terminal};
use crate::traces::{self, TraceArgs};
use analysis::check::{self, Finding, Report};
use analysis::{ending, labels};
use anyhow::Result;
use cuda_api::text::{clipped, counted, escape};
use std::io::{self, Write};
use trace_format::read::Process;
use trace_format::size;

const LINE_CHARACTERS: usize = 400;
/// The lines of a call that are shown. A graph launch can have many.
const CALL_LINES: usize = 5;
/// How many pointers with two readings get a remark of their own.
const AMBIGUOUS_POINTERS: usize = 5;

/// Find misuse of the Driver API
///
/// Reports use-after-free, double-free, out-of-bounds, invalid-pointer, stale-handle and
/// uninitialized-read, each with the history of its allocation or tensor. Exits with 1 if there are findings,
/// and otherwise with 2 if the trace is incomplete.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    trace: TraceArgs,

    /// Print one JSON object for each finding, and for each reason why the trace is incomplete
    #[arg(long)]
    json: bool,

    /// Report memory that was never freed as findings
    #[arg(long)]
    leaks: bool,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let trace = args.trace.open(terminal)?;
    traces::report_left_out(&trace, terminal);
    let reports = check::check(&trace.processes, args.leaks, traces::progress(terminal));
    for (report, process) in reports.iter().zip(&trace.processes) {
        for finding in &report.findings {
            match args.json {
                true => writeln!(terminal, "{}", serde_json::to_string(finding)?)?,
                false => print(finding, (reports.len() > 1).then_some(process), terminal)?,
            }
        }
        let doubt = (report.held > 0 && ending::is_unknown(process))
            .then(|| "if it is still running on its host, it may yet free its memory".to_owned());
        for remark in remarks(report, args.leaks).into_iter().chain(doubt) {
            terminal.note(format_args!("{}: {remark}", labels::process(process)));
        }
    }
    let count: usize = reports.iter().map(|report| report.findings.len()).sum();
    let mut shortfalls = check::shortfalls(&trace, &reports);
    if count == 0 && trace.other_runs > 0 {
        let progress = traces::progress(terminal);
        shortfalls.extend(check::in_older_runs(&trace, args.leaks, progress));
    }
    traces::report_shortfalls(&shortfalls, terminal);
    let Styles { good, bad, .. } = terminal.styles;
    let is_whole = |report: &Report| report.withheld.is_empty() && !report.from_checkpoint;
    let findings = counted(count as u64, "finding");
    match count {
        _ if args.json => traces::print_shortfalls_json(&shortfalls, terminal)?,
        _ if !shortfalls.is_empty() => {
            let rest = format!("{findings} in what was checked");
            traces::print_incomplete("", &shortfalls, &rest, terminal)?
        }
        0 if reports.iter().all(is_whole) => writeln!(terminal, "{good}no findings{good:#}")?,
        0 => writeln!(terminal, "no findings in what could be checked")?,
        _ => writeln!(terminal, "{bad}{findings}{bad:#}")?,
    }
    Ok(traces::outcome(count > 0, &shortfalls))
}

fn print(finding: &Finding, process: Option<&Process>, terminal: &mut Terminal) -> io::Result<()> {
    let Styles {
        bad, name, faint, ..
    } = terminal.styles;
    let by = |function: &str, ns: u64, tid: u32| {
        let mut seconds = Vec::new();
        labels::write_seconds(&mut seconds, ns);
        let when = format!("at {} s on thread {tid}", seconds.escape_ascii());
        format!("by {name}{function}{name:#} {faint}{when}{faint:#}")
    };
    let (kind, message) = (finding.kind.name(), escape(&finding.message));
    writeln!(terminal, "{bad}{kind}{bad:#}: {message}")?;
    for earlier in &finding.history {
        let by = by(earlier.function, earlier.start_ns, earlier.tid);
        let block = (finding.block.as_ref()).filter(|_| earlier.what == "allocated");
        let line = block.and_then(|block| Some(format!(", from {}", block.python.as_ref()?)));
        let line = line.unwrap_or_default();
        writeln!(terminal, "  {} {by}{line}", earlier.what)?;
    }
    if finding.id.is_some() {
        let again = match finding.count {
            1 => String::new(),
            count => format!(", the first of {} times", grouped(count)),
        };
        let by = by(finding.function, finding.start_ns, finding.tid);
        writeln!(terminal, "  misused {by}{again}")?;
    }
    if let Some(python) = finding.python.as_ref().filter(|_| finding.lines.is_empty()) {
        writeln!(terminal, "    {}", analysis::stacks::python::place(python))?;
    }
    for line in finding.lines.iter().take(CALL_LINES) {
        writeln!(terminal, "    {}", clipped(line, LINE_CHARACTERS))?;
    }
    if let Some(process) = process {
        writeln!(terminal, "  in {}", labels::process(process))?;
    }
    writeln!(terminal)
}

fn remarks(report: &Report, leaks: bool) -> Vec<String> {
    let mut remarks: Vec<_> = report.withheld_sentences().collect();
    if report.from_checkpoint {
        remarks
            .push("addresses were checked from the first checkpoint of allocations on".to_owned());
    }
    if report.omitted > 0 {
        remarks.push(format!(
            "{} more findings are not shown",
            grouped(report.omitted)
        ));
    }
    if report.excused_pointers > 0 {
        remarks.push(format!(
            "{} lay in no live allocation, but may be unused or memory that the trace does not show, and no GPU fault points there",
            counted(report.excused_pointers, "kernel argument")
        ));
    }
    let ambiguous = &report.ambiguous_pointers;
    remarks.extend(ambiguous.iter().take(AMBIGUOUS_POINTERS).cloned());
    if let more @ 1.. = ambiguous.len().saturating_sub(AMBIGUOUS_POINTERS) {
        remarks.push(format!(
            "left in doubt too: {}",
            counted(more as u64, "more kernel argument")
        ));
    }
    if report.held > 0 && !leaks {
        remarks.push(format!(
            "never freed: {} in {} (--leaks lists them)",
            size::format(report.held_bytes),
            counted(report.held, "allocation")
        ));
    }
    remarks
}
