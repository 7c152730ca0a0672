//! `cutape diff`: prints where two runs part.

use crate::table::grouped;
use crate::terminal::{Styles, Terminal};
use crate::traces::{self, TraceArgs};
use crate::{Outcome, packed};
use analysis::diff::{Comparison, Difference, Kind};
use anyhow::Result;
use cuda_api::text::{clipped, escape};
use serde_json::json;
use std::io::{self, Write};
use std::path::PathBuf;
use trace_format::read::Trace;

/// Under each kind in the summary.
const EXAMPLES: usize = 3;
const LINE_CHARACTERS: usize = 240;
const VALUE_CHARACTERS: usize = 60;

/// Find where two runs part
///
/// Times, addresses, the values of handles, polling and the interleaving of threads do not count.
/// Prints the first difference with the calls around it, then a summary of all. Exits with 0 if
/// the runs are equal, and with 1 if they differ.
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
    for ((run, path), letter) in runs.iter_mut().zip(paths).zip(["A", "B"]) {
        for caveat in run.processes.iter().flat_map(analysis::caveats::of) {
            terminal.note(format_args!("{letter}: {caveat}"));
        }
        // Names can only be compared if both are replaced.
        if any_redacted && !is_redacted(run) {
            let copy = packed::redacted(run, path)?;
            traces::report_damage(run, terminal);
            *run = copy;
        }
    }

    let mut bar = None;
    let comparison =
        analysis::diff::compare([&runs[0].processes, &runs[1].processes], |done, total| {
            let bar = bar.get_or_insert_with(|| terminal.progress("Comparing", total));
            bar.set_length(total);
            bar.set_position(done);
        });
    drop(bar);
    let is_damaged = |run| !analysis::caveats::damage(run).is_empty();
    let outcome = match comparison.differences.is_empty() {
        false => Outcome::Findings,
        // What could not be read cannot be called equal.
        true if !comparison.problems.is_empty() || runs.iter().any(is_damaged) => Outcome::FAILED,
        true => Outcome::Clean,
    };
    let is_equal = outcome == Outcome::Clean;
    match args.json {
        true => print_json(&comparison, is_equal, terminal)?,
        false => {
            let many = runs.iter().any(|run| run.processes.len() > 1);
            Page {
                terminal,
                all: args.all,
                many,
            }
            .print(&comparison, is_equal, paths)?
        }
    }
    comparison.notes.iter().for_each(|note| terminal.note(note));
    comparison
        .problems
        .iter()
        .for_each(|problem| terminal.warning(packed::with_sources(problem)));
    runs.iter()
        .for_each(|run| traces::report_damage(run, terminal));
    Ok(outcome)
}

fn print_json(comparison: &Comparison, is_equal: bool, terminal: &mut Terminal) -> Result<()> {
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
        Kind::Buffer => ("a buffer's contents", "Buffers"),
        Kind::Remark => ("a remark", "Remarks, which are no differences"),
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
        is_equal: bool,
        paths: [&PathBuf; 2],
    ) -> io::Result<()> {
        let Styles { strong, good, .. } = self.terminal.styles;
        for ((letter, path), calls) in ["A", "B"].iter().zip(paths).zip(comparison.calls) {
            let (path, calls) = (path.display().to_string(), grouped(calls));
            writeln!(self.terminal, "{letter}: {}, {calls} calls", escape(&path))?;
        }
        match comparison.differences.first() {
            Some(first) => self.first(first)?,
            None if is_equal => writeln!(self.terminal, "{good}The runs are equal.{good:#}")?,
            None => writeln!(self.terminal, "No difference in what could be read.")?,
        }
        let moved = "Calls that only moved, between threads or among releases";
        let counts = [
            ("Saved buffers compared", comparison.buffers),
            (moved, comparison.moved),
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
        match self.many {
            true => format!("{}: {line}", escape(&difference.process)),
            false => line,
        }
    }
}
