//! `cutape summary`: prints what each process of a trace did.

use crate::table::{Table, grouped};
use crate::terminal::{Styles, Terminal};
use crate::traces::{self, TraceArgs};
use crate::{Outcome, launch_tables};
use analysis::ending::Ending;
use analysis::fault::Fault;
use analysis::labels::{self};
use analysis::summary::{FunctionRow, Notable, Summary};
use analysis::traffic::Memory;
use anyhow::Result;
use cuda_api::text::{clipped, counted, escape};
use std::io::{self, Write};
use std::time::{SystemTime, UNIX_EPOCH};
use trace_format::duration;
use trace_format::read::Process;
use trace_format::size;

const ROWS: usize = 20;
const SUSPECTS: usize = 12;
const NAME_CHARACTERS: usize = 160;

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
        side_by_side(&summaries).print(usize::MAX, terminal)?;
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
        tables(summary, args.all, terminal)?;
    }
    traces::report_damage(&trace, terminal);
    Ok(Outcome::Clean)
}

fn side_by_side(summaries: &[Summary]) -> Table<9> {
    let row = |summary: &Summary| {
        let mut stuck: Vec<_> = summary
            .unfinished
            .iter()
            .map(|call| call.function.as_str())
            .collect();
        stuck.sort_unstable();
        stuck.dedup();
        [
            summary
                .rank
                .map_or("-".to_owned(), |rank| format!("rank {rank}")),
            summary.host.clone(),
            summary.process.clone(),
            summary.pid.to_string(),
            grouped(summary.calls),
            grouped(summary.launches),
            grouped(summary.failed),
            duration::format(summary.span_ns),
            stuck.join(", "),
        ]
    };
    let headings = [
        "Rank",
        "Host",
        "Process",
        ">PID",
        ">Calls",
        ">Launches",
        ">Failed",
        ">Span",
        "Inside",
    ];
    Table {
        headings,
        rows: summaries.iter().map(row).collect(),
    }
}

fn heading(summary: &Summary, process: &Process, terminal: &mut Terminal) -> io::Result<()> {
    let Styles {
        strong,
        warning,
        bad,
        ..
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
    let version = driver
        .version
        .map(|version| format!("CUDA {}.{}", version / 1000, version % 1000 / 10));
    let devices = summary
        .devices
        .iter()
        .map(|device| format!("{} ({})", device.name, device.compute_capability));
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
    for caveat in analysis::caveats::with_warnings(process) {
        writeln!(terminal, "{warning}note:{warning:#} {}", escape(&caveat))?;
    }
    if let Some(ending) = summary.ending.filter(Ending::is_failure) {
        writeln!(terminal, "{bad}the program {ending}{bad:#}")?;
    }
    if let Some(compared) = &summary.side_by_side {
        writeln!(terminal, "side by side: {compared}")?;
    }
    let mut notable = |label: String, call: &Notable| {
        writeln!(terminal, "{bad}{label}:{bad:#} {}", call.lines.join("\n"))
    };
    if let Some(call) = summary.first_failure.as_ref().filter(|call| !call.routine) {
        notable("first failed call".to_owned(), call)?;
    }
    if let Some(fault) = summary.fault.as_ref().filter(|fault| fault.pinned) {
        notable(format!("{} comes from", escape(&fault.status)), &fault.call)?;
    }
    if let Some(call) = summary
        .side_by_side
        .as_ref()
        .and_then(|compared| compared.first.as_ref())
    {
        notable("first launch that differs".to_owned(), call)?;
    }
    let now_ns = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos() as u64;
    for call in &summary.unfinished {
        let state = match summary.running {
            true => format!(
                "has for {} been in",
                duration::format(now_ns.saturating_sub(call.wall_ns))
            ),
            false if summary.end_unknown => "was last seen in".to_owned(),
            false => "ended in".to_owned(),
        };
        notable(format!("thread {} {state}", call.tid), call)?;
    }
    for line in summary.fault.iter().flat_map(suspects) {
        writeln!(terminal, "{}", escape(&line))?;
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
        _ if fault.pinned => return Vec::new(),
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

fn function_row(row: &FunctionRow) -> [String; 6] {
    // A total of only the timed calls would mislead.
    let time = |known: bool, ns: u64| {
        if known {
            duration::format(ns)
        } else {
            "-".to_owned()
        }
    };
    [
        row.name.clone(),
        grouped(row.calls),
        grouped(row.failed),
        time(row.timed == row.calls, row.total_ns),
        time(row.timed > 0, row.total_ns / row.timed.max(1)),
        time(row.timed > 0, row.max_ns),
    ]
}

fn tables(summary: &Summary, all: bool, terminal: &mut Terminal) -> io::Result<()> {
    let (limit, characters) = if all {
        (usize::MAX, usize::MAX)
    } else {
        (ROWS, NAME_CHARACTERS)
    };
    let optional = |number: Option<u32>| number.map_or("-".to_owned(), |number| number.to_string());

    let rows = summary.functions.iter().map(function_row).collect();
    Table {
        headings: [
            "Function", ">Calls", ">Failed", ">Total", ">Mean", ">Longest",
        ],
        rows,
    }
    .print(limit, terminal)?;

    let rows = summary.errors.iter().map(|row| {
        [
            row.status.clone(),
            row.function.to_owned(),
            grouped(row.calls),
            match (row.routine, row.injected) {
                (true, _) => "routine",
                (_, true) => "injected",
                _ => "",
            }
            .to_owned(),
        ]
    });
    Table {
        headings: ["Error", "Function", ">Calls", ""],
        rows: rows.collect(),
    }
    .print(limit, terminal)?;

    launch_tables::gpu_times(summary, characters).print(limit, terminal)?;
    launch_tables::callers(summary).print(limit, terminal)?;

    let rows = summary.kernels.iter().map(|row| {
        [
            grouped(row.launches),
            grouped(row.graph_launches),
            optional(row.module),
            optional(row.registers),
            clipped(&row.demangled, characters),
        ]
    });
    Table {
        headings: [">Launches", ">By graphs", ">Module", ">Registers", "Kernel"],
        rows: rows.collect(),
    }
    .print(limit, terminal)?;

    let mut modules: Vec<_> = summary.modules.iter().collect();
    // Those with trouble must not fall off the end of the table.
    modules
        .sort_by_key(|row| row.problem.is_none() && row.status.as_deref() == Some("CUDA_SUCCESS"));
    let rows = modules.iter().map(|row| {
        let status = row.status.clone().unwrap_or("-".to_owned());
        [
            row.number.to_string(),
            row.kind.clone(),
            match row.bytes {
                0 => "-".to_owned(),
                bytes => size::format(bytes),
            },
            status,
            row.problem.clone().unwrap_or_default(),
        ]
    });
    Table {
        headings: [">Module", "Kind", ">Size", "Load", ""],
        rows: rows.collect(),
    }
    .print(limit, terminal)
}
