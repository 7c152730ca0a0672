//! `cutape why`: prints the verdict on a run.

use crate::Outcome;
use crate::terminal::Terminal;
use crate::traces::{self, TraceArgs};
use analysis::verdict::{Audience, Kind, Tone, Verdict};
use anstyle::Style;
use anyhow::Result;
use std::io::{self, Write};
use std::path::Path;

/// Say what ended or broke a run, why, and what to try next
///
/// Exits with 0 if nothing went wrong, 1 if something did, and 2 if the trace cannot tell. The
/// program may still be running.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    trace: TraceArgs,

    /// List every suspect, and explain every process's trouble
    #[arg(long)]
    all: bool,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let trace = args.trace.open(terminal)?;
    let summaries = traces::summarise(&trace, terminal);
    let mut verdict = Verdict::of(&trace, &summaries);
    verdict.weigh_older_runs(&trace, traces::progress(terminal));
    verdict.shortfalls = traces::with_sources(verdict.shortfalls);
    let audience = Audience {
        trace: &trace_words(&args.trace.trace, args.trace.all_runs),
        program: Audience::program_of(&trace.processes),
        all: args.all,
    };
    traces::report_left_out(&trace, terminal);
    match args.json {
        true => writeln!(terminal, "{}", verdict.json(&audience))?,
        false => print(&verdict, &audience, terminal)?,
    }
    traces::report_shortfalls(&verdict.shortfalls, terminal);
    Ok(match verdict.kind {
        Kind::Ok => Outcome::Clean,
        Kind::Unknown => Outcome::FAILED,
        _ => Outcome::Findings,
    })
}

/// The arguments that make another command read the same trace.
pub fn trace_words(path: &Path, all_runs: bool) -> Vec<String> {
    let path = path.to_string_lossy();
    let start = if path.starts_with('-') { "./" } else { "" };
    let flag = all_runs.then(|| "--all-runs".to_owned());
    [format!("{start}{path}")].into_iter().chain(flag).collect()
}

pub fn print(verdict: &Verdict, audience: &Audience, terminal: &mut Terminal) -> io::Result<()> {
    for line in verdict.lines(audience) {
        let style = match line.tone {
            Tone::Bad => terminal.styles.bad,
            Tone::Doubtful => terminal.styles.warning,
            Tone::Good => terminal.styles.good,
            Tone::Advice => terminal.styles.strong,
            Tone::Plain => Style::new(),
        };
        writeln!(terminal, "{style}{}{style:#}", line.text)?;
    }
    Ok(())
}
