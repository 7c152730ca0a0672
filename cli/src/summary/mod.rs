//! `cutape summary`: prints what each process of a trace did.

mod tables;

use crate::Outcome;
use crate::table::grouped;
use crate::terminal::Terminal;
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
    let (strong, warning) = (terminal.styles.strong, terminal.styles.warning);
    // What a text log lacks is left unsaid.
    let (mut program, mut extent) = (String::new(), String::new());
    if !process.meta.from_log {
        let command = clipped(&summary.command_line.join(" "), NAME_CHARACTERS);
        let running = if summary.running {
            ", still running"
        } else {
            ""
        };
        program = format!(", pid {}{running}: {}", summary.pid, escape(&command));
        let threads = counted(summary.threads as u64, "thread");
        extent = format!(" on {threads} in {}", duration::format(summary.span_ns));
    }
    let name = labels::process(process);
    writeln!(terminal, "{strong}{name}{strong:#}{program}")?;
    let driver = &summary.driver;
    let mut parts: Vec<_> = driver.path.iter().chain(&driver.problem).cloned().collect();
    parts.extend(labels::driver_version(driver));
    parts.extend(summary.devices.iter().map(labels::device));
    if !parts.is_empty() {
        writeln!(terminal, "driver: {}", escape(&parts.join(", ")))?;
    }
    let routine = summary.errors.iter().filter(|row| row.routine);
    let routine = match routine.map(|row| row.calls).sum() {
        0 => String::new(),
        calls => format!(" ({} routine)", grouped(calls)),
    };
    let totals = totals(std::slice::from_ref(summary));
    let failed = grouped(summary.failed);
    writeln!(terminal, "{totals}{extent}; {failed} failed{routine}")?;
    if summary.graph_launches > 0 {
        let graphs = grouped(summary.graph_launches);
        let kernels = counted(summary.graph_kernel_launches, "kernel");
        writeln!(terminal, "graph launches: {graphs}, which ran {kernels}")?;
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
    let shown = |bytes: Option<u64>| bytes.map(size::format);
    let unless_zero = |bytes: Option<u64>| shown(bytes.filter(|bytes| *bytes > 0));
    let peak = match (
        shown(memory.peak_bytes),
        unless_zero(memory.peak_host_bytes),
    ) {
        (Some(device), Some(host)) => format!("peak {device} on the device and {host} pinned"),
        (Some(device), None) => format!("peak {device} on the device"),
        (None, _) => "peak unknown".to_owned(),
    };
    let directions = [
        (shown(memory.to_device_bytes), "to the device"),
        (shown(memory.to_host_bytes), "to the host"),
        (shown(memory.on_device_bytes), "on the device"),
        (
            unless_zero(memory.unknown_direction_bytes),
            "in an unknown direction",
        ),
    ];
    let copied = directions.map(|(bytes, direction)| Some(format!("{} {direction}", bytes?)));
    match Vec::from_iter(copied.into_iter().flatten())
        .join(", ")
        .as_str()
    {
        "" => format!("{peak}; bytes copied unknown"),
        copied => format!("{peak}; copied {copied}"),
    }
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
    let earlier = fault.suspects.len().saturating_sub(SUSPECTS);
    if earlier > 0 {
        let count = counted(earlier as u64, "earlier kernel");
        lines.push(format!("    {count} (`cutape summary --json` lists them)"));
    }
    for suspect in &fault.suspects[earlier..] {
        let module = suspect.module.map(|number| format!(" in module {number}"));
        let name = clipped(&suspect.demangled, NAME_CHARACTERS) + &module.unwrap_or_default();
        lines.push(format!("    {} x {name}", grouped(suspect.launches)));
    }
    if fault.unnamed_suspects > 0 {
        let count = grouped(fault.unnamed_suspects);
        lines.push(format!("    {count} x kernels whose names are not known"));
    }
    if fault.incomplete {
        lines.push("    and any launches that are missing from the trace".to_owned());
    }
    lines
}

/// Such as `1,204 calls, 1 launch, 2 modules`.
pub fn totals(summaries: &[Summary]) -> String {
    let total = |count: fn(&Summary) -> u64, one, many| match summaries.iter().map(count).sum() {
        1 => format!("1 {one}"),
        sum => format!("{} {many}", grouped(sum)),
    };
    let calls = total(|one| one.calls, "call", "calls");
    let launches = total(|one| one.launches, "launch", "launches");
    let modules = summaries.iter().map(|one| one.modules.len() as u64).sum();
    format!("{calls}, {launches}, {}", counted(modules, "module"))
}
