//! Opens the trace that a command was given, and says what a reader of it must know.

use crate::terminal::Terminal;
use analysis::summary::{self, Summary};
use analysis::{caveats, labels};
use anyhow::Result;
use exchange::packed;
use std::path::PathBuf;
use trace_format::read::{Runs, Trace};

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
        Ok(trace?)
    }
}

pub fn report_caveats(trace: &Trace, terminal: &mut Terminal) {
    for process in &trace.processes {
        for caveat in caveats::of(process) {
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

/// Reads all calls, with a progress bar if that takes long.
pub fn summarise(trace: &Trace, terminal: &Terminal) -> Vec<Summary> {
    summary::summarise(&trace.processes, progress(terminal))
}

/// Takes the share of the calls that has been read, and shows it as a bar.
pub fn progress(terminal: &Terminal) -> impl FnMut(f64) {
    const STEPS: f64 = 1000.0;
    let mut bar = None;
    move |done| {
        bar.get_or_insert_with(|| terminal.progress("Reading", STEPS as u64))
            .set_position((done * STEPS) as u64);
    }
}
