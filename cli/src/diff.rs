//! `cutape diff`: prints where two runs part.

use crate::table::grouped;
use crate::terminal::{Styles, Terminal};
use crate::traces::{self, TraceArgs};
use crate::{Outcome, packed};
use analysis::caveats::{self, Shortfall};
use analysis::diff::{Comparison, Difference, Kind};
use anyhow::{Context, Result};
use cuda_api::text::{clipped, counted, escape};
use serde_json::json;
use std::io::{self, Write};
use std::path::PathBuf;
use trace_format::read::Trace;

const LETTERS: [&str; 2] = ["A", "B"];
/// Under each kind in the summary.
const EXAMPLES: usize = 3;
const LINE_CHARACTERS: usize = 240;
const VALUE_CHARACTERS: usize = 60;

/// Find where two runs part
///
/// Times, addresses, the values of handles, polling and the interleaving of threads do not count.
/// Prints the first difference with the calls around it, then a summary of all. Exits with 0 if
/// the runs are equal, with 1 if they differ, and with 2 if a trace is too incomplete to tell.
#[derive(clap::Args)]
pub struct Args {
    /// A trace folder, a bundle, or a log.txt of zluda_trace, zluda_dump or cutape
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    a: PathBuf,

    /// The run to compare it with
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    b: PathBuf,

    /// Print one JSON object a difference or remark, and last a summary
    #[arg(long)]
    json: bool,

    /// List up to 20 of each kind, not 3, and whole lines
    #[arg(long)]
    all: bool,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let paths = [&args.a, &args.b];
    let mut open = |path: &PathBuf| {
        TraceArgs {
            trace: path.clone(),
            all_runs: false,
        }
        .open(terminal)
    };
    let mut runs = [open(&args.a)?, open(&args.b)?];
    terminal.name_kernels(runs.iter_mut().flat_map(|run| &mut run.processes));
    let is_redacted = |trace: &Trace| trace.processes.iter().any(|process| process.meta.redacted);
    let any_redacted = runs.iter().any(is_redacted);
    let (mut is_partial, mut of_originals) = (false, [Vec::new(), Vec::new()]);
    for (side, run) in runs.iter_mut().enumerate() {
        for caveat in run.processes.iter().flat_map(caveats::chosen) {
            terminal.note(format_args!("{}: {caveat}", LETTERS[side]));
            is_partial = true;
        }
        // Names can only be compared if both are replaced.
        if any_redacted && !is_redacted(run) {
            let copy = packed::redacted(run, paths[side])?;
            of_originals[side] = caveats::shortfalls(run);
            *run = copy;
        }
    }

    let mut bar = None;
    let mut comparison = analysis::diff::compare(runs.each_ref(), |done, total| {
        let bar = bar.get_or_insert_with(|| terminal.progress("Comparing", total));
        bar.set_position(done);
    })
    .context("cannot start a thread")?;
    drop(bar);
    for (found, original) in comparison.shortfalls.iter_mut().zip(of_originals) {
        if !original.is_empty() {
            *found = original;
        }
    }
    let outcome = match comparison.differences.is_empty() {
        false => Outcome::Findings,
        true if comparison.is_complete() => Outcome::Clean,
        true => Outcome::FAILED,
    };
    let shortfalls = shortfalls(&comparison);
    match args.json {
        true => print_json(
            &comparison,
            outcome == Outcome::Clean,
            &shortfalls,
            terminal,
        )?,
        false => {
            let many = runs.iter().any(|run| run.processes.len() > 1);
            let verdict = verdict(&comparison, &shortfalls, is_partial);
            Page {
                terminal,
                all: args.all,
                many,
            }
            .print(&comparison, verdict, paths)?
        }
    }
    comparison.notes.iter().for_each(|note| terminal.note(note));
    traces::report_shortfalls(&shortfalls, terminal);
    Ok(outcome)
}

/// Those of both runs, each marked with its run.
fn shortfalls(comparison: &Comparison) -> Vec<Shortfall> {
    let of_run = |(all, letter): (&Vec<Shortfall>, &str)| {
        let mut all = traces::with_sources(all.clone());
        (all.iter_mut()).for_each(|one| one.message = format!("{letter}: {}", one.message));
        all
    };
    (comparison.shortfalls.iter().zip(LETTERS))
        .flat_map(of_run)
        .collect()
}

