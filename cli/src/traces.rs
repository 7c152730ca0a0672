//! Opens the trace that a command was given, and says what a reader of it must know.

use crate::Outcome;
use crate::terminal::Terminal;
use analysis::caveats::Shortfall;
use analysis::summary::{self, Summary};
use analysis::{caveats, labels};
use anyhow::Result;
use exchange::packed;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use trace_format::read::{Process, Runs, Trace};

/// The arguments of every command that reads a trace.
#[derive(clap::Args)]
pub struct TraceArgs {
    /// A process's folder, or the folder above; or a bundle, or a log.txt
    #[arg(value_hint = clap::ValueHint::AnyPath)]
    pub trace: PathBuf,

    /// Read every run in the folder, not only the newest
    #[arg(long)]
    pub all_runs: bool,
}

impl TraceArgs {
    pub fn runs(&self) -> Runs<'static> {
        if self.all_runs {
            Runs::All
        } else {
            Runs::Newest
        }
    }

    pub fn open(&self, terminal: &mut Terminal) -> Result<Trace> {
        let mut notes = Vec::new();
        let trace = packed::open(&self.trace, self.runs(), &mut notes);
        notes.iter().for_each(|note| terminal.note(note));
        let mut trace = trace?;
        terminal.name_kernels(&mut trace.processes);
        Ok(trace)
    }
}

/// Says which calls are not in the trace, for a command that gives no verdict.
pub fn report_caveats(trace: &Trace, terminal: &mut Terminal) {
    report_each(trace, caveats::of, terminal);
}

/// Says what the user chose to leave out, for a command that reports its shortfalls.
pub fn report_left_out(trace: &Trace, terminal: &mut Terminal) {
    report_each(trace, caveats::chosen, terminal);
}

fn report_each(trace: &Trace, caveats: fn(&Process) -> Vec<String>, terminal: &mut Terminal) {
    for process in &trace.processes {
        for caveat in caveats(process) {
            terminal.note(format_args!("{}: {caveat}", labels::process(process)));
        }
    }
}

/// Says where the trace is damaged.
pub fn report_damage(trace: &Trace, terminal: &mut Terminal) {
    for problem in caveats::damage(trace) {
        terminal.warning(packed::with_sources(problem));
    }
}

/// Has the messages name a bundle or a log, and not the temporary folder that stands for it.
pub fn with_sources(mut shortfalls: Vec<Shortfall>) -> Vec<Shortfall> {
    for shortfall in &mut shortfalls {
        shortfall.message = packed::with_sources(&shortfall.message);
    }
    shortfalls
}

/// Warns of what kept the command from doing its whole job.
pub fn report_shortfalls(shortfalls: &[Shortfall], terminal: &mut Terminal) {
    for shortfall in shortfalls {
        terminal.warning(packed::with_sources(shortfall));
    }
}

/// Prints the verdict on an incomplete job, unless there are no shortfalls. `rest` says what was done.
pub fn print_incomplete(
    prefix: &str,
    shortfalls: &[Shortfall],
    rest: &str,
    terminal: &mut Terminal,
) -> Result<()> {
    if !shortfalls.is_empty() {
        let (style, why) = (terminal.styles.warning, caveats::in_brief(shortfalls));
        writeln!(
            terminal,
            "{prefix}{style}incomplete{style:#}: {why}; {rest}"
        )?;
    }
    Ok(())
}

/// Prints a line of JSON for each.
pub fn print_shortfalls_json(shortfalls: &[Shortfall], terminal: &mut Terminal) -> Result<()> {
    for shortfall in with_sources(shortfalls.to_vec()) {
        writeln!(terminal, "{}", serde_json::to_string(&shortfall)?)?;
    }
    Ok(())
}

/// Findings stand whatever else is missing, but only a whole job can end clean.
pub fn outcome(found: bool, shortfalls: &[Shortfall]) -> Outcome {
    match (found, shortfalls) {
        (true, _) => Outcome::Findings,
        (false, []) => Outcome::Clean,
        (false, _) => Outcome::FAILED,
    }
}

/// Reads all calls, with a progress bar if that takes long.
pub fn summarise(trace: &Trace, terminal: &Terminal) -> Vec<Summary> {
    summary::summarise(&trace.processes, progress(terminal))
}

/// Takes the share of the calls that has been read, and shows it as a bar.
pub fn progress(terminal: &Terminal) -> impl FnMut(f64) + Send + use<> {
    const STEPS: f64 = 1000.0;
    let bar = terminal.progress("Reading", STEPS as u64);
    let start = Instant::now();
    move |done| {
        // A short reading shows no bar.
        if start.elapsed() > Duration::from_millis(100) {
            bar.set_position((done * STEPS) as u64);
        }
    }
}
