//! `cutape summary`: prints what each process of a trace did.

mod tables;

use crate::Outcome;
use crate::table::grouped;
use crate::terminal::{Styles, Terminal};
use crate::traces::{self, TraceArgs};
use analysis::fault::Fault;
use analysis::summary::Summary;
use analysis::traffic::Memory;
use analysis::verdict::{Blame, Fate, Kind, Verdict};
use analysis::{caveats, ending, labels};
use anyhow::Result;
use cuda_api::text::{clipped, counted, escape};
use std::io::{self, Write};
use tables::NAME_CHARACTERS;
use trace_format::read::Process;
use trace_format::{duration, size};

const SUSPECTS: usize = 12;

/// Print counts, times, errors, modules, kernels and memory
///
/// Several processes, such as the ranks of a job, are first shown side by side. For a job that is
/// running or was killed, the call that each thread is in is shown too.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    trace: TraceArgs,

    /// Print one JSON object a process
    #[arg(long)]
    json: bool,

    /// List every row and whole names, not the first 20 rows of each table
    #[arg(long)]
    all: bool,
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let trace = args.trace.open(terminal)?;
    let summaries = traces::summarise(&trace, terminal);
    if summaries.len() > 1 && !args.json {
        writeln!(terminal, "{} processes", summaries.len())?;
        tables::side_by_side(&summaries).print(usize::MAX, terminal)?;
    }
    for (summary, process) in summaries.iter().zip(&trace.processes) {
        if args.json {
            writeln!(terminal, "{}", serde_json::to_string(summary)?)?;
            continue;
        }
        if summaries.len() > 1 {
            writeln!(terminal)?;
        }
        heading(summary, process, terminal)?;
        verdict(summary, terminal)?;
        tables::print(summary, args.all, terminal)?;
    }
    traces::report_damage(&trace, terminal);
    Ok(Outcome::Clean)
}

fn heading(summary: &Summary, process: &Process, terminal: &mut Terminal) -> io::Result<()> {
    let Styles {
        strong, warning, ..
    } = terminal.styles;
    let running = if summary.running {
        ", still running"
    } else {
        ""
    };
    let command = clipped(&summary.command_line.join(" "), NAME_CHARACTERS);
    // What a text log lacks is left unsaid.
    let unless_log = |text: String| {
        if process.meta.from_log {
            String::new()
        } else {
            text
        }
    };
    writeln!(
        terminal,
        "{strong}{}{strong:#}{}",
        labels::process(process),
        unless_log(format!(
            ", pid {}{running}: {}",
            summary.pid,
            escape(&command)
        ))
    )?;
    let driver = &summary.driver;
    let version = labels::driver_version(driver);
    let devices = summary.devices.iter().map(labels::device);
    let parts: Vec<_> = [driver.path.clone(), driver.problem.clone(), version]
        .into_iter()
        .flatten()
        .chain(devices)
        .collect();
    if !parts.is_empty() {
        writeln!(terminal, "driver: {}", escape(&parts.join(", ")))?;
    }
    let routine = summary.errors.iter().filter(|row| row.routine);
    let routine = match routine.map(|row| row.calls).sum() {
        0 => String::new(),
        calls => format!(" ({} routine)", grouped(calls)),
    };
    writeln!(
        terminal,
        "{}{}; {} failed{routine}",
        totals(summary.calls, summary.launches, summary.modules.len()),
        unless_log(format!(
            " on {} in {}",
            counted(summary.threads as u64, "thread"),
            duration::format(summary.span_ns)
        )),
        grouped(summary.failed)
    )?;
    if summary.graph_launches > 0 {
        writeln!(
            terminal,
            "graph launches: {}, which ran {}",
            grouped(summary.graph_launches),
            counted(summary.graph_kernel_launches, "kernel")
        )?;
    }
    writeln!(terminal, "memory: {}", memory(&summary.memory))?;
    for caveat in caveats::with_warnings(process) {
        writeln!(terminal, "{warning}note:{warning:#} {}", escape(&caveat))?;
    }
    Ok(())
}

