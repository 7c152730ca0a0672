//! `cutape buffer`: lists the buffers that a run saved, and shows or exports one.

use crate::table::Table;
use crate::terminal::Terminal;
use crate::traces::TraceArgs;
use crate::{Outcome, numbers, output_file};
use analysis::labels;
use anyhow::{Result, bail};
use cuda_api::text::{clipped, counted};
use serde_json::{Value, json};
use std::io::Write;
use trace_format::buffers::{Buffer, ReadError, When};
use trace_format::read::{Process, Trace};
use trace_format::size;

const NAME_CHARACTERS: usize = 80;

/// List the buffers that --snapshot and --copy-data saved, or show one as numbers
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    trace: TraceArgs,

    /// The buffer to show, by its number in the list
    number: Option<u64>,

    #[command(flatten)]
    numbers: numbers::Args,

    /// Print one JSON object a buffer
    #[arg(long)]
    json: bool,
}

struct Saved<'a> {
    /// Counts the lines of all processes' indexes from 1.
    number: u64,
    process: &'a Process,
    buffer: Buffer,
}

fn all(trace: &Trace) -> impl Iterator<Item = Result<Saved<'_>, ReadError>> {
    let lines = trace.processes.iter().flat_map(|process| {
        trace_format::buffers::list(&process.folder).map(move |buffer| (process, buffer))
    });
    (1..).zip(lines).map(|(number, (process, buffer))| {
        buffer.map(|buffer| Saved {
            number,
            process,
            buffer,
        })
    })
}

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let trace = args.trace.open(terminal)?;
    if let Some(out) = &args.numbers.npy {
        output_file::spare_trace(out, &args.trace.trace, &trace)?;
    }
    let Some(number) = args.number else {
        list(&trace, args.json, terminal)?;
        return Ok(Outcome::Clean);
    };
    let index = number.checked_sub(1);
    let Some(saved) = index.and_then(|index| all(&trace).nth(index as usize)) else {
        bail!(
            "there is no buffer {number}: {} holds {}",
            args.trace.trace.display(),
            counted(all(&trace).count() as u64, "saved buffer")
        );
    };
    show(&saved?, &args, terminal)?;
    Ok(Outcome::Clean)
}

fn list(trace: &Trace, as_json: bool, terminal: &mut Terminal) -> Result<()> {
    let mut table = Table {
        headings: [
            ">number",
            "when",
            ">allocation",
            "address",
            ">size",
            "arguments at",
            "of",
        ],
        rows: Vec::new(),
    };
    let mut listed = 0;
    for saved in all(trace) {
        match saved {
            Ok(saved) if as_json => writeln!(terminal, "{}", saved.json())?,
            Ok(saved) => table.rows.push(saved.row(trace.processes.len() > 1)),
            Err(error) => terminal.warning(error),
        }
        listed += 1;
    }
    table.print(usize::MAX, terminal)?;
    for process in &trace.processes {
        for warning in &process.catalog.warnings {
            terminal.note(format_args!("{}: {warning}", labels::process(process)));
        }
    }
    if listed == 0 {
        terminal
            .note("no buffer was saved; `cutape run --snapshot KERNEL` and `--copy-data` do that");
    }
    Ok(())
}

impl Saved<'_> {
    fn kernel(&self) -> Option<&str> {
        let kernels = &self.process.catalog.kernels;
        Some(&kernels.get(&self.buffer.kernel?)?.name)
    }

    fn json(&self) -> Value {
        let buffer = &self.buffer;
        json!({
            "number": self.number,
            "process": self.process.name,
            "function": buffer.function,
            "kernel": self.kernel(),
            "launch": buffer.launch,
            "allocation": buffer.allocation,
            "address": format!("{:#x}", buffer.address),
            "bytes": buffer.bytes,
            "offsets": buffer.offsets,
            "when": buffer.when,
            "changed": buffer.changed,
        })
    }

    fn when(&self) -> &'static str {
        match (self.buffer.when, self.buffer.changed) {
            (When::Before, _) => "before",
            (When::After, Some(true)) => "after, changed",
            (When::After, Some(false)) => "after, same",
            (When::After, None) => "after",
            (When::Copy, _) => "copy",
        }
    }

    /// The launch or the copy that it was saved for.
    fn occasion(&self) -> String {
        let Some(launch) = self.buffer.launch else {
            return self.buffer.function.clone();
        };
        let name = cuda_api::demangle(self.kernel().unwrap_or("an unknown kernel"));
        format!("launch {launch} of {}", clipped(&name, NAME_CHARACTERS))
    }

    fn row(&self, name_process: bool) -> [String; 7] {
        let buffer = &self.buffer;
        let offsets: Vec<_> = buffer.offsets.iter().map(|at| format!("+{at}")).collect();
        let process = name_process.then(|| format!(" in {}", labels::process(self.process)));
        [
            self.number.to_string(),
            self.when().to_owned(),
            buffer
                .allocation
                .map(|id| id.to_string())
                .unwrap_or_default(),
            format!("{:#x}", buffer.address),
            size::format(buffer.bytes),
            clipped(&offsets.join(" "), NAME_CHARACTERS / 2),
            self.occasion() + &process.unwrap_or_default(),
        ]
    }
}

fn show(saved: &Saved, args: &Args, terminal: &mut Terminal) -> Result<()> {
    let buffer = &saved.buffer;
    let allocation = buffer.allocation.map(|id| format!(" in allocation {id}"));
    let source = numbers::Source {
        number: saved.number,
        bytes: buffer.bytes,
        title: format!(
            "({}): {}, {} at {:#x}{}",
            saved.when(),
            saved.occasion(),
            size::format(buffer.bytes),
            buffer.address,
            allocation.unwrap_or_default()
        ),
        json: saved.json(),
        reader: &|range, take| {
            trace_format::buffers::read(&saved.process.folder, buffer, range, take)
        },
    };
    numbers::show(&source, &args.numbers, args.json, terminal)
}