/// What stands in place of the first difference, or before it if the comparison is incomplete.
/// `is_partial` says that the user left something out of a trace.
fn verdict(comparison: &Comparison, shortfalls: &[Shortfall], is_partial: bool) -> Option<String> {
    let is_equal = comparison.differences.is_empty();
    if !comparison.is_complete() {
        let why = match shortfalls {
            [] => "the traces leave out different calls".to_owned(),
            _ => caveats::in_brief(shortfalls),
        };
        let rest = match is_equal {
            true => "No difference in what could be compared, but the runs may differ.",
            false => "There may be more differences than those below.",
        };
        return Some(format!("The comparison is incomplete: {why}. {rest}"));
    }
    let scope = match is_partial || !comparison.notes.is_empty() {
        true => " in what could be compared",
        false => "",
    };
    is_equal.then(|| match comparison.ambiguous {
        0 => format!("The runs are equal{scope}."),
        count => format!(
            "The runs are equal{scope}, apart from {} that padding or chance can explain.",
            counted(count, "remark")
        ),
    })
}

fn print_json(
    comparison: &Comparison,
    is_equal: bool,
    shortfalls: &[Shortfall],
    terminal: &mut Terminal,
) -> Result<()> {
    for difference in comparison.differences.iter().chain(&comparison.remarks) {
        writeln!(terminal, "{}", serde_json::to_string(difference)?)?;
    }
    let summary = json!({
        "kind": "summary",
        "equal": is_equal,
        "counts": comparison.counts,
        "calls": comparison.calls,
        "moved": comparison.moved,
        "buffers": comparison.buffers,
        "checksums": comparison.checksums,
        "complete": comparison.is_complete(),
        "incomplete": shortfalls,
        "unjudged": comparison.unjudged,
        "ambiguous": comparison.ambiguous,
        "placed": comparison.placed,
        "notes": comparison.notes,
    });
    Ok(writeln!(terminal, "{summary}")?)
}

/// What one difference of a kind is, and the heading over all.
fn words(kind: Kind) -> (&'static str, &'static str) {
    match kind {
        Kind::Status => ("a status", "Statuses"),
        Kind::DeviceAttribute => ("a device attribute", "Device attributes"),
        Kind::Module => ("a module", "Modules"),
        Kind::Kernel => ("a kernel", "Kernels"),
        Kind::Argument => ("an argument", "Arguments"),
        Kind::OnlyInA => ("a call only in A", "Calls only in A"),
        Kind::OnlyInB => ("a call only in B", "Calls only in B"),
        Kind::Process => ("a process in one run only", "Processes"),
        Kind::Ending => ("the ending", "Endings"),
        Kind::Buffer => ("a buffer's contents", "Buffers"),
        Kind::Output => ("a launch's output, from equal inputs", "Outputs"),
        Kind::Remark => ("a remark", "Remarks, which equal runs also give"),
    }
}

struct Page<'a> {
    terminal: &'a mut Terminal,
    all: bool,
    /// Whether processes need naming.
    many: bool,
}

