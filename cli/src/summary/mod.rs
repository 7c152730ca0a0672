//! `cutape summary`: prints what each process of a trace did.

mod holders;
mod tables;

use crate::table::grouped;
use crate::terminal::Terminal;
use crate::traces::{self, TraceArgs};
use crate::{Outcome, why};
use analysis::summary::Summary;
use analysis::traffic::Memory;
use analysis::verdict::{Audience, Verdict};
use analysis::{caveats, ending, labels};
use anyhow::Result;
use cuda_api::text::{clipped, counted, escape};
use std::io::{self, Write};
use tables::NAME_CHARACTERS;
use trace_format::read::{Process, Trace};
use trace_format::{duration, size};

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
    if args.json {
        for summary in &summaries {
            writeln!(terminal, "{}", serde_json::to_string(summary)?)?;
        }
    } else {
        print(&args, &trace, &summaries, terminal)?;
    }
    traces::report_damage(&trace, terminal);
    Ok(Outcome::Clean)
}

fn print(
    args: &Args,
    trace: &Trace,
    summaries: &[Summary],
    terminal: &mut Terminal,
) -> io::Result<()> {
    let verdict = Verdict::of(trace, summaries);
    let audience = Audience {
        trace: &why::trace_words(&args.trace.trace, args.trace.all_runs),
        program: Audience::program_of(&trace.processes),
        all: args.all,
    };
    let print_verdict = |terminal: &mut Terminal| {
        writeln!(terminal)?;
        why::print(&verdict, &audience, terminal)
    };
    let is_alone = summaries.len() == 1;
    if !is_alone {
        writeln!(terminal, "{} processes", summaries.len())?;
        tables::side_by_side(summaries).print(usize::MAX, terminal)?;
        print_verdict(terminal)?;
    }
    for (summary, process) in summaries.iter().zip(&trace.processes) {
        if !is_alone {
            writeln!(terminal)?;
        }
        heading(summary, process, terminal)?;
        notable_calls(summary, &verdict, terminal)?;
        if is_alone {
            print_verdict(terminal)?;
        }
        holders::print_tables(&summary.memory.holding, args.all, terminal)?;
        tables::print(summary, args.all, terminal)?;
    }
    Ok(())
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
    holders::print_blocks(&summary.memory.holding, terminal)?;
    for caveat in caveats::with_warnings(process) {
        writeln!(terminal, "{warning}note:{warning:#} {}", escape(&caveat))?;
    }
    Ok(())
}

/// A process's first failure and its unfinished calls. Details that the verdict shows are left to it.
fn notable_calls(summary: &Summary, verdict: &Verdict, terminal: &mut Terminal) -> io::Result<()> {
    if let Some(compared) = &summary.side_by_side {
        writeln!(terminal, "side by side: {compared}")?;
    }
    let failure = summary.first_failure.iter().filter(|call| !call.routine);
    let failure = failure.map(|call| ("first failed call".to_owned(), call));
    let is_cut =
        (verdict.shortfalls.iter()).any(|one| one.process.as_ref() == Some(&summary.process));
    let unfinished = summary.unfinished.iter().map(|call| {
        let waited = duration::format(ending::now_ns().saturating_sub(call.wall_ns));
        let state = match () {
            _ if summary.running => format!("has spent {waited} in"),
            _ if summary.end_unknown || is_cut => "was last seen in".to_owned(),
            _ => "ended in".to_owned(),
        };
        (format!("thread {} {state}", call.tid), call)
    });
    let first = verdict.troubles.first().and_then(|trouble| trouble.call);
    let shown = [first, verdict.survived].map(|call| call.map(|call| call.key));
    for (label, call) in failure.chain(unfinished) {
        let most = if shown.contains(&Some(call.key)) {
            1
        } else {
            usize::MAX
        };
        let lines = &call.lines[..call.lines.len().min(most)];
        writeln!(terminal, "{label}: {}", lines.join("\n"))?;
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
