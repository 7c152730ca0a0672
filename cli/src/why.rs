//! `cutape why`: prints the verdict on a run.

use crate::Outcome;
use crate::terminal::Terminal;
use crate::traces::{self, TraceArgs};
use analysis::core_dump::{self, Dump};
use analysis::core_fault::CoreFault;
use analysis::verdict::{Audience, Kind, Tone, Verdict};
use anstyle::Style;
use anyhow::{Result, anyhow};
use exchange::packed;
use std::io::{self, Write};
use std::path::Path;

/// Say what ended or broke a run, why, and what to try next
///
/// Exits with 0 if nothing went wrong, 1 if something did, and 2 if the trace cannot tell. The
/// program may still be running. TRACE may also be a core dump of the GPU's.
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
    let path = &args.trace.trace;
    if core_dump::is_a_dump(path) {
        return of_dump(path, &args, terminal);
    }
    let trace = match args.trace.open(terminal) {
        Ok(trace) => trace,
        Err(error) => {
            let inner = packed::unpacked(path).ok();
            let dump = inner.filter(|inner| core_dump::is_a_dump(inner));
            return of_dump(&dump.ok_or(error)?, &args, terminal);
        }
    };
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
    tell(&verdict, &audience, &args, terminal)
}

fn of_dump(file: &Path, args: &Args, terminal: &mut Terminal) -> Result<Outcome> {
    let given = &args.trace.trace;
    let dump = Dump::open(file).map_err(|error| anyhow!("{} {error}", given.display()))?;
    let audience = Audience {
        all: args.all,
        ..Audience::default()
    };
    let core = CoreFault::alone(dump, given);
    tell(&Verdict::of_dump(&core), &audience, args, terminal)
}

fn tell(
    verdict: &Verdict,
    audience: &Audience,
    args: &Args,
    terminal: &mut Terminal,
) -> Result<Outcome> {
    match args.json {
        true => writeln!(terminal, "{}", verdict.json(audience))?,
        false => print(verdict, audience, terminal)?,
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
