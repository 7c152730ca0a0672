//! Replays the launch in a capsule, and reports how it compares.

use super::words;
use crate::Outcome;
use crate::table::Table;
use crate::terminal::Terminal;
use anyhow::{Context, Result};
use cuda_api::text::{counted, escape};
use replay::contents::describe_device;
use replay::{BufferReport, Ending, Options, Report};
use serde_json::json;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use trace_format::capsule::Capsule;
use trace_format::duration;

pub fn run(
    (path, capsule): (&Path, Capsule),
    options: &Options,
    json: bool,
    terminal: &mut Terminal,
) -> Result<Outcome> {
    let capsule = Arc::new(capsule);
    let report = replay::replay(&capsule, options)
        .with_context(|| format!("cannot replay {}", path.display()))?;
    let printed = match json {
        true => writeln!(
            terminal,
            "{}",
            json!(replay::json::report(&capsule, &report))
        ),
        false => print(&capsule, &report, terminal),
    };
    if let Ending::Hung(_) = report.ending {
        super::end_beside_a_hang(terminal);
    }
    printed?;
    Ok(match report.verdict().is_finding() {
        true => Outcome::Findings,
        false => Outcome::Clean,
    })
}

fn print(capsule: &Capsule, report: &Report, terminal: &mut Terminal) -> std::io::Result<()> {
    words::print_title(capsule, terminal)?;
    writeln!(
        terminal,
        "replayed on {}",
        escape(&describe_device(&report.device))
    )?;
    let row = |found: &BufferReport| {
        let [number, label, address, size] = words::buffer_cells(capsule, found.index);
        let written = if found.changed { "yes" } else { "no" };
        [
            number,
            label,
            address,
            size,
            written.into(),
            found.to_string(),
        ]
    };
    let table = Table {
        headings: [">number", "buffer", "address", ">size", "changed", "result"],
        rows: report.buffers.iter().map(row).collect(),
    };
    table.print(usize::MAX, terminal)?;
    writeln!(terminal)?;
    words::print_remarks(&report.all_remarks(capsule.launch()), terminal)?;
    if let Some(spread) = report.spread() {
        let [least, median, most] = spread.map(duration::format);
        let count = counted(report.times.len() as u64, "timed run");
        writeln!(terminal, "{count}: median {median}, from {least} to {most}")?;
    }
    words::print_conclusion(report.verdict(), &report.conclusion(), terminal)
}