impl Page<'_> {
    fn short(&self, text: &str, characters: usize) -> String {
        let characters = if self.all { usize::MAX } else { characters };
        escape(&clipped(text, characters)).into_owned()
    }

    fn lines(&mut self, mark: &str, style: anstyle::Style, lines: &[String]) -> io::Result<()> {
        lines.iter().try_for_each(|line| {
            let line = self.short(line, LINE_CHARACTERS);
            writeln!(self.terminal, "{style}{mark:<2}{line}{style:#}")
        })
    }

    fn print(
        &mut self,
        comparison: &Comparison,
        verdict: Option<String>,
        paths: [&PathBuf; 2],
    ) -> io::Result<()> {
        let Styles {
            strong,
            good,
            warning,
            ..
        } = self.terminal.styles;
        for ((letter, path), calls) in LETTERS.iter().zip(paths).zip(comparison.calls) {
            let (path, calls) = (path.display().to_string(), grouped(calls));
            writeln!(self.terminal, "{letter}: {}, {calls} calls", escape(&path))?;
        }
        if let Some(verdict) = verdict {
            let style = if comparison.is_complete() {
                good
            } else {
                warning
            };
            writeln!(self.terminal, "{style}{verdict}{style:#}")?;
        }
        if let Some(first) = comparison.differences.first() {
            self.first(first)?;
        }
        let moved = "Calls that only moved, between threads or among releases";
        let counts = [
            ("Saved buffers compared", comparison.buffers),
            (
                "Launches and copies whose checksums were compared",
                comparison.checksums,
            ),
            (moved, comparison.moved),
            ("Tensors that lie at other places", comparison.placed),
            (
                "Calls that a gap in a trace leaves unjudged",
                comparison.unjudged,
            ),
        ];
        for (what, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
            writeln!(self.terminal, "{what}: {}", grouped(count))?;
        }
        for (&kind, &count) in &comparison.counts {
            let (heading, count) = (words(kind).1, grouped(count));
            writeln!(self.terminal, "\n{strong}{heading}: {count}{strong:#}")?;
            let all = comparison.differences.iter().chain(&comparison.remarks);
            let limit = if self.all { usize::MAX } else { EXAMPLES };
            for difference in all.filter(|difference| difference.kind == kind).take(limit) {
                let line = self.brief(difference);
                writeln!(self.terminal, "  {line}")?;
            }
        }
        Ok(())
    }

    fn first(&mut self, first: &Difference) -> io::Result<()> {
        let Styles {
            strong,
            faint,
            bad,
            good,
            ..
        } = self.terminal.styles;
        let mut places = Vec::from_iter(self.many.then(|| escape(&first.process).into_owned()));
        for (letter, call) in [("A", &first.a), ("B", &first.b)] {
            places.extend(call.as_ref().map(|call| match call.tid {
                0 => format!("call {} in {letter}", grouped(call.number)),
                tid => format!("call {} of thread {tid} in {letter}", grouped(call.number)),
            }));
        }
        let call = first.a.as_ref().or(first.b.as_ref());
        places.extend(
            call.is_none()
                .then(|| self.short(&first.subject, LINE_CHARACTERS)),
        );
        writeln!(
            self.terminal,
            "\n{strong}First difference: {}{strong:#} ({})",
            words(first.kind).0,
            places.join(", ")
        )?;
        if let Some(call) = call {
            self.lines("", faint, &call.before)?;
            self.lines("A", bad, first.a.as_ref().map_or(&[], |call| &call.lines))?;
            self.lines("B", good, first.b.as_ref().map_or(&[], |call| &call.lines))?;
            self.lines("", faint, &call.after)?;
        }
        for field in &first.fields {
            let [name, a, b] =
                [&field.name, &field.a, &field.b].map(|text| self.short(text, LINE_CHARACTERS));
            writeln!(
                self.terminal,
                "\n  {name}\n    {bad}A: {a}{bad:#}\n    {good}B: {b}{good:#}"
            )?;
        }
        Ok(())
    }

    /// A difference in one line.
    fn brief(&self, difference: &Difference) -> String {
        let call = difference.a.as_ref().or(difference.b.as_ref());
        let lines = call.map_or(&[][..], |call| &call.lines);
        let topic = call.and_then(|call| call.topic.as_ref());
        let mut line = match (topic, lines.first()) {
            (Some(detail), _) => format!(
                "{} {}",
                difference.subject,
                self.short(detail, VALUE_CHARACTERS)
            ),
            (None, Some(line)) if difference.fields.is_empty() => {
                self.short(line, 2 * VALUE_CHARACTERS)
            }
            _ => self.short(&difference.subject, 2 * VALUE_CHARACTERS),
        };
        if let Some(field) = difference.fields.first() {
            let [a, b] = [&field.a, &field.b].map(|text| self.short(text, VALUE_CHARACTERS));
            line += &format!(
                ": {}: {a} in A, {b} in B",
                self.short(&field.name, LINE_CHARACTERS)
            );
        }
        if let Some(python) = call.and_then(|call| call.python.as_ref()) {
            line += &format!(" [{python}]");
        }
        if let Some(reason) = difference.reason {
            line += &format!(" ({})", reason.readings());
        }
        match self.many {
            true => format!("{}: {line}", escape(&difference.process)),
            false => line,
        }
    }
}
