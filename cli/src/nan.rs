//! `cutape nan`: prints the launches that made NaNs.

use crate::Outcome;
use crate::table::grouped;
use crate::terminal::{Styles, Terminal};
use crate::traces::{self, TraceArgs};
use analysis::checksums::{self, Nans, Origin};
use analysis::verdict::{Audience, Next};
use analysis::{caveats, labels};
use anyhow::{Result, bail};
use cuda_api::text::{counted, escape};
use std::io::{self, Write};
use trace_format::read::Process;

/// How many origins the text explains.
const EXPLAINED: usize = 10;

/// Find the launches that made NaNs, in a trace recorded with --checksums
///
/// Lists each launch that made a NaN out of inputs that had none: first those whose NaNs spread,
/// each group in the order of time. Exits with 1 if there are any, and otherwise with 2 if some
/// launches could not be scanned.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    trace: TraceArgs,

    /// Print one JSON object for each origin, and for each reason why the answer is incomplete
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let trace = args.trace.open(terminal)?;
    let processes = &trace.processes;
    if !processes.iter().any(checksums::are_recorded) {
        let absence =
            "the trace has no checksums: record the program with `cutape run --checksums`";
        bail!(checksums::redaction(processes).unwrap_or(absence));
    }
    traces::report_left_out(&trace, terminal);
    let all = checksums::nans(processes, traces::progress(terminal));
    let ranked = checksums::ranked(&all);
    let mut shortfalls = caveats::shortfalls(&trace);
    shortfalls.extend(all.iter().flat_map(|one| one.shortfalls.clone()));
    if args.json {
        for &(index, origin) in &ranked {
            let mut object = serde_json::to_value(origin)?;
            object["process"] = processes[index].name.clone().into();
            writeln!(terminal, "{object}")?;
        }
        traces::print_shortfalls_json(&shortfalls, terminal)?;
    } else {
        for &(index, origin) in ranked.iter().take(EXPLAINED) {
            print(
                origin,
                (processes.len() > 1).then_some(&processes[index]),
                terminal,
            )?;
        }
        let totals = totals(&all, &ranked, processes);
        match shortfalls.is_empty() {
            true => writeln!(terminal, "{totals}")?,
            false => traces::print_incomplete("", &shortfalls, &totals, terminal)?,
        }
        if let Some(site) = all
            .iter()
            .find_map(|one| one.infinity_on_host.as_ref())
            .filter(|_| ranked.is_empty())
        {
            writeln!(
                terminal,
                "An infinity reached the host. It began in {}.",
                escape(&site.to_string())
            )?;
        }
        let audience = Audience {
            program: Audience::program_of(processes),
            ..Audience::default()
        };
        if let Some(next) = ranked
            .first()
            .and_then(|&(index, first)| Next::capturing(first, &processes[index]))
        {
            let strong = terminal.styles.strong;
            writeln!(
                terminal,
                "{strong}{}{strong:#}",
                escape(&next.sentence(&audience))
            )?;
        }
    }
    traces::report_shortfalls(&shortfalls, terminal);
    Ok(traces::outcome(!ranked.is_empty(), &shortfalls))
}

fn totals(all: &[Nans], ranked: &[(usize, &Origin)], processes: &[Process]) -> String {
    let scope = checksums::scope(all, processes);
    if ranked.is_empty() {
        return format!("no NaN was made in {scope}");
    }
    let count = ranked.len() as u64 + all.iter().map(|one| one.dropped).sum::<u64>();
    let spreading = grouped(ranked.iter().filter(|(_, one)| one.spreads).count() as u64);
    let rest = if ranked.len() > EXPLAINED {
        " (--json lists more)"
    } else {
        ""
    };
    format!(
        "{} in {scope}, of which {spreading} spread{rest}",
        counted(count, "origin")
    )
}

fn print(origin: &Origin, process: Option<&Process>, terminal: &mut Terminal) -> io::Result<()> {
    let Styles { bad, warning, .. } = terminal.styles;
    let style = if origin.spreads { bad } else { warning };
    writeln!(terminal, "{style}{}{style:#}", escape(&origin.headline()))?;
    let places = process
        .map(labels::process)
        .into_iter()
        .chain([origin.site.whereabouts()]);
    let places = Vec::from_iter(places.filter(|text| !text.is_empty())).join(": ");
    let lines = [places, origin.position()]
        .into_iter()
        .chain(origin.causes());
    for line in lines.chain([origin.fate()]).filter(|line| !line.is_empty()) {
        writeln!(terminal, "  {}", escape(&line))?;
    }
    writeln!(terminal)
}
