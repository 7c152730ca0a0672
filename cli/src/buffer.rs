//! `cutape buffer`: lists the buffers that a run saved, and shows or exports one.

use crate::table::Table;
use crate::terminal::Terminal;
use crate::traces::TraceArgs;
use crate::{Outcome, numbers, output_file};
use analysis::labels;
use anyhow::{Result, bail};
use cuda_api::text::{clipped, counted, escape};
use serde_json::{Value, json};
use std::io::Write;
use trace_format::buffers::When;
use trace_format::read::{SavedBuffer, Trace};
use trace_format::size;
use trace_model::PythonStack;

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

pub fn run(args: Args, terminal: &mut Terminal) -> Result<Outcome> {
    let trace = args.trace.open(terminal)?;
    if let Some(out) = &args.numbers.npy {
        output_file::spare_trace(out, &args.trace.trace, &trace)?;
    }
    let Some(number) = args.number else {
        list(&trace, args.json, terminal)?;
        return Ok(Outcome::Clean);
    };
    let all = || SavedBuffer::all(&trace.processes);
    let index = number.checked_sub(1);
    let Some(saved) = index.and_then(|index| all().nth(index as usize)) else {
        bail!(
            "there is no buffer {number}: {} holds {}",
            args.trace.trace.display(),
            counted(all().count() as u64, "saved buffer")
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
    for saved in SavedBuffer::all(&trace.processes) {
        match saved {
            Ok(saved) if as_json => writeln!(terminal, "{}", escape(&json(&saved).to_string()))?,
            Ok(saved) => table.rows.push(row(&saved, trace.processes.len() > 1)),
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

fn when(saved: &SavedBuffer) -> &'static str {
    match (saved.buffer.when, saved.buffer.changed) {
        (When::Before, _) => "before",
        (When::After, Some(true)) => "after, changed",
        (When::After, Some(false)) => "after, same",
        (When::After, None) => "after",
        (When::Copy, _) => "copy",
    }
}

/// The launch or the copy that it was saved for.
fn occasion(saved: &SavedBuffer) -> String {
    let Some(launch) = saved.buffer.launch else {
        return saved.buffer.function.clone();
    };
    let name = saved
        .kernel()
        .map_or("an unknown kernel".to_owned(), cuda_api::names::shown);
    format!("launch {launch} of {}", clipped(&name, NAME_CHARACTERS))
}

fn block_stack(saved: &SavedBuffer) -> Option<PythonStack> {
    PythonStack::of(saved.process, saved.buffer.block?.stack)
}

/// Such as `block 17 from train.py:40 in step`.
fn block(saved: &SavedBuffer) -> Option<String> {
    let id = saved.buffer.block?.id;
    let line = block_stack(saved).map(|line| format!(" from {line}"));
    Some(format!("block {id}{}", line.unwrap_or_default()))
}

fn json(saved: &SavedBuffer) -> Value {
    let mut all = saved.json();
    if let Some(block) = saved.buffer.block {
        all["block"] = json!({"address": all["address"], "size": all["bytes"], "id": block.id});
        if let Some(stack) = block_stack(saved) {
            stack.add_to(&mut all["block"]);
        }
    }
    all
}

fn row(saved: &SavedBuffer, name_process: bool) -> [String; 7] {
    let buffer = &saved.buffer;
    let offsets: Vec<_> = buffer.offsets.iter().map(|at| format!("+{at}")).collect();
    let process = name_process.then(|| format!(" in {}", labels::process(saved.process)));
    let block = block(saved).map(|block| format!(": {block}"));
    [
        saved.number.to_string(),
        when(saved).to_owned(),
        buffer
            .allocation
            .map(|id| id.to_string())
            .unwrap_or_default(),
        format!("{:#x}", buffer.address),
        size::format(buffer.bytes),
        clipped(&offsets.join(" "), NAME_CHARACTERS / 2),
        occasion(saved) + &process.unwrap_or_default() + &block.unwrap_or_default(),
    ]
}

fn show(saved: &SavedBuffer, args: &Args, terminal: &mut Terminal) -> Result<()> {
    let buffer = &saved.buffer;
    let allocation = buffer.allocation.map(|id| format!(" in allocation {id}"));
    let allocation = block(saved)
        .map(|block| format!(", {block}"))
        .or(allocation);
    let source = numbers::Source {
        number: saved.number,
        bytes: buffer.bytes,
        title: format!(
            "({}): {}, {} at {:#x}{}",
            when(saved),
            occasion(saved),
            size::format(buffer.bytes),
            buffer.address,
            allocation.unwrap_or_default()
        ),
        json: json(saved),
        reader: &|range, take| {
            trace_format::buffers::Chunks::of(&saved.process.folder).read(buffer, range, take)
        },
    };
    numbers::show(&source, &args.numbers, args.json, terminal)
}