fn verdict(summary: &Summary, terminal: &mut Terminal) -> io::Result<()> {
    let bad = terminal.styles.bad;
    let troubles = Verdict::of(std::slice::from_ref(summary)).troubles;
    if let Some(Kind::BadEnding(ending)) = troubles.last().map(|last| &last.kind) {
        writeln!(terminal, "{bad}the program {ending}{bad:#}")?;
    }
    if let Some(compared) = &summary.side_by_side {
        writeln!(terminal, "side by side: {compared}")?;
    }
    for trouble in troubles {
        let Some((_, call)) = trouble.call else {
            continue;
        };
        let label = match trouble.kind {
            Kind::FailedCall(Blame::Routine) | Kind::BadEnding(_) => continue,
            Kind::FailedCall(_) => "first failed call".to_owned(),
            Kind::Fault(fault) if fault.pinned => format!("{} comes from", escape(&fault.status)),
            Kind::Fault(fault) => {
                suspects(fault)
                    .iter()
                    .try_for_each(|line| writeln!(terminal, "{}", escape(line)))?;
                continue;
            }
            Kind::OtherResults(_) => "first launch that differs".to_owned(),
            Kind::Unfinished(Fate::Running) => {
                let waited_ns = ending::now_ns().saturating_sub(call.wall_ns);
                format!(
                    "thread {} has for {} been in",
                    call.tid,
                    duration::format(waited_ns)
                )
            }
            Kind::Unfinished(Fate::Unknown) => format!("thread {} was last seen in", call.tid),
            Kind::Unfinished(Fate::Ended) => format!("thread {} ended in", call.tid),
        };
        writeln!(terminal, "{bad}{label}:{bad:#} {}", call.lines.join("\n"))?;
    }
    Ok(())
}

fn memory(memory: &Memory) -> String {
    let peak = match (memory.peak_bytes, memory.peak_host_bytes) {
        (Some(device), Some(host @ 1..)) => format!(
            "peak {} on the device and {} pinned",
            size::format(device),
            size::format(host)
        ),
        (Some(device), _) => format!("peak {} on the device", size::format(device)),
        (None, _) => "peak unknown".to_owned(),
    };
    let unknown = match memory.unknown_direction_bytes {
        None | Some(0) => String::new(),
        Some(bytes) => format!(", {} in an unknown direction", size::format(bytes)),
    };
    let (Some(to_device), Some(to_host), Some(on_device)) = (
        memory.to_device_bytes,
        memory.to_host_bytes,
        memory.on_device_bytes,
    ) else {
        return format!("{peak}; bytes copied unknown");
    };
    format!(
        "{peak}; copied {} to the device, {} to the host, {} on the device{unknown}",
        size::format(to_device),
        size::format(to_host),
        size::format(on_device)
    )
}

/// The lines on the launches that may have caused a fault that is not pinned. Not escaped.
pub fn suspects(fault: &Fault) -> Vec<String> {
    let status = &fault.status;
    let mut lines = vec![match (fault.suspects.len(), fault.unnamed_suspects) {
        (0, 0) => format!(
            "{status} is a GPU fault, and the trace shows no launch since the last clean wait"
        ),
        _ => format!(
            "{status} is a GPU fault. Launched since the last clean wait, latest last (`cutape run --sync` finds the one):"
        ),
    }];
    let (earlier, shown) = fault
        .suspects
        .split_at(fault.suspects.len().saturating_sub(SUSPECTS));
    if !earlier.is_empty() {
        lines.push(format!(
            "    {} (`cutape summary --json` lists them)",
            counted(earlier.len() as u64, "earlier kernel")
        ));
    }
    lines.extend(shown.iter().map(|suspect| {
        let module = suspect.module.map(|number| format!(" in module {number}"));
        format!(
            "    {} x {}{}",
            grouped(suspect.launches),
            clipped(&suspect.demangled, NAME_CHARACTERS),
            module.unwrap_or_default()
        )
    }));
    if fault.unnamed_suspects > 0 {
        lines.push(format!(
            "    {} x kernels whose names are not known",
            grouped(fault.unnamed_suspects)
        ));
    }
    if fault.incomplete {
        lines.push("    and any launches that are missing from the trace".to_owned());
    }
    lines
}

/// Such as `1,204 calls, 1 launch, 2 modules`.
pub fn totals(calls: u64, launches: u64, modules: usize) -> String {
    let many = |count: u64, ending| if count == 1 { "" } else { ending };
    format!(
        "{} call{}, {} launch{}, {}",
        grouped(calls),
        many(calls, "s"),
        grouped(launches),
        many(launches, "es"),
        counted(modules as u64, "module")
    )
}
